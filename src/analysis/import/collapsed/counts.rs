//! The counts of collapsed stacks, and the lines that look like stacks but are none.

use anyhow::{Result, bail, ensure};

use super::EXPECTED;
use crate::base::Warnings;

/// The headings of a spreadsheet's row of totals, in lower case. An empty heading leaves a bare
/// number, which is a stray line.
const TOTAL_HEADINGS: [&str; 6] = ["total", "totals", "grand total", "subtotal", "sum", "all"];
/// Among fewer stacks, a last count often equals the sum of the others by chance.
const FEWEST_STACKS_OF_A_SUM: u64 = 3;

#[derive(Clone, Copy)]
pub enum Count {
    Whole(u64),
    Decimal(f64),
}

impl Count {
    pub fn parse(word: &str) -> Option<Self> {
        // Rust would also parse `inf`, `NaN` and numbers below zero, which are no counts.
        if !word.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '.' | '+')) {
            return None;
        }
        word.parse().map(Self::Whole).ok().or_else(|| {
            let number: f64 = word.parse().ok()?;
            number.is_finite().then_some(Self::Decimal(number))
        })
    }

    fn value(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Decimal(number) => number,
        }
    }
}

/// Statistics of a file's counts, by which to round them and to detect a misread format.
#[derive(Default)]
pub struct Counts {
    lines: u64,
    sum: f64,
    /// What rounding has taken from the lines so far. The next line makes up for it.
    remainder: f64,
    has_fractions: bool,
    /// The first line whose count is like `1.234`.
    first_with_point: Option<u64>,
    /// Some count is like `56`, and so the file does not give all of them three decimals.
    has_short_counts: bool,
    /// Some count is like `5.5` or `1234`, and so the file does not group its digits with points.
    has_ungrouped_counts: bool,
    stray_lines: u64,
    first_stray_line: u64,
    /// How many of the stray lines have several frames.
    broken_stacks: u64,
    total_row_warning: Option<String>,
}

impl Counts {
    pub fn whole_number_for(&mut self, count: Count) -> u64 {
        self.lines += 1;
        self.sum += count.value();
        match count {
            Count::Whole(whole) => whole,
            Count::Decimal(number) if number.fract() == 0.0 => number as u64,
            Count::Decimal(number) => {
                self.has_fractions = true;
                let rounded = (number + self.remainder).round().max(0.0);
                self.remainder += number - rounded;
                rounded as u64
            }
        }
    }

    /// Whether the file's last line is a row of totals. A function can have such a name too, so the
    /// count must also be the sum of all others.
    pub fn is_total_row(&mut self, number: u64, stack: &str, count: Count) -> bool {
        let is_sum = self.lines > 0 && (count.value() - self.sum).abs() < 0.5;
        if !is_sum || stack.contains(';') {
            return false;
        }
        let heading = stack.trim_end_matches([':', ',', ' ']).to_lowercase();
        let is_total = TOTAL_HEADINGS.contains(&heading.as_str());
        if is_total {
            self.total_row_warning = Some(format!(
                "line {number} is left out, since it is the total of the others"
            ));
        } else if self.lines >= FEWEST_STACKS_OF_A_SUM {
            self.total_row_warning = Some(format!(
                "the count of line {number} is the sum of all others. If that line is a total, delete it"
            ));
        }
        is_total
    }

    /// Checks that the count which ends a line is not just the last group of a number's digits.
    pub fn check_spelling(&mut self, number: u64, line: &str) -> Result<()> {
        if let Some((_, cell)) = line.rsplit_once('\t') {
            ensure!(
                !is_grouped_by(' ', cell),
                "the count of line {number}, {cell}, has a space. Write counts as 1234 or 5.5"
            );
        }
        let word = last_word(line);
        if is_grouped_by('.', word) {
            self.first_with_point.get_or_insert(number);
        } else if word.len() <= 3 && !word.contains('.') {
            self.has_short_counts = true;
        } else {
            self.has_ungrouped_counts = true;
        }
        Ok(())
    }

    pub fn add_stray(&mut self, number: u64, line: &str) -> Result<()> {
        // To pass over `1,234` would lose just the largest counts.
        let word = last_word(line);
        let is_of_a_number = |byte| matches!(byte, b'0'..=b'9' | b',' | b'.');
        ensure!(
            !(word.contains(',') && word.bytes().all(is_of_a_number)),
            "the count of line {number} has a comma. Write counts as 1234 or 5.5"
        );
        let marks = ['.', '\'', '’', '_', '\u{a0}', '\u{202f}'];
        ensure!(
            !marks.into_iter().any(|mark| is_grouped_by(mark, word)),
            "the count of line {number}, {word}, has its digits in groups. Write counts as 1234 or 5.5"
        );
        if self.stray_lines == 0 {
            self.first_stray_line = number;
        }
        self.stray_lines += 1;
        self.broken_stacks += u64::from(line.contains(';'));
        Ok(())
    }

    pub fn explain(self, warnings: &mut Warnings) -> Result<()> {
        let Self {
            stray_lines,
            first_stray_line,
            ..
        } = self;
        if stray_lines > self.lines || self.broken_stacks >= self.lines.max(1) {
            bail!("line {first_stray_line} does not end in a space and a count. {EXPECTED}");
        }
        ensure!(self.lines > 0, "it holds no stacks. {EXPECTED}");
        if let Some(number) = self.first_with_point
            && self.has_short_counts
            && !self.has_ungrouped_counts
        {
            bail!(
                "the point in the count of line {number} may mark thousands or a fraction. Write \
                 counts as 1234, or give all of them decimals"
            );
        }
        if stray_lines > 0 {
            warnings.add(format!(
                "lines that do not end in a count are left out: {stray_lines}, of which line {first_stray_line} is the first"
            ));
        }
        if self.has_fractions {
            warnings.add("counts with fractions are rounded, so that their sum stays. To keep three decimals, multiply them by 1000");
        }
        if let Some(warning) = self.total_row_warning {
            warnings.add(warning);
        }
        Ok(())
    }
}

fn last_word(line: &str) -> &str {
    line.rsplit([' ', '\t']).next().unwrap_or_default()
}

/// Whether `text` is like `12,345,678`, with `mark` for the comma.
fn is_grouped_by(mark: char, text: &str) -> bool {
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once(mark).is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && is_digits(first)
            && !first.starts_with('0')
            && (rest.split(mark)).all(|group| group.len() == 3 && is_digits(group))
    })
}
