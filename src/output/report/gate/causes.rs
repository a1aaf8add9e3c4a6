//! Choosing the few methods that explain a growth.
//!
//! Every caller of a slower method grows with it, down to the test runner. So each stack counts
//! only for its innermost method that has grown, which leaves those callers next to nothing.

use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::table::Table;
use crate::hotspot::names::is_reflection;
use crate::output::report::View;
use crate::output::report::methods::MethodRow;
use crate::output::report::names::{FunctionId, ShownFunction};
use crate::output::report::noise::{Estimate, SURE};

const MOST_CAUSES: usize = 5;
const MOST_CALLERS: usize = 3;

/// A method after the first is named if it explains this part of the growth.
const SMALLEST_PART: f64 = 0.1;

pub struct Cause<'a> {
    pub method: &'a MethodRow<'a>,
    /// Lines that say where in the method the growth is, and under which callers.
    pub details: String,
}

/// A stack that counts for a method.
struct Stack {
    /// Its Java methods, innermost first.
    methods: Vec<FunctionId>,
    /// Where in `methods` that method is.
    position: usize,
    estimate: Estimate,
}

struct Explainer<'a> {
    view: &'a View,
    /// `None` for the JDK's methods.
    libraries: Table<FunctionId, Option<&'a str>>,
}

/// The causes among the methods that have `grown`, the greatest first. There is one if any has grown.
pub fn causes<'a>(view: &View, grown: &'a [MethodRow<'a>]) -> Vec<Cause<'a>> {
    let functions = view.functions.iter();
    let explainer = Explainer {
        view,
        libraries: functions.map(ShownFunction::library).collect(),
    };
    let mut stacks = explainer.stacks_by_cause(grown);
    let mut candidates = Vec::from_iter(grown.iter().map(|method| {
        let stacks = stacks.remove(method.name).unwrap_or_default();
        (method, sum(&stacks), stacks)
    }));
    candidates.sort_by(|a, b| b.1.change().total_cmp(&a.1.change()));

    let changes = candidates.iter().map(|(_, own, _)| own.change().max(0.0));
    let least = SMALLEST_PART * changes.sum::<f64>();
    let mut causes = Vec::new();
    for (method, own, stacks) in candidates.into_iter().take(MOST_CAUSES) {
        if causes.is_empty() || (own.change() >= least && own.has_changed(SURE)) {
            let details = explainer.details(&stacks);
            causes.push(Cause { method, details });
        }
    }
    causes
}

fn sum<'a>(stacks: impl IntoIterator<Item = &'a Stack>) -> Estimate {
    let mut sum = Estimate::default();
    for stack in stacks {
        sum += stack.estimate;
    }
    sum
}

/// The key whose stacks have more than half of the `growth`.
fn main_part<Key: Copy + Ord + std::hash::Hash>(
    stacks: &[&Stack],
    growth: f64,
    key_of: impl Fn(&Stack) -> Key,
) -> Option<Key> {
    let mut changes = FxHashMap::<Key, f64>::default();
    for stack in stacks {
        *changes.entry(key_of(stack)).or_default() += stack.estimate.change();
    }
    let greatest = (changes.into_iter()).max_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
    let (key, _) = greatest.filter(|&(_, change)| change > growth / 2.0)?;
    Some(key)
}

impl<'a> Explainer<'a> {
    fn name(&self, function: FunctionId) -> &'a str {
        &self.view.functions[function].name
    }

    fn stacks_by_cause(&self, grown: &[MethodRow]) -> FxHashMap<&'a str, Vec<Stack>> {
        let view = self.view;
        let names = FxHashSet::from_iter(grown.iter().map(|method| method.name));
        let ids = view.functions.keys();
        let has_grown: Table<FunctionId, _> = ids.map(|id| names.contains(self.name(id))).collect();
        let is_java = view.java_functions();

        let mut estimates = FxHashMap::<_, Estimate>::default();
        for bin in &view.bins {
            *estimates.entry(bin.stack).or_default() += Estimate::of_bin(bin);
        }
        let mut by_cause = FxHashMap::<_, Vec<_>>::default();
        for (leaf, estimate) in estimates {
            let functions = view.frames_of(leaf).map(|frame| frame.function);
            let methods = Vec::from_iter(functions.filter(|&id| is_java[id] || has_grown[id]));
            let Some(mut position) = methods.iter().position(|&id| has_grown[id]) else {
                continue;
            };
            // The JDK is the same on both sides, so its growth is that of whoever calls it.
            while is_java[methods[position]]
                && self.libraries[methods[position]].is_none()
                && methods.get(position + 1).is_some_and(|&id| has_grown[id])
            {
                position += 1;
            }
            let stacks = by_cause.entry(self.name(methods[position])).or_default();
            stacks.push(Stack {
                methods,
                position,
                estimate,
            });
        }
        by_cause
    }

    fn details(&self, stacks: &[Stack]) -> String {
        let growth = sum(stacks).change();
        let stacks = Vec::from_iter(stacks);
        let mut text = String::new();
        if growth <= 0.0 {
            return text;
        }
        let callee_of = |stack: &Stack| Some(stack.methods[stack.position.checked_sub(1)?]);
        let place = match main_part(&stacks, growth, callee_of) {
            Some(None) => "in its own code".to_owned(),
            Some(Some(callee)) => format!("mostly in its calls of {}", self.name(callee)),
            None => "spread over the methods that it calls".to_owned(),
        };
        let amount = self.view.spell_compared(growth as u64);
        let _ = writeln!(text, "      +{amount} {place}");
        for caller in self.callers(stacks, growth) {
            let _ = writeln!(text, "      under {}", self.name(caller));
        }
        text
    }

    /// Of the callers that most of the growth is under, the nearest and the first of each further
    /// library. They end at reflection, beyond which a framework starts.
    fn callers(&self, mut stacks: Vec<&Stack>, growth: f64) -> Vec<FunctionId> {
        let mut callers = Vec::<FunctionId>::new();
        let cause = stacks.first().map(|stack| stack.methods[stack.position]);
        for distance in 1.. {
            let caller_of = |stack: &Stack| stack.methods.get(stack.position + distance).copied();
            let Some(Some(caller)) = main_part(&stacks, growth, caller_of) else {
                break;
            };
            if is_reflection(self.name(caller)) || callers.len() == MOST_CALLERS {
                break;
            }
            stacks.retain(|stack| caller_of(stack) == Some(caller));
            let library = self.libraries[caller];
            let is_new = callers
                .iter()
                .all(|&shown| self.libraries[shown] != library);
            if library.is_some() && is_new && Some(caller) != cause {
                callers.push(caller);
            }
        }
        callers
    }
}
