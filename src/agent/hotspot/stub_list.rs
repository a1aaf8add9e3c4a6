//! The names of the stubs that share a blob, such as the routines that copy arrays.
//!
//! HotSpot keeps them in a linked list of `StubCodeDesc`, which it exports neither as a symbol nor
//! in VMStructs. So we look through the JVM's static variables for a pointer that leads to such a
//! list. A list is believed only if every entry has a name and lies in the code cache, and one is
//! the call stub, whose address we know from elsewhere.

use std::ops::Range;

use super::code_cache::CodeCache;
use super::memory::{Memory, ProcessMemory};
use crate::sys::procfs;

const WORD: usize = size_of::<usize>();
/// In words, a `StubCodeDesc` has the next entry, a group and a name. JDK 8 then has a serial
/// number, and all have the start and the end of the code last.
const NEXT: usize = 0;
const NAME: usize = 2;
const START_WITH_SERIAL: usize = 4;
const START_WITHOUT_SERIAL: usize = 3;
/// A JVM has a few hundred.
const MOST_STUBS: usize = 4096;
/// Smaller values are counters and flags, and greater ones are no user-space address.
const POINTERS: Range<usize> = 1 << 16..1 << 56;

pub struct NamedStub {
    pub name: String,
    pub code: Range<u64>,
}

/// `variable` is the address of any static variable of the JVM's, and `in_call_stub` an address in
/// the call stub.
pub(super) fn find(
    cache: &CodeCache,
    memory: &ProcessMemory,
    variable: usize,
    in_call_stub: u64,
) -> Vec<NamedStub> {
    let is_call_stub =
        |stub: &NamedStub| stub.name == "call_stub" && stub.code.contains(&in_call_stub);
    let mut longest = Vec::new();
    let mut variables = Vec::new();
    for range in static_variables_around(variable) {
        if memory.copy_range(range.clone(), &mut variables).is_none() {
            continue;
        }
        let words = variables
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(usize::from_ne_bytes);
        for head in words
            .filter(|word| POINTERS.contains(word) && word % WORD == 0 && !range.contains(word))
        {
            // Another variable could point into the middle of the list.
            if let Some(list) = read_list(cache, memory, head)
                && list.iter().any(is_call_stub)
                && list.len() > longest.len()
            {
                longest = list;
            }
        }
    }
    longest
}

/// The JVM's writable data, which the kernel shows as a part of its file and an anonymous mapping
/// after that.
fn static_variables_around(variable: usize) -> Vec<Range<usize>> {
    /// The anonymous mapping can have been merged with an unrelated one. No JVM has this much
    /// static data.
    const MOST_BYTES: usize = 4 << 20;

    let mappings = procfs::mappings("self").unwrap_or_default();
    let Some(holder) = mappings
        .iter()
        .position(|mapping| mapping.range.contains(&(variable as u64)))
    else {
        return Vec::new();
    };
    let in_file = if mappings[holder].path.is_some() {
        holder
    } else {
        holder.saturating_sub(1)
    };
    let writable = mappings[in_file..]
        .iter()
        .take(2)
        .filter(|mapping| mapping.is_writable);
    let ranges = writable.map(|mapping| mapping.range.start as usize..mapping.range.end as usize);
    ranges
        .map(|range| range.start..range.end.min(range.start + MOST_BYTES))
        .collect()
}

fn read_list(cache: &CodeCache, memory: &ProcessMemory, head: usize) -> Option<Vec<NamedStub>> {
    let mut stubs = Vec::new();
    let mut entry = head;
    for _ in 0..MOST_STUBS {
        let bytes = memory.array::<{ 6 * WORD }>(entry)?;
        let field = |position: usize| usize::from_ne_bytes(bytes.as_chunks().0[position]);
        let is_code = |start: &usize| {
            field(*start) <= field(start + 1) && cache.block_at(field(*start)).is_some()
        };
        let start = [START_WITHOUT_SERIAL, START_WITH_SERIAL]
            .into_iter()
            .find(is_code)?;
        stubs.push(NamedStub {
            name: memory.name_at(field(NAME))?,
            code: field(start) as u64..field(start + 1) as u64,
        });
        entry = field(NEXT);
        if entry == 0 {
            return Some(stubs);
        }
    }
    None
}
