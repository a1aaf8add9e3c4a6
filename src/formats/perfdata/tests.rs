//! Forms that no perf at hand can be made to write. Real recordings are covered end to end.

use std::io::{Read, Seek, Write};

use super::event::field;
use super::*;

fn words(values: &[u64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    build_record(&mut out, kind, CPU_MODE_USER, &[body]).unwrap();
    out
}

fn events(sample_type: u64, read_format: u64) -> Events {
    let mut attr = words(&[1 | 128 << 32, 0, 1000, sample_type, read_format, 1 << 18]);
    attr.resize(128, 0);
    Events::new(vec![Event::new(&attr, &words(&[7]))]).unwrap()
}

fn file_with(events: &Events, data: &[u8], features: Features) -> Vec<u8> {
    let mut file = tempfile::tempfile().unwrap();
    let mut writer = Writer::file(&file, events).unwrap();
    writer.bytes(data).unwrap();
    writer.finish(features).unwrap();
    let mut bytes = Vec::new();
    file.rewind()
        .and_then(|()| file.read_to_end(&mut bytes))
        .unwrap();
    bytes
}

fn open(bytes: &[u8]) -> anyhow::Result<Recording> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    Recording::open(file)
}

fn records(recording: &Recording) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut all = Vec::new();
    recording.for_each(|record| {
        recording
            .sample(&record)
            .map(|_| all.push(record.bytes.to_vec()))
    })?;
    Ok(all)
}

#[test]
fn both_compressed_forms_may_split_a_record() {
    let inner: Vec<_> = (0..20_000)
        .map(|n| record(kind::SAMPLE, &words(&[n, n * n])))
        .collect();
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder
        .write_all(&inner.concat())
        .and_then(|()| encoder.flush())
        .unwrap();
    let mut data = Vec::new();
    for (n, chunk) in encoder.get_ref().chunks(1001).enumerate() {
        match n % 2 {
            0 => data.extend(
                [
                    &words(&[u64::from(kind::COMPRESSED) | (chunk.len() as u64 + 8) << 48]),
                    chunk,
                ]
                .concat(),
            ),
            _ => data.extend(record(
                kind::COMPRESSED2,
                &[&words(&[chunk.len() as u64]), chunk].concat(),
            )),
        }
    }
    assert!(
        records(
            &open(&file_with(
                &events(field::IP, 0),
                &data,
                Features::default()
            ))
            .unwrap()
        )
        .unwrap()
            == inner
    );
}

#[test]
fn payloads_and_unknown_things_pass_through_and_the_index_follows() {
    let trace = [
        record(kind::AUXTRACE, &words(&[600_000, 0, 0, 0, 0])),
        vec![9; 600_000],
    ]
    .concat();
    let data = [trace.clone(), record(200, b"unknown!"), trace].concat();
    let features = Features([(features::AUXTRACE, Vec::new()), (255, b"opaque".to_vec())].into());
    let input = open(&file_with(&events(field::IP, 0), &data, features)).unwrap();

    let file = tempfile::tempfile().unwrap();
    let mut writer = Writer::file(&file, &input.events).unwrap();
    writer.bytes(&record(68, b"")).unwrap();
    input.for_each(|record| Ok(writer.copy(&record)?)).unwrap();
    writer.finish(input.features.clone()).unwrap();

    let output = Recording::open(file.try_clone().unwrap()).unwrap();
    let start = 104 + 8 + 144 + 8;
    let mut copied = vec![0; data.len()];
    std::os::unix::fs::FileExt::read_exact_at(&file, &mut copied, start).unwrap();
    assert!(copied == data);
    assert_eq!(output.features.0[&255], b"opaque");
    assert_eq!(
        output.features.0[&features::AUXTRACE],
        words(&[2, start, 48, start + 600_064, 48])
    );
}

#[test]
fn a_chain_is_found_behind_group_counts_and_can_be_replaced() {
    let events = events(
        field::IP | field::READ | field::CALLCHAIN | field::RAW,
        0b1101,
    );
    let (kernel, user) = (-128i64 as u64, -512i64 as u64);
    let sample_with = |chain: &[u64]| {
        record(
            kind::SAMPLE,
            &words(&[&[5, 2, 99, 1, 1, 2, 2], chain, &[4 | 77 << 32]].concat()),
        )
    };
    let bytes = sample_with(&[5, kernel, 10, user, 20, 21]);
    let sample = Sample::parse(&events, &Record::frame(&bytes).unwrap().unwrap()).unwrap();
    assert!(sample.kernel_chain.iter().eq([10]) && sample.user_chain.iter().eq([20, 21]));

    let mut out = Vec::new();
    sample.rewrite(&[30], true, &mut out);
    assert_eq!(out, sample_with(&[4, kernel, 10, user, 30]));
    sample.rewrite(&[30; 10_000], true, &mut out);
    assert!(
        Sample::parse(&events, &Record::frame(&out).unwrap().unwrap())
            .unwrap()
            .user_chain
            .len()
            > 8000
    );
}

#[test]
fn damage_gives_an_error_with_an_offset() {
    let events = events(field::IP | field::CALLCHAIN, 0);
    let good = file_with(
        &events,
        &record(kind::SAMPLE, &words(&[1, 0])),
        Features([(3, vec![1; 9])].into()),
    );
    let mut damaged: Vec<_> = (1..good.len()).map(|end| good[..end].to_vec()).collect();
    damaged.extend([16, 32, 48].map(|at| [&good[..at], &[0xff; 8], &good[at + 8..]].concat()));
    damaged.extend(
        [
            vec![0; 8],
            record(kind::SAMPLE, &words(&[1, 1 << 60])),
            record(kind::AUXTRACE, &words(&[1 << 60])),
        ]
        .map(|data| file_with(&events, &data, Features::default())),
    );
    for bytes in damaged {
        let error = open(&bytes)
            .and_then(|recording| records(&recording))
            .unwrap_err();
        assert!(format!("{error:#}").contains("offset"), "{error:#}");
    }
}

#[test]
fn what_is_beyond_the_limits_is_refused_unread() {
    let good = file_with(&events(field::IP, 0), &record(68, b""), Features::default());
    let refusal = |at: usize, value: u64| {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 40).unwrap();
        let bytes = [&good[..at], &value.to_le_bytes(), &good[at + 8..]].concat();
        std::os::unix::fs::FileExt::write_all_at(&file, &bytes, 0).unwrap();
        Recording::open(file).err().unwrap().to_string()
    };
    assert!(refusal(0, u64::from_be_bytes(*MAGIC)).contains("big-endian"));
    assert!(refusal(16, 4097).contains("the size of an event, 4097"));
    assert!(refusal(32, 1 << 39).contains("larger than 268435456 bytes"));
}

#[test]
fn counter_values_become_perf_times() {
    let bytes = record(kind::TIME_CONV, &words(&[1, 3, 1000]));
    let Some(Sideband::Clock(clock)) = Sideband::parse(&Record::frame(&bytes).unwrap().unwrap())
    else {
        panic!("no clock")
    };
    assert_eq!(clock.convert(101), 1151);
}
