//! Whether a JVM runs with `-XX:+DisableAttachMechanism`, learnt without signalling it.
//!
//! The JVM's memory and its performance counters tell the flag's value wherever it came from. Where
//! we may read neither, we look in every place from which the `java` launcher takes flags.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use regex::bytes::Regex;

use super::Target;
use super::remote_flag::read_switch;
use crate::sys::files::{self, shown};
use crate::sys::procfs;

const FLAG: &str = "DisableAttachMechanism";
const VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS=", "JDK_JAVA_OPTIONS=", "_JAVA_OPTIONS="];
/// Each of these is followed by the path of a file with more flags.
const FILE_PREFIXES: [&str; 3] = ["@", "-XX:VMOptionsFile=", "-XX:Flags="];
/// Files can name further files, but the JVM follows no chain that is longer than a few.
const MOST_FILES: usize = 64;
const LARGEST_TEXT: u64 = 16 << 20;
/// A process's start is known only to the kernel's tick, and a script may write a file of flags
/// just before it.
const START_TIME_ERROR: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Eq)]
pub enum AttachSetting {
    Enabled,
    Disabled,
    /// With the reason.
    Unknown(String),
}

impl AttachSetting {
    fn of_flag(is_on: bool) -> Self {
        if is_on { Self::Disabled } else { Self::Enabled }
    }
}

impl Target {
    pub(super) fn attach_setting(&self) -> AttachSetting {
        let known = self.flag_in_counters().or_else(|| read_switch(self, FLAG));
        match known.map_or_else(|| self.flag_in_sources(), Ok) {
            Ok(is_on) => AttachSetting::of_flag(is_on),
            Err(reason) => AttachSetting::Unknown(reason),
        }
    }

    /// The first character of one performance counter says whether attach works.
    fn flag_in_counters(&self) -> Option<bool> {
        const COUNTER: &[u8] = b"sun.rt.jvmCapabilities\0";
        let is_counters = |path: &PathBuf| path.to_string_lossy().contains("/hsperfdata_");
        let path = self
            .mappings()
            .into_iter()
            .filter_map(|mapping| mapping.path)
            .find(is_counters)?;
        let counters = self.read_file(&path).ok()?;
        let name = counters
            .windows(COUNTER.len())
            .position(|window| window == COUNTER)?;
        match counters[name + COUNTER.len()..]
            .iter()
            .find(|&&byte| byte != 0)?
        {
            b'0' => Some(true),
            b'1' => Some(false),
            _ => None,
        }
    }

    fn flag_in_sources(&self) -> Result<bool, String> {
        if !self.has_loaded("libjli.so") {
            return Err(
                "it was not started by the java launcher, and its memory cannot be read".to_owned(),
            );
        }
        let texts = self.flag_texts()?;
        let is_set = |sign: char| {
            texts
                .iter()
                .any(|text| text.contains(&format!("{sign}{FLAG}")))
        };
        match (is_set('+') || self.is_flag_linked_in(), is_set('-')) {
            (true, true) => Err(format!("{FLAG} is set both ways")),
            (is_on, _) => Ok(is_on),
        }
    }

    /// Its command line, the environment variables that hold flags, and the files that any of those
    /// name.
    fn flag_texts(&self) -> Result<Vec<String>, String> {
        let read = |name| {
            procfs::read(self.pid, name).map_err(|error| format!("cannot read its {name}: {error}"))
        };
        let mut words: Vec<String> = read("cmdline")?.split('\0').map(String::from).collect();
        for entry in read("environ")?.split('\0') {
            words.extend(
                VARIABLES
                    .iter()
                    .filter_map(|name| entry.strip_prefix(name))
                    .flat_map(split_words),
            );
        }
        let mut files_read = 0;
        let mut position = 0;
        while let Some(word) = words.get(position) {
            if let Some(path) = FILE_PREFIXES
                .iter()
                .find_map(|prefix| word.strip_prefix(prefix))
            {
                files_read += 1;
                if files_read > MOST_FILES {
                    return Err(format!("its flags come from more than {MOST_FILES} files"));
                }
                let text = self.read_flag_file(Path::new(path))?;
                words.extend(split_words(&text));
            }
            position += 1;
        }
        Ok(words)
    }

    fn read_flag_file(&self, path: &Path) -> Result<String, String> {
        let working_folder =
            std::fs::read_link(format!("/proc/{}/cwd", self.pid)).unwrap_or_default();
        let path = working_folder.join(path);
        let changed = self
            .open_file(&path)
            .and_then(|file| file.metadata()?.modified());
        if changed.is_ok_and(|changed| {
            procfs::started_at(self.pid).is_none_or(|started| changed > started + START_TIME_ERROR)
        }) {
            return Err(format!(
                "{} has changed since it took flags from there",
                shown(&path)
            ));
        }
        let bytes = self
            .read_file(&path)
            .map_err(|error| format!("cannot read its flags in {}: {error}", shown(&path)))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// `jlink --add-options` stores flags as text in the JDK's file of modules.
    fn is_flag_linked_in(&self) -> bool {
        let modules = self
            .mappings()
            .into_iter()
            .filter_map(|mapping| mapping.path)
            .find(|path| path.ends_with("lib/modules"));
        let bytes = modules.and_then(|path| files::map(&self.open_file(&path).ok()?).ok());
        Regex::new(&format!(r"-XX:\+{FLAG}"))
            .is_ok_and(|flag| flag.is_match(bytes.unwrap_or_default()))
    }

    fn read_file(&self, path: &Path) -> std::io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(path)?
            .take(LARGEST_TEXT)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// A quoted path with spaces falls apart here. Its file is then not found, and the setting counts
/// as unknown.
fn split_words(text: &str) -> impl Iterator<Item = String> {
    text.split_whitespace()
        .map(|word| word.replace(['"', '\''], ""))
}
