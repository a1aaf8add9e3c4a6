//! Telling a return address from other addresses, by the call instruction that comes before it.

use super::Machine;

impl Machine {
    /// Whether `code` ends in one of the calls that HotSpot's compilers emit, so that the next byte
    /// is a return address.
    pub fn ends_in_call(self, code: &[u8]) -> bool {
        match self {
            Self::X86_64 => x86_64::ends_in_direct_or_register_call(code),
            Self::Aarch64 => aarch64::ends_in_call(code),
        }
    }

    pub fn ends_in_system_call(self, code: &[u8]) -> bool {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        const SVC_0: [u8; 4] = [0x01, 0x00, 0x00, 0xd4];
        match self {
            Self::X86_64 => code.ends_with(&SYSCALL),
            Self::Aarch64 => code.ends_with(&SVC_0),
        }
    }

    /// Whether `code` ends in any call that a C compiler emits.
    pub fn ends_in_native_call(self, code: &[u8]) -> bool {
        self.ends_in_call(code) || (self == Self::X86_64 && x86_64::ends_in_indirect_call(code))
    }

    /// Where a source range that ends at `offset` should end in a line table. perf looks a caller
    /// up at its return address and other tools at the byte before, so a call's range is stretched
    /// over both.
    pub fn stretch_over_return(self, code: &[u8], offset: u32) -> u32 {
        let end = offset as usize;
        let is_return_address = end < code.len() && self.ends_in_call(&code[..end]);
        offset + u32::from(is_return_address)
    }
}

mod x86_64 {
    /// The opcode of `call rel32`, which four bytes of distance follow.
    const CALL_REL32: u8 = 0xe8;
    /// The opcode of a group of instructions that the `reg` field of the ModR/M byte tells apart.
    const GROUP_5: u8 = 0xff;
    /// The `reg` field that picks the indirect `call` from that group.
    const REG_CALL: u8 = 2;
    /// The ModR/M bytes of `call rax` and `call rdi`, the first and the last register.
    const CALL_RAX: u8 = 0xd0;
    const CALL_RDI: u8 = 0xd7;
    /// After its opcode and ModR/M byte, an indirect call may have a SIB byte, and a displacement
    /// of one or four bytes.
    const INDIRECT_CALL_LENGTHS: [usize; 5] = [2, 3, 4, 6, 7];

    pub fn ends_in_direct_or_register_call(code: &[u8]) -> bool {
        matches!(
            code,
            [.., CALL_REL32, _, _, _, _] | [.., GROUP_5, CALL_RAX..=CALL_RDI]
        )
    }

    /// Indirect calls include those through memory.
    pub fn ends_in_indirect_call(code: &[u8]) -> bool {
        INDIRECT_CALL_LENGTHS
            .into_iter()
            .filter_map(|length| code.len().checked_sub(length))
            .any(|start| code[start] == GROUP_5 && reg_field(code[start + 1]) == REG_CALL)
    }

    /// Bits 3 to 5 of a ModR/M byte.
    fn reg_field(mod_rm: u8) -> u8 {
        (mod_rm >> 3) & 0b111
    }
}

mod aarch64 {
    /// The top byte of `bl`. Its lowest two bits belong to the distance, so it has four values.
    const BL_LOWEST: u8 = 0x94;
    const BL_HIGHEST: u8 = 0x97;
    /// The top two bytes of `blr`.
    const BLR_TOP: u8 = 0xd6;
    const BLR_NEXT: u8 = 0x3f;

    /// Instructions are little-endian, so the top byte of the last one is the last byte of `code`.
    pub fn ends_in_call(code: &[u8]) -> bool {
        matches!(code, [.., BL_LOWEST..=BL_HIGHEST] | [.., BLR_NEXT, BLR_TOP])
    }
}
