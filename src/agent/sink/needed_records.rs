//! Which records of a dump and its meta file a later sample may still need. A new segment begins
//! with those.

use std::fs::File;
use std::io;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::scan::{scan_dump, scan_meta};
use crate::base::Address;
use crate::formats::meta::{CodeIndex, MetaRecord, MethodId, UsedMemory};
use crate::jitdump::Payload;

/// A record that gives a `Method*` to a method, or takes it away.
struct Assignment {
    address: Address,
    bytecodes: Range<Address>,
    method: Option<MethodId>,
}

#[derive(Default)]
pub struct NeededRecords {
    /// The code that was unloaded, and the placeholders, which only end the names of such code.
    ended_code: FxHashSet<CodeIndex>,
    /// Each of these ids has one record that tells where its method is interpreted.
    interpreted: FxHashSet<MethodId>,
    in_code: FxHashSet<MethodId>,
    /// The records that are still to come may refer to any method from this one on.
    oldest_method: MethodId,
    /// The bytes of the last watermark.
    watermark: Vec<u8>,
}

impl NeededRecords {
    pub fn of(meta: &File) -> io::Result<Self> {
        let mut set = Self::default();
        let mut assignments = Vec::new();
        scan_meta(meta, |record, stored| {
            set.note_ends(record, stored, &mut assignments);
            Ok(())
        })?;

        let mut claims = UsedMemory::default();
        for assignment in assignments.into_iter().rev() {
            if claims.claim(assignment.address, assignment.bytecodes) {
                set.interpreted.extend(assignment.method);
            }
        }
        scan_meta(meta, |record, _| {
            set.note_methods_in_code(record);
            Ok(())
        })?;
        Ok(set)
    }

    fn note_ends(&mut self, record: MetaRecord, stored: &[u8], assignments: &mut Vec<Assignment>) {
        match record {
            MetaRecord::Unload(unload) => {
                self.ended_code.insert(unload.index);
            }
            MetaRecord::DroppedCode(placeholder) => {
                self.ended_code.insert(placeholder.index);
            }
            MetaRecord::Interpreted(method) => assignments.push(Assignment {
                address: method.address,
                bytecodes: method.bytecodes..method.bytecodes.saturating_add(method.size.into()),
                method: Some(method.method),
            }),
            MetaRecord::DroppedMethod(dropped) => assignments.push(Assignment {
                address: dropped.address,
                bytecodes: Address::NULL..Address::NULL,
                method: None,
            }),
            MetaRecord::Watermark(watermark) => {
                self.oldest_method = watermark.oldest_method;
                stored.clone_into(&mut self.watermark);
            }
            _ => {}
        }
    }

    fn note_methods_in_code(&mut self, record: MetaRecord) {
        match record {
            MetaRecord::Compiled(code) if self.has_code(code.index) => {
                self.in_code.insert(code.method);
                code.scopes.visit_ranges(|_, frames| {
                    self.in_code.extend(frames.iter().map(|frame| frame.method));
                });
            }
            MetaRecord::Trampoline(trampoline) => {
                self.in_code.insert(trampoline.method);
            }
            _ => {}
        }
    }

    fn has_code(&self, index: CodeIndex) -> bool {
        !self.ended_code.contains(&index)
    }

    /// Passes on the bytes of the needed records of the dump.
    pub fn copy_dump(
        &self,
        dump: &File,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        // Line entries and unwind tables belong to the next load.
        let mut of_next_load = Vec::new();
        scan_dump(dump, |record, stored| {
            of_next_load.extend_from_slice(stored);
            if let Payload::Load(load) = record.payload {
                if self.has_code(CodeIndex(load.index)) {
                    write(&of_next_load)?;
                }
                of_next_load.clear();
            }
            Ok(())
        })
    }

    /// Passes on the bytes of the needed records of the meta file.
    pub fn copy_meta(
        &self,
        meta: &File,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        scan_meta(meta, |record, stored| {
            if self.has_record(record) {
                write(stored)?;
            }
            Ok(())
        })?;
        write(&self.watermark)
    }

    fn has_record(&self, record: MetaRecord) -> bool {
        match record {
            MetaRecord::Method(method) => {
                method.id >= self.oldest_method
                    || self.in_code.contains(&method.id)
                    || self.interpreted.contains(&method.id)
            }
            MetaRecord::Interpreted(method) => self.interpreted.contains(&method.method),
            MetaRecord::Compiled(code) => self.has_code(code.index),
            MetaRecord::FrameLayout(layout) => self.has_code(layout.index),
            // A heap grows only so often.
            MetaRecord::CodeHeapSize(_)
            | MetaRecord::Trampoline(_)
            | MetaRecord::Vm(_)
            | MetaRecord::Program(_)
            | MetaRecord::Stop(_) => true,
            // Whoever joins the session is told the names of its threads anew.
            MetaRecord::ThreadName(_)
            | MetaRecord::Unload(_)
            | MetaRecord::DroppedCode(_)
            | MetaRecord::DroppedMethod(_)
            | MetaRecord::Watermark(_)
            | MetaRecord::Loss(_)
            | MetaRecord::Pause(_)
            | MetaRecord::SegmentStart(_)
            | MetaRecord::SegmentEnd(_)
            | MetaRecord::Unknown => false,
        }
    }
}
