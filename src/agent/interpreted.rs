//! The table from `Method*` to name and lines, by which interpreted frames are named afterwards.
//!
//! A class is prepared before any of its methods runs, so a method that takes a dead one's address is on record in
//! time, and unloading needs no event.

use parking_lot::Mutex;

use super::hotspot::{Jdk8Classes, MethodLayout};
use super::jvmti::{Class, Jvmti, MethodId, MethodInfo, from_modified_utf8};
use super::session::Session;
use crate::jitdump::now;
use crate::meta::{self, LineTable};

/// A redefinition that has not happened after this many nanoseconds has failed.
const REDEFINITION_PATIENCE: u64 = 60_000_000_000;

/// No event tells when a redefinition is done. It shows when one of the class's methods has a new `Method*`.
struct Redefinition {
    announced: u64,
    witness: MethodId,
    old_address: Option<u64>,
}

#[derive(Default)]
pub struct Redefinitions(Mutex<Vec<Redefinition>>);

pub struct MethodTable<'a> {
    pub jvm: Jvmti,
    pub layout: &'a MethodLayout,
    pub jdk8_classes: Option<&'a Jdk8Classes>,
    pub session: &'a Session,
    pub redefinitions: &'a Redefinitions,
}

impl MethodTable<'_> {
    /// Records the methods of `class`, as valid from `time`.
    pub fn add_class(&self, class: Class, time: u64) {
        let (mut info, mut lines, wants_lines) = (MethodInfo::default(), Vec::new(), self.session.options.lines);
        if self.jvm.describe_class(class, &mut info).is_err() {
            return;
        }
        let (mut records, mut packed) = (Vec::new(), Vec::new());
        // Abstract methods have no frames, but native ones do, and they cannot be told apart here.
        let mut add = |info: &MethodInfo, (address, bytecodes, size), lines: &mut Vec<(u32, u32)>| {
            let method = self.session.method_ids.define(info, &mut records);
            meta::Interpreted { method, time, address, bytecodes, size, lines: LineTable::pack(lines, &mut packed) }
                .write(&mut records);
            lines.clear();
        };
        if let Some(classes) = self.jdk8_classes {
            classes.for_each_method(self.jvm, class, |method| {
                info.name.replace_range(.., &from_modified_utf8(&method.name));
                info.descriptor.replace_range(.., &from_modified_utf8(&method.descriptor));
                if wants_lines {
                    method.append_lines(&mut lines);
                    lines.sort_by_key(|&(bci, _)| bci);
                }
                add(&info, (method.address, method.bytecodes, method.size), &mut lines);
            });
        } else {
            for id in self.jvm.methods_of(class) {
                if let (Some(place), Ok(())) = (self.layout.locate(class, id), self.jvm.describe_member(id, &mut info))
                {
                    if wants_lines {
                        self.jvm.append_line_table(id, &mut lines);
                    }
                    add(&info, place, &mut lines);
                }
            }
        }
        self.session.record(|recorder, _| recorder.output.meta.extend_from_slice(&records));
    }

    pub fn expect_redefinition(&self, class: Class) {
        if let Some(&witness) = self.jvm.methods_of(class).first() {
            let mut pending = self.redefinitions.0.lock();
            pending.retain(|failed| failed.witness != witness);
            pending.push(Redefinition { announced: now(), witness, old_address: self.layout.address(witness) });
        }
    }

    /// Records the classes whose redefinition is done.
    pub fn catch_up(&self) {
        let mut pending = self.redefinitions.0.lock();
        if pending.is_empty() {
            return;
        }
        let done: Vec<_> =
            pending.extract_if(.., |class| self.layout.address(class.witness) != class.old_address).collect();
        let now = now();
        pending.retain(|class| now - class.announced < REDEFINITION_PATIENCE);
        drop(pending);
        for Redefinition { announced, witness, .. } in done {
            let _ = self.jvm.with_declaring_class(witness, |class| self.add_class(class, announced));
        }
    }
}
