//! The writer thread, which does all of a session's work on files: it makes them, appends to them
//! and closes them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::files::Files;
use super::queue::{Batch, EntryEnd, Opened, Queue};
use crate::agent::log::{self, Level};
use crate::agent::{PANIC_MESSAGE, thread};
use crate::control::options::Options;
use crate::perfmap;

/// A large batch goes out in pieces of about this size, so that the queue has room again as soon as
/// possible.
const PIECE_SIZE: usize = 1 << 20;

/// Who tells the user what went wrong in making the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Announcer {
    /// At start-up, the JVM does not wait long enough to hear it.
    Writer,
    /// An attach puts it in its reply.
    Caller,
}

/// Starts the thread that empties `queue` into new files. If that fails, the queue is closed and
/// says why.
pub fn start_writer(queue: &Arc<Queue>, options: &Options, announcer: Announcer) {
    let (thread_queue, options) = (Arc::clone(queue), options.clone());
    let spawned = thread::spawn("writer", move || {
        if catch_unwind(AssertUnwindSafe(|| run(&thread_queue, &options, announcer))).is_err() {
            stop_recording(&thread_queue, PANIC_MESSAGE);
        }
        thread_queue.report_finished();
    });
    if let Err(error) = spawned {
        refuse(queue, &thread::cannot_spawn(&error), announcer);
        queue.report_finished();
    }
}

fn run(queue: &Queue, options: &Options, announcer: Announcer) {
    let mut warnings = Vec::new();
    let mut files = match Files::create(options, &mut warnings) {
        Ok(files) => files,
        Err(message) => return refuse(queue, &message, announcer),
    };
    let dump_path = files.dump_path();
    if let Some(path) = dump_path
        .clone()
        .or_else(|| options.perfmap.then(perfmap::path))
    {
        log::write(Level::Info, format_args!("recording to {}", path.display()));
    }
    if announcer == Announcer::Writer {
        warnings.iter().for_each(log::warn);
    }
    queue.report_opened(Opened {
        dump_path,
        warnings,
    });

    if let Err(message) = write_until_closed(queue, &mut files) {
        stop_recording(queue, &message);
    }
    if queue.is_temporary() {
        files.remove();
    }
}

fn write_until_closed(queue: &Queue, files: &mut Files) -> Result<(), String> {
    let mut batch = Batch::default();
    while queue.take(&mut batch) {
        let mut written = EntryEnd::default();
        for piece in batch
            .ends
            .chunk_by(|a, b| a.size() / PIECE_SIZE == b.size() / PIECE_SIZE)
        {
            let size_before = written.size();
            write_piece(files, &batch, piece, &mut written)?;
            queue.report_written(written.size() - size_before);
        }
        files.check_now_and_then()?;
    }
    // A temporary dump is removed by whoever gave up on it.
    if queue.is_temporary() {
        Ok(())
    } else {
        files.check_not_deleted()
    }
}

/// Writes the entries that end at `piece`, in one write to each file. If they do not all fit, it
/// writes those that do.
fn write_piece(
    files: &mut Files,
    batch: &Batch,
    piece: &[EntryEnd],
    written: &mut EntryEnd,
) -> Result<(), String> {
    if piece
        .last()
        .is_none_or(|last| files.append(batch, written, last).is_ok())
    {
        return Ok(());
    }
    for end in piece {
        if let Err(message) = files.append(batch, written, end) {
            files.note_stop(end.time);
            return Err(message);
        }
    }
    Ok(())
}

fn refuse(queue: &Queue, message: &str, announcer: Announcer) {
    queue.fail(message);
    if announcer == Announcer::Writer {
        log::warn(format_args!(
            "nothing is recorded, and the application runs on: {message}"
        ));
    }
}

/// Closes the queue because of a failure. Only the first one gives a warning.
pub(super) fn stop_recording(queue: &Queue, message: &str) {
    if queue.fail(message) {
        log::warn(format_args!(
            "recording has stopped, and the application runs on: {message}"
        ));
    }
}
