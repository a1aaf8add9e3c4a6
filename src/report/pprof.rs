//! pprof's `profile.proto`. Only the fields that we fill are declared, under the names that they
//! have there.

use std::io::{self, Write};

use prost::Message;

use super::view::View;
use crate::base::table::Table;
use crate::java::metric::JavaMetric;
use crate::profile::{Amount, ThreadNumber};

#[derive(Message)]
struct ProtoProfile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ProtoValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<ProtoSample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<ProtoLocation>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<ProtoFunction>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(uint64, repeated, tag = "13")]
    comment: Vec<u64>,
}

#[derive(Message)]
struct ProtoValueType {
    #[prost(uint64, tag = "1")]
    r#type: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct ProtoSample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<ProtoLabel>,
}

#[derive(Clone, Message)]
struct ProtoLabel {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    str: u64,
}

#[derive(Message)]
struct ProtoLocation {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<ProtoLine>,
}

#[derive(Message)]
struct ProtoLine {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct ProtoFunction {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

/// pprof's ids start at 1.
fn proto_id(id: impl Into<usize>) -> u64 {
    id.into() as u64 + 1
}

impl ProtoProfile {
    /// Returns the position by which the other messages refer to `text`.
    fn add_string(&mut self, text: &str) -> u64 {
        if text.is_empty() {
            return 0;
        }
        self.string_table.push(text.to_owned());
        self.string_table.len() as u64 - 1
    }

    fn add_sample_type(&mut self, name: &str, unit: &str) {
        let value_type = ProtoValueType {
            r#type: self.add_string(name),
            unit: self.add_string(unit),
        };
        self.sample_type.push(value_type);
    }

    fn add_frames(&mut self, view: &View) {
        for (id, function) in view.functions.iter_enumerated() {
            let name = self.add_string(&function.name);
            let filename = self.add_string(&function.file);
            self.function.push(ProtoFunction {
                id: proto_id(id),
                name,
                filename,
            });
        }
        for (id, frame) in view.frames.iter_enumerated() {
            let line = ProtoLine {
                function_id: proto_id(frame.function),
                line: frame.line.into(),
            };
            self.location.push(ProtoLocation {
                id: proto_id(id),
                line: vec![line],
            });
        }
    }
}

/// One of the values that each sample has.
struct Column<'a> {
    name: &'a str,
    unit: &'static str,
    value: fn(Amount) -> u64,
}

/// pprof shows the last unless it is told otherwise. The names are those that it has for Go.
fn columns_of(view: &View) -> Vec<Column<'_>> {
    let samples = Column {
        name: "samples",
        unit: "count",
        value: |amount| amount.samples,
    };
    let count = |name| Column {
        name,
        unit: "count",
        value: Amount::count,
    };
    let weight = |name, unit| Column {
        name,
        unit,
        value: |amount| amount.weight,
    };

    let Some(metric) = view.weighted_metric() else {
        return vec![samples];
    };
    match metric.java {
        None => vec![samples, weight(&metric.name, "count")],
        Some(JavaMetric::Wall) => vec![samples, weight("wall", "microseconds")],
        Some(JavaMetric::Alloc) => vec![count("alloc_objects"), weight("alloc_space", "bytes")],
        Some(JavaMetric::Live) => vec![count("inuse_objects"), weight("inuse_space", "bytes")],
        Some(JavaMetric::Lock) => vec![count("contentions"), weight("delay", "microseconds")],
    }
}

pub fn write(view: &View, out: &mut dyn Write) -> io::Result<()> {
    let mut head = ProtoProfile {
        string_table: vec![String::new()],
        duration_nanos: view.duration().as_nanos() as u64,
        ..ProtoProfile::default()
    };
    let columns = columns_of(view);
    for column in &columns {
        head.add_sample_type(column.name, column.unit);
    }

    let key = head.add_string("thread");
    let mut thread_labels: Table<ThreadNumber, ProtoLabel> = Table::new();
    for thread in &view.threads {
        thread_labels.push(ProtoLabel {
            key,
            str: head.add_string(&thread.name),
        });
    }
    head.add_frames(view);
    for warning in view.warnings.iter() {
        let comment = head.add_string(warning);
        head.comment.push(comment);
    }
    out.write_all(&head.encode_to_vec())?;

    // Messages written one after another merge into one, so the samples need not be held.
    for bin in &view.bins {
        let frames = view
            .stacks
            .ancestry(bin.stack)
            .map(|node| view.stacks.nodes()[node].item);
        let sample = ProtoSample {
            location_id: frames.map(proto_id).collect(),
            value: columns
                .iter()
                .map(|column| (column.value)(bin.amount))
                .collect(),
            label: vec![thread_labels[bin.thread].clone()],
        };
        let part = ProtoProfile {
            sample: vec![sample],
            ..ProtoProfile::default()
        };
        out.write_all(&part.encode_to_vec())?;
    }
    Ok(())
}
