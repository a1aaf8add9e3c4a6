//! Recordings of newer perfs and other processors, and the dumps of other runtimes.

mod made_up;

use made_up::{
    CODE, CONTEXT_USER, CONTEXT_USER_DEFERRED, CPU_CLOCK, Dump, Event, FIELD_RAW, MISC_USER, PID,
    RECORD_CALLCHAIN_DEFERRED, RECORD_LOST_SAMPLES, RECORD_SAMPLE, Recording, SECOND, START,
    Sample, dump_name, pair, record, words,
};

use crate::args;
use crate::support::jdks::Jdk;
use crate::support::jitprof;
use crate::support::output::Output;
use crate::support::perf::RECORD;
use crate::support::programs::hot_with_agent;
use crate::support::sandbox::Sandbox;

const HOT: u64 = CODE;
const COLD: u64 = CODE + 0x100;
const CALLER: u64 = CODE + 0x200;
/// The function `old` is here at first, and `new` from two seconds on.
const REUSED: u64 = CODE + 0x300;

/// `clock` turns a true time into the one that the dump states.
fn write_dump(sandbox: &Sandbox, clock: impl Fn(u64) -> u64, claims_cycles: bool) {
    Dump::new(clock(START), claims_cycles)
        .load("hot", HOT, clock(START))
        .load("cold", COLD, clock(START))
        .load("caller", CALLER, clock(START))
        .load("old", REUSED, clock(START))
        .load("new", REUSED, clock(START + 2 * SECOND))
        .write(sandbox);
}

fn sandbox_with_dump() -> Sandbox {
    let sandbox = Sandbox::new();
    write_dump(&sandbox, |time| time, false);
    sandbox
}

fn report(sandbox: &Sandbox, flags: &str) -> Output {
    sandbox.run(args![jitprof(), "report --format collapsed", flags])
}

#[track_caller]
fn assert_stacks(output: &Output, expected: &[&str]) {
    let mut lines: Vec<_> = output.stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, expected, "{}", output.stderr);
}

fn cycles(name: &'static str, pmu_type: u64) -> Event {
    Event {
        name,
        kind: 0,
        config: pmu_type << 32,
        ..CPU_CLOCK
    }
}

/// The first event has a sample in `cold` that weighs 15, and the second one in `hot` of 2000.
fn write_two_events(sandbox: &Sandbox, events: [Event; 2]) {
    let mut recording = Recording::new(sandbox, &events);
    recording.sample(Sample {
        period: 15,
        ..Sample::at(COLD, START)
    });
    recording.sample(Sample {
        event: 1,
        period: 2000,
        ..Sample::at(HOT, START + SECOND)
    });
    recording.write(sandbox);
}

#[test]
fn the_cores_of_a_hybrid_processor_are_one_event() {
    let sandbox = sandbox_with_dump();
    for [small, large] in [["", ""], ["cpu_atom/cycles/P", "cpu_core/cycles/P"]] {
        write_two_events(&sandbox, [cycles(small, 10), cycles(large, 4)]);
        for flags in ["", "--event cycles"] {
            let output = report(&sandbox, flags);
            assert_stacks(&output, &["cold 15", "hot 2000"]);
            output.assert_no_warnings();
        }
    }
    for name in ["cpu_core/cycles/P", "cpu_core/cycles/", "cpu_core"] {
        assert_stacks(&report(&sandbox, &format!("--event {name}")), &["hot 2000"]);
    }
}

#[test]
fn events_of_the_same_cores_stay_apart() {
    let sandbox = sandbox_with_dump();
    write_two_events(&sandbox, [cycles("cpu/cycles/P", 0); 2]);
    assert_stacks(&report(&sandbox, "--event cycles"), &["cold 15"]);
}

#[test]
fn a_deferred_chain_joins_the_samples_of_its_thread_and_cookie() {
    let sandbox = sandbox_with_dump();
    let mut recording = Recording::new(&sandbox, &[CPU_CLOCK]);
    let cookie = 7;
    let chain = [CONTEXT_USER_DEFERRED, cookie];
    let mut add_chain = |tid, entries: &[u64]| {
        let body = [words(&[cookie, entries.len() as u64]), words(entries)].concat();
        recording.add(
            RECORD_CALLCHAIN_DEFERRED,
            MISC_USER,
            &body,
            tid,
            START + SECOND,
        );
    };
    // A processor's buffer can be written before that which has the sample.
    add_chain(PID, &[HOT, CALLER + 5]);
    add_chain(PID + 1, &[CONTEXT_USER, COLD, CALLER + 5]);
    for (tid, ip) in [(PID, HOT), (PID, HOT), (PID + 1, COLD), (PID + 2, REUSED)] {
        recording.sample(Sample {
            tid,
            chain: &chain,
            ..Sample::at(ip, START)
        });
    }
    recording.write(&sandbox);

    let output = report(&sandbox, "");
    let expected = [
        "[unknown caller];caller;cold 1",
        "[unknown caller];caller;hot 2",
        "[unknown caller];old 1",
    ];
    assert_stacks(&output, &expected);
    output.says(0, &["1 of 4 stacks (25.0%) lack their user-space callers"]);

    // Only the deferred chains lead to `caller`.
    sandbox.inject("");
    let stacks = sandbox.stacks("-i ours.data");
    assert_eq!(stacks.count_with("caller;hot"), 2);
}

