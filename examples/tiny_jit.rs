//! A tiny JIT that makes its code known to perf, by a perf map or by a jitdump.
//!
//! ```text
//! cargo build --release --example tiny_jit
//! perf record -- target/release/examples/tiny_jit map && perf report
//! perf record -k mono -- target/release/examples/tiny_jit dump . && perf inject -j -i perf.data -o perf.jit.data
//! ```

#![allow(unsafe_code)]

use std::error::Error;

use jitprof::exec::{Code, Runtime};
use jitprof::jitdump::{Function, Writer};
use jitprof::perfmap::{self, Batch};

const ROUNDS: u64 = 200_000_000;

/// Compiles `fn(n) { total = 0; repeat n times { total += step }; total }`, for n > 0.
fn compile(step: u8) -> Vec<u8> {
    if cfg!(target_arch = "aarch64") {
        // mov x1, 0; again: add x1, x1, step; subs x0, x0, 1; b.ne again; mov x0, x1; ret
        let words = [
            0xd280_0001,
            0x9100_0021 | u32::from(step) << 10,
            0xf100_0400,
            0x54ff_ffc1,
            0xaa01_03e0,
            0xd65f_03c0,
        ];
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    } else {
        // xor eax, eax; again: add rax, step; dec rdi; jnz again; ret
        vec![
            0x31, 0xc0, 0x48, 0x83, 0xc0, step, 0x48, 0xff, 0xcf, 0x75, 0xf7, 0xc3,
        ]
    }
}

fn run(code: Code) -> u64 {
    // SAFETY: all code here comes from `compile`, and the borrow keeps its runtime alive.
    let function: extern "C" fn(u64) -> u64 = unsafe { code.as_fn() };
    function(ROUNDS) / ROUNDS
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [route] if route == "map" => {
            // A perf map cannot tell code apart by time, so this runtime keeps its addresses to the
            // end.
            let runtime = Runtime::new().with_perf_map();
            automatic(&runtime).and_then(|()| by_hand(None))
        }
        [route, folder] if route == "dump" => by_hand(Some(Writer::create(folder)?)),
        [route, folder] if route == "auto-dump" => {
            automatic(&Runtime::new().with_jitdump(Writer::create(folder)?))
        }
        _ => Err("usage: tiny_jit map | dump FOLDER | auto-dump FOLDER".into()),
    }
}

/// The short way: the runtime tells perf of each addition.
fn automatic(runtime: &Runtime) -> Result<(), Box<dyn Error>> {
    println!("{}", run(runtime.add("times_two", &compile(2))?));
    println!("{}", run(runtime.add("", &compile(3))?));
    Ok(())
}

/// The long way, for a JIT that moves code or manages its own memory.
fn by_hand(mut dump: Option<Writer>) -> Result<(), Box<dyn Error>> {
    // Names are known while the module is assembled, and its address only afterwards.
    let (mut module, mut batch, mut functions) = (Vec::new(), Batch::new(), Vec::new());
    for (name, step) in [("times_five", 5), ("times_seven", 7)] {
        let (start, code) = (module.len(), compile(step));
        batch.add(start as u64, code.len() as u64, name);
        functions.push((name, start..start + code.len()));
        module.extend(code);
    }
    let runtime = Runtime::new();
    let module = runtime.add_module(&module, &[])?;
    if dump.is_none() {
        batch.flush(module.address())?;
    }
    for (name, range) in functions {
        let code = module.get(range).ok_or("outside the module")?;
        dump.as_mut()
            .map(|dump| dump.load(&Function::new(name, code.address(), code.bytes())))
            .transpose()?;
        println!("{}", run(code));
    }

    // This function runs only after it has moved.
    let old = runtime.add("", &compile(11))?;
    let (new, size) = (runtime.add("", old.bytes())?, old.bytes().len() as u64);
    match &mut dump {
        Some(dump) => {
            let index = dump.load(&Function::new("times_eleven", old.address(), old.bytes()))?;
            dump.moved(index, old.address(), new.address(), size)?;
        }
        None => perfmap::add(new.address(), size, "times_eleven")?,
    }
    println!("{}", run(new));
    Ok(())
}
