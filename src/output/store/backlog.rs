//! The uploads that wait, and which of them may be sent now.
//!
//! Each series has its uploads in order, and at most one on its way. A store that fails gets one upload at a time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Scope, SeriesId, Upload};
use crate::base::phases::Phases;

/// After a temporary failure we pause for up to this long, and twice as long after each further one.
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// An upload that may itself be at fault is sent this often.
const MOST_ATTEMPTS: u32 = 4;
/// About this much memory goes with an upload, beside its body.
const UPLOAD_OVERHEAD: usize = 256;

#[derive(Default)]
struct BackOff {
    failures: u32,
    /// The store has asked for a pause until the first, and we have chosen one until the second.
    ends: Option<(Instant, Instant)>,
}

#[derive(Default)]
struct Lane {
    /// Oldest first.
    waiting: VecDeque<Upload>,
    is_sending: bool,
    back_off: BackOff,
}

pub struct Backlog {
    lanes: FxHashMap<SeriesId, Lane>,
    back_off: BackOff,
    /// The bytes of what waits.
    pub size: usize,
    pub sending: usize,
    /// The end of the watch cuts short the pauses that we have chosen.
    pub is_closing: bool,
    phases: Phases,
}

impl Upload {
    pub(super) fn size(&self) -> usize {
        self.body.len() + UPLOAD_OVERHEAD
    }
}

impl BackOff {
    fn fail(&mut self, now: Instant, asked: Duration, phases: &mut Phases) {
        let longest = LONGEST_BACK_OFF.min(FIRST_BACK_OFF * (1 << self.failures.min(8)));
        self.failures += 1;
        // Hosts that have failed together should not all come back together.
        let chosen = longest / 2 + phases.next_part_of(longest / 2);
        self.ends = Some((now + asked.max(FIRST_BACK_OFF / 2), now + asked + chosen));
    }

    fn end(&self, is_closing: bool) -> Option<Instant> {
        self.ends
            .map(|(asked, chosen)| if is_closing { asked } else { chosen })
    }
}

impl Backlog {
    pub fn new() -> Self {
        Self {
            lanes: FxHashMap::default(),
            back_off: BackOff::default(),
            size: 0,
            sending: 0,
            is_closing: false,
            phases: Phases::random(),
        }
    }

    /// How many uploads wait or are on their way.
    pub fn unsent(&self) -> usize {
        self.sending
            + self
                .lanes
                .values()
                .map(|lane| lane.waiting.len())
                .sum::<usize>()
    }

    /// Whether the store, or any series, is failing.
    pub fn has_trouble(&self) -> bool {
        self.back_off.failures > 0 || self.lanes.values().any(|lane| lane.back_off.failures > 0)
    }

    pub fn add(&mut self, upload: Upload) {
        self.size += upload.size();
        self.lanes
            .entry(upload.series)
            .or_default()
            .waiting
            .push_back(upload);
    }

    /// Drops the oldest upload that waits, if it `is_unwanted`. Says whether it has.
    pub fn drop_oldest_if(&mut self, is_unwanted: impl FnOnce(&Upload) -> bool) -> bool {
        let firsts = self.lanes.values().filter_map(|lane| lane.waiting.front());
        let oldest = firsts
            .min_by_key(|first| first.created)
            .filter(|oldest| is_unwanted(oldest));
        let Some(series) = oldest.map(|oldest| oldest.series) else {
            return false;
        };
        self.pop(series);
        self.forget_if_idle(series);
        true
    }

    /// When the next upload may be sent, and its series. `None` if that depends on what else happens.
    pub fn next(&self) -> Option<(Instant, SeriesId)> {
        if self.back_off.failures > 0 && self.sending > 0 {
            return None;
        }
        let idle = self.lanes.values().filter(|lane| !lane.is_sending);
        let due = idle.filter_map(|lane| {
            let first = lane.waiting.front()?;
            Some((
                lane.back_off.end(self.is_closing).unwrap_or(first.created),
                first.series,
            ))
        });
        let (time, series) = due.min()?;
        Some((
            self.back_off
                .end(self.is_closing)
                .map_or(time, |end| end.max(time)),
            series,
        ))
    }

    /// The caller must then tell what has become of the upload.
    pub fn start(&mut self, series: SeriesId) -> Option<Upload> {
        let upload = self.pop(series)?;
        self.lanes.get_mut(&series)?.is_sending = true;
        self.sending += 1;
        Some(upload)
    }

