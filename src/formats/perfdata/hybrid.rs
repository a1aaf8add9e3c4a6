//! Finding the events that perf has opened once for each kind of core of a hybrid processor.

use rustc_hash::FxHashMap;

use super::EventAttr;
use crate::model::EventName;

/// No processor has more kinds of core. The limit bounds the work for a damaged list of events.
const MOST_KINDS_OF_CORE: usize = 8;

pub struct HybridEvent {
    /// The name that asks perf for the event on every kind of core.
    pub name: String,
    /// The position of the event for each kind of core. All take their samples alike.
    pub parts: Vec<usize>,
}

pub fn hybrid_events(events: &[EventAttr]) -> Vec<HybridEvent> {
    let mut groups = Vec::<HybridEvent>::new();
    let mut latest_by_name = FxHashMap::<String, usize>::default();
    for (position, event) in events.iter().enumerate() {
        let name = EventName::parse(&event.name).without_pmu();
        if let Some(&known) = latest_by_name.get(&name)
            && groups[known].has_room_for(event, events)
        {
            groups[known].parts.push(position);
            continue;
        }
        latest_by_name.insert(name.clone(), groups.len());
        groups.push(HybridEvent {
            name,
            parts: vec![position],
        });
    }
    groups.retain(|group| group.parts.len() > 1);
    groups
}

impl HybridEvent {
    fn has_room_for(&self, event: &EventAttr, events: &[EventAttr]) -> bool {
        let mut members = self.parts.iter().map(|&position| &events[position]);
        self.parts.len() < MOST_KINDS_OF_CORE
            && members.all(|member| are_on_other_cores(member, event) && are_alike(member, event))
    }
}

/// An event that is counted twice on the same cores would make every figure twice as large.
fn are_on_other_cores(first: &EventAttr, second: &EventAttr) -> bool {
    let pmu_names = [first, second].map(|event| EventName::parse(&event.name).pmu);
    if let [Some(first), Some(second)] = pmu_names {
        return first != second;
    }
    match [first, second].map(|event| event.counter().pmu_type()) {
        [Some(first), Some(second)] => first != second,
        _ => false,
    }
}

/// Whether their samples can be added up, and their stacks read in the same way.
fn are_alike(first: &EventAttr, second: &EventAttr) -> bool {
    let weigh_alike = if first.has_varying_period() {
        second.has_varying_period()
    } else {
        !second.has_varying_period() && first.rate() == second.rate()
    };
    weigh_alike
        && first.has_call_chains() == second.has_call_chains()
        && first.stack_copy_size() == second.stack_copy_size()
}
