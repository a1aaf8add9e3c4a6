//! The native half of the programs `NativeLeaks` and `NativeHabits`, and the allocators that they run under.

use std::path::PathBuf;

use super::needs;
use super::programs::source;
use super::sandbox::Sandbox;
use crate::args;

/// Those that can be preloaded.
pub const ALLOCATORS: [&str; 3] = [
    "libjemalloc.so.2",
    "libtcmalloc_minimal.so.4",
    "libmimalloc.so.2",
];

/// The start of a command line whose programs all have this allocator.
pub fn under_allocator(allocator: &str) -> Vec<String> {
    let library = needs::file(format!("/usr/lib/x86_64-linux-gnu/{allocator}"));
    args!["env", format!("LD_PRELOAD={}", library.display())]
}

impl Sandbox {
    /// `flags` are for the compiler.
    pub fn native_memory_library(&self, flags: &str) -> PathBuf {
        let compiler = format!("cc -O1 -fno-inline -Wl,-rpath,$ORIGIN {flags}");
        self.build_library(&compiler, source("native/native_memory.c"))
    }

    /// The main class `NativeHabits` and its library. The next arguments name the habits.
    pub fn native_habits(&self) -> String {
        self.build_library("c++ -O1 -Wl,-z,lazy", source("native/plugin.cpp"));
        format!("NativeHabits {}", self.native_memory_library("").display())
    }
}
