//! Turning code into records: what is new, from when it holds, and what it replaces. It never calls the JVM.

use std::sync::atomic::{AtomicU32, Ordering};

use super::hotspot::Blob;
use super::jvmti::{CodeRegion, MethodId, MethodInfo};
use super::log::{self, Level};
use super::occupancy::{EndTimes, Kind, Occupancy};
use super::output::Output;
use crate::jitdump::{Function, Line};
use crate::meta::{self, Scopes};

/// Meta records that a thread prepares before it takes the recorder's lock.
pub struct Definitions<'session> {
    next_id: &'session AtomicU32,
    pub bytes: Vec<u8>,
}

impl<'session> Definitions<'session> {
    pub fn new(next_id: &'session AtomicU32) -> Self {
        Self { next_id, bytes: Vec::new() }
    }

    pub fn define(&mut self, info: &MethodInfo) -> u32 {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let MethodInfo { class, name, descriptor, file } = info;
        meta::Method { id, class, name, descriptor, file }.write(&mut self.bytes);
        id
    }
}

pub struct CompiledMethod<'a> {
    pub id: MethodId,
    pub meta_id: u32,
    pub name: String,
    pub address: u64,
    pub code: &'a [u8],
    pub lines: Vec<Line<'a>>,
    pub scopes: Scopes<'a>,
    pub is_native_wrapper: bool,
}

pub struct Recorder {
    pub output: Output,
    pub occupancy: Occupancy,
    /// Frame layouts are of no use without the VM's record, so until then they wait here and cost no write.
    early_layouts: Option<Vec<u8>>,
}

impl Recorder {
    pub fn new(output: Output, start_time: u64) -> Self {
        Self { output, occupancy: Occupancy::new(start_time), early_layouts: Some(Vec::new()) }
    }

    /// `None` for a JVM whose stacks cannot be unwound.
    pub fn describe_vm(&mut self, vm: Option<meta::Vm>) {
        self.output.meta.extend(self.early_layouts.take().unwrap_or_default());
        vm.inspect(|vm| vm.write(&mut self.output.meta));
    }

    pub fn add_definitions(&mut self, definitions: &Definitions) {
        self.output.meta.extend_from_slice(&definitions.bytes);
    }

    pub fn method(&mut self, method: &CompiledMethod, blob: Option<Blob>, times: EndTimes) {
        let mut function = Function::new(&method.name, method.address, method.code);
        function.lines = &method.lines;
        let index = self.place(function, Kind::Method(method.id), blob, times);
        let Blob { tier, osr, .. } = blob.unwrap_or_default();
        let (native, scopes) = (method.is_native_wrapper, method.scopes);
        meta::Compiled { index, reported: times.stub, method: method.meta_id, tier, osr, native, scopes }
            .write(&mut self.output.meta);
    }

    pub fn unload(&mut self, method: MethodId, address: u64, times: EndTimes) {
        if let Some((index, time)) = self.occupancy.unload(method, address, times) {
            meta::Unload { index, time }.write(&mut self.output.meta);
        }
    }

    pub fn stub(&mut self, name: &str, code: CodeRegion, blob: Option<Blob>, times: EndTimes) {
        let range = code.range();
        // A replay can see a stub before its own event arrives.
        if self.occupancy.exactly(&range) != Some(Kind::Replayed) {
            self.place(Function::new(name, range.start, &code.copy(&range)), Kind::Stub, blob, times);
        }
    }

    pub fn replayed_blob(&mut self, name: &str, code: CodeRegion, blob: Option<Blob>, times: EndTimes) {
        for part in self.occupancy.uncovered(&code.range()) {
            let blob = blob.filter(|_| part == code.range());
            self.place(Function::new(name, part.start, &code.copy(&part)), Kind::Replayed, blob, times);
        }
    }

    pub fn trampoline(&mut self, function: &Function, method: u32) {
        let index = self.output.stage(function);
        meta::Trampoline { index, method }.write(&mut self.output.meta);
    }

    fn place(&mut self, mut function: Function, kind: Kind, blob: Option<Blob>, times: EndTimes) -> u64 {
        let range = function.address..function.address + function.code.len() as u64;
        let meta = &mut self.output.meta;
        let since =
            self.occupancy.make_room(&range, kind, times, |index, time| meta::Unload { index, time }.write(meta));
        function.timestamp = Some(since);
        let index = self.output.stage(&function);
        log::write(Level::Debug, format_args!("load {index} at {range:x?}: {}", function.name));
        self.occupancy.occupy(range, index, kind, since);
        if let Some(Blob { frame, .. }) = blob.filter(|blob| blob.frame.size > 0) {
            meta::FrameLayout { index, ..frame }.write(self.early_layouts.as_mut().unwrap_or(&mut self.output.meta));
        }
        index
    }
}
