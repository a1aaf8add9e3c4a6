//! Turning code into records: what is new, from when it holds, and what it replaces.

use std::ops::Range;
use std::sync::Arc;

use super::loss::DroppedRecords;
use super::meta_buffer::{MetaBuffer, WritableRecord};
use super::occupancy::{CodeTimes, Compilation, LoadTime, Occupancy, OccupantKind};
use super::queue::{CAPACITY, Queue};
use super::staging::StagingArea;
use super::writer::stop_recording;
use crate::agent::jvmti::JMethodId;
use crate::agent::log;
use crate::base::{Address, Time};
use crate::formats::meta::{self, CodeIndex, MethodId};
use crate::formats::protocol::options::Options;
use crate::jitdump::{Function, Line};
use crate::reader::{BlobHeader, CompileId};

const BYTES_PER_MB: usize = 1 << 20;

/// Why a recording ends.
#[derive(Clone, Copy)]
pub enum SessionEnd<'a> {
    /// The JVM is exiting, so what is on record holds for all its remaining samples.
    Exit,
    /// The JVM runs on.
    Stop,
    /// The JVM runs on, and the user gets this message.
    Failure(&'a str),
}

/// A compiled method, apart from its lines.
pub struct MethodCode<'a> {
    pub function: Function<'a>,
    pub id: MethodId,
    pub is_native_wrapper: bool,
    pub scopes: meta::Scopes<'a>,
    /// The records that define the ids of the methods which it is the first to mention.
    pub definitions: &'a MetaBuffer,
}

pub struct Recorder {
    staging: StagingArea,
    occupancy: Occupancy,
    /// From when the queue is found full until the files have been repaired, new code and classes
    /// are dropped. Unloads are not: they stay staged, and there can be no more of them than there
    /// were loads on record.
    loss: Option<DroppedRecords>,
    has_warned_of_loss: bool,
    /// Frame layouts are of no use without the VM's record, so until then they wait here.
    early_layouts: Option<MetaBuffer>,
}

/// Queueing, losses, and the end of the session.
impl Recorder {
    pub fn new(queue: Arc<Queue>, options: &Options, start_time: Time) -> Self {
        Self {
            staging: StagingArea::new(queue, options),
            occupancy: Occupancy::new(start_time),
            loss: None,
            has_warned_of_loss: false,
            early_layouts: Some(MetaBuffer::default()),
        }
    }

    /// Lets `stage` add the records of one event, and queues them. Fails if the output has reached
    /// its limit.
    pub fn transact<T>(
        &mut self,
        now: Time,
        stage: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, String> {
        if !self.is_dropping() && self.staging.queue().is_full() {
            self.loss = Some(DroppedRecords::new(now));
        }
        let result = stage(self);
        if !self.is_dropping() {
            self.staging.commit(now)?;
        }
        Ok(result)
    }

    pub fn is_dropping(&self) -> bool {
        self.loss.is_some()
    }

    /// Goes on with the repair of a loss, as far as the queue has room.
    pub fn repair_loss(&mut self, now: Time) -> Result<(), String> {
        while self.is_dropping() && self.staging.queue().is_half_empty() {
            self.repair_piece(now)?;
        }
        Ok(())
    }

    fn repair_piece(&mut self, now: Time) -> Result<(), String> {
        let Some(loss) = &mut self.loss else {
            return Ok(());
        };
        let is_repaired = loss.stage_repair(&mut self.staging, now);
        self.staging.commit(now)?;
        if is_repaired {
            let count = loss.count;
            self.loss = None;
            self.warn_of_first_loss(count);
        }
        Ok(())
    }

    fn warn_of_first_loss(&mut self, count: u64) {
        if count == 0 || self.has_warned_of_loss {
            return;
        }
        self.has_warned_of_loss = true;
        log::warn(format_args!(
            "{count} records were dropped, because the disk fell {} MB behind. Their samples will \
             have no names. Choose a faster disk with the option dir=PATH",
            CAPACITY / BYTES_PER_MB
        ));
    }

    /// Queues the last records, and closes the queue.
    pub fn close(mut self, now: Time, end: SessionEnd) {
        if !matches!(end, SessionEnd::Failure(_)) {
            // Nothing is queued after the end, so the last repair need not wait for room.
            while self.is_dropping() && self.repair_piece(now).is_ok() {}
        }
        self.staging.discard();
        match (&self.loss, end) {
            // Nothing on record can be trusted from the start of a loss that was not repaired.
            (Some(unrepaired), _) => self.add_stop(unrepaired.began),
            (None, SessionEnd::Exit) => self.add_watermark(now, Time::NEVER),
            (None, SessionEnd::Stop | SessionEnd::Failure(_)) => self.add_stop(now),
        }
        self.staging.commit_past_limit(now);
        match end {
            SessionEnd::Failure(message) => stop_recording(self.staging.queue(), message),
            SessionEnd::Exit | SessionEnd::Stop => self.staging.queue().close(),
        }
    }

    fn add_stop(&mut self, time: Time) {
        self.staging.stage_meta(meta::Stop { time });
    }
}

/// Questions about what is on record.
impl Recorder {
    /// The size grows with every load.
    pub fn dump_size(&self) -> u64 {
        self.staging.dump_size()
    }

