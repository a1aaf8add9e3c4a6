//! The unwinder's rules, on single pieces of code and on whole stacks.

mod builder;
mod native_code;
mod shapes;
mod stacks;
