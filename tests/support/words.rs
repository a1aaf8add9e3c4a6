//! Command lines, put together from parts.

use std::path::PathBuf;

/// Makes a command line. A `&str` is split at spaces, a `Vec<String>` gives its words, and a
/// `String`, a path or a number is one word.
#[macro_export]
macro_rules! args {
    () => { Vec::<String>::new() };
    ($($part:expr),+ $(,)?) => {{
        let mut words = Vec::<String>::new();
        $($crate::support::words::Words::add_to(&$part, &mut words);)+
        words
    }};
}

/// Keeps `args!` from splitting `text` at its spaces.
pub fn one_word(text: &str) -> String {
    text.to_owned()
}

/// A part of a command line.
pub trait Words {
    fn add_to(&self, words: &mut Vec<String>);
}

impl Words for &str {
    fn add_to(&self, words: &mut Vec<String>) {
        words.extend(self.split_whitespace().map(String::from));
    }
}

impl Words for Vec<String> {
    fn add_to(&self, words: &mut Vec<String>) {
        words.extend_from_slice(self);
    }
}

impl Words for String {
    fn add_to(&self, words: &mut Vec<String>) {
        words.push(self.clone());
    }
}

impl Words for PathBuf {
    fn add_to(&self, words: &mut Vec<String>) {
        words.push(self.display().to_string());
    }
}

impl Words for u32 {
    fn add_to(&self, words: &mut Vec<String>) {
        words.push(self.to_string());
    }
}

impl Words for Vec<PathBuf> {
    fn add_to(&self, words: &mut Vec<String>) {
        words.extend(self.iter().map(|path| path.display().to_string()));
    }
}
