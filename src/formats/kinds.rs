//! What kind of code a frame is in, and how images and collapsed stacks store that.

use object::{Object, ObjectSection};

use crate::base::bytes::Cursor;
use crate::java::names::{NATIVE_MARK, class_of_method};
use crate::java::stub_kind::INTERPRETER;

/// The section of an image that gives each function's kind, so that a report needs only the image.
pub const SECTION: &str = ".jitprof.kinds";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    C2,
    C1,
    /// By an unknown compiler, or the JVM's wrapper for a native method.
    Compiled,
    Inlined,
    Interpreted,
    /// A library, or our trampoline into one.
    Native,
    /// The JVM's own library, or one of its stubs.
    Jvm,
    Kernel,
    /// No code at all, such as a thread's name or a stand-in for missing frames.
    Other,
    /// A Java method, of which the JVM has not told how it ran.
    Java,
    /// What a sample is about: a class, or a thread's state. It ends a stack.
    Label,
}

/// A kind's position here is the number that images store for it, so the order never changes.
const STORED: [FrameKind; 9] = [
    FrameKind::Compiled,
    FrameKind::C1,
    FrameKind::C2,
    FrameKind::Inlined,
    FrameKind::Interpreted,
    FrameKind::Native,
    FrameKind::Jvm,
    FrameKind::Other,
    FrameKind::Java,
];

impl FrameKind {
    /// In the order in which they are declared.
    pub const ALL: [Self; 11] = [
        Self::C2,
        Self::C1,
        Self::Compiled,
        Self::Inlined,
        Self::Interpreted,
        Self::Native,
        Self::Jvm,
        Self::Kernel,
        Self::Other,
        Self::Java,
        Self::Label,
    ];

    /// For generated code of which only the name is known.
    pub fn by_name(name: &str) -> Self {
        if name == INTERPRETER {
            Self::Interpreted
        } else if name.ends_with(NATIVE_MARK) {
            Self::Native
        } else {
            Self::Compiled
        }
    }

    pub fn is_java(self) -> bool {
        match self {
            Self::C2
            | Self::C1
            | Self::Compiled
            | Self::Inlined
            | Self::Interpreted
            | Self::Java => true,
            Self::Native | Self::Jvm | Self::Kernel | Self::Other | Self::Label => false,
        }
    }

    /// Whether a frame of this kind and name is a Java method's. Collapsed stacks need not tell
    /// kinds, and then only the name does.
    pub fn is_java_named(self, name: &str) -> bool {
        self.is_java() || (self == Self::Other && class_of_method(name).is_some())
    }

    /// The ending by which flame graph tools know the kind.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::C2 | Self::Compiled | Self::Java => "_[j]",
            Self::C1 => "_[1]",
            Self::Inlined => "_[i]",
            Self::Interpreted => "_[0]",
            Self::Kernel => "_[k]",
            Self::Native | Self::Jvm | Self::Other | Self::Label => "",
        }
    }

    /// Splits a name of collapsed stacks into the bare name and the kind that its ending tells.
    pub fn strip_suffix(name: &str) -> (&str, Self) {
        let with_suffix = [
            Self::Compiled,
            Self::C1,
            Self::Inlined,
            Self::Interpreted,
            Self::Kernel,
        ];
        for kind in with_suffix {
            if let Some(bare) = name.strip_suffix(kind.suffix()) {
                return (bare, kind);
            }
        }
        (name, Self::Other)
    }
}

struct FunctionKind {
    offset: u64,
    kind: FrameKind,
}

/// The contents of [`SECTION`]: for each function its offset and its kind, in ascending order.
#[derive(Default)]
pub struct ImageKinds(Vec<FunctionKind>);

impl ImageKinds {
    /// Empty for an image that we did not write.
    pub fn read(image: &[u8]) -> Self {
        let mut kinds = Self::default();
        let mut cursor = Cursor::new(section_of(image).unwrap_or_default());
        while let (Some(offset), Some(number)) = (cursor.u64(), cursor.u64()) {
            let kind = STORED.get(number as usize).copied();
            kinds.push(offset, kind.unwrap_or(FrameKind::Compiled));
        }
        kinds
    }

    pub fn push(&mut self, offset: u64, kind: FrameKind) {
        self.0.push(FunctionKind { offset, kind });
    }

    /// The kind of the function that holds `offset`.
    pub fn at(&self, offset: u64) -> Option<FrameKind> {
        let after = self.0.partition_point(|function| function.offset <= offset);
        self.0[..after].last().map(|function| function.kind)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for function in &self.0 {
            let number = STORED.iter().position(|&kind| kind == function.kind);
            bytes.extend(function.offset.to_le_bytes());
            bytes.extend((number.unwrap_or_default() as u64).to_le_bytes());
        }
        bytes
    }
}

fn section_of(image: &[u8]) -> Option<&[u8]> {
    let file = object::File::parse(image).ok()?;
    file.section_by_name(SECTION)?.data().ok()
}
