//! One recording: from start-up or an attach until the JVM exits, a detach, or a failure.
//!
//! The recorder's lock is never held across a call into the JVM, where a thread can be suspended or wait for a
//! collection. The translator's lock is, but only the JVM's queued method loads take it.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::hotspot::Hotspot;
use super::jvmti::{CodeRegion, Jvmti, MethodId, MethodLoad};
use super::log;
use super::methods::MethodIds;
use super::occupancy::{EndTimes, Kind};
use super::options::Options;
use super::output::Output;
use super::recorder::Recorder;
use super::translate::Translator;
use crate::jitdump::now;

/// Buffers in which code is assembled but never runs. They are freed without an event, so a record for one would
/// keep its successors from being dated back.
fn is_scratch(name: &str) -> bool {
    name == "adapters" || ["temporary CodeBuffer", "Compile::", "Temp Buffer"].iter().any(|part| name.contains(part))
}

pub struct Session {
    pub options: Options,
    pub dump_path: Option<PathBuf>,
    pub start_time: u64,
    /// The option of that name. A later attach can turn it on.
    pub interpreted: AtomicBool,
    translator: Mutex<Translator>,
    /// `None` once recording has stopped.
    recorder: Mutex<Option<Recorder>>,
    failure: OnceLock<String>,
    pub method_ids: MethodIds,
    /// When the last collection ended, or 0 where that says nothing about code.
    pub last_collection: AtomicU64,
}

impl Session {
    pub fn open(options: Options, warnings: &mut Vec<String>) -> Result<Self, String> {
        let output = Output::open(&options, warnings)?;
        let start_time = now();
        Ok(Self {
            interpreted: AtomicBool::new(options.interpreted),
            options,
            dump_path: output.dump_path().map(PathBuf::from),
            start_time,
            translator: Mutex::default(),
            recorder: Mutex::new(Some(Recorder::new(output, start_time))),
            failure: OnceLock::new(),
            method_ids: MethodIds::default(),
            last_collection: AtomicU64::new(0),
        })
    }

    /// Lets `stage` add records, and writes them. A failure gives one warning and stops the recording.
    pub fn record(&self, stage: impl FnOnce(&mut Recorder, EndTimes)) {
        let mut guard = self.recorder.lock();
        let Some(recorder) = guard.as_mut() else { return };
        let (collected, now) = (self.last_collection.load(Ordering::Relaxed), now());
        stage(recorder, EndTimes { method: if collected == 0 { now } else { collected }, stub: now });
        if let Err(message) = recorder.output.commit(now) {
            drop(guard);
            self.fail(&message);
        }
    }

    pub fn fail(&self, message: &str) {
        if self.stop() {
            log::warn(format_args!("recording has stopped, and the application runs on: {message}"));
            let _ = self.failure.set(message.to_owned());
        }
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// Closes the files, and says whether they were open.
    pub fn stop(&self) -> bool {
        self.recorder.lock().take().map(|recorder| recorder.output.stop(now())).is_some()
    }

    pub fn is_recording(&self) -> bool {
        self.recorder.lock().is_some()
    }

    pub fn check_not_deleted(&self) {
        let result = self.recorder.lock().as_ref().map(|recorder| recorder.output.check_not_deleted());
        if let Some(Err(message)) = result {
            self.fail(&message);
        }
    }

    /// Says whether the method was new to us.
    pub fn method_load(&self, jvm: Jvmti, hotspot: &Hotspot, load: &MethodLoad) -> bool {
        self.record_method(jvm, hotspot, load, &mut self.translator.lock())
    }

    pub fn replayed_method(&self, jvm: Jvmti, hotspot: &Hotspot, load: &MethodLoad, translator: &mut Translator) {
        // A replay at exit repeats nearly everything, so it pays to look before translating.
        let is_known =
            |recorder: &Recorder| recorder.occupancy.exactly(&load.code.range()) == Some(Kind::Method(load.method));
        if !self.recorder.lock().as_ref().is_none_or(is_known) {
            self.record_method(jvm, hotspot, load, translator);
        }
    }

    fn record_method(&self, jvm: Jvmti, hotspot: &Hotspot, load: &MethodLoad, translator: &mut Translator) -> bool {
        let Some(live_loads) = self.recorder.lock().as_ref().map(|recorder| recorder.occupancy.live_methods()) else {
            return false;
        };
        let method = translator.translate(jvm, &self.options, load, live_loads, &self.method_ids);
        let blob = hotspot.code_cache.as_ref().ok().and_then(|cache| cache.method(&load.code.range()));
        let mut is_new = false;
        self.record(|recorder, times| is_new = recorder.method(&method, blob, times));
        is_new
    }

    pub fn method_unload(&self, method: MethodId, address: u64) {
        self.record(|recorder, times| recorder.unload(method, address, times));
    }

    pub fn stub(&self, hotspot: &Hotspot, name: &str, code: CodeRegion) {
        let blob = hotspot.code_cache.as_ref().ok().and_then(|cache| cache.stub(&code.range()));
        self.record(|recorder, times| recorder.stub(without_address(name), code, blob, times));
    }

    pub fn replayed_blobs(&self, hotspot: &Hotspot, mut blobs: Vec<(String, CodeRegion)>) {
        if let Some(recorder) = &*self.recorder.lock() {
            // Most of them have had an event of their own.
            let is_known = |code: &CodeRegion| {
                matches!(recorder.occupancy.exactly(&code.range()), Some(Kind::Stub | Kind::Replayed))
            };
            blobs.retain(|(name, code)| !is_known(code) && !is_scratch(name));
        }
        // Stubs before the containers that hold them.
        blobs.sort_by_key(|(_, code)| code.range().end - code.range().start);
        self.record(|recorder, times| {
            for (name, code) in &blobs {
                let blob = hotspot.code_cache.as_ref().ok().and_then(|cache| cache.stub(&code.range()));
                recorder.replayed_blob(without_address(name), *code, blob, times);
            }
        });
    }
}

/// The JVM ends an adapter's name with its address, which differs from run to run.
fn without_address(name: &str) -> &str {
    name.split_once("@0x").map_or(name, |(name, _)| name)
}
