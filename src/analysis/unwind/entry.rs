//! The code with which a process starts. It often has no unwind tables to say that nothing has
//! called it.

use object::{Object, ObjectSegment, ObjectSymbol};

use crate::analysis::codemap::{CodeMap, Place};

/// The C library's `_start`, and the dynamic loader's, make all their calls within this many bytes.
const ENTRY_CODE_SIZE: u64 = 64;

pub fn is_in_entry_code(map: &CodeMap, place: Place) -> bool {
    let Place::File { module, offset } = place else {
        return false;
    };
    let Some(Ok(file)) = map
        .modules
        .file(module)
        .map(|file| object::File::parse(&*file.bytes))
    else {
        return false;
    };
    let is_near_entry =
        entry_offset(&file).is_some_and(|entry| offset.wrapping_sub(entry) < ENTRY_CODE_SIZE);
    is_near_entry && can_start_process(&file)
}

fn entry_offset(file: &object::File) -> Option<u64> {
    file.segments().find_map(|segment| {
        let within = file.entry().checked_sub(segment.address())?;
        let (start, size) = segment.file_range();
        (within < size).then(|| start.wrapping_add(within))
    })
}

/// A library's entry address may be that of any function. Of all libraries, only the loader defines
/// the structure by which debuggers find the others.
fn can_start_process(file: &object::File) -> bool {
    let mut symbols = file.dynamic_symbols();
    file.section_by_name(".interp").is_some()
        || symbols.any(|symbol| symbol.is_definition() && symbol.name() == Ok("_r_debug"))
}
