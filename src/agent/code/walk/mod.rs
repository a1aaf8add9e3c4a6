//! Finding code by walking the code heap, on JVMs where asking JVMTI for it could crash them.
//!
//! No event tells when such code ends, so each walk first checks that what earlier ones found is
//! still there.

mod methods;

use std::time::Duration;

use methods::MethodReader;
use rustc_hash::FxHashMap;

use super::sources::{CodeSources, Discovery};
use super::state::CodeState;
use super::stubs::{ListedBlob, record_listed_blobs};
use crate::agent::hotspot::{CodeCache, Hotspot, ProcessMemory};
use crate::base::{Address, Time};
use crate::reader::{BlobKind, FoundBlob, Nmethod};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

/// Between walks we pause for this many times the CPU time of the last one, so they take about 2%
/// of a core at most.
const PAUSE_FACTOR: u32 = 50;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Where walks find the new methods, the pause may be shorter, since a method that comes and goes
/// between two walks is missed.
const SHORTEST_PAUSE_FOR_METHODS: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What a walk searches for.
#[derive(Clone, Copy, Default)]
pub struct WantedCode {
    pub stubs: bool,
    pub methods: bool,
}

impl WantedCode {
    pub fn is_any(self) -> bool {
        self.stubs || self.methods
    }

    fn together_with(self, other: Self) -> Self {
        Self {
            stubs: self.stubs || other.stubs,
            methods: self.methods || other.methods,
        }
    }
}

/// A blob that a walk has recorded, and whose end later walks must notice.
struct TrackedBlob {
    blob: FoundBlob,
    /// `None` for a stub.
    nmethod: Option<Nmethod>,
}

/// What has become of a watched blob.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BlobState {
    Alive,
    /// The blob is a dead method that still holds its memory.
    DeadInPlace,
    Gone,
}

/// What every step of one walk needs.
#[derive(Clone, Copy)]
struct WalkContext<'a> {
    state: &'a CodeState,
    hotspot: &'a Hotspot,
    cache: &'a CodeCache,
}

/// What is kept from one walk to the next.
#[derive(Default)]
pub struct HeapWalker {
    /// The key is the address of the blob's header.
    tracked: FxHashMap<Address, TrackedBlob>,
    /// The key is the address of a name. There are only a few hundred, since they are literals.
    kinds: FxHashMap<Address, BlobKind>,
    has_listed_named_stubs: bool,
    /// What a walk was asked for and could not search for.
    owed: WantedCode,
    /// When the last complete walk began. Before the first, this is `Time::ORIGIN`.
    last_start: Time,
    /// Whether there is any code to find or to track.
    is_needed: bool,
    /// Only the search is charged, which every walk has, and not the recording of new code.
    budget: CpuBudget,
}

impl HeapWalker {
    pub fn new(sources: CodeSources) -> Self {
        let shortest = match sources.new_methods {
            Discovery::Walk => SHORTEST_PAUSE_FOR_METHODS,
            Discovery::Jvmti => SHORTEST_PAUSE,
        };
        Self {
            budget: CpuBudget::one_part_in(PAUSE_FACTOR).with_pauses(shortest..=LONGEST_PAUSE),
            ..Self::default()
        }
    }

    pub fn time_until_due(&self) -> Duration {
        if self.is_needed {
            self.budget.time_until_due()
        } else {
            Duration::MAX
        }
    }

    /// All code that ran before this time, and that only a walk finds, has been found.
    pub fn complete_until(&self) -> Time {
        if self.is_needed {
            self.last_start
        } else {
            Time::NEVER
        }
    }

    pub fn walk(&mut self, state: &CodeState, wanted: WantedCode) {
        let Some(context) = WalkContext::new(state) else {
            return;
        };
        let start = clock::now();
        let cost = CpuStopwatch::start();
        self.is_needed = true;
        self.retire_dead_code(context);
        state.last_seen.store(start);

        let wanted = wanted.together_with(std::mem::take(&mut self.owed));
        if wanted.is_any() {
            let Ok(memory) = ProcessMemory::open() else {
                // The process has no spare descriptor for the pipe, so the next walk tries again.
                self.budget.charge(cost.used(), clock::now());
                self.owed = wanted;
                return;
            };
            let blobs = self.untracked_blobs(context);
            self.learn_kinds(&memory, &blobs);
            self.budget.charge(cost.used(), clock::now());
            if wanted.stubs {
                self.record_stubs(context, &memory, &blobs);
            }
            if wanted.methods {
                self.record_methods(context, &memory, &blobs);
            }
        } else {
            self.budget.charge(cost.used(), clock::now());
        }
        self.last_start = start;

        let sources = state.sources;
        let events_tell_all =
            sources.stubs == Discovery::Jvmti && sources.new_methods == Discovery::Jvmti;
        self.is_needed = !events_tell_all || !self.tracked.is_empty();
    }

