//! `jitprof report`

use std::path::PathBuf;

use anyhow::Result;

use super::reporting::{ChoiceFlags, Report, ShapeFlags};
use super::wrong_call;

const EVENT_HELP: &str =
    "The event to show, if the recording has several; .html and .jfr get all by default";

#[derive(clap::Args)]
#[command(mut_arg("event", |event| event.help(EVENT_HELP)))]
pub struct ReportArguments {
    /// A recording, raw or injected, a flight recording, a pprof, a watch's folder or collapsed
    /// stacks; - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// Its extension picks the format [default: text on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Many tools take their input like this, so it gets a better answer than clap's.
    #[arg(hide = true)]
    input_without_flag: Option<PathBuf>,
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    shape: ShapeFlags,
}

impl ReportArguments {
    pub fn run(self) -> Result<()> {
        if let Some(path) = &self.input_without_flag {
            let path = path.display();
            return wrong_call(format!("unexpected '{path}'. To read it, write -i {path}"));
        }
        let inputs = [&*self.input];
        let report = Report::prepare(self.shape, self.output, &inputs)?;
        report.write(
            &[(&self.input, &self.choice)],
            &self.input.to_string_lossy(),
        )
    }
}
