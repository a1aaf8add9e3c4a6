//! From a place in code to the frames that stand for it.

use std::ops::Range;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::modules::Modules;
use super::profile::Kind;
use super::scopes::ScopeIndex;
use super::step::{Site, Step};
use super::symbols::{self, Symbols};
use crate::codemap::{CodeId, CodeMap, Gap, ModuleId, Place};
use crate::image::{CodeKind, kinds_in};
use crate::java::names::{Style, restyle};

/// Stock `perf inject` makes thousands of images, and each open one holds a descriptor.
const MOST_OPEN_IMAGES: usize = 256;

pub struct Namer<'a> {
    map: &'a CodeMap,
    modules: &'a Modules,
    style: Style,
    inline: bool,
    symbols: Symbols,
    scopes: ScopeIndex,
    /// For each site, its part of `frames`.
    known: FxHashMap<Site, Range<u32>>,
    frames: Vec<u32>,
    methods: FxHashMap<(u32, u32, u32, Kind), u32>,
    image_kinds: FxHashMap<ModuleId, Vec<(u64, CodeKind)>>,
    perf_maps: FxHashMap<u32, RangeMap<u64, String>>,
}

impl<'a> Namer<'a> {
    pub fn new(map: &'a CodeMap, modules: &'a Modules, style: Style, inline: bool) -> Self {
        let (scopes, known, frames, methods, image_kinds, perf_maps) = Default::default();
        Self {
            map,
            modules,
            style,
            inline,
            symbols: Symbols::new(),
            scopes,
            known,
            frames,
            methods,
            image_kinds,
            perf_maps,
        }
    }

    /// Adds the step's frames to `out`, leaf first. Returns why it has no name, if it is generated code without one.
    pub fn push_frames(&mut self, builder: &mut Builder, pid: u32, step: &Step, out: &mut Vec<u32>) -> Option<Gap> {
        if let Site::At(Place::Anonymous(gap)) = step.site {
            let perf_map = self.perf_maps.entry(pid).or_insert_with(|| symbols::perf_map(pid));
            // A map has no times, so it cannot know better than a dump that has them.
            let name = perf_map.get(&step.address).filter(|_| matches!(gap, Gap::NoDump | Gap::NotInDump));
            out.push(match name {
                Some(name) => builder.frame(&restyle(name, self.style), "", 0, CodeKind::by_name(name).into()),
                None => builder.frame("[unknown code]", "", 0, Kind::Other),
            });
            return name.is_none().then_some(gap);
        }
        let range = self.known.get(&step.site).cloned().unwrap_or_else(|| {
            let start = self.frames.len() as u32;
            self.name(builder, step.site);
            self.known.entry(step.site).or_insert(start..self.frames.len() as u32).clone()
        });
        out.extend_from_slice(&self.frames[range.start as usize..range.end as usize]);
        None
    }

    fn name(&mut self, builder: &mut Builder, site: Site) {
        match site {
            Site::At(Place::Code { id, offset }) => self.name_code(builder, id, offset),
            Site::At(Place::File { module, offset }) => self.name_file(builder, module, offset),
            Site::At(_) => self.frames.push(builder.frame("[unknown]", "", 0, Kind::Other)),
            Site::Interpreted { dump, method, line } => {
                self.name_method(builder, dump, method, line, Kind::Interpreted)
            }
            Site::Cut(cut) => self.frames.push(builder.frame(cut.name(), "", 0, Kind::Other)),
        }
    }

    fn name_method(&mut self, builder: &mut Builder, dump: u32, method: u32, line: u32, kind: Kind) {
        let line = if builder.keeps_lines() { line } else { 0 };
        let frame = *self.methods.entry((dump, method, line, kind)).or_insert_with(|| {
            let dump = &self.map.dumps[dump as usize].dump;
            builder.frame(&dump.method_name(method, self.style), dump.method_file(method), line, kind)
        });
        self.frames.push(frame);
    }

    fn name_code(&mut self, builder: &mut Builder, id: CodeId, offset: u32) {
        let (dump, code) = (self.map.dump(id), self.map.code(id));
        let kind = CodeKind::of(dump, code).into();
        let scopes: Vec<_> = self.scopes.frames_at(self.map, id, offset).collect();
        if let Some((outermost, inlined)) = scopes.split_last() {
            for frame in inlined.iter().take(if self.inline { usize::MAX } else { 0 }) {
                self.name_method(builder, id.dump, frame.method, frame.line, Kind::Inlined);
            }
            return self.name_method(builder, id.dump, outermost.method, outermost.line, kind);
        }
        let lines = code.lines.clone().filter(|_| builder.keeps_lines()).into_iter().flatten();
        let source = lines.take_while(|line| line.address <= code.address + u64::from(offset)).last();
        let (file, line) = source.map_or((&b""[..], 0), |source| (source.file, source.line));
        let name = restyle(&dump.styled_name(code, self.style), self.style);
        self.frames.push(builder.frame(&name, &String::from_utf8_lossy(file), line, kind));
    }

    fn name_file(&mut self, builder: &mut Builder, module: ModuleId, offset: u64) {
        let file_name = self.modules.path(module).file_name().unwrap_or_default().to_string_lossy();
        let (is_image, file) = (file_name.starts_with("jitted-"), self.modules.file(module));
        let mut kind = if file_name.starts_with("libjvm.so") { Kind::Jvm } else { Kind::Native };
        if let Some(file) = file.filter(|_| is_image && !self.image_kinds.contains_key(&module)) {
            self.image_kinds.insert(module, kinds_in(file.bytes));
            if self.image_kinds.len().is_multiple_of(MOST_OPEN_IMAGES) {
                self.symbols.forget_sources();
            }
        }
        let mut found = file
            .map(|file| self.symbols.in_file(&file.path, offset, is_image || builder.labels_lines()))
            .unwrap_or_default();
        let Some(outermost) = found.first() else {
            let name = format!("[{}]", file_name.trim_matches(['[', ']']));
            return self.frames.push(builder.frame(&name, "", 0, kind));
        };
        if let Some(kinds) = self.image_kinds.get(&module) {
            let noted = kinds[..kinds.partition_point(|&(address, _)| address <= offset)].last();
            kind = noted.map_or_else(|| CodeKind::by_name(&outermost.name), |&(_, kind)| kind).into();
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
                if is_image && depth > 0 { Kind::Inlined } else { kind },
            ));
        }
    }
}
