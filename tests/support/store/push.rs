//! Pyroscope's Push API, and its default limits. A `string` field refuses what is not UTF-8.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prost::Message;

use super::{StoredProfile, gunzip, require};

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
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

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    /// Its id and its name.
    #[prost(message, repeated, tag = "5")]
    function: Vec<Pair>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, required, tag = "11")]
    period_type: Pair,
}

/// Any message whose first two fields are numbers.
#[derive(Message)]
struct Pair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Pair>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// A function's id, and a line.
    #[prost(message, repeated, tag = "4")]
    line: Vec<Pair>,
}

/// The gzipped pprof in a request.
pub fn pprof_in_push(body: &[u8]) -> Vec<u8> {
    let mut series = PushRequest::decode(body).unwrap().series.remove(0);
    series.samples.remove(0).raw_profile
}

/// For a gzipped pprof from a folder.
pub fn profiles_in_pprof(packed: &[u8]) -> Vec<StoredProfile> {
    let pprof = Pprof::decode(&*gunzip(packed).unwrap()).unwrap();
    profiles_of(&pprof, "", &BTreeMap::new())
}

pub fn decode(body: &[u8]) -> Result<Vec<StoredProfile>, String> {
    let request = PushRequest::decode(body).map_err(|error| error.to_string())?;
    let [series] = &request.series[..] else {
        return Err("a request of several series cannot be sent again safely".to_owned());
    };
    let labels = check_labels(&series.labels)?;
    let sample = series.samples.first().ok_or("a series has a profile")?;
    require(
        uuid::Uuid::parse_str(&sample.id).is_ok(),
        "the id is a UUID",
    )?;
    let bytes = gunzip(&sample.raw_profile)?;
    require(
        bytes.len() + 30 * 3072 <= 2_000_000,
        "a profile and its labels fit the burst",
    )?;
    let pprof = Pprof::decode(&*bytes).map_err(|error| error.to_string())?;
    check_pprof(&pprof)?;
    Ok(profiles_of(&pprof, &sample.id, &labels))
}

fn check_labels(pairs: &[LabelPair]) -> Result<BTreeMap<String, String>, String> {
    let mut labels = BTreeMap::new();
    for LabelPair { name, value } in pairs {
        let is_plain = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        require(
            is_plain && name.len() <= 1024,
            "a label's name is plain and short",
        )?;
        require(
            (1..=2048).contains(&value.len()),
            "a label's value is short",
        )?;
        require(
            labels.insert(name.clone(), value.clone()).is_none(),
            "labels differ",
        )?;
    }
    require(labels.len() <= 30, "there are at most 30 labels")?;
    require(labels.contains_key("__name__"), "a series has a name")?;
    require(
        labels.get("__delta__").is_some_and(|is| is == "false"),
        "values are no totals",
    )?;
    Ok(labels)
}

fn check_pprof(pprof: &Pprof) -> Result<(), String> {
    let strings = &pprof.string_table;
    require(
        strings.first().is_some_and(String::is_empty),
        "string 0 is empty",
    )?;
    require(
        strings.iter().all(|text| text.len() <= 65_535),
        "strings are short",
    )?;
    require(
        pprof.sample.len() <= 16_000,
        "there are at most 16,000 samples",
    )?;
    let location_ids = pprof.location.iter().map(|location| location.id);
    require(
        location_ids.eq(1..=pprof.location.len() as u64),
        "location ids run from 1",
    )?;
    let function_ids = pprof.function.iter().map(|function| function.first);
    require(
        function_ids.eq(1..=pprof.function.len() as u64),
        "function ids run from 1",
    )?;
    for sample in &pprof.sample {
        require(
            sample.location_id.len() <= 1000,
            "a stack has at most 1000 frames",
        )?;
        require(
            sample.value.len() == pprof.sample_type.len(),
            "each type has a value",
        )?;
        require(
            sample.label.is_empty(),
            "no sample makes a series of its own",
        )?;
    }
    let has_hyphen = |column: &Pair| strings[column.first as usize].contains('-');
    require(
        !pprof.sample_type.iter().any(has_hyphen),
        "no type has a hyphen",
    )?;
    let age = SystemTime::now().duration_since(UNIX_EPOCH + Duration::from_nanos(pprof.time_nanos));
    require(
        age.is_ok_and(|age| age.as_secs() < 3600),
        "a profile is of the last hour",
    )
}

fn profiles_of(pprof: &Pprof, id: &str, labels: &BTreeMap<String, String>) -> Vec<StoredProfile> {
    let string = |position: u64| &*pprof.string_table[position as usize];
    let type_of = |pair: &Pair| format!("{}:{}", string(pair.first), string(pair.second));
    let name_of = |&location: &u64| {
        let function = pprof.location[location as usize - 1].line[0].first;
        string(pprof.function[function as usize - 1].second)
    };
    let profile_of = |(column, sample_type): (usize, &Pair)| {
        let stack_of = |sample: &Sample| {
            let names: Vec<_> = sample.location_id.iter().rev().map(name_of).collect();
            (names.join(";"), sample.value[column])
        };
        StoredProfile {
            id: id.to_owned(),
            labels: labels.clone(),
            kind: format!("{}:{}", type_of(sample_type), type_of(&pprof.period_type)),
            start: pprof.time_nanos,
            duration: pprof.duration_nanos,
            stacks: pprof.sample.iter().map(stack_of).collect(),
        }
    };
    pprof
        .sample_type
        .iter()
        .enumerate()
        .map(profile_of)
        .collect()
}
