//! Where the samples of `record` go: to the recording, and at the same time to its report's profile.

use std::io;

use crate::analysis::aggregate::ProfileSink;
use crate::analysis::codemap::{CodeMap, TaskIds};
use crate::analysis::stream::Sink;
use crate::analysis::unwind::Step;
use crate::base::Time;
use crate::model::{Change, Sample};
use crate::output::recording::RecordingFile;

/// While it collects a profile, `record` must keep all of the JVMs' code. Once that and the samples take
/// this many bytes it stops, and the report reads the recording instead.
const LARGEST_PROFILE: usize = 128 << 20;
/// About what the code map keeps of each thread, which adds up where a program starts one for each task.
const BYTES_PER_THREAD: usize = 256;

pub struct RecordSinks {
    pub file: RecordingFile,
    pub profile: Option<ProfileSink>,
}

impl RecordSinks {
    pub fn drop_profile_if_large(&mut self, map: &CodeMap) {
        self.profile.take_if(|profile| {
            let of_threads = map.processes.thread_count() * BYTES_PER_THREAD;
            profile.size() + map.bytes_read() as usize + of_threads > LARGEST_PROFILE
        });
    }
}

impl Sink for RecordSinks {
    fn add_sample(
        &mut self,
        map: &CodeMap,
        ids: TaskIds,
        sample: &Sample,
        steps: &[Step],
    ) -> io::Result<()> {
        if let Some(profile) = &mut self.profile {
            profile.add_sample(map, ids, sample, steps)?;
        }
        self.file.add_sample(map, ids, sample, steps)
    }

    fn add_change(&mut self, time: Time, change: &Change) -> io::Result<()> {
        self.file.add_change(time, change)
    }

    fn add_lost(&mut self, count: u64) -> io::Result<()> {
        self.file.add_lost(count)
    }

    fn end_round(&mut self, map: &CodeMap, limit: Time) -> io::Result<()> {
        self.file.end_round(map, limit)
    }
}
