//! The whole name of a Java thread, of which the kernel keeps only 15 bytes.

use crate::base::Time;

/// What a JVM calls one of its threads from some time on.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct NamedThread {
    pub time: Time,
    pub name: String,
    pub is_ending: bool,
}
