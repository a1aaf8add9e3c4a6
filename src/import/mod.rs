//! Profiles from files whose frames have names already, and so need no code map or unwinder.

mod collapsed;
mod jfr;
mod pprof;

pub use collapsed::{ThreadRoots, read_collapsed};
pub use jfr::FlightRecording;
pub use pprof::{PprofFile, WatchFolder, parse_pprof};
