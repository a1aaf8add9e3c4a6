//! The processors that we support. The offline tools go by the recording, not by the host.

mod calls;

/// Each variant's value is its `e_machine` in an ELF header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Machine {
    X86_64 = libc::EM_X86_64,
    Aarch64 = libc::EM_AARCH64,
}

impl Machine {
    /// The processor that this code was built for.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Aarch64
    } else {
        Self::X86_64
    };

    /// The processor that an ELF header's `e_machine` stands for.
    pub fn from_elf(number: u32) -> Option<Self> {
        [Self::X86_64, Self::Aarch64]
            .into_iter()
            .find(|&machine| machine as u32 == number)
    }

    /// The processor that `uname -m` calls by this name.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::Aarch64),
            _ => None,
        }
    }
}