    /// The store has given its last word on the upload.
    pub fn finish(&mut self, series: SeriesId) {
        self.back_off = BackOff::default();
        self.end_sending(series).back_off = BackOff::default();
        self.forget_if_idle(series);
    }

    /// Has the upload be the next of its series. Says whether it is to be tried again at all.
    pub fn retry(&mut self, upload: Upload, scope: Scope, pause: Duration, now: Instant) -> bool {
        let series = upload.series;
        if scope == Scope::Upload && self.lanes[&series].back_off.failures + 1 >= MOST_ATTEMPTS {
            self.finish(series);
            return false;
        }
        // Uploads that were on their way together have met one failure.
        if scope != Scope::Store {
            self.back_off = BackOff::default();
        } else if self
            .back_off
            .end(self.is_closing)
            .is_none_or(|end| end <= now)
        {
            self.back_off.fail(now, pause, &mut self.phases);
        }
        self.size += upload.size();
        let mut back_off = std::mem::take(&mut self.end_sending(series).back_off);
        back_off.fail(now, pause, &mut self.phases);
        let lane = self.lanes.entry(series).or_default();
        lane.back_off = back_off;
        lane.waiting.push_front(upload);
        true
    }

    fn pop(&mut self, series: SeriesId) -> Option<Upload> {
        let upload = self.lanes.get_mut(&series)?.waiting.pop_front()?;
        self.size -= upload.size();
        Some(upload)
    }

    fn end_sending(&mut self, series: SeriesId) -> &mut Lane {
        self.sending -= 1;
        let lane = self.lanes.entry(series).or_default();
        lane.is_sending = false;
        lane
    }

    fn forget_if_idle(&mut self, series: SeriesId) {
        if self
            .lanes
            .get(&series)
            .is_some_and(|lane| lane.waiting.is_empty() && !lane.is_sending)
        {
            self.lanes.remove(&series);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Pid;

    /// Each of three series has the uploads "0" and "1".
    fn backlog() -> Backlog {
        let mut backlog = Backlog::new();
        for (name, pid) in (0..2).flat_map(|name| (0..3).map(move |pid| (name, pid))) {
            backlog.add(Upload {
                series: (Pid(pid), "cpu"),
                file_name: name.to_string(),
                body: Vec::new(),
                created: Instant::now(),
            });
        }
        backlog
    }

    fn start_all(backlog: &mut Backlog, now: Instant) -> Vec<Upload> {
        std::iter::from_fn(|| backlog.start(backlog.next().filter(|&(time, _)| time <= now)?.1))
            .collect()
    }

    fn names(uploads: &[Upload]) -> Vec<String> {
        uploads
            .iter()
            .map(|upload| format!("{}.{}", upload.series.0, upload.file_name))
            .collect()
    }

    #[test]
    fn a_series_that_is_refused_waits_alone_and_keeps_its_order() {
        let (mut backlog, now) = (backlog(), Instant::now());
        let mut sent = start_all(&mut backlog, now);
        assert_eq!(names(&sent), ["0.0", "1.0", "2.0"]);
        assert!(backlog.retry(sent.remove(0), Scope::Series, Duration::from_secs(60), now));
        sent.iter().for_each(|upload| backlog.finish(upload.series));
        assert_eq!(
            names(&start_all(&mut backlog, now + Duration::from_secs(59))),
            ["1.1", "2.1"]
        );
        assert_eq!(
            names(&start_all(&mut backlog, now + Duration::from_secs(61))),
            ["0.0"]
        );
    }

    #[test]
    fn a_store_that_fails_gets_one_upload_at_a_time_until_it_takes_one() {
        let (mut backlog, now) = (backlog(), Instant::now());
        for upload in start_all(&mut backlog, now) {
            backlog.retry(upload, Scope::Store, Duration::ZERO, now);
        }
        assert!(start_all(&mut backlog, now).is_empty());
        let probes = start_all(&mut backlog, now + FIRST_BACK_OFF);
        assert_eq!(probes.len(), 1);
        backlog.finish(probes[0].series);
        assert_eq!(start_all(&mut backlog, now + FIRST_BACK_OFF).len(), 3);
    }

    #[test]
    fn an_upload_that_may_be_at_fault_is_given_up() {
        let (mut backlog, now) = (backlog(), Instant::now());
        let mut attempt = || {
            let upload = backlog.start((Pid(0), "cpu")).unwrap();
            backlog.retry(upload, Scope::Upload, Duration::ZERO, now)
        };
        assert_eq!([(); 4].map(|()| attempt()), [true, true, true, false]);
        assert_eq!(backlog.unsent(), 5);
    }
}
