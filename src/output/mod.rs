//! All that jitprof writes, for people and for other tools.

pub mod image;
pub mod inject;
mod pprof;
pub mod recording;
pub mod report;
pub mod store;
