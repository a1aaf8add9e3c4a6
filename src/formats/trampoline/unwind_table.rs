//! A stub's `.eh_frame` and `.eh_frame_hdr`, laid out for where perf puts them.
//!
//! perf puts `.eh_frame` after the code and `.eh_frame_hdr` after that. All positions in this file
//! count from the start of `.eh_frame`, so the code's is negative.

// DWARF's call-frame instructions. The first three hold an operand in their low six bits.
const DW_CFA_ADVANCE_LOC: u8 = 0x40;
const DW_CFA_OFFSET: u8 = 0x80;
const DW_CFA_RESTORE: u8 = 0xc0;
const DW_CFA_NOP: u8 = 0x00;
const DW_CFA_REMEMBER_STATE: u8 = 0x0a;
const DW_CFA_RESTORE_STATE: u8 = 0x0b;
const DW_CFA_DEF_CFA: u8 = 0x0c;
const DW_CFA_DEF_CFA_OFFSET: u8 = 0x0e;

// The encodings of a pointer: its size, and what it is relative to.
const DW_EH_PE_UDATA4: u8 = 0x03;
const DW_EH_PE_SDATA4: u8 = 0x0b;
const DW_EH_PE_PCREL: u8 = 0x10;
const DW_EH_PE_DATAREL: u8 = 0x30;

const CIE_ID: i32 = 0;
const CIE_VERSION: u8 = 1;
/// The CIE has augmentation data, which holds the encoding of the FDE's addresses.
const AUGMENTATION: &[u8] = b"zR\0";
/// Code advances count in bytes.
const CODE_ALIGNMENT_FACTOR: u8 = 1;
/// Saved registers count in words below the CFA. The byte is -8 as a signed LEB128 number.
const DATA_ALIGNMENT_FACTOR: u8 = 0x78;
const EH_FRAME_HDR_VERSION: u8 = 1;

/// Both the code and each entry of `.eh_frame` are padded to a multiple of this.
const ALIGNMENT: usize = 8;
/// The size of an entry's length, and of each pointer.
const FIELD_SIZE: i32 = 4;

/// A change in how to find the caller's frame. The CFA is the caller's stack pointer before its
/// call. Every number must be below 64, so that it needs no more than the one byte that we write.
#[derive(Clone, Copy)]
pub enum FrameRule {
    CfaIs {
        register: u8,
        plus: u8,
    },
    /// The CFA lies this many bytes above the same register as before.
    CfaOffsetIs(u8),
    SavedAt {
        register: u8,
        words_below_cfa: u8,
    },
    /// This register holds the caller's value again.
    Restore(u8),
    RememberState,
    RestoreState,
}

/// The rules that take effect at an offset in the stub.
pub struct FrameStep {
    pub offset: u8,
    pub rules: &'static [FrameRule],
}

pub struct FrameRules {
    pub return_address_register: u8,
    pub on_entry: &'static [FrameRule],
    /// In ascending order of offset.
    pub steps: &'static [FrameStep],
}

pub struct StubUnwindTables {
    pub eh_frame: Vec<u8>,
    pub eh_frame_hdr: Vec<u8>,
}

impl StubUnwindTables {
    pub fn new(rules: &FrameRules, code_size: usize) -> Self {
        let code_position = -(code_size.next_multiple_of(ALIGNMENT) as i32);

        let mut eh_frame = Vec::new();
        push_entry(&mut eh_frame, cie(rules));
        let fde_position = eh_frame.len() as i32;
        let fde = fde(rules, fde_position, code_position, code_size);
        push_entry(&mut eh_frame, fde);
        // An entry whose length is zero ends the table.
        push_field(&mut eh_frame, 0);

        let header_position = eh_frame.len() as i32;
        Self {
            eh_frame,
            eh_frame_hdr: header(header_position, fde_position, code_position),
        }
    }
}

/// The common information entry, without its length.
fn cie(rules: &FrameRules) -> Vec<u8> {
    let augmentation_data = [DW_EH_PE_PCREL | DW_EH_PE_SDATA4];

    let mut body = Vec::new();
    push_field(&mut body, CIE_ID);
    body.push(CIE_VERSION);
    body.extend_from_slice(AUGMENTATION);
    body.push(CODE_ALIGNMENT_FACTOR);
    body.push(DATA_ALIGNMENT_FACTOR);
    body.push(rules.return_address_register);
    body.push(augmentation_data.len() as u8);
    body.extend(augmentation_data);
    push_rules(&mut body, rules.on_entry);
    body
}

/// The frame description entry, without its length.
fn fde(rules: &FrameRules, position: i32, code_position: i32, code_size: usize) -> Vec<u8> {
    let cie_pointer_position = position + FIELD_SIZE;
    let pc_begin_position = cie_pointer_position + FIELD_SIZE;
    let augmentation_data_length = 0;

    let mut body = Vec::new();
    // The distance back to the CIE, which is at position 0.
    push_field(&mut body, cie_pointer_position);
    push_field(&mut body, code_position - pc_begin_position);
    push_field(&mut body, code_size as i32);
    body.push(augmentation_data_length);
    let mut offset = 0;
    for step in rules.steps {
        body.push(DW_CFA_ADVANCE_LOC | (step.offset - offset));
        push_rules(&mut body, step.rules);
        offset = step.offset;
    }
    body
}

/// `.eh_frame_hdr`, with a search table of one row.
fn header(position: i32, fde_position: i32, code_position: i32) -> Vec<u8> {
    let eh_frame_ptr_encoding = DW_EH_PE_PCREL | DW_EH_PE_SDATA4;
    let fde_count_encoding = DW_EH_PE_UDATA4;
    let table_encoding = DW_EH_PE_DATAREL | DW_EH_PE_SDATA4;
    let fde_count = 1;

    let mut header = vec![
        EH_FRAME_HDR_VERSION,
        eh_frame_ptr_encoding,
        fde_count_encoding,
        table_encoding,
    ];
    let eh_frame_ptr_position = position + header.len() as i32;
    push_field(&mut header, -eh_frame_ptr_position);
    push_field(&mut header, fde_count);
    push_field(&mut header, code_position - position);
    push_field(&mut header, fde_position - position);
    header
}

fn push_rules(bytes: &mut Vec<u8>, rules: &[FrameRule]) {
    for &rule in rules {
        match rule {
            FrameRule::CfaIs { register, plus } => bytes.extend([DW_CFA_DEF_CFA, register, plus]),
            FrameRule::CfaOffsetIs(offset) => bytes.extend([DW_CFA_DEF_CFA_OFFSET, offset]),
            FrameRule::SavedAt {
                register,
                words_below_cfa,
            } => bytes.extend([DW_CFA_OFFSET | register, words_below_cfa]),
            FrameRule::Restore(register) => bytes.push(DW_CFA_RESTORE | register),
            FrameRule::RememberState => bytes.push(DW_CFA_REMEMBER_STATE),
            FrameRule::RestoreState => bytes.push(DW_CFA_RESTORE_STATE),
        }
    }
}

fn push_entry(table: &mut Vec<u8>, mut body: Vec<u8>) {
    let length_size = FIELD_SIZE as usize;
    let entry_size = (length_size + body.len()).next_multiple_of(ALIGNMENT);
    body.resize(entry_size - length_size, DW_CFA_NOP);
    push_field(table, body.len() as i32);
    table.extend(body);
}

fn push_field(bytes: &mut Vec<u8>, value: i32) {
    bytes.extend(value.to_le_bytes());
}
