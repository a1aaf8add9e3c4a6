//! The reader of one JVM: opening it, its rounds, and interpreted methods.

use crate::analysis::codemap::{DumpMethod, Unread};
use std::ops::Range;
use std::time::Duration;

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::census::Census;
use super::code::KnownCode;
use super::deoptimisations::Deoptimisations;
use super::frees::Frees;
use super::methods::{MethodReader, Methods};
use super::records::Records;
use super::stubs::SharedStubs;
use crate::analysis::codemap::{CodeMap, JvmMapping};
use crate::base::{Address, Pid, Time};
use crate::capture::remote_memory::RemoteMemory;
use crate::formats::meta::{self};
use crate::hotspot::known_bugs::NEWEST_KNOWN_RELEASE;
use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::reader::{
    BlobKind, Counters, FoundBlob, Heap, JvmLayout, Nmethod, ReadAhead, ReadableJvm,
    ScopeTranslator, TrapLayout, VitalsLayout, VitalsReader, load_bias, read_vmstructs,
};
use crate::sys::clock;

/// What no sample has needed for this long is forgotten, and is read again if one does.
const LONGEST_IDLE_TIME: Duration = Duration::from_secs(20);
/// A method that reads the same as it did within this time has had its address throughout.
const LONGEST_UNSEEN_TIME: Duration = Duration::from_secs(1);
/// Blobs have a few hundred names, which are literals. More than this many are forgotten.
const MOST_BLOB_NAMES: usize = 4096;

pub enum OpenError {
    /// The JVM has run no Java code yet.
    Starting,
    NoLibrary,
    NoTables,
    Lacks(Missing),
}

/// What lies in one block of the code cache.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Resident {
    pub blob: FoundBlob,
    /// `None` for a stub.
    pub nmethod: Option<Nmethod>,
}

/// The code cache of one JVM.
pub(super) struct CodeCache {
    pub layout: JvmLayout,
    pub heaps: Vec<Heap>,
    /// By the address of a blob's name.
    kinds: FxHashMap<Address, BlobKind>,
}

pub struct JvmReader {
    pub(super) pid: Pid,
    pub(super) cache: CodeCache,
    pub(super) vm: meta::Vm,
    pub(super) frees: Frees,
    /// `None` if the JVM does not describe its flags.
    pub(super) vitals: Option<VitalsReader>,
    pub(super) methods: Methods,
    pub(super) code: KnownCode,
    pub(super) shared_stubs: SharedStubs,
    pub(super) census: Census,
    /// `None` if the JVM does not describe its counts, or there is no file to keep them in.
    pub(super) deoptimisations: Option<Deoptimisations>,
    pub(super) translator: ScopeTranslator<Address, usize>,
    /// When the round began. None of its samples is later.
    pub(super) round: Time,
    /// `frees` is up to date for the round.
    has_polled: bool,
    last_forgetting: Time,
}

impl OpenError {
    /// The cause and the remedy. `None` if the JVM has only been too short-lived.
    pub fn explain(&self, pid: Pid, memory: &RemoteMemory) -> Option<String> {
        let is_refused =
            matches!(memory, RemoteMemory::Direct(_)) && !RemoteMemory::is_allowed(pid);
        let later = format!("Use a later jitprof, or HotSpot from JDK 8 to {NEWEST_KNOWN_RELEASE}");
        Some(match self {
            Self::Starting => return None,
            _ if crate::sys::procfs::mappings(pid).is_ok_and(|mappings| mappings.is_empty()) => return None,
            _ if crate::sys::procfs::state(pid).is_none() => return None,
            _ if is_refused => "we may not read its memory, and no agent has connected to do so. Run jitprof as root, or with CAP_SYS_PTRACE".to_owned(),
            Self::NoLibrary => "its libjvm.so cannot be opened. Run jitprof as root, or as the JVM's user".to_owned(),
            Self::NoTables => format!("it does not describe its structures. {later}"),
            Self::Lacks(missing) => format!("{missing}. {later}"),
        })
    }
}

