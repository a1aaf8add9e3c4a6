//! Names and line tables of the methods seen in compiled code, asked of the JVM once instead of at every pc.

use rustc_hash::FxHashMap;

use super::jvmti::{Jvmti, MethodId, MethodInfo};

/// The cache starts afresh when it holds this many methods more than the live code can explain.
const SLACK: usize = 8192;
const METHODS_PER_LIVE_LOAD: usize = 4;

pub struct Method {
    pub info: MethodInfo,
    /// Its id in the meta file, once it has a record there.
    pub meta_id: Option<u32>,
    lines: Box<[(u32, u32)]>,
    /// The load for which `lines` was last found to be current.
    checked_for: u64,
}

impl Method {
    /// 0 if unknown. A negative index stands for the method's entry.
    pub fn line_at(&self, bci: i32) -> u32 {
        let after = self.lines.partition_point(|&(start, _)| start <= bci.max(0) as u32);
        self.lines.get(after.saturating_sub(1)).map_or(0, |&(_, line)| line)
    }
}

/// A method's position in the cache, good until the next load begins.
pub type Handle = u32;

#[derive(Default)]
pub struct MethodCache {
    handles: FxHashMap<MethodId, Handle>,
    methods: Vec<Method>,
    load: u64,
    scratch: Vec<(u32, u32)>,
}

impl MethodCache {
    pub fn begin_load(&mut self, live_loads: usize) {
        if self.methods.len() > SLACK + METHODS_PER_LIVE_LOAD * live_loads {
            *self = Self::default();
        }
        self.load += 1;
    }

    pub fn resolve(&mut self, jvm: Jvmti, id: MethodId, with_lines: bool) -> Handle {
        let known = self.handles.get(&id).copied();
        if let Some(handle) = known.filter(|&handle| !with_lines || self[handle].checked_for == self.load) {
            return handle;
        }
        // An id survives its class's redefinition, and no cheap event tells of one. So look again, once a load.
        if with_lines {
            jvm.line_table(id, &mut self.scratch);
        }
        if let Some(handle) = known.filter(|&handle| *self[handle].lines == self.scratch) {
            self.methods[handle as usize].checked_for = self.load;
            return handle;
        }
        let unknown = |_| MethodInfo { class: "unknown".into(), name: "method".into(), ..MethodInfo::default() };
        let info = jvm.describe(id).unwrap_or_else(unknown);
        let handle = self.methods.len() as Handle;
        self.methods.push(Method { info, meta_id: None, lines: self.scratch[..].into(), checked_for: self.load });
        self.handles.insert(id, handle);
        handle
    }

    /// The method's id in the meta file. If it has none, `define` gives it one.
    pub fn meta_id(&mut self, handle: Handle, define: impl FnOnce(&MethodInfo) -> u32) -> u32 {
        let method = &mut self.methods[handle as usize];
        *method.meta_id.get_or_insert_with(|| define(&method.info))
    }
}

impl std::ops::Index<Handle> for MethodCache {
    type Output = Method;

    fn index(&self, handle: Handle) -> &Method {
        &self.methods[handle as usize]
    }
}
