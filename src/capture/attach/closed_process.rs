//! A JVM whose mappings and root the kernel does not show us.
//!
//! The kernel hides them if `java` has file capabilities, or if we are root without
//! `CAP_SYS_PTRACE`. If such a JVM has our mounts, it can still be attached to, and then tells its
//! mappings itself.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Target;
use super::signal::has_signal_dispatcher;
use crate::base::Pid;
use crate::sys::procfs;

/// The diagnostic command that prints the JVM's `/proc/self/maps`.
const PRINT_MAPS: &str = "VM.dynlibs";
/// A JVM is asked again when it has loaded a library, or after this long.
const MAPS_LIFETIME: Duration = Duration::from_secs(1);

/// Fails unless the process is a JVM that sees the same files as we do.
pub fn check_is_jvm_beside_us(pid: Pid) -> Result<()> {
    let mounts = procfs::read(pid, "mountinfo").ok();
    ensure!(
        mounts.is_some() && mounts == procfs::read("self", "mountinfo").ok(),
        "no permission to attach to process {pid}, which has mounts of its own. Run as root, with \
         the capability CAP_SYS_PTRACE"
    );
    ensure!(
        has_signal_dispatcher(pid),
        "process {pid} is not a HotSpot JVM, or has not started yet. Check the pid, or give the \
         main class instead"
    );
    Ok(())
}

impl Target {
    /// From now on, [`procfs::mappings`] asks this JVM.
    pub(super) fn serve_mappings(self) -> Result<()> {
        let pid = self.pid;
        let mut library_size = procfs::library_size(pid);
        let mut asked_at = Instant::now();
        let mut maps = self.request("jcmd", &[PRINT_MAPS])?.text;
        procfs::read_maps_through(pid, move || {
            let size = procfs::library_size(pid);
            if size != library_size || asked_at.elapsed() >= MAPS_LIFETIME {
                (library_size, asked_at) = (size, Instant::now());
                let response = self.request_if_listening("jcmd", &[PRINT_MAPS]);
                maps = response.ok_or(io::ErrorKind::NotFound)?.text;
            }
            Ok(maps.clone())
        });
        Ok(())
    }
}
