//! What is left of a thread's name in the 15 bytes that the kernel has for it.
//!
//! Up to JDK 25, the JVM gives the kernel the start of a longer name. Later ones give it the start
//! and the end, with two dots for what lies between.

const OMISSION: &str = "..";

/// Whether the kernel may know the thread whose name is `whole` as `short`.
pub fn is_short_form(short: &str, whole: &str) -> bool {
    // A cut can fall in the middle of a character.
    let is_start =
        |start: &str| whole.starts_with(start.trim_end_matches(char::REPLACEMENT_CHARACTER));
    let is_end = |end: &str| whole.ends_with(end.trim_start_matches(char::REPLACEMENT_CHARACTER));

    // The name may have dots of its own, so any pair of them can be the omission.
    let mut splits = short.match_indices('.').map(|(at, _)| short.split_at(at));
    is_start(short)
        || splits
            .any(|(start, rest)| is_start(start) && rest.strip_prefix(OMISSION).is_some_and(is_end))
}

#[cfg(test)]
mod tests {
    use super::is_short_form;

    #[test]
    fn a_name_is_cut_at_its_end_or_in_its_middle() {
        for (short, whole) in [
            ("main", "main"),
            ("http-nio-8080-e", "http-nio-8080-exec-1"),
            ("http-ni..exec-1", "http-nio-8080-exec-1"),
            ("worker...pool.7", "worker.of.the.1pool.7"),
            (
                "worker\u{fffd}..\u{fffd}pool7",
                "worker\u{e9} of the \u{e9}pool7",
            ),
        ] {
            assert!(is_short_form(short, whole), "{short}");
        }
        assert!(!is_short_form("http-ni..exec-2", "http-nio-8080-exec-1"));
        assert!(!is_short_form("renamed", "http-nio-8080-exec-1"));
    }
}
