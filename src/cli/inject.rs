//! `jitprof inject`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::input::{self, Input};
use super::{say, warn_all, wrong_call};
use crate::base::Warnings;
use crate::formats::perfdata::Recording;
use crate::output::inject::{InjectSettings, PASSES, inject};
use crate::sys::files::Output;

#[derive(clap::Args)]
pub struct InjectArguments {
    /// The recording: a file, a folder from perf record --threads, or - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// The recording to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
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
        let recording = self.open_recording()?;
        input::protect(&[&self.input], &self.output)?;
        let output = Output::named(&self.output, 0o600)?;
        if output.file().is_terminal() {
            return wrong_call("a recording is not for a terminal. Give -o a file, or pipe it on");
        }
        let settings = InjectSettings {
            paths: input::search_paths(&self.input, &self.dump),
            inlines: self.inline,
            writes_images: !self.no_images,
            image_folder: self.folder_of(&output).canonicalize()?,
        };

        let mut warnings = Warnings::default();
        let work = || inject(&recording, output, &settings, &mut warnings);
        let injected = input::with_progress(&recording, PASSES, work);
        warn_all(&warnings);
        let summary = injected.with_context(|| {
            format!(
                "cannot inject {} into {}",
                self.input.display(),
                self.output.display()
            )
        })?;
        say(&summary.to_string());
        Ok(())
    }

    fn open_recording(&self) -> Result<Recording> {
        let cannot_read = input::cannot_read(&self.input);
        match Input::open(&self.input).context(cannot_read.clone())? {
            Input::Recording(recording) => Ok(*recording),
            Input::Periods(_) => bail!("{cannot_read}; -i takes the output of perf record"),
            // Opening the file as a recording fails, with an error that says what is wrong with it.
            Input::Other(file, _) => Recording::open(file)
                .with_context(|| format!("{cannot_read}; -i takes the output of perf record")),
        }
    }

    /// The folder for the images: the output's, or the working folder if the output is a stream.
    fn folder_of(&self, output: &Output) -> PathBuf {
        let here = Path::new(".");
        match (output, self.output.parent()) {
            (Output::Staged(..), Some(folder)) => here.join(folder),
            _ => here.to_owned(),
        }
    }
}
