//! Where profiles go: to a folder, or to a URL.
//!
//! A period is packed at once into *parcels*, each of which is one file or one request. They wait in
//! the `outbox`, from which a thread of its own hands them to a `Transport`.

mod credentials;
mod folder;
mod http;
mod labels;
mod otlp;
mod outbox;
mod parts;
mod periods;
mod pyroscope;
mod series;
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
use outbox::Outbox;
pub use periods::{Period, Periods};
use series::Series;
pub use throttle::ThrottledCount;

pub enum Destination {
    Folder(PathBuf, FolderLimits),
    Url(UrlSettings),
}

struct Parcel {
    /// Only a folder uses the name.
    file_name: String,
    body: Vec<u8>,
    created: Instant,
}

/// Why a parcel has not been stored.
enum Failure {
    /// The same parcel may be taken later, but not before the pause that the store has asked for.
    Temporary {
        reason: String,
        pause: Duration,
    },
    Refused(String),
}

trait Transport: Send {
    /// The store, as a log names it.
    fn name(&self) -> String;

    fn deliver(&mut self, parcel: &Parcel) -> Result<(), Failure>;

    /// A parcel that has waited for this long is of no use to the store.
    fn longest_wait(&self) -> Duration;
}

/// Encodes one event of a period as the bodies of its parcels.
type Packer = fn(Series) -> Vec<Vec<u8>>;

pub struct Store {
    pack: Packer,
    outbox: Outbox,
}

impl Store {
    /// Fails for whatever can be known to be wrong before the first parcel.
    pub fn open(destination: &Destination, queue_size: usize, log: Log) -> Result<Self> {
        let (pack, transport): (Packer, Box<dyn Transport>) = match destination {
            Destination::Folder(path, limits) => (
                folder::pack,
                Box::new(FolderTransport::open(path, *limits)?),
            ),
            Destination::Url(settings) => {
                let pack = match settings.protocol {
                    Protocol::Pyroscope => pyroscope::pack,
                    Protocol::Otlp => otlp::pack,
                };
                (pack, Box::new(HttpTransport::new(settings, log)?))
            }
        };
        Ok(Self {
            pack,
            outbox: Outbox::start(transport, queue_size, log)?,
        })
    }

    /// This never waits for the store.
    pub fn send(&self, period: &Period) {
        for &(event, metric) in &period.events {
            let series = Series {
                period,
                event,
                metric,
            };
            for body in (self.pack)(series) {
                self.outbox.add(Parcel {
                    file_name: folder::file_name(series),
                    body,
                    created: Instant::now(),
                });
            }
        }
    }

    /// Gives the store a little time for what is left, and says how it all went. Fails if the store
    /// has taken nothing of all that there was.
    pub fn close(self) -> Result<()> {
        self.outbox.close()
    }
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let written = encoder.write_all(bytes).and_then(|()| encoder.finish());
    written.expect("writing to memory cannot fail")
}

/// Tells the user what is going on. Any thread may call it.
pub type Log = fn(&str);
