//! `jitprof doctor`: checking that this machine can profile Java, by trying each thing that a
//! recording needs.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::statvfs::statvfs;
use tempfile::TempDir;

use crate::base::{Pid, Warnings};
use crate::capture::attach::AgentFile;
use crate::capture::sampler::{
    DirectSampler, Refusal, Samplers, Sampling, SamplingPlan, Subject, listen_for_command,
};
use crate::cli::record::{self, USUAL_FREQUENCY};
use crate::formats::protocol::dump_folder;
use crate::hotspot::known_bugs::JvmVersion;
use crate::jitdump;
use crate::sys::files::without_path;

const MEGABYTE: u64 = 1 << 20;
/// The check of the dump folder fails if less space is free.
const FEWEST_FREE_MEGABYTES: u64 = 100;

/// Runs every check. A failure to find the agent counts as a fault in the check of the JVM.
pub fn run(agent: Result<AgentFile>) -> Result<()> {
    // Only a user who has named a perf needs one.
    let perf = record::perf_version();
    let has_perf = perf.is_ok() && record::check_permission().is_ok();
    let perf = match perf {
        Err(error) if !record::is_perf_named() => Ok(format!("optional: {error}")),
        perf => perf,
    };

    let plan = SamplingPlan::usual(USUAL_FREQUENCY);
    let direct = DirectSampler::prepare(plan.clone(), None, &mut Warnings::default());
    let agent = agent.and_then(|agent| agent.path());
    let timer = match &agent {
        Ok(agent) => try_timer(agent, plan),
        Err(_) => Err(anyhow!("there is no agent")),
    };
    let checks = [
        ("perf", perf),
        ("permissions", Ok(describe_permissions(&direct))),
        ("samplers", describe_samplers(&direct, has_perf, timer)),
        ("JVM", agent.and_then(|agent| check_jvm(&agent))),
        ("dump folder", check_dump_folder()),
    ];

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

fn describe_permissions(direct: &Result<DirectSampler, Refusal>) -> String {
    match direct {
        Ok(sampler) if sampler.plan().has_kernel_frames() => {
            "can sample user space and the kernel".to_owned()
        }
        Ok(_) => "can sample user space only. For kernel frames, run as root or have root run \
                  sysctl kernel.perf_event_paranoid=1"
            .to_owned(),
        Err(refusal) => format!("{refusal}. {}", refusal.remedy()),
    }
}

/// Lists the samplers that work. Fails only if `record` would have no sampler at all.
fn describe_samplers(
    direct: &Result<DirectSampler, Refusal>,
    has_perf: bool,
    timer: Result<()>,
) -> Result<String> {
    let all = [
        ("direct", direct.is_ok()),
        ("perf", has_perf),
        ("timer", timer.is_ok()),
    ];
    let working: Vec<_> = all
        .into_iter()
        .filter(|&(_, works)| works)
        .map(|(name, _)| name)
        .collect();
    let default = if record::is_perf_named() {
        ensure!(
            has_perf,
            "PERF is set, but that perf cannot sample here. Unset it"
        );
        "perf"
    } else if direct.is_ok() {
        "direct"
    } else {
        timer.context("neither direct nor timer works here")?;
        "timer"
    };
    Ok(format!(
        "these work here: {}. record uses {default}",
        working.join(", ")
    ))
}

/// Has a real JVM connect to the timer sampler.
fn try_timer(agent: &Path, plan: SamplingPlan) -> Result<()> {
    let (listener, options) = listen_for_command()?;
    let mut samplers = Samplers::new(plan, None);
    samplers.listen_on(listener);
    let mut sampling = Sampling::start(samplers, Some(Subject::Family(Pid(process::id()))))?;
    run_java_with_agent(agent, &format!(",{options}")).context("java was not found")?;
    sampling.stop();
    let batch = sampling.take();
    if let Some(problem) = batch.warnings.iter().next() {
        bail!("{problem}");
    }
    ensure!(!batch.changes.is_empty(), "the JVM's agent did not connect");
    Ok(())
}

/// Starts a real JVM with the agent.
fn check_jvm(agent: &Path) -> Result<String> {
    let output = run_java_with_agent(agent, "").context(
        "java was not found. \
         Install a JDK (Debian, Ubuntu: apt install default-jdk-headless), or set JAVA_HOME",
    )?;
    let printed = [output.stderr, output.stdout].concat();
    let printed = String::from_utf8_lossy(&printed);

    // The agent prints a warning for each JVM bug that it cannot avoid.
    if let Some(warning) = printed.lines().find(|line| line.starts_with("jitprof:")) {
        bail!("{warning}");
    }
    ensure!(
        output.status.success(),
        "java cannot load the agent: {}. It needs a 64-bit HotSpot JVM on glibc",
        printed.trim().replace('\n', " ")
    );

    let version_line = printed.lines().find(|line| line.contains(" version \""));
    let name = version_line.unwrap_or("java");
    let bugs = known_bugs(&printed);
    if bugs.is_empty() {
        return Ok(format!("{name} loads the agent"));
    }
    let bugs = bugs.join(", ");
    Ok(format!(
        "{name} loads the agent, and jitprof avoids its known bugs {bugs}"
    ))
}

/// Has the `java` on the `PATH`, or else that of `JAVA_HOME`, print its version and properties.
/// `more_options` start with a comma.
fn run_java_with_agent(agent: &Path, more_options: &str) -> Option<process::Output> {
    let agent_flag = format!(
        "-agentpath:{}=jitdump=off,log=quiet{more_options}",
        agent.display()
    );
    let run = |java: &Path| {
        Command::new(java)
            .args([&agent_flag, "-XshowSettings:properties", "-version"])
            .stdin(Stdio::null())
            .output()
    };
    if let Ok(output) = run(Path::new("java")) {
        return Some(output);
    }
    let java_home = PathBuf::from(env::var_os("JAVA_HOME")?);
    run(&java_home.join("bin/java")).ok()
}

/// The names of the bugs that a JVM has, going by the properties that it has printed.
fn known_bugs(properties: &str) -> Vec<String> {
    let version = properties
        .lines()
        .find_map(|line| line.trim().strip_prefix("java.vm.version = "))
        .and_then(JvmVersion::parse);
    match version {
        Some(version) => version.bugs().map(ToString::to_string).collect(),
        None => Vec::new(),
    }
}

/// Writes and maps a real dump where the agent would.
fn check_dump_folder() -> Result<String> {
    let parent = dump_folder::default_parent().context(
        "HOME is not set, so dumps would go below the working directory. Set JITDUMPDIR",
    )?;
    let name = parent.display();
    let trial_folder = create_trial_folder(&parent)
        .map_err(|error| anyhow!(dump_folder::cannot_write(&parent, &error)))?;
    jitdump::Writer::create(&trial_folder).with_context(|| {
        format!(
            "perf could not find a dump in {name}. \
             Set JITDUMPDIR to a folder that is not on a noexec mount"
        )
    })?;

    let disk = statvfs(&parent)?;
    let free = disk.blocks_available() * disk.fragment_size() / MEGABYTE;
    ensure!(
        free >= FEWEST_FREE_MEGABYTES,
        "{name} has only {free} MB free. Run jitprof clean, or set JITDUMPDIR to a larger disk"
    );
    Ok(format!("{name} has {free} MB free"))
}

fn create_trial_folder(parent: &Path) -> io::Result<TempDir> {
    dump_folder::create_private(parent)?;
    tempfile::tempdir_in(parent).map_err(without_path)
}
