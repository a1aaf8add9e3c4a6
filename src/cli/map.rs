//! `jitprof map`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rangemap::RangeMap;

use super::input::{open_dump, protect, warn_of_faults};
use crate::analysis::codemap::LoadedCode;
use crate::base::Address;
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
        let lone = open_dump(&self.file)?;
        let path = self.output.unwrap_or("-".into());
        protect(&[&self.file, &self.file.with_extension("meta")], &path)?;
        let mut lines = String::new();
        for (range, &position) in last_occupants(&lone.code).iter() {
            let size = range.end.offset_from(range.start);
            push_line(&mut lines, range.start.0, size, &lone.code[position].name());
        }
        warn_of_faults(&lone);
        let written = Output::named(&path, 0o600)?.fill(|out| out.write_all(lines.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// For each address, the position in `all` of the code that was there last. perf does not repair
/// overlaps in a map.
fn last_occupants(all: &[LoadedCode]) -> RangeMap<Address, usize> {
    let mut by_time: Vec<_> = all.iter().enumerate().collect();
    by_time.sort_by_key(|(_, code)| code.lifetime.start);
    let mut occupants = RangeMap::new();
    for (position, code) in by_time {
        if !code.range.is_empty() {
            occupants.insert(code.range.clone(), position);
        }
    }
    occupants
}
