//! Making the profile that the flags ask for, from any kind of input.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{ChoiceFlags, ShapeFlags};
use crate::base::table::Table;
use crate::base::{Time, Warnings};
use crate::cli::input::{self, Input};
use crate::cli::wrong_call;
use crate::formats::jfr::starts_like_jfr;
use crate::formats::perfdata::Recording;
use crate::import::{FlightRecording, ThreadRoots, read_collapsed};
use crate::pipeline::{Outcome, ProfileRequest, make_profile};
use crate::profile::Profile;
use crate::report::{Exhibit, Format};
use crate::source::{Metric, MetricId, PerfFile, Source, choose_metric};
use crate::symbols::{KernelNamer, Symbols};
use crate::sys::files;

const NO_JVM_WARNING: &str = "the command started no JVM that loaded the agent. If it hands its \
                              work to a daemon or a container, or clears JAVA_TOOL_OPTIONS, use \
                              jitprof record -p on that JVM";

/// What a command needs of its input.
#[derive(Clone, Copy)]
pub struct Needs {
    /// The profile is to serve this format.
    format: Format,
    every_event: bool,
    code: bool,
}

impl Needs {
    /// Lines, and the compiled code.
    pub const CODE: Self = Self {
        format: Format::Pprof,
        every_event: false,
        code: true,
    };

    /// For a profile that is compared, or judged.
    pub fn of(format: Format) -> Self {
        Self {
            format,
            every_event: false,
            code: false,
        }
    }

    /// For a profile that is shown alone.
    pub fn all_of(format: Format) -> Self {
        Self {
            format,
            every_event: format.holds_every_event(),
            code: format.shows_jit(),
        }
    }
}

pub struct ProfileReader<'a> {
    pub choice: &'a ChoiceFlags,
    pub shape: &'a ShapeFlags,
    pub needs: Needs,
}

impl ProfileReader<'_> {
    /// The profile's own warnings are moved to `warnings`, which are of use after a failure too.
    pub fn read(&self, path: &Path, warnings: &mut Warnings) -> Result<Exhibit> {
        let mut exhibit = match Input::open(path)? {
            Input::Recording(recording) => {
                let read = || self.read_recording(&recording, path, warnings);
                input::with_progress(&recording, PerfFile::PASSES, read)?
            }
            Input::Other(file) => {
                let bytes = files::map(&file)?;
                if starts_like_jfr(&bytes) {
                    self.read_flight_recording(&bytes, path, warnings)?
                } else {
                    self.read_collapsed(&bytes)?
                }
            }
        };
        warnings.append(std::mem::take(&mut exhibit.profile.warnings));
        Ok(exhibit)
    }

    fn read_recording(
        &self,
        recording: &Recording,
        path: &Path,
        warnings: &mut Warnings,
    ) -> Result<Exhibit> {
        // The kernel is slow to list its symbols, and can do so during the survey.
        let mut kernel = KernelNamer::fetch();
        let mut source = PerfFile::open(recording, warnings)?;
        if self.choice.expects_java && !source.has_dumps() {
            warnings.add(NO_JVM_WARNING);
        }
        let facts = source.facts();
        if facts.is_from_this_kernel
            && let Some(start) = facts.kernel_start
        {
            kernel.expect_start(start);
        }

        let request = self.request(&facts.metrics, &facts.span, path, warnings)?;
        let metric = request.metrics[0];
        let symbols = Symbols::new(self.shape.naming(self.needs.format), kernel);
        let start_of_source = facts.span.start;
        let Outcome { profile, code } = make_profile(&mut source, request, symbols)?;
        Ok(Exhibit {
            profile: Profile {
                start_of_source,
                ..profile
            },
            metric,
            code,
        })
    }

    fn read_flight_recording(
        &self,
        bytes: &[u8],
        path: &Path,
        warnings: &mut Warnings,
    ) -> Result<Exhibit> {
        let recording = FlightRecording::open(bytes, warnings)?;
        let request = self.request(&recording.metrics, &recording.span, path, warnings)?;
        let profile = recording.profile(&request, self.shape.naming(self.needs.format))?;
        let start_of_source = recording.span.start;
        Ok(Exhibit::new(
            Profile {
                start_of_source,
                ..profile
            },
            request.metrics[0],
        ))
    }

    /// The metric to show comes first in it.
    fn request(
        &self,
        metrics: &Table<MetricId, Metric>,
        span: &Range<Time>,
        path: &Path,
        warnings: &mut Warnings,
    ) -> Result<ProfileRequest> {
        let event = self.choice.event.as_deref();
        let mut wanted = Vec::new();
        if event.is_none() && self.needs.every_event {
            let is_whole =
                |&id: &MetricId| metrics[id].has_samples && metrics[id].part_of.is_none();
            wanted.extend(metrics.keys().filter(is_whole));
        }
        if wanted.is_empty() {
            wanted.push(choose_metric(metrics, event, warnings)?);
        }
        Ok(ProfileRequest {
            metrics: wanted,
            span: self.chosen_part_of(span),
            pids: self.choice.pid.clone(),
            filter: self.shape.filter(self.needs.format),
            timing: self.needs.format.timing(),
            paths: input::search_paths(path, &self.choice.dump),
            wants_code: self.needs.code,
        })
    }

    fn chosen_part_of(&self, span: &Range<Time>) -> Range<Time> {
        let after_start = |offset: Duration| span.end.min(span.start + offset);
        self.choice.from.map_or(span.start, after_start)
            ..self.choice.to.map_or(span.end, after_start)
    }

    fn read_collapsed(&self, bytes: &[u8]) -> Result<Exhibit> {
        ensure!(
            !bytes.is_empty(),
            "it is empty. Expected a perf recording, a flight recording, or collapsed stacks"
        );
        if self.choice.needs_recording() {
            return wrong_call(
                "collapsed stacks have no processes or times; drop --pid, --from and --to",
            );
        }
        // A report that is split by thread gives the stacks such roots again.
        let roots = if self.shape.labels().threads {
            ThreadRoots::Dropped
        } else {
            ThreadRoots::Kept
        };
        let profile = read_collapsed(bytes, self.shape.filter(self.needs.format), roots)?;
        if self.needs.format == Format::Jfr {
            return wrong_call(
                "collapsed stacks have no events or times, so they make no flight recording. Choose another output",
            );
        }
        Ok(Exhibit::new(profile, MetricId::from(0)))
    }
}
