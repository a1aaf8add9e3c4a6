//! Frames of the code in dumps, and of interpreted methods.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{FrameId, FrameTable, LinesWanted, Naming};
use crate::analysis::codemap::{CodeId, CodeMap, DumpMethod, LastScopes};
use crate::analysis::unwind::MethodLine;
use crate::hotspot::names::restyle;
use crate::model::{Frame, FrameKind, SymbolId};

#[derive(Default)]
pub struct CodeNamer {
    naming: Naming,
    scopes: LastScopes,
    symbols: FxHashMap<DumpMethod, SymbolId>,
}

impl CodeNamer {
    pub fn new(naming: Naming) -> Self {
        Self {
            naming,
            ..Self::default()
        }
    }

    /// Adds the frames for an offset in a piece of code to `out`, innermost first.
    pub fn name(
        &mut self,
        map: &CodeMap,
        id: CodeId,
        offset: u32,
        table: &mut FrameTable,
        out: &mut Vec<FrameId>,
    ) {
        let code = map.code(id);
        let scopes: SmallVec<[_; 16]> = self.scopes.frames_at(map, id, offset).collect();
        let mut scopes = scopes.iter().peekable();
        if scopes.peek().is_none() {
            return out.push(self.frame_without_scopes(map, id, offset, table));
        }
        while let Some(scope) = scopes.next() {
            let is_inlined = scopes.peek().is_some();
            if is_inlined && !self.naming.inlines {
                continue;
            }
            let at = MethodLine {
                dump: code.dump,
                method: scope.method,
                line: scope.line,
            };
            let kind = if is_inlined {
                FrameKind::Inlined
            } else {
                code.kind()
            };
            out.push(self.method_frame(map, at, kind, table));
        }
    }

    pub fn method_frame(
        &mut self,
        map: &CodeMap,
        at: MethodLine,
        kind: FrameKind,
        table: &mut FrameTable,
    ) -> FrameId {
        let symbol = *self.symbols.entry(at.dump_method()).or_insert_with(|| {
            let methods = &map.dump(at.dump).methods;
            let name = methods.name(at.method, self.naming.style);
            table.add_symbol(&name, None, methods.file(at.method))
        });
        let line = self.naming.line_if_wanted(at.line);
        table.add_frame(Frame { symbol, line, kind })
    }

    /// The frame for a stub, or for code of another runtime. Only the dump's own line entries tell
    /// its line.
    fn frame_without_scopes(
        &self,
        map: &CodeMap,
        id: CodeId,
        offset: u32,
        table: &mut FrameTable,
    ) -> FrameId {
        let code = map.code(id);
        let mut source = None;
        if self.naming.lines != LinesWanted::None {
            let address = code.load_address + u64::from(offset);
            source = code
                .lines()
                .take_while(|line| line.address <= address.0)
                .last();
        }
        let file = String::from_utf8_lossy(source.map_or(&[], |source| source.file));
        let style = self.naming.style;
        let name = restyle(&map.dump(code.dump).styled_name(code, style), style);
        let frame = Frame {
            symbol: table.add_symbol(&name, None, &file),
            line: source.map_or(0, |source| source.line),
            kind: code.kind(),
        };
        table.add_frame(frame)
    }
}
