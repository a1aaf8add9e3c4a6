//! What a JVM in Kubernetes can see of its own pod. We ask no server.

use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::base::Pid;
use crate::sys::procfs;
use crate::sys::rights::opener_for;

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const LARGEST_FILE: u64 = 16 << 10;

/// What controllers add to a workload's name. Their random parts have no vowels, and so are no words.
static SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    const RANDOM: &str = "[bcdfghjklmnpqrstvwxz2456789]";
    let pattern = format!(r"(-({RANDOM}{{6,10}}|\d{{8,}}))?-{RANDOM}{{5}}$|-\d+$");
    Regex::new(&pattern).expect("the pattern is valid")
});

pub fn is_in_pod(pid: Pid) -> bool {
    procfs::environment_variable(pid, "KUBERNETES_SERVICE_HOST").is_some()
}

pub fn pod_of(pid: Pid) -> Option<String> {
    procfs::environment_variable(pid, "HOSTNAME")
}

/// A pod without its service account's files has its namespace among the domains that it searches.
pub fn namespace_of(pid: Pid) -> Option<String> {
    let read = |path: &str| {
        let mut text = String::new();
        opener_for(pid).ok()?(Path::new(path))
            .ok()?
            .take(LARGEST_FILE)
            .read_to_string(&mut text)
            .ok()?;
        Some(text)
    };
    read(NAMESPACE_FILE).or_else(|| {
        let settings = read("/etc/resolv.conf")?;
        let domains = settings
            .lines()
            .find_map(|line| line.strip_prefix("search "))?;
        Some(domains.trim_start().split_once(".svc.")?.0.to_owned())
    })
}

/// The name of the Deployment, StatefulSet, DaemonSet or Job, which all its pods share.
pub fn workload_of(pod: &str) -> &str {
    SUFFIX
        .find(pod)
        .map_or(pod, |suffix| &pod[..suffix.start()])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_pods_of_a_workload_have_its_name() {
        for pod in [
            "web-store-7d9c5b6f4d-x2k8q",
            "web-store-x2k8q",
            "web-store-12",
            "web-store-28311240-x2k8q",
            "web-store",
        ] {
            assert_eq!(super::workload_of(pod), "web-store");
        }
    }
}
