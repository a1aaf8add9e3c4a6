//! Taking in the records of a dump and its meta file.
//!
//! The files of a recording come whole. The code that we read from a running JVM comes in many pieces.

use bytes::Bytes;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::{
    Dating, Dump, DumpBytes, DumpId, ExpectedTimes, InterpretedMethod, ListedCompilations,
    MethodDirectory,
};
use crate::analysis::codemap::code::{CodeStore, PackedLines};
use crate::analysis::codemap::facts::History;
use crate::analysis::codemap::spans::SpanList;
use crate::analysis::codemap::{
    CodeId, CompiledCode, LoadedCode, Origin, UnnamedReason, UnwindTables,
};
use crate::base::text::single_line;
use crate::base::{Address, Time};
use crate::formats::meta::{self, CodeIndex, MetaReader, MetaRecord};
use crate::hotspot::names::{Style, looks_like_method};
use crate::hotspot::stub_kind::{INTERPRETER, StubKind};
use crate::jitdump::{self, Payload};
use crate::model::Clock;

/// What must be remembered from one piece to the next.
#[derive(Default)]
pub struct Reading {
    /// The bytes of each file before the next piece.
    dump_size: u64,
    meta_size: u64,
    /// Line entries and unwind tables belong to the next load in the file.
    next_lines: Option<PackedLines>,
    next_tables: Option<Box<UnwindTables>>,
    /// The latest place of each load.
    by_index: FxHashMap<CodeIndex, CodeId>,

    /// The loads, in file order, that the meta file is not yet known to have passed.
    unclassified: Vec<CodeId>,
    has_found_style: bool,
    /// Watermarks count this many bytes that came before the first segment that we have read.
    omitted: u64,
}

impl Dump {
    /// Reads only the headers, and returns the rest of `first` for `read`.
    ///
    /// With `expected`, the times of another writer's dump are checked against it.
    pub fn new(
        id: DumpId,
        first: DumpBytes,
        clock: &Clock,
        expected: Option<ExpectedTimes>,
    ) -> Result<(Self, DumpBytes), jitdump::Error> {
        let reader = jitdump::Reader::new(&first.dump)?;
        let header = *reader.header();
        let mut rest = DumpBytes {
            dump: first.dump.slice_ref(reader.unread()),
            meta: None,
        };
        let mut reading = Reading {
            dump_size: (first.dump.len() - rest.dump.len()) as u64,
            ..Reading::default()
        };
        let mut has_meta = false;
        let mut faults = Vec::new();
        if let Some(bytes) = &first.meta {
            match meta::check_header(bytes) {
                Ok(records) => {
                    has_meta = true;
                    reading.meta_size = (bytes.len() - records.len()) as u64;
                    rest.meta = Some(bytes.slice_ref(records));
                }
                Err(fault) => faults.push(format!("in its meta file: {fault}")),
            }
        }
        let dating = match expected {
            Some(expected) if !has_meta => Dating::checked(reader, clock, expected),
            _ => Dating::as_stated(&header, clock),
        };
        let dump = Self {
            header,
            has_meta,
            is_hotspot: false,
            vm: None,
            style: Style::default(),
            methods: MethodDirectory::default(),
            dropped_records: 0,
            bytes_read: 0,
            faults,
            compilations: ListedCompilations::default(),
            traps: Vec::new(),
            traps_read_at: None,
            is_read_on_demand: false,
            program: String::new(),
            pauses: Vec::new(),
            history: History::default(),
            spans: SpanList::default(),
            heap_sizes: Vec::new(),

            id,
            dating,
            stopped: None,
            last_watermark: None,
            process_end: None,
            reading: Some(reading),
        };
        Ok((dump, rest))
    }

