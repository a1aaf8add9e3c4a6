//! pprof's `profile.proto`. Only the fields that we fill are declared.

use std::io::{self, Write};

use prost::Message;

use crate::stacks::Profile;

#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration_nanoseconds: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut strings = vec![String::new()];
    let mut string = |text: &str| {
        strings.extend((!text.is_empty()).then(|| text.to_owned()));
        if text.is_empty() {
            0
        } else {
            strings.len() as u64 - 1
        }
    };
    let mut sample_types = vec![ValueType {
        name: string("samples"),
        unit: string("count"),
    }];
    sample_types.extend(profile.is_weighted.then(|| ValueType {
        name: string(&profile.event),
        unit: string("count"),
    }));
    let (key, threads) = (
        string("thread"),
        profile
            .threads
            .iter()
            .map(|thread| string(&thread.name))
            .collect::<Vec<_>>(),
    );
    let functions = (1..)
        .zip(&profile.functions)
        .map(|(id, function)| Function {
            id,
            name: string(&function.name),
            file: string(&function.file),
        })
        .collect();
    let comments = profile.notes.iter().map(|note| string(note)).collect();
    let locations = (1..)
        .zip(&profile.frames)
        .map(|(id, frame)| Location {
            id,
            lines: vec![Line {
                function: u64::from(frame.function) + 1,
                line: frame.line.into(),
            }],
        })
        .collect();
    let head = Document {
        sample_types,
        samples: Vec::new(),
        locations,
        functions,
        strings,
        duration_nanoseconds: profile.duration,
        comments,
    };
    out.write_all(&head.encode_to_vec())?;

    // Messages written one after another merge into one, so the samples need not be held.
    for bin in &profile.bins {
        let sample = Sample {
            locations: profile
                .stacks
                .ancestry(bin.node)
                .map(|frame| u64::from(frame) + 1)
                .collect(),
            values: [bin.count]
                .into_iter()
                .chain(profile.is_weighted.then_some(bin.weight))
                .collect(),
            labels: vec![Label {
                key,
                text: threads[bin.thread as usize],
            }],
        };
        out.write_all(
            &Document {
                samples: vec![sample],
                ..Document::default()
            }
            .encode_to_vec(),
        )?;
    }
    Ok(())
}
