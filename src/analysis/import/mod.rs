//! Profiles from files whose frames have names already, and so need no code map or unwinder.

mod budget;
mod collapsed;
mod collector;
pub mod gzip;
mod jfr;
mod pprof;

pub use budget::{Budget, TooLarge};
pub use collapsed::{ThreadRoots, read_collapsed};
pub use jfr::FlightRecording;
pub use pprof::{PprofFile, WatchFolder};
