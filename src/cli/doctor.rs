//! `jitprof doctor`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::attach::AgentFile;
use crate::control::dump_folder;
use crate::java::known_bugs::JvmVersion;
use crate::jitdump;
use crate::record;

pub fn run(agent: Result<AgentFile>) -> Result<()> {
    let perf = record::perf_version();
    let mut checks = Vec::from_iter(perf.is_ok().then(|| ("permissions", permissions())));
    checks.insert(0, ("perf", perf));
    checks.extend([
        ("JVM", agent.and_then(|agent| jvm(&agent))),
        ("dump folder", dump_folder()),
    ]);
    for (subject, outcome) in &checks {
        match outcome {
            Ok(finding) => writeln!(io::stdout(), "ok     {subject}: {finding}")?,
            Err(fault) => writeln!(io::stdout(), "FAULT  {subject}: {fault:#}")?,
        }
    }
    let faults = checks
        .iter()
        .filter(|(_, outcome)| outcome.is_err())
        .count();
    ensure!(faults == 0, "{faults} of {} checks failed", checks.len());
    Ok(())
}

fn permissions() -> Result<String> {
    Ok(match record::check_permission()? {
        true => "can sample user space and the kernel".to_owned(),
        false => "can sample user space only. For kernel frames, run as root or have root run sysctl kernel.perf_event_paranoid=1".to_owned(),
    })
}

/// Starts a real JVM with the agent.
fn jvm(agent: &AgentFile) -> Result<String> {
    let in_java_home =
        std::env::var_os("JAVA_HOME").map(|home| PathBuf::from(home).join("bin/java"));
    let flag = format!(
        "-agentpath:{}=jitdump=off,log=quiet",
        agent.path()?.display()
    );
    let start = |java: &PathBuf| {
        Command::new(java)
            .args([&flag, "-XshowSettings:properties", "-version"])
            .stdin(Stdio::null())
            .output()
            .ok()
    };
    let output = [PathBuf::from("java")]
        .iter()
        .chain(&in_java_home)
        .find_map(start);
    let output = output.context(
        "java was not found. Install a JDK (Debian, Ubuntu: apt install default-jdk-headless), or set JAVA_HOME",
    )?;
    let said = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    if let Some(complaint) = said.lines().find(|line| line.starts_with("jitprof:")) {
        bail!("{complaint}");
    }
    ensure!(
        output.status.success(),
        "java cannot load the agent: {}. It needs a 64-bit HotSpot JVM on glibc",
        said.trim().replace('\n', " ")
    );
    let name = said
        .lines()
        .find(|line| line.contains(" version \""))
        .unwrap_or("java");
    let version = said
        .lines()
        .find_map(|line| line.trim().strip_prefix("java.vm.version = "))
        .and_then(JvmVersion::parse);
    // The agent has warned above of any bug that it cannot avoid.
    let bugs: Vec<_> = version
        .into_iter()
        .flat_map(JvmVersion::bugs)
        .map(ToString::to_string)
        .collect();
    if bugs.is_empty() {
        return Ok(format!("{name} loads the agent"));
    }
    Ok(format!(
        "{name} loads the agent, and jitprof avoids its known bugs {}",
        bugs.join(", ")
    ))
}

fn dump_folder() -> Result<String> {
    let parent = dump_folder::default_parent().context(
        "HOME is not set, so dumps would go below the working directory. Set JITDUMPDIR",
    )?;
    let probe = dump_folder::create_private(&parent)
        .and_then(|()| tempfile::tempdir_in(&parent).map_err(|error| error.kind().into()));
    let probe = probe.map_err(|error| anyhow!(dump_folder::cannot_write(&parent, &error)))?;
    jitdump::Writer::create(&probe).with_context(|| {
        format!(
            "perf could not find a dump in {}. Set JITDUMPDIR to a folder that is not on a noexec mount",
            parent.display()
        )
    })?;
    let free = nix::sys::statvfs::statvfs(&parent)
        .map(|disk| (disk.blocks_available() * disk.fragment_size()) >> 20)?;
    ensure!(
        free >= 100,
        "{} has only {free} MB free. Run jitprof clean, or set JITDUMPDIR to a larger disk",
        parent.display()
    );
    Ok(format!("{} has {free} MB free", parent.display()))
}
