//! The order in which a recording's samples come out.

use perf_event_open_sys::bindings::{PERF_RECORD_SAMPLE, PERF_SAMPLE_TIME};
use proptest::prelude::*;

use super::*;
use crate::dev::testing::seeded;
use crate::formats::perfdata::Features;
use crate::formats::perfdata::tests::{events, file_with, record, words};

fn sample_records(times: &[u64]) -> Vec<u8> {
    times
        .iter()
        .flat_map(|&time| record(PERF_RECORD_SAMPLE, &words(&[time])))
        .collect()
}

/// Writes a folder as `perf record --threads` does, with samples at these times in its files, and
/// gives the times that come out. It asserts that no sample is earlier than the progress before it.
fn times_that_come_out(files: &[Vec<u64>]) -> Vec<u64> {
    let folder = tempfile::tempdir().unwrap();
    let main = sample_records(&files[0]);
    let main = file_with(&events(PERF_SAMPLE_TIME, 0), &main, Features::default());
    std::fs::write(folder.path().join("data"), main).unwrap();
    for (number, times) in files[1..].iter().enumerate() {
        let path = folder.path().join(format!("data.{number}"));
        std::fs::write(path, sample_records(times)).unwrap();
    }

    let recording = Recording::open_folder(folder.path()).unwrap();
    let mut source = PerfFile::open(&recording, &mut Warnings::default()).unwrap();
    let mut times = Vec::new();
    let mut progress = Time::ORIGIN;
    let mut receive = |event: Event| match event {
        Event::Sample(sample) => {
            assert!(sample.time >= progress);
            times.push(sample.time.0);
        }
        Event::Progress(time) => progress = time,
        Event::Change { .. } | Event::Marker(_) => panic!("the files hold only samples"),
    };
    source.run(&mut receive).unwrap();
    times
}

/// Times that mostly ascend, with some that are far too early.
fn roughly_ascending() -> impl Strategy<Value = Vec<u64>> {
    let lateness = prop_oneof![20 => 0..10u64, 1 => 0..400u64];
    prop::collection::vec(lateness, 0..400).prop_map(|lateness| {
        (400..)
            .zip(lateness)
            .map(|(due, late)| due - late)
            .collect()
    })
}

proptest! {
    #![proptest_config(seeded(50))]

    #[test]
    fn samples_come_out_in_time_order(files in prop::collection::vec(roughly_ascending(), 1..4)) {
        let mut expected = files.concat();
        expected.sort_unstable();
        prop_assert_eq!(times_that_come_out(&files), expected);
    }
}
