//! Top methods, and where the time went.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::methods::{MEASURES, Method, methods};
use super::percent;
use crate::stacks::{Kind, Profile};

const ACTIVITIES: [&str; 8] = [
    "compiled",
    "interpreted",
    "native",
    "GC",
    "JIT compiler",
    "JVM runtime",
    "kernel",
    "other",
];

/// How the threads of the collectors and the compilers are named, and frames that only their stacks
/// hold.
const GC_THREADS: [&str; 9] = [
    "GC Thread",
    "G1 ",
    "ZWorker",
    "ZDriver",
    "ZDirector",
    "XWorker",
    "Shenandoah",
    "ParGC",
    "GC task",
];
const GC_FRAMES: [&str; 6] = [
    "GCTaskThread::run",
    "ConcurrentGCThread::run",
    "GangWorker::",
    "VM_GenCollect",
    "VM_Serial",
    "VM_ParallelGC",
];
const COMPILER_THREADS: [&str; 3] = ["C1 Compiler", "C2 Compiler", "JVMCI"];
const COMPILER_FRAMES: [&str; 1] = ["CompileBroker::compiler_thread_loop"];

fn activity_of(name: &str, gc: &[&str], compiler: &[&str]) -> Option<&'static str> {
    let matches = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    matches(gc)
        .then_some("GC")
        .or(matches(compiler).then_some("JIT compiler"))
}

fn activities(profile: &Profile) -> [u64; ACTIVITIES.len()] {
    let of_function: Vec<_> = profile
        .functions
        .iter()
        .map(|function| activity_of(&function.name, &GC_FRAMES, &COMPILER_FRAMES))
        .collect();
    let mut of_node = Vec::<Option<&str>>::with_capacity(profile.stacks.nodes().len());
    for node in profile.stacks.nodes() {
        of_node.push(
            of_node
                .get(node.parent as usize)
                .copied()
                .flatten()
                .or(of_function[profile.frames[node.item as usize].function as usize]),
        );
    }
    let mut weights = [0; ACTIVITIES.len()];
    for bin in &profile.bins {
        let of_stack = activity_of(
            &profile.threads[bin.thread as usize].name,
            &GC_THREADS,
            &COMPILER_THREADS,
        )
        .or(of_node[bin.node as usize]);
        let activity = match (
            profile.frames[profile.stacks.nodes()[bin.node as usize].item as usize].kind,
            of_stack,
        ) {
            (Kind::Kernel, _) => "kernel",
            (_, Some(activity)) => activity,
            (Kind::C2 | Kind::C1 | Kind::Compiled | Kind::Inlined, _) => "compiled",
            (Kind::Interpreted, _) => "interpreted",
            (Kind::Native, _) => "native",
            (Kind::Jvm, _) => "JVM runtime",
            (Kind::Other, _) => "other",
        };
        weights[ACTIVITIES
            .iter()
            .position(|&known| known == activity)
            .unwrap_or(0)] += bin.weight;
    }
    weights
}

pub fn write(profile: &Profile, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let ([whole, _], unit) = (profile.total_weights(), profile.unit());
    write!(out, "{} samples", profile.samples())?;
    if !profile.event.is_empty() {
        write!(
            out,
            " of {} over {:.2} s",
            profile.event,
            profile.duration as f64 / 1e9
        )?;
    }
    writeln!(out, "\n\nWhere the time went")?;
    for (activity, weight) in ACTIVITIES.iter().zip(activities(profile)) {
        writeln!(
            out,
            "{:>7.2}% {weight:>12}  {activity}",
            percent(weight, whole)
        )?;
    }
    let mut methods = methods(profile);
    for (order, weights) in MEASURES {
        let weight = |method: &Method| weights(method)[0];
        methods.sort_by_key(|method| Reverse(weight(method)));
        writeln!(
            out,
            "\nTop methods by {order} time\n{:>8} {:>8} {unit:>12}  method",
            "self", "total"
        )?;
        for method in methods
            .iter()
            .take_while(|method| weight(method) > 0)
            .take(rows)
        {
            let (own, total) = (
                percent(method.own[0], whole),
                percent(method.total[0], whole),
            );
            writeln!(
                out,
                "{own:>7.2}% {total:>7.2}% {:>12}  {}",
                weight(method),
                method.name
            )?;
        }
    }
    Ok(())
}
