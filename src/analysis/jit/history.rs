//! Each method's compilations, in the order of time.

use crate::analysis::codemap::kind_of_tier;
use crate::formats::meta;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Deoptimisations, MegamorphicCall, RecordedCode};
use crate::analysis::codemap::{CodeId, DumpMethod};
use crate::base::{Pid, Time};
use crate::hotspot::names::{Style, is_of_generated_class};
use crate::model::FrameKind;

/// What is known to have become of compiled code. The JVM only counts deoptimisations, so
/// code may have fallen out of use whatever this says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Nothing.
    Loaded,
    /// The method was compiled again, and new calls go there.
    Replaced,
    /// The JVM has freed it.
    Unloaded,
}

impl Fate {
    fn by_unloading(unloaded: Option<Time>) -> Self {
        unloaded.map_or(Self::Loaded, |_| Self::Unloaded)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Loaded => "loaded",
            Self::Replaced => "replaced",
            Self::Unloaded => "unloaded",
        }
    }
}

#[derive(Clone)]
pub struct Compilation {
    /// `None` if no sample has needed the code, which is then not in the dump.
    pub code: Option<CodeId>,
    pub kind: FrameKind,
    /// 0 for the JVM's wrapper around a native method, or if unknown.
    pub tier: u8,
    /// The code was compiled for a loop that was already running: on-stack replacement.
    pub osr: bool,
    pub is_wrapper: bool,
    /// The JVM's serial number for it, or 0 if that is unknown.
    compile_id: u32,
    pub size: usize,
    pub start: Time,
    pub unloaded: Option<Time>,
    pub fate: Fate,
    /// The samples in this code itself, whatever is inlined there.
    pub samples: u64,
    pub megamorphic_calls: Vec<MegamorphicCall>,
}

impl Compilation {
    fn without_code(listed: meta::Compilation, unloaded: Option<Time>) -> Self {
        Self {
            code: None,
            kind: kind_of_tier(listed.tier),
            tier: listed.tier,
            osr: listed.osr,
            is_wrapper: listed.native,
            compile_id: listed.id,
            size: listed.size as usize,
            start: listed.time,
            unloaded,
            fate: Fate::by_unloading(unloaded),
            samples: 0,
            megamorphic_calls: Vec::new(),
        }
    }

    /// Such as `C2` or `C1 OSR`.
    pub fn label(&self) -> String {
        let compiler = match self.kind {
            _ if self.is_wrapper => "wrapper",
            FrameKind::C1 => "C1",
            FrameKind::C2 => "C2",
            _ => "compiled",
        };
        if self.osr {
            format!("{compiler} OSR")
        } else {
            compiler.to_owned()
        }
    }
}

pub struct MethodHistory {
    pub name: String,
    pub pid: Pid,
    /// Many classes may have its class's name, so its compilations may be of several methods.
    pub is_generated: bool,
    pub interpreted_samples: u64,
    pub compilations: Vec<Compilation>,
    /// `None` if the JVM has counted nothing for it, or its counts were not read.
    pub deoptimisations: Option<Deoptimisations>,
}

impl MethodHistory {
    pub fn samples(&self) -> u64 {
        self.interpreted_samples
            + self
                .compilations
                .iter()
                .map(|compilation| compilation.samples)
                .sum::<u64>()
    }

    /// Those of all its compilations.
    pub fn megamorphic_calls(&self) -> Vec<MegamorphicCall> {
        let compilations = self.compilations.iter();
        MegamorphicCall::merged(compilations.flat_map(|one| &one.megamorphic_calls))
    }

    /// At an attach the JVM lists its code in the order of addresses. So only a compilation from
    /// `start` on is known to have come after the others.
    fn sort_and_find_replaced(&mut self, start: Time) {
        if self.compilations.iter().all(|one| one.compile_id != 0) {
            // A census dates a compilation to when it finds it, so one may be found after its successor.
            self.compilations.sort_by_key(|one| one.compile_id);
            let mut next_start = Time::NEVER;
            for one in self.compilations.iter_mut().rev() {
                one.start = one.start.min(next_start);
                next_start = one.start;
            }
        } else {
            self.compilations
                .sort_by_key(|one| (one.start, one.compile_id));
        }
        let is_entered_by_calls =
            |compilation: &&mut Compilation| !compilation.osr && !self.is_generated;
        let mut earlier = self.compilations.iter_mut().filter(is_entered_by_calls);
        if earlier.next_back().is_none_or(|last| last.start < start) {
            return;
        }
        for compilation in earlier.filter(|compilation| compilation.fate == Fate::Loaded) {
            compilation.fate = Fate::Replaced;
        }
    }
}

