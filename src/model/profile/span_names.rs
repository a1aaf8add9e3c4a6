//! Bounding how many names spans can have, since a program may put an id in each.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::base::text::{shortened, single_line};
use crate::model::LONGEST_SPAN_NAME;

/// The limit for one JVM's spans in a report.
pub const MOST_SPAN_NAMES: usize = 10_000;
/// The name of all spans whose own name came too late.
pub const OTHER_SPANS: &str = "[other spans]";

pub struct SpanNames {
    names: FxHashSet<Arc<str>>,
    most: usize,
}

impl Default for SpanNames {
    fn default() -> Self {
        Self::new(MOST_SPAN_NAMES)
    }
}

impl SpanNames {
    pub fn new(most: usize) -> Self {
        Self {
            names: FxHashSet::default(),
            most,
        }
    }

    /// The name as one short line, or [`OTHER_SPANS`] if there is no room for it.
    pub fn shared(&mut self, name: &str) -> Arc<str> {
        let name = shortened(name, LONGEST_SPAN_NAME);
        let name = single_line(&name);
        let has_place = self.names.len() < self.most || self.names.contains(&*name);
        let name = if has_place { &name } else { OTHER_SPANS };
        self.names.get(name).cloned().unwrap_or_else(|| {
            let new = Arc::from(name);
            self.names.insert(Arc::clone(&new));
            new
        })
    }

    pub fn has_too_many(&self) -> bool {
        self.names.len() > self.most
    }
}
