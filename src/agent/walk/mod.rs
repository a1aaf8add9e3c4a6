//! Finding code by walking the code heap, on JVMs where asking JVMTI for it could crash them.
//!
//! No event tells when such code ends, so each walk first checks that what earlier ones found is
//! still there.

mod methods;

use std::time::Duration;

use methods::MethodReader;
use rustc_hash::FxHashMap;

use super::hotspot::{BlobLayout, CodeCache, FoundBlob, Hotspot, Nmethod, ProcessMemory};
use super::session::{ListedBlob, Session};
use super::sink::Times;
use super::sources::Source;
use crate::jitdump::now;
use crate::sys::clock::CpuTimer;

/// Between walks we pause for this many times the CPU time of the last one, so they take about 2%
/// of a core at most.
const PAUSE_FACTOR: u64 = 50;
/// The pauses in nanoseconds: at least this long where walks find the new methods, since a method
/// that comes and goes between two walks is missed; at least this long otherwise; and at most this
/// long.
const SHORTEST_PAUSE_FOR_METHODS: u64 = 10_000_000;
const SHORTEST_PAUSE: u64 = 100_000_000;
const LONGEST_PAUSE: u64 = 1_000_000_000;

/// What a walk looks for.
#[derive(Clone, Copy, Default)]
pub struct Wanted {
    pub stubs: bool,
    pub methods: bool,
}

/// What a blob's name says about it.
enum BlobKind {
    Method,
    NativeWrapper,
    Stub(String),
    /// The header was read while the JVM was writing it.
    Unreadable,
}

struct Found {
    blob: FoundBlob,
    nmethod: Option<Nmethod>,
}

#[derive(Default)]
pub struct Walker {
    /// By the address of the header.
    found: FxHashMap<usize, Found>,
    /// By the address of the name. There are only a few hundred, since they are literals.
    kinds: FxHashMap<usize, BlobKind>,
    has_named_stubs: bool,
    /// What a walk was asked for and could not look for.
    owed: Wanted,
    /// When the last walk began, or 0.
    last_start: u64,
    /// `None` while there is nothing to look for or to watch.
    next_start: Option<u64>,
}

impl Walker {
    pub fn time_until_due(&self) -> Option<Duration> {
        self.next_start
            .map(|start| Duration::from_nanos(start.saturating_sub(now())))
    }

    /// All code that ran before this time, and that only a walk finds, has been found.
    pub fn complete_until(&self) -> u64 {
        if self.next_start.is_some() {
            self.last_start
        } else {
            u64::MAX
        }
    }

    pub fn walk(&mut self, session: &Session, hotspot: &Hotspot, wanted: Wanted) {
        let (Ok(cache), Some(layout)) = (&hotspot.code_cache, &hotspot.blobs) else {
            return;
        };
        let start = now();
        let timer = CpuTimer::start();
        self.retire_missing(session, hotspot, cache, layout);
        session.note_seen(start);

        let owed = std::mem::take(&mut self.owed);
        let wanted = Wanted {
            stubs: wanted.stubs || owed.stubs,
            methods: wanted.methods || owed.methods,
        };
        let looks_for_code = wanted.stubs || wanted.methods;
        // Without a spare descriptor for the pipe, the next walk tries again.
        if looks_for_code && let Ok(memory) = ProcessMemory::open() {
            let headers = cache
                .headers()
                .into_iter()
                .filter(|header| !self.found.contains_key(header));
            let blobs: Vec<_> = headers
                .filter_map(|header| layout.blob_at(cache, header))
                .collect();
            self.classify(&memory, &blobs);
            self.schedule(session, timer);
            if wanted.stubs {
                self.record_stubs(session, hotspot, &memory, &blobs);
            }
            if wanted.methods {
                self.record_methods(session, hotspot, &memory, &blobs);
            }
            self.last_start = start;
        } else {
            self.schedule(session, timer);
            if looks_for_code {
                self.owed = wanted;
                return;
            }
            self.last_start = start;
        }
        let sources = session.sources;
        if self.found.is_empty()
            && sources.stubs == Source::Jvmti
            && sources.new_methods == Source::Jvmti
        {
            self.next_start = None;
        }
    }