impl JvmReader {
    /// `sampled` is an address that a sample has. The interpreter is whole once a sample has it.
    pub(super) fn open(
        map: &mut CodeMap,
        library: &JvmMapping,
        memory: &impl Memory,
        sampled: Option<Address>,
        records: &mut Records,
    ) -> Result<Self, OpenError> {
        let file = map
            .modules
            .file(library.module)
            .ok_or(OpenError::NoLibrary)?;
        let elf = object::File::parse(&*file.bytes).map_err(|_| OpenError::NoTables)?;
        let bias = load_bias(&elf, library.start.0, library.offset).ok_or(OpenError::NoTables)?;
        let structs = read_vmstructs(memory, &elf, bias).ok_or(OpenError::NoTables)?;
        let find_symbol =
            |name: &str| Some(bias.wrapping_add(elf.symbol_by_name(name)?.address()) as usize);
        let pid = map.processes.get(library.process).pid;
        let mut reader = Self::with_tables(pid, &structs, find_symbol, memory, sampled, records)?;
        if let Some(vitals) = &mut reader.vitals {
            for symbol in elf.symbols() {
                let start = Address(bias.wrapping_add(symbol.address()));
                vitals.safepoints.add_symbol(
                    symbol.name_bytes().unwrap_or_default(),
                    start..start.saturating_add(symbol.size()),
                );
            }
        }
        reader.record_vitals(memory, records, false);
        records.commit(map);
        Ok(reader)
    }

    pub(super) fn with_tables(
        pid: Pid,
        structs: &VmStructs,
        find_symbol: impl Fn(&str) -> Option<usize>,
        memory: &impl Memory,
        sampled: Option<Address>,
        records: &mut Records,
    ) -> Result<Self, OpenError> {
        let layout = JvmLayout::probe(memory, structs).map_err(OpenError::Lacks)?;
        let vm = layout
            .interpreter
            .describe_vm(memory)
            .ok_or(OpenError::Starting)?;
        let is_interpreted = sampled
            .is_some_and(|address| (vm.interpreter_start..vm.interpreter_end).contains(&address));
        if !is_interpreted && !layout.has_run_java_code(memory) {
            return Err(OpenError::Starting);
        }
        let counters = Counters::find(memory, structs, layout.release, find_symbol)
            .map_err(OpenError::Lacks)?;
        let mut frees = Frees::new(pid, layout.release, counters);
        frees.poll(memory).ok_or(OpenError::NoTables)?;

        vm.write(&mut records.meta);
        let name = &layout.program(memory).unwrap_or_default();
        meta::Program { name }.write(&mut records.meta);
        let vitals = VitalsLayout::probe(structs, &ReadAhead::new(memory))
            .ok()
            .map(|layout| {
                layout.open(&ReadAhead::new(memory), pid, |settings| {
                    settings.write(&mut records.meta);
                })
            });
        let traps = records
            .path()
            .and_then(|_| TrapLayout::probe(&ReadAhead::new(memory), structs).ok());
        let now = clock::now();
        Ok(Self {
            pid,
            vitals,
            cache: CodeCache {
                heaps: layout.heaps.heaps(memory).collect(),
                layout,
                kinds: FxHashMap::default(),
            },
            vm,
            frees,
            methods: Methods::default(),
            code: KnownCode::default(),
            shared_stubs: SharedStubs::default(),
            census: Census::default(),
            deoptimisations: traps.map(Deoptimisations::new),
            translator: ScopeTranslator::default(),
            round: now,
            has_polled: false,
            last_forgetting: now,
        })
    }

    pub fn record_vitals(&mut self, memory: &impl Memory, records: &mut Records, is_last: bool) {
        if let Some(vitals) = self
            .vitals
            .as_mut()
            .and_then(|reader| reader.poll(memory, clock::now(), is_last))
        {
            meta::Vitals {
                has_pauses: records.has_agent,
                ..vitals
            }
            .write(&mut records.meta);
        }
    }

