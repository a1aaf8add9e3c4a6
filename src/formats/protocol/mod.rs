//! The contract between the agent and the command: the agent's options, the command's requests and
//! their replies, where dumps go, and the messages about samples.
//!
//! A JVM keeps its first agent until it exits, so a command can meet the agent of another release.
//! The two work together only if they have the same [`VERSION`]. To find that out, every version
//! keeps the options `reply` and `protocol`, the reply's lines `protocol`, `error` and `changed`, the socket's
//! hello, and the ELF notes. Every version also takes the request `detach` from every other.

pub mod dump_folder;
pub mod options;
pub mod reply;
pub mod sampling;

use std::time::Duration;

/// Raise this with any change to a hidden option, a request, a reply or a message.
pub const VERSION: u8 = 1;

/// The section `.note.jitprof` of the agent's library. A note has the size of its name, the size of
/// its description, its type, its name and its description.
pub const ELF_NOTES: [u8; 44] = {
    let mut notes = *b"\x08\0\0\0\0\0\0\0\x01\0\0\0jitprof\0\
                       \x08\0\0\0\x04\0\0\0\x02\0\0\0jitprof\0\0\0\0\0";
    notes[40] = VERSION;
    notes
};
/// The first note marks an agent of any version. The second holds the version.
pub const MARKER_NOTE_SIZE: usize = 20;

/// A JVM answers an attach a moment before it has finished starting. Until then it has no JVMTI for the agent, and
/// from JDK 23 on it refuses to load one. Each side waits this long for it.
pub const START_UP_TIMEOUT: Duration = Duration::from_secs(5);
pub const START_UP_POLL: Duration = Duration::from_millis(10);
