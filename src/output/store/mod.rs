//! Where profiles go: to a folder, or to a URL.
//!
//! A period is encoded at once into uploads, each of which is one file or one request. Uploads wait
//! in the queue, from which sender threads hand them to a `Transport`.

mod backlog;
mod credentials;
mod folder;
mod http;
mod labels;
mod otel_settings;
mod otlp;
mod parts;
mod periods;
mod pod;
mod proxy;
mod pyroscope;
mod queue;
mod series;
mod spans;
#[cfg(test)]
mod tests;
mod throttle;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
pub use credentials::{Authorization, CredentialSource, Scheme};
use flate2::Compression;
use flate2::write::GzEncoder;
pub use folder::FolderLimits;
use folder::FolderTransport;
use http::HttpTransport;
#[cfg(feature = "_fuzzing")]
pub use http::parse_retry_after;
pub use http::{Protocol, UrlSettings};
pub use labels::{JvmLabels, MOST_USER_LABELS, UserLabel};
pub use periods::{Period, Periods};
use queue::UploadQueue;
use series::Series;
pub use throttle::ThrottledCount;

use crate::base::Pid;

pub enum Destination {
    Folder(PathBuf, FolderLimits),
    Url(UrlSettings),
}

/// One event of one JVM. A store must get the profiles of a series in order.
type SeriesId = (Pid, &'static str);

struct Upload {
    series: SeriesId,
    /// Only a folder uses the name.
    file_name: String,
    body: Vec<u8>,
    created: Instant,
}

/// Why an upload has not been stored.
enum Failure {
    /// A retry may succeed, but not before the pause that the store has asked for.
    Temporary {
        reason: String,
        pause: Duration,
        scope: Scope,
    },
    Refused(String),
}

/// What a temporary failure is about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Store,
    Series,
    /// The upload itself may be at fault, so it gets only a few retries.
    Upload,
}

trait Transport: Send + Sync {
    /// The store, as a log names it.
    fn name(&self) -> String;

    fn send(&self, upload: &Upload) -> Result<(), Failure>;

    /// How many uploads may be on their way at a time.
    fn most_at_once(&self) -> usize;

    /// An upload that has waited for this long is of no use to the store.
    fn max_age(&self) -> Duration;
}

/// Encodes one event of a period as the bodies of its uploads.
type Encoder = fn(Series) -> Vec<Vec<u8>>;

pub struct Store {
    encode: Encoder,
    queue: UploadQueue,
    log: Log,
}

impl Store {
    /// Fails for whatever can be known to be wrong before the first upload.
    pub fn open(destination: &Destination, queue_size: usize, log: Log) -> Result<Self> {
        let (encode, transport): (Encoder, Box<dyn Transport>) = match destination {
            Destination::Folder(path, limits) => (
                folder::encode,
                Box::new(FolderTransport::open(path, *limits)?),
            ),
            Destination::Url(settings) => {
                let encode = match settings.protocol {
                    Protocol::Pyroscope => pyroscope::encode,
                    Protocol::Otlp => otlp::encode,
                };
                (encode, Box::new(HttpTransport::new(settings, log)?))
            }
        };
        Ok(Self {
            encode,
            queue: UploadQueue::start(transport, queue_size, log)?,
            log,
        })
    }

    /// Queues a period, and never waits for the store.
    pub fn send(&self, period: &Period) {
        period
            .profile
            .warnings
            .iter()
            .for_each(|warning| (self.log)(warning));
        let span_labels = spans::labels_of(period, self.log);
        for &(event, metric) in &period.events {
            let series = Series {
                period,
                event,
                metric,
                span_labels: &span_labels,
            };
            for body in (self.encode)(series) {
                self.queue.add(Upload {
                    series: (period.labels.pid, event.name),
                    file_name: folder::file_name(series),
                    body,
                    created: Instant::now(),
                });
            }
        }
    }

    /// Flushes the queue, with a timeout, and logs the totals. Fails if there were uploads and the
    /// store has accepted none.
    pub fn close(self) -> Result<()> {
        self.queue.close()
    }
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let written = encoder.write_all(bytes).and_then(|()| encoder.finish());
    written.expect("writing to memory cannot fail")
}

/// Logs a line for the user, from any thread.
pub type Log = fn(&str);