    /// Takes in the next piece. Returns the new code, which it has put in `store`.
    pub fn read(&mut self, piece: &DumpBytes, store: &mut CodeStore) -> Vec<CodeId> {
        let Some(mut reading) = self.reading.take() else {
            return Vec::new();
        };
        let mut records = RecordReader {
            dump: self,
            reading: &mut reading,
            store,
        };
        let added = records.read_dump(&piece.dump);
        if let Some(meta) = &piece.meta {
            records.read_meta(meta);
        }
        self.bytes_read = reading.dump_size + reading.meta_size;
        self.reading = Some(reading);
        added
    }

    /// Takes the files to have ended, and notes if either is shorter than the other says.
    pub fn finish(&mut self) {
        let Some(reading) = self.reading.take() else {
            return;
        };
        // While the agent runs, it is normal for its meta file to be ahead of its dump.
        let size = reading.dump_size;
        let written = self.last_watermark.map_or(0, |last| last.dump_size);
        if self.agent_has_ended() && size < written {
            self.faults.push(format!(
                "it is cut short at offset {size}, of {written} bytes that the agent wrote"
            ));
        }
        if !reading.unclassified.is_empty() {
            self.faults.push(format!(
                "its meta file is cut short, and says nothing of the last {} loads",
                reading.unclassified.len()
            ));
        }
    }

    /// Drops what refers to code that is no longer in `store`.
    pub fn forget_retired(&mut self, store: &CodeStore) {
        if let Some(reading) = &mut self.reading {
            reading.by_index.retain(|_, id| store.contains_key(*id));
            reading.unclassified.retain(|id| store.contains_key(*id));
        }
    }
}

/// Adds the records of a dump and its meta file to a `Dump`, and their code to the store.
struct RecordReader<'a> {
    dump: &'a mut Dump,
    reading: &'a mut Reading,
    store: &'a mut CodeStore,
}

