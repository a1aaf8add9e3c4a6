//! Which samples a user wants in a profile.

use regex::Regex;

use crate::codemap::Thread;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// If there are any, a stack must have a frame whose name matches one.
    pub include: Vec<Regex>,
    /// A stack must have no frame whose name matches one.
    pub exclude: Vec<Regex>,
    /// If there are any, a thread's name must match one, or its id must be one.
    pub threads: Vec<Regex>,
}

/// What the filter makes of one frame, or of several together.
#[derive(Clone, Copy, Default)]
pub(super) struct Verdict {
    is_included: bool,
    is_excluded: bool,
}

impl Verdict {
    pub fn and(self, other: Self) -> Self {
        Self {
            is_included: self.is_included || other.is_included,
            is_excluded: self.is_excluded || other.is_excluded,
        }
    }
}

impl Filter {
    pub(super) fn judge(&self, name: &str) -> Verdict {
        let matches = |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(name));
        Verdict {
            is_included: matches(&self.include),
            is_excluded: matches(&self.exclude),
        }
    }

    /// `verdict` is that of all the frames of a stack.
    pub(super) fn admits(&self, verdict: Verdict) -> bool {
        (verdict.is_included || self.include.is_empty()) && !verdict.is_excluded
    }

    pub(super) fn admits_thread(&self, thread: &Thread) -> bool {
        let tid = thread.task.tid.to_string();
        let matches = |pattern: &Regex| pattern.is_match(&thread.name) || pattern.as_str() == tid;
        self.threads.is_empty() || self.threads.iter().any(matches)
    }
}
