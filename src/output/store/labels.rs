//! The labels by which a store tells one JVM's profiles from another's.

use std::collections::BTreeMap;
use std::str::FromStr;

use nix::sys::utsname::uname;
use parking_lot::Mutex;

use super::otel_settings::{SERVICE_NAME, resource_attributes};
use super::pod;
use crate::base::Pid;
use crate::base::text::{shortened, single_line};
use crate::capture::attach::NamedJvm;
use crate::formats::pprof::{
    PID_LABEL, SERVICE_LABEL, SPAN_ID_LABEL, SPAN_NAME_LABEL, THREAD_LABEL, TRACE_ID_LABEL,
};
use crate::model::profile::SpanNames;
use crate::sys::procfs;

const HOST_LABEL: &str = "host";
const CONTAINER_LABEL: &str = "container";
const NAMESPACE_LABEL: &str = "namespace";
const POD_LABEL: &str = "pod";

/// Our own labels, each with the name that OpenTelemetry has for it.
const OWN_LABELS: [(&str, &str); 6] = [
    (SERVICE_LABEL, SERVICE_NAME),
    (NAMESPACE_LABEL, "k8s.namespace.name"),
    (POD_LABEL, "k8s.pod.name"),
    (HOST_LABEL, "host.name"),
    (CONTAINER_LABEL, "container.id"),
    (PID_LABEL, "process.pid"),
];

/// A label of the JVM must not have one of these keys, or a sample would have that key twice.
const SAMPLE_LABELS: [&str; 4] = [THREAD_LABEL, SPAN_ID_LABEL, TRACE_ID_LABEL, SPAN_NAME_LABEL];
/// Each name is a series for each event, and a tenant of Pyroscope may have 5,000 series.
pub const MOST_SPAN_NAMES: usize = 100;

// Pyroscope's default limits. Of its 30 labels, some are set by jitprof and by Pyroscope itself.
pub const MOST_USER_LABELS: usize = 20;
const MOST_LABELS: usize = MOST_USER_LABELS + OWN_LABELS.len();
const LONGEST_KEY: usize = 1024;
const LONGEST_VALUE: usize = 2048;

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
        if plain_key(key) == PID_LABEL || SAMPLE_LABELS.contains(&&*key.replace('.', "_")) {
            return Err(format!(
                "jitprof sets {} itself. Choose another key",
                plain_key(key)
            ));
        }
        Ok(Self {
            key: plain_key(key).to_owned(),
            value: single_line(value).into_owned(),
        })
    }
}

fn plain_key(key: &str) -> &str {
    let own = OWN_LABELS.iter().find(|&&(_, dotted)| dotted == key);
    own.map_or(key, |&(plain, _)| plain)
}

/// Each value is one line of text.
pub struct JvmLabels {
    pub pid: Pid,
    /// The JVM's own service name. The user's label may override it, with one name for all JVMs.
    pub own_service: String,
    /// Keyed with `_` for `.`, since some stores take `a.b` and `a_b` for the same key.
    labels: BTreeMap<String, UserLabel>,
    /// The values that its samples' label `span_name` has had so far.
    pub(super) span_names: Mutex<SpanNames>,
}

impl JvmLabels {
    pub(super) fn empty(pid: Pid) -> Self {
        Self {
            pid,
            own_service: String::new(),
            labels: BTreeMap::new(),
            span_names: Mutex::new(SpanNames::new(MOST_SPAN_NAMES)),
        }
    }

    /// This reads the JVM's files, which can take any time.
    pub fn of(jvm: &NamedJvm, from_user: &[UserLabel]) -> Self {
        let mut labels = Self::empty(jvm.pid);
        let command_line = procfs::read(jvm.pid, "cmdline").unwrap_or_default();
        let mut attributes = resource_attributes(&command_line, |name| {
            procfs::environment_variable(jvm.pid, name)
        });
        let is_in_pod = pod::is_in_pod(jvm.pid);
        for (key, find) in [
            (NAMESPACE_LABEL, pod::namespace_of as fn(_) -> _),
            (POD_LABEL, pod::pod_of),
        ] {
            let stated = attributes.iter().find(|(name, _)| plain_key(name) == key);
            if let Some(value) = stated
                .map(|(_, value)| value.clone())
                .or_else(|| is_in_pod.then(|| find(jvm.pid))?)
            {
                labels.set(key, &value);
            }
        }
        let service = attributes
            .remove(SERVICE_NAME)
            .or_else(|| labels.workload());
        labels.own_service = as_value(service.as_deref().unwrap_or(jvm.program()));
        labels.set(SERVICE_LABEL, &labels.own_service.clone());
        // A store takes two profiles with the same labels and time for copies of one.
        labels.set(PID_LABEL, &jvm.pid.to_string());
        if let Ok(system) = uname() {
            labels.set(HOST_LABEL, &system.nodename().to_string_lossy());
        }
        if let Some(container) = procfs::container_of(jvm.pid) {
            labels.set(CONTAINER_LABEL, &container);
        }
        for label in from_user {
            labels.set(&label.key, &label.value);
        }
        // A JVM does not get to replace what we or the user have said of it.
        for label in attributes
            .iter()
            .filter_map(|(key, value)| format!("{key}={value}").parse::<UserLabel>().ok())
        {
            if labels.labels.len() < MOST_LABELS
                && !labels.labels.contains_key(&label.key.replace('.', "_"))
            {
                labels.set(&label.key, &label.value);
            }
        }
        labels
    }

    /// `NAMESPACE/WORKLOAD`, since most JVMs of a cluster run a jar of the same name.
    fn workload(&self) -> Option<String> {
        let workload = pod::workload_of(&self.labels.get(POD_LABEL)?.value);
        let namespace = self.labels.get(NAMESPACE_LABEL);
        Some(namespace.map_or(workload.to_owned(), |namespace| {
            format!("{}/{workload}", namespace.value)
        }))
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

#[cfg(test)]
mod tests {
    use super::*;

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
