//! What unwinding one sample needs to have read from a running JVM.
//!
//! The code map cannot change during a walk. So a walk that needs something stops, and goes on from the
//! same frame once that has been read.

use std::cell::RefCell;

use rustc_hash::FxHashSet;

use super::walk::Checkpoint;
use crate::analysis::codemap::Unread;

#[derive(Default)]
pub struct Needs {
    lists: RefCell<Lists>,
    /// Where the next attempt goes on. Without one, it starts afresh.
    pub(super) checkpoint: Option<Checkpoint>,
}

#[derive(Default)]
struct Lists {
    wanted: Vec<Unread>,
    /// Nothing is asked for twice. What is still unread then stays a gap.
    asked: FxHashSet<Unread>,
    has_gone_without: bool,
}

impl Needs {
    /// For the next sample.
    pub fn reset(&mut self) {
        let lists = self.lists.get_mut();
        lists.wanted.clear();
        lists.asked.clear();
        lists.has_gone_without = false;
        self.checkpoint = None;
    }

    /// Says whether it will be read before the next attempt.
    pub fn note(&self, unread: Unread) -> bool {
        let mut lists = self.lists.borrow_mut();
        if lists.asked.insert(unread) {
            lists.wanted.push(unread);
        }
        let is_wanted = lists.wanted.contains(&unread);
        lists.has_gone_without |= !is_wanted;
        is_wanted
    }

    pub fn are_any(&self) -> bool {
        !self.lists.borrow().wanted.is_empty()
    }

    pub fn take(&mut self) -> impl Iterator<Item = Unread> {
        self.lists.get_mut().wanted.drain(..)
    }

    /// Whether something that the sample has needed could not be read.
    pub fn has_gone_without(&self) -> bool {
        self.lists.borrow().has_gone_without
    }
}
