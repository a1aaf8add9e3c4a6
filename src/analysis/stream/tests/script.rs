//! For tests: all that a JVM's agent and a sampler would write, with the true stack of each sample.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tempfile::TempDir;

use crate::base::Time;
use crate::dev::fakes::{self, TASK};
use crate::formats::meta::{self, CodeIndex, MethodId, ScopeFrame, ScopesBuilder};
use crate::jitdump::{Encoder, Function};
use crate::model::{Batch, Chain, Change, OwnedSample, Sample};

const CODE_CACHE: u64 = 0x1000_0000;
/// The code cache has this many places, so each is used again and again.
const PLACES: u64 = 16;
const CODE_SIZE: usize = 64;
/// From here on, each method's code is that of another method, inlined.
const INLINED_FROM: u32 = 32;
/// Names come round again, so that the profile itself stops growing.
const NAMES: u32 = 7;
const TICK: Duration = Duration::from_micros(100);
const TICKS_PER_WATERMARK: u32 = 50;

/// How much of each of its three parts a script has given out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub dump: usize,
    pub meta: usize,
    pub samples: usize,
}

pub struct ScriptedSample {
    pub time: Time,
    /// The one address of its call chain.
    address: [u8; 8],
    /// Its frames, outermost first.
    pub truth: String,
}

struct Resident {
    index: CodeIndex,
    outer: String,
    inlined: String,
}

pub struct Script {
    dump: Encoder,
    meta: Vec<u8>,
    pub samples: Vec<ScriptedSample>,
    /// How far all was at each watermark. The first has only the files' headers.
    pub watermarks: Vec<Progress>,
    places: Vec<Option<Resident>>,
    last_method: MethodId,
    now: Time,
}

impl Script {
    /// In each tick, one place changes its code or is sampled.
    pub fn new(seed: u64, ticks: u32) -> Self {
        let seed = [seed.to_le_bytes(); 4];
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, seed.as_flattened());
        let mut script = Self {
            dump: Encoder::new(),
            meta: meta::header(),
            samples: Vec::new(),
            watermarks: Vec::new(),
            places: (0..PLACES).map(|_| None).collect(),
            last_method: MethodId::default(),
            now: Time::ORIGIN,
        };
        script.dump.header();
        script.watermarks.push(script.end());
        for tick in 1..=ticks {
            script.now = script.now + TICK;
            let place = random.next_u64() % PLACES;
            match random.next_u32() % 8 {
                0 => script.unload(place),
                1..4 => script.load(place),
                _ => script.sample(place, random.next_u32() % CODE_SIZE as u32),
            }
            if tick % TICKS_PER_WATERMARK == 0 {
                script.write_watermark();
            }
        }
        script
    }

    pub fn end(&self) -> Progress {
        Progress {
            dump: self.dump.bytes().len(),
            meta: self.meta.len(),
            samples: self.samples.len(),
        }
    }

    /// Returns its name, as a profile spells it.
    fn define_method(&mut self) -> String {
        self.last_method.0 += 1;
        let name = format!("m{}", self.last_method.0 % NAMES);
        let method = meta::Method {
            id: self.last_method,
            class: "C",
            name: &name,
            descriptor: "()V",
            file: "C.java",
        };
        method.write(&mut self.meta);
        format!("C.{name}()")
    }

    fn load(&mut self, place: u64) {
        self.unload(place);
        let outer = self.define_method();
        let outer_frame = ScopeFrame {
            method: self.last_method,
            line: 1,
        };
        let inlined = self.define_method();
        let inlined_frame = ScopeFrame {
            method: self.last_method,
            line: 2,
        };

        let mut function = Function::new(&outer, address_of(place), &[0; CODE_SIZE]);
        function.timestamp = Some(self.now.0);
        let index = CodeIndex(self.dump.load(&function));
        let mut scopes = ScopesBuilder::default();
        scopes.push(INLINED_FROM, &[outer_frame]);
        scopes.push(CODE_SIZE as u32, &[outer_frame, inlined_frame]);
        let compiled = meta::Compiled {
            index,
            method: outer_frame.method,
            tier: 4,
            scopes: scopes.finish(),
            ..Default::default()
        };
        compiled.write(&mut self.meta);
        self.places[place as usize] = Some(Resident {
            index,
            outer,
            inlined,
        });
    }

    fn unload(&mut self, place: u64) {
        if let Some(Resident { index, .. }) = self.places[place as usize].take() {
            meta::Unload {
                index,
                time: self.now,
            }
            .write(&mut self.meta);
        }
    }

    fn sample(&mut self, place: u64, offset: u32) {
        let truth = match &self.places[place as usize] {
            None => "[unknown code]".to_owned(),
            Some(code) if offset < INLINED_FROM => format!("[unknown caller];{}", code.outer),
            Some(code) => format!("[unknown caller];{};{}", code.outer, code.inlined),
        };
        let address = (address_of(place) + u64::from(offset)).to_le_bytes();
        self.samples.push(ScriptedSample {
            time: self.now,
            address,
            truth,
        });
    }

    fn write_watermark(&mut self) {
        let watermark = meta::Watermark {
            time: self.now,
            dump_size: self.dump.bytes().len() as u64,
            expires: self.now + Duration::from_secs(1),
        };
        watermark.write(&mut self.meta);
        self.watermarks.push(self.end());
    }
}

fn address_of(place: u64) -> u64 {
    CODE_CACHE + place * CODE_SIZE as u64
}

/// A script's files, as far as its agent has written them.
pub struct ScriptFiles<'a> {
    script: &'a Script,
    folder: TempDir,
    dump: File,
    meta: File,
    done: Progress,
}

impl<'a> ScriptFiles<'a> {
    pub fn new(script: &'a Script) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let create = |name| File::create(folder.path().join(name)).unwrap();
        Self {
            script,
            dump: create("jit-1.dump"),
            meta: create("jit-1.meta"),
            folder,
            done: Progress::default(),
        }
    }

    /// Writes the files up to `step`, and returns what a sampler has found meanwhile.
    pub fn advance_to(&mut self, step: Progress) -> Batch {
        let Self { script, done, .. } = *self;
        self.meta
            .write_all(&script.meta[done.meta..step.meta])
            .unwrap();
        self.dump
            .write_all(&script.dump.bytes()[done.dump..step.dump])
            .unwrap();
        self.done = step;

        let mut batch = Batch::default();
        if done.dump == 0 {
            let path = self.folder.path().join("jit-1.dump");
            let changes = [
                fakes::map_region(CODE_CACHE, None),
                Change::Dump {
                    pid: TASK.pid,
                    path,
                },
            ];
            batch.changes = changes.map(|change| (Time::ORIGIN, change)).into();
        }
        // A sampler's buffers are not in time order.
        for scripted in script.samples[done.samples..step.samples].iter().rev() {
            batch.samples.push(OwnedSample::new(&Sample {
                user_chain: Chain(&scripted.address),
                ..fakes::sample_at(scripted.time)
            }));
        }
        let next = script.samples.get(step.samples);
        batch.complete_until = next.map_or(script.now, |next| next.time);
        batch
    }
}
