//! Copying the files of other processes, whose owners can make them any size at no cost.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

/// Adds to `copy` what `original` has beyond the copy's end, up to the offset `end`. Holes stay holes.
pub fn extend_copy(mut copy: &File, mut original: &File, end: u64) -> io::Result<()> {
    let mut done = copy.metadata()?.len();
    while done < end {
        let data = match lseek(original, done as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => end,
            found => end.min(found? as u64),
        };
        let hole =
            lseek(original, data as i64, Whence::SeekHole).map_or(end, |hole| end.min(hole as u64));
        original.seek(SeekFrom::Start(data))?;
        copy.seek(SeekFrom::Start(data))?;
        let size = io::copy(&mut original.take(hole - data), &mut copy)?;
        // Either only a hole is left, or the file has been cut meanwhile.
        if size == 0 {
            return copy.set_len(end.min(original.metadata()?.len()).max(done));
        }
        done = data + size;
    }
    Ok(())
}

/// Whether two files start with the same `size` bytes. Neither is mapped, so this takes no memory.
pub fn start_alike(files: [&File; 2], size: u64) -> bool {
    const PIECE_SIZE: u64 = 64 << 10;
    let mut pieces = [Vec::new(), Vec::new()];
    (0..size).step_by(PIECE_SIZE as usize).all(|offset| {
        let are_read = files.iter().zip(&mut pieces).all(|(file, piece)| {
            piece.resize(PIECE_SIZE.min(size - offset) as usize, 0);
            file.read_exact_at(piece, offset).is_ok()
        });
        are_read && pieces[0] == pieces[1]
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_copy_follows_its_original_and_takes_no_room_for_holes() {
        const FAR: u64 = 1 << 24;
        let [original, copy] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        for (offset, end) in [(0, 3), (3, FAR), (2 * FAR, 2 * FAR + 3)] {
            original.write_all_at(b"abc", offset).unwrap();
            original.set_len(end).unwrap();
            extend_copy(&copy, &original, end).unwrap();
            assert!(start_alike([&copy, &original], end), "{end}");
        }
        assert!(512 * copy.metadata().unwrap().blocks() < FAR / 4);

        original.write_all_at(b"x", FAR).unwrap();
        assert!(!start_alike([&copy, &original], 2 * FAR));
    }
}
