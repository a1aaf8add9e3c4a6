//! A JVM's `libjvm.so`, which tells us about the JVM when that cannot be asked.

use std::fs::File;

use regex::bytes::Regex;

use super::Target;
use crate::base::Address;
use crate::hotspot::known_bugs::JvmVersion;
use crate::sys::files;

pub const JVM_FILE_NAME: &str = "libjvm.so";

/// The library describes itself in a text such as `Server VM (25.472-b08) for linux-amd64`.
const DESCRIPTION: &str = r" VM \((?<version>[0-9][^)\x00]*)\) for linux-";

pub struct JvmLibrary {
    /// Where the file's first byte lies in the JVM's memory.
    pub start: Address,
    /// The JVM's user may change the file at any time, so it must not be mapped.
    pub file: File,
}

impl JvmLibrary {
    pub fn of(target: &Target) -> Option<Self> {
        let mappings = target.mappings();
        let first = mappings
            .iter()
            .find(|mapping| mapping.file_name() == JVM_FILE_NAME)?;
        // An upgrade of the JDK deletes the file under a JVM that is running.
        let file = if first.is_deleted {
            files::open_mapped_elf(target.pid, &mappings, first)?
        } else {
            target.open_file(first.path.as_ref()?).ok()?
        };
        Some(Self {
            start: Address(first.range.start),
            file,
        })
    }
}

impl Target {
    /// The version that the JVM's library states. Learning it does nothing to the JVM.
    pub(super) fn library_version(&self) -> Option<JvmVersion> {
        let library = JvmLibrary::of(self)?;
        let pattern = Regex::new(DESCRIPTION).ok()?;
        let text = files::find_in_file(&library.file, &pattern)?;
        let description = pattern.captures(&text)?;
        JvmVersion::parse(str::from_utf8(&description["version"]).ok()?)
    }
}
