//! The pipeline as a whole, on sources whose true answer is known.

mod script;

use proptest::prelude::*;
use script::{Performance, Playhead, Script};

use super::*;
use crate::analysis::symbols::{KernelNamer, Naming};
use crate::base::Address;
use crate::dev::fakes;
use crate::dev::testing::seeded;
use crate::jitdump::Function;
use crate::model::profile::NodeId;
use crate::model::{MarkerKind, Unit};
use crate::output::report::{Exhibit, Format, Labels, View};

fn outcome_of(source: &mut dyn Source, timing: Timing, wants_code: bool) -> Outcome {
    let facts = source.facts();
    let request = ProfileRequest {
        wants_code,
        ..ProfileRequest::for_all(&facts.metrics, &facts.span, timing)
    };
    let naming = Naming {
        inlines: true,
        ..Naming::default()
    };
    make_profile(
        source,
        request,
        Symbols::new(naming, KernelNamer::default()),
    )
    .unwrap()
}

fn profile_of(source: &mut dyn Source, timing: Timing) -> Profile {
    outcome_of(source, timing, false).profile
}

/// Each sample's time and its frames, outermost first.
fn stacks_by_time(source: &mut dyn Source) -> Vec<(Time, String)> {
    let profile = profile_of(source, Timing::Exact);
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

/// Steps through the script in pieces of these sizes, over and over.
fn steps_of(script: &Script, pieces: &[Playhead]) -> Vec<Playhead> {
    let end = script.end();
    let mut at = script.watermarks[0];
    let mut steps = vec![at];
    for piece in pieces.iter().cycle() {
        at = Playhead {
            dump: end.dump.min(at.dump + piece.dump),
            meta: end.meta.min(at.meta + piece.meta),
            samples: end.samples.min(at.samples + piece.samples),
        };
        steps.push(at);
        if at.dump == end.dump && at.meta == end.meta && at.samples == end.samples {
            break;
        }
    }
    steps
}

fn any_piece() -> impl Strategy<Value = Playhead> {
    let size = || prop_oneof![1..8_usize, 1..200_usize, 1..20_000_usize];
    (size(), size(), size()).prop_map(|(dump, meta, samples)| Playhead {
        dump,
        meta,
        samples,
    })
}

proptest! {
    #![proptest_config(seeded(32))]

    /// The script is long enough for the map to retire code meanwhile.
    #[test]
    fn pieces_of_any_size_give_the_profile_of_the_whole(
        seed: u64,
        pieces in prop::collection::vec(any_piece(), 1..6),
    ) {
        let script = Script::new(seed, 3000);
        let truth = script.samples.iter().map(|sample| (sample.time, sample.truth.clone()));
        let whole = stacks_by_time(&mut Performance::whole(&script));
        prop_assert_eq!(&whole, &truth.collect::<Vec<_>>());

        let mut live = Performance::live(&script, steps_of(&script, &pieces));
        prop_assert_eq!(stacks_by_time(&mut live), whole);
    }
}

#[test]
fn code_whose_records_a_kill_has_lost_never_gets_an_older_name() {
    let script = Script::new(1, 3000);
    // The kill comes 10 ms after the last write.
    let written = script.watermarks[40];
    let end = Playhead {
        samples: script.watermarks[42].samples,
        ..written
    };
    let stacks = stacks_by_time(&mut Performance::killed(&script, end));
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
fn memory_stays_flat_while_code_comes_and_goes() {
    let peak_heap = |ticks| {
        let script = Script::new(1, ticks);
        let mut live = Performance::live(&script, script.watermarks.clone());
        let heap = allocation_counter::measure(|| {
            let profile = profile_of(&mut live, Timing::None);
            let samples: u64 = profile.bins.iter().map(|bin| bin.amount.samples).sum();
            assert_eq!(samples, script.samples.len() as u64);
        });
        heap.bytes_max
    };
    let short = peak_heap(20_000);
    let long = peak_heap(200_000);
    assert!(
        long <= short + short / 10,
        "{short} bytes, and {long} at ten times the length"
    );
}

#[test]
fn the_compiled_versions_of_a_method_are_told_apart() {
    let script = Script::new(1, 1000);
    let outcome = outcome_of(&mut Performance::whole(&script), Timing::None, true);
    let account = outcome.code.unwrap().account().unwrap();
    let method = account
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

/// A source of events that are all there beforehand.
struct Replay {
    facts: Facts,
    events: Vec<Event<'static>>,
}

impl Source for Replay {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn run(&mut self, receive: &mut dyn FnMut(Event)) -> Result<()> {
        for event in self.events.drain(..) {
            receive(event);
        }
        Ok(())
    }
}

fn collapsed(profile: Profile, metric: usize) -> String {
    let exhibit = Exhibit::new(profile, metric.into());
    let mut text = Vec::new();
    let view = View::new("", vec![exhibit], Labels::default());
    Format::Collapsed.write(&view, 0, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn a_profile_holds_several_metrics_with_markers_and_absolute_times() {
    let mut facts = fakes::facts();
    facts.metrics.push(fakes::metric("cycles", Unit::Counts));
    let marker = Marker {
        span: Time(5)..Time(6),
        kind: MarkerKind::SamplerLost(3),
    };
    let weighted = Sample {
        metric: 1.into(),
        weight: 700,
        ..fakes::sample_at(Time(2000))
    };
    let events = vec![
        Event::Marker(marker.clone()),
        Event::Sample(fakes::sample_at(Time(1000))),
        Event::Sample(weighted),
    ];
    let profile = profile_of(&mut Replay { facts, events }, Timing::Exact);

    let unit_and_time =
        |bin: &crate::model::profile::Bin| (profile.metrics[bin.key.metric].unit, bin.key.time);
    let bins: Vec<_> = profile.bins.iter().map(unit_and_time).collect();
    assert_eq!(
        bins,
        [(Unit::Samples, Time(1000)), (Unit::Counts, Time(2000))]
    );
    assert_eq!(profile.markers, [marker]);
    assert_eq!(collapsed(profile, 1), "[unknown] 700\n");
}

#[test]
fn functions_of_one_name_in_two_libraries_stay_apart() {
    let folder = tempfile::tempdir().unwrap();
    let mut events = Vec::new();
    for (start, library, own_function) in [
        (0x1000_0000, "liba.so", "only_a"),
        (0x2000_0000, "libb.so", "only_b"),
    ] {
        let path = folder.path().join(library);
        let functions = ["init", own_function].map(|name| Function::new(name, 1, &[0; 16]));
        let offsets = fakes::write_library(&path, &functions);
        let change = fakes::map_region(start, Some(&path));
        events.push(Event::Change {
            time: Time::ORIGIN,
            change,
        });
        for offset in offsets {
            let user_ip = Some(Address(start + offset));
            events.push(Event::Sample(Sample {
                user_ip,
                ..fakes::sample_at(Time(1))
            }));
        }
    }
    let profile = profile_of(
        &mut Replay {
            facts: fakes::facts(),
            events,
        },
        Timing::None,
    );
    assert_eq!(
        collapsed(profile, 0),
        "init [liba.so] 1\ninit [libb.so] 1\nonly_a 1\nonly_b 1\n"
    );
}
