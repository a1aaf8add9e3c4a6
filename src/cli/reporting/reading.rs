//! Making the profile that the flags ask for, from any kind of input.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;

use super::time_bound::TimeBound;
use super::{ChoiceFlags, ShapeFlags};
use crate::analysis::codemap::SearchPaths;
use crate::analysis::import::{
    Budget, FlightRecording, PprofFile, ThreadRoots, TooLarge, WatchFolder, read_collapsed,
};
use crate::analysis::pipeline::{Outcome, ProfileRequest, make_profile};
use crate::analysis::source::{PerfFile, ReadAhead, Source};
use crate::analysis::symbols::{KernelNamer, Symbols};
use crate::base::table::Table;
use crate::base::{Time, Warnings};
use crate::cli::input::{self, Input};
use crate::cli::wrong_call;
use crate::formats::jfr::starts_like_jfr;
use crate::formats::perfdata::Recording;
use crate::formats::period_name::PeriodName;
use crate::model::profile::{Coverage, Profile};
use crate::model::{Metric, MetricId, choose_metric};
use crate::output::report::{Exhibit, Format};
use crate::sys::files;

const NO_JVM_WARNING: &str = "the command started no JVM that loaded the agent. If it hands its \
                              work to a daemon or a container, or clears JAVA_TOOL_OPTIONS, use \
                              jitprof record -p on that JVM. If it starts one in the \
                              background, give -d";

