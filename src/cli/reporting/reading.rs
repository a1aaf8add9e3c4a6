//! Making the profile that the flags ask for, from any kind of input.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::time_bound::TimeBound;
use super::{ChoiceFlags, ShapeFlags};
use crate::analysis::aggregate::{Outcome, ProfileRequest, ProfileSink, profile_of};
use crate::analysis::codemap::CodeMap;
use crate::analysis::import::{
    Budget, FlightRecording, PprofFile, ThreadRoots, TooLarge, WatchFolder, read_collapsed,
};
use crate::analysis::perf_file::PerfFile;
use crate::analysis::symbols::{KernelNamer, Naming, Symbols};
use crate::base::table::Table;
use crate::base::{Time, Warnings};
use crate::cli::input::{self, Input};
use crate::cli::wrong_call;
use crate::formats::jfr::starts_like_jfr;
use crate::formats::perfdata::Recording;
use crate::formats::period_name::PeriodName;
use crate::model::profile::Timing;
use crate::model::{JavaMetric, Metric, MetricId, SourceInfo, choose_metric};
use crate::output::report::{Format, ShownProfile};
use crate::sys::files;

const NO_JVM_WARNING: &str = "the command started no JVM that loaded the agent. If it hands its \
                              work to a daemon or a container, or clears JAVA_TOOL_OPTIONS, use \
                              jitprof record -p on that JVM. If it starts one in the \
                              background, give -d";

/// What a command needs of its input.
#[derive(Clone, Copy)]
pub struct Needs {
    /// The profile is to serve this format.
    pub(super) format: Format,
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

/// What `record` must know of its report in order to collect the profile while it records.
#[derive(Clone, Copy, Debug)]
pub struct ReportNeeds {
    pub timing: Timing,
    pub naming: Naming,
}

/// All that reading a recording would give, collected while it was made.
pub struct CollectedProfile {
    pub info: SourceInfo,
    pub warnings: Warnings,
    pub samples: ProfileSink,
    pub map: CodeMap,
    pub symbols: Symbols,
}

pub struct ProfileReader<'a> {
    pub choice: &'a ChoiceFlags,
    pub shape: &'a ShapeFlags,
    pub needs: Needs,
}

