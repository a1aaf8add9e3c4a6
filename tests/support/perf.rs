//! Stock perf, and what it says about a recording.

use std::path::PathBuf;

use super::{Output, Sandbox, tool};
use crate::args;

/// `--no-bpf-event` saves a second at exit, and `-B -N` skip the build-id cache.
pub const RECORD: &str = "record -q -k mono -e cpu-clock -F 1999 --no-bpf-event -B -N";

pub fn perf(version: &str) -> PathBuf {
    match version {
        "6.1" => "perf".into(),
        "6.3" => tool("perf6.3/bin/perf"),
        _ => tool(&format!("perf{version}/usr/bin/perf")),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub name: String,
    pub module: String,
    /// `file:line`, if asked for.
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
    /// Leaf first.
    pub frames: Vec<Frame>,
}

impl Sample {
    pub fn names(&self) -> Vec<&str> {
        self.frames.iter().map(|frame| &*frame.name).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.frames.iter().any(|frame| frame.name == name)
    }
}

/// The leaf frames that lie in generated code.
pub fn jit_leaves(samples: &[Sample]) -> impl Iterator<Item = &Frame> {
    samples
        .iter()
        .filter_map(|sample| sample.frames.first())
        .filter(|frame| frame.is_jit())
}

impl Sandbox {
    /// Records `command` into `perf.data`.
    pub fn record(&self, version: &str, flags: &str, command: Vec<String>) -> Output {
        self.try_run(args![
            perf(version),
            RECORD,
            flags,
            "-o perf.data --",
            command
        ])
    }

    pub fn script(&self, version: &str, input: &str) -> Vec<Sample> {
        self.script_with(
            version,
            args!["-F pid,tid,time,ip,sym,dso --no-inline -i", input],
        )
    }

    /// A few samples that `pick` accepts, with source lines. Looking those up is too slow for all.
    pub fn script_with_lines(
        &self,
        version: &str,
        input: &str,
        pick: impl Fn(&Sample) -> bool,
    ) -> Vec<Sample> {
        let samples = self.script(version, input);
        let times = samples
            .iter()
            .rev()
            .filter(|sample| pick(sample))
            .take(40)
            .map(|sample| sample.nanoseconds)
            .collect::<Vec<_>>();
        let seconds = |time: u64| format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
        let ranges: Vec<_> = times
            .iter()
            .rev()
            .map(|&time| format!("{},{}", seconds(time), seconds(time + 1)))
            .collect();
        self.script_with(
            version,
            args![
                "-F pid,tid,time,ip,sym,dso,srcline --no-inline --max-stack 5 -i",
                input,
                "--time",
                ranges.join(" ")
            ],
        )
    }

    fn script_with(&self, version: &str, flags: Vec<String>) -> Vec<Sample> {
        let output = self.run(args![perf(version), "script --ns", flags]);
        assert!(!output.stderr.contains("out of order"), "{}", output.stderr);
        let mut samples = Vec::<Sample>::new();
        for line in output.stdout.lines().filter(|line| !line.trim().is_empty()) {
            let frame = match parse_header(line) {
                Some((sample, rest)) => {
                    samples.push(sample);
                    rest
                }
                None if line.starts_with('\t') => line,
                None => {
                    samples
                        .last_mut()
                        .unwrap()
                        .frames
                        .last_mut()
                        .unwrap()
                        .source = line.trim().to_owned();
                    continue;
                }
            };
            if let Some((name, module)) = frame
                .trim()
                .split_once(' ')
                .and_then(|(_, rest)| rest.rsplit_once(" ("))
            {
                let (name, module) = (name.to_owned(), module.trim_end_matches(')').to_owned());
                samples.last_mut().unwrap().frames.push(Frame {
                    name,
                    module,
                    source: String::new(),
                });
            }
        }
        samples
    }

    /// Runs stock `perf inject -j` on `perf.data`, into `stock.data`.
    pub fn stock_inject(&self, version: &str) -> Vec<Sample> {
        self.run(args![perf(version), "inject -j -i perf.data -o stock.data"]);
        self.script(version, "stock.data")
    }

    /// Records a command that must succeed, with call graphs, and names the samples with stock perf
    /// alone.
    #[track_caller]
    pub fn profile(&self, command: Vec<String>) -> Vec<Sample> {
        self.record("6.1", "-g", command).success();
        self.stock_inject("6.1")
    }
}

fn parse_header(line: &str) -> Option<(Sample, &str)> {
    let (header, rest) = line.split_once(':')?;
    let ((pid, rest_of_header), frames) = (header.trim().split_once('/')?, Vec::new());
    let (tid, time) = rest_of_header.split_once(' ')?;
    let nanoseconds = time.trim().replace('.', "").parse().ok()?;
    Some((
        Sample {
            pid: pid.parse().ok()?,
            tid: tid.parse().ok()?,
            nanoseconds,
            frames,
        },
        rest,
    ))
}

/// When each class of a `Churn` run began, and its name, from the `log` that the run printed.
pub fn churn_starts(log: &str) -> Vec<(u64, &str)> {
    log.lines()
        .filter_map(|line| {
            line.split_once(' ')
                .and_then(|(time, name)| Some((time.parse().ok()?, name)))
        })
        .collect()
}

/// How the samples in generated code of a `Churn` run are named.
#[derive(Debug, Default)]
pub struct ChurnNames {
    pub total: usize,
    pub unnamed: usize,
    /// These have the name of the class that was running.
    pub right: usize,
    /// These have the name of a class that was not running.
    pub wrong: usize,
}

impl ChurnNames {
    pub fn of(log: &str, samples: &[Sample]) -> Self {
        let starts = churn_starts(log);
        let mut names = Self::default();
        for sample in samples {
            let Some(leaf) = sample.frames.first().filter(|leaf| leaf.is_jit()) else {
                continue;
            };
            // The first lines of a log may be missing.
            let Some((_, running)) =
                starts[..starts.partition_point(|&(time, _)| time <= sample.nanoseconds)].last()
            else {
                continue;
            };
            names.total += 1;
            names.unnamed += usize::from(!leaf.is_named() || leaf.name == "[unknown code]");
            match leaf.name.find("Gen0") {
                Some(at) if leaf.name[at..].starts_with(running) => names.right += 1,
                Some(_) => names.wrong += 1,
                None => {}
            }
        }
        names
    }
}
