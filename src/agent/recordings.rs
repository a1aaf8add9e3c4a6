//! The recordings that are connected. Each reads the JVM's code itself, so none needs a session.

#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::RwLock;

use super::connection::Connection;
use super::thread;
use crate::formats::protocol::sampling::Note;

/// The JVM's exit waits for all its recordings for at most this long.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// The lock is held only for a moment, so even a collection's callback may take it.
#[derive(Default)]
pub struct Recordings(RwLock<Vec<Arc<Connection>>>);

/// For the handler that runs at exit, with the process that has registered it.
static AT_EXIT: OnceLock<(&'static Recordings, u32)> = OnceLock::new();

impl Recordings {
    pub fn add(&self, connection: &Arc<Connection>) {
        self.0.write().push(Arc::clone(connection));
    }

    /// For the JVM's death. The handler that is registered last runs first, so no library has run its
    /// destructors while we wait.
    pub fn hold_the_exit(&'static self) {
        if self.are_any() && AT_EXIT.set((self, std::process::id())).is_ok() {
            // SAFETY: the handler lets no panic out, and is in a library that is never unloaded.
            unsafe { libc::atexit(hold_exit) };
        }
    }

    pub fn remove(&self, connection: &Arc<Connection>) {
        self.0
            .write()
            .retain(|other| !Arc::ptr_eq(other, connection));
    }

    pub fn are_any(&self) -> bool {
        !self.0.read().is_empty()
    }

    pub fn tell(&self, note: &Note) {
        for connection in self.0.read().iter() {
            connection.add_note(note.clone());
        }
    }

    /// A collection takes a while to find out what it can free, and in that time each recording reads the code of its samples.
    pub fn announce_collection(&self) {
        for connection in self.0.read().iter() {
            connection.announce_collection();
        }
    }

    /// Has each sampler thread end, as if its recording had.
    pub fn hang_up(&self) {
        for connection in self.0.read().iter() {
            connection.end_order();
        }
    }
}

/// Gives the recordings a moment to read the code of their last samples. By now the JVM runs no Java
/// code, and its memory is still whole.
extern "C" fn hold_exit() {
    // A child that native code has forked inherits the handler, and any lock in whatever state.
    if let Some(&(recordings, pid)) = AT_EXIT.get()
        && pid == std::process::id()
    {
        thread::panics(|| {
            let connections = recordings.0.read().clone();
            for connection in &connections {
                connection.set_deadline(EXIT_TIMEOUT);
            }
            let waiting: Vec<_> = connections
                .iter()
                .filter(|connection| connection.announce_exit())
                .collect();
            for connection in waiting {
                connection.wait_until_link_is_closed();
            }
        });
    }
}
