//! What can be known of the running JVMs without asking them, or sending them a signal.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use nix::time::clock_getcpuclockid;
use nix::unistd::User;
use serde::Serialize;

use super::find::certain_main;
use super::signal::has_signal_dispatcher;
use super::{Target, is_jvm};
use crate::base::Pid;
use crate::base::text::{shortened, single_line};
use crate::hotspot::known_bugs::JvmVersion;
use crate::sys::procfs;

/// A JVM's use of the processors is measured for this long.
const CPU_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_MAIN: usize = 1024;

/// The field names are part of the JSON format, so they must not change. `None` means unknown.
#[derive(Serialize)]
pub struct ListedJvm {
    pub pid: u32,
    pub uid: u32,
    pub user: Option<String>,
    /// The main class, jar, module or source file, and never an argument.
    pub main: Option<String>,
    pub jdk: Option<String>,
    pub uptime_seconds: Option<f64>,
    /// Since its start.
    pub cpu_seconds: Option<f64>,
    /// Just now. One core is 100.
    pub cpu_percent: Option<f64>,
    pub resident_bytes: Option<u64>,
    pub container: Option<String>,
    /// Whether it has loaded our agent, which may be idle.
    pub agent: Option<bool>,
    /// Whether this user has the rights to profile it.
    pub accessible: bool,
}

/// Every JVM that we can see, by pid.
pub fn list_jvms() -> io::Result<Vec<ListedJvm>> {
    let mut pids = procfs::all_pids()?;
    pids.retain(|&pid| match procfs::mappings(pid) {
        Ok(mappings) => is_jvm(&mappings),
        Err(_) => has_signal_dispatcher(pid),
    });
    pids.sort();
    let jvms = Vec::from_iter(pids.into_iter().filter_map(ListedJvm::of));
    let reading = |jvm: &ListedJvm| Some((Instant::now(), cpu_seconds_of(Pid(jvm.pid))?));
    let earlier = Vec::from_iter(jvms.iter().map(reading));
    if !jvms.is_empty() {
        thread::sleep(CPU_INTERVAL);
    }
    // A JVM that has ended meanwhile has no reading, and is left out.
    let with_rate = |(jvm, earlier): (ListedJvm, Option<(Instant, f64)>)| {
        procfs::resident_bytes(Pid(jvm.pid))?;
        let rate = earlier
            .zip(reading(&jvm))
            .map(|((start, before), (end, after))| {
                100.0 * (after - before) / (end - start).as_secs_f64()
            });
        Some(ListedJvm {
            cpu_percent: rate,
            ..jvm
        })
    };
    Ok(jvms
        .into_iter()
        .zip(earlier)
        .filter_map(with_rate)
        .collect())
}

impl ListedJvm {
    /// All but `cpu_percent`. `None` if the process has ended.
    pub fn of(pid: Pid) -> Option<Self> {
        let uid = procfs::effective_user(pid)?;
        let target = Target::identify(pid).ok();
        let readable = target.as_ref().filter(|target| target.is_readable);
        let uptime = procfs::started_at(pid).and_then(|start| start.elapsed().ok());
        let main = certain_main(pid);
        Some(Self {
            pid: pid.0,
            uid: uid.as_raw(),
            user: User::from_uid(uid).ok().flatten().map(|user| user.name),
            main: main.map(|main| single_line(&shortened(&main, LONGEST_MAIN)).into_owned()),
            jdk: readable
                .and_then(Target::library_version)
                .map(spell_version),
            uptime_seconds: uptime.map(|time| time.as_secs_f64()),
            cpu_seconds: cpu_seconds_of(pid),
            cpu_percent: None,
            resident_bytes: procfs::resident_bytes(pid),
            container: procfs::container_of(pid),
            agent: readable.map(Target::has_agent),
            accessible: target.is_some(),
        })
    }
}

fn cpu_seconds_of(pid: Pid) -> Option<f64> {
    let process = nix::unistd::Pid::from_raw(pid.0.try_into().ok()?);
    let time = clock_getcpuclockid(process).ok()?.now().ok()?;
    Some(Duration::from(time).as_secs_f64())
}

fn spell_version(JvmVersion { release, update }: JvmVersion) -> String {
    match (release, update) {
        (8, _) => format!("8u{update}"),
        (_, 0) => release.to_string(),
        _ => format!("{release}.0.{update}"),
    }
}
