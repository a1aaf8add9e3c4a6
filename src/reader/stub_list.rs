//! The names of the stubs that share a blob, such as the routines that copy arrays.
//!
//! HotSpot keeps those names in a linked list of `StubCodeDesc`, which it exports neither as a
//! symbol nor in VMStructs. So we search the JVM's static variables for a pointer that leads to
//! such a list. A list is believed only if every entry has a name and lies in the code cache, and
//! one is the call stub, whose address we know from elsewhere.

use std::ops::Range;

use super::code_heaps::Heap;
use crate::base::Address;
use crate::hotspot::memory::{Memory, WORD};
use crate::sys::procfs;

// In words, a `StubCodeDesc` has the next entry, a group and a name. JDK 8 then has a serial
// number, and all have the start and the end of the code last.
const NEXT: usize = 0;
const NAME: usize = 2;
const BEGIN_WITHOUT_SERIAL: usize = 3;
const BEGIN_WITH_SERIAL: usize = 4;
const MOST_WORDS: usize = 6;

/// A JVM has a few hundred stubs.
const MOST_STUBS: usize = 4096;
/// Smaller values are counters and flags, and greater ones are no user-space address.
const POINTERS: Range<usize> = 1 << 16..1 << 56;
const MALLOC_ALIGNMENT: usize = 16;
/// No JVM has this much static data in one mapping. But its anonymous mapping can have been merged
/// with an unrelated one.
const MOST_STATIC_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct NamedStub {
    pub name: String,
    pub code: Range<Address>,
}

/// Searches `static_data` for the variable that points to the list, and returns its address.
/// `in_call_stub` is an address in the call stub.
pub fn find_variable(
    memory: &impl Memory,
    heaps: &[Heap],
    static_data: &[Range<usize>],
    in_call_stub: Address,
) -> Option<usize> {
    // From JDK 26 on, the name has further words around it.
    let is_call_stub =
        |stub: &NamedStub| stub.name.contains("call_stub") && stub.code.contains(&in_call_stub);
    // Another variable could point into the middle of the list, so the longest one wins.
    let mut longest = None;
    for (variable, head) in pointers_in(memory, static_data, heaps) {
        if let Some(list) = read_list(memory, heaps, head)
            && list.iter().any(is_call_stub)
        {
            longest = longest.max(Some((list.len(), variable)));
        }
    }
    longest.map(|(_, variable)| variable)
}

/// The stubs in the list that `variable` points to. The JVM adds to it as it generates more.
pub fn read(memory: &impl Memory, heaps: &[Heap], variable: usize) -> Vec<NamedStub> {
    let head = memory.pointer(variable, 0);
    head.and_then(|head| read_list(memory, heaps, head))
        .unwrap_or_default()
}

/// Each variable that may point into the C heap, and its value.
fn pointers_in(
    memory: &impl Memory,
    static_data: &[Range<usize>],
    heaps: &[Heap],
) -> Vec<(usize, usize)> {
    let (mut pointers, mut bytes) = (Vec::new(), Vec::new());

    for range in static_data {
        if memory.copy_range(range.clone(), &mut bytes).is_none() {
            continue;
        }
        for (position, &word) in bytes.as_chunks::<WORD>().0.iter().enumerate() {
            let value = usize::from_ne_bytes(word);
            if POINTERS.contains(&value)
                && value.is_multiple_of(MALLOC_ALIGNMENT)
                && !static_data.iter().any(|range| range.contains(&value))
                && !heaps.iter().any(|heap| heap.committed.contains(&value))
            {
                pointers.push((range.start + position * WORD, value));
            }
        }
    }
    pointers
}

/// The JVM's writable data, which the kernel shows as a part of its file and an anonymous mapping
/// after that.
pub fn static_data_around(variable: usize, mappings: &[procfs::Mapping]) -> Vec<Range<usize>> {
    let holds_variable = |mapping: &procfs::Mapping| mapping.range.contains(&(variable as u64));
    let Some(holder) = mappings.iter().position(holds_variable) else {
        return Vec::new();
    };
    let part_of_file = if mappings[holder].path.is_some() {
        holder
    } else {
        holder.saturating_sub(1)
    };
    let mut ranges = Vec::new();
    for mapping in mappings[part_of_file..].iter().take(2) {
        if mapping.is_writable {
            let start = mapping.range.start as usize;
            let end = mapping.range.end as usize;
            ranges.push(start..end.min(start + MOST_STATIC_BYTES));
        }
    }
    ranges
}

/// `None` unless `head` leads to a list of `StubCodeDesc` that ends.
fn read_list(memory: &impl Memory, heaps: &[Heap], head: usize) -> Option<Vec<NamedStub>> {
    let mut stubs = Vec::new();
    let mut entry = head;
    for _ in 0..MOST_STUBS {
        let bytes = memory.array::<{ MOST_WORDS * WORD }>(entry)?;
        let (words, _) = bytes.as_chunks::<WORD>();
        let word = |position: usize| usize::from_ne_bytes(words[position]);
        let code = [BEGIN_WITHOUT_SERIAL, BEGIN_WITH_SERIAL]
            .into_iter()
            .map(|begin| word(begin)..word(begin + 1))
            .find(|code| {
                code.start <= code.end
                    && heaps.iter().any(|heap| {
                        heap.committed.contains(&code.start) && code.end <= heap.committed.end
                    })
            })?;
        stubs.push(NamedStub {
            name: memory.name_at(word(NAME))?,
            code: Address::from_usize(code.start)..Address::from_usize(code.end),
        });
        entry = word(NEXT);
        if entry == 0 {
            return Some(stubs);
        }
    }
    None
}
