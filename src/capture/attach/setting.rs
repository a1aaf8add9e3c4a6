//! Whether a JVM runs with `-XX:+DisableAttachMechanism`, learnt without signalling it.
//!
//! The JVM's memory and its performance counters tell the flag's value wherever it came from. Where
//! we may read neither, we search every place from which the `java` launcher takes flags.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use regex::bytes::Regex;

use super::Target;
use crate::sys::files::{self, shown};
use crate::sys::folder::readable_entries;
use crate::sys::procfs;

const FLAG: &str = "DisableAttachMechanism";
/// The first character of this performance counter says whether attach works.
const COUNTER: &str = "sun.rt.jvmCapabilities";
/// The environment variables that hold flags.
const VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];
/// Each prefix is followed by the path of a file with more flags.
const FILE_PREFIXES: [&str; 3] = ["@", "-XX:VMOptionsFile=", "-XX:Flags="];
/// Files can name further files, but the JVM follows no chain that is longer than a few.
const MOST_FILES: usize = 64;
const LARGEST_FILE: u64 = 16 << 20;
/// A process's start is known only to the kernel's tick, and a script may write a file of flags
/// just before it.
const START_TIME_ERROR: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Eq)]
pub enum AttachSetting {
    Enabled,
    Disabled,
    Unknown { reason: String },
}

impl Target {
    pub(super) fn attach_setting(&self) -> AttachSetting {
        self.setting_in_counters()
            .or_else(|| self.setting_in_memory())
            .unwrap_or_else(|| self.setting_in_flags())
    }

    fn setting_in_counters(&self) -> Option<AttachSetting> {
        match self.counter(COUNTER)?.chars().next()? {
            '0' => Some(AttachSetting::Disabled),
            '1' => Some(AttachSetting::Enabled),
            _ => None,
        }
    }

    /// The value of one of the JVM's performance counters that hold text.
    pub(super) fn counter(&self, name: &str) -> Option<String> {
        let counters = self.read_file(&self.file_of_counters()?).ok()?;
        // The value follows the name, after some NULs for alignment.
        let pattern = Regex::new(&format!(r"{}\x00+([^\x00]+)", regex::escape(name))).ok()?;
        Some(String::from_utf8_lossy(&pattern.captures(&counters)?[1]).into_owned())
    }

    fn file_of_counters(&self) -> Option<PathBuf> {
        const PREFIX: &str = "/hsperfdata_";
        let is_counters = |path: &Path| path.to_string_lossy().contains(PREFIX);
        if self.is_readable {
            return self.find_mapped_file(is_counters);
        }
        // An earlier process with this pid may have left its file.
        let is_of_this_jvm = |path: &PathBuf| {
            path.metadata().is_ok_and(|file| {
                let is_stale = |time| {
                    procfs::started_at(self.pid).is_none_or(|start| time + START_TIME_ERROR < start)
                };
                self.rights.is_theirs(&file) && !file.modified().is_ok_and(is_stale)
            })
        };
        let folders = readable_entries("/tmp".as_ref()).map(|entry| entry.path());
        let mut files = folders
            .filter(|folder| is_counters(folder))
            .map(|folder| folder.join(self.inner_pid.to_string()));
        files.find(is_of_this_jvm)
    }

    fn setting_in_memory(&self) -> Option<AttachSetting> {
        if self.read_switch(FLAG)? {
            Some(AttachSetting::Disabled)
        } else {
            Some(AttachSetting::Enabled)
        }
    }

    fn setting_in_flags(&self) -> AttachSetting {
        let flags = match self.launcher_flags() {
            Ok(flags) => flags,
            Err(reason) => return AttachSetting::Unknown { reason },
        };
        let mentions = |text: String| flags.iter().any(|flag| flag.contains(&text));
        let is_turned_on = mentions(format!("+{FLAG}")) || self.is_flag_linked_in();
        let is_turned_off = mentions(format!("-{FLAG}"));
        if is_turned_on && is_turned_off {
            let reason = format!("{FLAG} is set both ways");
            AttachSetting::Unknown { reason }
        } else if is_turned_on {
            AttachSetting::Disabled
        } else {
            AttachSetting::Enabled
        }
    }

