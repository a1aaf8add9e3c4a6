//! A thread's file `syscall`, which tells where it is blocked.

use std::fmt::Display;
use std::io;

use crate::base::Address;

/// Where a thread has entered the kernel, in which it is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockedCall {
    pub stack_pointer: Address,
    pub instruction_pointer: Address,
    /// The thread is in no system call.
    pub is_page_fault: bool,
}

impl BlockedCall {
    /// `line` has the number of the call, its arguments and the two pointers. The result is `None`
    /// for a thread that runs, or is ending. One that a signal has stopped reads as a page fault.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let number: i64 = words.next()?.parse().ok()?;
        let instruction_pointer = parse_address(words.next_back()?)?;
        let stack_pointer = parse_address(words.next_back()?)?;
        (stack_pointer != Address::NULL).then_some(Self {
            stack_pointer,
            instruction_pointer,
            is_page_fault: number < 0,
        })
    }
}

fn parse_address(word: &str) -> Option<Address> {
    let digits = word.strip_prefix("0x")?;
    u64::from_str_radix(digits, 16).ok().map(Address)
}

/// Fails without the right to trace the thread.
pub fn blocked_call(thread: impl Display) -> io::Result<Option<BlockedCall>> {
    Ok(BlockedCall::parse(&super::read(thread, "syscall")?).filter(|call| !call.is_page_fault))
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
    fn a_thread_is_blocked_in_a_call_or_in_a_page_fault() {
        assert_eq!(
            BlockedCall::parse("202 0x7f10 0x189 0x0 0x0 0x0 0xffffffff 0x7ffe20 0x7f3f16\n"),
            Some(BlockedCall {
                is_page_fault: false,
                stack_pointer: Address(0x007f_fe20),
                instruction_pointer: Address(0x007f_3f16),
            })
        );
        assert_eq!(BlockedCall::parse("running\n"), None);
        assert!(
            BlockedCall::parse("-1 0x7ffe20 0x7f3f16\n")
                .unwrap()
                .is_page_fault
        );
        assert_eq!(BlockedCall::parse("-1 0x0 0x0\n"), None);
    }
}
