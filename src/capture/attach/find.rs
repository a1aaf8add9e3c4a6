//! Recognising JVMs, and finding the one that the user means by a pid or a main class.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, bail};
use regex::bytes::Regex;

use super::Target;
use super::closed_process::check_is_jvm_beside_us;
use super::jvm_library::JVM_FILE_NAME;
use crate::base::Pid;
use crate::base::text::single_line;
use crate::sys::files;
use crate::sys::process::Credentials;
use crate::sys::procfs::{self, Mapping};
use crate::sys::rights::Rights;

const INIT: Pid = Pid(1);
const TIME_TO_START: Duration = Duration::from_secs(1);
/// In a JVM's file of performance counters, the name of this one is followed by its main class or jar.
const COMMAND_COUNTER: &str = r"(?-u)sun\.rt\.javaCommand\x00{1,8}(?<main>[^ \x00]{1,220})[ \x00]";

/// The launcher's options that take the next argument as their value.
const OPTIONS_WITH_VALUE: [&str; 14] = [
    "-cp",
    "-classpath",
    "--class-path",
    "-p",
    "--module-path",
    "--upgrade-module-path",
    "--add-modules",
    "--limit-modules",
    "--add-reads",
    "--add-exports",
    "--add-opens",
    "--patch-module",
    "--enable-native-access",
    "--source",
];

/// Whether these are the mappings of a JVM.
pub fn is_jvm(mappings: &[Mapping]) -> bool {
    has_mapped(mappings, JVM_FILE_NAME)
}

/// Whether one of the mapped files has a name that starts with `name`.
pub(super) fn has_mapped(mappings: &[Mapping], name: &str) -> bool {
    mappings
        .iter()
        .any(|mapping| mapping.file_name().starts_with(name))
}

/// Whether a process with this pid exists and is, or for all we may see could be, a JVM.
pub fn may_be_jvm(pid: Pid) -> bool {
    match procfs::mappings(pid) {
        Ok(mappings) => is_jvm(&mappings),
        // A JVM in a container often has pid 1, which on the host is always in use, by init.
        Err(error) => error.kind() == ErrorKind::PermissionDenied && pid != INIT,
    }
}

/// The pid that `wanted` spells, or else that of the only JVM with that name.
pub fn find_jvm(wanted: &str) -> Result<Pid> {
    if let Ok(pid) = wanted.parse() {
        return Ok(pid);
    }
    let jvms: Vec<_> = procfs::all_pids()?
        .into_iter()
        .filter_map(NamedJvm::of)
        .collect();
    if jvms.is_empty() {
        bail!(
            "no JVM is named '{wanted}', and this user can see none at all. \
             Run as root to see other users' JVMs"
        );
    }
    let matching: Vec<_> = jvms.iter().filter(|jvm| jvm.is_called(wanted)).collect();
    match matching[..] {
        [only] => Ok(only.pid),
        [] => bail!(
            "no JVM is named '{wanted}'. Give a pid, or one of these:{}",
            listed(&jvms)
        ),
        _ => bail!(
            "several JVMs are named '{wanted}'. Give one of these pids:{}",
            listed(matching)
        ),
    }
}

pub struct NamedJvm {
    pub pid: Pid,
    /// What the JVM runs, and never one of its arguments.
    pub main: String,
}

impl NamedJvm {
    /// Gives `None` for a process that is not a JVM, or that we may not inspect.
    pub fn of(pid: Pid) -> Option<Self> {
        let is_jvm = match procfs::mappings(pid) {
            Ok(mappings) => is_jvm(&mappings),
            Err(_) => may_attach_to(pid) && check_is_jvm_beside_us(pid).is_ok(),
        };
        if !is_jvm {
            return None;
        }
        let main = certain_main(pid).or_else(|| likely_main(pid))?;
        Some(Self { pid, main })
    }

    pub fn is_called(&self, wanted: &str) -> bool {
        is_called(&self.main, wanted)
    }

    /// The JVM's main class, or its jar or source file without the folder and the extension.
    pub fn program(&self) -> &str {
        let name = after_last('/', &self.main);
        without_extension(name).unwrap_or(name)
    }
}

