//! Having the JVM report the code that exists. It delivers those events on the thread that asks.

use std::cell::RefCell;

use super::hotspot::Hotspot;
use super::jvmti::{self, CodeRegion, Event, Jvmti};
use super::session::Session;
use super::translate::Translator;

thread_local! {
    /// While this thread replays stubs: those reported so far.
    pub static STUBS: RefCell<Option<Vec<(String, CodeRegion)>>> = const { RefCell::new(None) };
    /// While this thread replays methods. A debugger may suspend it there, so it shares no translator.
    pub static TRANSLATOR: RefCell<Option<Box<Translator>>> = const { RefCell::new(None) };
}

pub fn stubs(jvm: Jvmti, hotspot: &Hotspot, session: &Session) -> Result<(), jvmti::Error> {
    STUBS.set(Some(Vec::new()));
    let result = jvm.replay(Event::Stub);
    session.replayed_blobs(hotspot, STUBS.take().unwrap_or_default());
    result
}

pub fn methods(jvm: Jvmti) -> Result<(), jvmti::Error> {
    TRANSLATOR.set(Some(Box::default()));
    let result = jvm.replay(Event::MethodLoad);
    TRANSLATOR.set(None);
    result
}
