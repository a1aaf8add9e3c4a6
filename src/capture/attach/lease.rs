//! Having the agent record for only as long as we live, together with whoever else wants it to.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;

use super::load::AgentResponse;
use super::{AgentFile, Target, Workspace};
use crate::base::Warnings;
use crate::formats::protocol::options::Request;
use crate::formats::protocol::reply::Reply;

/// The agent records while a lease on it exists. If we are killed, the kernel ends ours, and the
/// agent notices.
pub struct Lease<'a> {
    target: &'a Target,
    /// The dump lies here if we started the agent.
    _workspace: Workspace<'a>,
    /// The lease lasts while we keep this file locked. The agent keeps it open, and tries the lock.
    _lock: File,
    lock_path: PathBuf,
    /// What the agent said when the lease began.
    pub reply: Reply,
}

impl<'a> Lease<'a> {
    /// Starts the agent, or finds it running.
    pub fn take(target: &'a Target, agent: &AgentFile, options: &str) -> Result<Self> {
        let workspace = Workspace::create(target)?;
        let options = format!("{},{options}", workspace.dir_option());
        let answer = target.load_agent(&workspace, agent, &Request::Lease, &options);
        // A JVM that is killed during the attach leaves its dump behind.
        let answer = answer
            .and_then(AgentResponse::started)
            .inspect_err(|_| workspace.discard_dump())?;
        Ok(Self {
            target,
            _workspace: workspace,
            _lock: answer.reply_file,
            lock_path: answer.reply_path,
            reply: answer.reply,
        })
    }

    /// Has the agent bring its files up to date, and stop unless someone else still wants it.
    /// Returns its warnings.
    pub fn release(self) -> Result<Warnings> {
        // The JVM may also exit while we talk to it, which is no failure either.
        if self.target.is_alive() {
            let reply = self.tell_agent();
            if self.target.is_alive() {
                return Ok(reply?.warnings.into());
            }
        }
        // The agent removes a temporary dump itself, unless the JVM was killed.
        if let Some(dump) = self.reply.dump.as_ref().filter(|_| self.reply.temporary) {
            self.target.remove_dump(dump);
        }
        Ok(Warnings::default())
    }

    fn tell_agent(&self) -> Result<Reply> {
        // We need a new workspace. If someone else has detached the agent meanwhile, it has removed
        // our first one together with the dump.
        let workspace = Workspace::create(self.target)?;
        let request = Request::Release(self.lock_path.clone());
        Ok(self.target.call_agent(&workspace, &request)?.reply)
    }
}
