//! Where a session learns of code: from JVMTI where that is safe, and otherwise by walking the code
//! heap. `hotspot/known_bugs.rs` has the bug and the releases behind each choice.

use crate::agent::feature::Context;
use crate::agent::hotspot::Hotspot;
use crate::agent::jvmti::EntryPoint;
use crate::hotspot::known_bugs::FIRST_RELEASE_WITHOUT_SWEEPER;
use crate::hotspot::known_bugs::{Bug, JvmVersion, Operation};

/// A way to find code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discovery {
    /// The JVM reports the code, in events or in a replay.
    Jvmti,
    Walk,
}

/// When the JVM frees the code of methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unloading {
    /// A sweeper thread frees methods.
    AtAnyTime,
    /// A concurrent collector frees methods that have not run since its last pause.
    AfterPauses,
    /// The collector frees methods while the world is stopped.
    InPauses,
}

impl Unloading {
    fn of(version: JvmVersion, hotspot: &Hotspot) -> Self {
        if version.release < FIRST_RELEASE_WITHOUT_SWEEPER {
            Self::AtAnyTime
        } else if hotspot.may_unload_concurrently() {
            Self::AfterPauses
        } else {
            Self::InPauses
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CodeSources {
    pub stubs: Discovery,
    /// How we find the methods that are compiled during the session.
    pub new_methods: Discovery,
    /// How we find the methods whose events came before the session, or will not come before its
    /// end.
    pub existing_methods: Discovery,
    pub unloading: Unloading,
    /// The first of this JVM's bugs that we cannot go around.
    pub unavoidable_bug: Option<&'static Bug>,
}

impl CodeSources {
    pub fn choose(context: &Context, entry_point: EntryPoint) -> Self {
        let (version, hotspot) = (context.version, &context.hotspot);
        let can_walk_methods = hotspot.nmethods.is_some();
        let can_walk_stubs = hotspot.code_cache.is_ok();
        let mut unavoidable_bug = None;
        let mut discovery_for = |operation, can_walk| {
            let Some(bug) = version.bug_in(operation) else {
                return Discovery::Jvmti;
            };
            if can_walk {
                return Discovery::Walk;
            }
            unavoidable_bug.get_or_insert(bug);
            Discovery::Jvmti
        };

        let new_methods = discovery_for(Operation::FollowMethods, can_walk_methods);
        let existing_methods = match new_methods {
            // A replay needs the event to be on.
            Discovery::Walk => Discovery::Walk,
            Discovery::Jvmti => discovery_for(Operation::ReplayMethods, can_walk_methods),
        };
        let stubs = match entry_point {
            // No Java code runs yet, so nothing can race with turning the event on (JDK-8212155).
            EntryPoint::OnLoad => Discovery::Jvmti,
            EntryPoint::OnAttach => discovery_for(Operation::StartStubEvents, can_walk_stubs),
        };
        Self {
            stubs,
            new_methods,
            existing_methods,
            unloading: Unloading::of(version, hotspot),
            unavoidable_bug,
        }
    }
}