    fn retire_dead_code(&mut self, context: WalkContext) {
        self.tracked.retain(|_, tracked| {
            let state = context.state_of(tracked);
            if state != BlobState::Alive {
                context.retire(tracked, state);
            }
            state == BlobState::Alive
        });
    }

    fn untracked_blobs(&self, context: WalkContext) -> Vec<FoundBlob> {
        let headers = context.cache.headers().into_iter();
        headers
            .filter(|header| !self.tracked.contains_key(header))
            .filter_map(|header| context.cache.blob_at(header))
            .collect()
    }

    fn learn_kinds(&mut self, memory: &ProcessMemory, blobs: &[FoundBlob]) {
        for blob in blobs {
            if !self.kinds.contains_key(&blob.name) {
                self.kinds
                    .extend(BlobKind::of(blob, memory).map(|kind| (blob.name, kind)));
            }
        }
    }

    /// A time at which the code that this walk finds was not there yet.
    ///
    /// Where walks are the only source of methods, we do not know what else has lain in a blob's
    /// place. A collection can free a method that no walk has seen. Without one, the JVM needs
    /// several sweeps of the cache to do that.
    fn not_before(&self, state: &CodeState) -> Time {
        if state.sources.new_methods == Discovery::Jvmti {
            return Time::ORIGIN;
        }
        let last_collection = state.collections.last_end().unwrap_or(Time::ORIGIN);
        self.last_start.max(last_collection)
    }

    fn record_stubs(&mut self, context: WalkContext, memory: &ProcessMemory, blobs: &[FoundBlob]) {
        let mut listed = Vec::new();
        if !self.has_listed_named_stubs {
            self.has_listed_named_stubs = true;
            for stub in context.hotspot.named_stubs(memory) {
                listed.push(ListedBlob {
                    name: stub.name,
                    code: stub.code,
                });
            }
        }
        for blob in blobs {
            let Some(BlobKind::Stub(name)) = self.kinds.get(&blob.name) else {
                continue;
            };
            let stub = ListedBlob {
                name: name.clone(),
                code: blob.code.clone(),
            };
            // A scratch buffer is not recorded, so its end must not end anything either.
            if !stub.is_scratch() {
                self.track(blob, None);
                listed.push(stub);
            }
        }
        let not_before = self.not_before(context.state);
        record_listed_blobs(context.state, listed, not_before);
    }

    fn record_methods(
        &mut self,
        context: WalkContext,
        memory: &ProcessMemory,
        blobs: &[FoundBlob],
    ) {
        let not_before = self.not_before(context.state);
        let Some(mut reader) = MethodReader::new(context, memory, not_before) else {
            return;
        };
        for blob in blobs {
            if let Some(&BlobKind::Nmethod { is_wrapper }) = self.kinds.get(&blob.name)
                && let Some(nmethod) = reader.record(blob, is_wrapper)
            {
                self.track(blob, Some(nmethod));
            }
        }
    }

    fn track(&mut self, blob: &FoundBlob, nmethod: Option<Nmethod>) {
        let tracked = TrackedBlob {
            blob: blob.clone(),
            nmethod,
        };
        self.tracked.insert(blob.header, tracked);
    }
}

impl<'a> WalkContext<'a> {
    /// `None` if this JVM's code heap cannot be walked.
    fn new(state: &'a CodeState) -> Option<Self> {
        let hotspot = &state.context.hotspot;
        Some(Self {
            state,
            hotspot,
            cache: hotspot.code_cache.as_ref().ok()?,
        })
    }

    /// Whether the same kind of code still lies where `blob` was found.
    fn is_still_there(self, blob: &FoundBlob) -> bool {
        self.cache.blob_at(blob.header).as_ref() == Some(blob)
    }

    fn state_of(self, tracked: &TrackedBlob) -> BlobState {
        if !self.is_still_there(&tracked.blob) {
            return BlobState::Gone;
        }
        let (Some(nmethod), Some(layout)) = (tracked.nmethod, &self.hotspot.nmethods) else {
            return BlobState::Alive;
        };
        if self.hotspot.is_alive(nmethod) {
            BlobState::Alive
        } else if layout.compile_id_at(self.cache, nmethod.header) == Some(nmethod.compile_id) {
            BlobState::DeadInPlace
        } else {
            BlobState::Gone
        }
    }

    fn retire(self, tracked: &TrackedBlob, state: BlobState) {
        let compile_id = tracked.nmethod.map(|nmethod| nmethod.compile_id);
        self.state.record(|recorder, mut times| {
            if state == BlobState::DeadInPlace {
                // While a dead method still holds its memory, no other code can have run there.
                times.last_seen = times.now;
            }
            recorder.retire_found_code(&tracked.blob.code, compile_id, times);
        });
    }
}
