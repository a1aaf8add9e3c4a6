//! The messages that must wait while a live view has the terminal.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::base::text::{shortened, single_line};

/// Beyond this, the oldest go.
const MOST_MESSAGES: usize = 100;
const LONGEST_MESSAGE: usize = 4096;

/// Each message once, with when it was last said. `None` while messages are printed.
static HELD: Mutex<Option<VecDeque<(Instant, String)>>> = Mutex::new(None);

pub fn start_holding() {
    HELD.lock().get_or_insert_default();
}

/// Returns the messages that have been held, oldest first.
pub fn stop_holding() -> impl Iterator<Item = String> {
    let held = HELD.lock().take();
    held.into_iter().flatten().map(|(_, message)| message)
}

/// Says whether the message has been held. If not, the caller must print it.
pub fn hold(message: &str) -> bool {
    let Some(held) = &mut *HELD.lock() else {
        return false;
    };
    let message = single_line(&shortened(message, LONGEST_MESSAGE)).into_owned();
    held.retain(|(_, known)| *known != message);
    if held.len() == MOST_MESSAGES {
        held.pop_front();
    }
    held.push_back((Instant::now(), message));
    true
}

/// The messages that are at most this old, oldest first.
pub fn recent(age: Duration) -> Vec<String> {
    let held = HELD.lock();
    let young = held
        .iter()
        .flatten()
        .filter(|(time, _)| time.elapsed() <= age);
    young.map(|(_, message)| message.clone()).collect()
}
