//! `jitprof top`: a watch of one JVM, whose periods are shown and then forgotten.
//!
//! ```text
//! feed (a watcher, on a thread of its own) -> periods -> live -> board -> draw -> screen
//!                                                     -> plain, without a terminal
//! ```

mod board;
mod draw;
mod feed;
mod live;
mod plain;
mod screen;
mod window;

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::attach::announce_risk;
use super::ps::{spell_uptime, table_of};
use super::record::{Interrupts, WaitEnd};
use super::watch::{avoid_huge_pages, event_parser};
use super::wrong_call;
use crate::base::Pid;
use crate::base::units::parse_duration;
use crate::capture::attach::{AgentFile, ListedJvm, Target, find_jvm, list_jvms};
use crate::capture::sampler::SamplingPlan;
use crate::hotspot::allocation::has_allocation_events;
use crate::hotspot::known_bugs::JvmVersion;
use crate::model::{Event, JavaMetric, Unit};
use crate::output::report::spell;
use crate::sys::procfs;

/// A signal, a key or a period waits at most this long to be noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

const EXAMPLES: &str = "Examples:
  jitprof top
  jitprof top -p shop -e alloc
  jitprof top -p 4711 -d 30s > top.txt";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct TopArguments {
    /// The JVM, by pid or main class [default: the only one, or a choice]
    #[arg(short, long, value_name = "PID|NAME")]
    pid: Option<String>,
    /// What to measure; the key e switches it
    #[arg(short, long, default_value = "cpu", value_parser = event_parser())]
    event: &'static Event,
    /// Stop after this long, such as 30s or 2h [default: at q or Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Load nothing into the JVM; this has only cpu, wall and ttsp
    #[arg(long)]
    no_agent: bool,
}

/// The JVM that is shown, and how it may be sampled.
struct Subject<'a> {
    target: Target,
    listed: ListedJvm,
    version: Option<JvmVersion>,
    agent: &'a AgentFile,
    no_agent: bool,
}

impl TopArguments {
    pub fn run(self, agent: &AgentFile) -> Result<()> {
        if self.no_agent && needs_agent(self.event) {
            return wrong_call("--no-agent has only cpu, wall and ttsp. Drop it, or change -e");
        }
        avoid_huge_pages();
        let mut interrupts = Interrupts::catch()?;
        let mut keyboard = screen::Keyboard::if_interactive()?;
        let pid = match &self.pid {
            Some(wanted) => Some(find_jvm(wanted)?),
            None => choose_jvm(keyboard.as_mut(), &mut interrupts)?,
        };
        let Some(pid) = pid else {
            return Ok(());
        };
        let subject = Subject::open(pid, agent, self.no_agent)?;
        if !subject.has(self.event) {
            bail!("JVM {pid} is too old for alloc, which needs JDK 11. Choose another event");
        }
        let version = subject.version.filter(|_| !self.no_agent);
        let delay = announce_risk(version.and_then(JvmVersion::risk));
        if interrupts.wait(Some(delay), POLL_INTERVAL, || false) != WaitEnd::TimedOut {
            return Ok(());
        }
        match &mut keyboard {
            Some(keyboard) => live::show(&subject, &self, keyboard, &mut interrupts),
            None => plain::print(&subject, &self, &mut interrupts),
        }
    }
}

/// `None` if the user has given up.
fn choose_jvm(
    keyboard: Option<&mut screen::Keyboard>,
    interrupts: &mut Interrupts,
) -> Result<Option<Pid>> {
    let mut jvms = list_jvms()?;
    jvms.retain(|jvm| jvm.accessible);
    let chosen = match (jvms.len(), keyboard) {
        (0, _) => bail!("this user can profile no JVM. Start one, or run as root for other users'"),
        (1, _) => Some(0),
        (_, Some(keyboard)) => live::choose_jvm(table_of(&jvms), keyboard, interrupts)?,
        (_, None) => {
            let table = table_of(&jvms).join("\n  ");
            return wrong_call(format!(
                "several JVMs are running. Give -p one of them:\n  {table}"
            ));
        }
    };
    Ok(chosen.map(|position| Pid(jvms[position].pid)))
}

fn needs_agent(event: &Event) -> bool {
    let usual = SamplingPlan::usual(1);
    let plan = SamplingPlan::new(&[event.name.to_owned()], usual.java, 1, usual.stacks);
    plan.is_ok_and(|plan| plan.needs_agent())
}

impl<'a> Subject<'a> {
    fn open(pid: Pid, agent: &'a AgentFile, no_agent: bool) -> Result<Self> {
        let target = Target::open(pid)?;
        Ok(Self {
            listed: ListedJvm::of(pid).with_context(|| format!("JVM {pid} has ended"))?,
            version: target.library_version(),
            target,
            agent,
            no_agent,
        })
    }

    /// Whether the event is worth a try.
    fn has(&self, event: &Event) -> bool {
        let is_too_old = event.java == Some(JavaMetric::Alloc)
            && self
                .version
                .is_some_and(|version| !has_allocation_events(version.release));
        !(is_too_old || (self.no_agent && needs_agent(event)))
    }

    /// One line that names the JVM, and says how it is now.
    fn heading(&self) -> String {
        let pid = self.target.pid;
        let uptime = procfs::started_at(pid).and_then(|start| start.elapsed().ok());
        let resident = procfs::resident_bytes(pid);
        let parts = [
            Some(format!("JVM {pid}")),
            self.listed.jdk.as_ref().map(|jdk| format!("JDK {jdk}")),
            uptime.map(|time| format!("up {}", spell_uptime(time.as_secs_f64()))),
            resident.map(|bytes| format!("{} resident", spell(bytes, Unit::Bytes))),
            self.listed.main.clone(),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }
}
