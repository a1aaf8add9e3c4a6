//! Requests for OTLP profiles over HTTP, and the errors in their responses.
//!
//! A request is made from a pprof. Our pprofs' ids run from 1 in table order, so they are the
//! positions in OTLP's tables, whose first entries are empty.

mod messages;
mod sample_tables;

use std::iter::once;

use messages::{
    AnyValue, Dictionary, ExportRequest, ExportResponse, Function, InstrumentationScope, KeyValue,
    KeyValueAndUnit, Line, Location, Profile, Resource, ResourceProfiles, Sample, ScopeProfiles,
    Status, Value,
};
use prost::Message;
use sample_tables::SampleTables;
use uuid::Uuid;

use super::gzipped;
use super::parts::encode_parts;
use super::series::Series;
use crate::formats::pprof::{self, Pprof, SPAN_NAME_LABEL, mark_of};
use crate::model::FrameKind;
use crate::output::pprof::Column;
use crate::output::store::JvmLabels;

const FRAME_TYPE: &str = "profile.frame.type";
const FRAME_TYPES: [(&str, FrameKind); 3] = [
    ("jvm", FrameKind::Other),
    ("native", FrameKind::Native),
    ("kernel", FrameKind::Kernel),
];

/// A gzipped request body for each part of the series.
pub fn encode(series: Series) -> Vec<Vec<u8>> {
    let columns = match series.event.java {
        // This is what OpenTelemetry's own profiler sends for CPU time.
        None => vec![Column::weight("samples", "count")],
        Some(_) => Column::for_store(series.event.pprof, series.metric()),
    };
    let body_of = |mut part: Pprof| {
        // Pyroscope names a profile by this type, except for CPU time.
        if let Some(period_type) = part
            .period_type
            .as_mut()
            .filter(|_| series.event.java.is_some())
        {
            period_type.r#type = part.string_table.len() as u64;
            part.string_table.push(series.store_types().name.into());
        }
        gzipped(&request_of(part, &series.period.labels).encode_to_vec())
    };
    encode_parts(series, &columns, body_of)
}

fn request_of(mut part: Pprof, labels: &JvmLabels) -> ExportRequest {
    let (tables, samples) = SampleTables::of(&mut part, 1 + FRAME_TYPES.len());
    let scope_profiles = vec![ScopeProfiles {
        scope: InstrumentationScope {
            name: env!("CARGO_PKG_NAME").to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        },
        profiles: (0..part.sample_type.len())
            .map(|column| profile_of(&part, &samples, column))
            .collect(),
    }];
    ExportRequest {
        resource_profiles: vec![ResourceProfiles {
            resource: resource_of(labels),
            scope_profiles,
        }],
        dictionary: dictionary_of(part, tables),
    }
}

fn resource_of(labels: &JvmLabels) -> Resource {
    let attribute_of = |(key, text): (&str, &str)| {
        let value = match key {
            "process.pid" => Value::Int(labels.pid.0.into()),
            _ => Value::String(text.to_owned()),
        };
        KeyValue {
            key: key.to_owned(),
            value: AnyValue { value: Some(value) },
        }
    };
    Resource {
        attributes: labels.dotted().map(attribute_of).collect(),
    }
}

/// A profile of OTLP has only one type of value.
fn profile_of(part: &Pprof, without_values: &[Sample], column: usize) -> Profile {
    let samples = without_values
        .iter()
        .zip(&part.sample)
        .map(|(indices, sample)| Sample {
            values: vec![sample.value[column]],
            // Some stores drop a sample that has no time. That of a sum is its period's start.
            timestamps_unix_nano: vec![part.time_nanos],
            ..indices.clone()
        });
    Profile {
        sample_type: part.sample_type[column],
        samples: samples.collect(),
        time_unix_nano: part.time_nanos,
        duration_nano: part.duration_nanos,
        period_type: part.period_type,
        period: part.period,
        // The id lets a store recognise a retry.
        profile_id: Uuid::new_v4().into_bytes().into(),
    }
}

/// An attribute for each of `values`. The key joins `strings` unless it is there.
fn attributes_of<'a>(
    strings: &mut Vec<Vec<u8>>,
    key: &str,
    values: impl Iterator<Item = &'a str>,
) -> Vec<KeyValueAndUnit> {
    let attribute_of = |value: &str| {
        let known = strings.iter().position(|text| text == key.as_bytes());
        let position = known.unwrap_or_else(|| {
            strings.push(key.into());
            strings.len() - 1
        });
        KeyValueAndUnit {
            key_strindex: position as u64,
            value: Some(AnyValue {
                value: Some(Value::String(value.to_owned())),
            }),
        }
    };
    values.map(attribute_of).collect()
}

fn dictionary_of(mut part: Pprof, tables: SampleTables) -> Dictionary {
    let strings = &mut part.string_table;
    let frame_types = FRAME_TYPES.iter().map(|&(name, _)| name);
    let mut attributes = attributes_of(strings, FRAME_TYPE, frame_types);
    let span_names = tables.span_names.iter().map(String::as_str);
    attributes.extend(attributes_of(strings, SPAN_NAME_LABEL, span_names));
    // A mapping's name tells the kind of its frames.
    let attribute_of = |location: &pprof::Location| {
        let mark =
            &part.string_table[part.mapping[location.mapping_id as usize - 1].filename as usize];
        let position = FRAME_TYPES
            .iter()
            .position(|&(_, kind)| mark_of(kind).as_bytes() == mark);
        1 + position.unwrap_or(0) as u64
    };
    let line_of = |line: &pprof::Line| Line {
        function_index: line.function_id,
        line: line.line,
    };
    let locations = part.location.iter().map(|location| Location {
        lines: location.line.iter().map(line_of).collect(),
        attribute_indices: vec![attribute_of(location)],
    });
    let functions = part.function.iter().map(|function| Function {
        name_strindex: function.name,
        filename_strindex: function.filename,
    });
    Dictionary {
        mapping_table: vec![()],
        location_table: once(Location::default()).chain(locations).collect(),
        function_table: once(Function::default()).chain(functions).collect(),
        link_table: tables.link_table(),
        string_table: part.string_table,
        attribute_table: once(KeyValueAndUnit::default()).chain(attributes).collect(),
        stack_table: tables.into_stack_table(),
    }
}

/// A successful response can still say that profiles were rejected, and why.
pub fn rejection_in(body: &[u8]) -> Option<String> {
    let partial = ExportResponse::decode(body).ok()?.partial_success?;
    (partial.rejected_profiles > 0).then_some(partial.error_message)
}

/// The reason in the body of an error response, if that body is an OTLP status.
pub fn reason_in(body: &[u8]) -> Option<String> {
    let message = Status::decode(body).ok()?.message;
    (!message.is_empty()).then_some(message)
}
