//! The bounded queue of uploads, and the sender threads that empty it, however slow the store is.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, anyhow, ensure};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::backlog::Backlog;
use super::{Failure, Scope, Transport, Upload};
use crate::output::report::spell_count;
use crate::output::store::{Log, ThrottledCount};
use crate::sys::limits::cannot_start_thread;

/// At the end, the store gets this long to take what is left.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

struct State {
    backlog: Backlog,
    /// A further one starts whenever all are busy.
    senders: usize,
    stored: u64,
    refused: ThrottledCount,
    dropped: ThrottledCount,
    failures: ThrottledCount,
    has_logged_failure: bool,
}

struct Shared {
    state: Mutex<State>,
    /// Wakes one sender, since an upload may have become due.
    work: Condvar,
    /// Signalled whenever a request has ended.
    progress: Condvar,
    transport: Box<dyn Transport>,
    log: Log,
}

pub struct UploadQueue {
    shared: Arc<Shared>,
    capacity: usize,
}

impl UploadQueue {
    pub fn start(transport: Box<dyn Transport>, capacity: usize, log: Log) -> Result<Self> {
        let state = State {
            backlog: Backlog::new(),
            senders: 0,
            stored: 0,
            refused: ThrottledCount::default(),
            dropped: ThrottledCount::default(),
            failures: ThrottledCount::default(),
            has_logged_failure: false,
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            work: Condvar::new(),
            progress: Condvar::new(),
            transport,
            log,
        });
        let started = shared.start_sender(&mut shared.state.lock());
        started.map_err(|error| anyhow!(cannot_start_thread(&error)))?;
        Ok(Self { shared, capacity })
    }

    /// If the queue is full, the oldest uploads make way.
    pub fn add(&self, newest: Upload) {
        let mut state = self.shared.state.lock();
        while state.backlog.size + newest.size() > self.capacity
            && state.backlog.drop_oldest_if(|_| true)
        {
            state.dropped.add(1);
        }
        state.backlog.add(newest);
        let to_log = state.dropped.take_if_due();
        drop(state);
        self.shared.work.notify_one();
        if let Some(total) = to_log {
            (self.shared.log)(&format!(
                "warning: {} dropped so far, because {} has not taken them in time. --queue-size \
                 says how much may wait",
                spell_count(total, "profile"),
                self.shared.transport.name()
            ));
        }
    }

    /// Senders may still be waiting for responses afterwards. Their threads end with the process.
    pub fn close(self) -> Result<()> {
        let Shared {
            state,
            work,
            progress,
            transport,
            log,
        } = &*self.shared;
        let mut state = state.lock();
        state.backlog.is_closing = true;
        work.notify_one();
        progress.wait_while_for(
            &mut state,
            |state| state.backlog.unsent() > 0,
            FLUSH_TIMEOUT,
        );

        let stored = format!(
            "stored {} in {}",
            spell_count(state.stored, "profile"),
            transport.name()
        );
        let (refused, dropped) = (
            state.refused.total(),
            state.dropped.total() + state.backlog.unsent() as u64,
        );
        if refused + dropped == 0 {
            log(&stored);
            return Ok(());
        }
        let totals = format!("{stored}; {refused} refused, {dropped} dropped");
        ensure!(state.stored > 0, "{totals}. The warnings above say why");
        log(&format!("warning: {totals}"));
        Ok(())
    }
}

impl Shared {
    fn start_sender(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let shared = Arc::clone(self);
        thread::Builder::new()
            .name("jitprof-sender".into())
            .spawn(move || shared.send_for_good())?;
        state.senders += 1;
        Ok(())
    }

    fn send_for_good(self: &Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            let upload = self.take_next(&mut state);
            // Another sender takes over the wait for what is due next.
            if state.backlog.sending < state.senders {
                self.work.notify_one();
            } else if state.senders < self.transport.most_at_once() {
                // Fewer senders are only slower.
                let _ = self.start_sender(&mut state);
            }
            let result = MutexGuard::unlocked(&mut state, || self.transport.send(&upload));
            if let Some(line) = self.note_result(&mut state, upload, result) {
                MutexGuard::unlocked(&mut state, || (self.log)(&line));
            }
            self.progress.notify_all();
        }
    }

    fn take_next(&self, state: &mut MutexGuard<State>) -> Upload {
        loop {
            while state
                .backlog
                .drop_oldest_if(|oldest| oldest.created.elapsed() > self.transport.max_age())
            {
                state.dropped.add(1);
            }
            match state.backlog.next() {
                Some((due, _)) if due > Instant::now() => drop(self.work.wait_until(state, due)),
                Some((_, series)) => {
                    if let Some(upload) = state.backlog.start(series) {
                        return upload;
                    }
                }
                None => self.work.wait(state),
            }
        }
    }

    /// Returns a line for the log, if one is due.
    fn note_result(
        &self,
        state: &mut State,
        upload: Upload,
        result: Result<(), Failure>,
    ) -> Option<String> {
        let (store, (pid, event)) = (self.transport.name(), upload.series);
        let reason = match result {
            Ok(()) => {
                state.backlog.finish(upload.series);
                state.stored += 1;
                let has_recovered = state.has_logged_failure && !state.backlog.has_trouble();
                state.has_logged_failure &= !has_recovered;
                return has_recovered.then(|| format!("{store} takes profiles again"));
            }
            Err(Failure::Refused(reason)) => {
                state.backlog.finish(upload.series);
                reason
            }
            Err(Failure::Temporary {
                reason,
                pause,
                scope,
            }) => {
                if state.backlog.retry(upload, scope, pause, Instant::now()) {
                    state.failures.add(1);
                    state.failures.take_if_due()?;
                    state.has_logged_failure = true;
                    let which = if scope == Scope::Store {
                        "profiles".to_owned()
                    } else {
                        format!("{event} profiles of JVM {pid}")
                    };
                    return Some(format!(
                        "warning: {store} takes no {which}, so they wait and are sent again: {reason}"
                    ));
                }
                reason
            }
        };
        state.refused.add(1);
        let total = state.refused.take_if_due()?;
        Some(format!(
            "warning: {store} has refused a profile, {total} so far: {reason}"
        ))
    }
}
