//! Why the agent cannot do what it was asked.

use std::fmt;

use crate::formats::protocol::reply::Status;

/// Why recording stops after a panic, on whichever thread.
pub const PANIC_MESSAGE: &str =
    "an internal error occurred. Please report it, with the output of log=debug";

/// Each kind holds a message with the cause and the remedy.
#[derive(Clone, Debug)]
pub enum AgentError {
    BadOption(String),
    CannotWrite(String),
    /// The JVM lacks or refuses something that we need.
    Unsupported(String),
}

impl AgentError {
    /// The error for a JVM in which the agent cannot record at all.
    pub fn unsupported_jvm(cause: impl fmt::Display) -> Self {
        Self::Unsupported(format!(
            "nothing is recorded: {cause}. jitprof needs a HotSpot JVM of JDK 8 or later"
        ))
    }

    pub fn status(&self) -> Status {
        match self {
            Self::BadOption(_) => Status::BadOption,
            Self::CannotWrite(_) => Status::CannotWrite,
            Self::Unsupported(_) => Status::Unsupported,
        }
    }
}

impl fmt::Display for AgentError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::BadOption(message) | Self::CannotWrite(message) | Self::Unsupported(message) => {
                formatter.write_str(message)
            }
        }
    }
}
