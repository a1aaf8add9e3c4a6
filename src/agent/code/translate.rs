//! From the JVM's inline records to line entries for the dump and scopes for the meta file.

use std::hash::Hash;
use std::ops::Range;

use super::method_cache::{MethodCache, MethodSlot, MethodSource};
use crate::agent::hotspot::Hotspot;
use crate::agent::jvmti::InlineScope;
use crate::agent::session::Session;
use crate::agent::sink::MethodCode;
use crate::base::Address;
use crate::base::machine::Machine;
use crate::formats::meta;
use crate::jitdump::{Function, Line};

/// Our own bytecode index for code that stands for no line at all.
const NO_BCI: i32 = i32::MIN;

/// A compiled method as an event or a walk describes it.
pub struct DescribedMethod<Id, S> {
    pub method: Id,
    pub code: Range<Address>,
    pub is_native_wrapper: bool,
    /// `InlineScope`s, in ascending order of address.
    pub scopes: S,
}

/// A compiled method as the recorder takes it. It borrows the translator's buffers.
pub struct Translation<'a, Id> {
    pub method: MethodCode<'a>,
    line_rows: &'a [LineEntry],
    cache: &'a MethodCache<Id>,
}

impl<Id: Copy + Default + Eq + Hash> Translation<'_, Id> {
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.line_rows.iter().map(|row| {
            let file = self.cache.source_file(row.source.method);
            Line {
                address: self.method.function.address + u64::from(row.start),
                line: row.source.line,
                file: if file.is_empty() { b"?" } else { file },
            }
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct SlotLine {
    method: MethodSlot,
    line: u32,
}

/// A line entry of the dump, which holds from the offset `start` in the code up to the next entry.
#[derive(Clone, Copy)]
struct LineEntry {
    start: u32,
    source: SlotLine,
}

/// A frame as the JVM gave it, and where the cache has its method.
#[derive(Clone, Copy)]
struct ReportedFrame<Id> {
    method: Id,
    bci: i32,
    slot: MethodSlot,
}

/// Translates one method at a time, and keeps its buffers from each to the next.
#[derive(Default)]
pub struct Translator<Id> {
    cache: MethodCache<Id>,
    code: Vec<u8>,
    name: String,
    scopes: meta::ScopesBuilder,
    line_rows: Vec<LineEntry>,
    /// The frames of the current range of code, outermost first.
    reported_frames: Vec<ReportedFrame<Id>>,
    /// The same frames as the meta file wants them.
    meta_frames: Vec<meta::ScopeFrame>,
}

impl<Id: Copy + Default + Eq + Hash> Translator<Id> {
    /// Call this when a translation was not recorded. Later translations would otherwise refer to
    /// methods that only the lost one has defined.
    pub fn forget_methods(&mut self) {
        self.cache = MethodCache::default();
    }

    /// `None` if the method's range is not code. `live_methods` counts the compiled methods that
    /// are alive.
    pub fn translate<'event>(
        &mut self,
        source: &impl MethodSource<Id = Id>,
        session: &Session,
        hotspot: &Hotspot,
        described: DescribedMethod<Id, impl Iterator<Item = InlineScope<'event, Id>>>,
        live_methods: usize,
    ) -> Option<Translation<'_, Id>>
    where
        Id: 'event,
    {
        let code = described.code;
        hotspot.copy_code(&code, &mut self.code)?;
        self.begin_method(live_methods);

        if session.options.wants_scopes() {
            for scope in described.scopes {
                self.add_scope(source, session, code.start, scope);
            }
        }
        // The stubs and handlers after the last scope belong to the method itself.
        let tail = InlineScope {
            end: code.end,
            methods: &[described.method],
            bcis: &[NO_BCI],
        };
        self.add_scope(source, session, code.start, tail);
        if self.line_rows.iter().all(|row| row.source.line == 0) {
            self.line_rows.clear();
        }

        let slot = self.cache.slot_for(described.method, source, session);
        self.cache
            .spell(slot, session.options.names, &mut self.name);
        Some(Translation {
            method: MethodCode {
                function: Function::new(&self.name, code.start.0, &self.code),
                id: self.cache.meta_id(slot),
                is_native_wrapper: described.is_native_wrapper,
                scopes: self.scopes.finish(),
                definitions: self.cache.definitions(),
            },
            line_rows: &self.line_rows,
            cache: &self.cache,
        })
    }

    fn begin_method(&mut self, live_methods: usize) {
        self.cache.begin_load(live_methods);
        self.scopes.clear();
        self.line_rows.clear();
        self.reported_frames.clear();
        self.meta_frames.clear();
    }

    /// Gives `scope` the code from the end of the last scope up to its own end.
    fn add_scope(
        &mut self,
        source: &impl MethodSource<Id = Id>,
        session: &Session,
        code_start: Address,
        scope: InlineScope<Id>,
    ) {
        let start = self.scopes.end();
        let claimed_end = scope.end.max(code_start).offset_from(code_start);
        let end = claimed_end.min(self.code.len() as u64) as u32;
        if end <= start || scope.depth() == 0 {
            return;
        }
        let innermost = self.set_frames(source, session, scope);
        if session.options.inlines {
            self.scopes.push(end, &self.meta_frames);
        } else {
            self.scopes.push(end, &self.meta_frames[..1]);
        }
        // Most ranges go on with the line before them, and then we need not check whether they
        // follow a call.
        if !self.last_row_is_for(innermost) {
            self.add_row(LineEntry {
                start: Machine::HOST.stretch_over_return(&self.code, start),
                source: innermost,
            });
        }
    }

    /// Makes the frames of `scope` the current ones, and returns the innermost method and line.
    fn set_frames(
        &mut self,
        source: &impl MethodSource<Id = Id>,
        session: &Session,
        scope: InlineScope<Id>,
    ) -> SlotLine {
        // Neighbouring ranges share most of their frames. And the first frame that differs has
        // most often kept its method, which spares us a look-up in the cache.
        let shared = self.count_shared_frames(scope);
        let mut replaced = self.reported_frames.get(shared).copied();
        self.reported_frames.truncate(shared);
        self.meta_frames.truncate(shared);

        // The scope lists its frames innermost first.
        for position in (0..scope.depth() - shared).rev() {
            let method = scope.methods[position];
            let bci = scope.bcis[position];
            let slot = match replaced.take() {
                Some(frame) if frame.method == method => frame.slot,
                _ => self.cache.slot_for(method, source, session),
            };
            self.push_frame(ReportedFrame { method, bci, slot });
        }
        let innermost = self.meta_frames.len() - 1;
        SlotLine {
            method: self.reported_frames[innermost].slot,
            line: self.meta_frames[innermost].line,
        }
    }

    /// How many of the current frames `scope` has too, counted from the outermost.
    fn count_shared_frames(&self, scope: InlineScope<Id>) -> usize {
        let outermost_first = (0..scope.depth()).rev();
        outermost_first
            .zip(&self.reported_frames)
            .take_while(|&(position, frame)| {
                scope.methods[position] == frame.method && scope.bcis[position] == frame.bci
            })
            .count()
    }

    fn push_frame(&mut self, frame: ReportedFrame<Id>) {
        let line = match frame.bci {
            NO_BCI => 0,
            bci => self.cache.line_at(frame.slot, bci),
        };
        self.reported_frames.push(frame);
        self.meta_frames.push(meta::ScopeFrame {
            method: self.cache.meta_id(frame.slot),
            line,
        });
    }

    fn add_row(&mut self, row: LineEntry) {
        // A start that was stretched over a return address can leave the last row with no code.
        if let Some(last) = self.line_rows.last()
            && last.start >= row.start
        {
            self.line_rows.pop();
        }
        if !self.last_row_is_for(row.source) {
            self.line_rows.push(row);
        }
    }

    fn last_row_is_for(&self, source: SlotLine) -> bool {
        let last = self.line_rows.last();
        last.is_some_and(|row| row.source == source)
    }
}
