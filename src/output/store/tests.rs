use std::io::Read;
use std::sync::Arc;

use flate2::read::GzDecoder;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;

use super::spans::{MOST_SAMPLED_SPANS, PeriodSpans};
use super::*;
use crate::base::Time;
use crate::base::text::hex;
use crate::formats::pprof::{Label, Pprof, PprofSample};
use crate::model::profile::{Amount, Filter, Observation, Profile, ProfileBuilder, Span, Timing};
use crate::model::{
    EVENTS, FrameKind, FrameTable, JavaMetric, Metric, MetricId, Reach, SpanContext, SpanId, Task,
    Thread, Unit,
};
use crate::output::pprof::Column;

/// It ends in second 10.
fn span(id: u64, parent: u64, trace: u128, name: &str) -> Span {
    Span {
        id: SpanId(id),
        parent: SpanId(parent),
        trace,
        name: name.into(),
        task: Task::default(),
        time: Time::ORIGIN..second(10),
    }
}

fn second(number: u64) -> Time {
    Time::ORIGIN + Duration::from_secs(number)
}

fn context([scope, call]: [u64; 2]) -> SpanContext {
    SpanContext {
        scope: SpanId(scope),
        call: SpanId(call),
    }
}

/// It has a sample in each context, and all have one stack.
fn period_of(spans: Vec<Span>, contexts: impl IntoIterator<Item = [u64; 2]>) -> Period {
    let metrics = vec![Metric::named("cpu", Unit::Samples, Reach::UserSpace)].into();
    let mut builder = ProfileBuilder::new(
        metrics,
        Time::ORIGIN..second(10),
        Filter::default(),
        Timing::None,
    );
    let (thread, mut table) = (builder.add_thread(Thread::default()), FrameTable::default());
    let stack = [table.add_plain_frame("work", FrameKind::C2)];
    for ids in contexts {
        let observation = Observation {
            metric: 0.into(),
            thread,
            time: Time::ORIGIN,
            spans: context(ids),
            amount: Amount {
                samples: 1,
                weight: 1,
                thousandths: 0,
            },
        };
        builder.add(observation, &table, &stack);
    }
    Period {
        labels: Arc::new(JvmLabels::empty(Pid(1))),
        date: Duration::ZERO,
        length: Duration::from_secs(10),
        events: Vec::new(),
        profile: Profile {
            spans: spans.into(),
            ..builder.finish()
        },
    }
}

/// A request with a child, two traced calls, a child whose parent has not ended, and a span that has not.
fn mixed_period() -> Period {
    let spans = vec![
        span(2, 0xa1, 0xb1, "query"),
        span(0xa1, 0, 0xb1, "GET /"),
        span(3, 0, 0, "Shop.buy"),
        span(4, 0, 0, "Shop.buy"),
        span(5, 6, 0xb2, "query"),
    ];
    period_of(
        spans,
        [[0xa1, 0], [2, 3], [0, 3], [0, 4], [5, 0], [7, 4], [0, 0]],
    )
}

fn unpacked_bodies(period: &Period, encode: Encoder) -> Vec<Vec<u8>> {
    let series = Series {
        period,
        event: EVENTS.iter().find(|event| event.name == "cpu").unwrap(),
        metric: 0.into(),
        span_labels: &spans::labels_of(period, |_| {}),
    };
    let unpack = |body: Vec<u8>| {
        let mut bytes = Vec::new();
        GzDecoder::new(&body[..]).read_to_end(&mut bytes).unwrap();
        bytes
    };
    encode(series).into_iter().map(unpack).collect()
}

/// The count and the labels of each sample in a folder's file.
fn folder_samples(period: &Period) -> Vec<String> {
    let pprof = Pprof::decode(&*unpacked_bodies(period, folder::encode)[0]).unwrap();
    let string = |position| String::from_utf8_lossy(&pprof.string_table[position as usize]);
    let spell = |label: &Label| format!(" {}={}", string(label.key), string(label.str));
    let describe = |sample: &PprofSample| {
        format!(
            "{}{}",
            sample.value[0],
            String::from_iter(sample.label.iter().map(spell))
        )
    };
    pprof.sample.iter().map(describe).collect()
}

#[test]
fn labels_are_those_of_the_local_root_or_none() {
    assert_eq!(
        folder_samples(&mixed_period()),
        [
            "2 span_name=GET / span_id=00000000000000a1 trace_id=000000000000000000000000000000b1",
            "2 span_name=Shop.buy",
            "1 trace_id=000000000000000000000000000000b2",
            "2",
        ]
    );
}

