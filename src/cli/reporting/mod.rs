//! From inputs to a written report, for `record`, `report` and `diff`.

mod flags;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use flags::{Choice, View};

use super::input::{self, Input};
use super::{say, warn_all, wrong_call};
use crate::base::text::single_line;
use crate::java::names::Style;
use crate::report::Format;
use crate::stacks::{self, Builder, Filter, Labels, Selection};
use crate::sys::files::{self, Output};

/// A report whose destination has been checked, so that a mistake shows before any long work.
pub struct Report {
    view: View,
    pub format: Format,
    path: PathBuf,
    output: Output,
}

impl Report {
    pub fn prepare(view: View, path: Option<PathBuf>, inputs: &[&Path]) -> Result<Self> {
        let path = path.unwrap_or("-".into());
        let Some(format) = view
            .format
            .or(Format::of_path(&path))
            .or((path == Path::new("-")).then_some(Format::Text))
        else {
            let extensions = Format::EXTENSIONS
                .map(|(extension, _)| extension)
                .join(", ");
            return wrong_call(format!(
                "cannot tell the format of {}. End it in one of {extensions}, or pass --format",
                path.display()
            ));
        };
        input::protect(inputs, &path)?;
        let output = Output::named(&path, 0o666)?;
        if format.is_binary() && output.file().is_terminal() {
            return wrong_call("this format is not for a terminal. Give -o a file");
        }
        Ok(Self {
            view,
            format,
            path,
            output,
        })
    }

    /// With two inputs, compares them.
    pub fn write(self, inputs: &[&Path], choice: &Choice, default_title: &str) -> Result<()> {
        let view = self.view;
        let filter = Filter {
            include: view.include,
            exclude: view.exclude,
            threads: view.thread,
        };
        let mut builder = Builder::new(
            filter,
            Labels {
                threads: view.threads,
                lines: view.lines,
                kinds: view.kinds,
            },
            self.format.detail(),
        );
        builder.profile.is_comparison = inputs.len() > 1;
        builder.profile.title =
            single_line(view.title.as_deref().unwrap_or(default_title)).into_owned();
        for (side, path) in inputs.iter().enumerate() {
            builder.side = side;
            let earlier_event = builder.profile.event.clone();
            let read = read(path, choice, (view.names, !view.no_inline), &mut builder);
            warn_all(&builder.profile.notes.clone().into());
            read.with_context(|| input::cannot_read(path))?;
            let base = |event: &str| event.split([':', '/']).next().map(String::from);
            if !earlier_event.is_empty() && base(&earlier_event) != base(&builder.profile.event) {
                bail!(
                    "the recordings are of different events, {earlier_event} and {}. Choose one that both have with --event",
                    builder.profile.event
                );
            }
            ensure!(
                builder.profile.total_weights()[side] > 0,
                "no samples of {} are left to show. Loosen the filters, or record for longer",
                path.display()
            );
            if builder.profile.is_comparison {
                builder.profile.notes.clear();
            }
        }
        let is_file = matches!(self.output, Output::Staged(..));
        let profile = builder.profile;
        self.output
            .fill(|out| self.format.write(&profile, view.top, out))
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        if is_file {
            say(&format!(
                "wrote {} ({} samples)",
                self.path.display(),
                profile.samples()
            ));
        }
        Ok(())
    }
}

fn read(
    path: &Path,
    choice: &Choice,
    (style, inline): (Style, bool),
    builder: &mut Builder,
) -> Result<()> {
    let Choice {
        event,
        pid,
        from,
        to,
        dump,
        expects_java,
    } = choice;
    match Input::open(path)? {
        Input::Recording(recording) => {
            let (sources, from) = (input::sources(path, dump), from.unwrap_or_default());
            let selection = Selection {
                sources,
                event: event.clone(),
                pids: pid.clone(),
                from,
                to: *to,
                style,
                inline,
                names_kernel: true,
                expects_java: *expects_java,
            };
            input::with_progress(&recording, stacks::PASSES, || {
                stacks::collect(&recording, &selection, builder)
            })
        }
        Input::Other(file) if file.metadata()?.len() == 0 => {
            bail!("it is empty. Expected a perf recording, or collapsed stacks")
        }
        Input::Other(_) if !pid.is_empty() || from.is_some() || to.is_some() => {
            wrong_call("collapsed stacks have no processes or times; drop --pid, --from and --to")
        }
        Input::Other(file) => stacks::read_collapsed(files::map(&file)?, builder),
    }
}
