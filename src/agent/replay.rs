//! Having the JVM report the code that exists. It delivers those events on the thread that asks.

use std::cell::RefCell;
use std::sync::Arc;

use super::hotspot::Hotspot;
use super::jvmti::{self, CodeRegion, Event, Jvmti};
use super::session::Session;
use super::translate::Translator;

pub struct MethodReplay {
    /// Another may have taken its place before the replay ends, and the translator's ids hold only for this one.
    pub session: Arc<Session>,
    /// A debugger may suspend the replaying thread, so it shares none.
    pub translator: Translator,
}

thread_local! {
    /// While this thread replays stubs: those reported so far.
    pub static STUBS: RefCell<Option<Vec<(String, CodeRegion)>>> = const { RefCell::new(None) };
    pub static METHODS: RefCell<Option<Box<MethodReplay>>> = const { RefCell::new(None) };
}

pub fn stubs(jvm: Jvmti, hotspot: &Hotspot, session: &Session) -> Result<(), jvmti::Error> {
    STUBS.set(Some(Vec::new()));
    let result = jvm.replay(Event::Stub);
    session.replayed_blobs(hotspot, STUBS.take().unwrap_or_default());
    result
}

pub fn methods(jvm: Jvmti, session: &Arc<Session>) -> Result<(), jvmti::Error> {
    METHODS.set(Some(Box::new(MethodReplay { session: Arc::clone(session), translator: Translator::default() })));
    let result = jvm.replay(Event::MethodLoad);
    METHODS.set(None);
    result
}
