//! Telling of the JVM's waits for safepoints, for a command that may not read those itself.

use std::time::Duration;

use crate::agent::connection::Connection;
use crate::agent::hotspot::ProcessMemory;
use crate::capture::safepoints::SafepointPoller;
use crate::formats::protocol::sampling::AgentMessage;
use crate::reader::SafepointLayout;
use crate::sys::clock;

pub struct SafepointWaits {
    poller: SafepointPoller,
    memory: ProcessMemory,
}

impl SafepointWaits {
    pub fn start(layout: SafepointLayout) -> Result<Self, String> {
        Ok(Self {
            poller: SafepointPoller::new(layout, clock::offset_of("self"))?,
            memory: ProcessMemory::open().map_err(|error| {
                format!("ttsp is not recorded: {error}. Raise the JVM's ulimit -n")
            })?,
        })
    }

    /// Returns the time until more is due.
    pub fn poll(&mut self, connection: &Connection) -> Duration {
        for wait in self.poller.poll_if_due(&self.memory).into_iter().flatten() {
            connection.send(&AgentMessage::SafepointWait(wait));
        }
        self.poller.time_until_due()
    }
}
