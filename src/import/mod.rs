//! Profiles from files whose frames have names already, and so need no code map or unwinder.

mod collapsed;
mod jfr;

pub use collapsed::{ThreadRoots, read_collapsed};
pub use jfr::FlightRecording;
