//! The table from `Method*` to name and lines, by which interpreted frames are named afterwards.
//!
//! A class is prepared before any of its methods runs, so a method that takes a dead one's address
//! is on record in time, and unloading needs no event.

use parking_lot::Mutex;

use super::hotspot::{Jdk8Classes, MethodLayout};
use super::jvmti::{Class, Jvmti, MethodId, MethodInfo, WeakClass, from_modified_utf8};
use super::session::Session;
use crate::formats::meta::{self, LineTable};
use crate::jitdump::now;

/// A redefinition that has not happened after this many nanoseconds has failed.
const REDEFINITION_PATIENCE: u64 = 60_000_000_000;

/// No event tells when a redefinition is done. It shows when one of the class's methods has a new
/// `Method*`.
struct Redefinition {
    announced: u64,
    class: WeakClass,
    /// One of its methods. It is never passed to the JVM, since the class may be unloaded by then.
    /// We read only the word that it points to, which the JVM never frees.
    witness: MethodId,
    old_address: Option<u64>,
}

#[derive(Default)]
pub struct Redefinitions(Mutex<Vec<Redefinition>>);

impl Redefinitions {
    pub fn clear(&self, jvm: Jvmti) {
        for pending in self.take_if(|_| true) {
            jvm.forget(pending.class);
        }
    }

    /// The lock is not held when this returns, so the caller may call the JVM.
    fn take_if(&self, mut is_wanted: impl FnMut(&Redefinition) -> bool) -> Vec<Redefinition> {
        self.0
            .lock()
            .extract_if(.., |pending| is_wanted(pending))
            .collect()
    }
}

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
        let (mut info, mut lines, wants_lines) = (
            MethodInfo::default(),
            Vec::new(),
            self.session.options.lines,
        );
        if self.jvm.describe_class(class, &mut info).is_err() {
            return;
        }
        let (mut records, mut addresses, mut packed) = (Vec::new(), Vec::new(), Vec::new());
        // Abstract methods have no frames, but native ones do, and they cannot be told apart here.
        let mut add =
            |info: &MethodInfo, (address, bytecodes, size), lines: &mut Vec<(u32, u32)>| {
                let method = self.session.method_ids.define(info, &mut records);
                meta::Interpreted {
                    method,
                    time,
                    address,
                    bytecodes,
                    size,
                    lines: LineTable::pack(lines, &mut packed),
                }
                .write(&mut records);
                addresses.push(address);
                lines.clear();
            };
        if let Some(classes) = self.jdk8_classes {
            classes.for_each_method(self.jvm, class, |method| {
                info.name
                    .replace_range(.., &from_modified_utf8(&method.name));
                info.descriptor
                    .replace_range(.., &from_modified_utf8(&method.descriptor));
                if wants_lines {
                    method.append_lines(&mut lines);
                }
                add(
                    &info,
                    (method.address, method.bytecodes, method.size),
                    &mut lines,
                );
            });
        } else {
            for id in self.jvm.methods_of(class) {
                if let (Some(place), Ok(())) = (
                    self.layout.locate(class, id),
                    self.jvm.describe_member(id, &mut info),
                ) {
                    if wants_lines {
                        self.jvm.append_line_table(id, &mut lines);
                    }
                    add(&info, place, &mut lines);
                }
            }
        }
        self.session
            .record(|recorder, _| recorder.class(&records, &addresses, time));
    }

    pub fn expect_redefinition(&self, class: Class) {
        let Some(&witness) = self.jvm.methods_of(class).first() else {
            return;
        };
        for failed in self
            .redefinitions
            .take_if(|pending| pending.witness == witness)
        {
            self.jvm.forget(failed.class);
        }
        if let Some(class) = self.jvm.remember(class) {
            let old_address = self.layout.address(witness);
            self.redefinitions.0.lock().push(Redefinition {
                announced: now(),
                class,
                witness,
                old_address,
            });
        }
    }

    pub fn record_finished_redefinitions(&self) {
        let has_changed =
            |pending: &Redefinition| self.layout.address(pending.witness) != pending.old_address;
        let given_up_before = now().saturating_sub(REDEFINITION_PATIENCE);
        for pending in self
            .redefinitions
            .take_if(|pending| has_changed(pending) || pending.announced < given_up_before)
        {
            if has_changed(&pending) {
                self.jvm.with_remembered(&pending.class, |class| {
                    self.add_class(class, pending.announced)
                });
            }
            self.jvm.forget(pending.class);
        }
    }
}
