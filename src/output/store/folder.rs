//! A folder with a gzipped pprof for each period, JVM and event.

use std::fs::{self, DirEntry};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::series::Series;
use super::{Failure, Scope, Transport, Upload, gzipped};
use crate::base::Time;
use crate::formats::period_name::{PeriodName, service_in_name};
use crate::formats::pprof::{NamedFrame, STRETCH_COMMENT, THREAD_LABEL};
use crate::model::profile::Amount;
use crate::output::pprof::Column;
use crate::output::store::Period;
use crate::sys::clock;
use crate::sys::files::{Output, STAGING_PREFIX};

/// A file takes whole blocks of the disk, however small it is.
const BLOCK_SIZE: u64 = 4096;
/// A sweep reads the whole folder, so it should be rare. It frees an extra 1/N of the size limit,
/// and is otherwise due once in 1/N of the age limit.
const SWEEP_PART: u32 = 10;
/// An unfinished file that is this old was left by a watch that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy)]
pub struct FolderLimits {
    pub age: Duration,
    pub size: u64,
}

pub fn file_name(series: Series) -> String {
    let Series { period, event, .. } = series;
    let name = PeriodName {
        start: Timestamp::try_from(UNIX_EPOCH + period.date).unwrap_or_default(),
        service: service_in_name(period.labels.service()),
        pid: period.labels.pid,
        event,
    };
    name.to_string()
}

/// A series makes exactly one file.
pub fn encode(series: Series) -> Vec<Vec<u8>> {
    let Period {
        profile, labels, ..
    } = series.period;
    let table = &profile.frames;
    let frames = table.frames().iter().map(|frame| {
        let symbol = &table.symbols()[frame.symbol];
        NamedFrame {
            kind: frame.kind,
            module: symbol.module.as_deref(),
            ..NamedFrame::plain(&symbol.name, &symbol.file, frame.line)
        }
    });
    let frames = frames.collect();
    let mut columns = Column::for_store(series.event.pprof, series.metric());
    columns.insert(0, Column::SAMPLES);

    let mut writer = series.start_pprof(&columns, &profile.stacks, &frames);
    let builder = &mut writer.builder;
    builder.add_reach_comment(&series.metric().name, series.metric().reach.stored_name());
    builder.add_comment(STRETCH_COMMENT);
    builder.add_facts(&profile.jvms);
    let labels: Vec<_> = labels
        .plain()
        .map(|(key, value)| builder.label(key, value))
        .collect();
    let mut amounts = IndexMap::<_, Amount, FxBuildHasher>::default();
    for (bin, spans) in series.bins() {
        *amounts
            .entry((bin.key.stack, bin.key.thread, spans))
            .or_default() += bin.amount;
    }
    for ((stack, thread, spans), amount) in amounts {
        let mut sample = writer.sample(stack, amount, labels.clone());
        sample.label.extend(spans.encode(&mut writer.builder));
        let thread = &profile.threads[thread].name;
        if !thread.is_empty() {
            sample
                .label
                .push(writer.builder.label(THREAD_LABEL, thread));
        }
        writer.builder.add_sample(sample);
    }
    vec![gzipped(&writer.builder.pprof.encode_to_vec())]
}

pub struct FolderTransport {
    path: PathBuf,
    limits: FolderLimits,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    /// The disk space that our files take, as far as we know.
    size: u64,
    next_sweep: Time,
}

impl FolderTransport {
    pub fn open(path: &Path, limits: FolderLimits) -> Result<Self> {
        let tried = fs::create_dir_all(path).and_then(|()| Output::staged(&path.join("a"), 0));
        tried.map_err(|error| {
            let path = path.display();
            anyhow!("cannot write in {path}: {error}. Give --to a folder that can be written")
        })?;
        Ok(Self {
            path: path.to_owned(),
            limits,
            usage: Mutex::default(),
        })
    }

    fn store(&self, upload: &Upload) -> io::Result<()> {
        let usage = &mut *self.usage.lock();
        fs::create_dir_all(&self.path)?;
        let size = size_on_disk(upload.body.len() as u64);
        if usage.size + size > self.limits.size || clock::now() >= usage.next_sweep {
            self.sweep(usage, size)?;
        }
        let output = Output::staged(&self.path.join(&upload.file_name), 0o666)?;
        output.fill(|out| out.write_all(&upload.body))?;
        usage.size += size;
        Ok(())
    }

    /// Removes the files that are too old, and more of the oldest unless `needed` bytes fit. Only
    /// files with names like ours are touched.
    fn sweep(&self, usage: &mut Usage, needed: u64) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in self.path.read_dir()?.flatten() {
            let name = entry.file_name();
            if let Some(parsed) = name.to_str().and_then(PeriodName::parse) {
                let size = entry.metadata().map_or(0, |metadata| metadata.len());
                files.push((parsed, size_on_disk(size)));
            } else if is_abandoned(&entry) {
                remove(&entry.path())?;
            }
        }
        files.sort_unstable();

        let FolderLimits { age, size: limit } = self.limits;
        usage.size = files.iter().map(|(_, size)| size).sum();
        let mut goal = limit.saturating_sub(needed);
        if usage.size > goal {
            goal = goal.saturating_sub(limit / u64::from(SWEEP_PART));
        }
        let oldest_kept = Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
        for (name, size) in files {
            if usage.size <= goal && name.start >= oldest_kept {
                break;
            }
            remove(&self.path.join(name.to_string()))?;
            usage.size -= size;
        }
        usage.next_sweep = clock::now() + age / SWEEP_PART;
        Ok(())
    }
}

impl Transport for FolderTransport {
    fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn send(&self, upload: &Upload) -> Result<(), Failure> {
        if size_on_disk(upload.body.len() as u64) > self.limits.size {
            let reason = "it alone is larger than --max-size. Raise that";
            return Err(Failure::Refused(reason.to_owned()));
        }
        self.store(upload).map_err(|error| Failure::Temporary {
            reason: error.to_string(),
            pause: Duration::ZERO,
            scope: Scope::Store,
        })
    }

    fn most_at_once(&self) -> usize {
        1
    }

    fn max_age(&self) -> Duration {
        self.limits.age
    }
}

fn size_on_disk(size: u64) -> u64 {
    size.next_multiple_of(BLOCK_SIZE)
}

fn is_abandoned(entry: &DirEntry) -> bool {
    let is_old = |time: SystemTime| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
    let is_old_file =
        |metadata: fs::Metadata| metadata.is_file() && metadata.modified().is_ok_and(is_old);
    let name = entry.file_name();
    name.as_encoded_bytes()
        .starts_with(STAGING_PREFIX.as_bytes())
        && entry.metadata().is_ok_and(is_old_file)
}

/// Another watch may be sweeping the same folder.
fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
