//! `jitprof spans`

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::reporting::{ChoiceFlags, Needs, ShapeFlags, read_profile};
use crate::model::profile::{NO_SPANS, Pattern, Slowness};
use crate::output::report::{Format, SpanReport};

#[derive(clap::Args)]
#[command(mut_arg("event", |event| event.help("The event by which slow spans are compared [default: wall, if it is there]")))]
pub struct SpansArguments {
    /// Only the spans whose name matches this pattern
    pattern: Option<Pattern>,
    /// A recording or a flight recording
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// Which spans count as slow: a time such as 100ms, or a percentile [default: p99]
    #[arg(long, value_name = "TIME|pNN")]
    slower_than: Option<Slowness>,
    /// How many names the text lists
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print JSON, with every name
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: ChoiceFlags,
}

impl SpansArguments {
    pub fn run(self) -> Result<()> {
        let path = self.input.display();
        let mut shown = read_profile(
            &self.input,
            &self.choice.preferring_wall(),
            &ShapeFlags::default(),
            Needs::of(Format::Text),
        )?;
        ensure!(
            !shown.profile.spans.is_empty(),
            "cannot list the spans of {path}: {NO_SPANS}"
        );
        shown.profile.weigh_in_time(shown.metric);
        let report = SpanReport::new(&shown, self.pattern.as_ref(), self.slower_than);
        ensure!(
            !report.is_empty(),
            "no span of {path} has such a name, at the chosen time. Leave out the pattern, --from and --to. Another file is given with -i"
        );
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            report.write_json(&mut out)?;
        } else {
            report.write_text(self.top, &mut out)?;
        }
        Ok(out.flush()?)
    }
}