#[test]
fn otlp_has_links_and_names() {
    let body = &unpacked_bodies(&mixed_period(), otlp::encode)[0];
    let request = ExportProfilesServiceRequest::decode(&body[..]).unwrap();
    let dictionary = request.dictionary.unwrap();
    let mut samples = Vec::new();
    for sample in &request.resource_profiles[0].scope_profiles[0].profiles[0].samples {
        let link = &dictionary.link_table[sample.link_index as usize];
        let mut text = format!(
            "{} {} {}",
            sample.values[0],
            hex(&link.trace_id),
            hex(&link.span_id)
        );
        for &index in &sample.attribute_indices {
            let attribute = dictionary.attribute_table[index as usize].clone();
            assert_eq!(
                dictionary.string_table[attribute.key_strindex as usize],
                "span_name"
            );
            if let Some(Value::StringValue(name)) = attribute.value.unwrap().value {
                text += &format!(" {name}");
            }
        }
        samples.push(text);
    }
    let no_link = format!("{:032} {:016}", 0, 0);
    assert_eq!(
        samples,
        [
            format!("2 {no_link}"),
            format!("1 {no_link}"),
            format!("2 {:032x} {:016x} GET /", 0xb1, 0xa1),
            format!("2 {no_link} Shop.buy"),
        ]
    );
    assert_eq!(
        (dictionary.stack_table.len(), dictionary.link_table.len()),
        (2, 2)
    );
}

#[test]
fn many_ids_make_more_parts_and_lose_no_sample() {
    let spans = (1..=20_000)
        .map(|id| span(id, 0, id.into(), "GET /"))
        .collect();
    let period = period_of(spans, (1..=20_000).map(|id| [id, 0]));
    let counts = Vec::from_iter(unpacked_bodies(&period, otlp::encode).iter().map(|body| {
        let request = ExportProfilesServiceRequest::decode(&body[..]).unwrap();
        let samples = &request.resource_profiles[0].scope_profiles[0].profiles[0].samples;
        assert_eq!(
            request.dictionary.unwrap().link_table.len(),
            1 + samples.len()
        );
        samples.len()
    }));
    assert!(counts.iter().all(|&count| count <= 16_000), "{counts:?}");
    assert_eq!(counts.iter().sum::<usize>(), 20_000);
}

#[test]
fn a_jvm_has_a_hundred_names_over_all_its_periods() {
    let period_with = |ids: std::ops::Range<u64>| {
        let spans = ids.clone().map(|id| span(id, 0, 0, &id.to_string()));
        period_of(spans.collect(), ids.map(|id| [0, id]))
    };
    let first = period_with(1..100);
    assert_eq!(folder_samples(&first).len(), 99);
    let next = Period {
        labels: first.labels,
        ..period_with(99..200)
    };
    assert_eq!(
        folder_samples(&next),
        [
            "1 span_name=99",
            "1 span_name=100",
            "99 span_name=[other spans]"
        ]
    );
}

#[test]
fn a_period_holds_only_recent_spans_and_those_of_its_samples() {
    let ids = |spans: &PeriodSpans| Vec::from_iter(spans.ended.iter().map(|span| span.id.0));
    let mut spans = PeriodSpans::default();
    for (id, parent) in [(1, 2), (2, 1), (3, 2), (4, 0)] {
        spans.add(span(id, parent, 0, "old"));
    }
    spans.add(Span {
        time: second(1)..second(21),
        ..span(5, 0, 0, "recent")
    });
    spans.admit(context([1, 4]));
    spans.forget_unsampled(second(10));
    assert_eq!(ids(&spans), [1, 2, 3, 4, 5]);
    spans.forget_unsampled(second(20));
    assert_eq!(ids(&spans), [1, 2, 5]);
    assert_eq!(ids(&spans.for_period_from(second(20))), [5]);
}

#[test]
fn past_the_limit_only_known_spans_keep_their_samples_apart() {
    let mut spans = PeriodSpans::default();
    for id in 1..=MOST_SAMPLED_SPANS as u64 {
        spans.admit(context([0, id]));
    }
    assert_ne!(spans.admit(context([0, 1])), SpanContext::NONE);
    assert!(!spans.is_incomplete);
    assert_eq!(spans.admit(context([0, u64::MAX])), SpanContext::NONE);
    assert!(spans.is_incomplete);
}

#[test]
fn a_user_cannot_set_a_samples_label() {
    for label in ["span_id=1", "span.name=a", "trace_id=1"] {
        assert!(label.parse::<UserLabel>().is_err(), "{label}");
    }
}

/// Pyroscope has both under the name `memory`, so only their types keep their series apart.
#[test]
fn java_and_native_allocations_have_types_of_their_own() {
    let mut period = period_of(Vec::new(), [[0, 0]]);
    period.profile.metrics[MetricId::from(0)].unit = Unit::Bytes;
    let types_of = |java: JavaMetric| {
        let series = Series {
            period: &period,
            event: java.event(),
            metric: 0.into(),
            span_labels: &spans::labels_of(&period, |_| {}),
        };
        let columns = Column::for_store(series.store_types().values, series.metric());
        let spell = |pprof: Pprof| {
            let types = pprof.sample_type.iter().chain(&pprof.period_type);
            let strings = types.map(|kind| &pprof.string_table[kind.r#type as usize]);
            Vec::from_iter(strings.map(|text| String::from_utf8_lossy(text))).join(":")
        };
        parts::encode_parts(series, &columns, spell).concat()
    };
    let java = "alloc_in_new_tlab_objects:alloc_in_new_tlab_bytes:space";
    assert_eq!(types_of(JavaMetric::Alloc), java);
    assert_eq!(
        types_of(JavaMetric::NativeMemory),
        "malloc_objects:malloc_bytes:"
    );
}
