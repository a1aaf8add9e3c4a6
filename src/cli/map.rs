//! `jitprof map`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rangemap::RangeMap;

use super::input::{open_dump, protect};
use super::warn_all;
use crate::perfmap::push_line;
use crate::sys::files::Output;

#[derive(clap::Args)]
pub struct MapArguments {
    /// A jit-PID.dump of any runtime
    file: PathBuf,
    /// The map to write, such as /tmp/perf-PID.map [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl MapArguments {
    pub fn run(self) -> Result<()> {
        let (dump, path) = (open_dump(&self.file)?, self.output.unwrap_or("-".into()));
        protect(&[&self.file, &self.file.with_extension("meta")], &path)?;
        // perf does not repair overlaps, so each address goes to its last occupant here.
        let mut placements: Vec<_> = dump
            .placements
            .iter()
            .filter(|placement| !placement.range.is_empty())
            .collect();
        placements.sort_by_key(|placement| placement.from);
        let occupants: RangeMap<_, _> = placements
            .into_iter()
            .map(|placement| (placement.range.clone(), placement.code))
            .collect();
        let mut lines = String::new();
        for (range, &code) in occupants.iter() {
            push_line(
                &mut lines,
                range.start,
                range.end - range.start,
                &dump.codes[code as usize].name(),
            );
        }
        warn_all(&dump.faults.clone().into());
        Output::named(&path, 0o600)?
            .fill(|out| out.write_all(lines.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
