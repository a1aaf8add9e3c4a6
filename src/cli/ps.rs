//! `jitprof ps`

use std::io::{self, Write};

use anyhow::Result;

use super::say;
use crate::capture::attach::{ListedJvm, list_jvms};
use crate::model::Unit;
use crate::output::report::spell;

const UNKNOWN: &str = "?";
/// As many digits as container runtimes show.
const SHORT_ID_LENGTH: usize = 12;
const COLUMN_COUNT: usize = 9;
/// Each heading, and whether its column holds numbers.
const COLUMNS: [(&str, bool); COLUMN_COUNT] = [
    ("PID", true),
    ("USER", false),
    ("JDK", false),
    ("UPTIME", true),
    ("CPU", true),
    ("RESIDENT", true),
    ("AGENT", false),
    ("CONTAINER", false),
    ("MAIN", false),
];

#[derive(clap::Args)]
pub struct PsArguments {
    /// Print a JSON array, with an object for each JVM
    #[arg(long)]
    json: bool,
}

impl PsArguments {
    pub fn run(self) -> Result<()> {
        let jvms = list_jvms()?;
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&jvms)?)?;
        } else if jvms.is_empty() {
            say("this user can see no JVM");
        } else {
            writeln!(out, "{}", table_of(&jvms).join("\n"))?;
        }
        Ok(())
    }
}

/// A line of headings, and then a line for each JVM.
pub fn table_of(jvms: &[ListedJvm]) -> Vec<String> {
    let headings = COLUMNS.map(|(heading, _)| heading.to_owned());
    let rows = Vec::from_iter([headings].into_iter().chain(jvms.iter().map(cells_of)));
    let width_of = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = Vec::from_iter((0..COLUMN_COUNT).filter_map(width_of));
    let line_of = |row: &[String; COLUMN_COUNT]| {
        let cells = row.iter().zip(&widths).zip(COLUMNS);
        let padded = cells.map(|((cell, &width), (_, has_numbers))| {
            if has_numbers {
                format!("{cell:>width$}")
            } else {
                format!("{cell:<width$}")
            }
        });
        Vec::from_iter(padded).join("  ").trim_end().to_owned()
    };
    rows.iter().map(line_of).collect()
}

fn cells_of(jvm: &ListedJvm) -> [String; COLUMN_COUNT] {
    let container = match &jvm.container {
        Some(id) if id.starts_with("pidns") => id,
        Some(id) => id.get(..SHORT_ID_LENGTH).unwrap_or(id),
        None => "-",
    };
    let cells = [
        Some(jvm.pid.to_string()),
        jvm.user.clone().or_else(|| Some(jvm.uid.to_string())),
        jvm.jdk.clone(),
        jvm.uptime_seconds.map(spell_uptime),
        jvm.cpu_percent.map(|percent| format!("{percent:.0}%")),
        jvm.resident_bytes.map(|bytes| spell(bytes, Unit::Bytes)),
        jvm.agent
            .map(|has| if has { "yes" } else { "no" }.to_owned()),
        Some(container.to_owned()),
        jvm.main.clone(),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| UNKNOWN.to_owned()))
}

/// In its two largest units, such as `3h07m`.
pub fn spell_uptime(seconds: f64) -> String {
    let seconds = seconds as u64;
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m{:02}s", seconds % 60),
        (0, _, _) => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{days}d{:02}h", hours % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_uptime_has_its_two_largest_units() {
        let spelled = [59.9, 60.0, 3599.0, 11_220.0, 90_000.0].map(spell_uptime);
        assert_eq!(spelled, ["59s", "1m00s", "59m59s", "3h07m", "1d01h"]);
    }
}
