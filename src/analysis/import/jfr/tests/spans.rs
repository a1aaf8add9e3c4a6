use std::ops::Range;

use super::*;
use crate::formats::jfr::vocabulary::{LIVE_OBJECT, MONITOR_ENTER, SPAN, STRING, THREAD};
use crate::formats::jfr::written_types;
use crate::model::SpanId;
use crate::model::profile::{Span, SpanIndex};

fn read_quietly(bytes: &[u8]) -> Profile {
    read(bytes, Style::Jvm, &mut Warnings::default()).unwrap()
}

/// Span 1 began before the profile, span 3 was ended by a thread without samples, and span 4 never ended.
fn with_spans(mut profile: Profile) -> Profile {
    for (id, parent, trace, name, tid, time) in [
        (u64::MAX, 1, u128::MAX - 1, "query \"é\"", 7, 200..300),
        (1, 0, u128::MAX - 1, "GET /", 7, 10..2_000_000),
        (3, 4, 0, "", 8, 500..500),
    ] {
        profile.spans.push(Span {
            id: SpanId(id),
            parent: SpanId(parent),
            trace,
            name: name.into(),
            task: Task {
                pid: Pid(5),
                tid: Tid(tid),
            },
            time: Time(time.start)..Time(time.end),
        });
    }
    let contexts = [[u64::MAX, 0], [0, 0], [1, 3], [0, 4]].map(|ids| ids.map(SpanId));
    for (bin, &[scope, call]) in profile.bins.iter_mut().zip(contexts.iter().cycle()) {
        bin.key.context = profile.contexts.id_of(SpanContext { scope, call });
    }
    profile
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn spans_and_contexts_are_read_as_they_were_written(samples in vec(any_sample(), 1..20)) {
        let weights_by_context = |profile: &Profile| {
            let mut weights = std::collections::BTreeMap::<_, u64>::new();
            for Bin { key, amount } in &profile.bins {
                let SpanContext { scope, call } = profile.contexts.get(key.context);
                *weights.entry((key.time, scope.0, call.0)).or_default() += amount.weight;
            }
            weights
        };
        let profile = with_spans(profile_of(&samples));
        let again = read_quietly(&written(&profile));
        prop_assert_eq!(&again.spans, &profile.spans);
        prop_assert_eq!(weights_by_context(&again), weights_by_context(&profile));
        prop_assert_eq!(contents(&again), contents(&profile));
    }

    #[test]
    fn damage_to_spans_costs_no_other_chunk(samples in vec(any_sample(), 1..5), back in 1..1500usize, byte: u8) {
        let profile = with_spans(profile_of(&samples));
        let chunk = written(&profile);
        let mut damaged = chunk.clone();
        damaged[chunk.len() - back] = byte;
        let both = read_quietly(&[chunk, damaged].concat());
        prop_assert!(both.spans.raw.starts_with(&profile.spans.raw));
    }
}

fn one_sample() -> Profile {
    profile_of(&[MadeUpSample {
        metric: 0,
        thread: 0,
        time: 900,
        weight: 1,
        stack: vec![(0, 1)],
    }])
}

#[test]
fn a_file_without_spans_does_not_declare_them() {
    let mentions_spans = |profile| String::from_utf8_lossy(&written(&profile)).contains("SpanId");
    assert!(!mentions_spans(one_sample()));
    assert!(mentions_spans(with_spans(one_sample())));
}

#[test]
fn a_part_of_the_time_has_only_the_spans_that_it_needs() {
    let ids_written = |has_context: bool| {
        let mut profile = with_spans(one_sample());
        profile.span.start = Time(800);
        if !has_context {
            profile.bins[0].key.context = profile.contexts.id_of(SpanContext::NONE);
        }
        Vec::from_iter(
            read_quietly(&written(&profile))
                .spans
                .iter()
                .map(|span| span.id.0),
        )
    };
    assert_eq!(ids_written(true), [u64::MAX, 1]);
    assert_eq!(ids_written(false), [1]);
}

const WORKER: u64 = 1;
const OTHER_WORKER: u64 = 2;
const CARRIER: u64 = 3;

/// A chunk as async-profiler writes it. A span is its thread, its tag and its ticks. A sample is its
/// type and its fields.
fn foreign_chunk(
    start: Time,
    spans: &[(u64, &str, Range<i64>)],
    samples: &[(&str, &[u64])],
) -> Vec<u8> {
    let mut declarations = written_types::all_with_spans();
    declarations.retain(|declared| !declared.name.starts_with("jitprof."));
    let schema = Schema::new(declarations);
    let mut chunk = ChunkWriter::new(&schema);
    for (name, numbers) in samples {
        chunk.add_event(schema.id_of(name), |fields| fields.numbers(numbers));
    }
    for (tag, (thread, _, ticks)) in (1..).zip(spans) {
        let numbers = [
            ticks.start as u64,
            (ticks.end - ticks.start) as u64,
            *thread,
            tag,
        ];
        chunk.add_event(schema.id_of(SPAN), |fields| fields.numbers(&numbers));
    }
    let write_pools = |out: &mut Encoder| {
        out.numbers(&[3, schema.id_of(THREAD_STATE).0, 1, 0]);
        out.text("STATE_DEFAULT");
        out.numbers(&[schema.id_of(THREAD).0, 3]);
        for (id, name) in (WORKER..).zip(["one", "other", "ForkJoinPool-1-worker-1"]) {
            out.number(id);
            for _ in ["os", "java"] {
                out.text(name);
                out.number(id);
            }
        }
        out.numbers(&[schema.id_of(STRING).0, spans.len() as u64]);
        for (id, (_, tag, _)) in (1..).zip(spans) {
            out.number(id);
            out.text(tag);
        }
    };
    let mut bytes = Vec::new();
    chunk
        .finish(
            start..start + Duration::from_micros(1),
            write_pools,
            &mut bytes,
        )
        .unwrap();
    bytes
}

