//! Having the JVM report the code that exists.
//!
//! The JVM delivers the events of a replay on the thread that asks, through the same callbacks as
//! any others. A thread-local variable tells the two kinds apart.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use super::methods::record_reported_method;
use super::state::CodeState;
use super::stubs::{ListedBlob, record_listed_blobs};
use super::translate::Translator;
use crate::agent::jvmti::{JMethodId, JvmtiError, JvmtiEvent, MethodLoad};
use crate::agent::session::Pace;
use crate::base::{Address, Time};

struct MethodReplay {
    /// The session for which the replay began. Another may have begun before the replay ends, and
    /// the translator's ids hold only for the first.
    state: Arc<CodeState>,
    /// A debugger may suspend the replaying thread, so it must not hold the session's translator.
    translator: Translator<JMethodId>,
    pace: Pace,
}

thread_local! {
    /// While this thread replays stubs, this holds those that have been reported so far.
    static STUBS: RefCell<Option<Vec<ListedBlob>>> = const { RefCell::new(None) };
    /// Set while this thread replays methods.
    static METHODS: RefCell<Option<Box<MethodReplay>>> = const { RefCell::new(None) };
}

pub fn replay_stubs(state: &CodeState) -> Result<(), JvmtiError> {
    STUBS.set(Some(Vec::new()));
    let result = state
        .context
        .jvm
        .generate_events(JvmtiEvent::DynamicCodeGenerated);
    let blobs = STUBS.take().unwrap_or_default();
    record_listed_blobs(state, blobs, Time::ORIGIN);
    result
}

/// Keeps the stub for later if this thread is replaying stubs, and says whether it is.
pub fn claim_replayed_stub(name: &str, code: &Range<Address>) -> bool {
    STUBS.with_borrow_mut(|stubs| {
        let Some(stubs) = stubs else {
            return false;
        };
        stubs.push(ListedBlob {
            name: name.to_owned(),
            code: code.clone(),
        });
        true
    })
}

pub fn replay_methods(state: &Arc<CodeState>) -> Result<(), JvmtiError> {
    let replay = MethodReplay {
        state: Arc::clone(state),
        translator: Translator::default(),
        pace: Pace::new(&state.session),
    };
    METHODS.set(Some(Box::new(replay)));
    let result = state
        .context
        .jvm
        .generate_events(JvmtiEvent::CompiledMethodLoad);
    METHODS.set(None);
    result
}

/// Records the method if this thread is replaying methods, and says whether it is.
pub fn claim_replayed_method(load: &MethodLoad) -> bool {
    METHODS.with_borrow_mut(|replay| {
        let Some(replay) = replay else {
            return false;
        };
        replay.pace.wait_for_room(&replay.state.session);
        record_reported_method(&replay.state, load, &mut replay.translator);
        true
    })
}
