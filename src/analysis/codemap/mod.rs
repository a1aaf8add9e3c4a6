//! From a process, an address and a time to the code that was there.
//!
//! The map learns of processes and their mappings from a source's changes, and of generated code
//! from a [`CodeSource`]. `place.rs` answers questions, and `retire.rs` forgets what is over.

mod budget;
mod code;
mod dump;
mod facts;
mod library_copy;
mod modules;
mod place;
mod processes;
mod resolver;
mod retire;
mod running;
mod scopes;
mod source;
mod spans;
mod timeline;

use crate::base::Address;
use std::path::Path;

use anyhow::Result;
pub use budget::{Budgets, JvmBudget, Meter};
use code::CodeStore;
pub use code::{CodeId, CompiledCode, LoadedCode, Origin, UnwindTables, kind_of_tier};
pub use dump::{Dump, DumpBytes, DumpId, DumpMethod, InterpretedMethod};
pub use modules::{Module, ModuleFile, ModuleId, ModuleKind, Modules};
pub use place::{Place, UnnamedReason};
use processes::Backing;
pub use processes::{ProcessId, Processes, TaskIds, ThreadId};
pub use resolver::Resolver;
#[cfg(any(test, feature = "_fuzzing"))]
pub use running::FakeSource;
pub use running::{DumpPlace, ReadingOptions, RunningJvms};
pub use scopes::LastScopes;
use slotmap::SlotMap;
use source::Announcement;
pub use source::{CodeSource, FinishedDumps, Provenance, SearchPaths, Unread};
pub use timeline::Answer;
use timeline::Entry;

use crate::base::machine::Machine;
use crate::base::{Time, Warnings};
use crate::model::{Change, Clock, Processor, SourceInfo};

/// A counter that advances whenever an answer of the map may have changed, to invalidate caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(u64);

impl Generation {
    fn advance(&mut self) {
        self.0 += 1;
    }
}

/// A process has mapped code of `libjvm.so`.
struct JvmMapping {
    process: ProcessId,
    time: Time,
    module: ModuleId,
    start: Address,
    /// Where in the file the mapping starts.
    offset: u64,
}

pub struct KnownDump {
    pub dump: Dump,
    pub provenance: Provenance,
}

pub struct CodeMap {
    pub processes: Processes,
    pub modules: Modules,
    pub budgets: Budgets,
    dumps: SlotMap<DumpId, KnownDump>,
    store: CodeStore,
    /// The dumps that have been announced since the code source's last update.
    announced: Vec<Announcement>,
    /// The mappings of `libjvm.so` since then.
    jvm_mappings: Vec<JvmMapping>,
    processor: Processor,
    clock: Clock,
    has_stack_copies: bool,
    generation: Generation,
    size_when_retired: usize,
    /// Warnings about missing or damaged dumps.
    pub warnings: Warnings,
}

impl CodeMap {
    pub fn new(info: &SourceInfo, paths: &SearchPaths) -> Self {
        Self {
            processes: Processes::default(),
            modules: Modules::new(paths, info.is_from_this_kernel),
            budgets: Budgets::default(),
            dumps: SlotMap::with_key(),
            store: CodeStore::with_key(),
            announced: Vec::new(),
            jvm_mappings: Vec::new(),
            processor: info.processor,
            clock: info.clock.clone(),
            has_stack_copies: info
                .metrics
                .iter()
                .any(|metric| metric.stack_copy_size.is_some()),
            generation: Generation::default(),
            size_when_retired: 0,
            warnings: Warnings::default(),
        }
    }

