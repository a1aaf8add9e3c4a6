//! The Java methods that a meta file names, and which of them the interpreter ran where.

use std::ops::Range;

use bytes::Bytes;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use smallvec::SmallVec;

use crate::base::{Address, Time};
use crate::formats::meta::{self, LineTable, MetaReader, MetaRecord, MethodId};
use crate::hotspot::names::{Style, method_name, without_serial_number};

/// A method as the interpreter runs it.
#[derive(Clone, Debug)]
pub struct InterpretedMethod {
    pub id: MethodId,
    first_bytecode: Address,
    bytecodes_size: u32,
    packed_lines: Bytes,
    /// For a running JVM: the method is known to have had its address up to this time.
    pub checked_until: Time,
}

impl InterpretedMethod {
    pub fn new(
        id: MethodId,
        first_bytecode: Address,
        bytecodes_size: u32,
        packed_lines: Bytes,
    ) -> Self {
        Self {
            id,
            first_bytecode,
            bytecodes_size,
            packed_lines,
            checked_until: Time::NEVER,
        }
    }

    /// The addresses of the method's bytecodes. Empty for a native method.
    pub fn bytecodes(&self) -> Range<Address> {
        let start = self.first_bytecode;
        start..start.saturating_add(self.bytecodes_size.into())
    }

    /// The line of the bytecode at `pointer`. 0 if that is unknown, or is another method's.
    pub fn line_at(&self, pointer: Address) -> u32 {
        if !self.bytecodes().contains(&pointer) {
            return 0;
        }
        LineTable(&self.packed_lines).line_at(pointer.offset_from(self.first_bytecode) as u32)
    }
}

/// From this time on, a `Method*` stands for this method. `None` if we cannot tell for which.
struct Assignment {
    from: Time,
    method: Option<InterpretedMethod>,
}

/// A plain hash map can be more than half empty, and these tables are most of what a watch keeps
/// for each JVM. An `IndexMap` wastes only an index for each empty slot.
type DenseMap<Key, Value> = IndexMap<Key, Value, FxBuildHasher>;

#[derive(Default)]
pub struct MethodDirectory {
    /// The record that defines each method. Most are never asked for, so they stay undecoded.
    definitions: DenseMap<MethodId, Bytes>,
    /// For each `Method*`, in time order. Few addresses are ever used twice.
    assignments: DenseMap<Address, SmallVec<[Assignment; 1]>>,
}

impl MethodDirectory {
    pub fn get(&self, id: MethodId) -> Option<meta::Method<'_>> {
        match MetaReader::new(self.definitions.get(&id)?, 0).next()? {
            Ok(MetaRecord::Method(method)) => Some(method),
            _ => None,
        }
    }

    pub fn name(&self, id: MethodId, style: Style) -> String {
        let Some(method) = self.get(id) else {
            return "[unknown method]".to_owned();
        };
        // Earlier releases recorded the serial numbers of some generated classes.
        let class = without_serial_number(method.class);
        method_name(style, &class, method.name, method.descriptor)
    }

    /// Empty if unknown.
    pub fn file(&self, id: MethodId) -> &str {
        self.get(id).map_or("", |method| method.file)
    }

    pub(super) fn define(&mut self, id: MethodId, record: Bytes) {
        self.definitions.insert(id, record);
    }

    /// Gives a `Method*` to `method`. Without a time, an address that has had several methods
    /// stands for none of them.
    pub fn assign(
        &mut self,
        address: Address,
        from: Option<Time>,
        method: Option<InterpretedMethod>,
    ) {
        let assignments = self.assignments.entry(address).or_default();
        if let Some(from) = from {
            let position = assignments.partition_point(|assignment| assignment.from <= from);
            assignments.insert(position, Assignment { from, method });
        } else if let Some(only) = assignments.first_mut() {
            only.method = None;
        } else {
            assignments.push(Assignment {
                from: Time::ORIGIN,
                method,
            });
        }
    }

    pub(super) fn interpreted_at(
        &self,
        address: Address,
        time: Time,
    ) -> Option<(&InterpretedMethod, Range<Time>)> {
        let assignments = self.assignments.get(&address)?;
        let begun = assignments.partition_point(|assignment| assignment.from <= time);
        let Assignment { from, method } = assignments[..begun].last()?;
        let method = method
            .as_ref()
            .filter(|method| time <= method.checked_until)?;
        let next = assignments.get(begun).map_or(Time::NEVER, |next| next.from);
        Some((method, *from..next.min(method.checked_until)))
    }

    /// The last method that a `Method*` has been given to.
    pub fn latest_at(&mut self, address: Address) -> Option<&mut InterpretedMethod> {
        self.assignments
            .get_mut(&address)?
            .last_mut()?
            .method
            .as_mut()
    }

    #[cfg(feature = "_fuzzing")]
    pub fn all_interpreted(&self) -> impl Iterator<Item = &InterpretedMethod> {
        self.assignments
            .values()
            .flatten()
            .filter_map(|assignment| assignment.method.as_ref())
    }

    /// About how many bytes it holds.
    pub fn memory(&self) -> usize {
        let interpreted = self
            .assignments
            .values()
            .flatten()
            .filter_map(|assignment| assignment.method.as_ref());
        let sizes = interpreted
            .map(|method| &method.packed_lines)
            .chain(self.definitions.values());
        sizes
            .map(|bytes| size_of::<Assignment>() + bytes.len())
            .sum()
    }

    pub fn len(&self) -> usize {
        self.definitions.len()
    }

    /// Forgets the methods that no sample from `horizon` on can need, unless they are `in_use`.
    pub fn retire(&mut self, horizon: Time, in_use: &FxHashSet<MethodId>) {
        let mut assigned = FxHashSet::default();
        self.assignments.retain(|_, assignments| {
            let is_needed = |method: &InterpretedMethod| {
                method.checked_until >= horizon || in_use.contains(&method.id)
            };
            assignments.retain(|assignment| assignment.method.as_ref().is_some_and(is_needed));
            assigned.extend(
                assignments
                    .iter()
                    .filter_map(|assignment| Some(assignment.method.as_ref()?.id)),
            );
            !assignments.is_empty()
        });
        self.definitions
            .retain(|id, _| in_use.contains(id) || assigned.contains(id));
    }
}
