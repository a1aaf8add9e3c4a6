use super::*;
use crate::analysis::import::jfr::native_memory::Unfreed;
use crate::formats::jfr::vocabulary::{FREE, MALLOC};

const SECOND: u64 = 1_000_000_000;

/// Its ticks, its address and its size, which is 0 for a free.
type Call = (u64, u64, u64);

/// A chunk of async-profiler's that starts at `second`, and lasts a second.
fn chunk(second: u64, interval: Option<u64>, calls: &[Call]) -> Vec<u8> {
    let mut declarations = crate::formats::jfr::written_types::all();
    declarations.retain(|declared| !declared.name.starts_with("jitprof."));
    let schema = Schema::new(declarations);
    let mut chunk = ChunkWriter::new(&schema);
    if let Some(interval) = interval {
        chunk.add_event(schema.id_of(ACTIVE_SETTING), |fields| {
            fields.numbers(&[0, schema.id_of(MALLOC).0]);
            fields.text("nativemem");
            fields.text(&interval.to_string());
        });
    }
    let start = second * SECOND;
    for &(ticks, address, size) in calls {
        let fields = [start + ticks, 1, 1, address, size];
        let (kind, count) = if size == 0 { (FREE, 4) } else { (MALLOC, 5) };
        chunk.add_event(schema.id_of(kind), |out| out.numbers(&fields[..count]));
    }
    let mut bytes = Vec::new();
    let write_pools = |out: &mut Encoder| write_pools_of_async_profiler(&schema, out);
    let span = Time(start)..Time(start + SECOND);
    chunk.finish(span, write_pools, &mut bytes).unwrap();
    // The ticks of a JVM go on from chunk to chunk, where ours start at 0.
    let start_ticks = 48..56;
    bytes[start_ticks].copy_from_slice(&start.to_be_bytes());
    bytes
}

/// The amount of each event, and the warnings.
fn amounts(bytes: &[u8]) -> (Vec<Amount>, String) {
    let mut warnings = Warnings::default();
    let profile = read(bytes, Style::Java, &mut warnings).unwrap();
    let mut amounts = vec![Amount::default(); profile.metrics.len()];
    for bin in &profile.bins {
        amounts[usize::from(bin.key.metric)] += bin.amount;
    }
    let warnings = warnings.iter().chain(profile.warnings.iter());
    (amounts, Vec::from_iter(warnings).join("\n"))
}

fn weights(chunks: &[Vec<u8>]) -> (Vec<u64>, String) {
    let (amounts, warnings) = amounts(&chunks.concat());
    let weights = amounts.iter().map(|amount| amount.weight);
    (weights.collect(), warnings)
}

#[test]
fn a_block_is_in_use_if_the_last_call_at_its_address_allocates() {
    let out_of_order = [(30, 1, 1), (20, 1, 0), (10, 1, 2), (9, 2, 0), (8, 2, 4)];
    let realloc_in_one_tick = [(1, 3, 8), (2, 3, 0), (2, 3, 16)];
    let freed_in_one_tick = [(5, 4, 32), (5, 4, 0)];
    let freed_in_the_next_chunk = [(7, 5, 64)];
    let first = [
        &out_of_order[..],
        &realloc_in_one_tick,
        &freed_in_one_tick,
        &freed_in_the_next_chunk,
    ];
    let chunks = [
        chunk(0, Some(0), &first.concat()),
        chunk(1, None, &[(0, 5, 0), (1, 77, 0)]),
        chunk(2, None, &[(0, 6, 128)]),
    ];
    assert_eq!(weights(&chunks), (vec![255, 1 + 16 + 128], String::new()));
}

#[test]
fn a_block_below_the_interval_stands_for_the_interval() {
    let calls = [(1, 1, 10), (2, 2, 5000), (3, 3, 500), (4, 3, 0)];
    let (amounts, _) = amounts(&chunk(0, Some(1000), &calls));
    let found = [0, 1].map(|metric| (amounts[metric].weight, amounts[metric].count()));
    assert_eq!(found, [(7000, 103), (6000, 101)]);

    let (weights, warnings) = weights(&[chunk(0, None, &calls)]);
    assert_eq!(weights, [5510, 5010]);
    assert!(warnings.contains("does not state the interval"));
}

#[test]
fn a_recording_without_frees_tells_of_no_leak() {
    let without = chunk(0, Some(0), &[(1, 1, 1)]);
    assert_eq!(weights(std::slice::from_ref(&without)).0, [1]);
    let later = chunk(5, Some(0), &[(1, 2, 2), (2, 3, 4), (3, 3, 0)]);
    assert_eq!(weights(&[without, later]).0, [7, 2]);
}

#[test]
fn a_gap_in_which_frees_are_lost_is_told() {
    let calls = [(1, 1, 1), (2, 2, 2), (3, 9, 0)];
    let chunks = [chunk(0, Some(0), &calls), chunk(2, None, &[(1, 2, 0)])];
    let (weights, warnings) = weights(&chunks);
    assert_eq!(weights, [3, 1]);
    assert!(warnings.contains("has a gap"), "{warnings}");
}

#[test]
fn past_the_limit_of_blocks_their_weights_stay_true() {
    let mut calls = vec![(0, 1, 1 << 30)];
    for block in 1..=40_000 {
        calls.push((2 * block, 16 * block, 100));
        calls.extend((block % 2 == 0).then_some((2 * block + 1, 16 * block, 0)));
    }
    let bytes = chunk(0, Some(0), &calls);
    let mut warnings = Warnings::default();
    let recording = FlightRecording::open(&bytes, Budget::for_input(0), &mut warnings).unwrap();
    let unfreed = Unfreed::within(4000, &recording.chunks, &mut warnings);
    assert!(unfreed.events.len() <= 4000);
    let small_bytes = (unfreed.events.len() as u64 - 1) * unfreed.interval;
    assert!(small_bytes.abs_diff(2_000_000) < 200_000, "{small_bytes}");
    assert_eq!(warnings.iter().count(), 1);

    let mut first = None;
    let chunk = &recording.chunks[0].chunk;
    let malloc = chunk.types().unwrap().named(MALLOC).unwrap().id;
    let visited = chunk.visit_events(|event| {
        first = first.or((event.kind == malloc).then(|| event.id()));
        Some(())
    });
    visited.unwrap();
    assert!(unfreed.events.contains(&first.unwrap()), "the large block");
}

/// Other tools know only `profiler.Malloc` and `profiler.Free`, as does our reader of their files.
#[test]
fn our_file_has_the_same_blocks_for_other_tools() {
    let calls = [
        (1, 1, 1),
        (1, 2, 2),
        (5, 3, 4),
        (6, 2, 0),
        (7, 3, 0),
        (8, 4, 8),
    ];
    let profile = read(
        &chunk(0, Some(0), &calls),
        Style::Java,
        &mut Warnings::default(),
    );
    let mut bytes = written(&profile.unwrap());
    assert_eq!(weights(std::slice::from_ref(&bytes)).0, [15, 9]);

    let prefix = b"jitprof.";
    while let Some(position) = bytes.windows(prefix.len()).position(|text| text == prefix) {
        bytes[position] = b'J';
    }
    assert_eq!(weights(&[bytes]).0, [15, 9]);
}
