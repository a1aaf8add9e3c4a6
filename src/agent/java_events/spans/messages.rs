//! Cutting the threads' records into messages.

use rustc_hash::FxHashMap;

use super::thread_log::{Records, Source};
use crate::base::Tid;
use crate::base::text::shortened;
use crate::model::{LONGEST_SPAN_NAME, SpanLog};

/// A log has at most this many spans, and four times as many switches. It then takes about 100 KB.
const SPANS_PER_LOG: usize = 256;
/// A message is full once it has about this many bytes. One more log then still fits.
const MESSAGE_SIZE: usize = 64 << 10;

/// `name_of` gives the name of a traced method.
pub fn pack(
    all: Vec<(Tid, Records)>,
    name_of: impl Fn(u16) -> Option<String>,
) -> Vec<Vec<SpanLog>> {
    let (mut messages, mut size) = (Vec::new(), MESSAGE_SIZE);
    for (tid, records) in all {
        let names =
            FxHashMap::from_iter(records.names.iter().map(|(name, &number)| (number, name)));
        let (mut switches, mut ended) = (
            records.switches.chunks(4 * SPANS_PER_LOG),
            records.ended.chunks(SPANS_PER_LOG),
        );
        while switches.len() + ended.len() > 0 {
            let mut log = SpanLog {
                tid,
                switches: switches.next().unwrap_or_default().to_vec(),
                ..SpanLog::default()
            };
            let mut positions = FxHashMap::default();
            for &(source, mut span) in ended.next().unwrap_or_default() {
                span.name = *positions.entry((source, span.name)).or_insert_with(|| {
                    let name = match source {
                        Source::Traced(method) => name_of(method),
                        Source::Library | Source::OpenTelemetry => {
                            names.get(&span.name).copied().cloned()
                        }
                    };
                    log.names
                        .push(shortened(&name.unwrap_or_default(), LONGEST_SPAN_NAME).into_owned());
                    log.names.len() as u32 - 1
                });
                log.ended.push(span);
            }
            if size >= MESSAGE_SIZE {
                messages.push(Vec::new());
                size = 0;
            }
            size += log.size();
            messages
                .last_mut()
                .expect("one has just been added")
                .push(log);
        }
    }
    messages
}