impl ProfileReader<'_> {
    /// The profile's own warnings are moved to `warnings`, which are of use after a failure too.
    pub fn read(
        &self,
        path: &Path,
        collected: Option<CollectedProfile>,
        warnings: &mut Warnings,
    ) -> Result<ShownProfile> {
        let mut shown = match collected {
            Some(collected) => self.name_collected(collected, path, warnings)?,
            None => self.read_input(path, warnings)?,
        };
        warnings.append(std::mem::take(&mut shown.profile.warnings));
        Ok(shown)
    }

    fn read_input(&self, path: &Path, warnings: &mut Warnings) -> Result<ShownProfile> {
        Ok(match Input::open(path)? {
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
        })
    }

    fn read_other(
        &self,
        bytes: &Bytes,
        budget: Budget,
        path: &Path,
        warnings: &mut Warnings,
    ) -> Result<ShownProfile> {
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

    fn read_pprof(&self, file: PprofFile, warnings: &mut Warnings) -> Result<ShownProfile> {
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
        Ok(ShownProfile::new(profile, request.metrics[0]))
    }

    fn read_folder(
        &self,
        path: &Path,
        names: Vec<PeriodName>,
        warnings: &mut Warnings,
    ) -> Result<ShownProfile> {
        let folder = WatchFolder::open(path, names, self.choice.service.as_deref())?;
        let request = self.request(
            self.wanted_metrics(&folder.metrics, warnings)?,
            self.chosen_part_of(&folder.span, Some(Duration::ZERO))?,
        );
        let profile = folder.profile(&request, self.shape.naming(self.needs.format))?;
        Ok(ShownProfile::new(profile, request.metrics[0]))
    }

    fn read_recording(
        &self,
        recording: &Recording,
        path: &Path,
        warnings: &mut Warnings,
    ) -> Result<ShownProfile> {
        // The kernel is slow to list its symbols, and can do so during the first pass over the
        // recording.
        let kernel = KernelNamer::fetch_if(true);
        let file = PerfFile::open(recording, warnings)?;
        let request = self.request_for(&file.info, warnings)?;
        let metric = request.metrics[0];
        let symbols = Symbols::new(self.shape.naming(self.needs.format), kernel, &file.info);
        let paths = input::search_paths(path, &self.choice.dump);
        let outcome = profile_of(file, &paths, request, symbols)?;
        Ok(self.shown_profile_of(outcome, metric, warnings))
    }

    fn name_collected(
        &self,
        collected: CollectedProfile,
        path: &Path,
        warnings: &mut Warnings,
    ) -> Result<ShownProfile> {
        let CollectedProfile {
            info,
            samples,
            mut map,
            symbols,
            ..
        } = collected;
        warnings.append(collected.warnings);
        // Libraries that have gone meanwhile are now in the kept folder.
        map.modules
            .search_again(input::search_paths(path, &[]).kept);
        let request = self.request_for(&info, warnings)?;
        let metric = request.metrics[0];
        let outcome = samples.into_profile(map, &info, request, symbols);
        Ok(self.shown_profile_of(outcome, metric, warnings))
    }

    fn request_for(&self, info: &SourceInfo, warnings: &mut Warnings) -> Result<ProfileRequest> {
        Ok(self.request(
            self.wanted_metrics(&info.metrics, warnings)?,
            self.chosen_part_of_recording(&info.span, info.clock.origin_date)?,
        ))
    }

    fn shown_profile_of(
        &self,
        outcome: Outcome,
        metric: MetricId,
        warnings: &mut Warnings,
    ) -> ShownProfile {
        if self.choice.expects_java && !outcome.has_dumps {
            warnings.add(NO_JVM_WARNING);
        }
        ShownProfile {
            profile: outcome.profile,
            metric,
            code: outcome.code,
        }
    }

    fn read_flight_recording(
        &self,
        bytes: &[u8],
        budget: Budget,
        warnings: &mut Warnings,
    ) -> Result<ShownProfile> {
        let recording = FlightRecording::open(bytes, budget, warnings)?;
        let request = self.request(
            self.wanted_metrics(&recording.metrics, warnings)?,
            self.chosen_part_of_recording(&recording.span, Some(Duration::ZERO))?,
        );
        let mut profile = recording.profile(&request, self.shape.naming(self.needs.format))?;
        profile.start_of_source = recording.span.start;
        Ok(ShownProfile::new(profile, request.metrics[0]))
    }

    /// The metrics to read. The metric to show comes first.
    fn wanted_metrics(
        &self,
        metrics: &Table<MetricId, Metric>,
        warnings: &mut Warnings,
    ) -> Result<Vec<MetricId>> {
        let mut event = self.choice.event.as_deref();
        if self.shape.holders {
            let metric = holders_in(metrics, event)?;
            if self.needs.every_event && event.is_none() {
                let others = metrics
                    .keys()
                    .filter(|&id| id != metric && metrics[id].has_samples);
                return Ok([metric].into_iter().chain(others).collect());
            }
            event = Some(&metrics[metric].name);
        }
        let mut wanted = Vec::new();
        if event.is_none() && self.needs.every_event {
            let is_whole =
                |&id: &MetricId| metrics[id].has_samples && metrics[id].part_of.is_none();
            wanted.extend(metrics.keys().filter(is_whole));
        }
        if self.choice.prefers_wall || self.shape.span_choice().slower_than.is_some() {
            let wall = metrics
                .position(|metric| metric.java == Some(JavaMetric::Wall) && metric.has_samples);
            wanted.extend(wall.filter(|_| wanted.is_empty() && event.is_none()));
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
            filter: self.shape.early_filter(self.needs.format),
            timing: self.needs.format.timing(),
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

    fn read_collapsed(&self, bytes: &[u8], budget: Budget) -> Result<ShownProfile> {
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
        let roots = if self.shape.name_details(self.needs.format).threads {
            ThreadRoots::Dropped
        } else {
            ThreadRoots::Kept
        };
        let profile = read_collapsed(
            bytes,
            budget,
            self.shape.early_filter(self.needs.format),
            roots,
        )?;
        if self.needs.format == Format::Jfr {
            return wrong_call(
                "collapsed stacks have no events or times, so they make no flight recording. Choose another output",
            );
        }
        Ok(ShownProfile::new(profile, MetricId::from(0)))
    }
}

/// The holders of `event`, or else the first that the recording has.
fn holders_in(metrics: &Table<MetricId, Metric>, event: Option<&str>) -> Result<MetricId> {
    let asked = event.map(|name| match JavaMetric::by_name(name) {
        Some(JavaMetric::Alloc) => Some(JavaMetric::Live),
        other => other,
    });
    let mut candidates = Vec::new();
    for (metric, holders) in JavaMetric::WITH_HOLDERS {
        if asked.is_none_or(|asked| asked == Some(metric) || asked == Some(holders)) {
            candidates.push(Some(holders));
        }
    }
    let absence = match candidates[..] {
        [] => return wrong_call("--holders is for locks and live objects. Drop --event"),
        [Some(JavaMetric::Holders)] => "it has no holders of locks. Record with -e lock --holders",
        [_] => "it has no holders of objects. Record with --live --holders",
        _ => "it has no holders of locks or objects. Record with --holders, or --live --holders",
    };
    let is_candidate = |metric: &Metric| candidates.contains(&metric.java);
    metrics
        .position(|metric| is_candidate(metric) && metric.has_samples)
        .or_else(|| metrics.position(is_candidate))
        .context(absence)
}
