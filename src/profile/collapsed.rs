//! Reading collapsed stacks, `a;b;c COUNT`, from any tool.

use std::borrow::Cow;

use anyhow::{Result, bail};

use super::{Amount, Filter, Observation, Profile, ProfileBuilder, Timing};
use crate::base::Time;
use crate::base::table::Table;
use crate::codemap::Thread;
use crate::formats::kinds::FrameKind;
use crate::source::MetricId;
use crate::symbols::FrameTable;

/// Such a file does not say what it measures, so the profile lists no metric.
pub fn read_collapsed(bytes: &[u8], filter: Filter) -> Result<Profile> {
    let no_span = Time::ORIGIN..Time::ORIGIN;
    let mut builder = ProfileBuilder::new(Table::new(), no_span, filter, Timing::None);
    let thread = builder.add_thread(Thread {
        name: "all threads".to_owned(),
        ..Thread::default()
    });

    let text = decode(bytes);
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .flat_map(|line| line.split('\r'));
    let mut table = FrameTable::default();
    // These are the last line's, root first. The next line shares most of them.
    let mut names = Vec::new();
    let mut frames = Vec::new();
    let mut leaf_first = Vec::new();
    for (number, line) in (1u64..).zip(lines.map(str::trim)) {
        let Some((stack, count)) = split_count(line) else {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            bail!(
                "line {number} does not end in a whole number. Expected a perf recording, or \
                 collapsed stacks such as 'main;work 12'"
            );
        };
        let shared = stack
            .split(';')
            .zip(&names)
            .take_while(|(name, old)| name == *old)
            .count();
        names.truncate(shared);
        frames.truncate(shared);
        for name in stack.split(';').skip(shared) {
            let (bare, kind) = FrameKind::strip_suffix(name);
            names.push(name);
            frames.push(table.add_plain_frame(bare, kind));
        }
        if count > 0 {
            leaf_first.clear();
            leaf_first.extend(frames.iter().rev());
            let amount = Amount {
                samples: count,
                weight: count,
                thousandths: 0,
            };
            let metric = MetricId::from(0);
            builder.add(
                Observation {
                    metric,
                    thread,
                    time: Time::ORIGIN,
                    amount,
                },
                &table,
                &leaf_first,
            );
        }
    }
    Ok(builder.finish())
}

fn split_count(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    Some((stack.trim_end(), count.parse().ok()?))
}

/// PowerShell redirects output as UTF-16.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let to_unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes),
    };
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(to_unit).collect();
    String::from_utf16_lossy(&units).into()
}