    pub fn live_methods(&self) -> usize {
        self.occupancy.live_methods()
    }

    pub fn knows_method(&self, code: &Range<Address>, compilation: Compilation) -> bool {
        match self.occupancy.kind_at_exactly(code) {
            Some(OccupantKind::Method(known)) => known.is_same(compilation),
            _ => false,
        }
    }

    pub fn knows_stub(&self, code: &Range<Address>) -> bool {
        let kind = self.occupancy.kind_at_exactly(code);
        kind.is_some_and(OccupantKind::is_stub)
    }
}

/// What an event can add, inside `transact`.
impl Recorder {
    /// Says that all code which ran before `time` is on record, and that another such record
    /// follows by `expires`.
    pub fn add_watermark(&mut self, time: Time, expires: Time) {
        if !self.is_dropping() {
            self.staging.stage_meta(meta::Watermark {
                time,
                dump_size: self.staging.dump_size(),
                expires,
            });
        }
    }

    /// Adds a record on which no other depends, so that it needs no repair if it is dropped.
    pub fn add_note(&mut self, note: impl WritableRecord) {
        if !self.is_dropping() {
            self.staging.stage_meta(note);
        }
    }

    /// `vm` is `None` for a JVM whose stacks cannot be unwound.
    pub fn add_vm(&mut self, vm: Option<meta::Vm>) {
        if let Some(layouts) = self.early_layouts.take() {
            self.staging.stage_all_meta(&layouts);
        }
        if let Some(vm) = vm {
            self.staging.stage_meta(vm);
        }
    }

    /// Adds no load if the method is on record: a replay or a walk can see one before its own event
    /// arrives.
    pub fn add_method<'a>(
        &mut self,
        method: &MethodCode,
        lines: impl IntoIterator<Item = Line<'a>>,
        compilation: Compilation,
        header: Option<BlobHeader>,
        times: CodeTimes,
    ) {
        if !self.is_dropping() {
            self.staging.stage_all_meta(method.definitions);
        }
        let kind = OccupantKind::Method(compilation);
        let Some(index) = self.add_load(method.function, lines, kind, header, times) else {
            return;
        };
        let header = header.unwrap_or_default();
        self.staging.stage_meta(meta::Compiled {
            index,
            reported: times.now,
            method: method.id,
            tier: header.tier,
            osr: header.is_osr,
            native: method.is_native_wrapper,
            scopes: method.scopes,
            ..meta::Compiled::default()
        });
    }

    /// `is_reused` is as for [`Occupancy::unload`].
    pub fn unload_method(
        &mut self,
        method: JMethodId,
        address: Address,
        times: CodeTimes,
        is_reused: impl FnOnce(&Range<Address>, CompileId) -> bool,
    ) {
        let on_end = |index, time| self.staging.stage_unload(index, time);
        self.occupancy
            .unload(method, address, times, is_reused, on_end);
    }

    /// Ends the code that a walk had found in `range`, and that no event will end. A stub has no
    /// `compile_id`.
    pub fn retire_found_code(
        &mut self,
        range: &Range<Address>,
        compile_id: Option<CompileId>,
        times: CodeTimes,
    ) {
        let on_end = |index, time| self.staging.stage_unload(index, time);
        self.occupancy.retire(range, compile_id, times, on_end);
    }

