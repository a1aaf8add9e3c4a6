//! From the JVM's inline records to line entries for the dump and scopes for the meta file.

use super::jvmti::{InlineScope, Jvmti, MethodId, MethodLoad};
use super::methods::{Handle, MethodCache, MethodIds};
use super::options::Options;
use crate::java::names::set_method_name;
use crate::jitdump::Line;
use crate::machine::Machine;
use crate::meta::{Frame, Scopes, ScopesBuilder};

/// The bytecode index that stands for no line at all.
const NOWHERE: i32 = i32::MIN;

/// Where a line entry starts, its method and its line.
type Row = (u32, Handle, u32);

pub struct CompiledMethod<'a> {
    pub id: MethodId,
    pub meta_id: u32,
    pub name: &'a str,
    pub address: u64,
    pub code: &'a [u8],
    pub scopes: Scopes<'a>,
    pub is_native_wrapper: bool,
    /// Meta records for the methods that it is the first to mention.
    pub definitions: &'a [u8],
    rows: &'a [Row],
    methods: &'a MethodCache,
}

impl CompiledMethod<'_> {
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.rows.iter().map(|&(offset, method, line)| {
            let file = self.methods.file(method);
            Line { address: self.address + u64::from(offset), line, file: if file.is_empty() { b"?" } else { file } }
        })
    }
}

/// It keeps its buffers from load to load.
#[derive(Default)]
pub struct Translator {
    cache: MethodCache,
    scopes: ScopesBuilder,
    /// The current range's frames, outermost first: as the JVM gave them, and as the meta file wants them.
    sources: Vec<(MethodId, i32, Handle)>,
    frames: Vec<Frame>,
    rows: Vec<Row>,
    code: Vec<u8>,
    name: String,
}

impl Translator {
    pub fn translate<'a>(
        &'a mut self,
        jvm: Jvmti,
        options: &Options,
        load: &MethodLoad,
        live_loads: usize,
        ids: &MethodIds,
    ) -> CompiledMethod<'a> {
        self.cache.begin_load(live_loads);
        self.scopes.clear();
        self.sources.clear();
        self.frames.clear();
        self.rows.clear();

        let range = load.code.range();
        load.code.copy(&range, &mut self.code);
        // The stubs and handlers after the last scope belong to the method itself.
        let tail = InlineScope { end: range.end, methods: &[load.method], bcis: &[NOWHERE] };
        let wanted = options.jitdump && (options.lines || options.inlines);
        let mut start = 0;
        for scope in load.scopes().take_while(|_| wanted).chain([tail]) {
            let end = scope.end.saturating_sub(range.start).min(self.code.len() as u64) as u32;
            if end <= start || scope.methods.is_empty() {
                continue;
            }
            let innermost = self.enter(jvm, options, scope, ids);
            self.scopes.push(end, if options.inlines { &self.frames } else { &self.frames[..1] });
            // Looking for a call is the dear part, and most ranges go on with the line before them.
            if self.rows.last().is_none_or(|&(_, method, line)| (method, line) != innermost) {
                self.add_row(Machine::HOST.stretch_over_return(&self.code, start), innermost);
            }
            start = end;
        }

        let root = self.cache.resolve(jvm, load.method, options.lines, ids);
        let meta_id = self.cache.meta_id(root);
        if self.rows.iter().all(|&(.., line)| line == 0) {
            self.rows.clear();
        }
        let [class, name, descriptor] = self.cache.signature(root);
        set_method_name(&mut self.name, options.names, class, name, descriptor);
        CompiledMethod {
            id: load.method,
            meta_id,
            name: &self.name,
            address: range.start,
            code: &self.code,
            definitions: self.cache.definitions(),
            rows: &self.rows,
            methods: &self.cache,
            scopes: self.scopes.finish(),
            is_native_wrapper: load.scopes().next().is_none() && jvm.is_native(load.method),
        }
    }

    /// Makes `scope` the current range, and returns its innermost method and line.
    fn enter(&mut self, jvm: Jvmti, options: &Options, scope: InlineScope, ids: &MethodIds) -> (Handle, u32) {
        let depth = scope.methods.len().min(scope.bcis.len());
        let source = |level: usize| (scope.methods[depth - 1 - level], scope.bcis[depth - 1 - level]);
        // Neighbouring ranges share most of their frames.
        let shared = (0..depth).zip(&self.sources).take_while(|&(level, old)| source(level) == (old.0, old.1)).count();
        // Most often, only the place in the innermost method has changed.
        let mut previous = self.sources.get(shared).map(|&(id, _, handle)| (id, handle));
        self.sources.truncate(shared);
        self.frames.truncate(shared);
        for (id, bci) in (shared..depth).map(source) {
            let handle = match previous.take() {
                Some((known, handle)) if known == id => handle,
                _ => self.cache.resolve(jvm, id, options.lines, ids),
            };
            let line = if bci == NOWHERE { 0 } else { self.cache.line_at(handle, bci) };
            self.sources.push((id, bci, handle));
            self.frames.push(Frame { method: self.cache.meta_id(handle), line });
        }
        let innermost = self.frames.len() - 1;
        (self.sources[innermost].2, self.frames[innermost].line)
    }

    fn add_row(&mut self, start: u32, (method, line): (Handle, u32)) {
        if self.rows.last().is_some_and(|&(last_start, ..)| last_start >= start) {
            self.rows.pop();
        }
        if self.rows.last().is_none_or(|&(_, last_method, last_line)| (last_method, last_line) != (method, line)) {
            self.rows.push((start, method, line));
        }
    }
}
