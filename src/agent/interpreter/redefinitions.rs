//! Noticing that a class has been redefined, which gives its methods new addresses.
//!
//! An event announces a redefinition, but none tells when it is done. That shows when one of the
//! class's methods has a new `Method*`.

use std::time::Duration;

use parking_lot::Mutex;

use super::method_table::MethodTable;
use crate::agent::hotspot::MethodLayout;
use crate::agent::jvmti::{JClass, JMethodId, Jvmti, WeakClass};
use crate::base::{Address, Time};
use crate::sys::clock;

/// A redefinition that has not happened after this long has failed.
const PATIENCE: Duration = Duration::from_secs(60);
/// A redefinition holds the watermarks back for this long, which is less than a reader waits.
const LONGEST_DELAY: Duration = Duration::from_secs(2);

/// This is not part of a session, because only a thread of the JVM's can give the weak references
/// back, and a session may end on one of ours.
static PENDING: Mutex<Vec<Redefinition>> = Mutex::new(Vec::new());

struct Redefinition {
    announced: Time,
    class: WeakClass,
    /// One of the class's methods. It is never passed to the JVM, since the class may be unloaded
    /// by then (JDK-8339725). We read only the word that it points to, which the JVM never frees.
    witness: JMethodId,
    /// The witness's `Method*` before the redefinition.
    old_address: Option<Address>,
}

impl Redefinition {
    fn is_finished(&self, layout: &MethodLayout) -> bool {
        layout.method_address(self.witness) != self.old_address
    }
}

/// Begins to watch a class that is about to be redefined.
pub fn watch(table: &MethodTable, class: JClass) {
    let jvm = table.jvm;
    let Some(&witness) = jvm.methods_of(class).first() else {
        return;
    };
    // If an earlier redefinition of this class is still pending, it has failed.
    for failed in take_pending(|pending| pending.witness == witness) {
        jvm.delete_weak_class(failed.class);
    }
    let Some(class) = jvm.new_weak_class(class) else {
        return;
    };
    let redefinition = Redefinition {
        old_address: table.layout.method_address(witness),
        announced: clock::now(),
        class,
        witness,
    };
    PENDING.lock().push(redefinition);
}

/// Records the classes whose redefinition is done, and forgets those whose redefinition has failed.
pub fn record_finished(table: &MethodTable) {
    let given_up_before = clock::now() - PATIENCE;
    let settled = take_pending(|pending| {
        pending.is_finished(table.layout) || pending.announced < given_up_before
    });
    for redefinition in settled {
        if redefinition.is_finished(table.layout) {
            table.jvm.with_weak_class(&redefinition.class, |class| {
                table.add_class(class, redefinition.announced);
            });
        }
        table.jvm.delete_weak_class(redefinition.class);
    }
}

/// When the oldest redefinition was announced whose methods may yet be recorded in time for the
/// samples that wait for them.
pub fn oldest_awaited() -> Option<Time> {
    let awaited_since = clock::now() - LONGEST_DELAY;
    let pending = PENDING.lock();
    let times = pending.iter().map(|pending| pending.announced);
    times.filter(|&announced| announced >= awaited_since).min()
}

pub fn forget_all(jvm: Jvmti) {
    let all = std::mem::take(&mut *PENDING.lock());
    for redefinition in all {
        jvm.delete_weak_class(redefinition.class);
    }
}

/// The lock is not held when this returns, so the caller may call the JVM.
fn take_pending(is_wanted: impl Fn(&Redefinition) -> bool) -> Vec<Redefinition> {
    PENDING
        .lock()
        .extract_if(.., |pending| is_wanted(pending))
        .collect()
}
