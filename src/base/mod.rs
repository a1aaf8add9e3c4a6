//! Small types and functions that every layer uses. Nothing here touches the system.

#[cfg(feature = "_agent-code")]
mod address;
pub mod bytes;
mod ids;
pub mod machine;
#[cfg(feature = "_agent-code")]
pub mod phases;
#[cfg(feature = "cli")]
pub mod table;
pub mod text;
mod time;
#[cfg(feature = "_agent-code")]
pub mod units;
#[cfg(feature = "_agent-code")]
mod warnings;

#[cfg(feature = "_agent-code")]
pub use address::Address;
pub use ids::{Pid, Tid};
pub use time::{NANOSECONDS_PER_SECOND, Time};
#[cfg(feature = "_agent-code")]
pub use warnings::Warnings;
