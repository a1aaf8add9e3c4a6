//! Making the profile that the flags ask for, from a recording or from collapsed stacks.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{ChoiceFlags, ShapeFlags};
use crate::base::{Time, Warnings};
use crate::cli::input::{self, Input};
use crate::cli::wrong_call;
use crate::formats::perfdata::Recording;
use crate::pipeline::{ProfileRequest, make_profile};
use crate::profile::read_collapsed;
use crate::report::{Exhibit, Format};
use crate::source::{MetricId, PerfFile, Source, choose_metric};
use crate::symbols::{KernelNamer, Symbols};
use crate::sys::files;

const NO_JVM_WARNING: &str = "the command started no JVM that loaded the agent. If it hands its \
                              work to a daemon or a container, or clears JAVA_TOOL_OPTIONS, use \
                              jitprof record -p on that JVM";

pub struct ProfileReader<'a> {
    pub choice: &'a ChoiceFlags,
    pub shape: &'a ShapeFlags,
    pub format: Format,
}

impl ProfileReader<'_> {
    /// The profile's own warnings are moved to `warnings`, which are of use after a failure too.
    pub fn read(&self, path: &Path, warnings: &mut Warnings) -> Result<Exhibit> {
        match Input::open(path)? {
            Input::Recording(recording) => {
                let read = || self.read_recording(&recording, path, warnings);
                input::with_progress(&recording, PerfFile::PASSES, read)
            }
            Input::Other(file) => self.read_collapsed(&file),
        }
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

        let metric = choose_metric(&facts.metrics, self.choice.event.as_deref(), warnings)?;
        let request = ProfileRequest {
            metrics: vec![metric],
            span: self.chosen_part_of(&facts.span),
            pids: self.choice.pid.clone(),
            filter: self.shape.filter(),
            timing: self.format.timing(),
            paths: input::search_paths(path, &self.choice.dump),
        };
        let symbols = Symbols::new(self.shape.naming(self.format), kernel);
        let mut profile = make_profile(&mut source, request, symbols)?;
        warnings.append(std::mem::take(&mut profile.warnings));
        Ok(Exhibit { profile, metric })
    }

    fn chosen_part_of(&self, span: &Range<Time>) -> Range<Time> {
        let after_start = |offset: Duration| span.end.min(span.start + offset);
        self.choice.from.map_or(span.start, after_start)
            ..self.choice.to.map_or(span.end, after_start)
    }

    fn read_collapsed(&self, file: &File) -> Result<Exhibit> {
        let size = file.metadata()?.len();
        ensure!(
            size > 0,
            "it is empty. Expected a perf recording, or collapsed stacks"
        );
        if self.choice.needs_recording() {
            return wrong_call(
                "collapsed stacks have no processes or times; drop --pid, --from and --to",
            );
        }
        let profile = read_collapsed(&files::map(file)?, self.shape.filter())?;
        Ok(Exhibit {
            profile,
            metric: MetricId::from(0),
        })
    }
}
