use super::*;
use crate::formats::kinds::FrameKind;
use crate::formats::pprof::{NamedFrame, PprofBuilder, PprofSample};
use crate::java::metric::JavaMetric;
use crate::profile::Timing;
use crate::source::Unit;

/// Each column is a name and a unit. Each sample is a frame of its own, with these values.
fn pprof_with(columns: &[(&str, &str)], samples: &[&[i64]]) -> PprofBuilder {
    let mut builder = PprofBuilder::new();
    for (name, unit) in columns {
        builder.add_sample_type(name, unit);
    }
    for (number, values) in samples.iter().enumerate() {
        let location = builder.location(NamedFrame {
            name: &format!("f{number}"),
            file: "",
            line: 0,
            kind: FrameKind::Other,
            module: None,
        });
        builder.add_sample(PprofSample {
            location_id: vec![location],
            value: values.to_vec(),
            label: Vec::new(),
        });
    }
    builder
}

fn read(builder: &PprofBuilder) -> Profile {
    let file = PprofFile::new(parse_pprof(&builder.pprof.encode_to_vec()).unwrap());
    let mut request = ProfileRequest::for_all(&file.metrics, &file.span, Timing::None);
    request.metrics.push(0.into());
    file.profile(&request, Naming::default())
}

fn weights(profile: &Profile) -> Vec<u64> {
    profile.bins.iter().map(|bin| bin.amount.weight).collect()
}

#[test]
fn cpu_time_is_counted_in_periods_and_its_sum_stays() {
    let columns = [("samples", "count"), ("cpu", "nanoseconds")];
    let mut builder = pprof_with(&columns, &[&[2, 25], &[1, 15], &[1, 10]]);
    builder.pprof.period_type = Some(builder.value_type("cpu", "nanoseconds"));
    builder.pprof.period = 10;
    let profile = read(&builder);
    assert_eq!(weights(&profile), [2, 2, 1]);
    assert_eq!(
        profile.metrics.raw[0].interval,
        Some(Duration::from_nanos(10))
    );
}

#[test]
fn a_heap_profile_of_go_has_two_metrics_with_their_counts() {
    let columns = [
        ("alloc_objects", "count"),
        ("alloc_space", "bytes"),
        ("inuse_objects", "count"),
        ("inuse_space", "bytes"),
    ];
    let profile = read(&pprof_with(&columns, &[&[3, 300, 1, 100]]));
    let metrics = profile
        .metrics
        .iter()
        .map(|metric| (metric.java, metric.unit));
    let expected = [JavaMetric::Alloc, JavaMetric::Live].map(|java| (Some(java), Unit::Bytes));
    assert_eq!(Vec::from_iter(metrics), expected);
    let counts = profile.bins.iter().map(|bin| bin.amount.count());
    assert_eq!(
        (weights(&profile), Vec::from_iter(counts)),
        (vec![300, 100], vec![3, 1])
    );
}

#[test]
fn plain_samples_are_of_no_known_event_and_negative_ones_are_told_of() {
    let profile = read(&pprof_with(&[("samples", "count")], &[&[4], &[-2], &[]]));
    assert!(profile.metrics.is_empty());
    assert_eq!(weights(&profile), [4]);
    assert!(
        profile
            .warnings
            .iter()
            .any(|warning| warning.contains("below zero"))
    );
}

#[test]
fn text_is_not_taken_for_a_pprof() {
    for text in ["", "main;work 12\n", "\n\nmain 1\n", "2 3\n"] {
        assert!(parse_pprof(text.as_bytes()).is_err(), "{text:?}");
    }
}
