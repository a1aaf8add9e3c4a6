//! Forgetting what no later sample can hit, so that a map that follows a JVM stays the same size.

use rustc_hash::{FxHashMap, FxHashSet};

use super::place::CodeEnd;
use super::processes::{Backing, Occupant};
use super::{CodeId, CodeMap, DumpId, DumpMethod, LoadedCode, Origin, ProcessId};
use crate::base::{Pid, Time};
use crate::formats::meta::MethodId;

/// A map smaller than this is not worth retiring anything from.
const SMALLEST_RETIRED_SIZE: usize = 1024;

impl CodeMap {
    /// Whether the map has doubled since it last retired anything. If it retires only then, the work is
    /// proportional to the growth. A JVM is also not to be charged for what could be retired.
    pub fn is_retiring_due(&self) -> bool {
        self.size() >= SMALLEST_RETIRED_SIZE.max(2 * self.size_when_retired)
            || self.budgets.iter().any(|budget| budget.needs_measuring())
    }

    /// Has the next retiring take a process as if it had ended long ago.
    pub fn end_process(&mut self, pid: Pid) {
        self.processes.end_at_once(pid);
    }

    /// Retires what has ended before `horizon`, apart from the methods `in_use`. Ids from before may then be
    /// stale.
    pub fn retire(&mut self, horizon: Time, in_use: impl Iterator<Item = DumpMethod>) {
        self.processes.retire(horizon);
        let horizons = self.horizon_of_each_process(horizon);
        for (&process, &horizon) in &horizons {
            self.retire_addresses(process, horizon);
        }
        self.retire_code();
        self.retire_methods(&horizons, in_use);
        self.retire_modules();
        self.size_when_retired = self.size();
        self.generation.advance();
    }

    /// About how many bytes the map holds for these processes.
    pub fn memory_of(&self, is_charged: impl Fn(Pid) -> bool) -> usize {
        const BYTES_PER_ENTRY: usize = 128;
        let is_of_charged = |dump: DumpId| is_charged(self.processes.get(self.owner_of(dump)).pid);
        let code = self.store.values().filter(|code| is_of_charged(code.dump));
        let size_of_code = |code: &LoadedCode| {
            size_of::<LoadedCode>()
                + code.name.len()
                + code.bytes.len()
                + code
                    .compiled()
                    .map_or(0, |compiled| compiled.packed_scopes.len())
        };
        let methods = self
            .dumps
            .keys()
            .filter(|&dump| is_of_charged(dump))
            .map(|dump| self.dump(dump).methods.memory());
        let processes = self
            .processes
            .all
            .values()
            .filter(|process| is_charged(process.pid));
        let entries = processes.map(|process| {
            BYTES_PER_ENTRY * (process.mappings.entries().len() + process.code.entries().len())
        });
        let of_others =
            self.modules.memory_of(&is_charged) + self.processes.memory_of_threads(&is_charged);
        of_others
            + code
                .map(size_of_code)
                .chain(methods)
                .chain(entries)
                .sum::<usize>()
    }

    /// How many things the map holds that retiring can free.
    fn size(&self) -> usize {
        let processes = self.processes.all.values();
        let mappings: usize = processes
            .map(|process| process.mappings.entries().len())
            .sum();
        let methods: usize = self
            .dumps
            .values()
            .map(|known| {
                known.dump.methods.len() + known.dump.pauses.len() + known.dump.compilations.len()
            })
            .sum();
        self.store.len() + mappings + methods + self.processes.thread_count()
    }

    /// A forked process is resolved in its parent's memory as it was at the fork, so that must
    /// stay.
    fn horizon_of_each_process(&self, horizon: Time) -> FxHashMap<ProcessId, Time> {
        let mut horizons: FxHashMap<_, _> =
            self.processes.all.keys().map(|id| (id, horizon)).collect();
        for child in self.processes.all.values() {
            if let Some(parent) = child.parent {
                horizons
                    .entry(parent)
                    .and_modify(|time| *time = child.start.min(*time));
            }
        }
        horizons
    }

    fn retire_addresses(&mut self, process: ProcessId, horizon: Time) {
        let process = &mut self.processes.all[process];
        process.mappings.retire(horizon, |_| {});
        process.code.retire(horizon, |entry| {
            let Occupant::Code(id) = entry.value else {
                return;
            };
            let code = &self.store[id];
            let end = CodeEnd::of(code, self.dumps[code.dump].dump.trusted_until());
            let is_placeholder = matches!(code.origin, Origin::Placeholder(_));
            if end.time <= horizon || (is_placeholder && code.checked_until < horizon) {
                // With one time for all, neighbours that have ended merge into one entry.
                entry.value = Occupant::Gone(end.reason);
                entry.from = Time::ORIGIN;
            }
        });
    }

    /// Drops the dumps of processes that are gone, and the code that no address leads to.
    fn retire_code(&mut self) {
        self.dumps
            .retain(|_, known| self.processes.all.contains_key(known.provenance.process));
        let mut reachable = FxHashSet::<CodeId>::default();
        let processes = self.processes.all.values();
        for entry in processes.flat_map(|process| process.code.entries()) {
            if let Occupant::Code(id) = entry.value {
                reachable.insert(id);
            }
        }
        self.store.retain(|id, _| reachable.contains(&id));
        for known in self.dumps.values_mut() {
            known.dump.forget_retired(&self.store);
            known.dump.pauses.clear();
            known.dump.history.forget_the_past();
            known.dump.heap_sizes.clear();
            known.dump.compilations = FxHashMap::default();
        }
    }

    fn retire_modules(&mut self) {
        let mut users = FxHashMap::default();
        for process in self.processes.all.values() {
            for entry in process.mappings.entries() {
                if let Backing::File { module, .. } = entry.value {
                    users.insert(module, process.pid);
                }
            }
        }
        self.modules.retire(&users);
    }

    fn retire_methods(
        &mut self,
        horizons: &FxHashMap<ProcessId, Time>,
        in_use: impl Iterator<Item = DumpMethod>,
    ) {
        let mut in_code = FxHashMap::<DumpId, FxHashSet<MethodId>>::default();
        for DumpMethod { dump, method } in in_use {
            in_code.entry(dump).or_default().insert(method);
        }
        for code in self.store.values() {
            let methods = in_code.entry(code.dump).or_default();
            match &code.origin {
                Origin::Method(compiled) => methods.extend([compiled.method]),
                Origin::Trampoline { method, .. } => methods.extend([*method]),
                Origin::Undescribed | Origin::Stub(_) | Origin::Placeholder(_) => {}
            }
            code.visit_scopes(|_, frames| methods.extend(frames.iter().map(|frame| frame.method)));
        }
        for (id, known) in &mut self.dumps {
            let horizon = horizons[&known.provenance.process];
            known
                .dump
                .methods
                .retire(horizon, in_code.entry(id).or_default());
        }
    }
}
