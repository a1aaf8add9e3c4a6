//! Which container a process runs in.

use std::os::unix::fs::MetadataExt;

use crate::base::Pid;

/// Container runtimes name a container's control group by an id of this many hexadecimal digits.
const CONTAINER_ID_LENGTH: usize = 64;

/// The container id from the process's control group, or else its pid namespace.
pub fn container_of(pid: Pid) -> Option<String> {
    if let Some(id) = container_id_in(&super::read(pid, "cgroup").ok()?) {
        return Some(id.to_owned());
    }
    let namespace = super::path(pid, "ns/pid").metadata().ok()?.ino();
    let ours = super::path("self", "ns/pid").metadata().ok()?.ino();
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
}
