//! From the steps of a sample to named frames.
//!
//! One step can stand for several frames, where methods were inlined. The frames and their ids are
//! this module's own, so what it has learnt serves any number of profiles.

mod elf;
mod files;
mod generated;
mod kernel;
mod perf_map;

use std::ops::Range;
use std::path::Path;

use files::FileNamer;
use generated::CodeNamer;
#[cfg(feature = "_fuzzing")]
pub use kernel::Kallsyms;
pub use kernel::KernelNamer;
use perf_map::PerfMaps;
use rustc_hash::FxHashMap;

use crate::analysis::codemap::{CodeMap, Gap, Place, ProcessId, Resolver};
use crate::analysis::unwind::{Site, Step};
use crate::base::{Address, Warnings};
use crate::hotspot::names::{NATIVE_MARK, Style, restyle};
use crate::hotspot::stub_kind::StubKind;
use crate::model::{Cut, FrameId, FrameKind, FrameTable, Sample};
use crate::sys::files::shown;

/// What frames are to say. What is not wanted is not looked up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Naming {
    pub style: Style,
    /// Inlined methods get frames of their own.
    pub inlines: bool,
    pub lines: LinesWanted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinesWanted {
    #[default]
    None,
    OfGeneratedCode,
    /// Of native code too, whose debug info is slow to read.
    All,
}

/// A sample's frames, and what is wrong with them.
#[derive(Default)]
pub struct NamedStack {
    /// Leaf first, and never empty.
    pub frames: Vec<FrameId>,
    /// Why generated code in it has no name.
    pub unnamed: Option<Gap>,
    /// Frames are missing between two that are known.
    pub has_inner_gap: bool,
    /// It lacks frames that a virtual thread has on the heap.
    pub has_frozen_frames: bool,
    /// Why its outermost frames are missing.
    pub cut: Option<Cut>,
}

pub struct Symbols {
    table: FrameTable,
    naming: Naming,
    code: CodeNamer,
    files: FileNamer,
    kernel: KernelNamer,
    perf_maps: PerfMaps,
    resolver: Resolver,
    /// For each site that has been named, its part of `frames_of_sites`.
    sites: FxHashMap<Site, Range<u32>>,
    frames_of_sites: Vec<FrameId>,
}

impl Symbols {
    pub fn new(naming: Naming, kernel: KernelNamer) -> Self {
        Self {
            table: FrameTable::default(),
            naming,
            code: CodeNamer::new(naming),
            files: FileNamer::new(naming),
            kernel,
            perf_maps: PerfMaps::default(),
            resolver: Resolver::default(),
            sites: FxHashMap::default(),
            frames_of_sites: Vec::new(),
        }
    }

    pub fn table(&self) -> &FrameTable {
        &self.table
    }

    /// Reads the symbols that nearly every stack of a JVM needs. Doing that first gives the kernel
    /// time to list its own, for which the first sample would otherwise wait.
    pub fn read_ahead(&self, map: &CodeMap) {
        self.files.read_ahead(map);
    }

    /// Fills `stack` with the sample's label, its kernel frames, and those of its `steps`.
    pub fn name(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        sample: &Sample,
        steps: &[Step],
        stack: &mut NamedStack,
    ) {
        stack.frames.clear();
        stack.unnamed = None;
        stack.has_inner_gap = false;
        stack.has_frozen_frames = false;
        stack.cut = None;
        if !sample.detail.label.is_empty() {
            let label = String::from_utf8_lossy(sample.detail.label);
            stack
                .frames
                .push(self.table.add_plain_frame(&label, FrameKind::Label));
        }
        for address in sample.kernel_positions() {
            stack
                .frames
                .push(self.kernel.frame(address, &mut self.table));
        }
        for (depth, step) in steps.iter().enumerate() {
            let is_leaf = depth == 0;
            // A call chain from a resumed virtual thread passes from its thawed frames straight to
            // its carrier's.
            if !is_leaf && self.returns_to_barrier(map, process, sample, step) {
                stack.frames.push(
                    self.table
                        .add_plain_frame(Cut::Frozen.name(), FrameKind::Other),
                );
                stack.has_frozen_frames = true;
            } else if let Site::At(Place::Anonymous(gap)) = step.site {
                self.name_anonymous(sample, step.address, gap, stack);
            } else {
                self.name_site(map, step.site, is_leaf, &mut stack.frames);
            }
            self.merge_trampoline_frames(&mut stack.frames);
        }

        for (depth, step) in steps.iter().enumerate() {
            match step.site {
                Site::Cut(Cut::Frozen) => stack.has_frozen_frames = true,
                Site::Cut(cut) if depth + 1 == steps.len() => stack.cut = Some(cut),
                Site::Cut(_) => stack.has_inner_gap = true,
                _ => {}
            }
        }
        if stack.frames.is_empty() {
            stack
                .frames
                .push(self.table.add_plain_frame("[unknown]", FrameKind::Other));
        }
    }

    /// The function that holds a place, apart from what is inlined there.
    pub fn function_at(&mut self, map: &CodeMap, place: Place) -> &str {
        let mut frames = Vec::new();
        self.name_anew(map, Site::At(place), &mut frames);
        frames
            .last()
            .map_or("", |&outermost| &self.table.symbol_of(outermost).name)
    }

    pub fn style(&self) -> Style {
        self.naming.style
    }