fn may_attach_to(pid: Pid) -> bool {
    Credentials::of(pid).is_some_and(|theirs| Rights::towards(pid, theirs).is_ok())
}

/// An indented line for each JVM, to follow a message.
fn listed<'a>(jvms: impl IntoIterator<Item = &'a NamedJvm>) -> String {
    jvms.into_iter()
        .map(|jvm| format!("\n  {} {}", jvm.pid, single_line(&jvm.main)))
        .collect()
}

/// An argument file may hold the main class. What looks like one after it is then the program's
/// argument, and may be a secret.
pub(super) fn certain_main(pid: Pid) -> Option<String> {
    let command_line = procfs::read(pid, "cmdline").ok()?;
    let launcher = command_line.split_once("\0@").map(|(before, _)| before);
    match launcher {
        Some(before) if main_of(before) == Some("java") => main_in_counters(pid),
        // A process that has given itself a title has all its words in the first.
        _ if has_title(&command_line) => main_in_counters(pid),
        _ => main_of(&command_line).map(str::to_owned),
    }
}

fn has_title(command_line: &str) -> bool {
    let words = command_line.trim_end_matches('\0');
    words.contains(' ') && !words.contains('\0')
}

fn main_in_counters(pid: Pid) -> Option<String> {
    let target = Target::identify(pid)
        .ok()
        .filter(|target| target.is_readable)?;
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

/// For a JVM that tells no more than its command line. `None` while it may be about to make its counters.
fn likely_main(pid: Pid) -> Option<String> {
    let age = procfs::started_at(pid)?.elapsed().unwrap_or_default();
    let command_line = procfs::read(pid, "cmdline")
        .ok()
        .filter(|_| age > TIME_TO_START)?;
    let word = main_of(&command_line)?;
    let class = after_last('.', word);
    let is_class = class.starts_with(char::is_uppercase) && class.chars().all(char::is_alphabetic);
    Some(
        if is_class || without_extension(word).is_some() {
            word
        } else {
            "java"
        }
        .to_owned(),
    )
}

/// The main class, jar, module or source file. For a tool such as `javac`, it is the tool's name.
fn main_of(command_line: &str) -> Option<&str> {
    let mut words = command_line.split('\0');
    let program = after_last('/', words.next()?);
    if program != "java" {
        return Some(program);
    }
    while let Some(word) = words.next() {
        if let Some(module) = word.strip_prefix("--module=") {
            return Some(module);
        }
        let is_option_or_argument_file = word.starts_with(['-', '@']);
        if !is_option_or_argument_file {
            return Some(word);
        }
        if OPTIONS_WITH_VALUE.contains(&word) {
            let _value = words.next();
        }
    }
    Some(program)
}

/// The user may leave out a folder or a module, and then also an extension or a package.
fn is_called(main: &str, wanted: &str) -> bool {
    let name = after_last('/', main);
    let shortest = without_extension(name).unwrap_or(after_last('.', name));
    [main, name, shortest].contains(&wanted)
}

fn without_extension(name: &str) -> Option<&str> {
    name.strip_suffix(".jar").or(name.strip_suffix(".java"))
}

/// All of `text` if it holds no `separator`.
fn after_last(separator: char, text: &str) -> &str {
    text.rsplit_once(separator).map_or(text, |(_, last)| last)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(wanted: &str, command: &str) -> bool {
        let command_line = command.replace(' ', "\0");
        is_called(main_of(&command_line).unwrap(), wanted)
    }

    #[test]
    fn names() {
        let with_class_path = "/bin/java -cp Other -Xmx1g a.b.Main Arg";
        assert!(finds("Main", with_class_path));
        assert!(finds("a.b.Main", with_class_path));
        assert!(!finds("Other", with_class_path));
        assert!(finds("app-1.0", "java -jar /opt/app-1.0.jar"));
        assert!(!finds("jar", "java -jar /opt/app.jar"));
        assert!(finds("Main", "java -p mods -m app/a.Main"));
        assert!(finds("javac", "/bin/javac Main.java"));
    }
}
