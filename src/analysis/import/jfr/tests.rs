mod native_memory;
mod spans;

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::FlightRecording;
use crate::analysis::aggregate::ProfileRequest;
use crate::analysis::import::Budget;
use crate::analysis::symbols::{LinesWanted, Naming};
use crate::base::table::Table;
use crate::base::{Pid, Tid, Time, Warnings};
use crate::dev::testing::seeded;
use crate::formats::jfr::vocabulary::{
    ACTIVE_SETTING, CLASS, EXECUTION_SAMPLE, FRAME_TYPE, FRAME_TYPES, METHOD, STACK_TRACE, SYMBOL,
    THREAD_STATE, WALL_CLOCK_SAMPLE,
};
use crate::formats::jfr::{ChunkWriter, Encoder, Schema};
use crate::hotspot::names::Style;
use crate::model::profile::{
    Amount, Bin, Filter, NodeId, Observation, Profile, ProfileBuilder, Timing,
};
use crate::model::{
    Frame, FrameKind, FrameTable, JavaMetric, Metric, MetricId, Reach, SpanContext, Task, Thread,
    Unit,
};
use crate::output::report::write_jfr;

/// A name, its library and its kind.
const FRAMES: [(&str, Option<&str>, FrameKind); 15] = [
    ("La/B;c([ILjava/lang/String;)J", None, FrameKind::C2),
    ("La/B;c([ILjava/lang/String;)J", None, FrameKind::C1),
    ("La/B;c([ILjava/lang/String;)J", None, FrameKind::Java),
    ("LÜ;it works (really)()V", None, FrameKind::Interpreted),
    ("La/B$$Lambda;run()V", None, FrameKind::Inlined),
    ("La/B;read()I", None, FrameKind::Compiled),
    ("La/B;read()I [native]", None, FrameKind::Native),
    ("JS:*hot file.js:1:2", None, FrameKind::Compiled),
    ("Interpreter", None, FrameKind::Interpreted),
    ("read", Some("libc.so.6"), FrameKind::Native),
    ("read", Some("[kernel]"), FrameKind::Kernel),
    ("clock_gettime", Some("[vdso]"), FrameKind::Native),
    ("JavaCalls::call(int)", Some("libjvm.so"), FrameKind::Jvm),
    ("[truncated]", None, FrameKind::Other),
    ("[unknown caller]", None, FrameKind::Other),
];

const LABELS: [&str; 10] = [
    "",
    "",
    "[parked]",
    "int[][]",
    "a.B[]",
    "java.util.concurrent.Semaphore",
    "a.B",
    "[running]",
    "malloc",
    "mmap",
];

/// In the order of [`LABELS`].
fn metrics() -> Table<MetricId, Metric> {
    let cpu = Metric {
        interval: Some(Duration::from_micros(1003)),
        is_cpu_time: true,
        ..Metric::named("cpu-clock", Unit::Samples, Reach::Everything)
    };
    let mut metrics = vec![
        cpu,
        Metric::named("page-faults:u", Unit::Counts, Reach::UserSpace),
    ];
    for java in JavaMetric::all() {
        metrics.push(Metric {
            java: Some(java),
            ..Metric::named(java.name(), java.event().unit, Reach::UserSpace)
        });
    }
    metrics.into()
}

#[derive(Clone, Debug)]
struct MadeUpSample {
    metric: usize,
    thread: usize,
    time: u64,
    weight: u64,
    /// Each a position in [`FRAMES`], and a line.
    stack: Vec<(usize, u32)>,
}

fn any_sample() -> impl Strategy<Value = MadeUpSample> {
    let stack = vec((0..FRAMES.len(), select(&[0, 1, 70_000][..])), 1..6);
    // Real stacks have their outer frames in common, and the reader makes use of that.
    let callers = [(0, 1), (4, 7), (4, 7), (3, 70_000), (9, 0), (1, 2)];
    let stack = (stack, 0..=callers.len())
        .prop_map(move |(own, start)| [&own[..], &callers[start..]].concat());
    let weight = select(&[1, 3, 5000, 1 << 50][..]);
    (0..LABELS.len(), 0..2usize, 100..1_000_000u64, weight, stack).prop_map(
        |(metric, thread, time, weight, stack): (_, _, _, u64, _)| MadeUpSample {
            metric,
            thread,
            time,
            // The first metric gets an event for each interval, which is slow for so many.
            weight: if metric == 0 { weight.min(200) } else { weight },
            stack,
        },
    )
}

