//! Which samples a user wants in a profile.

use super::Pattern;
use crate::hotspot::names::{Style, restyle};
use crate::model::{Frame, Symbol, Thread};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// If there are any, a stack must have a frame whose name matches one.
    pub include: Vec<Pattern>,
    /// A stack must have no frame whose name matches one.
    pub exclude: Vec<Pattern>,
    /// If there are any, a thread's name must match one, or its id must be one.
    pub threads: Vec<Pattern>,
    /// How the patterns spell Java methods, if the profile is to spell them in another way.
    pub style: Option<Style>,
}

/// What the filter makes of one frame, or of several together.
#[derive(Clone, Copy, Default)]
pub struct FilterMatch {
    is_included: bool,
    is_excluded: bool,
}

impl FilterMatch {
    pub fn and(self, other: Self) -> Self {
        Self {
            is_included: self.is_included || other.is_included,
            is_excluded: self.is_excluded || other.is_excluded,
        }
    }
}

impl Filter {
    pub fn admits_all(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty() && self.threads.is_empty()
    }

    pub(super) fn judge(&self, symbol: &Symbol, frame: &Frame) -> FilterMatch {
        let respelled = self.style.map(|style| Symbol {
            name: restyle(&symbol.name, style),
            ..symbol.clone()
        });
        let symbol = respelled.as_ref().unwrap_or(symbol);
        let matches = |patterns: &[Pattern]| {
            patterns
                .iter()
                .any(|pattern| pattern.matches_frame(symbol, frame))
        };
        FilterMatch {
            is_included: matches(&self.include),
            is_excluded: matches(&self.exclude),
        }
    }

    /// `filter_match` is that of all the frames of a stack.
    pub(super) fn admits(&self, filter_match: FilterMatch) -> bool {
        (filter_match.is_included || self.include.is_empty()) && !filter_match.is_excluded
    }

    pub(super) fn admits_thread(&self, thread: &Thread) -> bool {
        let Thread { name, task } = thread;
        // The second is as a report that is split by thread has it.
        let exact = [task.tid.to_string(), format!("[{name} tid={}]", task.tid)];
        let matches = |pattern: &Pattern| {
            exact.iter().any(|text| text == pattern.as_str()) || pattern.is_match(name)
        };
        self.threads.is_empty() || self.threads.iter().any(matches)
    }
}