    fn returns_to_barrier(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        sample: &Sample,
        step: &Step,
    ) -> bool {
        // The barrier lies among the JVM's stubs. Knowing that spares us a look-up for most frames.
        let follows_stub = match step.site {
            Site::At(Place::Code { id, .. }) => {
                !map.code(id).is_method() && !map.code(id).is_stub(StubKind::Interpreter)
            }
            Site::At(Place::File { module, offset }) => self.files.may_be_stub(map, module, offset),
            Site::At(Place::Anonymous(_)) => true,
            Site::At(Place::Unmapped) | Site::Interpreted(_) | Site::Java(_) | Site::Cut(_) => {
                false
            }
        };
        if !follows_stub {
            return false;
        }
        match self
            .resolver
            .find(map, process, step.address, sample.time)
            .found
        {
            Place::Code { id, offset: 0 } => map.code(id).is_stub(StubKind::ReturnBarrier),
            Place::File { module, offset } => self.files.starts_return_barrier(map, module, offset),
            _ => false,
        }
    }

    fn name_anonymous(
        &mut self,
        sample: &Sample,
        address: Address,
        gap: Gap,
        stack: &mut NamedStack,
    ) {
        // A perf map has no times, so it cannot know better than a dump that has them.
        if matches!(gap, Gap::NoDump | Gap::NotInDump)
            && let Some(name) = self.perf_maps.name_at(sample.task.pid, address)
        {
            let restyled = restyle(name, self.naming.style);
            stack.frames.push(
                self.table
                    .add_plain_frame(&restyled, FrameKind::by_name(name)),
            );
        } else {
            stack.frames.push(
                self.table
                    .add_plain_frame("[unknown code]", FrameKind::Other),
            );
            stack.unnamed.get_or_insert(gap);
        }
    }

    fn name_site(&mut self, map: &CodeMap, site: Site, is_leaf: bool, out: &mut Vec<FrameId>) {
        // Leaves are many, and remembering them would make memory grow with the samples.
        if is_leaf && self.is_quick_to_name(map, site) {
            return self.name_anew(map, site, out);
        }
        if let Some(known) = self.sites.get(&site) {
            out.extend(&self.frames_of_sites[known.start as usize..known.end as usize]);
            return;
        }
        let first = out.len();
        self.name_anew(map, site, out);
        let start = self.frames_of_sites.len() as u32;
        self.frames_of_sites.extend(&out[first..]);
        self.sites
            .insert(site, start..self.frames_of_sites.len() as u32);
    }

    fn is_quick_to_name(&self, map: &CodeMap, site: Site) -> bool {
        match site {
            Site::At(Place::File { module, offset }) => {
                self.files.known_frame(module, offset).is_some()
            }
            Site::At(Place::Code { id, .. }) => map.code(id).is_method(),
            _ => false,
        }
    }

    /// Adds the site's frames to `out`, innermost first.
    fn name_anew(&mut self, map: &CodeMap, site: Site, out: &mut Vec<FrameId>) {
        let table = &mut self.table;
        match site {
            Site::At(Place::Code { id, offset }) => self.code.name(map, id, offset, table, out),
            Site::At(Place::File { module, offset }) => {
                self.files.name(map, module, offset, table, out);
            }
            Site::Interpreted(line) => {
                out.push(
                    self.code
                        .frame_without_code(map, line, FrameKind::Interpreted, table),
                );
            }
            Site::Java(line) => {
                out.push(
                    self.code
                        .frame_without_code(map, line, FrameKind::Java, table),
                );
            }
            Site::Cut(cut) => out.push(table.add_plain_frame(cut.name(), FrameKind::Other)),
            Site::At(Place::Anonymous(_) | Place::Unmapped) => {
                out.push(table.add_plain_frame("[unknown]", FrameKind::Other));
            }
        }
    }

    /// A trampoline builds two frames for one call.
    fn merge_trampoline_frames(&self, frames: &mut Vec<FrameId>) {
        if let [.., inner, outer] = frames[..]
            && inner == outer
            && self.table.symbol_of(outer).name.ends_with(NATIVE_MARK)
        {
            frames.pop();
        }
    }

    /// Starts a new table, since this one would grow with all the code that there ever was. What
    /// has been read from files is kept.
    pub fn forget_frames(&mut self, map: &CodeMap) {
        self.table = FrameTable::default();
        self.sites.clear();
        self.frames_of_sites.clear();
        self.code = CodeNamer::new(self.naming);
        self.files.forget_frames(map);
        self.kernel.forget_frames();
        self.perf_maps = PerfMaps::default();
    }

    /// Says which frames have no names for lack of a file.
    pub fn explain(&self, map: &CodeMap, warnings: &mut Warnings) {
        if self.kernel.has_failed() {
            warnings.add(
                "kernel frames have no names. They need /proc/kallsyms to be readable, on the boot \
                 that was recorded",
            );
        }
        let which = match &map.modules.missing()[..] {
            [] => return,
            [only] => shown(only),
            [first, others @ ..] => format!("{} and {} more files", shown(first), others.len()),
        };
        let is_image = |path: &Path| {
            (path.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(b"jitted-"))
        };
        let remedy = if map.modules.missing().iter().any(|path| is_image(path)) {
            "An injected recording needs its images where they were written, so run inject again"
        } else {
            "Run the report where it was made, with the folder FILE.jitprof beside the recording if it had one"
        };
        warnings.add(format!(
            "no symbols for {which}: missing, or changed since the recording. {remedy}"
        ));
    }
}
