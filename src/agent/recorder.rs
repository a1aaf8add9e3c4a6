//! Turning code into records: what is new, from when it holds, and what it replaces. It never calls the JVM.

use super::hotspot::Blob;
use super::jvmti::{CodeRegion, MethodId};
use super::log::{self, Level};
use super::occupancy::{EndTimes, Kind, Occupancy};
use super::output::Output;
use super::translate::CompiledMethod;
use crate::jitdump::{Function, Line};
use crate::meta;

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

    /// Says whether the method was new: a replay can see one before its own event arrives.
    pub fn method(&mut self, method: &CompiledMethod, blob: Option<Blob>, times: EndTimes) -> bool {
        self.output.meta.extend_from_slice(method.definitions);
        let function = Function::new(method.name, method.address, method.code);
        let Some(index) = self.place(function, method.lines(), Kind::Method(method.id), blob, times) else {
            return false;
        };
        let Blob { tier, osr, .. } = blob.unwrap_or_default();
        let (native, scopes) = (method.is_native_wrapper, method.scopes);
        meta::Compiled { index, reported: times.stub, method: method.meta_id, tier, osr, native, scopes }
            .write(&mut self.output.meta);
        true
    }

    pub fn unload(&mut self, method: MethodId, address: u64, times: EndTimes) {
        if let Some((index, time)) = self.occupancy.unload(method, address, times) {
            meta::Unload { index, time }.write(&mut self.output.meta);
        }
    }

    pub fn stub(&mut self, name: &str, code: CodeRegion, blob: Option<Blob>, times: EndTimes) {
        let (range, mut bytes) = (code.range(), Vec::new());
        // A replay can see a stub before its own event arrives.
        if self.occupancy.exactly(&range) != Some(Kind::Replayed) {
            code.copy(&range, &mut bytes);
            self.place(Function::new(name, range.start, &bytes), [], Kind::Stub, blob, times);
        }
    }

    pub fn replayed_blob(&mut self, name: &str, code: CodeRegion, blob: Option<Blob>, times: EndTimes) {
        let mut bytes = Vec::new();
        for part in self.occupancy.uncovered(&code.range()) {
            let blob = blob.filter(|_| part == code.range());
            code.copy(&part, &mut bytes);
            self.place(Function::new(name, part.start, &bytes), [], Kind::Replayed, blob, times);
        }
    }

    pub fn trampoline(&mut self, function: &Function, method: u32) {
        let index = self.output.stage(function, []);
        meta::Trampoline { index, method }.write(&mut self.output.meta);
    }

    /// Returns the code index, unless this very method is on record.
    fn place<'a>(
        &mut self,
        mut function: Function,
        lines: impl IntoIterator<Item = Line<'a>>,
        kind: Kind,
        blob: Option<Blob>,
        times: EndTimes,
    ) -> Option<u64> {
        let range = function.address..function.address + function.code.len() as u64;
        let meta = &mut self.output.meta;
        let since =
            self.occupancy.make_room(&range, kind, times, |index, time| meta::Unload { index, time }.write(meta))?;
        function.timestamp = Some(since);
        let index = self.output.stage(&function, lines);
        log::write(Level::Debug, format_args!("load {index} at {range:x?}: {}", function.name));
        self.occupancy.occupy(range, index, kind, since);
        if let Some(Blob { frame, .. }) = blob.filter(|blob| blob.frame.size > 0) {
            meta::FrameLayout { index, ..frame }.write(self.early_layouts.as_mut().unwrap_or(&mut self.output.meta));
        }
        Some(index)
    }
}
