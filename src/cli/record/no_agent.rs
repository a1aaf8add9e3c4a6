//! Recording with nothing loaded into the JVM, by choice or because the agent cannot be loaded.

use std::env;
use std::ffi::OsString;
use std::fs;

use anyhow::{Result, bail};

use super::StackMode;
use crate::base::Pid;
use crate::capture::remote_memory::RemoteMemory;
use crate::capture::sampler::Samplers;

/// With any of these flags a JVM writes a CDS archive, and from JDK 17 on it then refuses to start with an agent.
const ARCHIVING_FLAGS: [&str; 6] = [
    "-XX:+AutoCreateSharedArchive",
    "-XX:ArchiveClassesAtExit=",
    "-XX:+RecordDynamicDumpInfo",
    "-Xshare:dump",
    "-XX:AOTMode=create",
    "-XX:AOTCacheOutput=",
];
const VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];
/// A larger file is no launcher script, and holds no flags.
const LARGEST_FILE: u64 = 1 << 20;

/// The JVM's flags that do from the start what the agent would.
pub fn flags_for(stacks: StackMode) -> &'static str {
    match stacks {
        StackMode::Full => "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
        StackMode::FramePointers => {
            "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints -XX:+PreserveFramePointer"
        }
    }
}

/// Why the command's JVM would not start with the agent, as far as its words, the environment, its
/// argument files and its script tell.
pub fn refusal_by(command: &[OsString]) -> Option<String> {
    let words: Vec<_> = command
        .iter()
        .cloned()
        .chain(VARIABLES.iter().filter_map(env::var_os))
        .collect();
    let files = words
        .iter()
        .filter_map(|word| word.to_str()?.strip_prefix('@'))
        .map(Into::into);
    let files = files.chain(super::gate::find_program(command[0].as_ref()));
    let small_files = files.filter(|path: &std::path::PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.len() <= LARGEST_FILE)
    });

    let of_files = small_files.filter_map(|path| fs::read_to_string(path).ok());
    let mut texts = words
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .chain(of_files);
    let flag =
        texts.find_map(|text| ARCHIVING_FLAGS.into_iter().find(|flag| text.contains(flag)))?;
    Some(format!(
        "a JVM with {} does not start with an agent",
        flag.trim_end_matches('=')
    ))
}

/// Fails unless the samplers can do their work without an agent. `pid` is the JVM, if it is running.
pub fn check_possible(samplers: &Samplers, pid: Option<Pid>) -> Result<()> {
    if samplers.plan.needs_agent() {
        bail!(
            "alloc, lock, nativemem, spans, --holders and --virtual-threads need the agent. -e cpu,wall works without it"
        );
    }
    if !samplers.can_do_without_agent() {
        bail!(
            "without the agent only the sampler direct works. jitprof doctor tells what that needs"
        );
    }
    if pid.is_some_and(|pid| !RemoteMemory::is_allowed(pid)) {
        bail!(
            "without the agent, jitprof must read the JVM's memory, and may not. Run it as root, or with CAP_SYS_PTRACE"
        );
    }
    Ok(())
}

/// The one line that says why there is no agent, and what is lost.
pub fn without_agent_notice(cause: &str) -> String {
    format!(
        "going on without the agent, so threads have only the kernel's 15-byte names, and GC pauses, parked virtual threads and deadlocks are not recorded: {cause}"
    )
}
