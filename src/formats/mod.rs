//! The file formats that are not part of the public API. They know bytes, and no policy.

#[cfg(feature = "cli")]
pub mod jfr;
#[cfg(feature = "cli")]
pub mod kinds;
pub mod meta;
#[cfg(feature = "cli")]
pub mod perfdata;
#[cfg(feature = "cli")]
pub mod period_name;
#[cfg(feature = "cli")]
pub mod pprof;
