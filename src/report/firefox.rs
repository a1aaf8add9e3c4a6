//! The Firefox Profiler's processed format.

use std::io::{self, Write};

use fxprof_processed_profile as fxprof;
use fxprof_processed_profile::{
    CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, ReferenceTimestamp, SamplingInterval,
    Timestamp,
};
use rustc_hash::FxHashMap;

use super::palette::label_and_colour;
use crate::stacks::{Bin, Kind, Profile};

fn colour(kind: Kind) -> CategoryColor {
    match kind {
        Kind::C2 | Kind::Compiled => CategoryColor::Green,
        Kind::C1 => CategoryColor::LightGreen,
        Kind::Inlined => CategoryColor::Blue,
        Kind::Interpreted => CategoryColor::Purple,
        Kind::Native => CategoryColor::Red,
        Kind::Jvm => CategoryColor::Yellow,
        Kind::Kernel => CategoryColor::Orange,
        Kind::Other => CategoryColor::Gray,
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let interval = SamplingInterval::from_nanos(if profile.interval == 0 {
        1_000_000
    } else {
        profile.interval
    });
    let mut document = fxprof::Profile::new(
        &profile.title,
        ReferenceTimestamp::from_millis_since_unix_epoch(0.0),
        interval,
    );
    let categories =
        Kind::ALL.map(|kind| document.add_category(label_and_colour(kind).0, colour(kind)));
    let names: Vec<_> = profile
        .functions
        .iter()
        .map(|function| document.intern_string(&function.name))
        .collect();
    let start = Timestamp::from_nanos_since_reference(0);

    let mut bins: Vec<&Bin> = profile.bins.iter().collect();
    bins.sort_by_key(|bin| (bin.thread, bin.time));
    // A weight has 32 bits there, so events are scaled to make the average sample 100.
    let events_per_unit =
        (profile.total_weights()[0] as f64 / profile.samples() as f64 / 100.0).max(1.0);
    let mut processes = FxHashMap::default();
    for of_thread in bins.chunk_by(|a, b| a.thread == b.thread) {
        let known = &profile.threads[of_thread[0].thread as usize];
        let process = *processes.entry(known.pid).or_insert_with(|| {
            document.add_process(&format!("pid {}", known.pid), known.pid, start)
        });
        let thread = document.add_thread(process, known.tid, start, known.pid == known.tid);
        document.set_thread_name(thread, &known.name);

        let mut stacks = FxHashMap::default();
        for bin in of_thread {
            let nodes = profile.stacks.nodes();
            let ancestry = std::iter::successors(Some(bin.node), |&node| {
                Some(nodes[node as usize].parent).filter(|&parent| parent != crate::stacks::NO_NODE)
            });
            let new: Vec<_> = ancestry
                .take_while(|node| !stacks.contains_key(node))
                .collect();
            for &position in new.iter().rev() {
                let (node, flags) = (nodes[position as usize], FrameFlags::empty());
                let frame = profile.frames[node.item as usize];
                let info = FrameInfo {
                    frame: Frame::Label(names[frame.function as usize]),
                    category_pair: categories[frame.kind as usize].into(),
                    flags,
                };
                let frame = document.intern_frame(thread, info);
                stacks.insert(
                    position,
                    document.intern_stack(thread, stacks.get(&node.parent).copied(), frame),
                );
            }
            let weight = if profile.is_weighted {
                (bin.weight as f64 / events_per_unit).ceil()
            } else {
                bin.count as f64
            };
            let cpu = CpuDelta::from_nanos(profile.interval.saturating_mul(bin.count));
            document.add_sample(
                thread,
                Timestamp::from_nanos_since_reference(bin.time),
                stacks.get(&bin.node).copied(),
                cpu,
                weight as i32,
            );
        }
    }
    Ok(serde_json::to_writer(out, &document)?)
}
