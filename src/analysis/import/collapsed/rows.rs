//! Cutting the text into stacks and counts.
//!
//! A spreadsheet splits each line into cells, at tabs, semicolons or commas. When it saves them, it
//! puts quotes around some or all cells, and pads short rows with empty ones.

use std::borrow::Cow;

use anyhow::{Result, ensure};

use super::EXPECTED;
use super::counts::Count;

/// A line is copied several times while it is read.
const LONGEST_LINE: usize = 16 << 20;
const CELL_SEPARATORS: [char; 3] = ['\t', ';', ','];

/// The lines of `text`, each with its number and without padding. Comments and empty lines are left
/// out.
pub fn lines_of(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    (1..)
        .zip(lines.map(without_padding))
        .filter(|(_, line)| !line.is_empty() && !is_comment(line))
}

fn without_padding(line: &str) -> &str {
    let mut rest = line.trim_start();
    loop {
        rest = rest.trim_end_matches([' ', '\t', ';', ',']);
        match rest.strip_suffix("\"\"") {
            Some(before) if before.is_empty() || before.ends_with(CELL_SEPARATORS) => rest = before,
            _ => return rest,
        }
    }
}

/// A stack may start with `#` too, as in `#1;run 5`.
fn is_comment(line: &str) -> bool {
    let line = line.strip_prefix('"').unwrap_or(line);
    line.starts_with("# ") || (line.starts_with('#') && !line.contains(';'))
}

/// The separators and columns that all lines of one file share.
pub struct Dialect {
    /// A tab, if a spreadsheet has had a cell for each frame and has saved those with tabs.
    pub frame_separator: char,
    /// A `;` or a `,`, if some line has shown that one stands before the counts.
    count_separator: Option<char>,
    /// Every line has two counts, as `diff` writes them.
    pub has_two_counts: bool,
}

impl Dialect {
    pub fn of(text: &str) -> Result<Self> {
        let mut dialect = Self {
            frame_separator: ';',
            count_separator: None,
            has_two_counts: false,
        };
        for (number, line) in lines_of(text) {
            ensure!(
                line.len() <= LONGEST_LINE,
                "line {number} has more than {} MB. {EXPECTED}",
                LONGEST_LINE >> 20
            );
            dialect.count_separator = dialect.count_separator.or(separator_after_quote(line));
        }
        let all_stacks = |dialect: &Self, is_so: fn(&str) -> bool| {
            lines_of(text).all(|(_, line)| {
                let line = dialect.without_cell_marks(line);
                dialect.split(&line).is_none_or(|(stack, _)| is_so(stack))
            })
        };
        dialect.has_two_counts = all_stacks(&dialect, |stack| split_count(stack).is_some());
        if all_stacks(&dialect, |stack| !stack.contains(';')) {
            dialect.frame_separator = '\t';
        }
        Ok(dialect)
    }

    /// The line without quotes around its cells, and with a tab before a cell that has the count.
    pub fn without_cell_marks<'a>(&self, line: &'a str) -> Cow<'a, str> {
        if !line.contains('"') && self.count_separator.is_none() {
            return line.into();
        }
        let count_separator = separator_after_quote(line).or(self.count_separator);
        let mut plain = String::with_capacity(line.len());
        let mut last_separator = None;
        let mut rest = line;
        loop {
            if let Some((cell, after)) = split_quoted_cell(rest) {
                plain += &cell.replace("\"\"", "\"");
                rest = after;
            }
            let Some(end) = rest.find(CELL_SEPARATORS) else {
                break;
            };
            last_separator = Some(plain.len() + end);
            plain += &rest[..=end];
            rest = &rest[end + 1..];
        }
        plain += rest;
        if let (Some(position), Some(separator)) = (last_separator, count_separator)
            && plain[position..].starts_with(separator)
        {
            plain.replace_range(position..=position, "\t");
        }
        plain.truncate(plain.trim_end().len());
        plain.into()
    }

    /// The stack and the count of a line that has no cell marks.
    pub fn split<'a>(&self, line: &'a str) -> Option<(&'a str, Count)> {
        let (rest, count) = split_count(line)?;
        match split_count(rest) {
            Some((stack, _)) if self.has_two_counts => Some((stack, count)),
            _ => Some((rest, count)),
        }
    }
}

/// The contents of the quoted cell with which `text` starts, and what follows its closing quote.
fn split_quoted_cell(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('"')?;
    let mut end = inside.find('"')?;
    while inside[end + 1..].starts_with('"') {
        end += 2 + inside[end + 2..].find('"')?;
    }
    let after = &inside[end + 1..];
    let ends_cell =
        after.is_empty() || after.starts_with(CELL_SEPARATORS) || after.starts_with(' ');
    ends_cell.then(|| (&inside[..end], after))
}

/// The `,` of `"a;b",4` or of `"a;b","4"`.
fn separator_after_quote(line: &str) -> Option<char> {
    let (before, last_cell) = line.rsplit_once(CELL_SEPARATORS)?;
    let separator = line[before.len()..].chars().next()?;
    let is_count = Count::parse(last_cell.trim_matches([' ', '"'])).is_some();
    (separator != '\t' && before.ends_with('"') && is_count).then_some(separator)
}

fn split_count(line: &str) -> Option<(&str, Count)> {
    let (stack, word) = line.rsplit_once([' ', '\t'])?;
    Some((stack.trim_end(), Count::parse(word)?))
}
