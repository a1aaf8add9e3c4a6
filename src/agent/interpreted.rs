//! The table from `Method*` to name and lines, by which interpreted frames are named afterwards.
//!
//! A class is prepared before any of its methods runs, so a method that takes a dead one's address is on record in
//! time, and unloading needs no event.

use parking_lot::Mutex;

use super::hotspot::MethodLayout;
use super::jvmti::{Class, Jvmti, MethodId, MethodInfo};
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
    pub session: &'a Session,
    pub redefinitions: &'a Redefinitions,
}

impl MethodTable<'_> {
    /// Records the methods of `class`, as valid from `time`.
    pub fn add_class(&self, class: Class, time: u64) {
        let (methods, mut info) = (self.jvm.methods_of(class), MethodInfo::default());
        if methods.is_empty() || self.jvm.describe_class(class, &mut info).is_err() {
            return;
        }
        let (mut records, mut lines, mut packed) = (Vec::new(), Vec::new(), Vec::new());
        for id in methods {
            // Abstract methods have no frames, but native ones do, and they cannot be told apart here.
            let Some((address, bytecodes, size)) = self.layout.locate(class, id) else { continue };
            if self.jvm.describe_member(id, &mut info).is_err() {
                continue;
            }
            lines.clear();
            if self.session.options.lines {
                self.jvm.append_line_table(id, &mut lines);
            }
            let (method, lines) =
                (self.session.method_ids.define(&info, &mut records), LineTable::pack(&lines, &mut packed));
            meta::Interpreted { method, time, address, bytecodes, size, lines }.write(&mut records);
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
