//! Making untrusted names and raw bytes safe to write.

use std::borrow::Cow;

/// Replaces line breaks, NUL and the other control characters (terminal escapes among them) with
/// spaces.
pub fn single_line(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    if !is_plain_ascii(text) && text.contains(is_unsafe) {
        text.replace(is_unsafe, " ").into()
    } else {
        text.into()
    }
}

/// The same for a source file's path, in which perf would stop at a colon.
pub fn source_file(path: &str) -> Cow<'_, str> {
    if is_plain_ascii(path) && !path.contains(':') {
        path.into()
    } else {
        single_line(path).replace(':', "_").into()
    }
}

fn is_plain_ascii(text: &str) -> bool {
    text.bytes()
        .fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'))
}

/// The name that perf gets for code: on one line, and made from the address if there is none.
pub fn code_name(name: &str, address: u64) -> Cow<'_, str> {
    if name.is_empty() {
        format!("jit_{address:x}").into()
    } else {
        single_line(name)
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
