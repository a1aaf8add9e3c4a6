//! The entries of unnamed stacks, each with an id.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::analysis::codemap::{CodeId, ModuleId, Place, ProcessId};
use crate::analysis::jit::LocationId;
use crate::analysis::unwind::{Site, Step};
use crate::base::table::Table;
use crate::base::{Address, Time};

/// One entry of a stack, which can stand for several frames where methods were inlined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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

#[derive(Default)]
pub struct Locations {
    /// Nearly all locations are in code or in a file. Each new frame of each sample is looked up, which
    /// takes as long as the table takes to come from memory. So those have small keys, and the callers a
    /// table without the many rare leaves.
    in_code: [FxHashMap<(CodeId, u32), LocationId>; 2],
    in_files: [FxHashMap<(ModuleId, u32), LocationId>; 2],
    others: FxHashMap<Location, LocationId>,
    /// Each location, and the time of a sample that has it.
    pub all: Table<LocationId, (Location, Time)>,
    pub labels: IndexSet<Box<[u8]>, FxBuildHasher>,
}

impl Locations {
    #[inline]
    pub fn id_of(&mut self, location: Location, time: Time) -> LocationId {
        let add = || self.all.push_and_get_key((location, time));
        if let Location::User { step, is_leaf, .. } = location {
            let table = usize::from(is_leaf);
            if let Site::At(Place::Code { id, offset }) = step.site {
                return *self.in_code[table].entry((id, offset)).or_insert_with(add);
            } else if let Site::At(Place::File { module, offset }) = step.site
                && let Ok(offset) = offset.try_into()
            {
                return *self.in_files[table]
                    .entry((module, offset))
                    .or_insert_with(add);
            }
        }
        *self.others.entry(location).or_insert_with(add)
    }

    pub fn id_of_label(&mut self, label: &[u8], time: Time) -> LocationId {
        let known = self.labels.get_index_of(label);
        let position = known.unwrap_or_else(|| self.labels.insert_full(label.into()).0);
        self.id_of(Location::Label(position), time)
    }

    /// Frees the memory that finding an id takes.
    pub fn freeze(&mut self) {
        *self = Self {
            all: std::mem::take(&mut self.all),
            labels: std::mem::take(&mut self.labels),
            ..Self::default()
        };
    }
}
