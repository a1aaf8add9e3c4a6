//! One compiled method's scopes, unpacked so that any offset is quick to look up.

use super::{CodeId, CodeMap, LoadedCode};
use crate::base::table::{Table, table_id};
use crate::formats::meta::ScopeFrame;

table_id!(ScopeId);

#[derive(Clone, Debug)]
struct ScopeNode {
    frame: ScopeFrame,
    /// The frame that this one was inlined into.
    caller: Option<ScopeId>,
}

/// A range of the code. It starts where the one before it ends.
#[derive(Clone, Debug)]
struct ScopeRange {
    end: u32,
    innermost: Option<ScopeId>,
}

#[derive(Clone, Debug, Default)]
pub struct ScopeTable {
    ranges: Vec<ScopeRange>,
    nodes: Table<ScopeId, ScopeNode>,
}

impl ScopeTable {
    pub fn of(code: &LoadedCode) -> Self {
        let mut table = Self::default();
        // The nodes of the last range, outermost first. The next range shares most of them.
        let mut path = Vec::<ScopeId>::new();
        code.visit_scopes(|end, frames| {
            let pairs = path.iter().zip(frames);
            let shared = pairs
                .take_while(|&(&id, frame)| table.nodes[id].frame == *frame)
                .count();
            path.truncate(shared);
            for &frame in &frames[shared..] {
                let caller = path.last().copied();
                path.push(table.nodes.push_and_get_key(ScopeNode { frame, caller }));
            }
            table.ranges.push(ScopeRange {
                end,
                innermost: path.last().copied(),
            });
        });
        table
    }

    /// Innermost first.
    pub fn frames_at(&self, offset: u32) -> impl Iterator<Item = ScopeFrame> {
        let range = self
            .ranges
            .get(self.ranges.partition_point(|range| range.end <= offset));
        let innermost = range.and_then(|range| range.innermost);
        std::iter::successors(innermost, |&id| self.nodes[id].caller).map(|id| self.nodes[id].frame)
    }
}

/// Holds the scopes of only the last code that it was asked about. For a caller that takes each piece of
/// code in turn, that saves the memory which [`LoadedCode::frames_at`] would keep for all of them.
#[derive(Default)]
pub struct LastScopes {
    code: Option<CodeId>,
    table: ScopeTable,
}

impl LastScopes {
    /// Innermost first.
    pub fn frames_at(
        &mut self,
        map: &CodeMap,
        id: CodeId,
        offset: u32,
    ) -> impl Iterator<Item = ScopeFrame> + use<'_> {
        if self.code.replace(id) != Some(id) {
            self.table = ScopeTable::of(map.code(id));
        }
        self.table.frames_at(offset)
    }
}