fn profile_of(samples: &[MadeUpSample]) -> Profile {
    let mut builder = ProfileBuilder::new(
        metrics(),
        Time(100)..Time(1_000_000),
        Filter::default(),
        Timing::Exact,
    );
    let thread = |pid, name: &str| Thread {
        task: Task {
            pid: Pid(pid),
            tid: Tid(7),
        },
        name: name.to_owned(),
    };
    let threads = [thread(5, "main"), thread(6, "线程")].map(|thread| builder.add_thread(thread));
    let mut table = FrameTable::default();
    for sample in samples {
        let mut frames = Vec::new();
        if !LABELS[sample.metric].is_empty() {
            frames.push(table.add_plain_frame(LABELS[sample.metric], FrameKind::Label));
        }
        for &(position, line) in &sample.stack {
            let (name, module, kind) = FRAMES[position];
            let is_gap = kind == FrameKind::Other;
            let symbol = table.add_symbol(name, module, if is_gap { "" } else { "a/B.java" });
            frames.push(table.add_frame(Frame {
                symbol,
                line: if is_gap { 0 } else { line },
                kind,
            }));
        }
        let thousandths = if sample.metric > 2 { 1500 } else { 0 };
        let amount = Amount {
            samples: 1,
            weight: sample.weight,
            thousandths,
        };
        let observation = Observation {
            spans: SpanContext::NONE,
            metric: sample.metric.into(),
            thread: threads[sample.thread],
            time: Time(sample.time),
            amount,
        };
        builder.add(observation, &table, &frames);
    }
    builder.finish()
}

/// All that is known of each bin, in an order of its own.
fn contents(profile: &Profile) -> Vec<String> {
    let mut lines = Vec::new();
    for bin in &profile.bins {
        let describe = |node: NodeId| {
            let id = profile.stacks.nodes()[node].item;
            let frame = profile.frames.frames()[id];
            format!(
                "{:?} {} {:?}",
                profile.frames.symbol_of(id),
                frame.line,
                frame.kind
            )
        };
        let stack: Vec<_> = profile
            .stacks
            .ancestry(bin.key.stack)
            .map(describe)
            .collect();
        let (metric, thread) = (
            &profile.metrics[bin.key.metric],
            &profile.threads[bin.key.thread],
        );
        lines.push(format!(
            "{metric:?} {thread:?} {:?} {stack:?} {} {}",
            bin.key.time, bin.amount.weight, bin.amount.thousandths
        ));
    }
    lines.sort();
    lines
}

fn written(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_jfr(profile, &mut bytes).unwrap();
    bytes
}

fn read(bytes: &[u8], style: Style, warnings: &mut Warnings) -> anyhow::Result<Profile> {
    let recording = FlightRecording::open(bytes, Budget::for_input(0), warnings)?;
    let naming = Naming {
        style,
        inlines: true,
        lines: LinesWanted::All,
    };
    recording.profile(
        &ProfileRequest::for_all(&recording.metrics, &recording.span, Timing::Exact),
        naming,
    )
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn what_is_written_is_read(samples in vec(any_sample(), 1..20)) {
        let profile = profile_of(&samples);
        let again = read(&written(&profile), Style::Jvm, &mut Warnings::default()).unwrap();
        prop_assert_eq!(contents(&again), contents(&profile));
    }

    #[test]
    fn a_cut_chunk_costs_no_other(samples in vec(any_sample(), 1..5), cut: prop::sample::Index) {
        let profile = profile_of(&samples);
        let chunk = written(&profile);
        let part = &chunk[..1 + cut.index(chunk.len() - 1)];
        prop_assert!(read(part, Style::Jvm, &mut Warnings::default()).is_err());

        let mut warnings = Warnings::default();
        let rest = read(&[&chunk, part].concat(), Style::Jvm, &mut warnings).unwrap();
        prop_assert_eq!(contents(&rest), contents(&profile));
        prop_assert_eq!(warnings.iter().count(), 1);
    }

    #[test]
    fn damage_costs_no_other_chunk(samples in vec(any_sample(), 1..5), place: prop::sample::Index, byte: u8) {
        let profile = profile_of(&samples);
        let chunk = written(&profile);
        let mut damaged = chunk.clone();
        damaged[place.index(chunk.len())] = byte;
        let both = read(&[chunk, damaged].concat(), Style::Jvm, &mut Warnings::default()).unwrap();
        let weight = |profile: &Profile| profile.bins.iter().map(|bin| bin.amount.weight).sum::<u64>();
        prop_assert!(weight(&both) >= weight(&profile));
    }
}

#[test]
fn samples_that_are_too_many_for_an_event_each_are_read_exactly() {
    let samples = [1 << 50, 7].map(|weight| MadeUpSample {
        metric: 0,
        thread: 0,
        time: 100,
        weight,
        stack: vec![(weight as usize % 2, 1)],
    });
    let profile = profile_of(&samples);
    let bytes = written(&profile);
    assert!(bytes.len() < 20 << 20);
    let again = read(&bytes, Style::Jvm, &mut Warnings::default()).unwrap();
    assert_eq!(contents(&again), contents(&profile));
}

#[test]
fn names_in_the_java_style_stay_as_they_are() {
    let mut builder = ProfileBuilder::new(
        metrics(),
        Time(0)..Time(9),
        Filter::default(),
        Timing::Exact,
    );
    let thread = builder.add_thread(Thread::default());
    let mut table = FrameTable::default();
    let names = ["a.B.c(int[], a.D)", "B.c()", "B.c", "a/b.c(?)"];
    let frames = names.map(|name| table.add_plain_frame(name, FrameKind::C2));
    let amount = Amount {
        samples: 1,
        weight: 1,
        thousandths: 0,
    };
    builder.add(
        Observation {
            spans: SpanContext::NONE,
            metric: 0.into(),
            thread,
            time: Time(1),
            amount,
        },
        &table,
        &frames,
    );

    let profile = builder.finish();
    let again = read(&written(&profile), Style::Java, &mut Warnings::default()).unwrap();
    assert_eq!(contents(&again), contents(&profile));
}

