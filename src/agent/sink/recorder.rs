//! Turning code into records: what is new, from when it holds, and what it replaces.

use std::ops::Range;
use std::sync::Arc;

use super::loss::Loss;
use super::occupancy::{Compilation, Kind, Occupancy, Times};
use super::output::Output;
use super::queue::{CAPACITY, Queue};
use super::writer::stop_recording;
use crate::agent::hotspot::Blob;
use crate::agent::jvmti::MethodId;
use crate::agent::log::{self, Level};
use crate::agent::translate::CompiledMethod;
use crate::control::options::Options;
use crate::formats::meta;
use crate::jitdump::{Function, Line};

/// Why a recording ends.
#[derive(Clone, Copy)]
pub enum Ending<'a> {
    /// The JVM is exiting, so what is on record holds for all its remaining samples.
    Exit,
    /// The JVM runs on.
    Stop,
    Failure(&'a str),
}

pub struct Recorder {
    output: Output,
    occupancy: Occupancy,
    /// From when the queue is found full until the files have been repaired, new code and classes
    /// are dropped. Unloads are not: they stay staged, and there can be no more of them than there
    /// were loads on record.
    loss: Option<Loss>,
    has_reported_loss: bool,
    /// Frame layouts are of no use without the VM's record, so until then they wait here.
    early_layouts: Option<Vec<u8>>,
}

impl Recorder {
    pub fn new(queue: Arc<Queue>, options: &Options, start_time: u64) -> Self {
        Self {
            output: Output::new(queue, options),
            occupancy: Occupancy::new(start_time),
            loss: None,
            has_reported_loss: false,
            early_layouts: Some(Vec::new()),
        }
    }

    /// Lets `stage` add the records of one event, and queues them. Fails if the output has reached
    /// its limit.
    pub fn transact(&mut self, now: u64, stage: impl FnOnce(&mut Self)) -> Result<(), String> {
        if self.loss.is_none() && self.output.queue.is_full() {
            self.loss = Some(Loss::new(now));
        }
        stage(self);
        if self.is_dropping() {
            Ok(())
        } else {
            self.output.commit(now)
        }
    }

    pub fn is_dropping(&self) -> bool {
        self.loss.is_some()
    }

    /// Goes on with the repair of a loss, as far as the queue has room.
    pub fn repair_loss(&mut self, now: u64) -> Result<(), String> {
        while self.is_dropping() && self.output.queue.is_half_empty() {
            self.repair_piece(now)?;
        }
        Ok(())
    }

    fn repair_piece(&mut self, now: u64) -> Result<(), String> {
        let Some(loss) = &mut self.loss else {
            return Ok(());
        };
        let has_more = loss.stage_repair(&mut self.output, now);
        self.output.commit(now)?;
        if !has_more {
            if loss.records > 0 && !std::mem::replace(&mut self.has_reported_loss, true) {
                log::warn(format_args!(
                    "{} records were dropped, because the disk fell {} MB behind. Their samples will have no names. \
                     Choose a faster disk with the option dir=PATH",
                    loss.records,
                    CAPACITY >> 20
                ));
            }
            self.loss = None;
        }
        Ok(())
    }

    /// Queues the last records, and closes the queue.
    pub fn close(mut self, now: u64, mut ending: Ending) {
        // Nothing is queued after this, so the repair need not wait for room.
        while self.is_dropping()
            && !matches!(ending, Ending::Failure(_))
            && self.repair_piece(now).is_ok()
        {}
        if self.is_dropping() && matches!(ending, Ending::Exit) {
            ending = Ending::Stop;
        }
        self.output.discard();
        match ending {
            Ending::Exit => self.watermark(now, u64::MAX),
            Ending::Stop | Ending::Failure(_) => {
                let time = self.loss.as_ref().map_or(now, |unrepaired| unrepaired.from);
                meta::Stop { time }.write(&mut self.output.meta);
            }
        }
        self.output.commit_past_limit(now);
        match ending {
            Ending::Failure(message) => stop_recording(&self.output.queue, message),
            Ending::Exit | Ending::Stop => self.output.queue.close(),
        }
    }

    /// Says that all code which ran before `time` is on record, and that another such record
    /// follows by `expires`.
    pub fn watermark(&mut self, time: u64, expires: u64) {
        if !self.is_dropping() {
            meta::Watermark {
                time,
                dump_size: self.output.dump_size(),
                expires,
            }
            .write(&mut self.output.meta);
        }
    }

    /// Grows with every load.
    pub fn dump_size(&self) -> u64 {
        self.output.dump_size()
    }

    pub fn live_methods(&self) -> usize {
        self.occupancy.live_methods()
    }

    pub fn knows_method(&self, code: &Range<u64>, compilation: Compilation) -> bool {
        matches!(self.occupancy.exactly(code), Some(Kind::Method(known)) if known.is_same(compilation))
    }

    pub fn knows_stub(&self, code: &Range<u64>) -> bool {
        matches!(
            self.occupancy.exactly(code),
            Some(Kind::Stub | Kind::Listed)
        )
    }

