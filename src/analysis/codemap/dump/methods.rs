//! The Java methods that a meta file names, and which of them the interpreter ran where.

use std::ops::Range;

use bytes::Bytes;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use smallvec::SmallVec;

use crate::base::{Address, Time};
use crate::formats::meta::{self, LineTable, MetaReader, MetaRecord, MethodId, UsedMemory};
use crate::hotspot::names::{Style, method_name, without_serial_number};

/// A method as the interpreter runs it.
#[derive(Clone, Debug)]
pub struct InterpretedMethod {
    pub id: MethodId,
    pub(super) first_bytecode: Address,
    pub(super) bytecodes_size: u32,
    pub(super) packed_lines: Bytes,
}

impl InterpretedMethod {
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
    pub(super) fn assign(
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
    ) -> Option<&InterpretedMethod> {
        let assignments = self.assignments.get(&address)?;
        let begun = assignments.partition_point(|assignment| assignment.from <= time);
        assignments[..begun].last()?.method.as_ref()
    }

    #[cfg(feature = "_fuzzing")]
    pub fn all_interpreted(&self) -> impl Iterator<Item = &InterpretedMethod> {
        self.assignments
            .values()
            .flatten()
            .filter_map(|assignment| assignment.method.as_ref())
    }

    pub fn len(&self) -> usize {
        self.definitions.len()
    }

    /// Forgets the methods that no sample from `horizon` on can need. `in_code` are those that
    /// compiled code still refers to, and later records may refer to those from `oldest` on.
    pub fn retire(&mut self, horizon: Time, in_code: &FxHashSet<MethodId>, oldest: MethodId) {
        self.retire_assignments(horizon);
        let assignments = self.assignments.values().flatten();
        let methods = assignments.filter_map(|assignment| assignment.method.as_ref());
        let interpreted: FxHashSet<_> = methods.map(|method| method.id).collect();
        self.definitions
            .retain(|id, _| *id >= oldest || in_code.contains(id) || interpreted.contains(id));
    }

    /// Drops the assignments whose address, or any of whose memory, has been reused by `horizon`.
    fn retire_assignments(&mut self, horizon: Time) {
        let mut current = Vec::new();
        for (&address, assignments) in &mut self.assignments {
            let begun = assignments.partition_point(|assignment| assignment.from <= horizon);
            if begun > 0 {
                assignments.drain(..begun - 1);
                current.push((assignments[0].from, address));
            }
        }
        current.sort_unstable();

        let mut claims = UsedMemory::default();
        for &(_, address) in current.iter().rev() {
            let Some(assignments) = self.assignments.get_mut(&address) else {
                continue;
            };
            let method = assignments[0].method.as_ref();
            let bytecodes = method.map_or(address..address, InterpretedMethod::bytecodes);
            if !claims.claim(address, bytecodes) {
                assignments.remove(0);
            }
        }
        self.assignments
            .retain(|_, assignments| !assignments.is_empty());
    }
}
