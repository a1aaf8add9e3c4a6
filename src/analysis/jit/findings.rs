//! What an engineer looks for in the compilers' work.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::history::MethodKey;
use super::{MegamorphicCall, MethodHistory, RecordedCode};
use crate::analysis::codemap::{DumpMethod, LastScopes};
use crate::model::FrameKind;

/// A method is hot if it has this many percent of the samples, and at least this many.
const HOT_PERCENT: u64 = 1;
const FEWEST_HOT_SAMPLES: u64 = 20;
/// A method that has this many percent of its samples in C2's code has only been warming up.
const WARM_PERCENT: u64 = 10;
/// The JVM leaves a trivial method at this tier for good, and its code then has at most so many bytes.
const TIER_OF_TRIVIAL_METHODS: u8 = 1;
const LARGEST_TRIVIAL_CODE: usize = 512;
/// The JVM compiles most methods once or twice in each way.
const MANY_COMPILATIONS: usize = 5;
/// A call is hot if its dispatch stub alone has this many thousandths of the samples, and at least this many.
const HOT_DISPATCH_THOUSANDTHS: u64 = 5;
const FEWEST_DISPATCH_SAMPLES: u64 = 10;
const FULL_PERCENT: u64 = 90;
/// Of each kind, only the worst are told.
const MOST_OF_A_KIND: usize = 5;

pub struct Finding {
    /// `None` if it is about the whole JVM.
    pub method: Option<String>,
    /// The sentence, which goes on from the method's name, if there is one.
    pub text: String,
}

/// The samples in a method's own lines, wherever those were inlined.
#[derive(Default)]
struct SamplesByTier {
    name: String,
    interpreted: u64,
    c1: u64,
    optimised: u64,
}

impl RecordedCode {
    pub(super) fn findings_in_samples(&self) -> Vec<Finding> {
        let mut findings = self.full_code_caches();
        findings.extend(self.unoptimised_methods());
        findings
    }

    fn full_code_caches(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (pid, dump) in self.jvms() {
            let percent_of =
                |committed: u64, reserved: u64| committed.saturating_mul(100) / reserved.max(1);
            let fullest = dump
                .heap_sizes
                .iter()
                .max_by_key(|size| percent_of(size.committed, size.reserved));
            if let Some(size) = fullest
                && let percent @ FULL_PERCENT.. = percent_of(size.committed, size.reserved)
            {
                let megabytes = size.reserved as f64 / f64::from(1 << 20);
                let text = format!(
                    "The code cache of JVM {pid} is filling: a heap of {megabytes:.1} MB has grown to {percent}% of that. A full \
                     cache makes the JVM throw code away, or stop compiling. Raise -XX:ReservedCodeCacheSize"
                );
                findings.push(Finding { method: None, text });
            }
        }
        findings
    }

    fn unoptimised_methods(&self) -> Vec<Finding> {
        let whole = self.hits.samples;
        let mut methods = self.samples_by_tier();
        methods.retain(|method| {
            let slow = method.interpreted + method.c1;
            let is_hot = slow >= FEWEST_HOT_SAMPLES && slow * 100 >= whole * HOT_PERCENT;
            is_hot && method.optimised * 100 < (slow + method.optimised) * WARM_PERCENT
        });
        methods
            .sort_by_key(|method| (Reverse(method.interpreted + method.c1), method.name.clone()));

        let finding = |method: SamplesByTier| {
            let (samples, place, causes) = if method.interpreted >= method.c1 {
                (
                    method.interpreted,
                    "interpreted",
                    "It may be new, excluded, or over 8000 bytes of bytecode",
                )
            } else {
                (
                    method.c1,
                    "in C1's code",
                    "It may be new, or C2 may be off or have given up",
                )
            };
            let percent = 100.0 * samples as f64 / whole as f64;
            Finding {
                method: Some(method.name),
                text: format!("stays {place}, with {percent:.1}% of the samples. {causes}"),
            }
        };
        methods
            .into_iter()
            .take(MOST_OF_A_KIND)
            .map(finding)
            .collect()
    }

