//! From samples to named stacks: the one model that every report is made from.

mod builder;
mod collapsed;
mod collect;
mod kernel;
mod modules;
mod naming;
mod profile;
mod scopes;
mod step;
mod symbols;
mod tally;
mod tree;
mod unwind;
mod walk;

pub use builder::{Builder, Detail, Filter, Labels, Timing};
pub use collapsed::read_collapsed;
pub use collect::{PASSES, Selection, collect};
pub use modules::{Modules, is_from_this_kernel};
pub use profile::{Bin, Kind, Profile};
pub use scopes::ScopeIndex;
pub use step::{Cut, Site, Step};
pub use tree::{Children, NO_NODE};
pub use walk::Walker;
