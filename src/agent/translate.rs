//! From the JVM's inline records to line entries for the dump and scopes for the meta file.

use super::jvmti::{InlineScope, Jvmti, MethodId, MethodLoad};
use super::methods::{Handle, MethodCache};
use super::options::Options;
use super::recorder::{CompiledMethod, Definitions};
use crate::jitdump::Line;
use crate::machine::Machine;
use crate::meta::{Frame, ScopesBuilder};

/// The bytecode index that stands for no line at all.
const NOWHERE: i32 = i32::MIN;

#[derive(Default)]
pub struct Translator {
    cache: MethodCache,
    scopes: ScopesBuilder,
    /// The current range's frames, outermost first: as the JVM gave them, and as the meta file wants them.
    sources: Vec<(MethodId, i32, Handle)>,
    frames: Vec<Frame>,
    /// Where each line entry starts, its method and its line.
    rows: Vec<(u32, Handle, u32)>,
}

impl Translator {
    pub fn translate<'a>(
        &'a mut self,
        jvm: Jvmti,
        options: &Options,
        (load, code): (&MethodLoad, &'a [u8]),
        live_loads: usize,
        definitions: &mut Definitions,
    ) -> CompiledMethod<'a> {
        self.cache.begin_load(live_loads);
        self.scopes.clear();
        self.sources.clear();
        self.frames.clear();
        self.rows.clear();

        let range = load.code.range();
        // The stubs and handlers after the last scope belong to the method itself.
        let tail = InlineScope { end: range.end, methods: &[load.method], bcis: &[NOWHERE] };
        let wanted = options.jitdump && (options.lines || options.inlines);
        let mut start = 0;
        for scope in load.scopes().take_while(|_| wanted).chain([tail]) {
            let end = scope.end.saturating_sub(range.start).min(code.len() as u64) as u32;
            if end <= start || scope.methods.is_empty() {
                continue;
            }
            let innermost = self.enter(jvm, options, scope, definitions);
            self.scopes.push(end, if options.inlines { &self.frames } else { &self.frames[..1] });
            self.add_row(Machine::HOST.stretch_over_return(code, start), innermost);
            start = end;
        }

        let root = self.cache.resolve(jvm, load.method, options.lines, definitions);
        let meta_id = self.cache.meta_id(root);
        if self.rows.iter().all(|&(.., line)| line == 0) {
            self.rows.clear();
        }
        let line = |&(offset, method, line): &(u32, Handle, u32)| {
            let file = &self.cache.info(method).file;
            Line {
                address: range.start + u64::from(offset),
                line,
                file: if file.is_empty() { b"?" } else { file.as_bytes() },
            }
        };
        CompiledMethod {
            id: load.method,
            meta_id,
            name: self.cache.info(root).display_name(options.names),
            address: range.start,
            code,
            lines: self.rows.iter().map(line).collect(),
            scopes: self.scopes.finish(),
            is_native_wrapper: load.scopes().next().is_none() && jvm.is_native(load.method),
        }
    }

    /// Makes `scope` the current range, and returns its innermost method and line.
    fn enter(
        &mut self,
        jvm: Jvmti,
        options: &Options,
        scope: InlineScope,
        definitions: &mut Definitions,
    ) -> (Handle, u32) {
        let outermost_first = || scope.methods.iter().copied().zip(scope.bcis.iter().copied()).rev();
        // Neighbouring ranges share most of their frames.
        let shared = outermost_first().zip(&self.sources).take_while(|&(new, old)| new == (old.0, old.1)).count();
        self.sources.truncate(shared);
        self.frames.truncate(shared);
        for (id, bci) in outermost_first().skip(shared) {
            let handle = self.cache.resolve(jvm, id, options.lines, definitions);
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
