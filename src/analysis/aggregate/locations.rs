//! The entries of unnamed stacks, each with an id.

use std::hash::{Hash, Hasher};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::analysis::codemap::{Place, ProcessId};
use crate::analysis::jit::LocationId;
use crate::analysis::unwind::{Site, Step};
use crate::base::table::Table;
use crate::base::{Address, Time};

/// One entry of a stack, which can stand for several frames where methods were inlined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    User {
        process: ProcessId,
        step: Step,
        is_leaf: bool,
    },
    Kernel(Address),
    /// By its position in [`Locations::labels`].
    Label(usize),
    /// The sample has no stack at all.
    Unknown,
}

/// Every new frame of every sample is hashed, so this takes only the words that nearly always
/// tell locations apart.
impl Hash for Location {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::User { step, .. } => match step.site {
                Site::At(Place::Code { id, offset }) => (id, offset).hash(state),
                Site::At(_) => step.address.hash(state),
                site => site.hash(state),
            },
            Self::Kernel(address) => address.hash(state),
            Self::Label(position) => position.hash(state),
            Self::Unknown => {}
        }
    }
}

#[derive(Default)]
pub struct Locations {
    /// Leaves are many and rare, and would crowd the callers out of the processor's cache.
    callers: FxHashMap<Location, LocationId>,
    leaves: FxHashMap<Location, LocationId>,
    /// Each location, and the time of a sample that has it.
    pub all: Table<LocationId, (Location, Time)>,
    pub labels: IndexSet<Box<[u8]>, FxBuildHasher>,
}

impl Locations {
    pub fn id_of(&mut self, location: Location, time: Time) -> LocationId {
        let ids = match location {
            Location::User { is_leaf: true, .. } => &mut self.leaves,
            _ => &mut self.callers,
        };
        *ids.entry(location)
            .or_insert_with(|| self.all.push_and_get_key((location, time)))
    }

    pub fn id_of_label(&mut self, label: &[u8], time: Time) -> LocationId {
        let known = self.labels.get_index_of(label);
        let position = known.unwrap_or_else(|| self.labels.insert_full(label.into()).0);
        self.id_of(Location::Label(position), time)
    }

    /// Frees the memory that finding an id takes.
    pub fn freeze(&mut self) {
        (self.callers, self.leaves) = (FxHashMap::default(), FxHashMap::default());
    }
}
