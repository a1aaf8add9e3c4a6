//! Calling the agent in a running JVM.
//!
//! Every call is a request to load the agent, even when the JVM has it already: the JVM then only
//! calls its entry point again, with our options. The protocol returns just a number, so the agent
//! writes its reply to a file that we name.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::protocol::AttachResponse;
use super::{AGENT_FILE_NAME, AgentFile, Target, Workspace};
use crate::base::Pid;
use crate::base::text::single_line;
use crate::formats::protocol::options::{Request, path_option, version_option};
use crate::formats::protocol::reply::{Reply, Status};
use crate::formats::protocol::{START_UP_POLL, START_UP_TIMEOUT};
use crate::sys::procfs;

const LONGEST_REPLY: u64 = 64 << 10;

/// The JVM has an agent that we cannot work with, and an agent can never be unloaded.
#[derive(Debug)]
pub struct AgentOfOtherVersion(pub Pid);

impl fmt::Display for AgentOfOtherVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "JVM {} has the agent of another version of jitprof, and keeps it until it exits. \
             Restart that JVM",
            self.0
        )
    }
}

/// What came of calling the agent.
pub(super) struct AgentResponse {
    /// What the agent's entry point returned.
    code: i32,
    pub reply: Reply,
    /// The file that held the reply. A lease is the lock on it.
    pub reply_file: File,
    /// The path that the file had, by which the agent knows it.
    pub reply_path: PathBuf,
}

impl AgentResponse {
    fn has_status(&self, status: Status) -> bool {
        self.code == status as i32
    }

    /// Fails unless the agent is recording.
    pub fn started(self) -> Result<Self> {
        if let Some(error) = &self.reply.error {
            bail!("the agent could not start: {error}");
        }
        ensure!(
            self.has_status(Status::Ok),
            "the agent could not start: it returned {}",
            self.code
        );
        Ok(self)
    }
}

impl Target {
    /// Starts the agent, or finds it running. Either way it then records until a detach.
    ///
    /// Unless the options say, the dump goes where the JVM would put it at start-up, or failing
    /// that in the workspace.
    pub fn attach(&self, workspace: &Workspace, agent: &AgentFile, options: &str) -> Result<Reply> {
        if self.has_home() {
            let answer = self.load_agent(workspace, agent, &Request::Attach, options)?;
            if !answer.has_status(Status::CannotWrite) {
                return Ok(answer.started()?.reply);
            }
        }
        let options = format!("{},{options}", workspace.dir_option());
        let answer = self.load_agent(workspace, agent, &Request::Attach, &options)?;
        Ok(answer.started()?.reply)
    }

    /// Has the agent connect to a new socket, and serve a recording for as long as that stays connected.
    pub fn connect_agent(&self, agent: &AgentFile, options: &str) -> Result<(Reply, UnixListener)> {
        let workspace = Workspace::create(self)?;
        let (socket, listener) = workspace.listen()?;
        let request = Request::Connect(socket.path_inside.clone());
        let answer = self.load_agent(&workspace, agent, &request, options)?;
        Ok((answer.started()?.reply, listener))
    }

    /// Stops the agent, if the JVM has one.
    pub fn detach(&self, workspace: &Workspace) -> Result<Reply> {
        if !self.has_agent() {
            return Ok(Reply::default());
        }
        let reply = self.call_agent(workspace, &Request::Detach)?.reply;
        match &reply.error {
            Some(error) => bail!("the agent could not stop: {error}"),
            None => Ok(reply),
        }
    }

    /// Calls the agent, after giving the JVM its library if it has no agent yet. A second copy could
    /// never be unloaded.
    pub(super) fn load_agent(
        &self,
        workspace: &Workspace,
        agent: &AgentFile,
        request: &Request,
        options: &str,
    ) -> Result<AgentResponse> {
        if self.has_agent() {
            return self.request_load(workspace, None, request, options);
        }
        if workspace.is_noexec() {
            let library = self.lasting_path_of(agent)?;
            return self.request_load(workspace, Some(&library), request, options);
        }
        let (placed, _) = workspace.place(AGENT_FILE_NAME, &agent.bytes()?)?;
        self.request_load(workspace, Some(&placed.path_inside), request, options)
    }

