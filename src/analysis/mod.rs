//! From samples to profiles. `stream` is the way of every sample; start reading there.

pub mod codemap;
pub mod import;
pub mod jit;
pub mod pipeline;
pub mod source;
pub mod stream;
pub mod symbols;
pub mod unwind;
