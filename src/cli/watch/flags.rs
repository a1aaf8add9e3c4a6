//! The flags of `jitprof watch`, and their checks.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, ValueEnum};
use ureq::http::Uri;

use super::finder::WantedJvms;
use super::watcher::{WatchSettings, Watcher, avoid_huge_pages};
use crate::base::Time;
use crate::base::units::{parse_duration, parse_size};
use crate::capture::attach::{AgentFile, Target};
use crate::capture::sampler::JavaSettings;
use crate::cli::attach::check_agent_options;
use crate::cli::record::{Interrupts, SamplerName, SpanSourceFlags};
use crate::cli::{say, wrong_call};
use crate::model::{Event, JavaMetric};
use crate::output::store::{
    Authorization, CredentialSource, Destination, FolderLimits, MOST_USER_LABELS, Protocol, Scheme,
    Store, UrlSettings, UserLabel,
};
use crate::sys::clock;

pub const WATCH_FREQUENCY: u32 = 99;
const BASIC_VARIABLE: &str = "JITPROF_BASIC_AUTH";
const BEARER_VARIABLE: &str = "JITPROF_BEARER_TOKEN";
const USUAL_LIMITS: FolderLimits = FolderLimits {
    age: Duration::from_secs(7 * 24 * 60 * 60),
    size: 1 << 30,
};
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
/// Pyroscope refuses a profile that began over an hour ago, and it may have to wait too.
const LONGEST_PERIOD: Duration = Duration::from_secs(30 * 60);

const EXAMPLES: &str = "Examples:
  jitprof watch -p shop --to profiles
  jitprof report -i profiles --from -15m
  jitprof watch --all-jvms -e cpu,alloc --label region=eu --to http://localhost:4040";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("jvms").required(true)))]
pub struct WatchArguments {
    /// A JVM by its pid, or all that have this main class or jar, whenever they start; may be
    /// repeated
    #[arg(short, long, value_name = "PID|NAME", group = "jvms", num_args = 1..)]
    pid: Vec<String>,
    /// Every JVM that this user may attach to, in containers too
    #[arg(long, group = "jvms")]
    all_jvms: bool,
    /// Where the profiles go
    #[arg(long, value_name = "URL|FOLDER")]
    to: PathBuf,
    /// How long each period lasts, from 1s to 30m
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_period)]
    every: Duration,
    /// A label for every profile; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<UserLabel>,
    /// What to measure; may be repeated
    #[arg(short, long, default_value = "cpu", value_delimiter = ',', value_parser = event_parser())]
    event: Vec<&'static Event>,
    /// Measure lock, and what the holders of locks do while others wait
    #[arg(long)]
    holders: bool,

    /// Samples for each second of a thread's CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = WATCH_FREQUENCY)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    frequency: u32,
    /// Stop after this long, such as 30s or 2h [default: at SIGTERM or Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// What takes the samples
    #[arg(long, default_value = "auto")]
    sampler: SamplerFlag,
    #[command(flatten)]
    spans: SpanSourceFlags,
    /// How much may wait for a store that is slow or down; past that, the oldest profiles go
    #[arg(long, value_name = "SIZE", default_value = "32M", value_parser = parse_size)]
    queue_size: u64,
    /// Options for the agent, such as trampolines=off
    #[arg(long, value_name = "OPTIONS")]
    agent_options: Vec<String>,
    /// Load nothing into the JVMs; this has only cpu, wall and ttsp
    #[arg(long)]
    no_agent: bool,
    #[command(flatten)]
    folder: FolderFlags,
    #[command(flatten)]
    url: UrlFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a folder")]
