//! Names and line tables of the methods seen in compiled code, asked of the JVM once instead of at
//! every pc.
//!
//! Events are far apart, so whatever an earlier one touched has left the processor's cache. A load
//! therefore touches one table entry and one stretch of text for each of its methods, and keeps all
//! else in a few small buffers.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::agent::jvmti::{JMethodId, Jvmti};
use crate::agent::session::Session;
use crate::agent::sink::MetaBuffer;
use crate::formats::meta::MethodId;
use crate::hotspot::names::{Style, set_method_name};
use crate::reader::MethodInfo;
use crate::reader::{LineBuffer, LineSpan};

/// Each compiled method that is alive explains this many entries of the cache.
const METHODS_PER_LIVE_METHOD: usize = 4;
/// The cache starts afresh when it holds this many methods more than the live code can explain.
const SLACK: usize = 8192;
/// The cache also starts afresh when it holds this many bytes of text, so that offsets fit in 32
/// bits.
const MOST_TEXT: usize = 1 << 30;

/// Where a method's names and lines come from: the JVM, or what a walk has read from its metadata.
pub trait MethodSource {
    type Id: Copy + Eq + Hash;

    /// Adds the method's line table to `buffer`. The table is empty if the method has none.
    fn add_line_table(&self, method: Self::Id, buffer: &mut LineBuffer) -> LineSpan;

    /// Replaces `info`. `None` if the source cannot tell.
    fn fill_in(&self, method: Self::Id, info: &mut MethodInfo) -> Option<()>;
}

impl MethodSource for Jvmti {
    type Id = JMethodId;

    fn add_line_table(&self, method: JMethodId, buffer: &mut LineBuffer) -> LineSpan {
        self.read_line_table(method, buffer)
    }

    fn fill_in(&self, method: JMethodId, info: &mut MethodInfo) -> Option<()> {
        self.describe_method_into(method, info).ok()
    }
}

/// A method's position among those of the current load.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct MethodSlot(u32);

/// Counts a cache's loads, from 1.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct LoadNumber(u32);

impl LoadNumber {
    const NONE: Self = Self(0);
    const LAST: Self = Self(u32::MAX);
}

/// Where a method's names lie in the cache's text. Each ends where the next one starts.
#[derive(Clone, Copy, Default)]
struct NameOffsets {
    class: u32,
    name: u32,
    descriptor: u32,
    file: u32,
    end: u32,
}

/// What is kept of a method from load to load.
#[derive(Clone, Copy, Default)]
struct CachedMethod {
    /// The hash of the line table that it had when it was described.
    lines_hash: u64,
    names: NameOffsets,
    meta_id: MethodId,
    /// The last load that held the method, and its slot in that load.
    load: LoadNumber,
    slot: MethodSlot,
}

/// A method of the current load.
struct SlotContents {
    names: NameOffsets,
    meta_id: MethodId,
    lines: LineSpan,
}

#[derive(Default)]
pub struct MethodCache<Id> {
    known: FxHashMap<Id, CachedMethod>,
    text: String,
    /// How many descriptions `text` holds. A redefined method has more than one.
    described: usize,
    scratch: MethodInfo,

    // The fields below are about the current load.
    load: LoadNumber,
    slots: Vec<SlotContents>,
    lines: LineBuffer,
    /// The meta records for the load's methods that are new or have changed.
    definitions: MetaBuffer,
}

impl<Id: Copy + Default + Eq + Hash> MethodCache<Id> {
    /// Makes all earlier slots invalid. `live_methods` counts the compiled methods that are alive.
    pub fn begin_load(&mut self, live_methods: usize) {
        if self.described > SLACK + METHODS_PER_LIVE_METHOD * live_methods
            || self.text.len() > MOST_TEXT
            || self.load == LoadNumber::LAST
        {
            *self = Self::default();
        }
        self.load.0 += 1;
        self.slots.clear();
        self.lines.clear();
        self.definitions.clear();
    }

    /// The method's slot in the current load. Asks `source` for what the cache lacks.
    pub fn slot_for(
        &mut self,
        method: Id,
        source: &impl MethodSource<Id = Id>,
        session: &Session,
    ) -> MethodSlot {
        let cached = self.known.entry(method).or_default();
        if cached.load == self.load {
            return cached.slot;
        }
        // An id survives its class's redefinition, and no cheap event tells of one. So we ask for
        // the lines again in each load, and describe the method anew if they have changed.
        let lines = if session.options.lines {
            source.add_line_table(method, &mut self.lines)
        } else {
            LineSpan::default()
        };
        let lines_hash = self.lines.hash_of(lines);
        let is_new = cached.load == LoadNumber::NONE;
        if is_new || cached.lines_hash != lines_hash {
            let info = &mut self.scratch;
            if source.fill_in(method, info).is_none() {
                *info = unknown_method();
            }
            cached.lines_hash = lines_hash;
            cached.names = append_names(&mut self.text, info);
            cached.meta_id = session.method_ids.define(info, &mut self.definitions);
            self.described += 1;
        }
        cached.load = self.load;
        cached.slot = MethodSlot(self.slots.len() as u32);
        self.slots.push(SlotContents {
            names: cached.names,
            meta_id: cached.meta_id,
            lines,
        });
        cached.slot
    }

    pub fn definitions(&self) -> &MetaBuffer {
        &self.definitions
    }

    /// Replaces `name` with the name of the method in `slot`.
    pub fn spell(&self, slot: MethodSlot, style: Style, name: &mut String) {
        let names = self.contents(slot).names;
        let text = |start: u32, end: u32| &self.text[start as usize..end as usize];
        let (class, method) = (
            text(names.class, names.name),
            text(names.name, names.descriptor),
        );
        set_method_name(
            name,
            style,
            class,
            method,
            text(names.descriptor, names.file),
        );
    }

    /// Empty if the path is unknown.
    pub fn source_file(&self, slot: MethodSlot) -> &[u8] {
        let names = self.contents(slot).names;
        &self.text.as_bytes()[names.file as usize..names.end as usize]
    }

    pub fn meta_id(&self, slot: MethodSlot) -> MethodId {
        self.contents(slot).meta_id
    }

    /// The line is 0 if it is unknown.
    pub fn line_at(&self, slot: MethodSlot, bci: u32) -> u32 {
        self.lines.line_at(self.contents(slot).lines, bci)
    }

    fn contents(&self, slot: MethodSlot) -> &SlotContents {
        &self.slots[slot.0 as usize]
    }
}

fn unknown_method() -> MethodInfo {
    MethodInfo {
        class: "unknown".into(),
        name: "method".into(),
        ..MethodInfo::default()
    }
}

fn append_names(text: &mut String, info: &MethodInfo) -> NameOffsets {
    let mut append = |part: &str| {
        let start = text.len() as u32;
        text.push_str(part);
        start
    };
    NameOffsets {
        class: append(&info.class),
        name: append(&info.name),
        descriptor: append(&info.descriptor),
        file: append(&info.file),
        end: text.len() as u32,
    }
}
