//! Merging the functions' unwind tables into one `.eh_frame` with its search table.

use gimli::constants::{DW_EH_PE_datarel, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_udata4};
use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

use super::Image;
use crate::jitdump::Unwinding;

const RELATIVE_I32: gimli::DwEhPe = gimli::DwEhPe(DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0);
/// In an entry for a function: its length, the pointer to its common entry, and then its start.
const START_FIELD: usize = 8;

/// `.eh_frame` for the address `at`, and the `.eh_frame_hdr` that follows it. `None` if no function
/// has a table.
pub fn merge(image: &Image, at: u64) -> Option<(Vec<u8>, Vec<u8>)> {
    let (mut merged, mut index) = (Vec::new(), Vec::new());
    for (address, function) in &image.functions {
        let tables = function.code.and_then(|(_, code)| code.unwinding);
        let Some((table, entries)) =
            tables.and_then(|tables| entries_of(&tables, function.bytes().len() as u64))
        else {
            continue;
        };
        let base = merged.len();
        merged.extend_from_slice(table);
        // Entries refer to each other by distance, so only their pointers to the code need mending.
        for (entry, code_offset) in entries {
            let (field, start) = (base + entry + START_FIELD, address + code_offset);
            merged[field..field + 4]
                .copy_from_slice(&(start.wrapping_sub(at + field as u64) as u32).to_le_bytes());
            index.push((start, at + (base + entry) as u64));
        }
    }
    if index.is_empty() {
        return None;
    }
    index.sort_unstable();
    merged.resize(merged.len().next_multiple_of(4) + 4, 0);

    let header_at = at + merged.len() as u64;
    let relative = |address: u64| (address.wrapping_sub(header_at) as u32).to_le_bytes();
    let mut header = vec![
        1,
        RELATIVE_I32.0,
        DW_EH_PE_udata4.0,
        DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0,
    ];
    header.extend(relative(at - 4));
    header.extend((index.len() as u32).to_le_bytes());
    header.extend(
        index
            .into_iter()
            .flat_map(|(start, entry)| [relative(start), relative(entry)])
            .flatten(),
    );
    Some((merged, header))
}

/// A function entry's offset in its table, and that of its start in the code.
type Entry = (usize, u64);

/// The table without its terminator, and its entries. `None` if it is damaged or has pointers that
/// we cannot move.
fn entries_of<'a>(tables: &Unwinding<'a>, code_size: u64) -> Option<(&'a [u8], Vec<Entry>)> {
    let (section, bases) = (
        EhFrame::new(tables.eh_frame, LittleEndian),
        BaseAddresses::default().set_eh_frame(code_size.next_multiple_of(8)),
    );
    let (mut entries, mut found, mut end) = (section.entries(&bases), Vec::new(), 0);
    while let Some(entry) = entries.next().ok()? {
        if let CieOrFde::Fde(partial) = entry {
            let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
            let is_movable = entry.cie().fde_address_encoding() == Some(RELATIVE_I32)
                && entry.cie().personality().is_none();
            (is_movable && entry.initial_address() < code_size).then_some(())?;
            found.push((entry.offset(), entry.initial_address()));
            end = entry.offset() + 4 + entry.entry_len();
        }
    }
    Some((tables.eh_frame.get(..end)?, found))
}
