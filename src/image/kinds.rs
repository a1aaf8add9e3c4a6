//! A section of ours that says what kind of code each function is, so that a report needs only the
//! image.

use object::{Object, ObjectSection};

use super::Image;
use crate::base::bytes::Cursor;
use crate::codemap::Code;

pub const SECTION: &str = ".jitprof.kinds";

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeKind {
    /// By an unknown compiler, or the JVM's wrapper for a native method.
    Compiled = 0,
    C1 = 1,
    C2 = 2,
    Inlined = 3,
    Interpreted = 4,
    Trampoline = 5,
    Stub = 6,
    /// Stands for frames that are missing.
    Marker = 7,
}

impl CodeKind {
    const ALL: [Self; 8] = [
        Self::Compiled,
        Self::C1,
        Self::C2,
        Self::Inlined,
        Self::Interpreted,
        Self::Trampoline,
        Self::Stub,
        Self::Marker,
    ];

    pub fn of(code: &Code) -> Self {
        match code.compiled.map(|compiled| compiled.tier) {
            Some(1..=3) => Self::C1,
            Some(4) => Self::C2,
            Some(_) => Self::Compiled,
            None if code.trampoline.is_some() => Self::Trampoline,
            None if code.is_described && !code.is_named("Interpreter") => Self::Stub,
            None => Self::by_name(&code.name()),
        }
    }

    /// All that a name alone can tell.
    pub fn by_name(name: &str) -> Self {
        match name {
            "Interpreter" => Self::Interpreted,
            _ if name.ends_with(crate::java::names::NATIVE_MARK) => Self::Trampoline,
            _ => Self::Compiled,
        }
    }
}

/// Pairs of a function's address and its kind, as 64-bit words, in ascending order.
pub(super) fn section(image: &Image) -> Vec<u8> {
    image
        .functions
        .iter()
        .flat_map(|(address, function)| [*address, function.kind as u64])
        .flat_map(u64::to_le_bytes)
        .collect()
}

/// Empty for an image that we did not write.
pub fn kinds_in(elf: &[u8]) -> Vec<(u64, CodeKind)> {
    let data = object::File::parse(elf)
        .ok()
        .and_then(|file| file.section_by_name(SECTION)?.data().ok());
    let mut cursor = Cursor::new(data.unwrap_or_default());
    std::iter::from_fn(|| {
        Some((
            cursor.u64()?,
            CodeKind::ALL
                .get(cursor.u64()? as usize)
                .copied()
                .unwrap_or(CodeKind::Compiled),
        ))
    })
    .collect()
}
