//! One frame of a sample, before it has a name.

use crate::base::Address;
use crate::codemap::{DumpId, Place};
use crate::formats::meta::MethodId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// As a call chain holds it: for a caller, the return address.
    pub address: Address,
    /// For a caller, this is the last byte of its call.
    pub site: Site,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    At(Place),
    /// A frame of the interpreter, and what it was running.
    Interpreted(MethodLine),
    /// Frames are missing here.
    Cut(Cut),
}

/// A line of a Java method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MethodLine {
    pub dump: DumpId,
    pub method: MethodId,
    /// 0 if unknown.
    pub line: u32,
}

/// Why frames are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cut {
    /// The stack is deeper than what was recorded of it.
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

impl Step {
    pub(super) fn at(address: Address, place: Place) -> Self {
        Self {
            address,
            site: Site::At(place),
        }
    }

    pub(super) fn cut(cut: Cut) -> Self {
        Self {
            address: Address::NULL,
            site: Site::Cut(cut),
        }
    }

    pub fn is_cut(&self) -> bool {
        matches!(self.site, Site::Cut(_))
    }
}
