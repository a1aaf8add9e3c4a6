//! A thread's file `syscall`, which tells where it is blocked.

use std::fmt::Display;
use std::io;

use crate::base::Address;

/// Where a thread has made the system call in which it is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockedCall {
    pub stack_pointer: Address,
    pub instruction_pointer: Address,
}

impl BlockedCall {
    /// `line` has the number of the call, its arguments and the two pointers. The result is `None`
    /// for a thread that runs, or is blocked outside any call.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        // The kernel has a word or -1 here for a thread that is in no call.
        words.next()?.parse::<u64>().ok()?;
        let instruction_pointer = parse_address(words.next_back()?)?;
        let stack_pointer = parse_address(words.next_back()?)?;
        Some(Self {
            stack_pointer,
            instruction_pointer,
        })
    }
}

fn parse_address(word: &str) -> Option<Address> {
    let digits = word.strip_prefix("0x")?;
    u64::from_str_radix(digits, 16).ok().map(Address)
}

/// Fails without the right to trace the thread.
pub fn blocked_call(thread: impl Display) -> io::Result<Option<BlockedCall>> {
    Ok(BlockedCall::parse(&super::read(thread, "syscall")?))
}

/// Whether a thread is seen to wait for a mutex of the C library's, or for some time to pass.
pub fn is_in_brief_wait(thread: impl Display) -> bool {
    super::read(thread, "syscall").is_ok_and(|line| is_brief_wait(&line))
}

fn is_brief_wait(line: &str) -> bool {
    /// glibc waits for a mutex with `FUTEX_WAIT_PRIVATE`, for as long as its word is 2.
    const WAIT_FOR_MUTEX: [&str; 2] = ["0x80", "0x2"];

    let words: Vec<_> = line.split_ascii_whitespace().collect();
    let [number, _address, operation, value, ..] = words[..] else {
        // The thread has woken since its state was read.
        return words == ["running"];
    };
    match number.parse() {
        Ok(libc::SYS_futex) => [operation, value] == WAIT_FOR_MUTEX,
        Ok(libc::SYS_nanosleep | libc::SYS_clock_nanosleep) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutex_and_a_sleep_are_told_from_other_waits() {
        let is_brief = |number, arguments| is_brief_wait(&format!("{number} {arguments}"));
        assert!(!is_brief(libc::SYS_futex, "0x7f10 0x189 0x0 0x0"));
        assert!(!is_brief(libc::SYS_futex, "0x7f10 0x80 0x3 0x0"));
        assert!(!is_brief(libc::SYS_restart_syscall, "0x7f10 0x89 0x0 0x0"));
        assert!(is_brief(libc::SYS_futex, "0x7f10 0x80 0x2 0x0"));
        assert!(is_brief(libc::SYS_clock_nanosleep, "0x0 0x0 0x7f10 0x0"));
        assert!(is_brief_wait("running\n"));
    }

    #[test]
    fn only_a_thread_in_a_call_has_one() {
        assert_eq!(
            BlockedCall::parse("202 0x7f10 0x189 0x0 0x0 0x0 0xffffffff 0x7ffe20 0x7f3f16\n"),
            Some(BlockedCall {
                stack_pointer: Address(0x007f_fe20),
                instruction_pointer: Address(0x007f_3f16),
            })
        );
        assert_eq!(BlockedCall::parse("running\n"), None);
        assert_eq!(BlockedCall::parse("-1 0x7ffe20 0x7f3f16\n"), None);
    }
}