impl RecordReader<'_> {
    fn read_dump(&mut self, piece: &Bytes) -> Vec<CodeId> {
        let mut added = Vec::new();
        let mut reader = jitdump::Reader::resume(self.dump.header, piece, self.reading.dump_size);
        for record in &mut reader {
            match record {
                Ok(record) => added.extend(self.add_record(&record, piece)),
                Err(fault) => {
                    self.dump.add_fault(fault.to_string());
                    self.reading.next_lines = None;
                    self.reading.next_tables = None;
                }
            }
        }
        self.reading.dump_size += piece.len() as u64;
        added
    }

    /// Returns the code that the record puts somewhere, if any.
    fn add_record(&mut self, record: &jitdump::Record, piece: &Bytes) -> Option<CodeId> {
        match &record.payload {
            Payload::Load(load) => return Some(self.add_load(record, load, piece)),
            Payload::Move(moved) => return self.add_move(record, moved),
            Payload::DebugInfo(info) => {
                self.reading.next_lines = Some(PackedLines {
                    bytes: piece.slice_ref(info.lines.packed()),
                    declared: info.lines.declared(),
                    big_endian: self.dump.header.big_endian,
                });
            }
            Payload::Unwinding(tables) => {
                self.reading.next_tables = Some(Box::new(UnwindTables {
                    eh_frame: piece.slice_ref(tables.eh_frame),
                    eh_frame_hdr: piece.slice_ref(tables.eh_frame_hdr),
                    mapped: tables.mapped,
                }));
            }
            Payload::Close | Payload::Unknown { .. } => {}
        }
        None
    }

    fn add_load(
        &mut self,
        record: &jitdump::Record,
        load: &jitdump::Load,
        piece: &Bytes,
    ) -> CodeId {
        // The interpreter is the one stub that we can treat rightly without a meta file.
        let is_interpreter = load.name == INTERPRETER.as_bytes();
        self.dump.is_hotspot |= is_interpreter;
        let address = Address(load.address);
        let index = CodeIndex(load.index);
        let from = self.date(Time(record.timestamp)).unwrap_or(Time::ORIGIN);
        let id = self.store.insert(LoadedCode {
            dump: self.dump.id,
            index,
            record_offset: record.offset,
            load_address: address,
            range: address..address.saturating_add(load.code.len() as u64),
            lifetime: from..Time::NEVER,
            checked_until: Time::NEVER,
            is_moved: false,
            name: piece.slice_ref(load.name),
            bytes: piece.slice_ref(load.code),
            lines: self.reading.next_lines.take(),
            unwind_tables: self.reading.next_tables.take(),
            origin: if is_interpreter {
                Origin::Stub(StubKind::Interpreter)
            } else {
                Origin::Undescribed
            },
            frame: None,
        });
        self.reading.by_index.insert(index, id);

        if self.dump.has_meta {
            self.reading.unclassified.push(id);
        }
        id
    }

    fn add_move(&mut self, record: &jitdump::Record, moved: &jitdump::Move) -> Option<CodeId> {
        let index = CodeIndex(moved.index);
        let time = self.date(Time(record.timestamp));
        let old = self.code_mut(index)?;
        old.lifetime.end = time.unwrap_or(Time::NEVER);

        let mut new = old.clone();
        let address = Address(moved.new_address);
        new.range = address..address.saturating_add(new.bytes.len() as u64);
        new.lifetime = time.unwrap_or(Time::ORIGIN)..Time::NEVER;
        new.is_moved = true;
        let id = self.store.insert(new);
        self.reading.by_index.insert(index, id);
        Some(id)
    }

    /// `None` if the dump lacks that load, or it has been retired.
    fn code_mut(&mut self, index: CodeIndex) -> Option<&mut LoadedCode> {
        self.store.get_mut(*self.reading.by_index.get(&index)?)
    }

    fn read_meta(&mut self, piece: &Bytes) {
        let mut reader = MetaReader::new(piece, self.reading.meta_size);
        let mut rest = reader.unread();
        while let Some(record) = reader.next() {
            let stored = &rest[..rest.len() - reader.unread().len()];
            match record {
                Ok(record) => self.add_meta_record(record, stored, piece),
                Err(fault) => self.dump.add_fault(format!("in its meta file: {fault}")),
            }
            rest = reader.unread();
        }
        self.reading.meta_size += piece.len() as u64;
        self.classify_stubs();
    }

    /// `stored` are the record's bytes.
    fn add_meta_record(&mut self, record: MetaRecord, stored: &[u8], piece: &Bytes) {
        match record {
            MetaRecord::Method(method) => {
                self.dump.methods.define(method.id, piece.slice_ref(stored));
            }
            MetaRecord::Compiled(compiled) => self.add_compiled(&compiled, piece),
            MetaRecord::Trampoline(trampoline) => {
                let origin = Origin::Trampoline {
                    method: trampoline.method,
                    erases_mark: trampoline.erases_mark,
                };
                self.set_origin(trampoline.index, origin);
            }
            MetaRecord::DroppedCode(dropped) => {
                let reason = if dropped.is_in_doubt {
                    UnnamedReason::InDoubt
                } else {
                    UnnamedReason::Dropped
                };
                self.set_origin(dropped.index, Origin::Placeholder(reason));
            }
            MetaRecord::FrameLayout(frame) => {
                if let Some(code) = self.code_mut(frame.index) {
                    code.frame = Some(frame);
                }
            }
            MetaRecord::Unload(unload) => {
                if let Some(time) = self.date(unload.time)
                    && let Some(code) = self.code_mut(unload.index)
                {
                    code.lifetime.end = time;
                }
            }
            MetaRecord::Interpreted(record) => {
                let lines = piece.slice_ref(record.lines.0);
                let method =
                    InterpretedMethod::new(record.method, record.bytecodes, record.size, lines);
                let from = self.date(record.time);
                self.dump.methods.assign(record.address, from, Some(method));
            }
            MetaRecord::DroppedMethod(dropped) => {
                let from = self.date(dropped.time);
                self.dump.methods.assign(dropped.address, from, None);
            }
            other => self.add_note(other),
        }
    }

    /// Takes in a record that is about no code and no method.
    fn add_note(&mut self, record: MetaRecord) {
        match record {
            MetaRecord::Vm(vm) => self.dump.vm = Some(vm),
            MetaRecord::Watermark(mut watermark) => {
                watermark.dump_size = watermark.dump_size.saturating_sub(self.reading.omitted);
                self.dump.last_watermark = Some(watermark);
            }
            MetaRecord::SegmentStart(start) => self.reading.omitted = start.omitted,
            MetaRecord::Compilation(compilation) => {
                self.dump
                    .compilations
                    .insert(compilation.id, (compilation, None));
            }
            MetaRecord::CompilationEnd(end) => {
                if let Some((_, freed)) = self.dump.compilations.get_mut(&end.id) {
                    *freed = Some(end.time);
                }
            }
            MetaRecord::Deoptimisations(reading) => {
                self.dump.traps.extend(reading.methods.unpack());
                self.dump.traps_read_at = Some(reading.time);
            }
            MetaRecord::Stop(stop) => self.dump.stopped = Some(stop.time),
            MetaRecord::Loss(loss) => {
                self.dump.dropped_records = self.dump.dropped_records.saturating_add(loss.records);
            }
            MetaRecord::Pause(pause) => self.dump.pauses.push(pause.from..pause.until),
            MetaRecord::CodeHeapSize(size) => self.dump.heap_sizes.push(size),
            MetaRecord::Program(program) => {
                self.dump.program = single_line(program.name).into_owned();
            }
            MetaRecord::Span(span) => self.dump.spans.add(&span),
            other => self.dump.history.add(other),
        }
    }

    /// A time of the dump or its meta file on the samples' clock, if the two compare.
    fn date(&self, time: Time) -> Option<Time> {
        self.dump.dating.convert(time.0)
    }

    fn set_origin(&mut self, index: CodeIndex, origin: Origin) {
        if let Some(code) = self.code_mut(index) {
            code.origin = origin;
        }
    }

    fn add_compiled(&mut self, record: &meta::Compiled, piece: &Bytes) {
        let compiled = CompiledCode {
            method: record.method,
            reported: record.reported,
            tier: record.tier,
            osr: record.osr,
            is_wrapper: record.native,
            compile_id: record.compile_id,
            is_coarse: record.is_coarse,
            packed_scopes: piece.slice_ref(record.scopes.0),
            scopes: OnceLock::new(),
        };
        self.set_origin(record.index, Origin::Method(compiled));

        // No record states the dump's style, so the name of its first method must tell.
        if !self.reading.has_found_style
            && let Some(code) = self.code_mut(record.index)
        {
            let name = code.name().into_owned();
            let mut styles = Style::BY_NAME.into_iter().map(|(_, style)| style);
            let style = styles.find(|&style| self.dump.methods.name(record.method, style) == name);
            self.dump.style = style.unwrap_or_default();
            self.reading.has_found_style = true;
        }
    }

    /// A load that the meta file has passed without describing it is one of the JVM's stubs.
    ///
    /// The meta file has passed a load if it tells of a later one, or has a later watermark. It has
    /// passed the loads after that too, unless one is named like a method, which shows that the
    /// meta file is behind.
    fn classify_stubs(&mut self) {
        let unclassified = &mut self.reading.unclassified;
        let watermark_size = self.dump.last_watermark.map_or(0, |last| last.dump_size);
        let is_passed = |code: &LoadedCode| {
            !matches!(code.origin, Origin::Undescribed) || code.record_offset < watermark_size
        };
        let last_passed = unclassified
            .iter()
            .rposition(|&id| is_passed(&self.store[id]));
        let mut passed = last_passed.map_or(0, |position| position + 1);
        if !unclassified[passed..]
            .iter()
            .any(|&id| looks_like_method(&self.store[id].name()))
        {
            passed = unclassified.len();
        }
        for id in unclassified.drain(..passed) {
            let code = &mut self.store[id];
            if matches!(code.origin, Origin::Undescribed) {
                code.origin = Origin::Stub(StubKind::of(&code.name()));
            }
        }
    }
}
