//! Having the agent record for only as long as we live, together with whoever else wants it to.

use std::os::unix::net::UnixListener;

use anyhow::Result;

use super::workspace::LockedFile;
use super::{AgentFile, Target, Workspace};
use crate::base::Warnings;
use crate::formats::protocol::options::path_option;
use crate::formats::protocol::reply::Reply;

/// The agent records while a lease on it exists. If we are killed, the kernel ends ours, and the
/// agent notices.
pub struct Lease<'a> {
    target: &'a Target,
    /// The dump lies here if we started the agent.
    workspace: Workspace<'a>,
    /// The lease lasts while we keep this file locked. The agent keeps it open, and tries the lock.
    /// This is `None` if the JVM has the agent of a release that knew no leases.
    lock: Option<LockedFile>,
    /// What the agent said when the lease began.
    pub reply: Reply,
}

impl<'a> Lease<'a> {
    /// Starts the agent, or finds it running.
    pub fn take(target: &'a Target, agent: &AgentFile, options: &str) -> Result<Self> {
        let mut lease = Self {
            target,
            workspace: Workspace::create(target)?,
            lock: None,
            reply: Reply::default(),
        };
        if let Err(error) = lease.start_agent(agent, options) {
            // An older agent that starts after we have given up stops when it finds its dump
            // deleted.
            lease.workspace.discard_dump();
            return Err(error);
        }
        Ok(lease)
    }

    fn start_agent(&mut self, agent: &AgentFile, options: &str) -> Result<()> {
        let options = format!("{},{options}", self.workspace.dir_option());
        let load = |options: &str| self.target.load_agent(&self.workspace, agent, options);

        let answer = load(&format!("lease,{options}"))?;
        // An agent can never be unloaded, so the JVM may have one that is older than we are.
        if answer.refuses_option("lease") {
            self.reply = load(&options)?.into_reply()?;
            return Ok(());
        }
        answer.check_started()?;
        self.reply = answer.reply;
        self.lock = Some(answer.reply_file);
        Ok(())
    }

    /// Whether the agent writes the watermarks that our own samplers need. They came with leases.
    pub fn can_be_followed(&self) -> bool {
        self.lock.is_some()
    }

    /// Has the agent connect to a new socket, over which it takes orders and sends samples.
    pub fn connect_sampler(&self) -> Result<UnixListener> {
        let workspace = Workspace::create(self.target)?;
        let socket = workspace.listen()?;
        let option = path_option("sampler", &socket.path_inside);
        self.target
            .call_agent(&workspace, &option)?
            .check_started()?;
        Ok(socket.listener.try_clone()?)
    }

    /// Whether the dump goes away with the session.
    pub fn is_dump_temporary(&self) -> bool {
        let dump = self.reply.dump.as_ref();
        let is_in_workspace =
            dump.is_some_and(|dump| dump.starts_with(self.workspace.path_inside()));
        self.reply.temporary || is_in_workspace
    }

    /// Has the agent bring its files up to date, and stop unless someone else still wants it.
    /// Returns its warnings.
    pub fn release(self) -> Result<Warnings> {
        // The JVM may also exit while we talk to it, which is no failure either.
        if self.target.is_alive() {
            let reply = self.tell_agent();
            if self.target.is_alive() {
                if self.has_started_old_agent() {
                    self.remove_temporary_dump();
                }
                return Ok(reply?.warnings.into());
            }
        }
        self.remove_temporary_dump();
        Ok(Warnings::default())
    }

    fn tell_agent(&self) -> Result<Reply> {
        // We need a new workspace. If someone else has detached the agent meanwhile, it has removed
        // our first one together with the dump.
        let workspace = Workspace::create(self.target)?;
        if let Some(lock) = &self.lock {
            let release = path_option("release", &lock.path_inside);
            return Ok(self.target.call_agent(&workspace, &release)?.reply);
        }
        if self.has_started_old_agent() {
            return self.target.detach(&workspace);
        }
        Ok(Reply::default())
    }

    /// Whether we have started an agent that knows no leases, and so records until a detach.
    fn has_started_old_agent(&self) -> bool {
        self.lock.is_none() && self.reply.changed
    }

    /// The agent does this itself, unless it is too old to, or the JVM was killed.
    fn remove_temporary_dump(&self) {
        if let Some(dump) = &self.reply.dump
            && self.is_dump_temporary()
        {
            self.target.remove_dump(dump);
        }
    }
}