    fn samples_by_tier(&self) -> Vec<SamplesByTier> {
        let mut by_id = FxHashMap::<DumpMethod, SamplesByTier>::default();
        for (&method, samples) in &self.hits.interpreted {
            by_id.entry(method).or_default().interpreted += samples;
        }
        let mut scopes = LastScopes::default();
        // Without C2, every method has that tier.
        let mut spots = self.hits.own.iter();
        let has_c2 = spots.any(|(spot, _)| self.map.code(spot.code).kind() == FrameKind::C2);
        for (spot, samples) in &self.hits.own {
            let code = self.map.code(spot.code);
            let Some(innermost) = scopes.frames_at(&self.map, spot.code, spot.offset).next() else {
                continue;
            };
            let tiers = by_id
                .entry(DumpMethod {
                    dump: code.dump,
                    method: innermost.method,
                })
                .or_default();
            let tier = code.compiled().map(|compiled| compiled.tier);
            let is_trivial = has_c2
                && tier == Some(TIER_OF_TRIVIAL_METHODS)
                && code.bytes.len() <= LARGEST_TRIVIAL_CODE;
            if code.kind() == FrameKind::C1 && !is_trivial {
                tiers.c1 += samples;
            } else {
                tiers.optimised += samples;
            }
        }

        let mut by_method = FxHashMap::<MethodKey, SamplesByTier>::default();
        for (method, part) in by_id {
            let sum = by_method.entry(self.key_of(method)).or_default();
            sum.name = self.name_of(method, self.style);
            sum.interpreted += part.interpreted;
            sum.c1 += part.c1;
            sum.optimised += part.optimised;
        }
        by_method.into_values().collect()
    }
}

pub(super) fn recompiled_methods(methods: &[MethodHistory]) -> Vec<Finding> {
    let mut repeats = Vec::new();
    for method in methods
        .iter()
        .filter(|method| !method.is_generated && method.compilations.len() >= MANY_COMPILATIONS)
    {
        let mut counts = FxHashMap::<(String, bool), usize>::default();
        // A method such as `MethodHandle.invokeBasic` has a wrapper for each signature.
        let compiled = method.compilations.iter().filter(|one| !one.is_wrapper);
        for compilation in compiled {
            *counts
                .entry((compilation.label(), compilation.osr))
                .or_default() += 1;
        }
        let commonest = counts.into_iter().map(|(kind, count)| (count, kind)).max();
        if let Some((count @ MANY_COMPILATIONS.., (label, is_osr))) = commonest {
            let has_osr = method.compilations.iter().any(|one| one.osr);
            let is_ambiguous = has_osr && !is_osr;
            let suffix = if is_ambiguous { " without OSR" } else { "" };
            repeats.push((method, count, label + suffix));
        }
    }
    repeats.sort_by_key(|(method, ..)| Reverse(method.compilations.len()));

    let finding = |(method, count, label): (&MethodHistory, usize, String)| Finding {
        method: Some(method.name.clone()),
        text: format!(
            "was compiled {} times, {count} of them as {label}. {}",
            method.compilations.len(),
            cause_of_recompiling(method)
        ),
    };
    repeats
        .into_iter()
        .take(MOST_OF_A_KIND)
        .map(finding)
        .collect()
}

fn cause_of_recompiling(method: &MethodHistory) -> String {
    let counted = method.deoptimisations.as_ref();
    let Some(counted) = counted.filter(|counted| counted.count.recorded() > 1) else {
        return "It may be deoptimised again and again, or its class be loaded many times".into();
    };
    let times = format!("It was deoptimised {} times", counted.count.recorded());
    // An inlined method's traps may have been in other code.
    let traps = counted.traps.iter().filter(|its| its.count.recorded() > 0);
    match traps.min_by_key(|its| (its.inlined.is_some(), Reverse(its.count.recorded()))) {
        Some(traps) => format!("{times}, and has traps for {traps}"),
        None => times,
    }
}

/// `whole` is the number of all samples.
pub(super) fn hot_megamorphic_calls(methods: &[MethodHistory], whole: u64) -> Vec<Finding> {
    let mut calls = Vec::new();
    for method in methods {
        let hot = method.megamorphic_calls().into_iter().filter(|call| {
            call.dispatch_samples >= FEWEST_DISPATCH_SAMPLES
                && call.dispatch_samples * 1000 >= whole * HOT_DISPATCH_THOUSANDTHS
        });
        calls.extend(hot.map(|call| (method, call)));
    }
    calls.sort_by_key(|(_, call)| Reverse(call.dispatch_samples));

    let finding = |(method, call): (&MethodHistory, MegamorphicCall)| {
        let percent = 100.0 * call.dispatch_samples as f64 / whole as f64;
        Finding {
            method: Some(method.name.clone()),
            text: format!(
                "has a megamorphic call at {}, with {percent:.1}% of the samples in its dispatch. \
                 It meets several classes, and is not inlined",
                call.place_in(&method.name)
            ),
        }
    };
    let worst = calls.into_iter().take(MOST_OF_A_KIND);
    worst.map(finding).collect()
}
