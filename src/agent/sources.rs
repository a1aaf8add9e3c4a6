//! Where a session learns of code: from JVMTI where that is safe, and otherwise by walking the code
//! heap.

use super::hotspot::Hotspot;
use super::jvmti::Arrival;
use crate::java::known_bugs::{JvmVersion, Operation};

const FIRST_RELEASE_WITHOUT_SWEEPER: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Jvmti,
    Walk,
}

#[derive(Clone, Copy, Debug)]
pub struct Sources {
    pub stubs: Source,
    /// For methods that are compiled during the session.
    pub new_methods: Source,
    /// For methods whose events came before the session, or will not come before its end.
    pub existing_methods: Source,
    /// If so, the end of the last collection tells when a method was unloaded, which its event does
    /// not.
    pub only_collections_unload: bool,
}

impl Sources {
    /// Adds to `warnings` if this JVM has a bug that we cannot go around.
    pub fn choose(
        version: JvmVersion,
        arrival: Arrival,
        hotspot: &Hotspot,
        warnings: &mut Vec<String>,
    ) -> Self {
        let mut risk = None;
        let mut source_for = |operation, can_walk| match version.bug_in(operation) {
            None => Source::Jvmti,
            Some(_) if can_walk => Source::Walk,
            Some(bug) => {
                risk = risk.or(Some(bug));
                Source::Jvmti
            }
        };
        let new_methods = source_for(Operation::FollowMethods, hotspot.nmethods.is_some());
        let existing_methods = match new_methods {
            // A replay needs the event to be on.
            Source::Walk => Source::Walk,
            Source::Jvmti => source_for(Operation::ReplayMethods, hotspot.nmethods.is_some()),
        };
        let stubs = match arrival {
            // No Java code runs yet, so nothing can race with turning the event on.
            Arrival::StartUp => Source::Jvmti,
            Arrival::Attach => source_for(Operation::StartStubEvents, hotspot.blobs.is_some()),
        };
        warnings.extend(risk.map(|bug| bug.warning(version)));
        let only_collections_unload = version.release >= FIRST_RELEASE_WITHOUT_SWEEPER;
        Self {
            stubs,
            new_methods,
            existing_methods,
            only_collections_unload,
        }
    }
}