struct FolderFlags {
    /// Remove profiles that are older than this [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_age: Option<Duration>,
    /// Remove the oldest profiles before all take more than this [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a URL")]
struct UrlFlags {
    /// What the store speaks [default: pyroscope]
    #[arg(long)]
    protocol: Option<Protocol>,
    /// The tenant, for the header X-Scope-OrgID
    #[arg(long, value_name = "NAME", value_parser = parse_tenant)]
    tenant: Option<String>,
    /// A file that holds USER:PASSWORD [default: the variable JITPROF_BASIC_AUTH]
    #[arg(long, value_name = "FILE", conflicts_with = "bearer_token_file")]
    basic_auth_file: Option<PathBuf>,
    /// A file that holds a token [default: the variable JITPROF_BEARER_TOKEN]
    #[arg(long, value_name = "FILE")]
    bearer_token_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum SamplerFlag {
    /// direct, and timer where that is refused
    Auto,
    /// The kernel's perf events
    Direct,
    /// A timer on each thread of a JVM: needs no rights, but has no kernel frames
    Timer,
}

pub fn event_parser() -> impl TypedValueParser<Value = &'static Event> {
    PossibleValuesParser::new(Event::watched().map(|event| event.name)).try_map(|name| {
        Event::watched()
            .find(|event| event.name == name)
            .ok_or("no such event")
    })
}

impl ValueEnum for Protocol {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Pyroscope, Self::Otlp]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Pyroscope => PossibleValue::new("pyroscope").help("Pyroscope's Push API"),
            Self::Otlp => PossibleValue::new("otlp").help("OpenTelemetry profiles over HTTP"),
        })
    }
}

fn parse_period(text: &str) -> Result<Duration, String> {
    let period = parse_duration(text)?;
    if !(SHORTEST_PERIOD..=LONGEST_PERIOD).contains(&period) {
        return Err("expected a time from 1s to 30m".to_owned());
    }
    Ok(period)
}

fn parse_tenant(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("expected ASCII letters, digits and punctuation, without spaces");
    }
    Ok(text.to_owned())
}

impl WatchArguments {
    pub fn run(mut self, agent: &AgentFile) -> Result<()> {
        if self.label.len() > MOST_USER_LABELS {
            return wrong_call(format!(
                "stores take few labels. Give at most {MOST_USER_LABELS}"
            ));
        }
        check_agent_options(&self.agent_options.join(","))?;
        if self.holders {
            self.event
                .extend([JavaMetric::Lock, JavaMetric::Holders].map(JavaMetric::event));
        }
        self.event.sort();
        self.event.dedup();
        let destination = destination_of(&self.to, &self.folder, &self.url)?;
        let jvms = wanted_jvms(&self.pid, self.all_jvms)?;
        self.watch(jvms, &destination, agent)
    }

    /// Watches until the time is up, a signal comes, or no JVM is left to wait for.
    fn watch(&self, jvms: WantedJvms, destination: &Destination, agent: &AgentFile) -> Result<()> {
        avoid_huge_pages();
        let mut interrupts = Interrupts::catch()?;
        let store = Store::open(destination, self.queue_size as usize, say)?;
        let (settings, send) = (self.settings(), |period| store.send(&period));
        let mut watcher = Watcher::start(&settings, jvms, agent, &send)?;
        let end = self
            .duration
            .map_or(Time::NEVER, |time| clock::now() + time);
        while clock::now() < end && interrupts.take_pending().is_none() && !watcher.is_over() {
            watcher.work(end)?;
        }
        let has_sampled = watcher.has_sampled();
        watcher.finish()?;
        store.close()?;
        ensure!(
            has_sampled || self.all_jvms,
            "no JVM was watched. Check what -p names, and any line above that skips a JVM"
        );
        Ok(())
    }

    fn settings(&self) -> WatchSettings {
        WatchSettings {
            events: self.event.clone(),
            java: JavaSettings {
                spans: self.spans.spans,
                traced: self.spans.trace.clone(),
                ..JavaSettings::default()
            },
            frequency: self.frequency,
            sampler: match self.sampler {
                SamplerFlag::Auto => SamplerName::Auto,
                SamplerFlag::Direct => SamplerName::Direct,
                SamplerFlag::Timer => SamplerName::Timer,
            },
            no_agent: self.no_agent,
            agent_options: self.agent_options.join(","),
            labels: self.label.clone(),
            period: self.every,
            announces_jvms: true,
            remedy_for_loss: "Lower -F, or give it more CPU time",
        }
    }
}

