//! How frames are spelled in a report. A profile knows nothing of these display names.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::Tid;
use crate::base::table::{Table, table_id};
use crate::base::text::single_line;
use crate::hotspot::names::class_of_method;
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
    /// How many bytes of the name are the symbol's own. A library, a line or a kind may follow.
    pub symbol_length: usize,
    /// The source file. Empty if unknown.
    pub file: String,
}

impl ShownFunction {
    /// The first two parts of a method's package, which mostly tell who has written it. `None` for
    /// the JDK's methods, and for anything but a Java method.
    pub fn library(&self) -> Option<&str> {
        const SEPARATORS: [char; 2] = ['.', '/'];
        // A short name has no package, but the path of its source file does.
        let (package, _) = (class_of_method(&self.name)?.rsplit_once(SEPARATORS))
            .or_else(|| self.file.rsplit_once('/'))
            .unwrap_or_default();
        let second_end = package.match_indices(SEPARATORS).nth(1);
        let library = second_end.map_or(package, |(end, _)| &package[..end]);
        let top_level = library.split(SEPARATORS).next()?;
        (!["java", "javax", "jdk", "sun"].contains(&top_level)).then_some(library)
    }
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
    pub details: NameDetails,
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
        details: NameDetails,
        profiles: impl ExactSizeIterator<Item = &'a Profile>,
    ) -> Self {
        let shows_thread_ids = profiles.len() == 1;
        // Each profile is checked alone, since a library may have another name in the next one.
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
            details,
            shows_thread_ids,
            ambiguous,
            ..Self::default()
        }
    }

    /// Returns what each frame of `table` is in the report.
    pub fn spell_all(&mut self, table: &FrameTable) -> Table<FrameId, FrameId> {
        let mut shown = Table::with_capacity(table.frames().len());
        for frame in table.frames() {
            let symbol = &table.symbols()[frame.symbol];
            let name = self.spell(symbol, frame);
            let function = self.add_function(name, symbol.name.len(), &symbol.file);
            shown.push(self.add_frame(function, frame.line, frame.kind));
        }
        shown
    }

    /// The frame that a thread's stacks start with, if threads are to be shown.
    pub fn thread_root(&mut self, thread: &Thread) -> Option<FrameId> {
        if !self.details.threads {
            return None;
        }
        let name = single_line(&thread.name);
        let name = if self.shows_thread_ids && thread.task.tid != Tid::default() {
            format!("[{name} tid={}]", thread.task.tid)
        } else {
            format!("[{name}]")
        };
        let length = name.len();
        let function = self.add_function(name, length, "");
        Some(self.add_frame(function, 0, FrameKind::Other))
    }

    fn spell(&self, symbol: &Symbol, frame: &Frame) -> String {
        let mut name = symbol.name.clone();
        if let Some(module) = &symbol.module
            && self.ambiguous.contains(&symbol.name)
            // There is only one kernel, so its function can keep the plain name.
            && frame.kind != FrameKind::Kernel
        {
            name += &format!(" [{}]", module.trim_matches(['[', ']']));
        }
        if self.details.lines && frame.line != 0 {
            name += &format!(":{}", frame.line);
        }
        if self.details.kinds {
            name += frame.kind.suffix();
        }
        name
    }

    fn add_function(&mut self, name: String, symbol_length: usize, file: &str) -> FunctionId {
        let id = *self.function_ids.entry(name).or_insert_with_key(|name| {
            self.functions.push_and_get_key(ShownFunction {
                name: name.clone(),
                symbol_length,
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
