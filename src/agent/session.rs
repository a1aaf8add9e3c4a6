//! One recording: from start-up or an attach until the JVM exits, a detach, the end of the last
//! lease, or a failure.
//!
//! The recorder's lock is never held across I/O, or across a call into the JVM, where a thread can
//! be suspended or wait for a collection. The translator's lock is held across such calls, but only
//! by threads that deliver method events.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::holders::{Holder, Holders};
use super::hotspot::{FlagOverride, Hotspot};
use super::jvmti::{Jvmti, MethodId, MethodLoad};
use super::methods::MethodIds;
use super::sink::{Announcer, Compilation, Ending, Queue, Recorder, Times, start_writer};
use super::sources::{Source, Sources};
use super::translate::{Load, Translator};
use super::walk::{Walker, Wanted};
use crate::control::options::Options;
use crate::jitdump::{Function, now};

/// How long a session waits for its files to be made. Only stock perf needs them first: it takes
/// code for unnamed if the code cache has grown between the session's start and the dump's marker.
const OPENING_PATIENCE: Duration = Duration::from_millis(500);

/// A stub, or a container of stubs, as a replay or a walk lists it.
pub struct ListedBlob {
    pub name: String,
    pub code: Range<u64>,
}

impl ListedBlob {
    /// Whether it is a buffer in which code is assembled but never runs. Those are freed without an
    /// event, so a record for one would keep its successors from being dated back.
    pub fn is_scratch(&self) -> bool {
        let parts = [
            "temporary CodeBuffer",
            "Compile::",
            "Temp Buffer",
            "static buffer",
        ];
        self.name == "adapters" || parts.iter().any(|part| self.name.contains(part))
    }
}

/// Keeps a replay or a walk from making records faster than the disk takes them.
pub struct Pace {
    waits: bool,
}

impl Pace {
    pub fn wait_for_room(&mut self, session: &Session) {
        // After one stall it waits no more, and records are dropped as any others would be.
        self.waits = self.waits && session.queue.wait_for_room();
    }
}

pub struct Session {
    pub options: Options,
    pub sources: Sources,
    pub start_time: u64,
    pub queue: Arc<Queue>,
    pub holders: Holders,
    /// Whether the table of interpreted methods is recorded. A later attach can turn that on.
    pub interpreted: AtomicBool,
    /// Whether the JVM's attach thread is listing what exists. It serves no application, so it may
    /// wait for the disk.
    pub is_attaching: AtomicBool,
    pub method_ids: MethodIds,
    translator: Mutex<Translator<MethodId>>,
    /// Taken before the recorder's lock.
    walker: Mutex<Walker>,
    /// `None` once recording has stopped.
    recorder: Mutex<Option<Recorder>>,
    debug_non_safepoints: Mutex<Option<FlagOverride>>,
    is_collecting: AtomicBool,
    /// When the last collection ended, or 0.
    last_collection: AtomicU64,
    /// When a walk last checked on the methods that walks have found.
    last_seen: AtomicU64,
}

impl Session {
    /// If the files cannot be made, the session is not recording and its queue says why.
    pub fn start(
        options: Options,
        sources: Sources,
        holder: Holder,
        announcer: Announcer,
        hotspot: &Hotspot,
    ) -> Self {
        let queue = Arc::new(Queue::default());
        // A lease whose dump lies beside its reply has no use for the dump once it has ended.
        let reply_folder = options.reply.as_deref().and_then(|reply| reply.parent());
        queue.set_temporary(options.lease && options.dir.as_deref() == reply_folder);
        start_writer(&queue, &options, announcer);
        queue.wait_until_opened(OPENING_PATIENCE);

        let start_time = now();
        Self {
            recorder: Mutex::new(Some(Recorder::new(
                Arc::clone(&queue),
                &options,
                start_time,
            ))),
            debug_non_safepoints: Mutex::new(override_debug_non_safepoints(
                &options, sources, hotspot,
            )),
            interpreted: AtomicBool::new(options.interpreted),
            options,
            sources,
            start_time,
            queue,
            holders: Holders::new(holder),
            is_attaching: AtomicBool::new(false),
            method_ids: MethodIds::default(),
            translator: Mutex::default(),
            walker: Mutex::default(),
            is_collecting: AtomicBool::new(false),
            last_collection: AtomicU64::new(0),
            last_seen: AtomicU64::new(0),
        }
    }

