//! Noticing that a class has been redefined, which gives its methods new addresses.
//!
//! An event announces a redefinition, but none tells when it is done. The end shows when the
//! class's methods have new `Method*`s. A class that could not be read waits in the same list.

use std::cell::LazyCell;
use std::time::Duration;

use parking_lot::Mutex;

use super::method_table::MethodTable;
use crate::agent::hotspot::{MethodsField, ProcessMemory};
use crate::agent::jvmti::{JClass, JMethodId, Jvmti, WeakClass};
use crate::base::{Address, Time};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

/// A redefinition that has not happened after this long has failed.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A redefinition holds the watermarks back for this long, which is less than a reader waits.
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// An agent may redefine thousands of classes at once. A poll of all those classes that takes
/// longer than this is followed by a pause, since the application's threads do the polling.
const QUICK_POLL: Duration = Duration::from_micros(200);
/// The pause is this many times as long as the poll.
const PAUSE_FACTOR: u32 = 20;

/// Only a thread of the JVM's can give the weak references back, and a session may end on one of
/// ours. So this list outlasts sessions. Each lock is held for a moment, with no other taken inside.
pub struct Redefinitions {
    pending: Mutex<Vec<Redefinition>>,
    budget: Mutex<CpuBudget>,
}

pub struct Redefinition {
    announced: Time,
    class: WeakClass,
    witness: Witness,
}

/// What shows that a redefinition is done.
#[derive(Clone, Copy)]
enum Witness {
    Method {
        /// One of the class's methods. It is never passed to the JVM, since the class may be
        /// unloaded by then (JDK-8339725). We read only the word that it points to, which the JVM
        /// never frees.
        id: JMethodId,
        /// The method's `Method*` before the redefinition.
        old_address: Option<Address>,
    },
    /// For a JVM whose ids point to nothing.
    Field(MethodsField),
    /// We could not read the class, as when its thread had no stack left, and try again.
    Unread,
}

impl Witness {
    fn of(table: &MethodTable, class: JClass) -> Option<Self> {
        if let Some(ids) = &table.layout.opaque_ids {
            return ids.methods_field(table.jvm, class).map(Self::Field);
        }
        let id = *table.jvm.methods_of(class).first()?;
        let old_address = table.layout.plain_method_address(id);
        Some(Self::Method { id, old_address })
    }

    /// Two witnesses of one class have the same.
    fn identity(self) -> Option<usize> {
        match self {
            Self::Method { id, .. } => Some(id.to_usize()),
            Self::Field(field) => Some(field.address),
            Self::Unread => None,
        }
    }
}

impl Redefinitions {
    pub fn new() -> Self {
        let pauses = Duration::ZERO..=LONGEST_DELAY / 4;
        Self {
            pending: Mutex::default(),
            budget: Mutex::new(CpuBudget::one_part_in(PAUSE_FACTOR).with_pauses(pauses)),
        }
    }

    /// Begins to wait for the new methods of a class that is about to be redefined.
    pub fn expect(&self, table: &MethodTable, class: JClass) {
        let Some(witness) = Witness::of(table, class) else {
            return;
        };
        // If an earlier redefinition of this class is not done by now, it has failed.
        let is_earlier = |pending: &Redefinition| pending.witness.identity() == witness.identity();
        self.record_finished_among(table, is_earlier);
        self.forget(table.jvm, is_earlier);
        self.add_pending(table.jvm, class, clock::now(), witness);
    }

    /// Records the methods of `class` as valid from the time `since`: now, or else at a later poll.
    pub fn record_class(&self, table: &MethodTable, class: JClass, since: Time) {
        if table.add_class(class, since).is_err() {
            self.add_pending(table.jvm, class, since, Witness::Unread);
        }
    }

    /// As [`Self::record_finished`], unless that is in a pause.
    pub fn poll(&self, table: &MethodTable) {
        let start = clock::now();
        if self.pending.lock().is_empty() || start < self.budget.lock().due_at() {
            return;
        }
        let cost = CpuStopwatch::start();
        self.record_finished(table);
        let used = cost.used();
        if used > QUICK_POLL {
            self.budget.lock().charge(used, start);
        }
    }

    /// Records the classes whose redefinition is done, and forgets those whose redefinition has failed.
    pub fn record_finished(&self, table: &MethodTable) {
        self.record_finished_among(table, |_| true);
        let given_up_before = clock::now() - TIMEOUT;
        self.forget(table.jvm, |pending| pending.announced < given_up_before);
    }

    fn record_finished_among(
        &self,
        table: &MethodTable,
        is_wanted: impl Fn(&Redefinition) -> bool,
    ) {
        let memory = LazyCell::new(|| ProcessMemory::open().ok());
        let is_finished = |witness: Witness| match witness {
            Witness::Method { id, old_address } => {
                table.layout.plain_method_address(id) != old_address
            }
            Witness::Field(field) => memory
                .as_ref()
                .is_some_and(|memory| field.has_changed(memory)),
            Witness::Unread => true,
        };
        for finished in
            self.take_pending(|pending| is_wanted(pending) && is_finished(pending.witness))
        {
            table.jvm.with_weak_class(&finished.class, |class| {
                self.record_class(table, class, finished.announced);
            });
            table.jvm.delete_weak(finished.class);
        }
    }

    fn add_pending(&self, jvm: Jvmti, class: JClass, announced: Time, witness: Witness) {
        if let Some(class) = jvm.new_weak(class) {
            self.pending.lock().push(Redefinition {
                announced,
                class,
                witness,
            });
        }
    }

    pub fn forget(&self, jvm: Jvmti, is_wanted: impl Fn(&Redefinition) -> bool) {
        for redefinition in self.take_pending(is_wanted) {
            jvm.delete_weak(redefinition.class);
        }
    }

    /// When the oldest redefinition was announced whose methods may yet be recorded in time for the
    /// samples that wait for them.
    pub fn oldest_awaited(&self) -> Option<Time> {
        let awaited_since = clock::now() - LONGEST_DELAY;
        let pending = self.pending.lock();
        let times = pending.iter().map(|pending| pending.announced);
        times.filter(|&announced| announced >= awaited_since).min()
    }

    /// The lock is not held when this returns, so the caller may call the JVM.
    fn take_pending(&self, is_wanted: impl Fn(&Redefinition) -> bool) -> Vec<Redefinition> {
        self.pending
            .lock()
            .extract_if(.., |pending| is_wanted(pending))
            .collect()
    }
}
