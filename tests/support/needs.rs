//! What a test needs of the machine.
//!
//! A test that lacks something fails. Outside CI, `scripts/test.sh` names a file in
//! `JITPROF_LEFT_OUT`. Such a test then notes its name there, and the script counts it as left out.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::{env, panic, thread};

use super::output::Output;

/// A command that has one of these words changes users, namespaces or mounts.
const PROGRAMS_FOR_ROOT: [&str; 5] = ["setpriv", "unshare", "setcap", "chown", "mount"];

thread_local! {
    static IS_LEFT_OUT: Cell<bool> = const { Cell::new(false) };
}

#[track_caller]
fn lack(what: &str) -> ! {
    let Some(list) = env::var_os("JITPROF_LEFT_OUT") else {
        panic!("this test needs {what}: run it through scripts/test.sh");
    };
    let line = format!("{} {what}\n", thread::current().name().unwrap_or("?"));
    let mut list = File::options().append(true).open(list).unwrap();
    list.write_all(line.as_bytes()).unwrap();
    IS_LEFT_OUT.set(true);
    panic::resume_unwind(Box::new(()))
}

/// Whether this test is ending because it has found a fault.
pub fn has_failed() -> bool {
    thread::panicking() && !IS_LEFT_OUT.get()
}

#[track_caller]
pub fn file(path: impl Into<PathBuf>) -> PathBuf {
    let path = path.into();
    if !path.exists() {
        lack(&path.display().to_string());
    }
    path
}

#[track_caller]
pub fn root() {
    if !nix::unistd::geteuid().is_root() {
        lack("root");
    }
}

pub fn rights_for(command: &[String]) {
    let line = command.join(" ");
    // Newer kernels refuse the call chains that stock perf asks for to any other user.
    let takes_call_chains =
        line.contains(" record -q ") && (line.contains(" -g") || line.contains(" --call-graph"));
    if takes_call_chains
        || command
            .iter()
            .any(|word| PROGRAMS_FOR_ROOT.contains(&&**word))
    {
        root();
    }
}

/// `output` is that of `timeout`, which was to run `program`.
pub fn program_was_found(program: &str, output: &Output) {
    if output.code == Some(127) && output.stderr.starts_with("timeout: ") {
        lack(program);
    }
}
