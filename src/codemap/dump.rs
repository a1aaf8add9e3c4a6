//! A jitdump and its meta file, indexed.

use std::borrow::Cow;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::base::machine::Machine;
use crate::base::text::code_name;
use crate::formats::meta::{self, Record};
use crate::java::names::{
    NATIVE_MARK, Style, looks_like_method, method_name, without_serial_number,
};
use crate::java::stub_kind::StubKind;
use crate::jitdump::{self, Header, Lines, Payload, Unwinding};

/// Far deeper than any compiler inlines. It bounds what a damaged file can cost.
const DEEPEST_INLINING: usize = 256;
/// In the table of interpreted methods: the agent dropped the record of whatever method is at this
/// address.
const DROPPED_METHOD: u32 = u32::MAX;

#[derive(Debug)]
pub struct Code<'a> {
    name: &'a [u8],
    pub index: u64,
    /// Where it was loaded. Lines and unwind tables refer to this, even after a move.
    pub address: u64,
    pub bytes: &'a [u8],
    pub lines: Option<Lines<'a>>,
    pub unwinding: Option<Unwinding<'a>>,
    pub compiled: Option<meta::Compiled<'a>>,
    /// Present if this is our trampoline for a native method.
    pub trampoline: Option<meta::Trampoline>,
    /// It only stands for code whose record the agent dropped.
    pub is_dropped: bool,
    /// The meta file reaches as far as this load. So if it says nothing of it, this is a stub
    /// without a frame.
    pub is_described: bool,
    pub frame: Option<meta::FrameLayout>,
    /// `Other` for all code that is not a stub of a JVM with our agent.
    pub stub_kind: StubKind,
    /// Its latest placement.
    placement: usize,
}

impl<'a> Code<'a> {
    pub fn name(&self) -> Cow<'a, str> {
        match String::from_utf8_lossy(self.name) {
            Cow::Borrowed(name) => code_name(name, self.address),
            Cow::Owned(name) => code_name(&name, self.address).into_owned().into(),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name.as_bytes()
    }

    /// Calls `visit` with the end offset and the frames, outermost first, of each range that is
    /// known.
    pub fn for_each_scope(&self, mut visit: impl FnMut(u32, &[meta::Frame])) {
        let size = self.bytes.len() as u32;
        let is_sound =
            |end, frames: &[_]| end <= size && (1..=DEEPEST_INLINING).contains(&frames.len());
        self.compiled
            .unwrap_or_default()
            .scopes
            .for_each(|end, frames| _ = is_sound(end, frames).then(|| visit(end, frames)));
    }
}

/// Code at an address for a time.
#[derive(Clone, Debug)]
pub struct Placement {
    pub code: u32,
    pub range: Range<u64>,
    pub from: u64,
    pub until: u64,
}

#[derive(Debug)]
pub struct Dump<'a> {
    pub header: Header,
    pub codes: Vec<Code<'a>>,
    pub placements: Vec<Placement>,
    /// Our agent wrote it, so its loads are dated back already.
    pub has_meta: bool,
    /// It holds a JVM's code, whichever agent wrote it.
    pub is_hotspot: bool,
    /// When the agent stopped following the JVM, or could no longer write.
    pub stopped: Option<u64>,
    /// How many records the agent dropped because its disk was too slow.
    pub dropped_records: u64,
    pub vm: Option<meta::Vm>,
    /// By `Method*`, then by time.
    pub interpreted: Vec<meta::Interpreted<'a>>,
    /// What was wrong with records that had to be passed over.
    pub faults: Vec<String>,
    /// How the dump spells methods.
    pub style: Style,
    methods: FxHashMap<u32, meta::Method<'a>>,
}

impl<'a> Dump<'a> {
    pub fn parse(bytes: &'a [u8], meta: Option<&'a [u8]>) -> Result<Self, jitdump::Error> {
        let reader = jitdump::Reader::new(bytes)?;
        let mut dump = Self {
            header: *reader.header(),
            codes: Vec::new(),
            placements: Vec::new(),
            has_meta: false,
            is_hotspot: false,
            stopped: None,
            dropped_records: 0,
            vm: None,
            interpreted: Vec::new(),
            faults: Vec::new(),
            style: Style::default(),
            methods: FxHashMap::default(),
        };
        let by_index = dump.add_records(reader);
        dump.is_hotspot = dump.codes.iter().any(|code| code.is_named("Interpreter"));
        match meta.map(meta::Reader::new) {
            Some(Ok(reader)) => dump.add_meta(reader, &by_index, bytes.len() as u64),
            Some(Err(fault)) => dump.faults.push(format!("in its meta file: {fault}")),
            None => {}
        }
        Ok(dump)
    }