/// What a command needs of its input.
#[derive(Clone, Copy)]
pub struct Needs {
    /// The profile is to serve this format.
    format: Format,
    pub(super) every_event: bool,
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
            Input::Periods(names) => self.read_folder(path, names, warnings)?,
            _ if self.choice.service.is_some() => {
                return wrong_call(
                    "only a folder that watch has written has services; drop --service",
                );
            }
            Input::Recording(recording) => {
                let read = || self.read_recording(&recording, path, warnings);
                input::with_progress(&recording, PerfFile::PASSES, read)?
            }
            Input::Other(file, budget) => {
                self.read_other(&files::map(&file)?, budget, path, warnings)?
            }
        };
        warnings.append(std::mem::take(&mut exhibit.profile.warnings));
        Ok(exhibit)
    }

    fn read_other(
        &self,
        bytes: &Bytes,
        budget: Budget,
        path: &Path,
        warnings: &mut Warnings,
    ) -> Result<Exhibit> {
        if starts_like_jfr(bytes) {
            return self.read_flight_recording(bytes, budget, warnings);
        }
        match PprofFile::open(bytes.clone(), budget) {
            Ok(file) => self.read_pprof(file, warnings),
            Err(error) if error.is::<TooLarge>() => Err(error),
            Err(error) if Format::of_path(path) == Some(Format::Pprof) => {
                bail!("it is no pprof that can be read: {error}. Copy it again, or make it anew")
            }
            Err(_) => self.read_collapsed(bytes, budget),
        }
    }

    fn read_pprof(&self, file: PprofFile, warnings: &mut Warnings) -> Result<Exhibit> {
        if self.choice.has_times() {
            return wrong_call("the samples of one pprof have no times; drop --from and --to");
        }
        let mut metrics = vec![MetricId::from(0)];
        if !file.metrics.is_empty() {
            metrics = self.wanted_metrics(&file.metrics, warnings)?;
        } else if self.needs.format == Format::Jfr {
            return wrong_call(
                "it names no event, so it makes no flight recording. Choose another output",
            );
        }
        let request = self.request(metrics, file.span.clone());
        let profile = file.profile(&request, self.shape.naming(self.needs.format))?;
        Ok(Exhibit::new(profile, request.metrics[0]))
    }

    fn read_folder(
        &self,
        path: &Path,
        names: Vec<PeriodName>,
        warnings: &mut Warnings,
    ) -> Result<Exhibit> {
        let folder = WatchFolder::open(path, names, self.choice.service.as_deref())?;
        let request = self.request(
            self.wanted_metrics(&folder.metrics, warnings)?,
            self.chosen_part_of(&folder.span, Some(Duration::ZERO))?,
        );
        let profile = folder.profile(&request, self.shape.naming(self.needs.format))?;
        Ok(Exhibit::new(profile, request.metrics[0]))
    }

    fn read_recording(
        &self,
        recording: &Recording,
        path: &Path,
        warnings: &mut Warnings,
    ) -> Result<Exhibit> {
        // The kernel is slow to list its symbols, and can do so during the survey.
        let mut kernel = KernelNamer::fetch();
        let source = PerfFile::open(recording, warnings)?;
        if self.choice.expects_java && !source.has_dumps() {
            warnings.add(NO_JVM_WARNING);
        }
        let facts = source.facts();
        if facts.is_from_this_kernel
            && let Some(start) = facts.kernel_start
        {
            kernel.expect_start(start);
        }

        let mut request = self.request(
            self.wanted_metrics(&facts.metrics, warnings)?,
            self.chosen_part_of_recording(&facts.span, facts.clock.origin_date)?,
        );
        request.paths = input::search_paths(path, &self.choice.dump);
        let metric = request.metrics[0];
        let symbols = Symbols::new(self.shape.naming(self.needs.format), kernel);
        let start_of_source = facts.span.start;
        let coverage = source
            .stretch()
            .map_or(Coverage::Run, Coverage::Stretch)
            .of_part(&request.span, &facts.span);
        let Outcome { profile, code } = make_profile(&mut ReadAhead(source), request, symbols)?;
        Ok(Exhibit {
            profile: Profile {
                start_of_source,
                coverage,
                ..profile
            },
            metric,
            code,
        })
    }

    fn read_flight_recording(
        &self,
        bytes: &[u8],
        budget: Budget,
        warnings: &mut Warnings,
    ) -> Result<Exhibit> {
        let recording = FlightRecording::open(bytes, budget, warnings)?;
        let request = self.request(
            self.wanted_metrics(&recording.metrics, warnings)?,
            self.chosen_part_of_recording(&recording.span, Some(Duration::ZERO))?,
        );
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

    /// The one to show comes first.
    fn wanted_metrics(
        &self,
        metrics: &Table<MetricId, Metric>,
        warnings: &mut Warnings,
    ) -> Result<Vec<MetricId>> {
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
        Ok(wanted)
    }

    fn request(&self, metrics: Vec<MetricId>, span: Range<Time>) -> ProfileRequest {
        ProfileRequest {
            metrics,
            span,
            pids: self.choice.pid.clone(),
            filter: self.shape.filter(self.needs.format),
            timing: self.needs.format.timing(),
            paths: SearchPaths::default(),
            wants_code: self.needs.code,
        }
    }

    fn chosen_part_of_recording(
        &self,
        span: &Range<Time>,
        origin_date: Option<Duration>,
    ) -> Result<Range<Time>> {
        let part = self.chosen_part_of(span, origin_date)?;
        ensure!(
            !(self.choice.has_times() && part.is_empty()),
            "it lasts {:.2} s, and --from and --to leave none of that. Choose times within it",
            span.end.since(span.start).as_secs_f64()
        );
        Ok(part)
    }

    fn chosen_part_of(
        &self,
        span: &Range<Time>,
        origin_date: Option<Duration>,
    ) -> Result<Range<Time>> {
        let within = |bound: TimeBound| bound.within(span, origin_date);
        let start = self.choice.from.map_or(Ok(span.start), within)?;
        let end = self.choice.to.map_or(Ok(span.end), within)?;
        if self.choice.from.is_some() && self.choice.to.is_some() && start > end {
            return wrong_call("--from is later than --to. Swap them");
        }
        Ok(start..end)
    }

    fn read_collapsed(&self, bytes: &[u8], budget: Budget) -> Result<Exhibit> {
        ensure!(
            !bytes.is_empty(),
            "it is empty. Expected a perf recording, a flight recording, a pprof, or collapsed stacks"
        );
        if self.choice.has_times() || !self.choice.pid.is_empty() {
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
        let profile = read_collapsed(bytes, budget, self.shape.filter(self.needs.format), roots)?;
        if self.needs.format == Format::Jfr {
            return wrong_call(
                "collapsed stacks have no events or times, so they make no flight recording. Choose another output",
            );
        }
        Ok(Exhibit::new(profile, MetricId::from(0)))
    }
}
