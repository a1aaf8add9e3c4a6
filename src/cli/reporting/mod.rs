//! From inputs to a written report, for `record`, `report` and `diff`.

mod flags;
mod reading;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use flags::{ChoiceFlags, ShapeFlags};
use reading::ProfileReader;

use super::{input, say, warn_all, wrong_call};
use crate::base::Warnings;
use crate::report::{Exhibit, Format, View};
use crate::sys::files::Output;

/// A report whose destination has been checked, so that a mistake shows before any long work.
pub struct Report {
    shape: ShapeFlags,
    pub format: Format,
    path: PathBuf,
    output: Output,
}

impl Report {
    pub fn prepare(shape: ShapeFlags, path: Option<PathBuf>, inputs: &[&Path]) -> Result<Self> {
        let path = path.unwrap_or("-".into());
        let format = match shape.format {
            Some(format) => format,
            None => format_of(&path)?,
        };
        input::protect(inputs, &path)?;
        let output = Output::named(&path, 0o666)?;
        if format.is_binary() && output.file().is_terminal() {
            return wrong_call("this format is not for a terminal. Give -o a file");
        }
        Ok(Self {
            shape,
            format,
            path,
            output,
        })
    }

    /// With two inputs, compares them.
    pub fn write(self, inputs: &[&Path], choice: &ChoiceFlags, default_title: &str) -> Result<()> {
        let reader = ProfileReader {
            choice,
            shape: &self.shape,
            format: self.format,
        };
        let mut exhibits = Vec::new();
        for path in inputs {
            let mut warnings = Warnings::default();
            let read = reader.read(path, &mut warnings);
            warn_all(&warnings);
            let mut exhibit = read.with_context(|| input::cannot_read(path))?;
            exhibit.profile.warnings = warnings;
            if let Some(earlier) = exhibits.first() {
                check_comparable(earlier, &exhibit)?;
            }
            ensure!(
                exhibit.profile.has_weight(),
                "no samples of {} are left to show. Loosen the filters, or record for longer",
                path.display()
            );
            exhibits.push(exhibit);
        }

        let title = self.shape.title.as_deref().unwrap_or(default_title);
        let view = View::new(title, exhibits, self.shape.labels());
        let is_file = matches!(self.output, Output::Staged(..));
        let written = self
            .output
            .fill(|out| self.format.write(&view, self.shape.top, out));
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        if is_file {
            say(&format!(
                "wrote {} ({} samples)",
                self.path.display(),
                view.samples()
            ));
        }
        Ok(())
    }
}

fn format_of(path: &Path) -> Result<Format> {
    if path == Path::new("-") {
        return Ok(Format::Text);
    }
    if let Some(format) = Format::of_path(path) {
        return Ok(format);
    }
    let extensions = Format::ALL.map(|format| format.extensions()[0]).join(", ");
    wrong_call(format!(
        "cannot tell the format of {}. End it in one of {extensions}, or pass --format",
        path.display()
    ))
}

fn check_comparable(before: &Exhibit, after: &Exhibit) -> Result<()> {
    if let (Some(before), Some(after)) = (before.metric(), after.metric())
        && (before.name_without_modifiers(), before.java)
            != (after.name_without_modifiers(), after.java)
    {
        bail!(
            "the recordings are of different events, {} and {}. Choose one that both have with \
             --event",
            before.name,
            after.name
        );
    }
    Ok(())
}
