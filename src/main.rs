//! The `jitprof` command.

/// Each round of a recording allocates and frees megabytes of stack copies. glibc gives those pages back to the kernel
/// every time, and has to fault them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    jitprof::__main(include_bytes!(env!("JITPROF_CARRIED_AGENT")))
}
