//! Reading the code of one JVM that is no Java method: its interpreter, its stubs, and our trampolines.

use std::ops::Range;

use super::code::{LARGEST_CODE, add_frame_layout};
use super::jvm::{JvmReader, Resident};
use super::records::Records;
use crate::analysis::codemap::CodeMap;
use crate::base::{Address, Time};
use crate::formats::meta::{self, MetaReader, MetaRecord};
use crate::formats::trampoline::{self, ARCH, HAS_NAMES, NAMES_IN_SLOT, STRIDE};
use crate::hotspot::memory::Memory;
use crate::hotspot::names::NATIVE_MARK;
use crate::hotspot::stub_kind::{INTERPRETER, VTABLE_CHUNK};
use crate::jitdump::Function;
use crate::reader::stub_list::{self, NamedStub};
use crate::reader::{Heap, MethodInfo, ReadAhead, is_scratch_buffer, vtable_stub_at};
use crate::sys::procfs;

/// Code in a shared blob that no stub claims is taken in pieces of up to this size, since the JVM may
/// generate a stub after it.
const LARGEST_UNCLAIMED_PIECE: u64 = 256;
/// A class file has 16 bits for the length of each of a method's four names.
const LONGEST_NAMES: usize = 4 << 16;

/// The stubs that share a blob, which only the JVM's list of them tells apart.
#[derive(Default)]
pub(super) struct SharedStubs {
    /// The address of the variable that points to the list, once it has been searched for.
    variable: Option<Option<usize>>,
    stubs: Vec<NamedStub>,
}

impl SharedStubs {
    /// Where stubs nest, this is the innermost.
    fn at(&self, address: Address) -> Option<&NamedStub> {
        let around = self
            .stubs
            .iter()
            .filter(|stub| stub.code.contains(&address));
        around.min_by_key(|stub| stub.code.end.offset_from(stub.code.start))
    }

    /// The part of `whole` around `address` that no stub inside it has.
    fn unclaimed_part(&self, whole: &Range<Address>, address: Address) -> Range<Address> {
        let mut part = whole.clone();
        for stub in self.stubs.iter().filter(|stub| !stub.code.is_empty()) {
            if stub.code.end <= address {
                part.start = part.start.max(stub.code.end);
            } else if stub.code.start > address {
                part.end = part.end.min(stub.code.start);
            }
        }
        part
    }
}

impl JvmReader {
    pub(super) fn read_interpreter(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
    ) -> Option<Time> {
        let code = self.vm.interpreter_start..self.vm.interpreter_end;
        self.add_lasting_stub(
            map,
            memory,
            records,
            &NamedStub {
                name: INTERPRETER.to_owned(),
                code,
            },
        )
    }

    /// Reads the stub at `address`, in a blob of this name.
    pub(super) fn read_stub(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
        resident: Resident,
        name: &str,
        address: Address,
    ) -> Option<Time> {
        if is_scratch_buffer(name) {
            return None;
        }
        let blob = resident.blob.clone();
        if let Some(stub) = self.stub_in_shared_blob(memory, name, &blob.code, address) {
            return self.add_lasting_stub(map, memory, records, &stub);
        }
        let frame = self
            .cache
            .layout
            .blobs
            .frame_of(&ReadAhead::new(memory), blob.header.to_usize())?;
        let bytes = &mut self.translator.code;
        memory.copy_range(blob.code.start.to_usize()..blob.code.end.to_usize(), bytes)?;
        self.frees.poll(memory)?;
        if !self.cache.still_has(&ReadAhead::new(memory), &resident) {
            return None;
        }
        // Of several heaps, the one with the interpreter never has a compiled method.
        let is_among_stubs = |heap: &Heap| {
            [blob.header, self.vm.interpreter_start]
                .iter()
                .all(|address| heap.committed.contains(&address.to_usize()))
        };
        let is_unswept = self.cache.heaps.len() > 1 && self.cache.heaps.iter().any(is_among_stubs);
        let last_free = if is_unswept {
            self.frees.unswept_code
        } else {
            self.frees.code
        };
        let from = last_free
            .min(self.census.seen_since(&resident))
            .max(self.code.make_room(map, records, &blob.code));
        let index = records.add_load(Function::new(name, blob.code.start.0, bytes), from);
        add_frame_layout(records, index, frame);
        self.code.add(map, records, Some(resident), self.round)
    }

