//! The frames that stand where true ones are missing.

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
    /// A resumed virtual thread has them on the heap.
    Frozen,
    /// The thread was seen running and had no CPU sample afterwards, or was blocked too briefly for
    /// its stack to be copied.
    Unsampled,
    /// The kernel put off their call chain, and the recording does not have it.
    Deferred,
}

impl Cut {
    pub fn name(self) -> &'static str {
        match self {
            Self::TooDeep | Self::Unreadable => "[truncated]",
            Self::Broken | Self::Frozen | Self::Deferred => "[unknown caller]",
            Self::Unsampled => "[not sampled]",
        }
    }
}