/// A chunk whose one stack is a lambda that has called `read`.
fn write_pools_of_async_profiler(schema: &Schema, out: &mut Encoder) {
    out.number(6);
    let frame_types = FRAME_TYPES.map(|(name, _)| name);
    let symbols = [
        "",
        "libc.so.6",
        "read",
        "()L;",
        "a/B$$Lambda.0x00007f0800c01000",
        "run",
        "()V",
    ];
    let states = ["STATE_DEFAULT", "STATE_RUNNABLE", "STATE_SLEEPING"];
    for (kind, texts) in [
        (FRAME_TYPE, &frame_types[..]),
        (SYMBOL, &symbols),
        (THREAD_STATE, &states),
    ] {
        out.numbers(&[schema.id_of(kind).0, texts.len() as u64]);
        for (id, text) in (0..).zip(texts) {
            out.number(id);
            out.text(text);
        }
    }
    out.numbers(&[schema.id_of(CLASS).0, 2, 1, 0, 1, 0, 0, 2, 0, 4, 0, 0]);
    out.numbers(&[
        schema.id_of(METHOD).0,
        2,
        1,
        1,
        2,
        3,
        0x100,
        0,
        2,
        2,
        5,
        6,
        1,
        0,
    ]);
    let (native, compiled) = (3, 1);
    out.numbers(&[
        schema.id_of(STACK_TRACE).0,
        1,
        1,
        0,
        2,
        1,
        0,
        0,
        native,
        2,
        12,
        0,
        compiled,
    ]);
}

/// A chunk as async-profiler writes it. It has one stack, sampled while running and while asleep.
fn chunk_of_async_profiler(settings: &[(&str, &str)], has_wall_events: bool) -> Vec<u8> {
    let mut declarations = crate::formats::jfr::written_types::all();
    declarations.retain(|declared| !declared.name.starts_with("jitprof."));
    let schema = Schema::new(declarations);
    let mut chunk = ChunkWriter::new(&schema);
    for (name, value) in settings {
        chunk.add_event(schema.id_of(ACTIVE_SETTING), |fields| {
            fields.numbers(&[0, schema.id_of(EXECUTION_SAMPLE).0]);
            fields.text(name);
            fields.text(value);
        });
    }
    let (default_state, sleeping) = (0, 2);
    chunk.add_event(schema.id_of(EXECUTION_SAMPLE), |fields| {
        fields.numbers(&[1, 1, 1, default_state]);
    });
    if has_wall_events {
        chunk.add_event(schema.id_of(WALL_CLOCK_SAMPLE), |fields| {
            fields.numbers(&[2, 1, 1, sleeping, 3, 0]);
        });
    } else {
        chunk.add_event(schema.id_of(EXECUTION_SAMPLE), |fields| {
            fields.numbers(&[2, 1, 1, sleeping]);
        });
    }

    let mut bytes = Vec::new();
    chunk
        .finish(
            Time(0)..Time(9),
            |out| write_pools_of_async_profiler(&schema, out),
            &mut bytes,
        )
        .unwrap();
    bytes
}

#[test]
fn async_profilers_settings_say_what_its_samples_weigh() {
    let bins = |settings: &[(&str, &str)], has_wall_events| -> Vec<String> {
        let bytes = chunk_of_async_profiler(settings, has_wall_events);
        let profile = read(&bytes, Style::Java, &mut Warnings::default()).unwrap();
        let describe = |bin: &Bin| {
            let name_at = |node: NodeId| {
                profile
                    .frames
                    .symbol_of(profile.stacks.nodes()[node].item)
                    .name
                    .clone()
            };
            let stack: Vec<_> = profile
                .stacks
                .ancestry(bin.key.stack)
                .map(name_at)
                .collect();
            format!(
                "{} {} {}",
                profile.metrics[bin.key.metric].name,
                bin.amount.weight,
                stack.join(" ")
            )
        };
        profile.bins.iter().map(describe).collect()
    };
    let cpu = "cpu 1 read a.B$$Lambda.run()";
    let wall = |microseconds| format!("wall {microseconds} [sleeping] read a.B$$Lambda.run()");

    assert_eq!(
        bins(&[("event", "itimer"), ("wall", "20000000")], true),
        [cpu, &wall(60_000)]
    );
    assert_eq!(
        bins(&[("event", "cpu"), ("wall", "0")], false),
        [cpu, &wall(50_000)]
    );
    assert_eq!(
        bins(&[("event", "wall"), ("interval", "5000000")], false)[1],
        wall(5000)
    );
    assert!(bins(&[("event", "cache-misses")], true)[0].starts_with("cache-misses 1 "));
}