    /// Returns the position of each code index.
    fn add_records(&mut self, reader: jitdump::Reader<'a>) -> FxHashMap<u64, usize> {
        let (mut by_index, mut lines, mut unwinding) = (FxHashMap::default(), None, None);
        for record in reader {
            let (payload, from) = match record {
                Ok(record) => (record.payload, record.timestamp),
                Err(fault) => {
                    self.faults.push(fault.to_string());
                    (lines, unwinding) = (None, None);
                    continue;
                }
            };
            let (position, address) = match payload {
                Payload::DebugInfo(info) => {
                    lines = Some(info.lines);
                    continue;
                }
                Payload::Unwinding(tables) => {
                    unwinding = Some(tables);
                    continue;
                }
                Payload::Load(jitdump::Load {
                    address,
                    index,
                    name,
                    code: bytes,
                    ..
                }) => {
                    by_index.insert(index, self.codes.len());
                    let (lines, unwinding) = (lines.take(), unwinding.take());
                    self.codes.push(Code {
                        name,
                        index,
                        address,
                        bytes,
                        lines,
                        unwinding,
                        compiled: None,
                        trampoline: None,
                        is_dropped: false,
                        is_described: false,
                        frame: None,
                        stub_kind: StubKind::Other,
                        placement: 0,
                    });
                    (self.codes.len() - 1, address)
                }
                Payload::Move(moved) => {
                    let Some(&position) = by_index.get(&moved.index) else {
                        continue;
                    };
                    self.placements[self.codes[position].placement].until = from;
                    (position, moved.new_address)
                }
                Payload::Close | Payload::Unknown { .. } => continue,
            };
            let code = &mut self.codes[position];
            code.placement = self.placements.len();
            let range = address..address.saturating_add(code.bytes.len() as u64);
            self.placements.push(Placement {
                code: position as u32,
                range,
                from,
                until: u64::MAX,
            });
        }
        by_index
    }

    fn add_meta(
        &mut self,
        reader: meta::Reader<'a>,
        by_index: &FxHashMap<u64, usize>,
        dump_size: u64,
    ) {
        self.has_meta = true;
        let mut last_watermark = None;
        for record in reader {
            match record {
                Ok(Record::Watermark(watermark)) => last_watermark = Some(watermark),
                Ok(record) => _ = self.add_meta_record(record, by_index),
                Err(fault) => self.faults.push(format!("in its meta file: {fault}")),
            }
        }
        let expires = last_watermark.map_or(u64::MAX, |watermark| watermark.expires);
        // While the agent runs, its meta file may be ahead of its dump.
        let has_ended = expires == u64::MAX || self.stopped.is_some();
        if let Some(meta::Watermark {
            dump_size: written, ..
        }) = last_watermark
            && has_ended
            && dump_size < written
        {
            self.faults.push(format!(
                "it is cut short at offset {dump_size}, of {written} bytes that the agent wrote"
            ));
        }
        self.mark_described();
        // A file that lacks the watermark which it promised was cut off, by a kill or by a disk
        // that is full or stalled.
        if expires < self.stopped.unwrap_or(u64::MAX) {
            self.stopped = Some(expires);
        }
        for code in self
            .codes
            .iter_mut()
            .filter(|code| code.compiled.is_none() && code.trampoline.is_none())
        {
            code.stub_kind = StubKind::of(&code.name());
        }
        self.interpreted
            .sort_by_key(|method| (method.address, method.time));
        if let Some(stopped) = self.stopped {
            // Any method may have been replaced since, unseen. Stubs stay.
            for code in self.codes.iter().filter(|code| code.compiled.is_some()) {
                let until = &mut self.placements[code.placement].until;
                *until = stopped.min(*until);
            }
        }
        if let Some((code, compiled)) = self
            .codes
            .iter()
            .find_map(|code| Some((code, code.compiled?)))
        {
            let mut styles = Style::BY_NAME.into_iter().map(|(_, style)| style);
            self.style = styles
                .find(|&style| code.is_named(&self.method_name(compiled.method, style)))
                .unwrap_or_default();
        }
    }

