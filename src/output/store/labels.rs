//! The labels by which a store tells one JVM's profiles from another's.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;

use nix::sys::utsname::uname;

use crate::base::Pid;
use crate::base::text::{shortened, single_line};
use crate::capture::attach::NamedJvm;
use crate::formats::pprof::{PID_LABEL, SERVICE_LABEL, THREAD_LABEL};
use crate::sys::procfs;

const HOST_LABEL: &str = "host";
const CONTAINER_LABEL: &str = "container";

/// Our own labels, each with the name that OpenTelemetry has for it.
const OWN_LABELS: [(&str, &str); 4] = [
    (SERVICE_LABEL, "service.name"),
    (HOST_LABEL, "host.name"),
    (CONTAINER_LABEL, "container.id"),
    (PID_LABEL, "process.pid"),
];

// Pyroscope's default limits. Of its 30 labels, some are set by jitprof and by Pyroscope itself.
pub const MOST_USER_LABELS: usize = 20;
const LONGEST_KEY: usize = 1024;
const LONGEST_VALUE: usize = 2048;

/// Container runtimes name a container's control group by an id of this many hexadecimal digits.
const CONTAINER_ID_LENGTH: usize = 64;

/// `KEY=VALUE`
#[derive(Clone)]
pub struct UserLabel {
    key: String,
    value: String,
}

impl FromStr for UserLabel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((key, value)) = text.split_once('=') else {
            return Err("expected KEY=VALUE, such as region=eu-west".to_owned());
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.');
        let starts_with_letter = key.starts_with(|first: char| first.is_ascii_alphabetic());
        if !starts_with_letter || !key.bytes().all(is_plain) || key.len() > LONGEST_KEY {
            return Err("a key starts with a letter, and has only letters, digits, _ and .".into());
        }
        if value.trim().is_empty() || value.len() > LONGEST_VALUE {
            return Err(format!("a value has from 1 to {LONGEST_VALUE} bytes"));
        }
        let own = OWN_LABELS.iter().find(|&&(_, dotted)| dotted == key);
        let key = own.map_or(key, |&(plain, _)| plain);
        if [PID_LABEL, THREAD_LABEL].contains(&key) {
            return Err(format!("jitprof sets {key} itself. Choose another key"));
        }
        Ok(Self {
            key: key.to_owned(),
            value: single_line(value).into_owned(),
        })
    }
}

/// Each value is one line of text.
pub struct JvmLabels {
    pub pid: Pid,
    /// The JVM's own service name. The user's label may override it, with one name for all JVMs.
    pub own_service: String,
    /// Keyed with `_` for `.`, since some stores take `a.b` and `a_b` for the same key.
    labels: BTreeMap<String, UserLabel>,
}

impl JvmLabels {
    pub fn of(jvm: &NamedJvm, from_user: &[UserLabel]) -> Self {
        let mut labels = Self {
            pid: jvm.pid,
            own_service: as_value(&service_of(jvm)),
            labels: BTreeMap::new(),
        };
        labels.set(SERVICE_LABEL, &labels.own_service.clone());
        // A store takes two profiles with the same labels and time for copies of one.
        labels.set(PID_LABEL, &jvm.pid.to_string());
        if let Ok(system) = uname() {
            labels.set(HOST_LABEL, &system.nodename().to_string_lossy());
        }
        if let Some(container) = container_of(jvm.pid) {
            labels.set(CONTAINER_LABEL, &container);
        }
        for label in from_user {
            labels.set(&label.key, &label.value);
        }
        labels
    }

    fn set(&mut self, key: &str, value: &str) {
        let label = UserLabel {
            key: key.to_owned(),
            value: as_value(value),
        };
        self.labels.insert(key.replace('.', "_"), label);
    }

    pub fn service(&self) -> &str {
        &self.labels[SERVICE_LABEL].value
    }

    /// Keys and values, for pprof and Pyroscope.
    pub fn plain(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels
            .iter()
            .map(|(key, label)| (&**key, &*label.value))
    }

    /// Keys and values, with OpenTelemetry's dotted keys.
    pub fn dotted(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.values().map(|label| {
            let own = OWN_LABELS.iter().find(|&&(plain, _)| plain == label.key);
            (
                own.map_or(&*label.key, |&(_, dotted)| dotted),
                &*label.value,
            )
        })
    }
}

/// How a log names the JVM.
impl std::fmt::Display for JvmLabels {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "JVM {} ({})",
            self.pid,
            shortened(&self.own_service, 100)
        )
    }
}

fn as_value(text: &str) -> String {
    let line = single_line(text);
    match line.trim() {
        "" => "unknown".to_owned(),
        trimmed => shortened(trimmed, LONGEST_VALUE).into_owned(),
    }
}

/// A JVM that exports to OpenTelemetry already has a service name, so its profiles use that too.
fn service_of(jvm: &NamedJvm) -> String {
    let command_line = procfs::read(jvm.pid, "cmdline").unwrap_or_default();
    let mut words = command_line.rsplit('\0');
    let property = words.find_map(|word| word.strip_prefix("-Dotel.service.name="));
    property
        .map(str::to_owned)
        .or_else(|| procfs::environment_variable(jvm.pid, "OTEL_SERVICE_NAME"))
        .unwrap_or_else(|| jvm.program().to_owned())
}

/// The container id from the process's control group, or else its pid namespace.
fn container_of(pid: Pid) -> Option<String> {
    if let Some(id) = container_id_in(&procfs::read(pid, "cgroup").ok()?) {
        return Some(id.to_owned());
    }
    let namespace = procfs::path(pid, "ns/pid").metadata().ok()?.ino();
    let ours = procfs::path("self", "ns/pid").metadata().ok()?.ino();
    (namespace != ours).then(|| format!("pidns-{namespace}"))
}

/// Where containers are nested, the innermost comes last.
fn container_id_in(control_groups: &str) -> Option<&str> {
    let mut numbers = control_groups.rsplit(|next: char| !next.is_ascii_hexdigit());
    numbers.find(|digits| digits.len() == CONTAINER_ID_LENGTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_has_the_id_that_its_runtime_gave_it() {
        let id = "0123456789abcdef".repeat(4);
        for groups in [
            format!("0::/system.slice/docker-{id}.scope\n"),
            format!("3:cpu:/docker/{id}\n2:pids:/\n"),
            format!("0::/../../kubepods-pod1f_2e.slice/cri-containerd-{id}.scope\n"),
        ] {
            assert_eq!(container_id_in(&groups), Some(&*id), "{groups}");
        }
        assert_eq!(container_id_in("0::/system.slice/tomcat.service\n"), None);
    }

    #[test]
    fn a_label_that_a_store_would_refuse_is_refused_at_once() {
        for text in [
            "region",
            "=a",
            "a=",
            "a-b=c",
            "__name__=c",
            "1a=c",
            "process.pid=1",
        ] {
            assert!(text.parse::<UserLabel>().is_err(), "{text}");
        }
        let label: UserLabel = "service.name=a=b\n".parse().unwrap();
        assert_eq!((&*label.key, &*label.value), ("service_name", "a=b "));
    }
}
