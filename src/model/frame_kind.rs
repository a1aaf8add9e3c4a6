//! What kind of code a frame is in.

use crate::hotspot::names::{NATIVE_MARK, class_of_method};
use crate::hotspot::stub_kind::INTERPRETER;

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
