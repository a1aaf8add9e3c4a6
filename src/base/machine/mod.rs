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

    /// The registers that unwinding needs, by their numbers in the kernel's `perf_regs.h`, in
    /// ascending order.
    pub const fn sampled_registers(self) -> &'static [u8] {
        match self {
            // These are rax, rbx, rbp, rsp, rip and r13.
            Self::X86_64 => &[0, 1, 6, 7, 8, 21],
            // The last three are lr, sp and pc.
            Self::Aarch64 => &[12, 13, 19, 22, 29, 30, 31, 32],
        }
    }

    /// The number of the instruction pointer in `perf_regs.h`.
    pub const fn pc_register(self) -> u8 {
        match self {
            Self::X86_64 => 8,
            Self::Aarch64 => 32,
        }
    }

    /// The numbers of the frame pointer, the stack pointer and the instruction pointer, which ascend.
    #[cfg(feature = "cli")]
    pub const fn frame_registers(self) -> [u8; 3] {
        match self {
            Self::X86_64 => [6, 7, 8],
            Self::Aarch64 => [29, 31, 32],
        }
    }

    /// A bit for each of the sampled registers.
    pub fn sampled_register_mask(self) -> u64 {
        self.sampled_registers()
            .iter()
            .map(|number| 1 << number)
            .sum()
    }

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
