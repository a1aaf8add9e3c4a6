//! A stub's `.eh_frame` and `.eh_frame_hdr`, laid out for where perf puts them.

pub const ADVANCE: u8 = 0x40;
pub const SAVED_AT: u8 = 0x80;
pub const RESTORE: u8 = 0xc0;
pub const DEFINE_CFA: u8 = 0x0c;
pub const CFA_OFFSET: u8 = 0x0e;
pub const REMEMBER_STATE: u8 = 0x0a;
pub const RESTORE_STATE: u8 = 0x0b;

const PC_RELATIVE_I32: u8 = 0x1b;
const PLAIN_U32: u8 = 0x03;
const HEADER_RELATIVE_I32: u8 = 0x3b;
const MINUS_EIGHT: u8 = 0x78;

/// DWARF call-frame instructions. Code advances count in bytes, and saved registers in words below
/// the CFA.
pub struct FrameRules {
    pub return_address_register: u8,
    pub on_entry: &'static [u8],
    pub steps: &'static [&'static [u8]],
}

pub fn build(rules: &FrameRules, code_size: usize) -> (Vec<u8>, Vec<u8>) {
    // Positions count from the table's start, which follows the code.
    let code = -(code_size.next_multiple_of(8) as i32);
    let words = |values: &[i32]| {
        values
            .iter()
            .flat_map(|value| value.to_le_bytes())
            .collect::<Vec<_>>()
    };

    let mut table = Vec::with_capacity(96);
    let common = [
        1,
        b'z',
        b'R',
        0,
        1,
        MINUS_EIGHT,
        rules.return_address_register,
        1,
        PC_RELATIVE_I32,
    ];
    push_entry(&mut table, &[&words(&[0]), &common, rules.on_entry]);
    let entry = table.len() as i32;
    push_entry(
        &mut table,
        &[
            &words(&[entry + 4, code - (entry + 8), code_size as i32]),
            &[0],
            &rules.steps.concat(),
        ],
    );
    // An empty entry ends the table.
    table.extend([0; 4]);

    let start = table.len() as i32;
    let encodings = [1, PC_RELATIVE_I32, PLAIN_U32, HEADER_RELATIVE_I32];
    (
        table,
        [
            &encodings[..],
            &words(&[-(start + 4), 1, code - start, entry - start]),
        ]
        .concat(),
    )
}

fn push_entry(table: &mut Vec<u8>, parts: &[&[u8]]) {
    let mut body = parts.concat();
    body.resize((body.len() + 4).next_multiple_of(8) - 4, 0);
    table.extend((body.len() as u32).to_le_bytes());
    table.extend(body);
}
