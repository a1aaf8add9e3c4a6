//! Which Linux we run on.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};

use nix::sys::utsname::uname;

use crate::base::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelVersion {
    pub major: u32,
    pub minor: u32,
}

impl KernelVersion {
    /// From this kernel on, a timer on CPU time sends its signal only as the thread leaves the kernel.
    pub const FIRST_WITH_SAFE_TIMER: Self = Self {
        major: 5,
        minor: if cfg!(target_arch = "aarch64") {
            16
        } else {
            10
        },
    };

    pub fn running() -> Option<Self> {
        let system = uname().ok()?;
        let mut numbers = system.release().to_str()?.split(['.', '-', '+']);
        Some(Self {
            major: numbers.next()?.parse().ok()?,
            minor: numbers.next()?.parse().ok()?,
        })
    }
}

impl fmt::Display for KernelVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

/// Where the kernel's code begins, if we may know. Its symbol is among the first that it lists.
pub fn code_start() -> Option<Address> {
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines();
    let line = lines
        .map_while(Result::ok)
        .find(|line| line.ends_with(" _text") || line.ends_with(" _stext"))?;
    let address = u64::from_str_radix(line.split(' ').next()?, 16).ok()?;
    (address != 0).then_some(Address(address))
}
