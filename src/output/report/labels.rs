//! How frames are spelled in a report. A profile knows nothing of these labels.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::Tid;
use crate::base::table::{Table, table_id};
use crate::base::text::single_line;
use crate::model::profile::Profile;
use crate::model::{Frame, FrameId, FrameKind, FrameTable, Symbol, Thread};

/// What becomes part of the names in a report.
#[derive(Clone, Copy, Debug, Default)]
pub struct NameDetails {
    /// Each stack starts with its thread.
    pub threads: bool,
    pub lines: bool,
    pub kinds: bool,
}

table_id!(FunctionId);

/// What a report adds up under one name.
pub struct ShownFunction {
    pub name: String,
    /// Its source file. Empty if unknown.
    pub file: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ShownFrame {
    pub function: FunctionId,
    /// 0 if unknown.
    pub line: u32,
    pub kind: FrameKind,
}

#[derive(Default)]
pub struct NameSpeller {
    pub labels: NameDetails,
    /// Thread ids differ between the two sides of a comparison, so there they are left out.
    shows_thread_ids: bool,
    /// The names that stand for functions of several modules.
    ambiguous: FxHashSet<String>,
    pub functions: Table<FunctionId, ShownFunction>,
    pub frames: Table<FrameId, ShownFrame>,
    function_ids: FxHashMap<String, FunctionId>,
    frame_ids: FxHashMap<ShownFrame, FrameId>,
}

impl NameSpeller {
    pub fn new<'a>(
        labels: NameDetails,
        profiles: impl ExactSizeIterator<Item = &'a Profile>,
    ) -> Self {
        let shows_thread_ids = profiles.len() == 1;
        // Each profile is judged alone, since a library may have another name in the next one.
        let mut ambiguous = FxHashSet::default();
        for profile in profiles {
            let mut seen = FxHashSet::default();
            for symbol in profile.frames.symbols() {
                if !seen.insert(&symbol.name) {
                    ambiguous.insert(symbol.name.clone());
                }
            }
        }
        Self {
            labels,
            shows_thread_ids,
            ambiguous,
            ..Self::default()
        }
    }

    /// Returns what each frame of `table` is in the report.
    pub fn label_all(&mut self, table: &FrameTable) -> Table<FrameId, FrameId> {
        let mut shown = Table::with_capacity(table.frames().len());
        for frame in table.frames() {
            let symbol = &table.symbols()[frame.symbol];
            let function = self.add_function(self.label(symbol, frame), &symbol.file);
            shown.push(self.add_frame(function, frame.line, frame.kind));
        }
        shown
    }

    /// The frame that a thread's stacks start with, if they are to.
    pub fn thread_root(&mut self, thread: &Thread) -> Option<FrameId> {
        if !self.labels.threads {
            return None;
        }
        let name = single_line(&thread.name);
        let label = if self.shows_thread_ids && thread.task.tid != Tid::default() {
            format!("[{name} tid={}]", thread.task.tid)
        } else {
            format!("[{name}]")
        };
        let function = self.add_function(label, "");
        Some(self.add_frame(function, 0, FrameKind::Other))
    }

    fn label(&self, symbol: &Symbol, frame: &Frame) -> String {
        let mut label = symbol.name.clone();
        if let Some(module) = &symbol.module
            && self.ambiguous.contains(&symbol.name)
            // There is only one kernel, so its function can keep the plain name.
            && frame.kind != FrameKind::Kernel
        {
            label += &format!(" [{}]", module.trim_matches(['[', ']']));
        }
        if self.labels.lines && frame.line != 0 {
            label += &format!(":{}", frame.line);
        }
        if self.labels.kinds {
            label += frame.kind.suffix();
        }
        label
    }

    fn add_function(&mut self, label: String, file: &str) -> FunctionId {
        let id = *self.function_ids.entry(label).or_insert_with_key(|label| {
            self.functions.push_and_get_key(ShownFunction {
                name: label.clone(),
                file: String::new(),
            })
        });
        if self.functions[id].file.is_empty() {
            self.functions[id].file.push_str(file);
        }
        id
    }

    fn add_frame(&mut self, function: FunctionId, line: u32, kind: FrameKind) -> FrameId {
        let frame = ShownFrame {
            function,
            line,
            kind,
        };
        *self
            .frame_ids
            .entry(frame)
            .or_insert_with(|| self.frames.push_and_get_key(frame))
    }
}
