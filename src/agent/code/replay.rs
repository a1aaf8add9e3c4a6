//! Having the JVM report the code that exists.
//!
//! The JVM delivers those events on the thread that asks, through the same callbacks as any others.
//! A thread-local variable tells them apart.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use super::methods::record_reported_method;
use super::stubs::{ListedBlob, record_listed_blobs};
use super::translate::Translator;
use crate::agent::jvmti::{JMethodId, Jvmti, JvmtiError, JvmtiEvent, MethodLoad};
use crate::agent::lifecycle::Agent;
use crate::agent::session::{Pace, Session};
use crate::base::{Address, Time};

struct MethodReplay {
    /// Another session may have taken its place before the replay ends, and the translator's ids
    /// hold only for this one.
    session: Arc<Session>,
    /// A debugger may suspend the replaying thread, so it must not hold the session's translator.
    translator: Translator<JMethodId>,
    pace: Pace,
}

thread_local! {
    /// While this thread replays stubs, this holds those that have been reported so far.
    static STUBS: RefCell<Option<Vec<ListedBlob>>> = const { RefCell::new(None) };
    /// This is set while this thread replays methods.
    static METHODS: RefCell<Option<Box<MethodReplay>>> = const { RefCell::new(None) };
}

pub fn replay_stubs(agent: &Agent, session: &Session) -> Result<(), JvmtiError> {
    STUBS.set(Some(Vec::new()));
    let result = agent.jvm.generate_events(JvmtiEvent::DynamicCodeGenerated);
    let blobs = STUBS.take().unwrap_or_default();
    record_listed_blobs(session, &agent.hotspot, blobs, Time::ORIGIN);
    result
}

/// Keeps the stub for later if this thread is replaying stubs, and says whether it is.
pub fn claim_stub(name: &str, code: &Range<Address>) -> bool {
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

pub fn replay_methods(jvm: Jvmti, session: &Arc<Session>) -> Result<(), JvmtiError> {
    let replay = MethodReplay {
        session: Arc::clone(session),
        translator: Translator::default(),
        pace: Pace::new(session),
    };
    METHODS.set(Some(Box::new(replay)));
    let result = jvm.generate_events(JvmtiEvent::CompiledMethodLoad);
    METHODS.set(None);
    result
}

/// Records the method if this thread is replaying methods, and says whether it is.
pub fn claim_method(agent: &Agent, load: &MethodLoad) -> bool {
    METHODS.with_borrow_mut(|replay| {
        let Some(replay) = replay else {
            return false;
        };
        replay.pace.wait_for_room(&replay.session);
        record_reported_method(agent, &replay.session, load, &mut replay.translator);
        true
    })
}
