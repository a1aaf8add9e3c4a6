//! What a process's image must hold: the code that was sampled, and stand-ins for frames that have
//! no address.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::codemap::{CodeId, CodeMap, Place};
use crate::formats::meta::Method;
use crate::image::{CodeKind, Function};
use crate::stacks::{Cut, ScopeIndex, Site};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject<'a> {
    /// A dump's code, wherever it was placed.
    Code {
        dump: u32,
        code: u32,
    },
    /// By its spelling, since a meta file may give it several ids.
    Method {
        dump: u32,
        method: Option<Method<'a>>,
        kind: CodeKind,
    },
    Cut(Cut),
}

/// A function of the image, and a position among its stand-ins.
pub type StandIn = (u32, u32);

#[derive(Default)]
pub struct Plan<'a> {
    pub functions: Vec<Function<'a>>,
    /// Each placement that a sample touched: its function, and the earliest such sample's time.
    pub used: FxHashMap<CodeId, (u32, u64)>,
    subjects: FxHashMap<Subject<'a>, u32>,
    positions: FxHashMap<(u32, u32), u32>,
    /// For each site, the part of `stand_ins` that replaces it in a call chain. Empty if it stays
    /// as it is.
    replacements: FxHashMap<Site, Range<usize>>,
    stand_ins: Vec<StandIn>,
}

impl<'a> Plan<'a> {
    fn function(&mut self, subject: Subject<'a>, make: impl FnOnce() -> Function<'a>) -> u32 {
        *self.subjects.entry(subject).or_insert_with(|| {
            self.functions.push(make());
            self.functions.len() as u32 - 1
        })
    }

    /// Returns the code's function.
    pub fn use_code(&mut self, map: &'a CodeMap, id: CodeId, time: u64) -> u32 {
        if let Some((function, first)) = self.used.get_mut(&id) {
            *first = time.min(*first);
            return *function;
        }
        let subject = Subject::Code {
            dump: id.dump,
            code: map.placement(id).code,
        };
        let function = self.function(subject, || Function::of_code(map.dump(id), map.code(id)));
        self.used.insert(id, (function, time));
        function
    }

    fn add_stand_in(&mut self, function: u32, file: &'a str, line: u32) {
        let of_function = &mut self.functions[function as usize].stand_ins;
        let position = *self.positions.entry((function, line)).or_insert_with(|| {
            of_function.push((file, line));
            of_function.len() as u32 - 1
        });
        self.stand_ins.push((function, position));
    }

    fn add_method(
        &mut self,
        map: &'a CodeMap,
        (number, method, line): (u32, u32, u32),
        kind: CodeKind,
    ) {
        let dump = &map.dumps[number as usize].dump;
        let make = || Function {
            name: dump.method_name(method, dump.style).into(),
            kind,
            code: None,
            stand_ins: Vec::new(),
        };
        let spelling = dump.method(method).map(|&known| Method { id: 0, ..known });
        let function = self.function(
            Subject::Method {
                dump: number,
                method: spelling,
                kind,
            },
            make,
        );
        self.add_stand_in(function, dump.method_file(method), line);
    }

    /// Makes the stand-ins for a site. With `scopes`, code that holds inlined methods gets one for
    /// each frame.
    pub fn prepare(
        &mut self,
        map: &'a CodeMap,
        site: Site,
        time: u64,
        scopes: Option<&mut ScopeIndex>,
    ) {
        if self.replacements.contains_key(&site) {
            return;
        }
        let start = self.stand_ins.len();
        match (site, scopes) {
            (Site::Interpreted { dump, method, line }, _) => {
                self.add_method(map, (dump, method, line), CodeKind::Interpreted)
            }
            (Site::Cut(cut), _) => {
                let make = || Function {
                    name: cut.name().into(),
                    kind: CodeKind::Marker,
                    code: None,
                    stand_ins: Vec::new(),
                };
                let function = self.function(Subject::Cut(cut), make);
                self.add_stand_in(function, "", 0);
            }
            (Site::At(Place::Code { id, offset }), Some(scopes)) => {
                if let [inlined @ .., outermost] =
                    &scopes.frames_at(map, id, offset).collect::<Vec<_>>()[..]
                    && !inlined.is_empty()
                {
                    inlined.iter().for_each(|frame| {
                        self.add_method(map, (id.dump, frame.method, frame.line), CodeKind::Inlined)
                    });
                    // The real address would give the innermost line, and a newer perf would expand
                    // it once more. This stand-in lies inside the real symbol, so perf still counts
                    // one function.
                    let function = self.use_code(map, id, time);
                    self.add_stand_in(
                        function,
                        map.dump(id).method_file(outermost.method),
                        outermost.line,
                    );
                }
            }
            (Site::At(_), _) => return,
        }
        self.replacements.insert(site, start..self.stand_ins.len());
    }

    /// Leaf first.
    pub fn stand_ins_for(&self, site: Site) -> &[StandIn] {
        self.replacements
            .get(&site)
            .map_or(&[], |range| &self.stand_ins[range.clone()])
    }
}
