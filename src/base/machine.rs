//! The processors that we support. The offline tools go by the recording, not by the host.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Machine {
    X86_64 = 62,
    Aarch64 = 183,
}

impl Machine {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Aarch64
    } else {
        Self::X86_64
    };

    /// From an ELF header's `e_machine`.
    pub fn from_elf(number: u32) -> Option<Self> {
        [Self::X86_64, Self::Aarch64]
            .into_iter()
            .find(|&machine| machine as u32 == number)
    }

    /// From `uname -m`.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// Whether `code` ends in one of the calls that HotSpot's compilers emit, so that the next byte
    /// is a return address.
    pub fn ends_in_call(self, code: &[u8]) -> bool {
        match self {
            // call rel32, or call through a register
            Self::X86_64 => matches!(code, [.., 0xe8, _, _, _, _] | [.., 0xff, 0xd0..=0xd7]),
            // bl, or blr
            Self::Aarch64 => matches!(code, [.., 0x94..=0x97] | [.., 0x3f, 0xd6]),
        }
    }

    /// The same for any call that a C compiler emits.
    pub fn ends_in_native_call(self, code: &[u8]) -> bool {
        // On x86-64, a call through memory is ff with a 2 in the middle field of the next byte, and
        // up to five more.
        let is_call_through_memory = |length: usize| {
            let call = code.len().checked_sub(length).map(|start| &code[start..]);
            matches!(call, Some([0xff, mode, ..]) if mode >> 3 & 7 == 2)
        };
        self.ends_in_call(code)
            || (self == Self::X86_64 && [2, 3, 4, 6, 7].into_iter().any(is_call_through_memory))
    }

    /// Where a source range that ends at `offset` should end in a line table. perf looks a caller
    /// up at its return address and other tools at the byte before, so a call's range is stretched
    /// over both.
    pub fn stretch_over_return(self, code: &[u8], offset: u32) -> u32 {
        offset
            + u32::from(
                (offset as usize) < code.len() && self.ends_in_call(&code[..offset as usize]),
            )
    }
}