    /// The path of the installed agent, if this JVM finds the same library there.
    fn lasting_path_of(&self, agent: &AgentFile) -> Result<PathBuf> {
        let library = agent.bytes()?;
        let is_the_same = |path: &PathBuf| {
            let mut seen = Vec::new();
            let file = self.open_file(path);
            let read =
                file.and_then(|file| file.take(library.len() as u64 + 1).read_to_end(&mut seen));
            read.is_ok() && seen == *library
        };
        // The second is tried only if need be, since it may unpack a copy.
        [AgentFile::path, AgentFile::path_for_any_user]
            .into_iter()
            .find_map(|path_of| path_of(agent).ok().filter(is_the_same))
            .with_context(|| {
                format!(
                    "JVM {} can write only to noexec mounts, and cannot read our agent. Copy \
                 $(jitprof agent-path) to where it can, and set JITPROF_AGENT to that",
                    self.pid
                )
            })
    }

    /// Calls the agent that the JVM has loaded already.
    pub(super) fn call_agent(
        &self,
        workspace: &Workspace,
        request: &Request,
    ) -> Result<AgentResponse> {
        self.request_load(workspace, None, request, "")
    }

    /// `library` is the agent's path as the JVM sees it, or `None` for the one that is loaded.
    fn request_load(
        &self,
        workspace: &Workspace,
        library: Option<&Path>,
        request: &Request,
        options: &str,
    ) -> Result<AgentResponse> {
        let (entry, reply_file) = workspace.place("reply", b"")?;
        let reply_path = entry.path_inside.clone();
        let locked = reply_file.lock();
        locked.with_context(|| format!("cannot lock {}", reply_path.display()))?;
        let reply_option = path_option("reply", &reply_path);
        let version = request
            .needs_same_version()
            .then(version_option)
            .unwrap_or_default();
        let options = format!("{reply_option},{version},{request},log=quiet,{options}");

        let (name, is_absolute_path) = match library {
            Some(path) => (path.to_string_lossy(), "true"),
            // glibc's loader knows the loaded library by its soname, even after its file is gone.
            None => ("jitprof".into(), "false"),
        };
        let deadline = Instant::now() + START_UP_TIMEOUT;
        let mut response = loop {
            let response = self.request("load", &[&name, is_absolute_path, &options])?;
            if !response.text.contains("live phase") || Instant::now() >= deadline {
                break response;
            }
            thread::sleep(START_UP_POLL);
        };
        // musl's does not, so there the agent holds that file open.
        if library.is_none()
            && code_of_agent(&response).is_none()
            && let Some(number) = procfs::descriptor_of(self.pid, AGENT_FILE_NAME)
        {
            let path = format!("/proc/self/fd/{number}");
            response = self.request("load", &[&path, "true", &options])?;
        }
        let Some(code) = code_of_agent(&response) else {
            return Err(explain_refusal(&response.text, library));
        };

        let mut bytes = Vec::new();
        let read = (&reply_file).take(LONGEST_REPLY).read_to_end(&mut bytes);
        read.context("cannot read the agent's reply")?;
        let reply = Reply::parse(&String::from_utf8_lossy(&bytes));
        if reply.is_of_other_version && request.needs_same_version() {
            bail!(AgentOfOtherVersion(self.pid));
        }
        Ok(AgentResponse {
            code,
            reply,
            reply_file,
            reply_path,
        })
    }

    pub(super) fn has_agent(&self) -> bool {
        self.has_loaded(AGENT_FILE_NAME)
    }

    /// Whether the JVM's environment gives the agent a default folder for its dump.
    fn has_home(&self) -> bool {
        let is_set = |name: &&str| procfs::environment_variable(self.pid, name).is_some();
        ["HOME", "JITDUMPDIR"].iter().any(is_set)
    }
}

/// What the agent's entry point returned, or `None` if the JVM never called it. Status 0 does not
/// mean that the agent ran: only a number in the text does.
fn code_of_agent(response: &AttachResponse) -> Option<i32> {
    if response.status != 0 {
        return None;
    }
    let number = response.text.trim().trim_start_matches("return code:");
    number.trim().parse().ok()
}

/// `text` is what the JVM said in place of loading `library`.
fn explain_refusal(text: &str, library: Option<&Path>) -> anyhow::Error {
    if text.contains("EnableDynamicAgentLoading") {
        return anyhow!(
            "the JVM refuses agents after start-up. \
             Restart it with -XX:+EnableDynamicAgentLoading, or under jitprof record -- COMMAND"
        );
    }
    let library = library.map_or("the agent".into(), Path::to_string_lossy);
    let said = single_line(text.trim());
    let separator = if said.is_empty() { "" } else { ": " };
    anyhow!(
        "the JVM could not load {library}{separator}{said}. If its C library is older than this \
         machine's, use a packaged jitprof, whose agent needs only glibc 2.17"
    )
}
