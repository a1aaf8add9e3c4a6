//! From a process, an address and a time to the code that was there.

mod dump;
mod locate;
mod resolver;
mod survey;
mod timeline;

use std::ops::Range;

use anyhow::Result;
pub use dump::{Code, Dump};
pub use locate::{Found, Sources, load};
pub use resolver::Resolver;
use rustc_hash::FxHashMap;
pub use survey::{Module, ModuleId, ProcessId, Survey, Thread, marked_dump};
use timeline::{Entry, Timeline};

use crate::base::machine::Machine;
use crate::formats::perfdata::Recording;
use crate::sys::files::shown;

/// Other writers report code after it has begun to run. This is how late, in nanoseconds, we
/// believe they can be.
const LATEST_REPORT: u64 = 5_000_000_000;
/// Bounds the walk up a chain of forks.
const MOST_ANCESTORS: usize = 64;

/// A placement of a dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CodeId {
    pub dump: u32,
    pub placement: u32,
}

/// Why generated code has no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Gap {
    NoDump,
    NotInDump,
    /// What the dump has there was gone by then.
    Unloaded,
    AfterStop,
    /// The agent dropped its record.
    Dropped,
    /// The address had several occupants, and no common clock tells them apart.
    Ambiguous,
}

impl Gap {
    /// Follows a count of samples.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoDump => "in a process without a usable dump",
            Self::NotInDump => "in code that the dump lacks",
            Self::Unloaded => "where the dump's code had been unloaded",
            Self::AfterStop => "after the agent had stopped",
            Self::Dropped => "whose record the agent had dropped",
            Self::Ambiguous => "at reused addresses, for lack of -k mono",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Code { id: CodeId, offset: u32 },
    File { module: ModuleId, offset: u64 },
    Anonymous(Gap),
    Unmapped,
}

pub struct CodeMap {
    pub survey: Survey,
    pub dumps: Vec<Found>,
    pub machine: Option<Machine>,
    /// `None` marks ambiguous addresses.
    code: FxHashMap<ProcessId, Timeline<Option<CodeId>>>,
}

impl CodeMap {
    pub fn build(
        recording: &Recording,
        sources: &Sources,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let survey = Survey::of(recording)?;
        if recording.was_killed {
            warnings.push(
                "perf did not finish this recording, so its last samples are missing. Stop perf with Ctrl-C or SIGTERM"
                    .to_owned(),
            );
        }
        if let Some(event) = recording
            .events
            .all()
            .iter()
            .find(|event| event.has_stale_registers())
        {
            warnings.push(format!(
                "{} is a precise event, whose registers are older than its copies of the stack, so callers near the \
                 top of a stack can be missing or wrong. Record with -e cycles or -e cpu-clock, without a p",
                event.name
            ));
        }
        let has_times = recording.events.all().iter().all(|event| event.has_times());
        let is_monotonic = has_times
            && recording
                .events
                .all()
                .iter()
                .all(|event| event.is_monotonic());
        let mut dumps = locate::find_all(&survey, sources, is_monotonic, warnings)?;

        let has_copies = recording
            .events
            .all()
            .iter()
            .any(|event| event.stack_copy_size().is_some());
        for found in dumps
            .iter()
            .filter(|found| has_copies && found.dump.is_hotspot && !found.dump.has_meta)
        {
            warnings.push(format!(
                "{} has no meta file beside it, so stacks lack inlined and interpreted methods, and have gaps unless \
                 the JVM kept frame pointers. Record with jitprof's agent, and keep its two files together",
                shown(&found.path)
            ));
        }

        let mut entries = FxHashMap::<ProcessId, (Vec<_>, bool)>::default();
        for (number, Found { dump, process, .. }) in (0..).zip(&mut dumps) {
            let is_dated = match survey.clock.filter(|_| has_times) {
                _ if !dump.header.arch_timestamps => is_monotonic,
                Some(clock) => {
                    dump.convert_times(|cycles| clock.convert(cycles));
                    true
                }
                None => false,
            };
            if !is_dated {
                dump.forget_times();
            }
            let (entries, has_undated) = entries.entry(*process).or_default();
            *has_undated |= !is_dated;
            entries.extend(entries_of(dump, number));
        }
        if entries.values().any(|&(_, has_undated)| has_undated) {
            warnings.push("the recording's clock is not the dump's, so code at reused addresses has no names. Add -k mono to perf record".to_owned());
        }
        let code = (entries.into_iter())
            .map(|(process, (entries, has_undated))| {
                (
                    process,
                    Timeline::new(if has_undated {
                        with_overlaps_marked(entries)
                    } else {
                        entries
                    }),
                )
            })
            .collect();
        let machine = match recording.features.architecture() {
            Some(name) => Machine::from_name(name),
            None => dumps
                .first()
                .map_or(Some(Machine::HOST), |found| found.dump.machine()),
        };
        Ok(Self {
            survey,
            dumps,
            machine,
            code,
        })
    }

    /// Whether our agent has described a JVM in that process.
    pub fn has_jvm(&self, process: ProcessId) -> bool {
        self.dumps
            .iter()
            .any(|found| found.process == process && found.dump.vm.is_some())
    }

