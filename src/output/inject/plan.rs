//! What a process's image must hold: the code that was sampled, and stand-ins for frames that have
//! no address.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::job::InjectJob;
use crate::analysis::codemap::{CodeId, CodeMap, DumpId, Place};
use crate::analysis::unwind::{MethodLine, Site};
use crate::base::Time;
use crate::base::table::Table;
use crate::formats::meta::{Method, MethodId};
use crate::model::{Cut, FrameKind};
use crate::output::image::{ImageFunction, ImageFunctionId, SourceLine, StandIn};

/// What a function of the image is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject<'a> {
    /// A dump's code, wherever it has moved.
    Code {
        dump: DumpId,
        record_offset: u64,
    },
    /// A method goes by its spelling, since a meta file may give it several ids.
    Method {
        dump: DumpId,
        spelling: Option<Method<'a>>,
        kind: FrameKind,
    },
    Cut(Cut),
}

pub struct CodeUse {
    pub function: ImageFunctionId,
    /// The time of the earliest sample that touched the code.
    pub first: Time,
}

#[derive(Default)]
pub struct ImagePlan<'a> {
    pub functions: Table<ImageFunctionId, ImageFunction<'a>>,
    pub used: FxHashMap<CodeId, CodeUse>,
    subjects: FxHashMap<Subject<'a>, ImageFunctionId>,
    /// The position of each line among its function's stand-ins.
    positions: FxHashMap<(ImageFunctionId, u32), u32>,
    /// For each site, the part of `stand_ins` that replaces it in a call chain.
    replacements: FxHashMap<Site, Range<usize>>,
    stand_ins: Vec<StandIn>,
}

impl<'a> ImagePlan<'a> {
    /// Returns the code's function.
    pub fn use_code(&mut self, map: &'a CodeMap, id: CodeId, time: Time) -> ImageFunctionId {
        if let Some(known) = self.used.get_mut(&id) {
            known.first = known.first.min(time);
            return known.function;
        }
        let code = map.code(id);
        let subject = Subject::Code {
            dump: code.dump,
            record_offset: code.record_offset,
        };
        let function = self.add_function(subject, || ImageFunction::of_code(map.dump_of(id), code));
        self.used.insert(
            id,
            CodeUse {
                function,
                first: time,
            },
        );
        function
    }

    /// Makes the stand-ins that replace a site in call chains, if it needs any.
    pub fn add_stand_ins(&mut self, job: &InjectJob<'a>, site: Site, time: Time) {
        if self.replacements.contains_key(&site) {
            return;
        }
        let start = self.stand_ins.len();
        match site {
            Site::Interpreted(at) => self.add_method(job.map, at, FrameKind::Interpreted),
            Site::Java(at) => self.add_method(job.map, at, FrameKind::Java),
            Site::Cut(cut) => {
                let make = || ImageFunction::without_code(cut.name().into(), FrameKind::Other);
                let function = self.add_function(Subject::Cut(cut), make);
                self.add_stand_in(function, "", 0);
            }
            Site::At(Place::Code { id, offset }) if job.settings.inlines => {
                self.add_inlined_frames(job.map, id, offset, time);
            }
            Site::At(_) => return,
        }
        self.replacements.insert(site, start..self.stand_ins.len());
    }

    /// The stand-ins that replace a site, leaf first. Empty if the site stays as it is.
    pub fn stand_ins_for(&self, site: Site) -> &[StandIn] {
        self.replacements
            .get(&site)
            .map_or(&[], |range| &self.stand_ins[range.clone()])
    }

    fn add_inlined_frames(&mut self, map: &'a CodeMap, id: CodeId, offset: u32, time: Time) {
        let code = map.code(id);
        let frames: Vec<_> = code.frames_at(offset).collect();
        let Some((outermost, inlined @ [_, ..])) = frames.split_last() else {
            return;
        };
        for frame in inlined {
            let at = MethodLine {
                dump: code.dump,
                method: frame.method,
                line: frame.line,
            };
            self.add_method(map, at, FrameKind::Inlined);
        }
        // The real address would give the innermost line, and a newer perf would expand it once
        // more. This stand-in lies inside the real symbol, so perf still counts one function.
        let function = self.use_code(map, id, time);
        let file = map.dump_of(id).methods.file(outermost.method);
        self.add_stand_in(function, file, outermost.line);
    }

    fn add_method(&mut self, map: &'a CodeMap, at: MethodLine, kind: FrameKind) {
        let dump = map.dump(at.dump);
        let definition = dump.methods.get(at.method);
        let spelling = definition.map(|method| Method {
            id: MethodId::default(),
            ..method
        });
        let make =
            || ImageFunction::without_code(dump.methods.name(at.method, dump.style).into(), kind);
        let function = self.add_function(
            Subject::Method {
                dump: at.dump,
                spelling,
                kind,
            },
            make,
        );
        let file = definition.map_or("", |method| method.file);
        self.add_stand_in(function, file, at.line);
    }

    fn add_function(
        &mut self,
        subject: Subject<'a>,
        make: impl FnOnce() -> ImageFunction<'a>,
    ) -> ImageFunctionId {
        *self
            .subjects
            .entry(subject)
            .or_insert_with(|| self.functions.push_and_get_key(make()))
    }

    fn add_stand_in(&mut self, function: ImageFunctionId, file: &'a str, line: u32) {
        let of_function = &mut self.functions[function].stand_ins;
        let position = *self.positions.entry((function, line)).or_insert_with(|| {
            of_function.push(SourceLine { file, line });
            of_function.len() as u32 - 1
        });
        self.stand_ins.push(StandIn { function, position });
    }
}