    /// Every word that the launcher may have taken for a flag, or why we cannot know them all.
    fn launcher_flags(&self) -> Result<Vec<String>, String> {
        if !self.has_java_launcher() {
            let reason = "it was not started by the java launcher, and its memory cannot be read";
            return Err(reason.to_owned());
        }
        let mut words = self.words_of_command_line_and_variables()?;

        // The words of each file join the list, since they may name further files.
        let mut files_read = 0;
        let mut position = 0;
        while let Some(word) = words.get(position) {
            position += 1;
            let Some(path) = flag_file_named_by(word) else {
                continue;
            };
            if files_read == MOST_FILES {
                return Err(format!("its flags come from more than {MOST_FILES} files"));
            }
            files_read += 1;
            let text = self.read_flag_file(path)?;
            words.extend(split_words(&text));
        }
        Ok(words)
    }

    fn words_of_command_line_and_variables(&self) -> Result<Vec<String>, String> {
        let read = |name| {
            procfs::read(self.pid, name).map_err(|error| format!("cannot read its {name}: {error}"))
        };
        let mut words: Vec<String> = read("cmdline")?.split('\0').map(String::from).collect();
        for entry in read("environ")?.split('\0') {
            if let Some((name, value)) = entry.split_once('=')
                && VARIABLES.contains(&name)
            {
                words.extend(split_words(value));
            }
        }
        Ok(words)
    }

    fn read_flag_file(&self, path: &Path) -> Result<String, String> {
        let working_folder = procfs::working_folder(self.pid).unwrap_or_default();
        let path = working_folder.join(path);
        if let Ok(modified) = self.modification_time(&path)
            && self.may_have_started_before(modified)
        {
            let path = shown(&path);
            return Err(format!("{path} has changed since it took flags from there"));
        }
        let bytes = self
            .read_file(&path)
            .map_err(|error| format!("cannot read its flags in {}: {error}", shown(&path)))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn modification_time(&self, path: &Path) -> io::Result<SystemTime> {
        self.open_file(path)?.metadata()?.modified()
    }

    fn may_have_started_before(&self, time: SystemTime) -> bool {
        procfs::started_at(self.pid).is_none_or(|started| started + START_TIME_ERROR < time)
    }

    /// `jlink --add-options` stores flags as text in the JDK's file of modules.
    fn is_flag_linked_in(&self) -> bool {
        let Some(modules) = self.file_of_modules() else {
            return false;
        };
        Regex::new(&format!(r"-XX:\+{FLAG}"))
            .is_ok_and(|flag| files::find_in_file(&modules, &flag).is_some())
    }

    fn file_of_modules(&self) -> Option<File> {
        let path = self.find_mapped_file(|path| path.ends_with("lib/modules"))?;
        self.open_file(&path).ok()
    }

    fn find_mapped_file(&self, is_wanted: impl Fn(&Path) -> bool) -> Option<PathBuf> {
        self.mappings()
            .into_iter()
            .filter_map(|mapping| mapping.path)
            .find(|path| is_wanted(path))
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.open_file(path)?;
        let mut bytes = Vec::new();
        file.take(LARGEST_FILE).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn flag_file_named_by(word: &str) -> Option<&Path> {
    FILE_PREFIXES
        .iter()
        .find_map(|prefix| word.strip_prefix(prefix))
        .map(Path::new)
}

/// A quoted path with spaces falls apart here. Its file is then not found, and the setting counts
/// as unknown.
fn split_words(text: &str) -> impl Iterator<Item = String> {
    text.split_whitespace()
        .map(|word| word.replace(['"', '\''], ""))
}
