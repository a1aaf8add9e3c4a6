//! `jitprof check`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::reporting::{
    BaselineTimes, ChoiceFlags, FilterFlags, Needs, ShapeFlags, ensure_same_event, read_profile,
    weigh_alike,
};
use crate::model::profile::{Grouping, Pattern};
use crate::output::report::gate::{
    Limit, Part, check_absence, check_growth, ensure_checkable, parse_percent,
};
use crate::output::report::{Format, NameDetails, ShownProfile, View};

const FAILED_LIMIT_STATUS: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 0 for a pass, 3 for a failed limit, and 1 if it cannot judge."
)]
pub struct CheckArguments {
    /// Any input of report; - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// The most that the stacks with a matching frame may have, such as 'Parser.parse=25%', a time
    /// or a size; may be repeated
    #[arg(
        long,
        value_name = "PATTERN=LIMIT",
        required_unless_present_any = ["baseline", "absent"]
    )]
    max: Vec<Limit>,
    /// A pattern that no frame of any sample may match; may be repeated
    #[arg(long, value_name = "PATTERN")]
    absent: Vec<Pattern>,
    /// process judges each program on its own, such as a build tool and the JVMs that it forks; span judges spans in place of methods
    #[arg(long, value_name = "WHAT", value_parser = ["process", "span"])]
    by: Option<String>,
    /// An earlier profile of the same work
    #[arg(long, value_name = "FILE", requires = "max_growth")]
    baseline: Option<PathBuf>,
    /// How much the whole, or a method with at least 5% of it, may have grown, such as 10%
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = parse_growth)]
    max_growth: Option<f64>,
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    baseline_times: BaselineTimes,
    #[command(flatten)]
    filters: FilterFlags,
}

fn parse_growth(text: &str) -> Result<f64, &'static str> {
    parse_percent(text)
        .filter(|&percent| percent > 0.0)
        .ok_or("expected a percentage above zero, such as 10%")
}

fn cannot_judge(path: &Path) -> String {
    format!("cannot judge {}", path.display())
}

impl CheckArguments {
    pub fn run(self) -> Result<ExitCode> {
        let mut shape = ShapeFlags::of_filters(self.filters);
        shape.by = match self.by.as_deref() {
            Some("process") => Grouping::Process,
            Some(_) => Grouping::Span,
            None => Grouping::Method,
        };
        let limited = self.max.iter().map(Limit::pattern);
        shape.other_patterns = limited.chain(&self.absent).cloned().collect();
        let read = |path: &Path, choice: &ChoiceFlags| -> Result<ShownProfile> {
            let mut shown = read_profile(path, choice, &shape, Needs::of(Format::Text))?;
            ensure_checkable(&shown).with_context(|| cannot_judge(path))?;
            if shape.by == Grouping::Span {
                shown.profile.group_by(shape.by);
            }
            shown.profile.weigh_in_time(shown.metric);
            Ok(shown)
        };

        let mut current = read(&self.input, &self.choice)?;
        let parts = Part::all_of(&current);
        let mut judgements = Vec::new();
        for limit in &self.max {
            judgements.push(
                limit
                    .judge(&current, &parts)
                    .with_context(|| cannot_judge(&self.input))?,
            );
        }
        for pattern in &self.absent {
            let verdict = check_absence(&current, pattern, &parts);
            judgements.push(verdict.with_context(|| cannot_judge(&self.input))?);
        }
        if let Some((path, limit)) = self.baseline.zip(self.max_growth) {
            let mut baseline = read(&path, &self.baseline_times.applied_to(&self.choice))?;
            let judge = || {
                ensure_same_event(&baseline, &current)?;
                weigh_alike(&mut baseline, &mut current)?;
                let mut view = View::new("", vec![baseline, current], NameDetails::default());
                view.is_absolute = true;
                check_growth(view, limit)
            };
            let against = || format!("{} against {}", cannot_judge(&self.input), path.display());
            judgements.push(judge().with_context(against)?);
        }

        for judgement in &judgements {
            // The status is the answer, even if nobody reads the reasons.
            let _ = io::stdout().write_all(judgement.text.as_bytes());
        }
        let passes = judgements.iter().all(|judgement| judgement.passes);
        Ok(if passes {
            ExitCode::SUCCESS
        } else {
            ExitCode::from(FAILED_LIMIT_STATUS)
        })
    }
}
