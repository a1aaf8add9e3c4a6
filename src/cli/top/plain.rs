//! Without a terminal: tables for each period.

use std::io::{self, BufWriter, Write};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::feed::Feed;
use super::window::Sum;
use super::{POLL_INTERVAL, Subject, TopArguments};
use crate::cli::record::Interrupts;
use crate::cli::warn;
use crate::output::report::{Measure, spell_count};
use crate::output::store::Period;

const PERIOD: Duration = Duration::from_secs(5);
/// Stopping takes a moment, which is no period of its own if `-d` ends with one.
const TIME_TO_STOP: Duration = Duration::from_millis(250);
const ROWS: usize = 10;

pub fn print(subject: &Subject, flags: &TopArguments, interrupts: &mut Interrupts) -> Result<()> {
    let mut feed = Feed::start(subject, flags.event, PERIOD, flags.duration)?;
    let mut out = BufWriter::new(io::stdout());
    let mut has_printed = false;
    loop {
        if interrupts.take_pending().is_some() {
            feed.ask_to_stop();
        }
        match feed.periods.recv_timeout(POLL_INTERVAL) {
            Ok(period) if has_printed && period.length < TIME_TO_STOP => {}
            Ok(period) => {
                write_period(subject, &period, &mut out)?;
                has_printed = true;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if let count @ 1.. = feed.take_dropped_count() {
            let periods = spell_count(count, "period");
            warn(&format!(
                "left out {periods}, since the output was not read in time"
            ));
        }
    }
    feed.finish()?.check(subject, flags.event, has_printed)
}

fn write_period(subject: &Subject, period: &Period, out: &mut impl Write) -> Result<()> {
    let Some(sum) = Sum::of(&[period]) else {
        return Ok(());
    };
    let end = Timestamp::UNIX_EPOCH.checked_add(period.date + period.length)?;
    let end = end.to_zoned_datetime(TimeZone::system());
    writeln!(out, "{}  {}", end.strftime("%F %T"), subject.heading())?;
    let glance = sum.whole().glance(Measure::Own);
    glance.write(ROWS, out)?;
    if let Some(hottest) = glance.methods.rows.first() {
        let callers = sum.whole().callers_of(&hottest.name);
        callers.write(&format!("caller of {}", hottest.name), ROWS, out)?;
    }
    writeln!(out)?;
    Ok(out.flush()?)
}