    pub fn as_readable(&self) -> ReadableJvm {
        ReadableJvm {
            pid: self.pid,
            threads: self.layout().threads,
            safepoints: self
                .vitals
                .as_ref()
                .map(|vitals| vitals.safepoints.clone())
                .unwrap_or_default(),
        }
    }

    pub fn layout(&self) -> &JvmLayout {
        &self.cache.layout
    }

    /// All that the heaps of the code cache may come to hold.
    pub fn code_heaps(&self) -> impl Iterator<Item = Range<Address>> {
        let reserved = self.cache.heaps.iter().map(Heap::reserved);
        reserved.map(|heap| Address::from_usize(heap.start)..Address::from_usize(heap.end))
    }

    pub fn known_methods(&self, records: &Records) -> impl Iterator<Item = DumpMethod> {
        self.methods.iter().map(|(_, method, _)| DumpMethod {
            dump: records.id,
            method,
        })
    }

    /// Has the map name `unread` up to the start of the round. Returns the time from which it does, unless
    /// there is nothing at that address.
    pub fn read(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
        unread: Unread,
    ) -> Option<Time> {
        records.has_room().then_some(())?;
        self.poll_once(memory)?;
        match unread {
            Unread::Code(address) => self.read_code(map, memory, records, address),
            Unread::Method(address) => self.read_method(map, memory, records, address),
        }
    }

    /// A batch has come, whose samples are all from before now. `None` if the JVM can be read no more.
    pub fn begin_round(&mut self, memory: &impl Memory) -> Option<()> {
        self.round = clock::now();
        self.has_polled = false;
        // A count that has grown is dated to when we see it, so we look even if no sample needs that yet.
        self.poll_once(memory)
    }

    pub(super) fn poll_once(&mut self, memory: &impl Memory) -> Option<()> {
        if !self.has_polled {
            self.frees.poll(memory)?;
            self.has_polled = true;
        }
        Some(())
    }

    /// Polls after methods have been read. `None` if they may have been freed meanwhile.
    pub(super) fn check_methods(&mut self, memory: &impl Memory) -> Option<()> {
        let before = self.frees.metadata;
        let is_sound = self.frees.poll(memory).is_some() && self.frees.metadata == before;
        if !is_sound {
            self.methods.distrust_all_since(self.round);
        }
        is_sound.then_some(())
    }

    fn read_method(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
        address: Address,
    ) -> Option<Time> {
        let round = self.round;
        let method = MethodReader {
            methods: &mut self.methods,
            layout: &self.cache.layout.nmethods.metadata,
            memory: &ReadAhead::new(memory),
            frees: &self.frees,
            records,
            round,
        }
        .get(address)?;

        let directory = &mut map.dumps[records.id].dump.methods;
        if let Some(latest) = directory
            .latest_at(address)
            .filter(|latest| latest.id == method.id)
            && (latest.checked_until >= self.frees.metadata
                || round.since(latest.checked_until) < LONGEST_UNSEEN_TIME)
        {
            latest.checked_until = latest.checked_until.max(round);
            return Some(Time::ORIGIN);
        }
        if self.check_methods(memory).is_none() {
            return Some(Time::NEVER);
        }
        records.commit(map);
        let directory = &mut map.dumps[records.id].dump.methods;
        let earlier = directory
            .latest_at(address)
            .map(|latest| latest.checked_until.next());
        let from = self.frees.metadata.max(earlier.unwrap_or_default());
        let mut interpreted = method.as_interpreted();
        interpreted.checked_until = round.max(from);
        directory.assign(address, Some(from), Some(interpreted));
        Some(from)
    }

