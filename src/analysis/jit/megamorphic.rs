//! The calls that go through the JVM's dispatch stubs, because they have met several classes of receivers.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::hits::Callee;
use super::{RecordedCode, SourcePosition};
use crate::analysis::codemap::{CodeId, Origin};
use crate::hotspot::stub_kind::is_dispatch_stub;

/// One call in the source, as it is in some compiled code.
#[derive(Clone)]
pub struct MegamorphicCall {
    /// The innermost frame of the call.
    pub position: SourcePosition,
    /// The samples in the stub that looks the method up.
    pub dispatch_samples: u64,
    /// The methods that samples have found it to reach, with the samples in and below each.
    reached: FxHashMap<String, u64>,
}

impl MegamorphicCall {
    /// Those with the most samples come first.
    pub fn reached(&self) -> Vec<(&str, u64)> {
        let reached = self.reached.iter();
        let mut reached = Vec::from_iter(reached.map(|(name, &samples)| (&**name, samples)));
        reached.sort_by_key(|&(name, samples)| (Reverse(samples), name));
        reached
    }

    /// Such as `line 41`, or `Parser.next():41` if that is inlined in `host`.
    pub fn place_in(&self, host: &str) -> String {
        match self.position.line {
            line @ 1.. if self.position.method == host => format!("line {line}"),
            _ => self.position.to_string(),
        }
    }

    /// Adds up the calls that have the same position. Those with the most samples in their stubs come first.
    pub fn merged<'a>(calls: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let mut sums = FxHashMap::default();
        for call in calls {
            let sum = sums.entry(&call.position);
            let sum = sum.or_insert_with(|| Self::at(call.position.clone()));
            sum.dispatch_samples += call.dispatch_samples;
            for (name, samples) in &call.reached {
                *sum.reached.entry(name.clone()).or_default() += samples;
            }
        }
        let mut sums = Vec::from_iter(sums.into_values());
        sums.sort_by_cached_key(|call| (Reverse(call.dispatch_samples), call.position.to_string()));
        sums
    }

    fn at(position: SourcePosition) -> Self {
        Self {
            position,
            dispatch_samples: 0,
            reached: FxHashMap::default(),
        }
    }
}

impl RecordedCode {
    /// The calls of each piece of code whose stubs have samples.
    pub(super) fn megamorphic_calls(&self) -> FxHashMap<CodeId, Vec<MegamorphicCall>> {
        let mut calls = FxHashMap::<_, Vec<_>>::default();
        let stubs = self.map.all_code().filter(|(_, code)| {
            matches!(code.origin, Origin::Stub(_)) && is_dispatch_stub(&code.name())
        });
        let stubs: FxHashSet<_> = stubs.map(|(id, _)| id).collect();
        if stubs.is_empty() || !self.hits.knows_callers_of_stubs {
            return calls;
        }
        let spots = self.hits.callers_of(|code| stubs.contains(&code));
        let mut by_spot = FxHashMap::default();
        for &spot in &spots {
            let code = self.map.code(spot.code);
            if let Some(innermost) = code.frames_at(spot.offset).next() {
                let position = self.position_of(code, &innermost);
                by_spot.insert(spot, MegamorphicCall::at(position));
            }
        }
        for ((spot, callee), samples) in self.hits.calls_from(|spot| spots.contains(&spot)) {
            let Some(call) = by_spot.get_mut(&spot) else {
                continue;
            };
            match callee {
                Callee::Code(id) if stubs.contains(&id) => call.dispatch_samples += samples,
                // Adapters and the stubs that link a call are no receivers.
                Callee::Code(id) if !self.map.code(id).is_method() => {}
                _ => {
                    if let Some(name) = self.name_of_callee(callee) {
                        *call.reached.entry(name).or_default() += samples;
                    }
                }
            }
        }
        for (spot, call) in by_spot {
            calls.entry(spot.code).or_default().push(call);
        }
        for in_code in calls.values_mut() {
            *in_code = MegamorphicCall::merged(in_code.iter());
        }
        calls
    }
}
