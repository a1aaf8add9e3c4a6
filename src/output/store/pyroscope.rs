//! Requests for Pyroscope's Push API. The messages are those of its `push.proto`.

use prost::Message;
use uuid::Uuid;

use super::gzipped;
use super::parts::encode_parts;
use super::series::Series;
use crate::formats::pprof::Pprof;
use crate::model::StoreTypes;
use crate::output::pprof::Column;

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

/// Each request has one profile. Of several, Pyroscope could store some and then fail, and sending
/// the request again would count those twice.
pub fn encode(series: Series) -> Vec<Vec<u8>> {
    let StoreTypes { name, values, .. } = *series.store_types();
    // Without `__delta__`, Pyroscope may take allocations for running totals.
    let own = [("__name__", name), ("__delta__", "false")];
    let labels: Vec<_> = own
        .into_iter()
        .chain(series.period.labels.plain())
        .map(|(name, value)| LabelPair {
            name: name.to_owned(),
            value: value.to_owned(),
        })
        .collect();

    let body_of = |part: Pprof| {
        let sample = RawSample {
            raw_profile: gzipped(&part.encode_to_vec()),
            // The id lets Pyroscope recognise a retry.
            id: Uuid::new_v4().to_string(),
        };
        let series = vec![RawProfileSeries {
            labels: labels.clone(),
            samples: vec![sample],
        }];
        PushRequest { series }.encode_to_vec()
    };
    let columns = Column::for_store(values, series.metric());
    encode_parts(series, &columns, body_of)
}