/// A pid must be that of a JVM now. A name may be that of one which is still to start.
fn wanted_jvms(words: &[String], all: bool) -> Result<WantedJvms> {
    let mut wanted = WantedJvms {
        all,
        ..WantedJvms::default()
    };
    for word in words {
        match word.parse() {
            Ok(pid) => wanted.pids.push(Target::open(pid)?.pid),
            Err(_) => wanted.names.push(word.clone()),
        }
    }
    Ok(wanted)
}

fn destination_of(to: &Path, folder: &FolderFlags, url: &UrlFlags) -> Result<Destination> {
    let text = to.to_string_lossy();
    if text.contains("://") {
        if folder.max_age.is_some() || folder.max_size.is_some() {
            return wrong_call("--max-age and --max-size are for a folder. Drop them");
        }
        return Ok(Destination::Url(UrlSettings {
            url: parse_url(&text)?,
            protocol: url.protocol.unwrap_or(Protocol::Pyroscope),
            authorization: url.authorization()?,
            tenant: url.tenant.clone(),
        }));
    }
    let has_port = text
        .rsplit_once(':')
        .is_some_and(|(_, end)| end.parse::<u16>().is_ok());
    if url.are_any_set() || (has_port && !text.contains('/')) {
        return wrong_call(
            "--to names a folder, unless it starts with http:// or https://. Add that, or drop the \
             flags that are for a URL and start the folder's name with ./",
        );
    }
    let limits = FolderLimits {
        age: folder.max_age.unwrap_or(USUAL_LIMITS.age),
        size: folder.max_size.unwrap_or(USUAL_LIMITS.size),
    };
    Ok(Destination::Folder(to.to_owned(), limits))
}

/// No message repeats the text, which may hold a password.
fn parse_url(text: &str) -> Result<Uri> {
    if text.contains(['@', '?']) {
        return wrong_call(format!(
            "anyone can read a command line, so the URL must have no credentials and no query. Use \
             {BASIC_VARIABLE}, {BEARER_VARIABLE}, --basic-auth-file or --bearer-token-file"
        ));
    }
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
    };
    match text.parse().ok().filter(is_usable) {
        Some(url) => Ok(url),
        None => {
            wrong_call("--to is no URL that can be used. Expected one such as http://host:4040")
        }
    }
}

impl UrlFlags {
    fn are_any_set(&self) -> bool {
        self.protocol.is_some()
            || self.tenant.is_some()
            || self.basic_auth_file.is_some()
            || self.bearer_token_file.is_some()
    }

    fn authorization(&self) -> Result<Option<Authorization>> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let (scheme, source) = match (&self.basic_auth_file, &self.bearer_token_file) {
            (Some(path), _) => (Scheme::Basic, CredentialSource::File(path.clone())),
            (_, Some(path)) => (Scheme::Bearer, CredentialSource::File(path.clone())),
            _ if is_set(BASIC_VARIABLE) && is_set(BEARER_VARIABLE) => {
                return wrong_call(format!(
                    "set only one of {BASIC_VARIABLE} and {BEARER_VARIABLE}"
                ));
            }
            _ if is_set(BASIC_VARIABLE) => {
                (Scheme::Basic, CredentialSource::Variable(BASIC_VARIABLE))
            }
            _ if is_set(BEARER_VARIABLE) => {
                (Scheme::Bearer, CredentialSource::Variable(BEARER_VARIABLE))
            }
            _ => return Ok(None),
        };
        Ok(Some(Authorization { scheme, source }))
    }
}