    /// Applies a change of processes or mappings. Threads are named separately, by
    /// [`Processes::name_thread`].
    pub fn apply(&mut self, time: Time, change: Change) {
        match change {
            Change::Map { pid, range, file } => {
                self.generation.advance();
                let backing = match file {
                    Some(file) => Backing::File {
                        module: self.modules.add(file.identity, pid, self.budgets.of(pid)),
                        base: range.start - file.offset,
                    },
                    None => Backing::Anonymous,
                };
                let process = self.processes.process_or_new(pid, time);
                if let Backing::File { module, base } = backing
                    && self.modules.get(module).kind == ModuleKind::Jvm
                {
                    let (start, offset) = (range.start, range.start.offset_from(base));
                    self.jvm_mappings.push(JvmMapping {
                        process,
                        time,
                        module,
                        start,
                        offset,
                    });
                }
                self.processes.all[process].mappings.add(Entry {
                    range,
                    from: time,
                    value: backing,
                });
            }
            Change::Dump { pid, path } => {
                let process = self.processes.process_or_new(pid, time);
                // perf reports a mapping again when it attaches, and a writer may map its dump twice.
                if self.processes.all[process].announced.insert(path.clone()) {
                    self.announced.push(Announcement {
                        process,
                        path,
                        time,
                    });
                }
            }
            Change::Fork {
                child,
                parent,
                copies_memory,
            } => {
                self.processes.fork(child, parent, copies_memory, time);
            }
            Change::Exec { task, .. } => {
                self.processes.start_process(task.pid, time, None);
                self.processes.announce_thread(task, time);
            }
            Change::Rename { task, .. } => self.processes.announce_thread(task, time),
            Change::Exit(task) => self.processes.exit(task, time),
        }
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// `None` for a processor that we do not support.
    pub fn machine(&self) -> Option<Machine> {
        match (self.processor, self.dumps().next()) {
            (Processor::Known(machine), _) => Some(machine),
            (Processor::Unsupported, _) => None,
            (Processor::Unstated, Some(known)) => known.dump.machine(),
            (Processor::Unstated, None) => Some(Machine::HOST),
        }
    }

    pub fn code(&self, id: CodeId) -> &LoadedCode {
        &self.store[id]
    }

    pub fn all_code(&self) -> impl Iterator<Item = (CodeId, &LoadedCode)> {
        self.store.iter()
    }

    pub fn dumps(&self) -> impl Iterator<Item = &KnownDump> {
        self.dumps.values()
    }

    pub fn dump(&self, id: DumpId) -> &Dump {
        &self.dumps[id].dump
    }

    pub fn dump_of(&self, code: CodeId) -> &Dump {
        self.dump(self.code(code).dump)
    }

    /// The process that wrote a dump. A forked child runs in its parent's code.
    pub fn owner_of(&self, dump: DumpId) -> ProcessId {
        self.dumps[dump].provenance.process
    }

    /// The dump that our agent was writing for a process at some time.
    pub fn agent_dump_at(&self, process: ProcessId, time: Time) -> Option<DumpId> {
        let dumps = self.processes.get(process).dumps.iter().copied();
        let begun = dumps.filter(|&id| {
            let dump = self.dump(id);
            dump.has_meta && Time(dump.header.timestamp) <= time
        });
        let latest = begun.max_by_key(|&id| self.dump(id).header.timestamp)?;
        (time < self.dump(latest).trusted_until()).then_some(latest)
    }

    /// The size of the dumps and meta files that have been read.
    pub fn bytes_read(&self) -> u64 {
        self.dumps().map(|known| known.dump.bytes_read).sum()
    }

    /// Whether any process is a HotSpot JVM, with or without an agent.
    pub fn has_any_jvm(&self) -> bool {
        let has_dump = self
            .dumps()
            .any(|known| known.dump.has_meta || known.dump.is_hotspot);
        has_dump || self.modules.has_libjvm()
    }

    /// Whether our agent has described a JVM in that process.
    pub fn has_jvm(&self, process: ProcessId) -> bool {
        self.processes
            .get(process)
            .dumps
            .iter()
            .any(|&id| self.dump(id).vm.is_some())
    }
}

/// A dump that is read for its own sake, with no recording.
pub struct LoneDump {
    pub dump: Dump,
    /// In file order.
    pub code: Vec<LoadedCode>,
}

impl LoneDump {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = DumpBytes::open(|path| std::fs::File::open(path), path)?;
        Ok(Self::read(bytes)?)
    }

    pub fn read(bytes: DumpBytes) -> Result<Self, crate::jitdump::Error> {
        // With no samples to compare them to, the dump's own times serve, whatever they count.
        let clock = Clock {
            is_monotonic: true,
            origin_date: None,
            from_cycles: Some(std::sync::Arc::new(Time)),
        };
        let mut store = CodeStore::with_key();
        let (mut dump, records) = Dump::new(DumpId::default(), bytes, &clock, None)?;
        dump.read(&records, &mut store);
        dump.finish();
        Ok(Self {
            dump,
            code: store.into_iter().map(|(_, code)| code).collect(),
        })
    }

    /// Each piece of code once, where it was loaded.
    pub fn loads(&self) -> impl Iterator<Item = &LoadedCode> {
        self.code.iter().filter(|code| !code.is_moved)
    }
}
