//! Requests for Pyroscope's Push API. The messages are those of its `push.proto`.

use prost::Message;

use super::parts::parts_of;
use super::types::{Column, Quantity, Series};
use super::{Parcel, gzipped, random_id};
use crate::formats::period_name::WatchedEvent;
use crate::formats::pprof::Pprof;
use crate::model::MetricId;
use crate::output::store::Period;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Clone, Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}

/// The name and the columns that Pyroscope's Java agent has for the event, and its pages know.
fn profile_type(event: WatchedEvent) -> (&'static str, &'static [Column]) {
    match event {
        WatchedEvent::Cpu => ("process_cpu", &[("cpu", Quantity::Nanoseconds)]),
        WatchedEvent::Wall => ("wall", &[("wall", Quantity::Nanoseconds)]),
        WatchedEvent::Alloc => (
            "memory",
            &[
                ("alloc_in_new_tlab_objects", Quantity::Count),
                ("alloc_in_new_tlab_bytes", Quantity::Bytes),
            ],
        ),
        WatchedEvent::Lock => (
            "mutex",
            &[
                ("contentions", Quantity::Count),
                ("delay", Quantity::Nanoseconds),
            ],
        ),
    }
}

/// Each request has one profile. Of several, Pyroscope could store some and then fail, and sending
/// the request again would count those twice.
pub fn pack(period: &Period, event: WatchedEvent, metric: MetricId) -> Vec<Parcel> {
    let (name, columns) = profile_type(event);
    // Without the second, Pyroscope may take allocations for running totals.
    let own = [("__name__", name), ("__delta__", "false")];
    let labels: Vec<_> = own
        .into_iter()
        .chain(period.labels.plain())
        .map(|(name, value)| LabelPair {
            name: name.to_owned(),
            value: value.to_owned(),
        })
        .collect();

    let parcel_of = |part: Pprof| {
        let sample = RawSample {
            raw_profile: gzipped(&part.encode_to_vec()),
            id: random_id().to_string(),
        };
        let series = vec![RawProfileSeries {
            labels: labels.clone(),
            samples: vec![sample],
        }];
        Parcel {
            file_name: String::new(),
            body: PushRequest { series }.encode_to_vec(),
        }
    };
    let series = Series {
        period,
        event,
        metric,
        columns,
    };
    parts_of(series).into_iter().map(parcel_of).collect()
}
