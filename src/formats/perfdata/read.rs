//! Opening a recording: a file, a saved pipe, or the folder of `perf record --threads`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};

use super::event::SMALLEST_ATTR;
use super::frames::Stretch;
use super::{
    Event, Events, FILE_HEADER_SIZE, Features, MAGIC, PIPE_HEADER_SIZE, Record, Sample, features,
    kind,
};
use crate::base::bytes::Cursor;

/// The most bytes that a recording's events, ids and features may take together, since they are
/// held in memory.
const HEADER_BUDGET: u64 = 256 << 20;
const LARGEST_ATTR: u64 = 4096;

pub struct Recording {
    pub events: Events,
    pub features: Features,
    /// Events and features are records of the stream.
    pub is_pipe: bool,
    /// perf did not finish the file, so it has no features.
    pub was_killed: bool,
    /// Grows as the records are read, by `size` for each pass.
    pub bytes_read: Arc<AtomicU64>,
    stretches: Vec<Stretch>,
}

impl Recording {
    /// Opens a folder in which each recording thread wrote a file.
    pub fn open_folder(folder: &Path) -> Result<Self> {
        let main = File::open(folder.join("data"))
            .context("it is a folder without perf's file named data")?;
        let mut recording = Self::open(main)?;
        for path in Self::parts_in(folder)? {
            let file =
                File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
            recording.stretches.push(Stretch {
                range: 0..file.metadata()?.len(),
                file,
                is_open_ended: recording.was_killed,
            });
        }
        Ok(recording)
    }

    /// The files of such a folder besides `data`, in order.
    pub fn parts_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut parts = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let number = path
                .file_name()
                .and_then(|name| name.to_str()?.strip_prefix("data.")?.parse::<u32>().ok());
            parts.extend(number.map(|number| (number, path)));
        }
        parts.sort();
        Ok(parts.into_iter().map(|(_, path)| path).collect())
    }

    /// `file` must be seekable.
    pub fn open(file: File) -> Result<Self> {
        let size = file.metadata()?.len();
        let mut header = vec![0; size.min(FILE_HEADER_SIZE) as usize];
        file.read_exact_at(&mut header, 0)?;
        let mut header = Cursor::new(&header);
        match header.take(8) {
            Some(magic) if magic == MAGIC => {}
            Some(b"2ELIFREP") => {
                bail!("it comes from a big-endian machine, which is not supported")
            }
            _ if size == 0 => bail!("it is empty"),
            _ => bail!("it is not a perf recording: no PERFILE2 at offset 0"),
        }
        let is_pipe = header.u64() == Some(PIPE_HEADER_SIZE);
        let mut stretch = Stretch {
            file,
            range: PIPE_HEADER_SIZE..size,
            is_open_ended: true,
        };
        let (mut events, features) = if is_pipe {
            read_pipe_header(&stretch)?
        } else {
            read_file_header(&mut stretch, header)?
        };
        for (event, name) in events
            .iter_mut()
            .zip(features.event_names().unwrap_or_default())
        {
            event.name = crate::base::text::single_line(name).into_owned();
        }
        Ok(Self {
            events: Events::new(events).context("it describes no event at offset 16")?,
            features,
            is_pipe,
            was_killed: !is_pipe && stretch.is_open_ended,
            bytes_read: Arc::default(),
            stretches: vec![stretch],
        })
    }

    /// The bytes of all records, as stored.
    pub fn size(&self) -> u64 {
        self.stretches
            .iter()
            .map(|stretch| stretch.range.end - stretch.range.start)
            .sum()
    }

    /// Visits the records in file order, which is only roughly time order.
    pub fn for_each(&self, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
        let progress = |count| _ = self.bytes_read.fetch_add(count, Ordering::Relaxed);
        self.stretches
            .iter()
            .try_for_each(|stretch| stretch.for_each(progress, &mut visit))
    }

    /// `None` for a record of another kind.
    pub fn sample<'a>(&self, record: &Record<'a>) -> Result<Option<Sample<'a>>> {
        let sample = (record.kind == kind::SAMPLE).then(|| Sample::parse(&self.events, record));
        sample
            .map(|sample| sample.context("a sample is too short for its fields"))
            .transpose()
    }
}

