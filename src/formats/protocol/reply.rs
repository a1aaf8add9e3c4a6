//! The agent's reply to a request: a status, and lines of a word, a space and a text.

use std::fmt;
use std::path::PathBuf;

use super::VERSION;
use crate::base::Warnings;
use crate::base::text::single_line;

/// An entry point's result. `jcmd` prints the number, and `docs/attach.md` explains it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok = 0,
    BadOption = 1,
    CannotWrite = 2,
    Unsupported = 3,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// The agent has another version of the protocol, and has refused any request but a detach.
    pub is_of_other_version: bool,
    /// Whether this call started or stopped a recording, rather than finding that done already.
    pub changed: bool,
    /// The dump's path as the JVM sees it.
    pub dump: Option<PathBuf>,
    /// The agent removes the dump when the session ends.
    pub temporary: bool,
    /// Whether the JVM's compiled code keeps frame pointers.
    pub frame_pointers: bool,
    /// The JDK's feature release, such as 21.
    pub release: Option<u32>,
    pub warnings: Vec<String>,
    pub error: Option<String>,
}

impl Reply {
    /// Unknown words are skipped, so that a reply of any version can be read up to its version.
    pub fn parse(text: &str) -> Self {
        // An agent that cannot write its reply leaves the file empty.
        let mut reply = Self {
            is_of_other_version: !text.is_empty(),
            ..Self::default()
        };
        for (word, text) in text.lines().filter_map(|line| line.split_once(' ')) {
            match word {
                "protocol" => reply.is_of_other_version = text.parse() != Ok(VERSION),
                "changed" => reply.changed = text == "true",
                "dump" => reply.dump = Some(text.into()),
                "temporary" => reply.temporary = text == "true",
                "framepointers" => reply.frame_pointers = text == "true",
                "release" => reply.release = text.parse().ok(),
                "warning" => reply.warnings.push(single_line(text).into_owned()),
                "error" => reply.error = Some(single_line(text).into_owned()),
                _ => {}
            }
        }
        reply
    }

    pub fn add_warnings(&mut self, warnings: &Warnings) {
        self.warnings.extend(warnings.iter().map(String::from));
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "protocol {VERSION}")?;
        writeln!(f, "changed {}", self.changed)?;
        writeln!(f, "temporary {}", self.temporary)?;
        writeln!(f, "framepointers {}", self.frame_pointers)?;
        if let Some(path) = &self.dump {
            writeln!(f, "dump {}", path.display())?;
        }
        if let Some(release) = self.release {
            writeln!(f, "release {release}")?;
        }
        for warning in &self.warnings {
            writeln!(f, "warning {}", single_line(warning))?;
        }
        if let Some(error) = &self.error {
            writeln!(f, "error {}", single_line(error))?;
        }
        Ok(())
    }
}
