//! Making untrusted names and raw bytes safe to write.

use std::borrow::Cow;

const LINE_SEPARATOR: char = '\u{2028}';
const PARAGRAPH_SEPARATOR: char = '\u{2029}';

/// Replaces line breaks, NUL and the other control characters (terminal escapes among them) with
/// spaces.
pub fn single_line(text: &str) -> Cow<'_, str> {
    if is_plain_ascii(text) || !text.contains(is_unprintable) {
        return text.into();
    }
    text.replace(is_unprintable, " ").into()
}

/// Puts a source file's path on a single line, and replaces its colons, at which perf would stop.
pub fn source_file(path: &str) -> Cow<'_, str> {
    if is_plain_ascii(path) && !path.contains(':') {
        return path.into();
    }
    single_line(path).replace(':', "_").into()
}

/// The name that perf gets for code: on one line, and made from the address if there is none.
pub fn code_name(name: &str, address: u64) -> Cow<'_, str> {
    if name.is_empty() {
        format!("jit_{address:x}").into()
    } else {
        single_line(name)
    }
}

/// At most `most_bytes` of `text`, which then end in an ellipsis.
pub fn shortened(text: &str, most_bytes: usize) -> Cow<'_, str> {
    const ELLIPSIS: char = '…';
    if text.len() <= most_bytes {
        return text.into();
    }
    let mut ends = (0..=most_bytes.saturating_sub(ELLIPSIS.len_utf8())).rev();
    let end = ends.find(|&end| text.is_char_boundary(end)).unwrap_or(0);
    format!("{}{ELLIPSIS}", &text[..end]).into()
}

/// Two lower-case digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Splits `text` after the digits and dots with which it starts.
pub fn split_after_number(text: &str) -> (&str, &str) {
    let rest = text.trim_start_matches(|next: char| next.is_ascii_digit() || next == '.');
    text.split_at(text.len() - rest.len())
}

fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, LINE_SEPARATOR | PARAGRAPH_SEPARATOR)
}

/// A quick test that nearly every name passes. Unlike `all`, the fold never stops early, which lets
/// the compiler check many bytes at once.
fn is_plain_ascii(text: &str) -> bool {
    text.bytes()
        .fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'))
}
