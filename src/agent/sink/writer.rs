//! The writer thread, which does all of a session's work on files: it makes them, appends to them
//! and closes them.

use std::path::Path;
use std::sync::Arc;

use super::batch::{BatchPosition, BatchedEntry, QueueBatch};
use super::files::SessionFiles;
use super::queue::{OpenedFiles, Queue};
use crate::agent::error::PANIC_MESSAGE;
use crate::agent::jvmti::EntryPoint;
use crate::agent::{log, thread};
use crate::base::Warnings;
use crate::formats::protocol::dump_folder::is_in_fallback_folder;
use crate::formats::protocol::options::Options;
use crate::perfmap;

/// A large batch goes out in pieces of about this size, so that the queue has room again as soon as
/// possible.
const PIECE_SIZE: usize = 1 << 20;

/// Starts the thread that empties `queue` into new files. If that fails, the queue is closed and
/// says why.
pub fn start_writer(queue: &Arc<Queue>, options: &Options, entry_point: EntryPoint) {
    let thread_queue = Arc::clone(queue);

    let options = options.clone();
    let spawned = thread::spawn("writer", move || {
        let queue = thread_queue;
        if thread::panics(|| run(&queue, &options, entry_point)) {
            stop_recording(&queue, PANIC_MESSAGE);
        }
        queue.mark_finished();
    });
    if let Err(error) = spawned {
        fail_to_start(queue, &error, entry_point);
        queue.mark_finished();
    }
}

fn run(queue: &Queue, options: &Options, entry_point: EntryPoint) {
    let mut warnings = Warnings::default();
    let mut files = match SessionFiles::create(options, &mut warnings) {
        Ok(files) => files,
        Err(message) => {
            fail_to_start(queue, &message, entry_point);
            return;
        }
    };
    let dump_path = files.dump_path();
    if let Some(path) = &dump_path {
        log::info(format_args!("recording to {}", path.display()));
    } else if options.perfmap {
        log::info(format_args!("recording to {}", perfmap::path().display()));
    }
    // A JVM that is starting does not wait to hear of a problem. An attach puts it in its reply.
    if entry_point == EntryPoint::OnLoad {
        log::warn_of_all(&warnings);
    }
    queue.mark_opened(OpenedFiles {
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

fn write_until_closed(queue: &Queue, files: &mut SessionFiles) -> Result<(), String> {
    let mut batch = QueueBatch::default();
    while queue.take_batch(&mut batch) {
        write_batch(queue, files, &batch)?;
        if let Some(dump) = files.deleted_dump_if_due() {
            return stop_after_deletion(queue, &dump);
        }
    }
    // Whoever gave up on a temporary dump may have removed it, and that is no failure.
    match files.deleted_dump() {
        Some(dump) if !queue.is_temporary() => stop_after_deletion(queue, &dump),
        _ => Ok(()),
    }
}

fn stop_after_deletion(queue: &Queue, dump: &Path) -> Result<(), String> {
    let message = format!(
        "{} was deleted. Keep it until perf inject has run; jitprof attach starts a new one",
        dump.display()
    );
    // A recording removes such a dump as it ends, which calls for no warning.
    if is_in_fallback_folder(dump) {
        queue.fail(&message);
    }
    Err(message)
}

fn write_batch(queue: &Queue, files: &mut SessionFiles, batch: &QueueBatch) -> Result<(), String> {
    let piece_number = |entry: &BatchedEntry| entry.end.size() / PIECE_SIZE;
    let pieces = batch
        .entries
        .chunk_by(|first, second| piece_number(first) == piece_number(second));
    let mut written = BatchPosition::default();
    for piece in pieces {
        let size_before = written.size();
        write_piece(files, batch, piece, &mut written)?;
        queue.mark_written(written.size() - size_before);
    }
    Ok(())
}

/// Writes the entries of `piece` in one write to each file. If they do not all fit, it writes those
/// that do.
fn write_piece(
    files: &mut SessionFiles,
    batch: &QueueBatch,
    piece: &[BatchedEntry],
    written: &mut BatchPosition,
) -> Result<(), String> {
    let Some(last) = piece.last() else {
        return Ok(());
    };
    if files.append(batch, written, last.end).is_ok() {
        return Ok(());
    }
    for entry in piece {
        if let Err(message) = files.append(batch, written, entry.end) {
            files.try_to_note_stop(entry.time);
            return Err(message);
        }
    }
    Ok(())
}

fn fail_to_start(queue: &Queue, message: &str, entry_point: EntryPoint) {
    queue.fail(message);
    if entry_point == EntryPoint::OnLoad {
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