    /// For a JVM that is exiting, and so will free no more: what it still has stays true.
    pub fn keep_for_good(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
    ) {
        self.begin_round(memory);
        self.keep_code_for_good(map, memory, records);
        self.keep_methods_until(Time::NEVER, map, records);
    }

    /// For a JVM that has been killed. If it had stopped freeing, what we know holds for its last samples too.
    pub fn keep_unchecked(&mut self, map: &mut CodeMap, records: &Records, last_collection: Time) {
        if self.frees.is_quiet(self.round, last_collection) {
            self.code.keep_until(self.round, map, &self.frees);
            self.keep_methods_until(self.round, map, records);
        }
    }

    fn keep_methods_until(&self, time: Time, map: &mut CodeMap, records: &Records) {
        let directory = &mut map.dumps[records.id].dump.methods;
        for (address, id, read_at) in self.methods.iter() {
            if let Some(latest) = directory
                .latest_at(address)
                .filter(|latest| latest.id == id)
                && self.frees.has_kept_metadata(read_at)
            {
                latest.checked_until = latest.checked_until.max(time);
            }
        }
    }

    pub fn forget_what_is_idle(&mut self, map: &mut CodeMap, records: &mut Records) {
        if self.round.since(self.last_forgetting) < LONGEST_IDLE_TIME / 4 {
            return;
        }
        self.last_forgetting = self.round;
        let oldest = self.round - LONGEST_IDLE_TIME;
        self.methods.forget_unused_since(oldest);
        // A file would get the same code again and again.
        if records.path().is_none() {
            self.code.forget_unused_since(map, records, oldest);
        }
    }
}

impl CodeCache {
    /// The header of the blob whose block `address` lies in.
    pub fn header_before(&mut self, memory: &impl Memory, address: Address) -> Option<Address> {
        let address = address.to_usize();
        let find = |cache: &Self| {
            let heap = cache
                .heaps
                .iter()
                .find(|heap| heap.committed.contains(&address))?;
            cache.layout.heaps.block_around(memory, heap, address)
        };
        let block = find(self).or_else(|| {
            self.refresh(memory);
            find(self)
        })?;
        Some(Address::from_usize(block.start))
    }

    pub fn may_hold(&self, address: Address) -> bool {
        self.heaps
            .iter()
            .any(|heap| heap.reserved().contains(&address.to_usize()))
    }

    /// The heaps grow.
    pub fn refresh(&mut self, memory: &impl Memory) {
        let heaps: Vec<_> = self.layout.heaps.heaps(&ReadAhead::new(memory)).collect();
        if !heaps.is_empty() {
            self.heaps = heaps;
        }
    }

    /// What lies in the block that has its blob's header at `header`. `None` if that is free, or dead.
    pub fn resident_at(
        &mut self,
        memory: &impl Memory,
        header: Address,
    ) -> Option<(Resident, &BlobKind)> {
        let heap = self
            .heaps
            .iter()
            .find(|heap| heap.committed.contains(&header.to_usize()))?;
        let block = self
            .layout
            .heaps
            .block_of(memory, heap, header.to_usize())?;
        let blob = self.layout.blobs.blob_in(memory, &block)?;
        if !self.kinds.contains_key(&blob.name) {
            if self.kinds.len() >= MOST_BLOB_NAMES {
                self.kinds.clear();
            }
            self.kinds.insert(blob.name, BlobKind::of(&blob, memory)?);
        }
        let kind = &self.kinds[&blob.name];
        let nmethod = match kind {
            BlobKind::Nmethod { .. } => Some(self.layout.nmethods.nmethod_at(memory, header)?),
            BlobKind::Stub(_) => None,
        };
        Some((Resident { blob, nmethod }, kind))
    }

    /// `memory` must not have kept what it read of the block before.
    pub fn still_has(&mut self, memory: &impl Memory, resident: &Resident) -> bool {
        self.resident_at(memory, resident.blob.header)
            .is_some_and(|(now, _)| now == *resident)
    }
}
