//! Reading collapsed stacks, `a;b;c COUNT`, from any tool.

use std::borrow::Cow;

use anyhow::{Context, Result};

use super::builder::Builder;
use super::profile::Kind;
use crate::codemap::Thread;

pub fn read_collapsed(bytes: &[u8], builder: &mut Builder) -> Result<()> {
    let thread = builder.thread(Thread {
        name: "all threads".to_owned(),
        ..Thread::default()
    });
    let (mut previous, mut frames) = (Vec::<&str>::new(), Vec::new());
    let (text, mut leaf_first) = (decode(bytes), Vec::new());
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(str::trim);
    for (number, line) in (1u64..).zip(lines).filter(|(_, line)| !line.is_empty()) {
        let parsed = line
            .rsplit_once([' ', '\t'])
            .and_then(|(stack, count)| Some((stack.trim_end(), count.parse::<u64>().ok()?)));
        if parsed.is_none() && line.starts_with('#') {
            continue;
        }
        let (stack, count) = parsed.with_context(|| {
            format!("line {number} does not end in a whole number. Expected a perf recording, or collapsed stacks such as 'main;work 12'")
        })?;
        // Neighbouring lines share most of their frames.
        let shared = stack
            .split(';')
            .zip(&previous)
            .take_while(|(name, old)| name == *old)
            .count();
        previous.truncate(shared);
        frames.truncate(shared);
        for name in stack.split(';').skip(shared) {
            let suffixed = [
                Kind::Compiled,
                Kind::C1,
                Kind::Inlined,
                Kind::Interpreted,
                Kind::Kernel,
            ]
            .into_iter();
            let (bare, kind) = suffixed
                .filter_map(|kind| Some((name.strip_suffix(kind.suffix())?, kind)))
                .next()
                .unwrap_or((name, Kind::Other));
            previous.push(name);
            frames.push(builder.frame(bare, "", 0, kind));
        }
        leaf_first.clear();
        leaf_first.extend(frames.iter().rev());
        if count > 0 {
            builder.add(thread, &leaf_first, 0, count, count);
        }
    }
    Ok(())
}

/// PowerShell redirects output as UTF-16.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes),
    };
    String::from_utf16_lossy(
        &bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(unit)
            .collect::<Vec<_>>(),
    )
    .into()
}
