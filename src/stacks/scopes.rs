//! From an offset in compiled code to the Java frames that it stands for.

use rustc_hash::FxHashMap;

use crate::codemap::{CodeId, CodeMap};
use crate::formats::meta::Frame;

const NO_PARENT: u32 = u32::MAX;

/// One method's scopes, unpacked.
#[derive(Default)]
struct Table {
    /// Each range's end, and its innermost node.
    ranges: Vec<(u32, u32)>,
    /// Each frame, and the node that it was inlined into.
    nodes: Vec<(Frame, u32)>,
}

/// Unpacks the scopes of only the code that is asked about.
#[derive(Default)]
pub struct ScopeIndex(FxHashMap<CodeId, Table>);

impl ScopeIndex {
    /// Innermost first. Empty if the meta file does not tell.
    pub fn frames_at(
        &mut self,
        map: &CodeMap,
        id: CodeId,
        offset: u32,
    ) -> impl Iterator<Item = Frame> {
        let table = &*self.0.entry(id).or_insert_with(|| {
            let (mut table, mut path) = (Table::default(), Vec::<u32>::new());
            map.code(id).for_each_scope(|end, frames| {
                let shared = path
                    .iter()
                    .zip(frames)
                    .take_while(|&(&node, frame)| table.nodes[node as usize].0 == *frame)
                    .count();
                path.truncate(shared);
                for &frame in &frames[shared..] {
                    table
                        .nodes
                        .push((frame, path.last().copied().unwrap_or(NO_PARENT)));
                    path.push(table.nodes.len() as u32 - 1);
                }
                table
                    .ranges
                    .push((end, path.last().copied().unwrap_or(NO_PARENT)));
            });
            table
        });
        let innermost = table
            .ranges
            .get(table.ranges.partition_point(|&(end, _)| end <= offset));
        let node = |position: u32| table.nodes.get(position as usize);
        std::iter::successors(
            innermost.and_then(|&(_, position)| node(position)),
            move |&&(_, parent)| node(parent),
        )
        .map(|&(frame, _)| frame)
    }
}
