//! What a user writes to name methods or threads. The page's `pattern.js` has the same rules.

use std::fmt;
use std::str::FromStr;

use regex::Regex;

use crate::model::{Frame, Symbol};

/// A name matches if it contains the text itself, or a match of the text as a regular expression.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// `None` if the text can only be a name.
    expression: Option<Regex>,
}

impl FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        let expression = if is_bracketed_name(text) || text.contains("operator++") {
            None
        } else {
            match Regex::new(&expression_for(text)) {
                Ok(expression) => Some(expression),
                // The start of a name, such as `parse(` or `main(int[])`, is no regular expression.
                Err(_) if text.contains("[]") || text.starts_with(is_start_of_name) => None,
                Err(error) => return Err(error),
            }
        };
        Ok(Self {
            text: text.to_owned(),
            expression,
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it may have been taken from a report with lines.
    pub fn may_name_line(&self) -> bool {
        let after_colon = self.text.rsplit_once(':').map(|(_, rest)| rest);
        after_colon
            .is_some_and(|rest| rest.starts_with(|character: char| character.is_ascii_digit()))
    }

    pub fn is_match(&self, name: &str) -> bool {
        name.contains(&self.text)
            || self
                .expression
                .as_ref()
                .is_some_and(|expression| expression.is_match(name))
    }

    /// Also matches the name as a report spells it, with a library, a line or a kind added.
    pub fn matches_frame(&self, symbol: &Symbol, frame: &Frame) -> bool {
        if self.is_match(&symbol.name) {
            return true;
        }
        let Some(mut rest) = self.text.strip_prefix(&symbol.name) else {
            return false;
        };
        let module = symbol
            .module
            .as_deref()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        for addition in [
            &format!(" [{module}]"),
            &format!(":{}", frame.line),
            frame.kind.suffix(),
        ] {
            rest = rest.strip_prefix(addition).unwrap_or(rest);
        }
        rest.is_empty()
    }
}

fn is_start_of_name(character: char) -> bool {
    character.is_alphabetic() || matches!(character, '_' | '$' | '.' | '<')
}

/// Such as `[idle]` or `[unknown caller]`. As a class of characters it would match nearly any name.
fn is_bracketed_name(text: &str) -> bool {
    let inside = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    inside.is_some_and(|inside| {
        let is_words = inside
            .chars()
            .all(|character| character.is_ascii_lowercase() || character == ' ');
        (is_words && inside.len() >= 4) || inside.contains(" tid=") || inside.contains(".so")
    })
}

/// Also takes `*HashMap*` and `Outer$Inner`, which can mean nothing else.
fn expression_for(text: &str) -> String {
    if text.starts_with('*') {
        return regex::escape(text).replace(r"\*", ".*");
    }
    let continues_name = |next: char| next.is_alphanumeric() || next == '$';
    let mut expression = String::new();
    for (position, character) in text.char_indices() {
        if character == '$'
            && !expression.ends_with('\\')
            && text[position + 1..].starts_with(continues_name)
        {
            expression.push('\\');
        }
        expression.push(character);
    }
    expression
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::FrameKind;

    /// The page's tests read the same file.
    const CASES: &str = include_str!("../../../tests/viewer/patterns.json");

    #[test]
    fn it_matches_as_the_page_does() {
        let cases: Vec<(String, String, bool)> = serde_json::from_str(CASES).unwrap();
        for (text, name, is_match) in cases {
            assert_eq!(
                text.parse::<Pattern>().unwrap().is_match(&name),
                is_match,
                "{text} on {name}"
            );
        }
        assert!("(parse".parse::<Pattern>().is_err());
    }

    #[test]
    fn a_name_may_have_what_a_report_has_added() {
        let symbol = Symbol {
            name: "init".to_owned(),
            module: Some("libz.so.1".to_owned()),
            file: String::new(),
        };
        let frame = Frame {
            symbol: 0.into(),
            line: 12,
            kind: FrameKind::Inlined,
        };
        let matches = |text: &str| {
            text.parse::<Pattern>()
                .unwrap()
                .matches_frame(&symbol, &frame)
        };
        assert!(matches("init [libz.so.1]:12_[i]") && matches("init:12"));
        assert!(!matches("init [libc.so.6]") && !matches("init:13") && !matches("init:120"));
    }
}
