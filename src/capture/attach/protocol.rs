//! HotSpot's attach protocol, version 1.
//!
//! A connection carries one request: the version, an operation and exactly three arguments, each
//! ended by a NUL. The JVM answers with a line that holds a status, then some text, and hangs up.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Target;

const PROTOCOL_VERSION: u32 = 1;
/// The timeout is long because the agent lists all compiled code before its load returns.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
/// In bytes, with the NUL.
const LONGEST_ARGUMENT: usize = 1024;
/// Enough for the mappings of a JVM with 65,530 of them, which is the kernel's usual limit.
const LONGEST_RESPONSE: u64 = 16 << 20;

/// `arguments` are at most three, and the others are empty.
fn encode(operation: &str, arguments: &[&str]) -> Result<String> {
    let mut encoded = format!("{PROTOCOL_VERSION}\0{operation}\0");
    for argument in arguments.iter().chain(&[""; 3]).take(3) {
        ensure!(
            argument.len() < LONGEST_ARGUMENT,
            "the agent's options are longer than the {LONGEST_ARGUMENT} bytes that a JVM accepts"
        );
        encoded.extend([argument, "\0"]);
    }
    Ok(encoded)
}

pub struct AttachResponse {
    /// 0 if the JVM has carried out the operation.
    pub status: i32,
    pub text: String,
}

impl AttachResponse {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let whole = String::from_utf8_lossy(bytes);
        let (status, text) = whole.split_once('\n').unwrap_or((&whole, ""));
        Some(Self {
            status: status.parse().ok()?,
            text: text.to_owned(),
        })
    }
}

impl Target {
    pub(super) fn request(&self, operation: &str, arguments: &[&str]) -> Result<AttachResponse> {
        let pid = self.pid;
        let encoded = encode(operation, arguments)?;
        let socket = self.connect()?;
        let response = exchange(socket, encoded.as_bytes()).with_context(|| {
            format!(
                "JVM {pid} did not answer; it may be frozen or in a long pause. \
                 Once it runs again, jitprof detach undoes any late effect"
            )
        })?;
        AttachResponse::parse(&response)
            .with_context(|| format!("JVM {pid} hung up without an answer; it may be exiting"))
    }

    /// As [`Self::request`], but sends no signal and does not wait for a JVM that is stopped.
    pub(super) fn request_if_listening(
        &self,
        operation: &str,
        arguments: &[&str],
    ) -> Option<AttachResponse> {
        if !self.is_alive() || self.is_stopped() {
            return None;
        }
        let socket = self.try_connect().ok()??;
        AttachResponse::parse(
            &exchange(socket, encode(operation, arguments).ok()?.as_bytes()).ok()?,
        )
    }
}

fn exchange(mut socket: UnixStream, request: &[u8]) -> io::Result<Vec<u8>> {
    socket.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
    socket.write_all(request)?;
    let mut response = Vec::new();
    socket.take(LONGEST_RESPONSE).read_to_end(&mut response)?;
    Ok(response)
}
