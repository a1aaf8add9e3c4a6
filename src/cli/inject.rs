//! `jitprof inject`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::input::{self, Input};
use super::{say, warn_all, wrong_call};
use crate::formats::perfdata::Recording;
use crate::inject::{PASSES, Settings, inject};
use crate::sys::files::Output;

#[derive(clap::Args)]
pub struct InjectArguments {
    /// The recording: a file, a folder from perf record --threads, or - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// The recording to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Accepted, as by perf inject, and changes nothing
    #[arg(short, long)]
    jit: bool,
    /// Give inlined Java methods frames of their own in call chains
    #[arg(long)]
    inline: bool,
    /// Add the records, but write no images
    #[arg(short = 'E', long)]
    no_images: bool,
    /// A dump, or a folder of them, that is no longer where the recording says
    #[arg(long, value_name = "PATH")]
    dump: Vec<PathBuf>,
}

impl InjectArguments {
    pub fn run(self) -> Result<()> {
        let recording =
            match Input::open(&self.input).with_context(|| input::cannot_read(&self.input))? {
                Input::Recording(recording) => *recording,
                Input::Other(file) => Recording::open(file).with_context(|| {
                    format!(
                        "{}; -i takes the output of perf record",
                        input::cannot_read(&self.input)
                    )
                })?,
            };
        input::protect(&[&self.input], &self.output)?;
        let output = Output::named(&self.output, 0o600)?;
        if output.file().is_terminal() {
            return wrong_call("a recording is not for a terminal. Give -o a file, or pipe it on");
        }
        let folder = self
            .output
            .parent()
            .filter(|_| matches!(output, Output::Staged(..)))
            .unwrap_or(Path::new(""));
        let settings = Settings {
            sources: input::sources(&self.input, &self.dump),
            inline: self.inline,
            write_images: !self.no_images,
            image_folder: Path::new(".").join(folder).canonicalize()?,
        };
        let mut warnings = Vec::new();
        let summary = input::with_progress(&recording, PASSES, || {
            inject(&recording, output, &settings, &mut warnings)
        });
        warn_all(&warnings.into());
        say(&summary
            .with_context(|| {
                format!(
                    "cannot inject {} into {}",
                    self.input.display(),
                    self.output.display()
                )
            })?
            .to_string());
        Ok(())
    }
}
