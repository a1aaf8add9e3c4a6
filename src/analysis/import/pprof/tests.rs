use std::fs::File;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::*;
use crate::formats::pprof::{NamedFrame, PprofBuilder, PprofSample};
use crate::model::profile::Timing;
use crate::model::{FrameKind, JavaMetric, Unit};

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

fn open(bytes: Vec<u8>) -> Result<PprofFile> {
    PprofFile::open(bytes.into(), Budget::for_input(0))
}

fn read(builder: &PprofBuilder) -> Profile {
    let file = open(builder.pprof.encode_to_vec()).unwrap();
    let mut request = ProfileRequest::for_all(&file.metrics, &file.span, Timing::None);
    request.metrics.push(0.into());
    file.profile(&request, Naming::default()).unwrap()
}

fn weights(profile: &Profile) -> Vec<u64> {
    profile.bins.iter().map(|bin| bin.amount.weight).collect()
}

/// The arguments are in microseconds.
fn cpu_pprof(period: u64, values: &[i64]) -> PprofBuilder {
    let samples: Vec<_> = values.chunks(1).collect();
    let mut builder = pprof_with(&[("cpu", "microseconds")], &samples);
    builder.pprof.period_type = Some(builder.value_type("cpu", "microseconds"));
    builder.pprof.period = period;
    builder
}

/// The weights, their unit and the interval that such a pprof gets.
fn cpu_profile(period: u64, values: &[i64]) -> (Vec<u64>, Unit, Option<Duration>) {
    let profile = read(&cpu_pprof(period, values));
    let metric = &profile.metrics.raw[0];
    (weights(&profile), metric.unit, metric.interval)
}

#[test]
fn cpu_time_is_counted_in_periods_only_where_that_is_exact() {
    assert_eq!(
        cpu_profile(10, &[30, 10]),
        (vec![3, 1], Unit::Samples, Some(Duration::from_micros(10)))
    );
    assert_eq!(
        cpu_profile(10, &[20, 15, 3]),
        (vec![20, 15, 3], Unit::Microseconds, None)
    );
}

#[test]
fn the_period_that_pyroscope_states_is_no_interval() {
    for values in [[600_000, 30_000], [2_000_000, 1_000_000]] {
        assert_eq!(
            cpu_profile(1_000_000, &values),
            (
                values.map(i64::cast_unsigned).into(),
                Unit::Microseconds,
                None
            )
        );
    }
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
        assert!(open(text.into()).is_err(), "{text:?}");
    }
}

/// Each file is a minute later than the one before, and has its event in its name.
fn folder_of(files: &[(&str, PprofBuilder)]) -> (tempfile::TempDir, WatchFolder) {
    let folder = tempfile::tempdir().unwrap();
    for (minute, (event, builder)) in files.iter().enumerate() {
        let name = format!("2026-01-01T00-0{minute}-00.000Z_shop_7_{event}.pb.gz");
        let file = File::create(folder.path().join(name)).unwrap();
        let mut encoder = GzEncoder::new(file, Compression::fast());
        encoder.write_all(&builder.pprof.encode_to_vec()).unwrap();
    }
    let names = WatchFolder::names_in(folder.path()).unwrap();
    let opened = WatchFolder::open(folder.path(), names, None).unwrap();
    (folder, opened)
}

#[test]
fn a_folder_with_two_rates_keeps_the_time_of_each_stack() {
    let (_files, folder) = folder_of(&[
        ("cpu", cpu_pprof(1000, &[3000, 1000])),
        ("cpu", cpu_pprof(10_000, &[10_000])),
    ]);
    let all_time = Time::ORIGIN..Time(u64::MAX);
    let request = ProfileRequest::for_all(&folder.metrics, &all_time, Timing::None);
    let profile = folder.profile(&request, Naming::default()).unwrap();
    assert_eq!(weights(&profile), [13_000, 1000]);
    assert_eq!(profile.metrics.raw[0].unit, Unit::Microseconds);
}

#[test]
fn a_folder_offers_only_the_events_of_which_it_has_samples() {
    let (alloc, lock) = ([("alloc_space", "bytes")], [("delay", "nanoseconds")]);
    let (_files, folder) = folder_of(&[
        ("alloc", pprof_with(&alloc, &[&[64]])),
        ("alloc", pprof_with(&alloc, &[])),
        ("lock", pprof_with(&lock, &[])),
    ]);
    let metrics = folder
        .metrics
        .iter()
        .map(|metric| (&*metric.name, metric.has_samples));
    assert_eq!(Vec::from_iter(metrics), [("alloc", true), ("lock", false)]);
}