    pub fn is_recording(&self) -> bool {
        self.queue.is_open()
    }

    /// Has the writer finish the files, without waiting for it. A failure gives one warning.
    pub fn stop(&self, ending: Ending) {
        let mut recorder = self.recorder.lock();
        if let Some(recorder) = recorder.take() {
            recorder.close(now(), ending);
        }
        drop(recorder);
        self.holders.clear();
        self.debug_non_safepoints.lock().take();
    }

    /// Lets `stage` add records, and queues them.
    pub fn record(&self, stage: impl FnOnce(&mut Recorder, Times)) {
        self.with_recorder(|recorder, now| {
            let last_collection = self.last_collection();
            let is_unloaded_then = self.sources.only_collections_unload && last_collection != 0;
            let times = Times {
                now,
                unloaded: if is_unloaded_then {
                    last_collection
                } else {
                    now
                },
                last_seen: self.last_seen.load(Ordering::Relaxed),
                not_before: 0,
            };
            recorder.transact(now, |recorder| stage(recorder, times))
        });
    }

    pub fn repair_loss(&self) {
        self.with_recorder(Recorder::repair_loss);
    }

    /// Gives `action` the time too. If it fails, no other thread records anything after it.
    fn with_recorder(&self, action: impl FnOnce(&mut Recorder, u64) -> Result<(), String>) {
        let mut guard = self.recorder.lock();
        let Some(recorder) = guard.as_mut() else {
            return;
        };
        let now = now();
        if let Err(message) = action(recorder, now)
            && let Some(recorder) = guard.take()
        {
            recorder.close(now, Ending::Failure(&message));
        }
    }

    pub fn dump_size(&self) -> u64 {
        self.recorder.lock().as_ref().map_or(0, Recorder::dump_size)
    }

    pub fn pace(&self) -> Pace {
        Pace {
            waits: self.is_attaching.load(Ordering::Relaxed),
        }
    }

    pub fn collection_begins(&self) {
        self.is_collecting.store(true, Ordering::Relaxed);
    }

    pub fn collection_ends(&self) {
        self.last_collection.store(now(), Ordering::Relaxed);
        self.is_collecting.store(false, Ordering::Relaxed);
    }

    pub fn last_collection(&self) -> u64 {
        self.last_collection.load(Ordering::Relaxed)
    }

    pub fn is_collecting(&self) -> bool {
        self.is_collecting.load(Ordering::Relaxed)
    }

    /// How many compiled methods are alive. `None` if this one is on record, or if nothing is
    /// recorded any more.
    pub fn live_loads_unless_known(
        &self,
        code: &Range<u64>,
        compilation: Compilation,
    ) -> Option<usize> {
        let guard = self.recorder.lock();
        let recorder = guard.as_ref()?;
        if recorder.knows_method(code, compilation) {
            None
        } else {
            Some(recorder.live_methods())
        }
    }

    pub fn method_load(&self, jvm: Jvmti, hotspot: &Hotspot, load: &MethodLoad) {
        self.record_method(jvm, hotspot, load, &mut self.translator.lock());
    }

