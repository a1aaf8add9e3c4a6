//! Having the JVM report the code that exists. It delivers those events on the thread that asks.

use std::cell::RefCell;
use std::sync::Arc;

use super::hotspot::Hotspot;
use super::jvmti::{self, Event, Jvmti, MethodId, MethodLoad};
use super::session::{ListedBlob, Pace, Session};
use super::translate::Translator;

pub struct MethodReplay {
    /// Another may have taken its place before the replay ends, and the translator's ids hold only
    /// for this one.
    session: Arc<Session>,
    /// A debugger may suspend the replaying thread, so it shares none.
    translator: Translator<MethodId>,
    pace: Pace,
}

impl MethodReplay {
    pub fn record(&mut self, jvm: Jvmti, hotspot: &Hotspot, load: &MethodLoad) {
        self.pace.wait_for_room(&self.session);
        self.session
            .record_method(jvm, hotspot, load, &mut self.translator);
    }
}

thread_local! {
    /// While this thread replays stubs: those reported so far.
    pub static STUBS: RefCell<Option<Vec<ListedBlob>>> = const { RefCell::new(None) };
    pub static METHODS: RefCell<Option<Box<MethodReplay>>> = const { RefCell::new(None) };
}

pub fn stubs(jvm: Jvmti, hotspot: &Hotspot, session: &Session) -> Result<(), jvmti::Error> {
    STUBS.set(Some(Vec::new()));
    let result = jvm.replay(Event::Stub);
    session.listed_blobs(hotspot, STUBS.take().unwrap_or_default(), 0);
    result
}

pub fn methods(jvm: Jvmti, session: &Arc<Session>) -> Result<(), jvmti::Error> {
    let replay = MethodReplay {
        session: Arc::clone(session),
        translator: Translator::default(),
        pace: session.pace(),
    };
    METHODS.set(Some(Box::new(replay)));
    let result = jvm.replay(Event::MethodLoad);
    METHODS.set(None);
    result
}