    /// `None` if the blob is one stub.
    fn stub_in_shared_blob(
        &mut self,
        memory: &impl Memory,
        name: &str,
        blob: &Range<Address>,
        address: Address,
    ) -> Option<NamedStub> {
        let piece_of = |part: Range<Address>| NamedStub {
            name: name.to_owned(),
            code: part.start..part.end.min(address + LARGEST_UNCLAIMED_PIECE),
        };
        if name == VTABLE_CHUNK {
            let stub = vtable_stub_at(&ReadAhead::new(memory), &self.cache.heaps, blob, address);
            return stub.or_else(|| Some(piece_of(address..address + 1)));
        }
        if !name.starts_with("StubRoutines")
            && !name.starts_with("MethodHandles")
            && !name.contains("stubs")
        {
            return None;
        }
        if self.shared_stubs.at(address).is_none() {
            self.list_shared_stubs(memory);
        }
        let shared = &self.shared_stubs;
        Some(match shared.at(address) {
            Some(stub) => NamedStub {
                name: stub.name.clone(),
                code: shared.unclaimed_part(&stub.code, address),
            },
            None => piece_of(shared.unclaimed_part(blob, address)),
        })
    }

    fn list_shared_stubs(&mut self, memory: &impl Memory) {
        self.cache.refresh(memory);
        let heaps = &self.cache.heaps;
        let variable = *self.shared_stubs.variable.get_or_insert_with(|| {
            let mappings = procfs::mappings(self.pid).unwrap_or_default();
            let static_data = stub_list::static_data_around(
                self.cache.layout.interpreter.any_variable(),
                &mappings,
            );
            stub_list::find_variable(memory, heaps, &static_data, self.vm.call_stub_return)
        });
        if let Some(variable) = variable {
            self.shared_stubs.stubs = stub_list::read(&ReadAhead::new(memory), heaps, variable);
        }
    }

    /// For a stub that the JVM never frees. It has been in its place since before any sample could have it.
    fn add_lasting_stub(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
        stub: &NamedStub,
    ) -> Option<Time> {
        let NamedStub { name, code } = stub;
        if !(1..=LARGEST_CODE).contains(&code.end.offset_from(code.start)) {
            return None;
        }
        let bytes = &mut self.translator.code;
        memory.copy_range(code.start.to_usize()..code.end.to_usize(), bytes)?;
        let from = self.code.make_room(map, records, code);
        records.add_load(Function::new(name, code.start.0, bytes), from);
        self.code.add(map, records, None, self.round)
    }

    /// Reads the trampoline at `address`, if one is there. An earlier recording may have left it.
    pub(super) fn read_trampoline(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
        address: Address,
    ) -> Option<Time> {
        let start = address - address.0 % STRIDE as u64;
        let stride = memory.array::<STRIDE>(start.to_usize())?;
        let (slot, code) = ARCH.recognise(&stride)?;
        let range = start..start + code.len() as u64;
        if !range.contains(&address) {
            return None;
        }
        let info = if stride.ends_with(&HAS_NAMES) {
            names_at(memory, memory.pointer(slot.to_usize(), NAMES_IN_SLOT)?)?
        } else {
            MethodInfo {
                class: "jitprof".into(),
                name: "trampoline".into(),
                ..MethodInfo::default()
            }
        };
        let method = records.define(&info)?;
        let name = info.display_name(records.options.names) + NATIVE_MARK;
        let from = self.code.make_room(map, records, &range);
        let index = records.add_load(trampoline::as_function(&name, start, code), from);
        meta::Trampoline {
            index,
            method,
            erases_mark: true,
        }
        .write(&mut records.meta);
        self.code.add(map, records, None, self.round)
    }
}

fn names_at(memory: &impl Memory, address: usize) -> Option<MethodInfo> {
    let size = LONGEST_NAMES.min(u32::from_le_bytes(memory.array(address)?) as usize);
    let start = address + size_of::<u32>();
    let mut record = Vec::new();
    memory.copy_range(start..start + size, &mut record)?;
    let MetaRecord::Method(method) = MetaReader::new(&record, 0).next()?.ok()? else {
        return None;
    };
    Some(MethodInfo {
        class: method.class.to_owned(),
        name: method.name.to_owned(),
        descriptor: method.descriptor.to_owned(),
        file: method.file.to_owned(),
    })
}
