//! `jitprof diff`

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ValueEnum};

use super::reporting::{BaselineTimes, ChoiceFlags, Report, ShapeFlags};
use super::wrong_call;
use crate::output::report::Format;

#[derive(clap::Args)]
#[command(mut_arg("format", offer_only_comparisons))]
pub struct DiffArguments {
    /// Any input of report
    before: PathBuf,
    /// Any input of report
    after: PathBuf,
    /// .html or .svg for a red and blue flame graph, .txt or .collapsed [default: a table on
    /// standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Compare time or bytes, and not each side's shares
    #[arg(long)]
    absolute: bool,
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    baseline_times: BaselineTimes,
    #[command(flatten)]
    shape: ShapeFlags,
}

/// The other formats are hidden and not unknown, so that they get our own error.
fn offer_only_comparisons(flag: Arg) -> Arg {
    let formats = Format::value_variants()
        .iter()
        .filter_map(|format| Some(format.to_possible_value()?.hide(!format.can_compare())));
    let ignore_case = true;
    let parse = move |name: String| Format::from_str(&name, ignore_case);
    flag.value_parser(PossibleValuesParser::new(formats).try_map(parse))
}

impl DiffArguments {
    pub fn run(self) -> Result<()> {
        let inputs = [&*self.before, &*self.after];
        let mut report = Report::prepare(self.shape, self.output, &inputs)?;
        report.is_absolute = self.absolute;
        if report.format == Format::Tree {
            return wrong_call(
                "a tree is of one profile. Compare call trees with -o diff.html, or drop --format",
            );
        }
        if !report.format.can_compare() {
            return wrong_call("a comparison can be written as .html, .svg, .txt or .collapsed");
        }
        let title = format!("{} → {}", self.before.display(), self.after.display());
        let earlier = self.baseline_times.applied_to(&self.choice);
        report.write(
            &[(&self.before, &earlier), (&self.after, &self.choice)],
            &title,
        )
    }
}
