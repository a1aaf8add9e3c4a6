//! Executable memory for generated code, optionally named for perf.
//!
//! ```
//! use jitprof::exec::Runtime;
//!
//! let runtime = Runtime::new();
//! # #[cfg(target_arch = "x86_64")] {
//! let code = runtime.add("answer", &[0xb8, 42, 0, 0, 0, 0xc3])?; // mov eax, 42; ret
//! // SAFETY: the code follows the C convention, and the runtime outlives the call.
//! let answer: extern "C" fn() -> u32 = unsafe { code.as_fn() };
//! assert_eq!(answer(), 42);
//! # }
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! A page is written once, while it is not executable, and never again. So no page is writable and
//! executable at once, and adding code never disturbs code that is running. The price is that each
//! addition takes whole pages: add many small functions together, with [`Runtime::add_module`].

#![allow(unsafe_code)]

mod icache;
mod pages;

use std::io;
use std::ops::Range;

use parking_lot::Mutex;

use crate::jitdump;
use crate::perfmap;

/// Owns executable memory. It grows as needed, and dropping it unmaps all its code.
#[derive(Debug, Default)]
pub struct Runtime {
    pages: Mutex<pages::Pages>,
    writes_perf_map: bool,
    dump: Option<Mutex<jitdump::Writer>>,
}

impl Runtime {
    /// A runtime that tells perf nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names each addition in this process's [`perfmap`].
    #[must_use]
    pub fn with_perf_map(mut self) -> Self {
        self.writes_perf_map = true;
        self
    }

    /// Records each addition in a [`jitdump`].
    #[must_use]
    pub fn with_jitdump(mut self, writer: jitdump::Writer) -> Self {
        self.dump = Some(Mutex::new(writer));
        self
    }

    /// Makes one function executable. With an empty name, perf gets one made from the address.
    ///
    /// # Errors
    /// If `code` is empty, the system refuses executable memory, or a profiling file cannot be
    /// written.
    pub fn add(&self, name: &str, code: &[u8]) -> io::Result<Code<'_>> {
        self.add_module(code, &[(name, 0..code.len())])
    }

    /// Makes `code` executable as one block, and names the given ranges of it, in one write to each
    /// profiling file.
    ///
    /// # Errors
    /// As for [`add`](Self::add), or if a range lies outside `code`.
    pub fn add_module(
        &self,
        code: &[u8],
        functions: &[(&str, Range<usize>)],
    ) -> io::Result<Code<'_>> {
        let are_all_inside = functions
            .iter()
            .all(|(_, range)| code.get(range.clone()).is_some());
        if code.is_empty() || !are_all_inside {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "the code is empty or a range lies outside it",
            ));
        }
        let module = self.install(code)?;
        if self.writes_perf_map {
            module.name_in_perf_map(functions)?;
        }
        if let Some(dump) = &self.dump {
            module.record_in_dump(functions, &mut dump.lock())?;
        }
        Ok(module)
    }

    fn install(&self, code: &[u8]) -> io::Result<Code<'_>> {
        let start = self.pages.lock().install(code)?;
        // SAFETY: `Pages::install` put these bytes there, and they stay mapped and unchanged until
        // `self` is dropped.
        let bytes = unsafe { std::slice::from_raw_parts(start, code.len()) };
        Ok(Code { bytes })
    }
}

/// Executable code inside a [`Runtime`].
#[derive(Clone, Copy, Debug)]
pub struct Code<'runtime> {
    bytes: &'runtime [u8],
}

impl<'runtime> Code<'runtime> {
    /// Where the code starts.
    pub fn address(&self) -> u64 {
        self.bytes.as_ptr().expose_provenance() as u64
    }

    /// The machine code, in place.
    pub fn bytes(&self) -> &'runtime [u8] {
        self.bytes
    }

    /// A part of this code, such as one function of a module. `None` if the range lies outside it.
    pub fn get(&self, range: Range<usize>) -> Option<Self> {
        self.bytes.get(range).map(|bytes| Self { bytes })
    }

    /// The code as a function pointer, such as `extern "C" fn(u64) -> u64`.
    ///
    /// # Safety
    /// `F` must be a function pointer type whose signature and calling convention the code follows,
    /// and the pointer must not be called once the runtime is dropped.
    pub unsafe fn as_fn<F: Copy>(&self) -> F {
        const {
            assert!(
                size_of::<F>() == size_of::<*const u8>(),
                "F must be a function pointer"
            );
        }
        // SAFETY: the sizes match, and the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.bytes.as_ptr()) }
    }

    fn name_in_perf_map(&self, functions: &[(&str, Range<usize>)]) -> io::Result<()> {
        let mut batch = perfmap::Batch::new();
        for (name, range) in functions {
            batch.add(range.start as u64, range.len() as u64, name);
        }
        batch.flush(self.address())
    }

    fn record_in_dump(
        &self,
        functions: &[(&str, Range<usize>)],
        dump: &mut jitdump::Writer,
    ) -> io::Result<()> {
        for (name, range) in functions {
            let address = self.address() + range.start as u64;
            let code = &self.bytes[range.clone()];
            dump.stage(&jitdump::Function::new(name, address, code));
        }
        dump.flush()
    }
}
