//! Forms that no perf at hand can be made to write. Real recordings are covered end to end.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use perf_event_open_sys::bindings::{
    PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER, PERF_FORMAT_GROUP, PERF_FORMAT_ID,
    PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_RECORD_MISC_USER, PERF_RECORD_SAMPLE,
    PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_IP, PERF_SAMPLE_RAW, PERF_SAMPLE_READ, PERF_TYPE_SOFTWARE,
};

use super::features::HEADER_AUXTRACE;
use super::record::PERF_RECORD_FINISHED_ROUND;
use super::record::{
    HEADER_SIZE, PERF_RECORD_AUXTRACE, PERF_RECORD_COMPRESSED, PERF_RECORD_COMPRESSED2,
    PERF_RECORD_TIME_CONV, build_record,
};
use super::*;
use crate::base::{Address, Time};

const ATTR_SIZE: usize = 128;

// Offsets in the file's header.
const ATTR_SIZE_FIELD: usize = 16;
const ATTRS_SIZE_FIELD: usize = 32;
const DATA_SIZE_FIELD: usize = 48;

pub fn words(values: &[u64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

pub fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    build_record(&mut out, kind, PERF_RECORD_MISC_USER, &[body]).unwrap();
    out
}

/// One `cpu-clock` event with a period of 1000 ns.
pub fn events(sample_type: u32, read_format: u32) -> EventAttrs {
    let type_and_size = u64::from(PERF_TYPE_SOFTWARE) | (ATTR_SIZE as u64) << 32;
    let mut attr = words(&[
        type_and_size,
        0,
        1000,
        sample_type.into(),
        read_format.into(),
    ]);
    attr.resize(ATTR_SIZE, 0);
    EventAttrs::new(vec![EventAttr::new(&attr, &words(&[7]))]).unwrap()
}

pub fn file_with(events: &EventAttrs, data: &[u8], features: Features) -> Vec<u8> {
    let mut file = tempfile::tempfile().unwrap();
    let mut writer = PerfWriter::file(&file, events).unwrap();
    writer.write_bytes(data).unwrap();
    writer.finish(features).unwrap();
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

fn with_field(file: &[u8], offset: usize, value: u64) -> Vec<u8> {
    [&file[..offset], &value.to_le_bytes(), &file[offset + 8..]].concat()
}

fn open(bytes: &[u8]) -> Result<Recording> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    Recording::open(file)
}

/// Also decodes each sample.
fn records_of(file: &[u8]) -> Result<Vec<Vec<u8>>> {
    let recording = open(file)?;
    let mut all = Vec::new();
    recording.visit_records(|record| {
        if record.is_sample() {
            recording.sample(record)?;
        }
        all.push(record.bytes.to_vec());
        Ok(())
    })?;
    Ok(all)
}

fn parse_sample<'a>(events: &EventAttrs, bytes: &'a [u8]) -> SampleRecord<'a> {
    let record = PerfRecord::at_start_of(bytes).unwrap().unwrap();
    SampleRecord::parse(events, &record).unwrap()
}

#[test]
fn both_compressed_forms_may_split_a_record() {
    let sample = |number| record(PERF_RECORD_SAMPLE, &words(&[number, number * number]));
    let inner: Vec<_> = (0..20_000).map(sample).collect();
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.write_all(&inner.concat()).unwrap();
    encoder.flush().unwrap();

    let mut data = Vec::new();
    for (number, chunk) in encoder.get_ref().chunks(1001).enumerate() {
        if number % 2 == 0 {
            // The older form is not padded.
            let size = (HEADER_SIZE + chunk.len()) as u64;
            data.extend(words(&[u64::from(PERF_RECORD_COMPRESSED) | size << 48]));
            data.extend(chunk);
        } else {
            let body = [&words(&[chunk.len() as u64]), chunk].concat();
            data.extend(record(PERF_RECORD_COMPRESSED2, &body));
        }
    }
    let file = file_with(&events(PERF_SAMPLE_IP, 0), &data, Features::default());
    assert!(records_of(&file).unwrap() == inner);
}

