//! Named frames. They say what ran, and leave its spelling in a report to the report.

use rustc_hash::FxHashMap;

use crate::base::table::{Table, table_id};
use crate::base::text::single_line;
use crate::model::FrameKind;

table_id!(SymbolId);
table_id!(FrameId);

/// A Java method, a native function or a stub, or something that stands where one would.
///
/// The texts hold no control characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub name: String,
    /// The name of the file that holds a native function, without its folder. Generated code has
    /// none.
    pub module: Option<String>,
    /// The source file. Empty if unknown.
    pub file: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub symbol: SymbolId,
    /// 0 if unknown.
    pub line: u32,
    pub kind: FrameKind,
}

/// What tells symbols apart.
#[derive(PartialEq, Eq, Hash)]
struct SymbolKey {
    name: String,
    module: Option<String>,
}

/// Holds each symbol and each frame once.
#[derive(Default)]
pub struct FrameTable {
    symbols: Table<SymbolId, Symbol>,
    frames: Table<FrameId, Frame>,
    symbol_ids: FxHashMap<SymbolKey, SymbolId>,
    frame_ids: FxHashMap<Frame, FrameId>,
    bytes_of_names: usize,
}

impl FrameTable {
    pub fn symbols(&self) -> &Table<SymbolId, Symbol> {
        &self.symbols
    }

    pub fn frames(&self) -> &Table<FrameId, Frame> {
        &self.frames
    }

    pub fn bytes_of_names(&self) -> usize {
        self.bytes_of_names
    }

    pub fn symbol_of(&self, frame: FrameId) -> &Symbol {
        &self.symbols[self.frames[frame].symbol]
    }

    /// A symbol keeps the first `file` that is not empty.
    pub fn add_symbol(&mut self, name: &str, module: Option<&str>, file: &str) -> SymbolId {
        let key = SymbolKey {
            name: single_line(name).into_owned(),
            module: module.map(|module| single_line(module).into_owned()),
        };
        let id = *self.symbol_ids.entry(key).or_insert_with_key(|key| {
            self.bytes_of_names += 2 * (size_of::<Symbol>() + name.len()) + file.len();
            self.symbols.push_and_get_key(Symbol {
                name: key.name.clone(),
                module: key.module.clone(),
                file: String::new(),
            })
        });
        if self.symbols[id].file.is_empty() {
            self.symbols[id].file = single_line(file).into_owned();
        }
        id
    }

    pub fn add_frame(&mut self, frame: Frame) -> FrameId {
        *self
            .frame_ids
            .entry(frame)
            .or_insert_with(|| self.frames.push_and_get_key(frame))
    }

    /// A frame of which nothing is known but its name and kind.
    pub fn add_plain_frame(&mut self, name: &str, kind: FrameKind) -> FrameId {
        let symbol = self.add_symbol(name, None, "");
        self.add_frame(Frame {
            symbol,
            line: 0,
            kind,
        })
    }
}
