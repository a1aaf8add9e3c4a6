//! Bindings generated from the JDK's `jvmti.h` and `jvmticmlr.h`.

#![allow(
    dead_code,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals
)]
#![allow(clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]

use jni::sys::*;

include!(env!("JITPROF_BINDINGS"));
