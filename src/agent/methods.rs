//! Names and line tables of the methods seen in compiled code, asked of the JVM once instead of at every pc.
//!
//! Events are far apart, so whatever an earlier one touched has left the processor's cache. A load therefore touches
//! one table entry for each of its methods, and keeps all else in a few small buffers.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::jvmti::{Jvmti, MethodId, MethodInfo};
use super::recorder::Definitions;

/// The cache starts afresh when it holds this many methods more than the live code can explain.
const SLACK: usize = 8192;
const METHODS_PER_LIVE_LOAD: usize = 4;

/// A method's position among those of the current load.
pub type Handle = u32;

#[derive(Clone, Copy)]
struct Known {
    /// Of the line table that it had when it was described.
    lines_hash: u64,
    info: u32,
    meta_id: u32,
    /// The last load that held it, and its handle there.
    load: u32,
    handle: Handle,
}

#[derive(Default)]
pub struct MethodCache {
    known: FxHashMap<MethodId, Known>,
    infos: Vec<MethodInfo>,
    load: u32,
    /// The current load's methods, each with its part of `lines`.
    current: Vec<(Known, Range<usize>)>,
    lines: Vec<(u32, u32)>,
    scratch: Vec<(u32, u32)>,
}

impl MethodCache {
    pub fn begin_load(&mut self, live_loads: usize) {
        if self.infos.len() > SLACK + METHODS_PER_LIVE_LOAD * live_loads || self.load == u32::MAX {
            *self = Self::default();
        }
        self.load += 1;
        self.current.clear();
        self.lines.clear();
    }

    /// A method that is new, or has changed, is added to `definitions`.
    pub fn resolve(&mut self, jvm: Jvmti, id: MethodId, with_lines: bool, definitions: &mut Definitions) -> Handle {
        let known = self.known.get(&id).copied();
        if let Some(known) = known.filter(|known| known.load == self.load) {
            return known.handle;
        }
        // An id survives its class's redefinition, and no cheap event tells of one. So ask again, once a load.
        if with_lines {
            jvm.line_table(id, &mut self.scratch);
        }
        let (lines_hash, load, handle) =
            (FxBuildHasher.hash_one(&self.scratch), self.load, self.current.len() as Handle);
        let known = match known.filter(|known| known.lines_hash == lines_hash) {
            Some(known) => Known { load, handle, ..known },
            None => {
                let unknown =
                    |_| MethodInfo { class: "unknown".into(), name: "method".into(), ..MethodInfo::default() };
                let info = jvm.describe(id).unwrap_or_else(unknown);
                let meta_id = definitions.define(&info);
                self.infos.push(info);
                Known { lines_hash, info: self.infos.len() as u32 - 1, meta_id, load, handle }
            }
        };
        self.known.insert(id, known);
        self.current.push((known, self.lines.len()..self.lines.len() + self.scratch.len()));
        self.lines.extend_from_slice(&self.scratch);
        handle
    }

    pub fn info(&self, handle: Handle) -> &MethodInfo {
        &self.infos[self.current[handle as usize].0.info as usize]
    }

    pub fn meta_id(&self, handle: Handle) -> u32 {
        self.current[handle as usize].0.meta_id
    }

    /// 0 if unknown. A negative index stands for the method's entry.
    pub fn line_at(&self, handle: Handle, bci: i32) -> u32 {
        let lines = &self.lines[self.current[handle as usize].1.clone()];
        let after = lines.partition_point(|&(start, _)| start <= bci.max(0) as u32);
        lines.get(after.saturating_sub(1)).map_or(0, |&(_, line)| line)
    }
}
