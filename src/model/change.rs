//! What happens to processes, their threads and their memory.

use std::ops::Range;
use std::path::PathBuf;

use crate::base::{Address, Pid, Tid};

/// A thread, by the numbers that the kernel gave it. Those are used again once it has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: Pid,
    pub tid: Tid,
}

impl Task {
    /// jitprof makes up ids from here on, each for the virtual threads of one name. No real id is
    /// that large.
    pub const FIRST_VIRTUAL_TID: u32 = 1 << 30;

    pub fn is_virtual(self) -> bool {
        self.tid.0 >= Self::FIRST_VIRTUAL_TID
    }

    /// Whether it is its process's first thread.
    pub fn is_leader(self) -> bool {
        self.pid.0 == self.tid.0
    }
}

#[derive(Clone, Debug)]
pub enum Change {
    /// Executable memory was mapped. `file` is `None` if no file holds its contents.
    Map {
        pid: Pid,
        range: Range<Address>,
        file: Option<MappedFile>,
    },
    /// The process has announced that it records its generated code in this dump.
    Dump {
        pid: Pid,
        path: PathBuf,
    },
    /// A thread or a process has started. A new process begins with a copy of its parent's memory
    /// if `copies_memory` is set; otherwise it was there before the sampler, which lists its
    /// memory anew.
    Fork {
        child: Task,
        parent: Task,
        copies_memory: bool,
    },
    /// The process has replaced its memory by that of another program.
    Exec {
        task: Task,
        name: String,
    },
    Rename {
        task: Task,
        name: String,
    },
    Exit(Task),
}

impl Change {
    /// The process that it changes, or starts.
    /// About how many bytes are held for it, wherever it is taken in.
    pub fn size(&self) -> usize {
        let path = match self {
            Self::Map {
                file: Some(file), ..
            } => file.identity.path.as_os_str().len(),
            _ => 0,
        };
        3 * (size_of::<Self>() + path)
    }

    pub fn pid(&self) -> Pid {
        match self {
            Self::Map { pid, .. } | Self::Dump { pid, .. } => *pid,
            Self::Fork { child: task, .. }
            | Self::Exec { task, .. }
            | Self::Rename { task, .. }
            | Self::Exit(task) => task.pid,
        }
    }
}

#[derive(Clone, Debug)]
pub struct MappedFile {
    pub identity: FileIdentity,
    /// Where in the file the mapping starts.
    pub offset: u64,
}

/// What tells a file from another build at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    /// As its process saw it.
    pub path: PathBuf,
    pub inode: Option<u64>,
    pub build_id: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    pub task: Task,
    /// The latest that we know. A JVM names a thread only after starting it.
    pub name: String,
}