#[test]
fn attachments_and_unknown_things_pass_through_and_the_index_follows() {
    let trace_record = record(PERF_RECORD_AUXTRACE, &words(&[600_000, 0, 0, 0, 0]));
    let trace = [trace_record.clone(), vec![9; 600_000]].concat();
    let unknown = record(200, b"unknown!");
    let data = [&trace[..], &unknown, &trace].concat();
    let features = Features([(HEADER_AUXTRACE, Vec::new()), (255, b"opaque".to_vec())].into());
    let input = open(&file_with(&events(PERF_SAMPLE_IP, 0), &data, features)).unwrap();

    let file = tempfile::tempfile().unwrap();
    let mut writer = PerfWriter::file(&file, &input.events).unwrap();
    writer
        .write_bytes(&record(PERF_RECORD_FINISHED_ROUND, b""))
        .unwrap();
    input
        .visit_records(|record| Ok(writer.copy(record)?))
        .unwrap();
    writer.finish(input.features.clone()).unwrap();

    let one_id = 8;
    let start = FILE_HEADER_SIZE + one_id + ATTR_SIZE as u64 + FileSection::STORED_SIZE;
    let first = start + HEADER_SIZE as u64;
    let mut copied = vec![0; data.len()];
    file.read_exact_at(&mut copied, first).unwrap();
    assert!(copied == data);

    let output = Recording::open(file).unwrap();
    assert_eq!(output.features.0[&255], b"opaque");
    let second = first + (trace.len() + unknown.len()) as u64;
    let size = trace_record.len() as u64;
    assert_eq!(
        output.features.0[&HEADER_AUXTRACE],
        words(&[2, first, size, second, size])
    );
}

#[test]
fn a_chain_is_found_behind_group_counts_and_can_be_replaced() {
    let events = events(
        PERF_SAMPLE_IP | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW,
        PERF_FORMAT_GROUP | PERF_FORMAT_ID | PERF_FORMAT_TOTAL_TIME_ENABLED,
    );
    let sample_with = |user_chain: &[u64]| {
        let ip_and_two_counters = [5, 2, 99, 1, 1, 2, 2];
        let length = 3 + user_chain.len() as u64;
        let chain_start = [length, PERF_CONTEXT_KERNEL, 10, PERF_CONTEXT_USER];
        let four_raw_bytes = [4 | 77 << 32];
        let body = [
            &ip_and_two_counters[..],
            &chain_start,
            user_chain,
            &four_raw_bytes,
        ];
        record(PERF_RECORD_SAMPLE, &words(&body.concat()))
    };
    let bytes = sample_with(&[20, 21]);
    let sample = parse_sample(&events, &bytes);
    assert_eq!(sample.kernel_chain(), words(&[10]));
    assert_eq!(sample.user_chain(), words(&[20, 21]));

    let mut out = Vec::new();
    sample.rewrite(&[Address(30)], true, &mut out);
    assert_eq!(out, sample_with(&[30]));
    sample.rewrite(&[Address(30); 10_000], true, &mut out);
    assert!(parse_sample(&events, &out).user_chain().len() > 8 * 8000);
}

#[test]
fn damage_gives_an_error_with_an_offset() {
    let events = events(PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN, 0);
    let features = Features([(3, vec![1; 9])].into());
    let good = file_with(
        &events,
        &record(PERF_RECORD_SAMPLE, &words(&[1, 0])),
        features,
    );

    let mut damaged: Vec<_> = (1..good.len()).map(|end| good[..end].to_vec()).collect();
    for offset in [ATTR_SIZE_FIELD, ATTRS_SIZE_FIELD, DATA_SIZE_FIELD] {
        damaged.push(with_field(&good, offset, u64::MAX));
    }
    let without_a_size = vec![0; HEADER_SIZE];
    let endless_chain = record(PERF_RECORD_SAMPLE, &words(&[1, 1 << 60]));
    let endless_attachment = record(PERF_RECORD_AUXTRACE, &words(&[1 << 60]));
    for data in [without_a_size, endless_chain, endless_attachment] {
        damaged.push(file_with(&events, &data, Features::default()));
    }
    for file in damaged {
        let error = records_of(&file).unwrap_err();
        assert!(format!("{error:#}").contains("offset"), "{error:#}");
    }
}

#[test]
fn what_is_beyond_the_limits_is_refused_unread() {
    let data = record(PERF_RECORD_FINISHED_ROUND, b"");
    let good = file_with(&events(PERF_SAMPLE_IP, 0), &data, Features::default());
    let refusal = |offset, value| {
        let file: File = tempfile::tempfile().unwrap();
        file.set_len(1 << 40).unwrap();
        file.write_all_at(&with_field(&good, offset, value), 0)
            .unwrap();
        Recording::open(file).err().unwrap().to_string()
    };
    assert!(refusal(0, u64::from_be_bytes(*MAGIC)).contains("big-endian"));
    assert!(refusal(ATTR_SIZE_FIELD, 4097).contains("the size of an event, 4097"));
    assert!(refusal(ATTRS_SIZE_FIELD, 1 << 39).contains("larger than 268435456 bytes"));
}

#[test]
fn counter_values_become_perf_times() {
    let bytes = record(PERF_RECORD_TIME_CONV, &words(&[1, 3, 1000]));
    let record = PerfRecord::at_start_of(&bytes).unwrap().unwrap();
    let Some(Sideband::TimeConv(conversion)) = Sideband::parse(&record) else {
        panic!("no conversion")
    };
    assert_eq!(conversion.convert(101), Time(1151));
}