    pub fn dump(&self, id: CodeId) -> &Dump<'static> {
        &self.dumps[id.dump as usize].dump
    }

    pub fn placement(&self, id: CodeId) -> &dump::Placement {
        &self.dump(id).placements[id.placement as usize]
    }

    pub fn code(&self, id: CodeId) -> &Code<'static> {
        &self.dump(id).codes[self.placement(id).code as usize]
    }

    /// What is at `address`, and a span of time around `time` for which that holds.
    pub fn find(&self, process: ProcessId, address: u64, time: u64) -> (Place, Range<u64>) {
        let (mut place, valid) = self.find_own(process, address, time);
        let mut child = &self.survey.processes[process as usize];
        for _ in 0..MOST_ANCESTORS {
            let (Place::Unmapped, Some(parent)) = (place, child.parent) else {
                break;
            };
            place = self.find_own(parent, address, child.start).0;
            child = &self.survey.processes[parent as usize];
        }
        (place, valid)
    }

    fn find_own(&self, process: ProcessId, address: u64, time: u64) -> (Place, Range<u64>) {
        let at = |id, entry: &Entry<_>| Place::Code {
            id,
            offset: (address - entry.range.start) as u32,
        };
        let code = self.code.get(&process);
        let (loaded, mut valid) = code.map_or((None, 0..u64::MAX), |code| code.find(address, time));
        let mut gap = if code.is_some() {
            Gap::NotInDump
        } else {
            Gap::NoDump
        };
        if let Some(entry) = loaded {
            let Some(id) = entry.value else {
                return (Place::Anonymous(Gap::Ambiguous), valid);
            };
            if self.code(id).is_dropped {
                return (Place::Anonymous(Gap::Dropped), valid);
            }
            let until = self.placement(id).until;
            if time < until {
                return (at(id, entry), valid.start..valid.end.min(until));
            }
            gap = if self.dump(id).stopped == Some(until) {
                Gap::AfterStop
            } else {
                Gap::Unloaded
            };
            valid.start = valid.start.max(until);
        }

        let (mapped, mapped_valid) = self.survey.processes[process as usize]
            .mappings
            .find(address, time);
        valid = valid.start.max(mapped_valid.start)..valid.end.min(mapped_valid.end);
        if let Some(Entry {
            range,
            value: Some((module, offset)),
            ..
        }) = mapped
        {
            return (
                Place::File {
                    module: *module,
                    offset: offset.wrapping_add(address - range.start),
                },
                valid,
            );
        }
        if let Some(
            first @ &Entry {
                value: Some(id), ..
            },
        ) = code
            .filter(|_| loaded.is_none())
            .and_then(|code| code.next(address, time))
            && !self.dump(id).has_meta
        {
            let earliest = first.from.saturating_sub(LATEST_REPORT);
            if time >= earliest {
                return (at(id, first), valid.start.max(earliest)..valid.end);
            }
            valid.end = valid.end.min(earliest);
        }
        (
            if mapped.is_some() || loaded.is_some() {
                Place::Anonymous(gap)
            } else {
                Place::Unmapped
            },
            valid,
        )
    }
}

#[cfg(test)]
impl CodeMap {
    /// One x86-64 process with this dump, and with these files or anonymous memory mapped from
    /// their start.
    pub fn for_test(
        dump: Dump<'static>,
        mappings: impl IntoIterator<Item = (Range<u64>, Option<std::path::PathBuf>)>,
    ) -> Self {
        let mut survey = Survey::default();
        let mut entries = Vec::new();
        for (range, path) in mappings {
            let value = path
                .is_some()
                .then_some((survey.modules.len() as ModuleId, 0));
            survey.modules.extend(path.map(|path| {
                (
                    Module {
                        path,
                        inode: None,
                        build_id: None,
                    },
                    0,
                )
            }));
            entries.push(Entry {
                range,
                from: 0,
                value,
            });
        }
        survey.processes.push(survey::Process {
            mappings: Timeline::new(entries),
            ..Default::default()
        });
        let code = [(0, Timeline::new(entries_of(&dump, 0).collect()))]
            .into_iter()
            .collect();
        let dumps = vec![Found {
            dump,
            process: 0,
            path: Default::default(),
            is_local: true,
        }];
        Self {
            survey,
            dumps,
            machine: Some(Machine::X86_64),
            code,
        }
    }
}

/// `number` is the dump's position in the code map.
fn entries_of(dump: &Dump, number: u32) -> impl Iterator<Item = Entry<Option<CodeId>>> {
    (0..)
        .zip(&dump.placements)
        .map(move |(placement, placed)| Entry {
            range: placed.range.clone(),
            from: placed.from,
            value: Some(CodeId {
                dump: number,
                placement,
            }),
        })
}

fn with_overlaps_marked(mut entries: Vec<Entry<Option<CodeId>>>) -> Vec<Entry<Option<CodeId>>> {
    entries.sort_by_key(|entry| entry.range.start);
    let (mut overlaps, mut covered_until) = (Vec::new(), 0);
    for entry in &mut entries {
        entry.from = 0;
        overlaps.push(Entry {
            range: entry.range.start..entry.range.end.min(covered_until),
            from: 0,
            value: None,
        });
        covered_until = covered_until.max(entry.range.end);
    }
    entries.extend(overlaps);
    entries
}