fn read_pipe_header(stretch: &Stretch) -> Result<(Vec<Event>, Features)> {
    let (mut events, mut features, mut held) = (Vec::new(), Features::default(), 0);
    let visit = |record: Record| {
        let mut body = record.body();
        match record.kind {
            kind::HEADER_ATTR => {
                let size = Cursor::new(body.rest())
                    .u64()
                    .map(|word| word >> 32)
                    .filter(|&size| size >= SMALLEST_ATTR as u64);
                let attr = size
                    .and_then(|size| body.take(size))
                    .context("an event has an impossible size")?;
                events.push(Event::new(attr, body.rest()));
            }
            kind::HEADER_FEATURE => {
                _ = body
                    .u64()
                    .map(|feature| features.0.insert(feature, body.rest().to_vec()))
            }
            kind::HEADER_BUILD_ID => features
                .0
                .entry(features::BUILD_ID)
                .or_default()
                .extend(record.bytes),
            _ => return Ok(()),
        }
        held += record.bytes.len() as u64;
        ensure!(
            held <= HEADER_BUDGET,
            "its events and features take more than {HEADER_BUDGET} bytes"
        );
        Ok(())
    };
    stretch.for_each_stored(|_| (), visit)?;
    Ok((events, features))
}

fn read_file_header(stretch: &mut Stretch, mut header: Cursor) -> Result<(Vec<Event>, Features)> {
    let file_size = stretch.range.end;
    let mut fields = [0; 11];
    for field in &mut fields {
        *field = header
            .u64()
            .with_context(|| format!("its header is cut off at offset {file_size}"))?;
    }
    let [
        entry_size,
        attrs_offset,
        attrs_size,
        data_offset,
        data_size,
        _,
        _,
        feature_bits @ ..,
    ] = fields;

    let mut budget = HEADER_BUDGET;
    let mut read = |what: &str, offset: u64, size: u64| {
        let fits = offset.checked_add(size).is_some_and(|end| end <= file_size);
        ensure!(
            fits,
            "it is cut short: {what} should take {size} bytes at offset {offset}, but the file has {file_size}"
        );
        budget = budget.checked_sub(size).with_context(|| {
            format!("{what} at offset {offset} makes the header larger than {HEADER_BUDGET} bytes")
        })?;
        let mut bytes = vec![0; size as usize];
        stretch.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    };
    let section = |bytes: &[u8]| {
        let mut cursor = Cursor::new(bytes);
        (cursor.u64().unwrap_or(0), cursor.u64().unwrap_or(0))
    };

    ensure!(
        (SMALLEST_ATTR as u64 + 16..=LARGEST_ATTR).contains(&entry_size),
        "the size of an event, {entry_size}, is impossible at offset 16"
    );
    let mut events = Vec::new();
    for entry in
        read("the list of events", attrs_offset, attrs_size)?.chunks_exact(entry_size as usize)
    {
        let (attr, ids) = entry.split_at(entry.len() - 16);
        let (offset, size) = section(ids);
        events.push(Event::new(attr, &read("an event's ids", offset, size)?));
    }

    let data_end = data_offset.checked_add(data_size).filter(|&end| end <= file_size).with_context(|| {
        format!("it is cut short: its records should take {data_size} bytes at offset {data_offset}, but the file has {file_size}")
    })?;
    let mut features = Features::default();
    let was_killed = data_size == 0;
    let present =
        (0..256).filter(|&bit| !was_killed && feature_bits[bit / 64] >> (bit % 64) & 1 != 0);
    for (position, bit) in present.enumerate() {
        let (offset, size) = section(&read(
            "the table of features",
            data_end + 16 * position as u64,
            16,
        )?);
        features
            .0
            .insert(bit as u64, read("a feature", offset, size)?);
    }
    stretch.range = data_offset..if was_killed { file_size } else { data_end };
    stretch.is_open_ended = was_killed;
    Ok((events, features))
}
