//! Frames that have DWARF unwind tables: native code, and our trampolines.

mod aarch64;
mod tables;
mod x86_64;

use rustc_hash::FxHashMap;
use tables::{TableSection, Tables};

use super::Cut;
use super::snapshot::{MachineFrame, Snapshot};
use crate::analysis::codemap::{CodeId, CodeMap, ModuleId, Place};
use crate::base::machine::Machine;

/// Code that lies further into its file than this gets no tables.
const LARGEST_OFFSET: u64 = 1 << 32;

/// What a set of tables belongs to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum TableOwner {
    File(ModuleId, TableSection),
    Code(CodeId),
}

/// A place in code whose owner has tables. They need not cover that place.
#[derive(Clone, Copy)]
struct TablePlace<'a> {
    owner: TableOwner,
    tables: &'a Tables,
    offset: u64,
}

/// Each owner's tables are loaded on first use.
#[derive(Default)]
struct LoadedTables(FxHashMap<TableOwner, Option<Tables>>);

impl LoadedTables {
    fn locate(&mut self, map: &CodeMap, place: Place) -> Option<TablePlace<'_>> {
        let (owner, offset) = match place {
            Place::File { module, offset } if offset < LARGEST_OFFSET => {
                let for_debuggers = TableOwner::File(module, TableSection::DebugFrame);
                let is_there = self
                    .load(map, for_debuggers)
                    .is_some_and(|tables| tables.cover(offset));
                (
                    if is_there {
                        for_debuggers
                    } else {
                        TableOwner::File(module, TableSection::EhFrame)
                    },
                    offset,
                )
            }
            Place::Code { id, offset } => (TableOwner::Code(id), offset.into()),
            _ => return None,
        };
        Some(TablePlace {
            owner,
            tables: self.load(map, owner)?,
            offset,
        })
    }

    fn load(&mut self, map: &CodeMap, owner: TableOwner) -> Option<&Tables> {
        let tables = self.0.entry(owner).or_insert_with(|| match owner {
            TableOwner::File(id, section) => Tables::of_file(&map.modules.file(id)?.bytes, section),
            TableOwner::Code(id) => Tables::of_code(map.code(id)),
        });
        tables.as_ref()
    }
}

enum Engine {
    X86_64(Box<x86_64::Framehop>),
    Aarch64(aarch64::TableRules),
}

pub struct NativeUnwinder {
    engine: Engine,
    loaded: LoadedTables,
    /// Whether a table covers each place that has made a call. Leaves are too many to be worth
    /// remembering.
    covered: FxHashMap<Place, bool>,
}

impl NativeUnwinder {
    pub fn new(machine: Machine) -> Self {
        let engine = match machine {
            Machine::X86_64 => Engine::X86_64(Box::default()),
            Machine::Aarch64 => Engine::Aarch64(aarch64::TableRules::default()),
        };
        Self {
            engine,
            loaded: LoadedTables::default(),
            covered: FxHashMap::default(),
        }
    }

    pub fn has_table(&mut self, map: &CodeMap, frame: MachineFrame, place: Place) -> bool {
        if let Some(&is_covered) = self.covered.get(&place) {
            return is_covered;
        }
        let located = self.loaded.locate(map, place);
        let is_covered = located.is_some_and(|place| place.tables.cover(place.offset));
        if !frame.is_interrupted {
            self.covered.insert(place, is_covered);
        }
        is_covered
    }

    /// `None` at the thread's first frame. Code without tables is taken to keep a frame pointer.
    pub fn caller_of(
        &mut self,
        map: &CodeMap,
        snapshot: &Snapshot,
        frame: MachineFrame,
        place: Place,
    ) -> Result<Option<MachineFrame>, Cut> {
        let located = self.loaded.locate(map, place);
        match &mut self.engine {
            Engine::X86_64(engine) => engine.caller_of(snapshot, frame, located),
            Engine::Aarch64(engine) => engine.caller_of(snapshot, frame, located),
        }
    }

    /// Whether the tables say that the return address is in the link register at this place.
    pub fn keeps_link(&mut self, map: &CodeMap, place: Place) -> bool {
        match (&mut self.engine, self.loaded.locate(map, place)) {
            (Engine::Aarch64(engine), Some(place)) => engine.keeps_link(place),
            _ => false,
        }
    }

    /// The offset in its file at which the function around `place` starts.
    pub fn function_start(&mut self, map: &CodeMap, place: Place) -> Option<u64> {
        let place = self.loaded.locate(map, place)?;
        place.tables.function_start(place.offset)
    }
}