/// Moves the user chain of each sample into a record of its own, as `--call-graph fp,defer` does.
fn defer_chains(piped: &[u8]) -> Vec<u8> {
    let (header, mut rest) = piped.split_at(16);
    let mut deferred = header.to_vec();
    let mut cookie = 0;
    while let Some(&[kind, _, _, _, misc, _, size_low, size_high]) = rest.first_chunk() {
        let (whole, after) = rest.split_at(u16::from_le_bytes([size_low, size_high]).into());
        rest = after;
        let body: Vec<_> = whole[8..]
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
            .collect();
        if u32::from(kind) == RECORD_SAMPLE
            && let [ip, task, time, id, period, _length, ref chain @ ..] = body[..]
            && let Some(position) = chain.iter().position(|&entry| entry == CONTEXT_USER)
        {
            cookie += 1;
            let first = [&chain[..position], &[CONTEXT_USER_DEFERRED, cookie]].concat();
            let sample = [
                &[ip, task, time, id, period, first.len() as u64],
                &first[..],
            ]
            .concat();
            deferred.extend(record(RECORD_SAMPLE, misc.into(), &words(&sample)));
            let user = &chain[position + 1..];
            let later = [&[cookie, user.len() as u64], user, &[task, time + 1, id]].concat();
            deferred.extend(record(RECORD_CALLCHAIN_DEFERRED, MISC_USER, &words(&later)));
        } else {
            deferred.extend(whole);
        }
    }
    deferred
}

fn count_cookies(recording: &[u8]) -> usize {
    let marker = CONTEXT_USER_DEFERRED.to_le_bytes();
    recording.windows(8).filter(|&word| word == marker).count()
}

#[test]
fn deferring_the_chains_of_a_jvm_changes_no_report_and_no_inject() {
    let sandbox = Sandbox::new();
    let to_file = args!["sh -c", "\"$@\" > plain.data".to_owned(), "-"];
    sandbox.run(args![
        to_file,
        "perf",
        RECORD,
        "-g -o - --",
        hot_with_agent(Jdk::usual())
    ]);
    let deferred = defer_chains(&sandbox.read_bytes("plain.data"));
    sandbox.write("deferred.data", &deferred);
    assert!(count_cookies(&deferred) > 100);
    // A chain that ends at the kernel's limit is marked as cut only if it was not deferred.
    let java_stacks = |input| report(&sandbox, &format!("-I demo.Hot.outer -i {input}")).stdout;
    assert_eq!(java_stacks("deferred.data"), java_stacks("plain.data"));

    let injected = |flags, input| {
        sandbox.run(args![jitprof(), "inject -o ours.data -i", input, flags]);
        java_stacks("ours.data")
    };
    let [plain, inlined] = ["", "--inline"].map(|flags| {
        let expected = injected(flags, "plain.data");
        assert_eq!(injected(flags, "deferred.data"), expected);
        assert_eq!(
            count_cookies(&sandbox.read_bytes("ours.data")),
            count_cookies(&deferred)
        );
        assert!(expected.contains("demo.Hot.spin"));
        sandbox.read_bytes("ours.data").len()
    });
    assert!(
        plain < inlined,
        "the deferred chains get their inlined frames"
    );
}

fn off_cpu(more_fields: u64) -> Event {
    const BPF_OUTPUT: u64 = 10;

    Event {
        name: "offcpu-time",
        config: BPF_OUTPUT,
        has_frequency: false,
        more_fields,
        ..CPU_CLOCK
    }
}

#[test]
fn off_cpu_sums_have_weights_and_no_place_in_time() {
    const MADE_UP_TIME: u64 = u64::MAX << 32;

    let sandbox = sandbox_with_dump();
    // A newer perf puts the fields in the raw data.
    for more_fields in [0, FIELD_RAW] {
        let mut recording = Recording::new(&sandbox, &[CPU_CLOCK, off_cpu(more_fields)]);
        recording.sample(Sample::at(HOT, START));
        recording.sample(Sample::at(HOT, START + 3 * SECOND));
        for (ip, period) in [(COLD, SECOND), (REUSED, 5000)] {
            let chain = [CONTEXT_USER, ip];
            let cgroup = 0;
            let raw = [pair(PID, PID), period, 2, CONTEXT_USER, ip, cgroup];
            let sample = match more_fields {
                FIELD_RAW => Sample {
                    raw: &raw,
                    ..Sample::at(0, MADE_UP_TIME)
                },
                _ => Sample {
                    period,
                    chain: &chain,
                    ..Sample::at(ip, MADE_UP_TIME)
                },
            };
            recording.sample(Sample { event: 1, ..sample });
        }
        recording.write(&sandbox);

        let text = sandbox.run(args![jitprof(), "report"]).stdout;
        assert!(text.contains("over 3.00 s"), "{text}");
        let output = report(&sandbox, "--event offcpu-time");
        assert_stacks(
            &output,
            &[
                "[unknown caller];[unknown code] 5",
                "[unknown caller];cold 1000000",
            ],
        );
        output.says(0, &["over the whole recording", "at reused addresses"]);
    }
}

