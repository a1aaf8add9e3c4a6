//! From the JVM's inline records to line entries for the dump and scopes for the meta file.

use std::hash::Hash;
use std::ops::Range;

use super::hotspot::Hotspot;
use super::jvmti::InlineScope;
use super::methods::{Handle, MethodCache, MethodSource, SourceFiles};
use super::session::Session;
use crate::base::machine::Machine;
use crate::formats::meta::{Frame, Scopes, ScopesBuilder};
use crate::java::names::set_method_name;
use crate::jitdump::Line;

/// The bytecode index that stands for no line at all.
const NOWHERE: i32 = i32::MIN;

/// Where a line entry starts, its method and its line.
type Row = (u32, Handle, u32);

/// A compiled method as an event or a walk describes it.
pub struct Load<Id, Scopes> {
    pub method: Id,
    pub code: Range<u64>,
    pub is_native_wrapper: bool,
    /// Yields `InlineScope`s in ascending order of address.
    pub scopes: Scopes,
}

pub struct CompiledMethod<'a> {
    pub meta_id: u32,
    pub name: &'a str,
    pub address: u64,
    pub code: &'a [u8],
    pub scopes: Scopes<'a>,
    pub is_native_wrapper: bool,
    /// Meta records for the methods that it is the first to mention.
    pub definitions: &'a [u8],
    rows: &'a [Row],
    files: SourceFiles<'a>,
}

impl CompiledMethod<'_> {
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.rows.iter().map(|&(offset, method, line)| {
            let file = self.files.of(method);
            Line {
                address: self.address + u64::from(offset),
                line,
                file: if file.is_empty() { b"?" } else { file },
            }
        })
    }
}

/// It keeps its buffers from load to load.
pub struct Translator<Id> {
    cache: MethodCache<Id>,
    scopes: ScopesBuilder,
    /// The current range's frames, outermost first: as the JVM gave them, and as the meta file
    /// wants them.
    sources: Vec<(Id, i32, Handle)>,
    frames: Vec<Frame>,
    rows: Vec<Row>,
    code: Vec<u8>,
    name: String,
}

impl<Id> Default for Translator<Id> {
    fn default() -> Self {
        Self {
            cache: MethodCache::default(),
            scopes: ScopesBuilder::default(),
            sources: Vec::new(),
            frames: Vec::new(),
            rows: Vec::new(),
            code: Vec::new(),
            name: String::new(),
        }
    }
}

impl<Id: Copy + Eq + Hash> Translator<Id> {
    /// To be called when a translation was not recorded, since later ones would rely on the methods
    /// that it defined.
    pub fn forget_methods(&mut self) {
        self.cache = MethodCache::default();
    }

    /// `None` if the load's range is not code.
    pub fn translate<'a, 'event>(
        &'a mut self,
        source: &impl MethodSource<Id = Id>,
        session: &Session,
        hotspot: &Hotspot,
        load: Load<Id, impl Iterator<Item = InlineScope<'event, Id>>>,
        live_loads: usize,
    ) -> Option<CompiledMethod<'a>>
    where
        Id: 'event,
    {
        hotspot.copy_code(&load.code, &mut self.code)?;
        self.cache.begin_load(live_loads);
        self.scopes.clear();
        self.sources.clear();
        self.frames.clear();
        self.rows.clear();

        if session.options.wants_scopes() {
            for scope in load.scopes {
                self.add_scope(source, session, load.code.start, scope);
            }
        }
        // The stubs and handlers after the last scope belong to the method itself.
        let tail = InlineScope {
            end: load.code.end,
            methods: &[load.method],
            bcis: &[NOWHERE],
        };
        self.add_scope(source, session, load.code.start, tail);

        let options = &session.options;
        let root = self
            .cache
            .resolve(source, load.method, options.lines, &session.method_ids);
        let meta_id = self.cache.meta_id(root);
        if self.rows.iter().all(|&(.., line)| line == 0) {
            self.rows.clear();
        }
        let [class, name, descriptor] = self.cache.signature(root);
        set_method_name(&mut self.name, options.names, class, name, descriptor);
        Some(CompiledMethod {
            meta_id,
            name: &self.name,
            address: load.code.start,
            code: &self.code,
            definitions: self.cache.definitions(),
            rows: &self.rows,
            files: self.cache.source_files(),
            scopes: self.scopes.finish(),
            is_native_wrapper: load.is_native_wrapper,
        })
    }

    fn add_scope(
        &mut self,
        source: &impl MethodSource<Id = Id>,
        session: &Session,
        address: u64,
        scope: InlineScope<Id>,
    ) {
        let start = self.scopes.end();
        let end = scope
            .end
            .saturating_sub(address)
            .min(self.code.len() as u64) as u32;
        if end <= start || scope.methods.is_empty() || scope.bcis.is_empty() {
            return;
        }
        let innermost = self.enter(source, session, scope);
        self.scopes.push(
            end,
            if session.options.inlines {
                &self.frames
            } else {
                &self.frames[..1]
            },
        );
        // Most ranges go on with the line before them, and then we need not look whether they
        // follow a call.
        if self
            .rows
            .last()
            .is_none_or(|&(_, method, line)| (method, line) != innermost)
        {
            self.add_row(
                Machine::HOST.stretch_over_return(&self.code, start),
                innermost,
            );
        }
    }

    /// Makes `scope` the current range, and returns its innermost method and line.
    fn enter(
        &mut self,
        methods: &impl MethodSource<Id = Id>,
        session: &Session,
        scope: InlineScope<Id>,
    ) -> (Handle, u32) {
        let depth = scope.methods.len().min(scope.bcis.len());
        let source = |level: usize| {
            (
                scope.methods[depth - 1 - level],
                scope.bcis[depth - 1 - level],
            )
        };
        // Neighbouring ranges share most of their frames.
        let shared = (0..depth)
            .zip(&self.sources)
            .take_while(|&(level, old)| source(level) == (old.0, old.1))
            .count();
        // Most often, only the place in the innermost method has changed.
        let mut previous = self
            .sources
            .get(shared)
            .map(|&(id, _, handle)| (id, handle));
        self.sources.truncate(shared);
        self.frames.truncate(shared);
        for (id, bci) in (shared..depth).map(source) {
            let handle = match previous.take() {
                Some((known, handle)) if known == id => handle,
                _ => self
                    .cache
                    .resolve(methods, id, session.options.lines, &session.method_ids),
            };
            let line = if bci == NOWHERE {
                0
            } else {
                self.cache.line_at(handle, bci)
            };
            self.sources.push((id, bci, handle));
            self.frames.push(Frame {
                method: self.cache.meta_id(handle),
                line,
            });
        }
        let innermost = self.frames.len() - 1;
        (self.sources[innermost].2, self.frames[innermost].line)
    }

    fn add_row(&mut self, start: u32, (method, line): (Handle, u32)) {
        if self
            .rows
            .last()
            .is_some_and(|&(last_start, ..)| last_start >= start)
        {
            self.rows.pop();
        }
        if self
            .rows
            .last()
            .is_none_or(|&(_, last_method, last_line)| (last_method, last_line) != (method, line))
        {
            self.rows.push((start, method, line));
        }
    }
}
