//! A tiny JIT that makes its code known to perf, by a perf map or by a jitdump.
//!
//! ```text
//! cargo build --release --example tiny_jit
//!
//! perf record -- target/release/examples/tiny_jit map
//! perf report
//!
//! perf record -k mono -- target/release/examples/tiny_jit dump .
//! perf inject -j -i perf.data -o perf.jit.data
//! ```

#![allow(unsafe_code)]

use std::error::Error;
use std::ops::Range;

use jitprof::exec::{Code, Runtime};
use jitprof::jitdump::{Function, Writer};
use jitprof::perfmap::{self, Batch};

const ROUNDS: u64 = 200_000_000;

/// How the JIT tells perf of its code.
enum Route {
    PerfMap,
    Jitdump(Writer),
}

/// One of the functions of a module.
struct ModulePart {
    name: &'static str,
    offsets: Range<usize>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["map"] => {
            // A perf map cannot tell code apart by time, so this runtime keeps its addresses to the
            // end.
            let runtime = Runtime::new().with_perf_map();
            automatic(&runtime)?;
            by_hand(Route::PerfMap)
        }
        ["dump", folder] => by_hand(Route::Jitdump(Writer::create(folder)?)),
        ["auto-dump", folder] => automatic(&Runtime::new().with_jitdump(Writer::create(folder)?)),
        _ => Err("usage: tiny_jit map | dump FOLDER | auto-dump FOLDER".into()),
    }
}

/// The short way: the runtime tells perf of each addition.
fn automatic(runtime: &Runtime) -> Result<(), Box<dyn Error>> {
    run(runtime.add("times_two", &compile(2))?);
    run(runtime.add("", &compile(3))?);
    Ok(())
}

/// The long way, for a JIT that moves code or manages its own memory.
fn by_hand(mut route: Route) -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::new();
    run_module(&runtime, &mut route)?;
    run_moved_function(&runtime, &mut route)
}

/// Names are known while a module is assembled, and its address only afterwards.
fn run_module(runtime: &Runtime, route: &mut Route) -> Result<(), Box<dyn Error>> {
    let mut assembled = Vec::new();
    let mut batch = Batch::new();
    let mut parts = Vec::new();
    for (name, step) in [("times_five", 5), ("times_seven", 7)] {
        let start = assembled.len();
        assembled.extend(compile(step));
        let offsets = start..assembled.len();
        batch.add(start as u64, offsets.len() as u64, name);
        parts.push(ModulePart { name, offsets });
    }

    let module = runtime.add_module(&assembled, &[])?;
    if let Route::PerfMap = route {
        batch.flush(module.address())?;
    }
    for part in parts {
        let code = module.get(part.offsets).ok_or("outside the module")?;
        if let Route::Jitdump(dump) = route {
            dump.load(&Function::new(part.name, code.address(), code.bytes()))?;
        }
        run(code);
    }
    Ok(())
}

/// This function runs only after it has moved.
fn run_moved_function(runtime: &Runtime, route: &mut Route) -> Result<(), Box<dyn Error>> {
    let name = "times_eleven";
    let old = runtime.add("", &compile(11))?;
    let new = runtime.add("", old.bytes())?;
    let size = old.bytes().len() as u64;
    match route {
        Route::PerfMap => perfmap::add(new.address(), size, name)?,
        Route::Jitdump(dump) => {
            let index = dump.load(&Function::new(name, old.address(), old.bytes()))?;
            dump.moved(index, old.address(), new.address(), size)?;
        }
    }
    run(new);
    Ok(())
}

/// Compiles `fn(n) { total = 0; repeat n times { total += step }; total }`, for n > 0.
fn compile(step: u8) -> Vec<u8> {
    if cfg!(target_arch = "aarch64") {
        let instructions = [
            0xd280_0001,                         // mov x1, 0
            0x9100_0021 | u32::from(step) << 10, // again: add x1, x1, step
            0xf100_0400,                         // subs x0, x0, 1
            0x54ff_ffc1,                         // b.ne again
            0xaa01_03e0,                         // mov x0, x1
            0xd65f_03c0,                         // ret
        ];
        instructions.map(u32::to_le_bytes).concat()
    } else {
        let instructions: [&[u8]; 5] = [
            &[0x31, 0xc0],             // xor eax, eax
            &[0x48, 0x83, 0xc0, step], // again: add rax, step
            &[0x48, 0xff, 0xcf],       // dec rdi
            &[0x75, 0xf7],             // jnz again
            &[0xc3],                   // ret
        ];
        instructions.concat()
    }
}

/// Keeps a compiled function busy for long enough to be sampled, and prints its step.
fn run(code: Code) {
    // SAFETY: all code here comes from `compile`, and the borrow keeps its runtime alive.
    let function: extern "C" fn(u64) -> u64 = unsafe { code.as_fn() };
    println!("{}", function(ROUNDS) / ROUNDS);
}