    /// The agent writes the meta file first, so a method that it does not tell of shows that it was
    /// cut short later.
    fn mark_described(&mut self) {
        let has_record =
            |code: &Code| code.compiled.is_some() || code.trampoline.is_some() || code.is_dropped;
        let mut described = self
            .codes
            .iter()
            .rposition(has_record)
            .map_or(0, |last| last + 1);
        if self.codes[described..]
            .iter()
            .any(|code| looks_like_method(&code.name()))
        {
            let missing = self.codes.len() - described;
            self.faults.push(format!(
                "its meta file is cut short, and says nothing of the last {missing} loads"
            ));
        } else {
            described = self.codes.len();
        }
        for code in &mut self.codes[..described] {
            code.is_described = true;
        }
    }

    /// `None` if the record is about code that the dump lacks.
    fn add_meta_record(
        &mut self,
        record: Record<'a>,
        by_index: &FxHashMap<u64, usize>,
    ) -> Option<()> {
        // The meta file is written first, so it may tell of code that the dump lacks.
        let position = |index| by_index.get(&index).copied();
        match record {
            Record::Method(method) => _ = self.methods.insert(method.id, method),
            Record::Compiled(compiled) => {
                self.codes[position(compiled.index)?].compiled = Some(compiled)
            }
            Record::Trampoline(stub) => self.codes[position(stub.index)?].trampoline = Some(stub),
            Record::FrameLayout(frame) => self.codes[position(frame.index)?].frame = Some(frame),
            Record::DroppedCode(dropped) => self.codes[position(dropped.index)?].is_dropped = true,
            Record::Unload(unload) => {
                self.placements[self.codes[position(unload.index)?].placement].until = unload.time
            }
            Record::Stop(stop) => self.stopped = Some(stop.time),
            Record::Vm(vm) => self.vm = Some(vm),
            Record::Interpreted(method) => self.interpreted.push(method),
            Record::DroppedMethod(meta::DroppedMethod { time, address }) => {
                self.interpreted.push(meta::Interpreted {
                    method: DROPPED_METHOD,
                    time,
                    address,
                    ..Default::default()
                });
            }
            Record::Loss(loss) => {
                self.dropped_records = self.dropped_records.saturating_add(loss.records)
            }
            Record::Watermark(_) => {}
        }
        Some(())
    }

    pub fn convert_times(&mut self, convert: impl Fn(u64) -> u64) {
        for placement in &mut self.placements {
            placement.from = convert(placement.from);
            placement.until = if placement.until == u64::MAX {
                u64::MAX
            } else {
                convert(placement.until)
            };
        }
    }

    /// For a recording on another clock: keeps only what holds at all times.
    pub fn forget_times(&mut self) {
        self.placements
            .iter_mut()
            .for_each(|placement| (placement.from, placement.until) = (0, u64::MAX));
        let by_address = self.interpreted.chunk_by(|a, b| a.address == b.address);
        let unique = by_address.filter(|same| same.len() == 1);
        self.interpreted = unique
            .map(|same| meta::Interpreted { time: 0, ..same[0] })
            .collect();
        self.stopped = None;
    }

    pub fn machine(&self) -> Option<Machine> {
        Machine::from_elf(self.header.elf_machine)
    }

    pub fn method(&self, id: u32) -> Option<&meta::Method<'a>> {
        self.methods.get(&id)
    }

    pub fn method_name(&self, id: u32, style: Style) -> String {
        self.method(id)
            .map_or("[unknown method]".to_owned(), |method| {
                // Earlier releases recorded the serial numbers of some generated classes.
                method_name(
                    style,
                    &without_serial_number(method.class),
                    method.name,
                    method.descriptor,
                )
            })
    }

    /// Empty if unknown.
    pub fn method_file(&self, id: u32) -> &'a str {
        self.method(id).map_or("", |method| method.file)
    }

    /// The code's name in another style, where the meta file allows that.
    pub fn styled_name(&self, code: &Code, style: Style) -> String {
        match (code.compiled, code.trampoline) {
            (Some(compiled), _) => self.method_name(compiled.method, style),
            (_, Some(trampoline)) => self.method_name(trampoline.method, style) + NATIVE_MARK,
            _ => code.name().into_owned(),
        }
    }

    /// The method that a `Method*` stood for at `time`.
    pub fn interpreted_at(&self, address: u64, time: u64) -> Option<&meta::Interpreted<'a>> {
        let after = self
            .interpreted
            .partition_point(|method| (method.address, method.time) <= (address, time));
        let method = self.interpreted[..after].last()?;
        let is_known =
            method.method != DROPPED_METHOD && self.stopped.is_none_or(|stopped| time < stopped);
        (method.address == address && is_known).then_some(method)
    }
}
