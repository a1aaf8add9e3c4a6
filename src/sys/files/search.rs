//! Searching a large file that another process may change meanwhile.

use std::fs::File;
use std::os::unix::fs::FileExt;

use regex::bytes::Regex;

const PIECE_SIZE: usize = 1 << 20;
/// Pieces overlap by this much, so a longer match may be missed.
const LONGEST_MATCH: usize = 256;

/// The bytes of the first match. `None` too if the file cannot be read.
pub fn find_in_file(file: &File, pattern: &Regex) -> Option<Vec<u8>> {
    let size = file.metadata().ok()?.len();
    let mut buffer = vec![0; PIECE_SIZE + LONGEST_MATCH];
    for start in (0..size).step_by(PIECE_SIZE) {
        let length = (size - start).min(buffer.len() as u64);
        let piece = &mut buffer[..length as usize];
        file.read_exact_at(piece, start).ok()?;
        if let Some(found) = pattern.find(piece) {
            return Some(found.as_bytes().to_vec());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_found_across_two_pieces() {
        let file = tempfile::tempfile().unwrap();
        let pattern = Regex::new("needle [0-9]+;").unwrap();
        file.write_all_at(b"needle 12", PIECE_SIZE as u64 - 3)
            .unwrap();
        assert_eq!(find_in_file(&file, &pattern), None);
        file.write_all_at(b";", PIECE_SIZE as u64 + 6).unwrap();
        assert_eq!(find_in_file(&file, &pattern).unwrap(), b"needle 12;");
    }
}
