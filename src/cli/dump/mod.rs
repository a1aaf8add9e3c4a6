//! `jitprof dump`

mod check;
mod listing;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use listing::Listing;

use super::input::{cannot_read, open_dump, warn_of_faults};
use crate::jitdump::Reader;
use crate::sys::files;

#[derive(clap::Args)]
pub struct DumpArguments {
    /// A jit-PID.dump of any runtime
    file: PathBuf,
    /// Print one JSON object for each line
    #[arg(long)]
    json: bool,
    /// List nothing, and exit with 1 if the dump or its meta file has a fault
    #[arg(long)]
    check: bool,
}

impl DumpArguments {
    pub fn run(self) -> Result<()> {
        let lone = open_dump(&self.file)?;
        let file = File::open(&self.file).with_context(|| cannot_read(&self.file))?;
        let bytes = files::map(&file)?;
        let reader = Reader::new(&bytes)?;
        if self.check {
            return check::check(&self.file, reader, lone.dump.faults);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        Listing::new(&lone, self.json).write(reader, &mut out)?;
        out.flush()?;
        warn_of_faults(&lone);
        Ok(())
    }
}
