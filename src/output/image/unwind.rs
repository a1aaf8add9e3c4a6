//! Merging the functions' unwind tables into one `.eh_frame` with its search table.

use gimli::constants::{DW_EH_PE_datarel, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_udata4};
use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

use super::{Image, ImageFunction};

const RELATIVE_I32: gimli::DwEhPe = gimli::DwEhPe(DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0);
const EH_FRAME_HDR_VERSION: u8 = 1;
/// An entry starts with its length, which does not count these bytes.
const LENGTH_SIZE: usize = 4;
/// In an entry for a function, `pc_begin` follows the length and the pointer to the common entry.
const PC_BEGIN_OFFSET: usize = 8;
/// In the search table, `eh_frame_ptr` follows the version and three encodings.
const EH_FRAME_PTR_OFFSET: u64 = 4;

/// Where in the image some code starts, and where the entry for it is.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SearchRow {
    code: u64,
    entry: u64,
}

/// One function's `.eh_frame`, without its terminator.
struct MovableTable<'a> {
    bytes: &'a [u8],
    entries: Vec<MovableEntry>,
}

struct MovableEntry {
    offset_in_table: usize,
    offset_in_code: u64,
}

/// Makes `.eh_frame` for the offset `start` of the image, and the `.eh_frame_hdr` that follows it
/// directly. `None` if no function has a table.
pub fn merge(image: &Image, start: u64) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut eh_frame = Vec::new();
    let mut rows = Vec::new();
    for placed in &image.functions {
        let Some(table) = movable_table(&placed.function) else {
            continue;
        };
        let base = eh_frame.len();
        eh_frame.extend_from_slice(table.bytes);
        // Entries refer to each other by distance, so only their pointers to the code need mending.
        for entry in table.entries {
            let position = base + entry.offset_in_table;
            let code = placed.offset + entry.offset_in_code;
            let pc_begin = position + PC_BEGIN_OFFSET;
            let pointer = distance(start + pc_begin as u64, code);
            eh_frame[pc_begin..][..pointer.len()].copy_from_slice(&pointer);
            rows.push(SearchRow {
                code,
                entry: start + position as u64,
            });
        }
    }
    if rows.is_empty() {
        return None;
    }
    // An entry of length 0 ends the table.
    eh_frame.resize(eh_frame.len().next_multiple_of(4) + LENGTH_SIZE, 0);
    let eh_frame_hdr = search_table(rows, start, start + eh_frame.len() as u64);
    Some((eh_frame, eh_frame_hdr))
}

fn distance(from: u64, to: u64) -> [u8; 4] {
    (to.wrapping_sub(from) as u32).to_le_bytes()
}

fn search_table(mut rows: Vec<SearchRow>, eh_frame_start: u64, start: u64) -> Vec<u8> {
    let eh_frame_ptr_enc = RELATIVE_I32.0;
    let fde_count_enc = DW_EH_PE_udata4.0;
    let table_enc = DW_EH_PE_datarel.0 | DW_EH_PE_sdata4.0;
    let mut table = vec![
        EH_FRAME_HDR_VERSION,
        eh_frame_ptr_enc,
        fde_count_enc,
        table_enc,
    ];
    table.extend(distance(start + EH_FRAME_PTR_OFFSET, eh_frame_start));
    table.extend((rows.len() as u32).to_le_bytes());
    rows.sort_unstable();
    for row in rows {
        table.extend(distance(start, row.code));
        table.extend(distance(start, row.entry));
    }
    table
}

/// `None` if the function has no table, or one that is damaged or has pointers that we cannot move.
fn movable_table<'a>(function: &ImageFunction<'a>) -> Option<MovableTable<'a>> {
    let bytes = function.body?.code.unwinding()?.eh_frame;
    let code_size = function.bytes().len() as u64;
    let section = EhFrame::new(bytes, LittleEndian);
    // A dump's table is made for the place just after its code.
    let bases = BaseAddresses::default().set_eh_frame(code_size.next_multiple_of(8));

    let mut entries = Vec::new();
    let mut end = 0;
    let mut unread = section.entries(&bases);
    while let Some(entry) = unread.next().ok()? {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
        let is_movable = entry.cie().fde_address_encoding() == Some(RELATIVE_I32)
            && entry.cie().personality().is_none();
        if !is_movable || entry.initial_address() >= code_size {
            return None;
        }
        entries.push(MovableEntry {
            offset_in_table: entry.offset(),
            offset_in_code: entry.initial_address(),
        });
        end = entry.offset() + LENGTH_SIZE + entry.entry_len();
    }
    Some(MovableTable {
        bytes: bytes.get(..end)?,
        entries,
    })
}
