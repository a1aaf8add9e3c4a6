//! From a place in code to the frames that stand for it.

use std::ops::Range;
use std::path::Path;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::modules::Modules;
use super::profile::Kind;
use super::scopes::ScopeIndex;
use super::step::{Cut, Site, Step};
use super::symbols::{self, Symbol, Symbols};
use super::tally::Flaws;
use crate::codemap::{CodeId, CodeMap, Gap, ModuleId, Place, ProcessId, Resolver};
use crate::formats::perfdata::Sample;
use crate::image::{CodeKind, kinds_in};
use crate::java::names::{NATIVE_MARK, Style, restyle};
use crate::java::stub_kind::StubKind;

/// Stock `perf inject` makes thousands of images, and each open one holds a descriptor.
const MOST_OPEN_IMAGES: usize = 256;

pub struct Namer<'a> {
    map: &'a CodeMap,
    resolver: Resolver<'a>,
    modules: &'a Modules,
    style: Style,
    inline: bool,
    symbols: Symbols,
    scopes: ScopeIndex,
    /// For each site, its part of `frames`.
    known: FxHashMap<Site, Range<u32>>,
    frames: Vec<u32>,
    methods: FxHashMap<(u32, u32, u32, Kind), u32>,
    /// The frame for the known offsets of each native function, where its name is all that is
    /// wanted.
    functions: FxHashMap<ModuleId, RangeMap<u64, u32>>,
    /// For each module.
    is_image: Vec<bool>,
    image_kinds: FxHashMap<ModuleId, Vec<(u64, CodeKind)>>,
    barriers_in_images: FxHashMap<Place, bool>,
    perf_maps: FxHashMap<u32, RangeMap<u64, String>>,
}

