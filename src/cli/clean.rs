//! `jitprof clean`

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::say;
use crate::base::units::{parse_duration, parse_size};
use crate::clean::{CleanSettings, CleanTotals, clean};

const BYTES_PER_MEGABYTE: f64 = 1e6;

#[derive(clap::Args)]
pub struct CleanArguments {
    /// List what would be removed, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Remove the dumps that nothing has been added to for this long, such as 12h or 0
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_duration)]
    older_than: Duration,
    /// Remove newer dumps too, the oldest first, until those left take at most this, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Where the dumps are [default: .debug/jit in JITDUMPDIR or HOME]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

impl CleanArguments {
    pub fn run(self) -> Result<()> {
        let settings = CleanSettings {
            folder: self.folder,
            older_than: self.older_than,
            max_size: self.max_size,
            is_dry_run: self.dry_run,
        };
        let CleanTotals { dumps, bytes } = clean(&settings, &mut io::stdout())?;
        let verb = if self.dry_run {
            "would remove"
        } else {
            "removed"
        };
        let megabytes = bytes as f64 / BYTES_PER_MEGABYTE;
        say(&format!("{verb} {dumps} dumps, {megabytes:.1} MB"));
        Ok(())
    }
}