/// A dump may give one method several ids, and only the JVM's style tells all methods apart.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct MethodKey {
    pid: Pid,
    full_name: String,
}

impl RecordedCode {
    pub(super) fn key_of(&self, method: DumpMethod) -> MethodKey {
        MethodKey {
            pid: self.pid_of(method.dump),
            full_name: self.name_of(method, Style::Jvm),
        }
    }

    /// Every method that was compiled, or has traps, or has samples in the interpreter.
    pub(super) fn histories(&self) -> Vec<MethodHistory> {
        let mut histories = FxHashMap::default();
        for (&method, samples) in &self.hits.interpreted {
            self.history_in(&mut histories, method).interpreted_samples += samples;
        }
        for (method, deoptimisations) in self.deoptimisations() {
            self.history_in(&mut histories, method).deoptimisations = Some(deoptimisations);
        }
        let mut megamorphic_calls = self.megamorphic_calls();
        let samples_by_code = self.hits.own_by_code();
        let mut with_code = FxHashSet::default();
        for (id, code) in self.map.all_code() {
            let Some(compiled) = code
                .compiled()
                .filter(|_| self.wants(self.pid_of(code.dump)))
            else {
                continue;
            };
            with_code.insert((code.dump, compiled.compile_id));
            let listed = self
                .map
                .dump(code.dump)
                .compilations
                .get(&compiled.compile_id);
            let unloaded = match listed {
                Some(&(_, freed)) => freed,
                None => Some(code.lifetime.end).filter(|&end| end != Time::NEVER),
            };
            let method = DumpMethod {
                dump: code.dump,
                method: compiled.method,
            };
            self.history_in(&mut histories, method)
                .compilations
                .push(Compilation {
                    code: Some(id),
                    kind: code.kind(),
                    tier: compiled.tier,
                    osr: compiled.osr,
                    is_wrapper: compiled.is_wrapper,
                    compile_id: compiled.compile_id,
                    size: code.bytes.len(),
                    start: compiled.reported.min(code.lifetime.end),
                    unloaded,
                    fate: Fate::by_unloading(unloaded),
                    samples: samples_by_code.get(&id).copied().unwrap_or(0),
                    megamorphic_calls: megamorphic_calls.remove(&id).unwrap_or_default(),
                });
        }

        for dump in self.jvms().map(|(_, dump)| dump) {
            let unsampled = dump
                .compilations
                .values()
                .filter(|(listed, _)| !with_code.contains(&(dump.id, listed.id)));
            for &(listed, freed) in unsampled {
                let method = DumpMethod {
                    dump: dump.id,
                    method: listed.method,
                };
                self.history_in(&mut histories, method)
                    .compilations
                    .push(Compilation::without_code(listed, freed));
            }
        }
        self.in_order(histories.into_values().collect())
    }

    fn in_order(&self, mut histories: Vec<MethodHistory>) -> Vec<MethodHistory> {
        for history in &mut histories {
            history.sort_and_find_replaced(self.start);
        }
        histories.sort_by_cached_key(|history| {
            (
                Reverse((history.samples(), history.compilations.len())),
                history.name.clone(),
                history.pid,
            )
        });
        histories
    }

    fn history_in<'a>(
        &self,
        histories: &'a mut FxHashMap<MethodKey, MethodHistory>,
        method: DumpMethod,
    ) -> &'a mut MethodHistory {
        histories
            .entry(self.key_of(method))
            .or_insert_with_key(|key| MethodHistory {
                name: self.name_of(method, self.style),
                pid: key.pid,
                is_generated: is_of_generated_class(&key.full_name),
                interpreted_samples: 0,
                compilations: Vec::new(),
                deoptimisations: None,
            })
    }
}
