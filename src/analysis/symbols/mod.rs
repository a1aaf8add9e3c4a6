//! From the places in a stack to named frames.
//!
//! One step can stand for several frames, where methods were inlined. The frames and their ids are
//! this module's own, so what it has learnt serves any number of profiles.

mod elf;
mod files;
mod generated;
mod kernel;
mod perf_map;

pub use files::CommonFiles;
use files::FileNamer;
use generated::CodeNamer;
#[cfg(feature = "_fuzzing")]
pub use kernel::Kallsyms;
pub use kernel::KernelNamer;
use perf_map::PerfMaps;

use crate::analysis::codemap::{CodeMap, ModuleKind, Place, ProcessId, UnnamedReason};
use crate::analysis::unwind::{Site, Step};
use crate::base::{Address, Pid, Time, Warnings};
use crate::hotspot::names::{Style, restyle};
use crate::hotspot::stub_kind::StubKind;
use crate::model::{FrameId, FrameKind, FrameTable, SourceInfo};
use crate::sys::files::shown;

/// How frames are named, and in what detail. Detail that is not wanted is not looked up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Naming {
    pub style: Style,
    /// Inlined methods get frames of their own.
    pub inlines: bool,
    pub lines: LinesWanted,
}

impl Naming {
    pub fn line_if_wanted(self, line: u32) -> u32 {
        match self.lines {
            LinesWanted::None => 0,
            LinesWanted::OfGeneratedCode | LinesWanted::All => line,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinesWanted {
    #[default]
    None,
    OfGeneratedCode,
    /// Lines of native code too, whose debug info is slow to read.
    All,
}

pub struct Symbols {
    table: FrameTable,
    naming: Naming,
    code: CodeNamer,
    files: FileNamer,
    kernel: KernelNamer,
    perf_maps: PerfMaps,
}

impl Symbols {
    pub fn new(naming: Naming, mut kernel: KernelNamer, info: &SourceInfo) -> Self {
        kernel.sampled_start = info.kernel_start.filter(|_| info.is_from_this_kernel);
        Self {
            table: FrameTable::default(),
            naming,
            code: CodeNamer::new(naming),
            files: FileNamer::new(naming),
            kernel,
            perf_maps: PerfMaps::default(),
        }
    }

    pub fn table(&self) -> &FrameTable {
        &self.table
    }

    /// Reads the symbols that nearly every stack of a JVM needs, while there is time.
    pub fn preload(&self, files: &CommonFiles) {
        self.files.preload(files);
    }

    /// A frame of which only a name is known.
    pub fn plain_frame(&mut self, name: &str, kind: FrameKind) -> FrameId {
        self.table.add_plain_frame(name, kind)
    }

    pub fn kernel_frame(&mut self, address: Address) -> FrameId {
        self.kernel.frame(address, &mut self.table)
    }

    /// The frame for generated code that the code map cannot name, if the process's perf map can.
    pub fn frame_in_perf_map(
        &mut self,
        map: &CodeMap,
        pid: Pid,
        address: Address,
        reason: UnnamedReason,
    ) -> Option<FrameId> {
        // A perf map has no times, so it cannot know better than a dump that has them. A JVM with a budget
        // is read from its memory alone.
        if !matches!(reason, UnnamedReason::NoDump | UnnamedReason::NotInDump)
            || map.budgets.of(pid).is_some()
        {
            return None;
        }
        let name = self.perf_maps.name_at(pid, address)?;
        let restyled = restyle(name, self.naming.style);
        Some(
            self.table
                .add_plain_frame(&restyled, FrameKind::by_name(name)),
        )
    }

    /// The function that holds a place, apart from what is inlined there.
    pub fn function_at(&mut self, map: &CodeMap, place: Place) -> &str {
        let mut frames = Vec::new();
        self.name(map, Site::At(place), &mut frames);
        frames
            .last()
            .map_or("", |&outermost| &self.table.symbol_of(outermost).name)
    }

    pub fn style(&self) -> Style {
        self.naming.style
    }

    /// Whether a caller's return address is the JVM's return barrier. A call chain from a resumed virtual
    /// thread passes there from its thawed frames straight to its carrier's.
    pub fn returns_to_barrier(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        time: Time,
        step: Step,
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
        match map.find(process, step.address, time).found {
            Place::Code { id, offset: 0 } => map.code(id).is_stub(StubKind::ReturnBarrier),
            Place::File { module, offset } => self.files.starts_return_barrier(map, module, offset),
            _ => false,
        }
    }

    /// Adds the site's frames to `out`, innermost first.
    pub fn name(&mut self, map: &CodeMap, site: Site, out: &mut Vec<FrameId>) {
        let (table, code) = (&mut self.table, &mut self.code);
        match site {
            Site::At(Place::Code { id, offset }) => code.name(map, id, offset, table, out),
            Site::At(Place::File { module, offset }) => {
                self.files.name(map, module, offset, table, out);
            }
            Site::Interpreted(at) => {
                out.push(code.method_frame(map, at, FrameKind::Interpreted, table));
            }
            Site::Java(at) => out.push(code.method_frame(map, at, FrameKind::Java, table)),
            Site::Cut(cut) => out.push(table.add_plain_frame(cut.name(), FrameKind::Other)),
            Site::At(Place::Anonymous(_) | Place::Unmapped) => {
                out.push(table.add_plain_frame("[unknown]", FrameKind::Other));
            }
        }
    }

    /// Starts a new table, and returns the old one. What has been read from files is kept.
    pub fn take_table(&mut self, map: &CodeMap) -> FrameTable {
        self.code = CodeNamer::new(self.naming);
        self.files.forget_frames(map);
        self.kernel.forget_frames();
        self.perf_maps = PerfMaps::default();
        std::mem::take(&mut self.table)
    }

    /// Says which frames have no names for lack of a file.
    pub fn explain(&self, map: &CodeMap, warnings: &mut Warnings) {
        if self.kernel.has_failed {
            warnings.add(
                "kernel frames have no names. They need /proc/kallsyms to be readable, on the boot \
                 that was recorded",
            );
        }
        let missing = map.modules.missing();
        let which = match &missing[..] {
            [] => return,
            [only] => shown(only),
            [first, others @ ..] => format!("{} and {} more files", shown(first), others.len()),
        };
        let is_image = |path| ModuleKind::of(path) == ModuleKind::Image;
        let remedy = if missing.into_iter().any(is_image) {
            "An injected recording needs its images where they were written, so run inject again"
        } else {
            "Run the report where it was made, with the folder FILE.jitprof beside the recording if it had one"
        };
        warnings.add(format!(
            "no symbols for {which}: missing, or changed since the recording. {remedy}"
        ));
    }
}