    pub fn record_method(
        &self,
        jvm: Jvmti,
        hotspot: &Hotspot,
        load: &MethodLoad,
        translator: &mut Translator<MethodId>,
    ) {
        let code = hotspot.whole_method(&load.code);
        let blob = hotspot.method_blob(&code);
        let compilation = Compilation {
            method: Some(load.method),
            compile_id: blob.map_or(0, |blob| blob.compile_id),
        };
        // On JDK 8 another agent's replay reaches us too, with nothing to keep the classes of its
        // ids alive. It brings only what we have, so this check keeps us from asking the JVM about
        // those ids.
        let Some(live_loads) = self.live_loads_unless_known(&code, compilation) else {
            return;
        };
        let load = Load {
            method: load.method,
            code,
            is_native_wrapper: load.scopes().next().is_none() && jvm.is_native(load.method),
            scopes: load.scopes(),
        };
        let Some(compiled) = translator.translate(&jvm, self, hotspot, load, live_loads) else {
            return;
        };
        let mut is_dropped = false;
        self.record(|recorder, times| {
            recorder.method(&compiled, compilation, blob, times);
            is_dropped = recorder.is_dropping();
        });
        if is_dropped {
            translator.forget_methods();
        }
    }

    pub fn method_unload(&self, method: MethodId, address: u64) {
        self.record(|recorder, times| recorder.unload(method, address, times));
    }

    pub fn stub(&self, hotspot: &Hotspot, name: &str, code: &Range<u64>) {
        let mut bytes = Vec::new();
        if hotspot.copy_code(code, &mut bytes).is_some() {
            let function = Function::new(without_address(name), code.start, &bytes);
            let blob = hotspot.stub_blob(code);
            self.record(|recorder, times| recorder.stub(function, blob, times));
        }
    }

    /// The blobs were not there yet at `not_before`, if that is not 0.
    pub fn listed_blobs(&self, hotspot: &Hotspot, mut blobs: Vec<ListedBlob>, not_before: u64) {
        if let Some(recorder) = &*self.recorder.lock() {
            // Most of them have had an event of their own.
            blobs.retain(|blob| !recorder.knows_stub(&blob.code) && !blob.is_scratch());
        }
        // Stubs before the containers that hold them.
        blobs.sort_by_key(|blob| blob.code.end - blob.code.start);
        let mut bytes = Vec::new();
        for ListedBlob { name, code } in &blobs {
            // A stub that is refused here is unfinished, and its own event follows.
            if hotspot.copy_code(code, &mut bytes).is_some() {
                let function = Function::new(without_address(name), code.start, &bytes);
                let blob = hotspot.stub_blob(code);
                self.record(|recorder, times| {
                    recorder.listed_blob(
                        function,
                        blob,
                        Times {
                            not_before,
                            ..times
                        },
                    )
                });
            }
        }
    }

    pub fn walk(&self, hotspot: &Hotspot, wanted: Wanted) {
        let mut walker = self.walker.lock();
        if self.is_recording() {
            walker.walk(self, hotspot, wanted);
        }
    }

    /// Looks for the code that no event will report.
    pub fn walk_if_due(&self, hotspot: &Hotspot) {
        if self.time_until_walk() == Some(Duration::ZERO) {
            let Sources {
                stubs, new_methods, ..
            } = self.sources;
            self.walk(
                hotspot,
                Wanted {
                    stubs: stubs == Source::Walk,
                    methods: new_methods == Source::Walk,
                },
            );
        }
    }

    /// `None` if no more walks are needed.
    pub fn time_until_walk(&self) -> Option<Duration> {
        self.walker.lock().time_until_due()
    }

    pub fn walked_until(&self) -> u64 {
        self.walker.lock().complete_until()
    }

    pub fn note_seen(&self, time: u64) {
        self.last_seen.store(time, Ordering::Relaxed);
    }
}

/// The JVM records lines and inlining between safepoints exactly while an agent has method events
/// on. That takes room in the code cache, so we turn it off where we would not use it. Where walks
/// replace the events, we turn it on.
fn override_debug_non_safepoints(
    options: &Options,
    sources: Sources,
    hotspot: &Hotspot,
) -> Option<FlagOverride> {
    let is_on_anyway = sources.new_methods == Source::Jvmti;
    if options.wants_scopes() == is_on_anyway {
        return None;
    }
    hotspot
        .flags
        .as_ref()
        .ok()?
        .override_debug_non_safepoints(options.wants_scopes())
}

/// The JVM ends an adapter's name with its address, which differs from run to run.
fn without_address(name: &str) -> &str {
    name.split_once("@0x").map_or(name, |(name, _)| name)
}
