//! Making untrusted names and raw bytes safe to write.

use std::borrow::Cow;

/// Replaces line breaks, NUL and the other control characters (terminal escapes among them) with spaces.
pub fn single_line(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let is_plain_ascii = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if !is_plain_ascii && text.contains(is_unsafe) { text.replace(is_unsafe, " ").into() } else { text.into() }
}

/// The name that perf gets for code: on one line, and made from the address if there is none.
pub fn code_name(name: &str, address: u64) -> Cow<'_, str> {
    if name.is_empty() { format!("jit_{address:x}").into() } else { single_line(name) }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
