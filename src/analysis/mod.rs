//! From samples to profiles. Every sample passes through `stream`, so start reading there.

pub mod aggregate;
pub mod codemap;
pub mod import;
pub mod jit;
pub mod perf_file;
pub mod stream;
pub mod symbols;
pub mod unwind;
