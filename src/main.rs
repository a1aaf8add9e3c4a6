//! The `jitprof` command.

fn main() -> std::process::ExitCode {
    jitprof::__main(include_bytes!(env!("JITPROF_CARRIED_AGENT")))
}