#[test]
fn a_long_wait_has_its_thread_and_a_mark_where_perf_has_cut_it() {
    const FRAMES_OF_A_WAIT: usize = 32;

    let sandbox = sandbox_with_dump();
    let mut recording = Recording::new(&sandbox, &[off_cpu(FIELD_RAW)]);
    let chain = [&[CONTEXT_USER][..], &[HOT + 5; FRAMES_OF_A_WAIT]].concat();
    // Most releases of perf swap the two ids in such a sample.
    for ids in [pair(PID, PID + 1), pair(PID + 1, PID)] {
        let cgroup = 0;
        let raw = [&[ids, SECOND, chain.len() as u64][..], &chain, &[cgroup]].concat();
        recording.sample(Sample {
            raw: &raw,
            ..Sample::at(0, START + SECOND)
        });
    }
    recording.write(&sandbox);

    let output = report(&sandbox, "");
    let expected = format!("[truncated]{} 2000000", ";hot".repeat(FRAMES_OF_A_WAIT));
    assert_stacks(&output, &[&expected]);
    output.assert_one_warning("-e wall");
}

#[test]
fn the_schedulers_statistics_weigh_their_time() {
    let sandbox = sandbox_with_dump();
    let tracepoint = Event {
        name: "sched:sched_stat_runtime",
        kind: 2,
        has_frequency: false,
        ..CPU_CLOCK
    };
    write_two_events(&sandbox, [CPU_CLOCK, tracepoint]);
    assert_stacks(
        &report(&sandbox, "--event sched:sched_stat_runtime"),
        &["hot 2000"],
    );
}

#[test]
fn samples_that_a_filter_left_out_are_not_lost() {
    const MISC_LOST_SAMPLES_BPF: u16 = 1 << 15;

    let sandbox = sandbox_with_dump();
    let mut recording = Recording::new(&sandbox, &[CPU_CLOCK]);
    recording.sample(Sample::at(HOT, START));
    recording.add(
        RECORD_LOST_SAMPLES,
        MISC_LOST_SAMPLES_BPF,
        &words(&[5000]),
        PID,
        START,
    );
    recording.add(RECORD_LOST_SAMPLES, 0, &words(&[3]), PID, START);
    recording.write(&sandbox);
    report(&sandbox, "").assert_one_warning("perf lost 3 records");
}

#[test]
fn a_dump_with_odd_times_names_what_is_certain() {
    let sandbox = Sandbox::new();
    let mut recording = Recording::new(&sandbox, &[CPU_CLOCK]);
    recording.sample(Sample::at(HOT, START + SECOND));
    recording.sample(Sample::at(REUSED, START + SECOND));
    recording.sample(Sample::at(REUSED, START + 3 * SECOND));
    recording.write(&sandbox);
    let check = |flags: &str, expected: &[&str], cause: &str| {
        let output = report(&sandbox, flags);
        assert_stacks(&output, expected);
        for wrong in ["-k mono", "JVM", "Java"] {
            assert!(!output.stderr.contains(wrong), "{}", output.stderr);
        }
        output.says(0, &[cause]);
    };
    let undated = ["[unknown code] 2", "hot 1"];

    write_dump(&sandbox, |_| 0, false);
    check("", &undated, "without a time");
    write_dump(&sandbox, |time| time + 1_700_000_000 * SECOND, false);
    check("", &undated, "the wall clock");
    write_dump(&sandbox, |time| 3 * time, true);
    check(
        "",
        &undated,
        "count cycles, which the recording cannot convert",
    );
    write_dump(&sandbox, |time| time, true);
    check(
        "",
        &["hot 1", "new 1", "old 1"],
        "but they are on CLOCK_MONOTONIC",
    );

    // Only the user can tell this from the dump of another run.
    write_dump(&sandbox, |time| time / 1000, false);
    check("", &["[unknown code] 3"], "name that file with --dump");
    check(
        &format!("--dump {}", dump_name()),
        &undated,
        "another clock",
    );
}

#[test]
fn inject_writes_to_a_pipe_without_o_but_not_to_a_terminal() {
    let sandbox = sandbox_with_dump();
    write_two_events(
        &sandbox,
        [
            cycles("cpu_atom/cycles/P", 10),
            cycles("cpu_core/cycles/P", 4),
        ],
    );
    let program = jitprof().display().to_string();
    let pipeline = format!("{program} inject -j | {program} report -i - --format collapsed");
    assert_stacks(
        &sandbox.run(args!["sh -c", pipeline]),
        &["cold 15", "hot 2000"],
    );

    let on_terminal = sandbox.try_run(args![
        "script -qec",
        format!("{program} inject"),
        "/dev/null"
    ]);
    assert_eq!(on_terminal.code, Some(2));
    assert!(on_terminal.stdout.contains("not for a terminal"));
}
