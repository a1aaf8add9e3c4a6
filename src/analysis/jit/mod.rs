//! What the JIT compilers did: each method's compilations, and their machine code with its samples.

mod deoptimisations;
mod disassemble;
mod findings;
mod history;
mod hits;
mod listing;
mod megamorphic;

use std::ops::Range;

pub use deoptimisations::{Deoptimisations, Occurrences, Traps};
pub use findings::Finding;
use findings::{hot_megamorphic_calls, recompiled_methods};
pub use history::{Compilation, Fate, MethodHistory};
pub use hits::{CodeHits, LocationId};
pub use listing::{Listing, ListingRow, SourcePosition};
pub use megamorphic::MegamorphicCall;

use crate::analysis::codemap::{CodeMap, Dump, DumpId, DumpMethod};
use crate::analysis::symbols::Symbols;
use crate::base::{Pid, Time};
use crate::hotspot::names::Style;
use crate::sys::parallel::join;

/// The generated code of a recording, and the samples that were in it.
pub struct RecordedCode {
    map: CodeMap,
    style: Style,
    hits: CodeHits,
    /// If there are any, only these processes are of interest.
    pids: Vec<Pid>,
    /// When the samples begin.
    start: Time,
}

/// A time for which a JVM's garbage collector has stopped its application.
pub struct Pause {
    pub pid: Pid,
    pub span: Range<Time>,
}

/// What a report shows of the JVMs, beside their samples.
#[derive(Default)]
pub struct JitSummary {
    /// The methods with the most samples come first.
    pub methods: Vec<MethodHistory>,
    pub findings: Vec<Finding>,
    /// `None` if the agent has not recorded them.
    pub pauses: Option<Vec<Pause>>,
    pub listings: Vec<Listing>,
    /// All that the profile has, in any code.
    pub samples: u64,
    /// When the JVM's counts of deoptimisations were last read. `None` if they never were.
    pub traps_read_at: Option<Time>,
    /// Whether the stacks can tell which calls are megamorphic.
    pub knows_megamorphic_calls: bool,
}

impl RecordedCode {
    pub fn new(map: CodeMap, style: Style, hits: CodeHits, pids: Vec<Pid>, start: Time) -> Self {
        Self {
            map,
            style,
            hits,
            pids,
            start,
        }
    }

    /// `None` unless our agent has recorded a JVM. With `symbols`, it has the listings of the hottest code.
    pub fn summary(&self, symbols: Option<&mut Symbols>) -> Option<JitSummary> {
        self.jvms().next()?;
        let list = || {
            let methods = self.histories();
            let listings = symbols.map(|symbols| self.hottest_listings(&methods, symbols));
            (methods, listings.unwrap_or_default())
        };
        let ((methods, listings), mut findings) = join(list, || self.findings_in_samples());
        findings.extend(recompiled_methods(&methods));
        findings.extend(hot_megamorphic_calls(&methods, self.hits.samples));
        Some(JitSummary {
            findings,
            methods,
            pauses: self.pauses(),
            listings,
            samples: self.hits.samples,
            traps_read_at: self.traps_read_at(),
            knows_megamorphic_calls: self.hits.knows_callers_of_stubs,
        })
    }

    /// What the JVM with the most code runs, without a folder or a module.
    pub fn program(&self) -> Option<&str> {
        let (_, largest) = self.jvms().max_by_key(|(_, dump)| dump.methods.len())?;
        largest.program_name()
    }

    fn jvms(&self) -> impl Iterator<Item = (Pid, &Dump)> {
        let with_pids = self.map.dumps().map(|known| {
            (
                self.map.processes.get(known.provenance.process).pid,
                &known.dump,
            )
        });
        with_pids.filter(|&(pid, dump)| dump.has_meta && self.wants(pid))
    }

    fn wants(&self, pid: Pid) -> bool {
        self.pids.is_empty() || self.pids.contains(&pid)
    }

    fn pid_of(&self, dump: DumpId) -> Pid {
        self.map.processes.get(self.map.owner_of(dump)).pid
    }

    fn name_of(&self, method: DumpMethod, style: Style) -> String {
        self.map
            .dump(method.dump)
            .methods
            .name(method.method, style)
    }

    fn pauses(&self) -> Option<Vec<Pause>> {
        let mut pauses = Vec::new();
        for (pid, dump) in self.jvms() {
            if dump.heap_sizes.last().is_none_or(|size| size.lacks_pauses) || !dump.is_dated() {
                return None;
            }
            pauses.extend(dump.pauses.iter().map(|span| Pause {
                pid,
                span: span.clone(),
            }));
        }
        Some(pauses)
    }
}
