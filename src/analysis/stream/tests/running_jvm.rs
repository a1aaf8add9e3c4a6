//! Reading a JVM that frees its code and compiles other code in its place, however late the rounds are.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{collapsed, named, reported, stacks_by_time};
use crate::analysis::aggregate::ProfileSink;
use crate::analysis::codemap::{DumpPlace, FakeSource, SearchPaths};
use crate::analysis::stream::{Sink, Stream};
use crate::analysis::symbols::KernelNamer;
use crate::base::{Address, Time};
use crate::capture::attach::NamedJvm;
use crate::dev::fakes::{self, TASK};
use crate::dev::testing::seeded;
use crate::jitdump::file_name::dump_name;
use crate::model::profile::Timing;
use crate::model::{Batch, Chain, Change, OwnedSample, Sample};
use crate::output::store::{JvmLabels, Periods};
use crate::reader::fake_jvm::{BASE, CODE_SIZE, FakeJvm, INLINED_FROM, PLACES};
use crate::sys::clock;

const UNNAMED: &str = "[unknown code]";
/// Names come round again, so that a profile stops growing.
const NAMES: usize = 7;

/// A fake JVM at work, and what is true of its samples.
struct Run {
    jvm: FakeJvm,
    random: TestRng,
    /// The names of the outer and of the inlined method in each place.
    places: [Option<[String; 2]>; PLACES],
    compilations: usize,
    unsent: Vec<OwnedSample>,
}

struct TrueSample {
    time: Time,
    address: Address,
    stack: String,
}

impl Run {
    fn new(seed: u64) -> Self {
        Self {
            jvm: FakeJvm::default(),
            random: TestRng::from_seed(
                RngAlgorithm::ChaCha,
                [seed.to_le_bytes(); 4].as_flattened(),
            ),
            places: [const { None }; PLACES],
            compilations: 0,
            unsent: Vec::new(),
        }
    }

    /// A stream that has had its first round.
    fn stream<S: Sink>(&self, place: Option<DumpPlace>, sink: S) -> Stream<S, FakeSource> {
        let source = FakeSource::new(TASK.pid, self.jvm.clone(), place);
        let mut stream = Stream::new(&fakes::info(), &SearchPaths::default(), source, sink);
        let changes = vec![(Time::ORIGIN, fakes::map_region(BASE as u64, None))];
        stream
            .run_round(Batch {
                changes,
                ..Batch::default()
            })
            .unwrap();
        stream
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random.next_u32() as usize % limit
    }

    /// Collects, compiles or samples.
    fn step(&mut self) -> Option<TrueSample> {
        let place = self.below(PLACES);
        if self.below(20) == 0 {
            let freed = [place, self.below(PLACES), self.below(PLACES)];
            self.jvm.collect(freed.into_iter());
            freed
                .into_iter()
                .for_each(|place| self.places[place] = None);
            return None;
        }
        let offset = self.below(CODE_SIZE);
        let Some([outer, inlined]) = &self.places[place] else {
            self.compilations += 1;
            let names =
                ["outer", "inlined"].map(|role| format!("{role}{}", self.compilations % NAMES));
            self.jvm
                .compile(place, self.compilations, &names[0], &names[1]);
            self.places[place] = Some(names);
            return None;
        };
        let mut stack = format!("[unknown caller];C.{outer}()");
        if offset >= INLINED_FROM {
            stack += &format!(";C.{inlined}()");
        }
        let sample = TrueSample {
            time: clock::now(),
            address: FakeJvm::code_at(place) + offset as u64,
            stack,
        };
        self.unsent.push(sample.as_taken());
        Some(sample)
    }

    fn batch(&mut self) -> Batch {
        // A sampler's buffers are not in time order.
        Batch {
            samples: self.unsent.drain(..).rev().collect(),
            complete_until: clock::now(),
            ..Batch::default()
        }
    }
}

impl TrueSample {
    fn as_taken(&self) -> OwnedSample {
        OwnedSample::new(&Sample {
            user_chain: Chain(&self.address.0.to_le_bytes()),
            ..fakes::sample_at(self.time)
        })
    }
}

/// Records with a round after every so many steps. Returns the true stack of each sample, and what the
/// recording has for it, which a later report must have too.
fn record(seed: u64, steps_per_round: usize) -> Vec<(String, String)> {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Run::new(seed);
    let sink = ProfileSink::open_ended(&fakes::info(), Timing::Exact);
    let mut stream = run.stream(Some(DumpPlace::In(folder.path().to_owned())), sink);
    let mut samples = Vec::new();
    for step in 1..=1200 {
        samples.extend(run.step());
        if step % steps_per_round == 0 || step == 1200 {
            stream.run_round(run.batch()).unwrap();
        }
    }
    let recorded = stacks_by_time(&named(stream, &fakes::info()).profile);

    let path = folder.path().join(dump_name(TASK.pid));
    let changes = [
        fakes::map_region(BASE as u64, None),
        Change::Dump {
            pid: TASK.pid,
            path,
        },
    ];
    let again = Batch {
        changes: changes.map(|change| (Time::ORIGIN, change)).into(),
        samples: samples.iter().map(TrueSample::as_taken).collect(),
        ..Batch::default()
    };
    assert_eq!(
        stacks_by_time(&reported(&fakes::info(), again).profile),
        recorded
    );
    assert_eq!(recorded.len(), samples.len());
    samples
        .into_iter()
        .zip(recorded)
        .map(|(sample, (_, stack))| (sample.stack, stack))
        .collect()
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn a_name_is_true_or_a_gap_however_late_the_rounds_are(seed: u64, steps_per_round in 2..400_usize) {
        for (truth, stack) in record(seed, steps_per_round) {
            prop_assert!(stack == truth || stack == UNNAMED, "{stack} for {truth}");
        }
    }

    #[test]
    fn prompt_rounds_name_every_sample(seed: u64) {
        for (truth, stack) in record(seed, 1) {
            prop_assert_eq!(stack, truth);
        }
    }
}

#[test]
fn late_rounds_name_the_code_that_has_stayed_and_not_all_of_the_rest() {
    let stacks = record(1, 30);
    let unnamed = stacks.iter().filter(|(_, stack)| stack == UNNAMED).count();
    assert!(
        (1..stacks.len() / 2).contains(&unnamed),
        "{unnamed} of {}",
        stacks.len()
    );
}

#[test]
fn a_watchs_memory_stays_flat_while_code_comes_and_goes() {
    let peak_heap = |steps| {
        let heap = allocation_counter::measure(|| {
            let mut run = Run::new(1);
            let mut periods = Periods::new(
                &fakes::info(),
                Duration::from_secs(3600),
                KernelNamer::default(),
            );
            let jvm = NamedJvm {
                pid: TASK.pid,
                main: "C".to_owned(),
            };
            periods.add_jvm(JvmLabels::of(&jvm, &[]).into(), Vec::new());
            let mut stream = run.stream(None, periods);
            for step in 0..steps {
                run.step();
                if step % 20 == 0 {
                    let limit = stream.run_round(run.batch()).unwrap();
                    stream.retire_code(limit);
                }
            }
            stream.finish().unwrap();
            stream.sink.remove_jvm(jvm.pid);
            let stacks = collapsed(stream.sink.finished.remove(0).profile, 0);
            assert_eq!(stacks.lines().count(), 2 * NAMES + 1, "{stacks}");
        });
        heap.bytes_max
    };
    let (short, long) = (peak_heap(10_000), peak_heap(100_000));
    assert!(
        long <= short + short / 10,
        "{short} bytes, and {long} at ten times the length"
    );
}
