//! Unpacking a gzipped input.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::MultiGzDecoder;

const MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Profiles shrink up to about 100 times, and a file that is made to fill a disk 1,000 times.
const GREATEST_EXPANSION: u64 = 500;
/// That is checked after each this many bytes.
const STEP: u64 = 32 << 20;

pub fn is_gzipped(file: &File) -> bool {
    let mut start = [0; MAGIC.len()];
    file.read_exact_at(&mut start, 0).is_ok() && start == MAGIC
}

/// Gives an unnamed file.
pub fn unpack(packed: &File) -> Result<File> {
    const REMEDY: &str =
        "If gunzip takes it, set TMPDIR to a folder with more room; otherwise copy it again";

    let mut unpacked = tempfile::tempfile()
        .context("cannot unpack it; set TMPDIR to a folder with room for it")?;
    let mut decoder = MultiGzDecoder::new(packed);
    loop {
        let copied = io::copy(&mut decoder.by_ref().take(STEP), &mut unpacked);
        if copied.map_err(|error| anyhow!("cannot unpack it: {error}. {REMEDY}"))? < STEP {
            unpacked.rewind()?;
            return Ok(unpacked);
        }
        let allowance = GREATEST_EXPANSION * decoder.get_mut().stream_position()?;
        ensure!(
            unpacked.stream_position()? <= allowance,
            "it unpacks to more than {GREATEST_EXPANSION} times its size. If that is right, unpack it with gunzip first"
        );
    }
}
