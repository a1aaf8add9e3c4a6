//! Showing on a terminal how far a long recording has come.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A recording shorter than this needs no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);

/// A progress bar, which clears its line when it is dropped.
pub struct RecordingProgress {
    start: Instant,
    bar: ProgressBar,
}

impl RecordingProgress {
    /// The bar shows nothing unless standard error is a terminal.
    pub fn new(duration: Option<Duration>) -> Self {
        let (bar, template) = match duration {
            Some(duration) => (
                ProgressBar::new(duration.as_secs()),
                "jitprof: {wide_bar} {pos} of {len} s",
            ),
            None => (
                ProgressBar::no_length(),
                "jitprof: recorded {pos} s; Ctrl-C stops",
            ),
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Self {
            start: Instant::now(),
            bar,
        }
    }

    /// For a command, whose own output would be mixed up with a bar on the same terminal.
    pub fn beside_command(duration: Option<Duration>) -> Self {
        if io::stdout().is_terminal() {
            return Self {
                start: Instant::now(),
                bar: ProgressBar::hidden(),
            };
        }
        Self::new(duration)
    }

    pub fn update(&self) {
        let elapsed = self.start.elapsed();
        if elapsed >= PROGRESS_DELAY && self.bar.position() != elapsed.as_secs() {
            self.bar.set_position(elapsed.as_secs());
        }
    }
}
