//! Names and line tables of the methods seen in compiled code, asked of the JVM once instead of at
//! every pc.
//!
//! Events are far apart, so whatever an earlier one touched has left the processor's cache. A load
//! therefore touches one table entry and one stretch of text for each of its methods, and keeps all
//! else in a few small buffers.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::jvmti::{Jvmti, MethodId, MethodInfo};
use crate::formats::meta;

/// The cache starts afresh when it holds this many methods more than the live code can explain.
const SLACK: usize = 8192;
const METHODS_PER_LIVE_LOAD: usize = 4;
/// Or this much text, which keeps offsets within 32 bits.
const MOST_TEXT: usize = 1 << 30;

/// Hands out the ids by which a meta file knows methods.
#[derive(Default)]
pub struct MethodIds(AtomicU32);

impl MethodIds {
    /// Adds the record that gives a method a new id.
    pub fn define(&self, info: &MethodInfo, records: &mut Vec<u8>) -> u32 {
        let id = self.0.fetch_add(1, Ordering::Relaxed);
        let MethodInfo {
            class,
            name,
            descriptor,
            file,
        } = info;
        meta::Method {
            id,
            class,
            name,
            descriptor,
            file,
        }
        .write(records);
        id
    }
}

/// What can say who a method is: the JVM, or what a walk has read from its metadata.
pub trait MethodSource {
    type Id: Copy + Eq + Hash;

    /// Adds the method's pairs of bytecode index and line to `table`, in ascending order, if it has
    /// any.
    fn append_lines(&self, method: Self::Id, table: &mut Vec<(u32, u32)>);
    fn fill_in(&self, method: Self::Id, info: &mut MethodInfo) -> Option<()>;
}

impl MethodSource for Jvmti {
    type Id = MethodId;

    fn append_lines(&self, method: MethodId, table: &mut Vec<(u32, u32)>) {
        self.append_line_table(method, table);
    }

    fn fill_in(&self, method: MethodId, info: &mut MethodInfo) -> Option<()> {
        self.describe_into(method, info).ok()
    }
}

/// A method's position among those of the current load.
pub type Handle = u32;

#[derive(Clone, Copy, Default)]
struct Known {
    /// Of the line table that it had when it was described.
    lines_hash: u64,
    /// The bounds of its class, name, descriptor and file in the cache's text.
    text: [u32; 5],
    meta_id: u32,
    /// The last load that held it, and its handle there.
    load: u32,
    handle: Handle,
}

struct Current {
    text: [u32; 5],
    meta_id: u32,
    lines: (u32, u32),
}

pub struct MethodCache<Id> {
    known: FxHashMap<Id, Known>,
    text: String,
    described: usize,
    load: u32,
    /// The current load's methods, their line tables, and the meta records for those that are new
    /// or have changed.
    current: Vec<Current>,
    lines: Vec<(u32, u32)>,
    definitions: Vec<u8>,
    scratch: MethodInfo,
}

impl<Id> Default for MethodCache<Id> {
    fn default() -> Self {
        Self {
            known: FxHashMap::default(),
            text: String::new(),
            described: 0,
            load: 0,
            current: Vec::new(),
            lines: Vec::new(),
            definitions: Vec::new(),
            scratch: MethodInfo::default(),
        }
    }
}

impl<Id: Copy + Eq + Hash> MethodCache<Id> {
    pub fn begin_load(&mut self, live_loads: usize) {
        if self.described > SLACK + METHODS_PER_LIVE_LOAD * live_loads
            || self.text.len() > MOST_TEXT
            || self.load == u32::MAX
        {
            *self = Self::default();
        }
        self.load += 1;
        self.current.clear();
        self.lines.clear();
        self.definitions.clear();
    }

    pub fn resolve(
        &mut self,
        source: &impl MethodSource<Id = Id>,
        id: Id,
        with_lines: bool,
        ids: &MethodIds,
    ) -> Handle {
        let known = self.known.entry(id).or_default();
        if known.load == self.load {
            return known.handle;
        }
        // An id survives its class's redefinition, and no cheap event tells of one. So ask again,
        // once a load.
        let first_line = self.lines.len();
        if with_lines {
            source.append_lines(id, &mut self.lines);
        }
        let lines_hash = FxBuildHasher.hash_one(&self.lines[first_line..]);
        if known.load == 0 || known.lines_hash != lines_hash {
            let info = &mut self.scratch;
            if source.fill_in(id, info).is_none() {
                *info = MethodInfo {
                    class: "unknown".into(),
                    name: "method".into(),
                    ..MethodInfo::default()
                };
            }
            known.text = ["", &info.class, &info.name, &info.descriptor, &info.file].map(|part| {
                self.text.push_str(part);
                self.text.len() as u32
            });
            (known.lines_hash, known.meta_id) =
                (lines_hash, ids.define(info, &mut self.definitions));
            self.described += 1;
        }
        (known.load, known.handle) = (self.load, self.current.len() as Handle);
        let lines = (first_line as u32, self.lines.len() as u32);
        self.current.push(Current {
            text: known.text,
            meta_id: known.meta_id,
            lines,
        });
        known.handle
    }

    pub fn definitions(&self) -> &[u8] {
        &self.definitions
    }

    /// The method's class, name and descriptor.
    pub fn signature(&self, handle: Handle) -> [&str; 3] {
        let bounds = self.current[handle as usize].text;
        [0, 1, 2].map(|part| &self.text[bounds[part] as usize..bounds[part + 1] as usize])
    }

    pub fn source_files(&self) -> SourceFiles<'_> {
        SourceFiles {
            current: &self.current,
            text: &self.text,
        }
    }

    pub fn meta_id(&self, handle: Handle) -> u32 {
        self.current[handle as usize].meta_id
    }

    /// 0 if unknown. A negative index stands for the method's entry.
    pub fn line_at(&self, handle: Handle, bci: i32) -> u32 {
        let (start, end) = self.current[handle as usize].lines;
        let lines = &self.lines[start as usize..end as usize];
        let after = lines.partition_point(|&(start, _)| start <= bci.max(0) as u32);
        lines
            .get(after.saturating_sub(1))
            .map_or(0, |&(_, line)| line)
    }
}

/// The source files of the current load's methods.
#[derive(Clone, Copy)]
pub struct SourceFiles<'a> {
    current: &'a [Current],
    text: &'a str,
}

impl<'a> SourceFiles<'a> {
    /// Empty if unknown.
    pub fn of(&self, handle: Handle) -> &'a [u8] {
        let [.., start, end] = self.current[handle as usize].text;
        &self.text.as_bytes()[start as usize..end as usize]
    }
}
