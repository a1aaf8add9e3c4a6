//! The stream with its real sinks, on samples whose true answer is known.

mod exits;
mod running_jvm;
mod script;

use proptest::prelude::*;
use script::{Progress, Script, ScriptFiles};

use super::Stream;
use crate::analysis::aggregate::{Outcome, ProfileRequest, ProfileSink};
use crate::analysis::codemap::{CodeSource, FinishedDumps, SearchPaths};
use crate::analysis::symbols::{KernelNamer, Naming, Symbols};
use crate::base::{Address, Time};
use crate::dev::fakes;
use crate::dev::testing::seeded;
use crate::jitdump::Function;
use crate::model::profile::{NodeId, Profile, Timing};
use crate::model::{Batch, Change, OwnedSample, Sample, SourceInfo, Unit};
use crate::output::report::{Format, NameDetails, ShownProfile, View};

fn named(mut stream: Stream<ProfileSink, impl CodeSource>, info: &SourceInfo) -> Outcome {
    stream.finish().unwrap();
    let request = ProfileRequest {
        wants_code: true,
        ..ProfileRequest::for_all(&info.metrics, &info.span, Timing::Exact)
    };
    let naming = Naming {
        inlines: true,
        ..Naming::default()
    };
    let symbols = Symbols::new(naming, KernelNamer::default(), info);
    stream.sink.into_profile(stream.map, info, request, symbols)
}

/// As `report` makes it, when the files are complete.
fn reported(info: &SourceInfo, batch: Batch) -> Outcome {
    let paths = SearchPaths::default();
    let dumps = FinishedDumps::new(info, &paths).unwrap();
    let mut stream = Stream::new(
        info,
        &paths,
        dumps,
        ProfileSink::open_ended(info, Timing::Exact),
    );
    let changes = Batch {
        changes: batch.changes,
        complete_until: Time::NEVER,
        ..Batch::default()
    };
    stream.run_round(changes).unwrap();
    for sample in &batch.samples {
        stream.add_sample(&sample.sample()).unwrap();
    }
    named(stream, info)
}

/// Each bin's time and its frames, outermost first.
fn stacks_by_time(profile: &Profile) -> Vec<(Time, String)> {
    let name_at = |node: NodeId| {
        let frame = profile.stacks.nodes()[node].item;
        &*profile.frames.symbol_of(frame).name
    };
    let mut stacks = Vec::new();
    for bin in &profile.bins {
        let mut names: Vec<_> = profile
            .stacks
            .ancestry(bin.key.stack)
            .map(name_at)
            .collect();
        names.reverse();
        stacks.push((bin.key.time, names.join(";")));
    }
    stacks
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn each_sample_has_the_code_that_its_dump_had_then(seed: u64) {
        let script = Script::new(seed, 3000);
        let truth = script.samples.iter().map(|sample| (sample.time, sample.truth.clone()));
        let truth: Vec<_> = truth.collect();
        let mut files = ScriptFiles::new(&script);
        let whole = reported(&fakes::info(), files.advance_to(script.end())).profile;
        prop_assert_eq!(&stacks_by_time(&whole), &truth);

        }
}

#[test]
fn code_whose_records_a_kill_has_lost_never_gets_an_older_name() {
    let script = Script::new(1, 3000);
    // The kill comes 10 ms after the last write.
    let written = script.watermarks[40];
    let end = Progress {
        samples: script.watermarks[42].samples,
        ..written
    };
    let mut files = ScriptFiles::new(&script);
    let mut batch = files.advance_to(end);
    let killed_at = script.samples[end.samples - 1].time.next();
    batch.changes.push((killed_at, Change::Exit(fakes::TASK)));
    let stacks = stacks_by_time(&reported(&fakes::info(), batch).profile);
    assert_eq!(stacks.len(), end.samples);

    let (before, after) = stacks.split_at(written.samples);
    for ((_, stack), sample) in before.iter().zip(&script.samples) {
        assert_eq!(*stack, sample.truth);
    }
    for (_, stack) in after {
        assert_eq!(stack, "[unknown code]");
    }
}

#[test]
fn the_compiled_versions_of_a_method_are_told_apart() {
    let script = Script::new(1, 1000);
    let mut files = ScriptFiles::new(&script);
    let outcome = reported(&fakes::info(), files.advance_to(script.end()));
    let summary = outcome.code.unwrap().0.summary(None).unwrap();
    let method = summary
        .methods
        .iter()
        .find(|method| method.name == "C.m1()")
        .unwrap();
    let sampled = method
        .compilations
        .iter()
        .filter(|compilation| compilation.samples > 0);
    assert!(sampled.count() > 10);
}

fn collapsed(profile: Profile, metric: usize) -> String {
    let shown = ShownProfile::new(profile, metric.into());
    let mut text = Vec::new();
    let view = View::new("", vec![shown], NameDetails::default());
    Format::Collapsed.write(&view, 0, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn a_profile_holds_several_metrics_with_absolute_times() {
    let mut info = fakes::info();
    info.metrics.push(fakes::metric("cycles", Unit::Counts));
    let weighted = Sample {
        metric: 1.into(),
        weight: 700,
        ..fakes::sample_at(Time(2000))
    };
    let batch = Batch {
        samples: [fakes::sample_at(Time(1000)), weighted]
            .iter()
            .map(OwnedSample::new)
            .collect(),
        ..Batch::default()
    };
    let profile = reported(&info, batch).profile;
    let unit_and_time =
        |bin: &crate::model::profile::Bin| (profile.metrics[bin.key.metric].unit, bin.key.time);
    let bins: Vec<_> = profile.bins.iter().map(unit_and_time).collect();
    assert_eq!(
        bins,
        [(Unit::Samples, Time(1000)), (Unit::Counts, Time(2000))]
    );
    assert_eq!(collapsed(profile, 1), "[unknown] 700\n");
}

#[test]
fn functions_of_one_name_in_two_libraries_stay_apart() {
    let folder = tempfile::tempdir().unwrap();
    let mut batch = Batch::default();
    for (start, library, own_function) in [
        (0x1000_0000, "liba.so", "only_a"),
        (0x2000_0000, "libb.so", "only_b"),
    ] {
        let path = folder.path().join(library);
        let functions = ["init", own_function].map(|name| Function::new(name, 1, &[0; 16]));
        let offsets = fakes::write_library(&path, &functions);
        let change = fakes::map_region(start, Some(&path));
        batch.changes.push((Time::ORIGIN, change));
        for offset in offsets {
            let user_ip = Some(Address(start + offset));
            batch.samples.push(OwnedSample::new(&Sample {
                user_ip,
                ..fakes::sample_at(Time(1))
            }));
        }
    }
    let profile = reported(&fakes::info(), batch).profile;
    assert_eq!(
        collapsed(profile, 0),
        "init [liba.so] 1\ninit [libb.so] 1\nonly_a 1\nonly_b 1\n"
    );
}