    /// Adds a stub that has come as an event of its own.
    pub fn add_stub(&mut self, function: Function, header: Option<BlobHeader>, times: CodeTimes) {
        // A replay can see a stub before its own event arrives.
        let known = self.occupancy.kind_at_exactly(&range_of(&function));
        if known != Some(OccupantKind::Listed) {
            self.add_load(function, [], OccupantKind::Stub, header, times);
        }
    }

    /// Adds a stub or a container of stubs, from a replay or a walk. Only the parts that no known
    /// stub covers are recorded.
    pub fn add_listed_blob(
        &mut self,
        function: Function,
        header: Option<BlobHeader>,
        times: CodeTimes,
    ) {
        let whole = range_of(&function);
        for part in self.occupancy.uncovered_parts(&whole) {
            let start = part.start.offset_from(whole.start) as usize;
            let end = part.end.offset_from(whole.start) as usize;
            let function = Function::new(function.name, part.start.0, &function.code[start..end]);
            let header = if part == whole { header } else { None };
            self.add_load(function, [], OccupantKind::Listed, header, times);
        }
    }

    /// `definition` holds the record that gives the id `method` its meaning.
    pub fn add_trampoline(
        &mut self,
        function: &Function,
        method: MethodId,
        definition: &MetaBuffer,
    ) {
        if let Some(loss) = &mut self.loss {
            let since = function.timestamp.map_or(loss.began, Time);
            loss.drop_code(&range_of(function), since);
            return;
        }
        self.staging.stage_all_meta(definition);
        let index = self.staging.stage_load(function, []);
        self.staging.stage_meta(meta::Trampoline {
            index,
            method,
            erases_mark: true,
        });
    }

    /// `records` name the methods of a class, which have had the `Method*`s at `addresses` from the
    /// time `since` on.
    pub fn add_class(&mut self, records: &MetaBuffer, addresses: &[Address], since: Time) {
        if let Some(loss) = &mut self.loss {
            for &address in addresses {
                loss.drop_method(address, since);
            }
        } else {
            self.staging.stage_all_meta(records);
        }
    }

    /// Ends what lies in the code's way, dates the code, and stages its load. `None` if this very
    /// method is on record, or if the load is dropped.
    fn add_load<'a>(
        &mut self,
        mut function: Function,
        lines: impl IntoIterator<Item = Line<'a>>,
        kind: OccupantKind,
        header: Option<BlobHeader>,
        times: CodeTimes,
    ) -> Option<CodeIndex> {
        let range = range_of(&function);
        let on_end = |index, time| self.staging.stage_unload(index, time);
        let LoadTime {
            since,
            in_doubt_since,
        } = self.occupancy.make_room(&range, kind, times, on_end)?;
        if let Some(loss) = &mut self.loss {
            loss.drop_code(&range, in_doubt_since.unwrap_or(since));
            self.occupancy.occupy(range, None, kind, since);
            return None;
        }
        if let Some(time) = in_doubt_since {
            let index = self.staging.stage_placeholder(&range, time);
            self.staging.stage_meta(meta::DroppedCode {
                index,
                is_in_doubt: true,
            });
        }
        function.timestamp = Some(since.0);
        let index = self.staging.stage_load(&function, lines);
        log::debug(format_args!(
            "load {} at {:x}..{:x}: {}",
            index.0, range.start.0, range.end.0, function.name
        ));
        self.occupancy.occupy(range, Some(index), kind, since);
        if let Some(header) = header {
            self.add_frame_layout(index, header.frame);
        }
        Some(index)
    }

    fn add_frame_layout(&mut self, index: CodeIndex, frame: meta::FrameLayout) {
        if frame.size == 0 {
            return;
        }
        let layout = meta::FrameLayout { index, ..frame };
        match &mut self.early_layouts {
            Some(waiting) => waiting.push(layout),
            None => self.staging.stage_meta(layout),
        }
    }
}

fn range_of(function: &Function) -> Range<Address> {
    let start = Address(function.address);
    start..start + function.code.len() as u64
}
