//! `/proc/PID/stat`: one line of fields, which have their names and numbers from proc(5).

use std::fmt::Display;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;
use nix::unistd::{SysconfVar, sysconf};

/// The first field after the command's name.
const STATE: usize = 3;
const STARTTIME: usize = 22;
const EXIT_CODE: usize = 52;

/// When a process started, in clock ticks since boot. The time tells the process from an earlier
/// process with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StartTicks(u64);

/// The letter for a process's state, such as `S` for asleep.
pub fn state(process: impl Display) -> Option<char> {
    read_field(process, STATE)
}

pub fn is_asleep(thread: impl Display) -> bool {
    state(thread) == Some('S')
}

pub fn start_ticks(process: impl Display) -> Option<StartTicks> {
    read_field(process, STARTTIME).map(StartTicks)
}

/// How a process has ended, if it is a zombie.
pub fn exit_status(process: impl Display) -> Option<ExitStatus> {
    read_field(process, EXIT_CODE).map(ExitStatus::from_raw)
}

/// When a process started, on the clock that dates files.
pub fn started_at(process: impl Display) -> Option<SystemTime> {
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK).ok()??;
    let StartTicks(ticks) = start_ticks(process)?;
    let boot_to_start = Duration::from_secs(ticks).checked_div(ticks_per_second as u32)?;
    let boot_to_now = Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?);
    let age = boot_to_now.checked_sub(boot_to_start)?;
    SystemTime::now().checked_sub(age)
}

fn read_field<T: FromStr>(process: impl Display, number: usize) -> Option<T> {
    let stat = super::read(process, "stat").ok()?;
    field(&stat, number)?.parse().ok()
}

/// The second field is the command's name in parentheses. That name may itself hold spaces and
/// parentheses, so we count fields from the last `)`.
fn field(stat: &str, number: usize) -> Option<&str> {
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().nth(number - STATE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let stat = "7 (a) Z (b) S 1 2";
        assert_eq!(field(stat, STATE), Some("S"));
        assert_eq!(field(stat, STATE + 1), Some("1"));
    }
}
