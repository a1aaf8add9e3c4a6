//! Stock perf, and what it says about a recording.

use std::path::PathBuf;

use super::output::Output;
use super::sandbox::Sandbox;
use super::{share, tool};
use crate::args;

/// `--no-bpf-event` saves a second at exit, and `-B -N` skip the build-id cache.
pub const RECORD: &str = "record -q -k mono -e cpu-clock -F 1999 --no-bpf-event -B -N";

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Perf {
    V6_1,
    V6_3,
    V6_12,
}

impl Perf {
    /// The system's own, which the tests use unless they name another.
    const DEFAULT: Self = Self::V6_1;

    pub fn program(self) -> PathBuf {
        match self {
            Self::V6_1 => "perf".into(),
            Self::V6_3 => tool("perf6.3/bin/perf"),
            Self::V6_12 => tool("perf6.12/usr/bin/perf"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub name: String,
    pub module: String,
    /// This is `file:line` if lines were asked for, and otherwise empty.
    pub source: String,
}

impl Frame {
    /// Whether it lies in generated code, named or not.
    pub fn is_jit(&self) -> bool {
        ["/jitted-", "/tmp/perf-", "//anon", "[unknown]"]
            .iter()
            .any(|part| self.module.contains(part))
    }

    pub fn is_named(&self) -> bool {
        self.name != "[unknown]"
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub pid: u32,
    pub tid: u32,
    pub nanoseconds: u64,
    /// The leaf comes first.
    pub frames: Vec<Frame>,
}

impl Sample {
    pub fn names(&self) -> Vec<&str> {
        self.frames.iter().map(|frame| &*frame.name).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.frames.iter().any(|frame| frame.name == name)
    }

    /// Whether it goes back to where the JVM's main thread began. A C library without debug symbols
    /// does not name that frame, which then is the one that has called the launcher's first.
    pub fn reaches_thread_start(&self) -> bool {
        let is_unnamed_start = |pair: &[Frame]| {
            pair[0].name == "ThreadJavaMain"
                && pair[1].name == "[unknown]"
                && pair[1].module.ends_with("libc.so.6")
        };
        self.has("start_thread") || self.frames.windows(2).any(is_unnamed_start)
    }

    /// The leaf frame, if it lies in generated code.
    pub fn jit_leaf(&self) -> Option<&Frame> {
        self.frames.first().filter(|leaf| leaf.is_jit())
    }
}

pub fn jit_leaves(samples: &[Sample]) -> impl Iterator<Item = &Frame> {
    samples.iter().filter_map(Sample::jit_leaf)
}

/// The share of the samples in generated code that have a name.
#[track_caller]
pub fn named_share(samples: &[Sample]) -> f64 {
    share(jit_leaves(samples), Frame::is_named)
}

/// How many samples have a frame of that name.
pub fn samples_with(samples: &[Sample], name: &str) -> usize {
    samples.iter().filter(|sample| sample.has(name)).count()
}

impl Sandbox {
    /// A new sandbox, whose `perf.data` is a recording of `command`.
    #[track_caller]
    pub fn recorded(flags: &str, command: Vec<String>) -> Self {
        let sandbox = Self::new();
        sandbox.record(flags, command);
        sandbox
    }

    /// Records `command`, which must succeed, into `perf.data`.
    #[track_caller]
    pub fn record(&self, flags: &str, command: Vec<String>) -> Output {
        self.record_with(Perf::DEFAULT, flags, command)
    }

    #[track_caller]
    pub fn record_with(&self, perf: Perf, flags: &str, command: Vec<String>) -> Output {
        self.run(args![
            perf.program(),
            RECORD,
            flags,
            "-o perf.data --",
            command
        ])
    }

    /// The samples of the recording `input`, as `perf script` names them.
    pub fn script(&self, input: &str) -> Vec<Sample> {
        self.script_with(Perf::DEFAULT, input)
    }

    pub fn script_with(&self, perf: Perf, input: &str) -> Vec<Sample> {
        self.run_script(
            perf,
            args!["-F pid,tid,time,ip,sym,dso --no-inline -i", input],
        )
    }

    /// The last few samples that `pick` accepts, with source lines. Looking those up is too slow
    /// for all samples.
    pub fn script_with_lines(
        &self,
        perf: Perf,
        input: &str,
        pick: impl Fn(&Sample) -> bool,
    ) -> Vec<Sample> {
        const MOST_SAMPLES: usize = 40;

        let mut picked = self.script_with(perf, input);
        picked.retain(pick);
        let last_few = &picked[picked.len().saturating_sub(MOST_SAMPLES)..];
        let ranges: Vec<_> = last_few.iter().map(time_range_of).collect();
        let flags = "-F pid,tid,time,ip,sym,dso,srcline --no-inline --max-stack 5";
        self.run_script(perf, args![flags, "-i", input, "--time", ranges.join(" ")])
    }

    fn run_script(&self, perf: Perf, flags: Vec<String>) -> Vec<Sample> {
        let output = self.run(args![perf.program(), "script --ns", flags]);
        assert!(!output.stderr.contains("out of order"), "{}", output.stderr);
        parse_script(&output.stdout)
    }

    /// Runs stock `perf inject -j` on `perf.data`, and returns the samples of its `stock.data`.
    pub fn stock_inject(&self) -> Vec<Sample> {
        self.stock_inject_with(Perf::DEFAULT)
    }

    pub fn stock_inject_with(&self, perf: Perf) -> Vec<Sample> {
        self.run(args![
            perf.program(),
            "inject -j -i perf.data -o stock.data"
        ]);
        self.script_with(perf, "stock.data")
    }

    /// Records a command with call graphs, and names the samples with stock perf alone.
    #[track_caller]
    pub fn profile(&self, command: Vec<String>) -> Vec<Sample> {
        self.record("-g", command);
        self.stock_inject()
    }
}

/// The range for `perf script --time` that holds just this sample.
fn time_range_of(sample: &Sample) -> String {
    let in_seconds = |time: u64| {
        let whole = time / NANOSECONDS_PER_SECOND;
        let fraction = time % NANOSECONDS_PER_SECOND;
        format!("{whole}.{fraction:09}")
    };
    format!(
        "{},{}",
        in_seconds(sample.nanoseconds),
        in_seconds(sample.nanoseconds + 1)
    )
}

/// A sample starts with a header. Its frames follow on lines that start with a tab, or without a
/// call graph on the header's own line. Any other line is the source line of the frame before it.
fn parse_script(text: &str) -> Vec<Sample> {
    let mut samples = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        if let Some(sample) = parse_header(line) {
            samples.push(sample);
            continue;
        }
        let frames = &mut samples.last_mut().unwrap().frames;
        if line.starts_with('\t') {
            frames.extend(parse_frame(line));
        } else {
            frames.last_mut().unwrap().source = line.trim().to_owned();
        }
    }
    samples
}

/// Parses `PID/TID SECONDS.NANOSECONDS:`, which a frame may follow.
fn parse_header(line: &str) -> Option<Sample> {
    let (header, frame) = line.split_once(':')?;
    let (pid, tid_and_time) = header.trim().split_once('/')?;
    let (tid, time) = tid_and_time.split_once(' ')?;
    Some(Sample {
        pid: pid.parse().ok()?,
        tid: tid.parse().ok()?,
        nanoseconds: time.trim().replace('.', "").parse().ok()?,
        frames: parse_frame(frame).into_iter().collect(),
    })
}

/// Parses `ADDRESS NAME (MODULE)`.
fn parse_frame(text: &str) -> Option<Frame> {
    let (_address, rest) = text.trim().split_once(' ')?;
    let (name, module) = rest.rsplit_once(" (")?;
    Some(Frame {
        name: name.to_owned(),
        module: module.trim_end_matches(')').to_owned(),
        source: String::new(),
    })
}
