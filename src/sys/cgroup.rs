//! How long a control group has kept its processes off the processors, because they had used their quota.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::procfs;

/// The file `cpu.stat` of one group.
pub struct Throttling(PathBuf);

impl Throttling {
    /// `None` if the group has no CPU controller, or lies outside our namespace.
    pub fn of(process: impl Display) -> Option<Self> {
        Self::below(
            Path::new("/sys/fs/cgroup"),
            &procfs::read(process, "cgroup").ok()?,
        )
    }

    /// Takes the innermost group that has a quota, since a pod's can be on an outer one.
    fn below(mount: &Path, groups: &str) -> Option<Self> {
        let groups = groups
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let of_version_1 = groups
            .clone()
            .find(|(controllers, _)| controllers.split(',').any(|name| name == "cpu"));
        let (folder, group) = match of_version_1 {
            Some((_, group)) => (mount.join("cpu"), group),
            None => (
                mount.to_owned(),
                groups
                    .clone()
                    .find(|(controllers, _)| controllers.is_empty())?
                    .1,
            ),
        };
        let group = group
            .strip_prefix('/')
            .filter(|group| !group.starts_with(".."))?;
        let files = Path::new(group)
            .ancestors()
            .map(|group| Self(folder.join(group).join("cpu.stat")));
        let with_periods = files.filter_map(|file| Some((file.value("nr_periods")?, file)));
        Some(with_periods.min_by_key(|&(periods, _)| periods == 0)?.1)
    }

    /// Since the group was made, summed over processors.
    pub fn time(&self) -> Option<Duration> {
        let of_version_2 = self.value("throttled_usec").map(Duration::from_micros);
        of_version_2.or_else(|| self.value("throttled_time").map(Duration::from_nanos))
    }

    fn value(&self, key: &str) -> Option<u64> {
        let text = fs::read_to_string(&self.0).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_group_with_a_quota_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (group, text) in [
            ("pod", "nr_periods 5\nthrottled_usec 7000\n"),
            ("pod/app", "nr_periods 0\nthrottled_usec 0\n"),
            ("free", "nr_periods 0\nthrottled_usec 0\n"),
            ("plain", "usage_usec 9\n"),
            ("cpu", "nr_periods 1\nthrottled_time 3000000\n"),
        ] {
            fs::create_dir_all(mount.path().join(group)).unwrap();
            fs::write(mount.path().join(group).join("cpu.stat"), text).unwrap();
        }
        let milliseconds =
            |groups| Some(Throttling::below(mount.path(), groups)?.time()?.as_millis());
        assert_eq!(milliseconds("0::/pod/app\n"), Some(7));
        assert_eq!(milliseconds("0::/free\n"), Some(0));
        assert_eq!(milliseconds("0::/plain\n"), None);
        assert_eq!(milliseconds("0::/../pod\n"), None);
        assert_eq!(
            milliseconds("3:cpuset:/a\n2:cpu,cpuacct:/docker/1\n0::/pod\n"),
            Some(3)
        );
    }
}
