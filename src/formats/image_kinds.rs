//! How an image stores the kind of each of its functions.

use object::{Object, ObjectSection};

use crate::base::bytes::Cursor;
use crate::model::FrameKind;

/// The section of an image that gives each function's kind, so that a report needs only the image.
pub const SECTION: &str = ".jitprof.kinds";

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
