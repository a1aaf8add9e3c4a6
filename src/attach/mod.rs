//! Starting and stopping the agent in a running JVM, which may be in a container or belong to another user.

mod find;
mod protocol;
mod target;
mod workspace;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
pub use find::find_jvm;
pub use target::{Target, may_be_jvm};
pub use workspace::Workspace;

use crate::agent::options::escape;
use crate::agent::reply::{Reply, Status};
use crate::java::versions::risk_of_jdk_8;
use crate::text::single_line;

const CANNOT_WRITE: i32 = Status::CannotWrite as i32;

/// Where the dump goes, unless the options say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DumpPlace {
    /// Where the JVM would put it at start-up, or failing that in the workspace.
    Usual,
    Workspace,
}

impl Target {
    /// What the user should know before the agent is loaded.
    pub fn risk(&self) -> Result<Option<String>> {
        let (_, properties) = self.command("properties", ["", "", ""])?;
        let property = |name| properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        let is_jdk_8 = property("java.vm.specification.version") == Some("1.8");
        Ok(property("java.vm.version").filter(|_| is_jdk_8).and_then(risk_of_jdk_8))
    }

    pub fn has_frame_pointers(&self) -> Result<bool> {
        Ok(self.command("printflag", ["PreserveFramePointer", "", ""])?.1.contains("-XX:+"))
    }

    /// Starts the agent, or finds it running.
    pub fn attach(&self, workspace: &Workspace, library: &[u8], options: &str, place: DumpPlace) -> Result<Reply> {
        let in_workspace = format!("dir={},{options}", escape(&workspace.path_inside().to_string_lossy()));
        let first_choice = if place == DumpPlace::Usual && self.has_home() { options } else { &in_workspace };
        let (code, reply) = match self.load(workspace, Some(library), first_choice)? {
            (CANNOT_WRITE, _) if first_choice != in_workspace => self.load(workspace, Some(library), &in_workspace)?,
            outcome => outcome,
        };
        match reply.error {
            None if code == 0 => Ok(reply),
            error => bail!("the agent could not start: {}", error.unwrap_or(format!("it returned {code}"))),
        }
    }

    pub fn detach(&self, workspace: &Workspace) -> Result<Reply> {
        if self.has_agent() { Ok(self.load(workspace, None, "detach")?.1) } else { Ok(Reply::default()) }
    }

    fn load(&self, workspace: &Workspace, library: Option<&[u8]>, options: &str) -> Result<(i32, Reply)> {
        let reply_file = workspace.place("reply", b"")?;
        // A second copy could never be unloaded. The loader knows the first by its bare name.
        let placed =
            library.filter(|_| !self.has_agent()).map(|bytes| workspace.place("libjitprof.so", bytes)).transpose()?;
        let path = placed.as_ref().map(|placed| placed.path_inside.to_string_lossy());
        let options = format!("reply={},log=quiet,{options}", escape(&reply_file.path_inside.to_string_lossy()));
        let (status, text) = self.command(
            "load",
            [path.as_deref().unwrap_or("jitprof"), if path.is_some() { "true" } else { "false" }, &options],
        )?;
        // Status 0 does not mean that the agent ran: only a number on the next line does.
        let code = text.trim().trim_start_matches("return code:").trim().parse().ok().filter(|_| status == 0);
        let code = code.ok_or_else(|| explain_refusal(&text, placed.as_ref().map(|placed| &*placed.path_inside)))?;
        Ok((code, Reply::parse(&reply_file.read().context("cannot read the agent's answer")?)))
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
