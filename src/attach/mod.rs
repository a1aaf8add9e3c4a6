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
use crate::text::single_line;

/// The first update of JDK 8 that does not free compiled methods while their events are queued.
const FIRST_SAFE_JDK_8_UPDATE: u32 = 382;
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
        Ok(risk_of(&self.command("properties", ["", "", ""])?.1))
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

fn risk_of(properties: &str) -> Option<String> {
    let version = properties.lines().find_map(|line| line.strip_prefix("java.version=1.8.0"))?;
    let update: u32 = version.trim_start_matches('_').split('-').next()?.parse().unwrap_or(0);
    (update < FIRST_SAFE_JDK_8_UPDATE).then(|| {
        format!("JDK 8u{update} can crash under any agent that follows compiled code (JDK-8305165). Upgrade to 8u{FIRST_SAFE_JDK_8_UPDATE} or later")
    })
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

#[cfg(test)]
mod tests {
    #[test]
    fn only_old_updates_of_jdk_8_are_a_risk() {
        let risks = ["1.8.0_372", "1.8.0", "1.8.0_382-internal", "17.0.1"]
            .map(|version| super::risk_of(&format!("a=b\njava.version={version}\n")));
        assert_eq!(risks.each_ref().map(Option::is_some), [true, true, false, false]);
        assert!(risks[0].as_ref().unwrap().contains("8u372"));
    }
}
