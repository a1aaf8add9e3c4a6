//! The meta file tells, for each range of a method's code, which frames it stands for. DWARF wants
//! the reverse: for each inlined call, the ranges that it covers.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::analysis::codemap::LoadedCode;
use crate::base::machine::Machine;
use crate::base::table::{Table, table_id};
use crate::formats::meta::{MethodId, ScopeFrame};

table_id!(CallId);

/// What tells the inlined calls of one method apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallKey {
    /// The inlined call that this call is part of.
    pub parent: Option<CallId>,
    /// The caller's line.
    pub line: u32,
    pub callee: MethodId,
}

pub struct InlinedCall {
    pub key: CallKey,
    pub caller: MethodId,
    /// The call's code, as offsets in the image.
    pub ranges: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct InlinedCalls {
    all: Table<CallId, InlinedCall>,
    ids: FxHashMap<CallKey, CallId>,
    /// The calls of the last range, outermost first. The next range shares most of them.
    path: Vec<CallId>,
}

impl InlinedCalls {
    /// The inlined calls of code that lies at `offset` of an image. Parents come before their
    /// children.
    pub fn of(code: &LoadedCode, offset: u64, machine: Machine) -> Table<CallId, InlinedCall> {
        let mut calls = Self::default();
        let mut start = 0;
        code.visit_scopes(|end, frames| {
            let end = machine.stretch_over_return(&code.bytes, end);
            if end > start {
                calls.follow(frames);
                calls.cover(&(offset + u64::from(start)..offset + u64::from(end)));
                start = end;
            }
        });
        calls.all
    }

    /// Sets `path` to the calls in `frames`, which are outermost first.
    fn follow(&mut self, frames: &[ScopeFrame]) {
        let mut parent = None;
        let calls = frames.iter().zip(frames.iter().skip(1));
        for (depth, (caller, callee)) in calls.enumerate() {
            let key = CallKey {
                parent,
                line: caller.line,
                callee: callee.method,
            };
            let is_shared = self
                .path
                .get(depth)
                .is_some_and(|&id| self.all[id].key == key);
            if !is_shared {
                let call = || InlinedCall {
                    key,
                    caller: caller.method,
                    ranges: Vec::new(),
                };
                let id = *self
                    .ids
                    .entry(key)
                    .or_insert_with(|| self.all.push_and_get_key(call()));
                self.path.truncate(depth);
                self.path.push(id);
            }
            parent = Some(self.path[depth]);
        }
        self.path.truncate(frames.len() - 1);
    }

    fn cover(&mut self, range: &Range<u64>) {
        for &id in &self.path {
            let ranges = &mut self.all[id].ranges;
            match ranges.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range.clone()),
            }
        }
    }
}
