//! The unwinder's rules, on single pieces of code and on whole stacks.

mod native_code;
mod process;
mod shapes;
mod stacks;
mod thread;
