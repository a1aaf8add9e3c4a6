//! What can be known of the running JVMs without asking them, or sending them a signal.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use nix::time::clock_getcpuclockid;
use nix::unistd::User;
use regex::bytes::Regex;
use serde::Serialize;

use super::find::main_of;
use super::signal::has_signal_dispatcher;
use super::{Target, is_jvm};
use crate::base::Pid;
use crate::base::text::{shortened, single_line};
use crate::hotspot::known_bugs::JvmVersion;
use crate::sys::{files, procfs};

/// A JVM's use of the processors is measured for this long.
const CPU_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_MAIN: usize = 1024;
/// In a JVM's file of performance counters, the name of this one is followed by its main class or jar.
const COMMAND_COUNTER: &str = r"(?-u)sun\.rt\.javaCommand\x00{1,8}(?<main>[^ \x00]{1,220})[ \x00]";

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
        let main = certain_main(pid, readable);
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

/// An argument file may hold the main class. What looks like one after it is then the program's
/// argument, and may be a secret.
fn certain_main(pid: Pid, target: Option<&Target>) -> Option<String> {
    let command_line = procfs::read(pid, "cmdline").ok()?;
    let launcher = command_line.split_once("\0@").map(|(before, _)| before);
    match launcher {
        Some(before) if main_of(before) == Some("java") => main_in_counters(target?),
        // A process that has given itself a title has all its words in the first.
        _ if has_title(&command_line) => main_in_counters(target?),
        _ => main_of(&command_line).map(str::to_owned),
    }
}

fn has_title(command_line: &str) -> bool {
    let words = command_line.trim_end_matches('\0');
    words.contains(' ') && !words.contains('\0')
}

fn main_in_counters(target: &Target) -> Option<String> {
    let mappings = target.mappings();
    let own_name = target.inner_pid.to_string();
    let counters = mappings
        .iter()
        .find(|mapping| mapping.file_name() == own_name)?;
    let file = target.open_file(counters.path.as_ref()?).ok()?;
    let pattern = Regex::new(COMMAND_COUNTER).ok()?;
    let text = files::find_in_file(&file, &pattern)?;
    Some(String::from_utf8_lossy(&pattern.captures(&text)?["main"]).into_owned())
}
