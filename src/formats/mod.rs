//! The file formats that are not part of the public API. These modules encode and decode, and leave
//! decisions to their callers.

#[cfg(feature = "_agent-code")]
pub mod class_file;
#[cfg(feature = "cli")]
pub mod image_kinds;
#[cfg(feature = "cli")]
pub mod jfr;
pub mod meta;
#[cfg(feature = "cli")]
pub mod perfdata;
#[cfg(feature = "cli")]
pub mod period_name;
#[cfg(feature = "cli")]
pub mod pprof;
pub mod protocol;
pub mod trampoline;
