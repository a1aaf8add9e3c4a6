//! Unpacking a gzipped input.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::MultiGzDecoder;

const MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Profiles shrink up to about 100 times, and a file that is made to fill a disk 1,000 times.
const GREATEST_EXPANSION: u64 = 500;
/// The expansion is checked after each this many bytes.
const STEP: u64 = 32 << 20;

pub fn is_gzipped(file: &File) -> bool {
    let mut start = [0; MAGIC.len()];
    file.read_exact_at(&mut start, 0).is_ok() && start == MAGIC
}

/// Unpacks into a temporary file that has no name.
pub fn unpack(packed: &File) -> Result<File> {
    const REMEDY: &str =
        "If gunzip takes it, set TMPDIR to a folder with more room; otherwise copy it again";

    let mut unpacked = tempfile::tempfile()
        .context("cannot unpack it; set TMPDIR to a folder with room for it")?;
    unpack_into(packed, &mut unpacked, u64::MAX).map_err(|error| {
        match error.downcast::<io::Error>() {
            Ok(error) => anyhow!("cannot unpack it: {error}. {REMEDY}"),
            Err(other) => other,
        }
    })?;
    unpacked.rewind()?;
    Ok(unpacked)
}

/// Stops after `most` bytes.
pub(super) fn unpack_into(mut packed: &File, out: &mut impl Write, most: u64) -> Result<()> {
    let mut decoder = MultiGzDecoder::new(packed).take(most);
    let mut size = 0;
    while io::copy(&mut decoder.by_ref().take(STEP), out)? == STEP {
        size += STEP;
        ensure!(
            size <= GREATEST_EXPANSION * packed.stream_position()?,
            "it unpacks to more than {GREATEST_EXPANSION} times its size. If that is right, unpack it with gunzip first"
        );
    }
    Ok(())
}
