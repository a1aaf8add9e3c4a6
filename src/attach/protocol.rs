//! HotSpot's attach protocol, version 1.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Target;

/// Loading the agent lists all compiled code.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_ARGUMENT: usize = 1024;
const LONGEST_ANSWER: u64 = 1 << 20;

impl Target {
    /// The JVM's status, and its text.
    pub(super) fn command(&self, name: &str, arguments: [&str; 3]) -> Result<(i32, String)> {
        ensure!(
            arguments.iter().all(|text| text.len() < LONGEST_ARGUMENT),
            "the agent's options are longer than the {LONGEST_ARGUMENT} bytes that a JVM accepts"
        );
        let mut socket = self.connect()?;
        let mut answer = Vec::new();
        let exchanged = (socket.set_read_timeout(Some(ANSWER_TIMEOUT)))
            .and_then(|()| {
                socket.write_all(format!("1\0{name}\0{}\0", arguments.join("\0")).as_bytes())
            })
            .and_then(|()| socket.take(LONGEST_ANSWER).read_to_end(&mut answer));
        exchanged.with_context(|| {
            format!("JVM {} did not answer; it may be frozen or in a long pause. Once it runs again, jitprof detach undoes any late effect", self.pid)
        })?;
        let answer = String::from_utf8_lossy(&answer);
        let (status, text) = answer.split_once('\n').unwrap_or((&answer, ""));
        Ok((
            status.parse().ok().with_context(|| {
                format!(
                    "JVM {} hung up without an answer; it may be exiting",
                    self.pid
                )
            })?,
            text.to_owned(),
        ))
    }
}
