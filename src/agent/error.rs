//! Why the agent cannot do what it was asked.

use std::fmt::Display;

use crate::formats::protocol::reply::Status;

/// Why recording stops after a panic, on whichever thread.
pub const PANIC_MESSAGE: &str =
    "an internal error occurred. Please report it, with the output of log=debug";

#[derive(Clone)]
pub struct AgentError {
    pub status: Status,
    /// The cause and the remedy.
    pub message: String,
}

impl AgentError {
    pub fn new(status: Status, message: impl Display) -> Self {
        let message = message.to_string();
        Self { status, message }
    }

    /// The error for a JVM in which the agent cannot record at all.
    pub fn unsupported_jvm(cause: impl Display) -> Self {
        let remedy = "jitprof needs a HotSpot JVM of JDK 8 or later";
        let message = format!("nothing is recorded: {cause}. {remedy}");
        Self::new(Status::Unsupported, message)
    }
}
