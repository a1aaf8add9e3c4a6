//! One frame of a sample, before it has a name.

use crate::codemap::{CodeId, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    At(Place),
    /// A frame of the interpreter, and what it was running.
    Interpreted {
        dump: u32,
        method: u32,
        line: u32,
    },
    /// Frames are missing here.
    Cut(Cut),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cut {
    /// The stack is deeper than what perf recorded of it.
    TooDeep,
    /// The copy of the stack ends early, at a page that the thread has not touched or that is
    /// swapped out.
    Unreadable,
    /// A frame did not lead to a credible caller.
    Broken,
}

impl Cut {
    pub fn name(self) -> &'static str {
        match self {
            Self::TooDeep | Self::Unreadable => "[truncated]",
            Self::Broken => "[unknown caller]",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// As a call chain holds it: for a caller, the return address.
    pub address: u64,
    /// For a caller, this is the last byte of its call.
    pub site: Site,
}

impl Step {
    pub fn cut(cut: Cut) -> Self {
        Self {
            address: 0,
            site: Site::Cut(cut),
        }
    }

    pub fn code(&self) -> Option<CodeId> {
        match self.site {
            Site::At(Place::Code { id, .. }) => Some(id),
            _ => None,
        }
    }
}