    /// `None` for a JVM whose stacks cannot be unwound.
    pub fn describe_vm(&mut self, vm: Option<meta::Vm>) {
        self.output
            .meta
            .extend(self.early_layouts.take().unwrap_or_default());
        if let Some(vm) = vm {
            vm.write(&mut self.output.meta);
        }
    }

    /// Does nothing if the method is on record: a replay or a walk can see one before its own event
    /// arrives.
    pub fn method(
        &mut self,
        method: &CompiledMethod,
        compilation: Compilation,
        blob: Option<Blob>,
        times: Times,
    ) {
        self.definitions(method.definitions);
        let function = Function::new(method.name, method.address, method.code);
        if let Some(index) = self.place(
            function,
            method.lines(),
            Kind::Method(compilation),
            blob,
            times,
        ) {
            let Blob { tier, osr, .. } = blob.unwrap_or_default();
            let compiled = meta::Compiled {
                index,
                reported: times.now,
                method: method.meta_id,
                tier,
                osr,
                native: method.is_native_wrapper,
                scopes: method.scopes,
            };
            compiled.write(&mut self.output.meta);
        }
    }

    pub fn unload(&mut self, method: MethodId, address: u64, times: Times) {
        self.occupancy
            .unload(method, address, times, |index, time| {
                note_unload(&mut self.output, index, time)
            });
    }

    /// Ends the code that a walk had found in `range`, and that no event will end. A stub has no
    /// `compile_id`.
    pub fn retire(&mut self, range: &Range<u64>, compile_id: Option<u32>, times: Times) {
        self.occupancy
            .retire(range, compile_id, times, |index, time| {
                note_unload(&mut self.output, index, time)
            });
    }

    /// A stub that has come as an event of its own.
    pub fn stub(&mut self, function: Function, blob: Option<Blob>, times: Times) {
        // A replay can see a stub before its own event arrives.
        if self.occupancy.exactly(&range_of(&function)) != Some(Kind::Listed) {
            self.place(function, [], Kind::Stub, blob, times);
        }
    }

    /// A stub or a container of stubs, from a replay or a walk. Only the parts that no known stub
    /// covers are recorded.
    pub fn listed_blob(&mut self, function: Function, blob: Option<Blob>, times: Times) {
        let whole = range_of(&function);
        for part in self.occupancy.uncovered(&whole) {
            let code = &function.code
                [(part.start - whole.start) as usize..(part.end - whole.start) as usize];
            let blob = if part == whole { blob } else { None };
            self.place(
                Function::new(function.name, part.start, code),
                [],
                Kind::Listed,
                blob,
                times,
            );
        }
    }

    /// `definition` is the meta record that gives `method` its meaning.
    pub fn trampoline(&mut self, function: &Function, method: u32, definition: &[u8]) {
        if let Some(loss) = &mut self.loss {
            return loss.drop_code(&range_of(function), function.timestamp.unwrap_or(loss.from));
        }
        self.definitions(definition);
        let index = self.output.stage(function, []);
        meta::Trampoline {
            index,
            method,
            erases_mark: true,
        }
        .write(&mut self.output.meta);
    }

    /// `records` name the methods of a class, which have had the `Method*`s at `addresses` since
    /// that time.
    pub fn class(&mut self, records: &[u8], addresses: &[u64], since: u64) {
        match &mut self.loss {
            Some(loss) => addresses
                .iter()
                .for_each(|&address| loss.drop_method(address, since)),
            None => self.output.meta.extend_from_slice(records),
        }
    }

    fn definitions(&mut self, records: &[u8]) {
        if !self.is_dropping() {
            self.output.meta.extend_from_slice(records);
        }
    }

    /// Returns the code index, unless this very method is on record or the record is dropped.
    fn place<'a>(
        &mut self,
        mut function: Function,
        lines: impl IntoIterator<Item = Line<'a>>,
        kind: Kind,
        blob: Option<Blob>,
        times: Times,
    ) -> Option<u64> {
        let range = range_of(&function);
        let output = &mut self.output;
        let since = self
            .occupancy
            .make_room(&range, kind, times, |index, time| {
                note_unload(output, index, time)
            })?;
        if let Some(loss) = &mut self.loss {
            loss.drop_code(&range, since);
            self.occupancy.occupy(range, None, kind, since);
            return None;
        }
        function.timestamp = Some(since);
        let index = self.output.stage(&function, lines);
        log::write(
            Level::Debug,
            format_args!("load {index} at {range:x?}: {}", function.name),
        );
        self.occupancy.occupy(range, Some(index), kind, since);
        if let Some(Blob { frame, .. }) = blob.filter(|blob| blob.frame.size > 0) {
            meta::FrameLayout { index, ..frame }
                .write(self.early_layouts.as_mut().unwrap_or(&mut self.output.meta));
        }
        Some(index)
    }
}

fn note_unload(output: &mut Output, index: u64, time: u64) {
    meta::Unload { index, time }.write(&mut output.meta);
    // Other code may soon run there. If the JVM were killed before this is written, that code would
    // get the old name.
    output.is_urgent = true;
}

fn range_of(function: &Function) -> Range<u64> {
    function.address..function.address + function.code.len() as u64
}
