//! Starting and stopping the agent in a running JVM, which may be in a container or belong to
//! another user.

mod agent_file;
mod find;
mod lease;
mod protocol;
mod remote_flag;
mod setting;
mod socket;
mod target;
mod workspace;

use std::path::Path;

pub use agent_file::AgentFile;
use anyhow::{Context, Result, anyhow, bail};
pub use find::find_jvm;
pub use lease::Lease;
use lease::Lock;
pub use target::{Target, is_jvm, may_be_jvm};
pub use workspace::Workspace;

use crate::base::text::single_line;
use crate::control::options::escape;
use crate::control::reply::{Reply, Status};
use crate::java::known_bugs::JvmVersion;

/// What the user should know when the agent starts in a JVM that has run without it.
pub const LATE_ATTACH_NOTICE: &str = "code compiled before now has only coarse lines and inlining, and natives bound before now have no trampolines";

/// What came of calling the agent.
struct Answer {
    code: i32,
    reply: Reply,
    /// On the file that held the reply.
    lock: Lock,
}

impl Answer {
    fn refuses_option(&self, name: &str) -> bool {
        let error = self.reply.error.as_deref().unwrap_or_default();
        self.code == Status::BadOption as i32
            && error.starts_with(&format!("unknown option '{name}'"))
    }

    fn into_started(self) -> Result<(Reply, Lock)> {
        match self.reply.error {
            None if self.code == Status::Ok as i32 => Ok((self.reply, self.lock)),
            error => bail!(
                "the agent could not start: {}",
                error.unwrap_or(format!("it returned {}", self.code))
            ),
        }
    }
}

impl Target {
    /// What the user should know before the agent is loaded.
    pub fn risk(&self) -> Result<Option<String>> {
        let (_, properties) = self.command("properties", ["", "", ""])?;
        let version = properties
            .lines()
            .find_map(|line| line.strip_prefix("java.vm.version="));
        Ok(version
            .and_then(JvmVersion::parse)
            .and_then(JvmVersion::risk))
    }

    pub fn has_frame_pointers(&self) -> Result<bool> {
        Ok(self
            .command("printflag", ["PreserveFramePointer", "", ""])?
            .1
            .contains("-XX:+"))
    }

    /// Starts the agent, or finds it running. Either way it then records until a detach.
    ///
    /// Unless the options say, the dump goes where the JVM would put it at start-up, or failing
    /// that in the workspace.
    pub fn attach(&self, workspace: &Workspace, library: &[u8], options: &str) -> Result<Reply> {
        if self.has_home() {
            let answer = self.load(workspace, Some(library), options)?;
            if answer.code != Status::CannotWrite as i32 {
                return Ok(answer.into_started()?.0);
            }
        }
        let in_workspace = format!("{},{options}", workspace.dir_option());
        Ok(self
            .load(workspace, Some(library), &in_workspace)?
            .into_started()?
            .0)
    }

    pub fn detach(&self, workspace: &Workspace) -> Result<Reply> {
        if self.has_agent() {
            Ok(self.load(workspace, None, "detach")?.reply)
        } else {
            Ok(Reply::default())
        }
    }

    fn load(&self, workspace: &Workspace, library: Option<&[u8]>, options: &str) -> Result<Answer> {
        let reply_file = workspace.place("reply", b"")?;
        let lock = reply_file
            .lock()
            .with_context(|| format!("cannot lock {}", reply_file.path_inside.display()))?;
        // A second copy could never be unloaded. The loader knows the first by its bare name.
        let placed = library
            .filter(|_| !self.has_agent())
            .map(|bytes| workspace.place("libjitprof.so", bytes))
            .transpose()?;
        let path = placed
            .as_ref()
            .map(|placed| placed.path_inside.to_string_lossy());
        let options = format!(
            "reply={},log=quiet,{options}",
            escape(&reply_file.path_inside.to_string_lossy())
        );
        let (status, text) = self.command(
            "load",
            [
                path.as_deref().unwrap_or("jitprof"),
                if path.is_some() { "true" } else { "false" },
                &options,
            ],
        )?;
        // Status 0 does not mean that the agent ran: only a number on the next line does.
        let code = text
            .trim()
            .trim_start_matches("return code:")
            .trim()
            .parse()
            .ok()
            .filter(|_| status == 0);
        let code = code.ok_or_else(|| {
            explain_refusal(&text, placed.as_ref().map(|placed| &*placed.path_inside))
        })?;
        let reply = Reply::parse(
            &reply_file
                .read()
                .context("cannot read the agent's answer")?,
        );
        Ok(Answer { code, reply, lock })
    }
}

fn explain_refusal(text: &str, library: Option<&Path>) -> anyhow::Error {
    let said = single_line(text.trim());
    if text.contains("EnableDynamicAgentLoading") {
        anyhow!(
            "the JVM refuses agents after start-up. Restart it with -XX:+EnableDynamicAgentLoading, or with the agent"
        )
    } else {
        anyhow!(
            "the JVM could not load {}{}{said}. If its C library is older than this machine's, use a packaged jitprof, whose agent needs only glibc 2.17",
            library.map_or("the agent".into(), Path::to_string_lossy),
            if said.is_empty() { "" } else { ": " },
        )
    }
}