impl<'a> Namer<'a> {
    pub fn new(map: &'a CodeMap, modules: &'a Modules, style: Style, inline: bool) -> Self {
        let (scopes, known, frames, methods, image_kinds, perf_maps) = Default::default();
        let is_image = |path: &Path| {
            path.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"jitted-"))
        };
        Self {
            map,
            resolver: Resolver::new(map),
            is_image: map
                .survey
                .modules
                .iter()
                .map(|(module, _)| is_image(&module.path))
                .collect(),
            barriers_in_images: FxHashMap::default(),
            modules,
            style,
            inline,
            symbols: Symbols::new(),
            scopes,
            known,
            frames,
            methods,
            functions: FxHashMap::default(),
            image_kinds,
            perf_maps,
        }
    }

    /// Adds the frames for a sample's steps to `out`, leaf first.
    pub fn push_frames(
        &mut self,
        builder: &mut Builder,
        sample: &Sample,
        process: ProcessId,
        steps: &[Step],
        out: &mut Vec<u32>,
    ) -> Flaws {
        let mut unnamed = None;
        let mut has_inner_gap = steps
            .iter()
            .rev()
            .skip(1)
            .any(|step| matches!(step.site, Site::Cut(_)));
        for (depth, step) in steps.iter().enumerate() {
            let is_call_from_stub = depth > 0 && self.may_be_stub(step.site);
            match step.site {
                // A call chain from a resumed virtual thread passes from its thawed frames straight
                // to its carrier's.
                _ if is_call_from_stub
                    && self.is_return_barrier(process, step.address, sample.time) =>
                {
                    out.push(builder.frame(Cut::Broken.name(), "", 0, Kind::Other));
                    has_inner_gap = true;
                }
                Site::At(Place::Anonymous(gap)) => {
                    let frame = self.in_perf_map(builder, sample.pid, step.address, gap);
                    unnamed = unnamed.or(frame.is_none().then_some(gap));
                    out.push(
                        frame
                            .unwrap_or_else(|| builder.frame("[unknown code]", "", 0, Kind::Other)),
                    );
                }
                // Leaves are many, and remembering them would make memory grow with the samples.
                site if depth == 0 && self.is_quick_to_name(site) => {
                    let start = self.frames.len();
                    self.name(builder, site);
                    out.extend(self.frames.drain(start..));
                }
                site => {
                    let range = self.frames_of(builder, site);
                    out.extend(
                        self.frames[range.start as usize..range.end as usize]
                            .iter()
                            .copied(),
                    );
                }
            }
            // A trampoline's two frames are one call.
            if let [.., inner, outer] = out[..]
                && inner == outer
                && builder
                    .profile
                    .function_of(outer)
                    .name
                    .ends_with(NATIVE_MARK)
            {
                out.pop();
            }
        }
        Flaws {
            unnamed,
            has_inner_gap,
        }
    }

    /// Whether it is anything but a method, the interpreter or a library. This only spares us a
    /// look-up for most frames.
    fn may_be_stub(&self, site: Site) -> bool {
        match site {
            Site::At(Place::Code { id, .. }) => {
                let code = self.map.code(id);
                code.compiled.is_none() && !code.is_named("Interpreter")
            }
            Site::At(Place::File { module, offset }) => {
                self.is_image(module)
                    && self
                        .kind_in_image(module, offset)
                        .is_none_or(|kind| kind == CodeKind::Stub)
            }
            Site::At(Place::Anonymous(_)) => true,
            Site::At(Place::Unmapped) | Site::Interpreted { .. } | Site::Cut(_) => false,
        }
    }

    fn is_return_barrier(&mut self, process: ProcessId, address: u64, time: u64) -> bool {
        match self.resolver.find(process, address, time) {
            Place::Code { id, offset } => {
                offset == 0 && self.map.code(id).stub_kind == StubKind::ReturnBarrier
            }
            place @ Place::File { module, offset } if self.is_image(module) => {
                *self.barriers_in_images.entry(place).or_insert_with(|| {
                    let found = self
                        .modules
                        .file(module)
                        .and_then(|file| self.symbols.in_file(&file.path, offset, true));
                    found.is_some_and(|(extent, symbols)| {
                        extent.start == offset
                            && StubKind::of(&symbols[0].name) == StubKind::ReturnBarrier
                    })
                })
            }
            _ => false,
        }
    }

    /// Whether `inject` or `perf inject` wrote it.
    fn is_image(&self, module: ModuleId) -> bool {
        self.is_image[module as usize]
    }

    /// `None` unless we wrote the image, and have named a frame in it already.
    fn kind_in_image(&self, module: ModuleId, offset: u64) -> Option<CodeKind> {
        let kinds = self.image_kinds.get(&module)?;
        kinds[..kinds.partition_point(|&(address, _)| address <= offset)]
            .last()
            .map(|&(_, kind)| kind)
    }

    fn in_perf_map(
        &mut self,
        builder: &mut Builder,
        pid: u32,
        address: u64,
        gap: Gap,
    ) -> Option<u32> {
        let perf_map = self
            .perf_maps
            .entry(pid)
            .or_insert_with(|| symbols::perf_map(pid));
        // A map has no times, so it cannot know better than a dump that has them.
        let name = perf_map
            .get(&address)
            .filter(|_| matches!(gap, Gap::NoDump | Gap::NotInDump))?;
        Some(builder.frame(
            &restyle(name, self.style),
            "",
            0,
            CodeKind::by_name(name).into(),
        ))
    }

    fn is_quick_to_name(&self, site: Site) -> bool {
        match site {
            Site::At(Place::File { module, offset }) => {
                self.known_function(module, offset).is_some()
            }
            Site::At(Place::Code { id, .. }) => self.map.code(id).compiled.is_some(),
            _ => false,
        }
    }

    fn known_function(&self, module: ModuleId, offset: u64) -> Option<u32> {
        self.functions.get(&module)?.get(&offset).copied()
    }

    fn frames_of(&mut self, builder: &mut Builder, site: Site) -> Range<u32> {
        self.known.get(&site).cloned().unwrap_or_else(|| {
            let start = self.frames.len() as u32;
            self.name(builder, site);
            self.known
                .entry(site)
                .or_insert(start..self.frames.len() as u32)
                .clone()
        })
    }

    fn name(&mut self, builder: &mut Builder, site: Site) {
        match site {
            Site::At(Place::Code { id, offset }) => self.name_code(builder, id, offset),
            Site::At(Place::File { module, offset }) => self.name_file(builder, module, offset),
            // Its name goes by its address, which the site does not tell.
            Site::At(Place::Anonymous(_)) => {}
            Site::At(Place::Unmapped) => {
                self.frames
                    .push(builder.frame("[unknown]", "", 0, Kind::Other))
            }
            Site::Interpreted { dump, method, line } => {
                self.name_method(builder, dump, method, line, Kind::Interpreted)
            }
            Site::Cut(cut) => self
                .frames
                .push(builder.frame(cut.name(), "", 0, Kind::Other)),
        }
    }

    fn name_method(
        &mut self,
        builder: &mut Builder,
        dump: u32,
        method: u32,
        line: u32,
        kind: Kind,
    ) {
        let line = if builder.keeps_lines() { line } else { 0 };
        let frame = *self
            .methods
            .entry((dump, method, line, kind))
            .or_insert_with(|| {
                let dump = &self.map.dumps[dump as usize].dump;
                builder.frame(
                    &dump.method_name(method, self.style),
                    dump.method_file(method),
                    line,
                    kind,
                )
            });
        self.frames.push(frame);
    }

    fn name_code(&mut self, builder: &mut Builder, id: CodeId, offset: u32) {
        let (dump, code) = (self.map.dump(id), self.map.code(id));
        let kind = CodeKind::of(code).into();
        let scopes: Vec<_> = self.scopes.frames_at(self.map, id, offset).collect();
        if let Some((outermost, inlined)) = scopes.split_last() {
            for frame in inlined
                .iter()
                .take(if self.inline { usize::MAX } else { 0 })
            {
                self.name_method(builder, id.dump, frame.method, frame.line, Kind::Inlined);
            }
            return self.name_method(builder, id.dump, outermost.method, outermost.line, kind);
        }
        let lines = code
            .lines
            .clone()
            .filter(|_| builder.keeps_lines())
            .into_iter()
            .flatten();
        let source = lines
            .take_while(|line| line.address <= code.address + u64::from(offset))
            .last();
        let (file, line) = source.map_or((&b""[..], 0), |source| (source.file, source.line));
        let name = restyle(&dump.styled_name(code, self.style), self.style);
        self.frames
            .push(builder.frame(&name, &String::from_utf8_lossy(file), line, kind));
    }

    fn name_file(&mut self, builder: &mut Builder, module: ModuleId, offset: u64) {
        if let Some(frame) = self.known_function(module, offset) {
            return self.frames.push(frame);
        }
        let file_name = self
            .modules
            .path(module)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let (is_image, file) = (self.is_image(module), self.modules.file(module));
        let mut kind = if file_name.starts_with("libjvm.so") {
            Kind::Jvm
        } else {
            Kind::Native
        };
        if let Some(file) = file.filter(|_| is_image && !self.image_kinds.contains_key(&module)) {
            self.image_kinds.insert(module, kinds_in(file.bytes));
            if self.image_kinds.len().is_multiple_of(MOST_OPEN_IMAGES) {
                self.symbols.forget_sources();
            }
        }
        let wants_sources = is_image || builder.labels_lines();
        let found = file.and_then(|file| self.symbols.in_file(&file.path, offset, wants_sources));
        let Some((extent, mut found)) = found else {
            let name = format!("[{}]", file_name.trim_matches(['[', ']']));
            return self.frames.push(builder.frame(&name, "", 0, kind));
        };
        if is_image {
            kind = self
                .kind_in_image(module, offset)
                .unwrap_or_else(|| CodeKind::by_name(&found[0].name))
                .into();
        }
        found.truncate(if self.inline { usize::MAX } else { 1 });
        for (depth, symbol) in found.iter().enumerate().rev() {
            let name = if is_image {
                restyle(&symbol.name, self.style)
            } else {
                symbols::without_parameters(&symbol.name).to_owned()
            };
            self.frames.push(builder.frame(
                &name,
                &symbol.file,
                symbol.line,
                if is_image && depth > 0 {
                    Kind::Inlined
                } else {
                    kind
                },
            ));
        }
        if let ([Symbol { line: 0, .. }], Some(&frame), false) =
            (&found[..], self.frames.last(), wants_sources)
        {
            self.functions
                .entry(module)
                .or_default()
                .insert(extent, frame);
        }
    }
}