/// For each sample in the order of time, the names of its spans, innermost first.
fn span_names(profile: &Profile) -> Vec<String> {
    let index = SpanIndex::new(profile);
    let names_of = |bin: &Bin| {
        let spans = index.spans_of(bin.key.context);
        Vec::from_iter(spans.map(|span| &*profile.spans[span].name)).join("<")
    };
    profile.bins.iter().map(names_of).collect()
}

#[test]
fn a_sample_is_in_the_spans_of_its_thread_that_cover_it() {
    let spans = [
        (WORKER, "a", 20..30),
        (WORKER, "b", 30..60),
        (WORKER, "same", 30..60),
        (WORKER, "", 10..90),
    ];
    let samples: [(_, &[u64]); 9] = [
        (EXECUTION_SAMPLE, &[5, WORKER, 0, 0]),
        (EXECUTION_SAMPLE, &[21, WORKER, 0, 0]),
        (EXECUTION_SAMPLE, &[22, OTHER_WORKER, 0, 0]),
        (WALL_CLOCK_SAMPLE, &[25, WORKER, 0, 0, 3, 20]),
        (WALL_CLOCK_SAMPLE, &[35, WORKER, 0, 0, 3, 20]),
        (MONITOR_ENTER, &[40, 20, WORKER, 0, 0, 0, 0]),
        (EXECUTION_SAMPLE, &[70, WORKER, 0, 0]),
        (EXECUTION_SAMPLE, &[91, WORKER, 0, 0]),
        (LIVE_OBJECT, &[99, WORKER, 0, 0, 8, 23]),
    ];
    let profile = read_quietly(&foreign_chunk(Time(0), &spans, &samples));
    let (in_a, in_b, outer) = ("a<[no tag]", "b<same<[no tag]", "[no tag]");
    let expected = ["", in_a, "", outer, in_b, in_b, outer, "", in_a];
    assert_eq!(span_names(&profile), expected);
    assert_eq!(span_names(&read_quietly(&written(&profile))), expected);
}

#[test]
fn a_span_reaches_into_earlier_chunks_of_its_jvm_only() {
    let first = foreign_chunk(Time(0), &[], &[(EXECUTION_SAMPLE, &[50, WORKER, 0, 0])]);
    let with_later_chunk = |start| {
        let later = foreign_chunk(start, &[(WORKER, "long", -5..95)], &[]);
        read_quietly(&[&first[..], &later].concat())
    };
    let same_clock = with_later_chunk(Time(1000));
    assert_eq!(span_names(&same_clock), ["long"]);
    assert_eq!(same_clock.spans.raw[0].time, Time(995)..Time(1095));
    assert_eq!(span_names(&with_later_chunk(Time(60_000_000_000))), [""]);
}

#[test]
fn spans_that_may_have_moved_between_threads_get_no_samples() {
    let spans = [
        (WORKER, "a", 10..30),
        (WORKER, "b", 20..40),
        (CARRIER, "c", 10..40),
        (OTHER_WORKER, "d", 10..40),
    ];
    let samples: [(_, &[u64]); 3] = [
        (EXECUTION_SAMPLE, &[15, WORKER, 0, 0]),
        (EXECUTION_SAMPLE, &[16, CARRIER, 0, 0]),
        (EXECUTION_SAMPLE, &[17, OTHER_WORKER, 0, 0]),
    ];
    let profile = read_quietly(&foreign_chunk(Time(0), &spans, &samples));
    assert_eq!(span_names(&profile), ["", "", "d"]);
    assert!(
        profile
            .warnings
            .iter()
            .any(|warning| warning.starts_with("3 of 4 spans get no samples"))
    );
}

#[test]
fn tags_are_short_single_lines_and_bounded_in_number() {
    let tags = Vec::from_iter((0..10_050).map(|number| format!("{number}\n{}", "x".repeat(300))));
    let spans = Vec::from_iter(
        (0..)
            .zip(&tags)
            .map(|(tick, tag)| (WORKER, &**tag, tick..tick + 1)),
    );
    let profile = read_quietly(&foreign_chunk(
        Time(0),
        &spans,
        &[(EXECUTION_SAMPLE, &[0, WORKER, 0, 0])],
    ));
    let first = &profile.spans.raw[0].name;
    assert!(first.starts_with("0 xx") && first.len() == 240, "{first}");
    let others = profile
        .spans
        .iter()
        .filter(|span| &*span.name == "[other spans]");
    assert_eq!(others.count(), 50);
    assert!(
        profile
            .warnings
            .iter()
            .any(|warning| warning.contains("more than 10000 names"))
    );
}
