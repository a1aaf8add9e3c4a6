//! Having the agent record for only as long as we live, together with whoever else wants it to.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;

use super::{Target, Workspace};
use crate::control::options::escape;
use crate::control::reply::Reply;

/// The agent records while a lease on it exists. If we are killed, the kernel ends ours, and the
/// agent notices.
pub struct Lease<'a> {
    target: &'a Target,
    /// The dump lies here if we started the agent.
    workspace: Workspace<'a>,
    /// `None` if the JVM has the agent of a release that knew no leases.
    lock: Option<Lock>,
    pub reply: Reply,
}

/// A file that we keep locked and the agent keeps open. It no longer has the path by which the
/// agent knows it.
pub(super) struct Lock {
    pub path_inside: PathBuf,
    pub _file: File,
}

impl<'a> Lease<'a> {
    pub fn take(target: &'a Target, library: &[u8], options: &str) -> Result<Self> {
        let workspace = Workspace::create(target)?;
        let options = format!("{},{options}", workspace.dir_option());
        let mut answer = target.load(&workspace, Some(library), &format!("lease,{options}"));
        let mut is_leased = true;
        // An agent can never be unloaded, so the JVM may have one that is older than we are.
        if answer
            .as_ref()
            .is_ok_and(|answer| answer.refuses_option("lease"))
        {
            answer = target.load(&workspace, Some(library), &options);
            is_leased = false;
        }
        // An older agent that starts after we have given up stops when it finds its dump deleted.
        let (reply, lock) = answer
            .and_then(|answer| answer.into_started())
            .inspect_err(|_| workspace.discard_dump())?;
        Ok(Self {
            target,
            workspace,
            lock: is_leased.then_some(lock),
            reply,
        })
    }

    /// Whether the dump goes away with the session.
    pub fn is_dump_temporary(&self) -> bool {
        self.reply.temporary
            || self
                .reply
                .dump
                .as_ref()
                .is_some_and(|dump| dump.starts_with(self.workspace.path_inside()))
    }

    /// Has the agent bring its files up to date, and stop unless someone else still wants it.
    /// Returns its warnings.
    pub fn release(self) -> Result<Vec<String>> {
        let target = self.target;
        let reply = if target.is_alive() {
            self.tell_agent()
        } else {
            Ok(Reply::default())
        };
        let has_died = !target.is_alive();
        // The agent removes a temporary dump itself, unless it is too old to, or the JVM was
        // killed.
        let is_left_behind = has_died || (self.lock.is_none() && self.reply.changed);
        if let Some(dump) = &self.reply.dump
            && is_left_behind
            && self.is_dump_temporary()
        {
            target.remove_dump(dump);
        }
        if has_died {
            Ok(Vec::new())
        } else {
            reply.map(|reply| reply.warnings)
        }
    }

    fn tell_agent(&self) -> Result<Reply> {
        // The agent removes our first workspace with the dump, if someone else has detached it
        // meanwhile.
        let workspace = Workspace::create(self.target)?;
        match &self.lock {
            Some(lock) => {
                let option = format!("release={}", escape(&lock.path_inside.to_string_lossy()));
                Ok(self.target.load(&workspace, None, &option)?.reply)
            }
            None if self.reply.changed => self.target.detach(&workspace),
            None => Ok(Reply::default()),
        }
    }
}