    /// The pause goes by the cost of looking, which every walk has, and not by that of recording
    /// what is new.
    fn schedule(&mut self, session: &Session, timer: CpuTimer) {
        let finds_methods = session.sources.new_methods == Source::Walk;
        let shortest = if finds_methods {
            SHORTEST_PAUSE_FOR_METHODS
        } else {
            SHORTEST_PAUSE
        };
        let cost = timer.used().as_nanos() as u64;
        self.next_start = Some(now() + (PAUSE_FACTOR * cost).clamp(shortest, LONGEST_PAUSE));
    }

    fn retire_missing(
        &mut self,
        session: &Session,
        hotspot: &Hotspot,
        cache: &CodeCache,
        layout: &BlobLayout,
    ) {
        self.found.retain(|&header, found| {
            let is_same_blob = layout.blob_at(cache, header).as_ref() == Some(&found.blob);
            let (is_alive, is_in_place) = match (found.nmethod, &hotspot.nmethods) {
                (Some(nmethod), Some(nmethods)) => (
                    is_same_blob && nmethods.is_alive(cache, nmethod),
                    is_same_blob
                        && nmethods.compile_id_at(cache, header) == Some(nmethod.compile_id),
                ),
                _ => (is_same_blob, is_same_blob),
            };
            if !is_alive {
                session.record(|recorder, times| {
                    // While a dead method still holds its memory, no other code can have run there.
                    let last_seen = if is_in_place {
                        times.now
                    } else {
                        times.last_seen
                    };
                    let compile_id = found.nmethod.map(|nmethod| nmethod.compile_id);
                    recorder.retire(&found.blob.code, compile_id, Times { last_seen, ..times });
                });
            }
            is_alive
        });
    }

    fn classify(&mut self, memory: &ProcessMemory, blobs: &[FoundBlob]) {
        self.kinds
            .retain(|_, kind| !matches!(kind, BlobKind::Unreadable));
        for blob in blobs {
            self.kinds
                .entry(blob.name)
                .or_insert_with(|| match memory.name_at(blob.name) {
                    Some(name) if name == "nmethod" => BlobKind::Method,
                    Some(name) if name == "native nmethod" => BlobKind::NativeWrapper,
                    Some(name) => BlobKind::Stub(name),
                    None => BlobKind::Unreadable,
                });
        }
    }

    /// Where walks are the only source of methods, we do not know what else has lain in a blob's
    /// place. A collection can free a method that no walk has seen. Without one, the JVM needs
    /// several sweeps of the cache to do that.
    fn not_before(&self, session: &Session) -> u64 {
        if session.sources.new_methods == Source::Walk {
            self.last_start.max(session.last_collection())
        } else {
            0
        }
    }

    fn record_stubs(
        &mut self,
        session: &Session,
        hotspot: &Hotspot,
        memory: &ProcessMemory,
        blobs: &[FoundBlob],
    ) {
        let mut listed = Vec::new();
        if !std::mem::replace(&mut self.has_named_stubs, true) {
            listed.extend(
                hotspot
                    .named_stubs(memory)
                    .into_iter()
                    .map(|stub| ListedBlob {
                        name: stub.name,
                        code: stub.code,
                    }),
            );
        }
        for blob in blobs {
            if let Some(BlobKind::Stub(name)) = self.kinds.get(&blob.name) {
                let stub = ListedBlob {
                    name: name.clone(),
                    code: blob.code.clone(),
                };
                // A scratch buffer is not recorded, so its end must not end anything either.
                if !stub.is_scratch() {
                    self.found.insert(
                        blob.header,
                        Found {
                            blob: blob.clone(),
                            nmethod: None,
                        },
                    );
                    listed.push(stub);
                }
            }
        }
        session.listed_blobs(hotspot, listed, self.not_before(session));
    }

    fn record_methods(
        &mut self,
        session: &Session,
        hotspot: &Hotspot,
        memory: &ProcessMemory,
        blobs: &[FoundBlob],
    ) {
        let Some(mut reader) =
            MethodReader::new(session, hotspot, memory, self.not_before(session))
        else {
            return;
        };
        for blob in blobs {
            let is_native_wrapper = match self.kinds.get(&blob.name) {
                Some(BlobKind::Method) => false,
                Some(BlobKind::NativeWrapper) => true,
                _ => continue,
            };
            if let Some(nmethod) = reader.record(blob, is_native_wrapper) {
                self.found.insert(
                    blob.header,
                    Found {
                        blob: blob.clone(),
                        nmethod: Some(nmethod),
                    },
                );
            }
        }
    }
}
