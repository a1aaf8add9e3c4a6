//! Opening a recording: a file, a saved pipe, or the folder of `perf record --threads`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use perf_event_open_sys::bindings::PERF_ATTR_SIZE_VER0;

use super::features::{HEADER_BUILD_ID, HEADER_FEAT_BITS};
use super::record::{
    PERF_RECORD_HEADER_ATTR, PERF_RECORD_HEADER_BUILD_ID, PERF_RECORD_HEADER_FEATURE,
};
use super::stream::{Part, RecordStream, StoredRecords};
use super::{
    BIG_ENDIAN_MAGIC, EventAttr, EventAttrs, FILE_HEADER_SIZE, Features, FileSection, MAGIC,
    PIPE_HEADER_SIZE, PerfRecord, SampleRecord,
};
use crate::base::bytes::Cursor;
use crate::base::text::single_line;

/// The most bytes that a recording's events, ids and features may take together, since they are
/// held in memory.
const HEADER_BUDGET: u64 = 256 << 20;
const LARGEST_ATTR: u64 = 4096;

pub struct Recording {
    pub events: EventAttrs,
    pub features: Features,
    /// The recording's events and features are records of the stream.
    pub is_pipe: bool,
    /// perf did not finish the file, so it has no features.
    pub was_killed: bool,
    parts: Vec<Part>,
    bytes_read: AtomicU64,
}

/// What a recording says of itself, apart from its records.
#[derive(Default)]
struct Preamble {
    events: Vec<EventAttr>,
    features: Features,
}

/// Whether the file has perf's magic number, in either byte order.
pub fn starts_like_recording(file: &File) -> bool {
    let mut magic = [0; 8];
    file.read_exact_at(&mut magic, 0).is_ok() && [MAGIC, BIG_ENDIAN_MAGIC].contains(&&magic)
}

impl Recording {
    /// Opens a folder in which each recording thread wrote a file.
    pub fn open_folder(folder: &Path) -> Result<Self> {
        let main = File::open(folder.join("data"));
        let main = main.context("it is a folder without perf's file named data")?;
        let mut recording = Self::open(main)?;
        for path in Self::parts_in(folder)? {
            let file =
                File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
            recording.parts.push(Part {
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
            if number_of_part(&path).is_some() {
                parts.push(path);
            }
        }
        parts.sort_by_key(|path| number_of_part(path));
        Ok(parts)
    }

    /// `file` must be seekable.
    pub fn open(file: File) -> Result<Self> {
        let size = file.metadata()?.len();
        ensure!(size > 0, "it is empty");
        let mut header = vec![0; size.min(FILE_HEADER_SIZE) as usize];
        file.read_exact_at(&mut header, 0)?;
        if header.starts_with(BIG_ENDIAN_MAGIC) {
            bail!("it comes from a big-endian machine, which is not supported");
        }
        let Some(header) = header.strip_prefix(MAGIC) else {
            bail!("it is not a perf recording: no PERFILE2 at offset 0");
        };
        let mut header = Cursor::new(header);
        let is_pipe = header.u64() == Some(PIPE_HEADER_SIZE);

        let mut part = Part {
            file,
            range: PIPE_HEADER_SIZE..size,
            is_open_ended: true,
        };
        let Preamble {
            mut events,
            features,
        } = if is_pipe {
            read_pipe_preamble(&part)?
        } else {
            let header = FileHeader::read(header)
                .with_context(|| format!("its header is cut off at offset {size}"))?;
            read_file_preamble(&mut part, &header)?
        };
        for (event, name) in events
            .iter_mut()
            .zip(features.event_names().unwrap_or_default())
        {
            if !name.trim().is_empty() {
                event.set_name(single_line(name).into_owned());
            }
        }
        Ok(Self {
            events: EventAttrs::new(events).context("it describes no event at offset 16")?,
            features,
            is_pipe,
            was_killed: !is_pipe && part.is_open_ended,
            parts: vec![part],
            bytes_read: AtomicU64::new(0),
        })
    }

    /// Whether one of our own samplers has made the recording.
    pub fn is_own(&self) -> bool {
        self.events.all()[0].is_own()
    }

    /// The bytes of all records, as stored.
    pub fn size(&self) -> u64 {
        self.parts
            .iter()
            .map(|part| part.range.end - part.range.start)
            .sum()
    }

    /// The count grows as the records are read, by `size` for each pass over them.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    /// A stream for each of its files. Within one, records are only roughly in time order.
    pub fn streams(&self) -> impl Iterator<Item = RecordStream<'_>> {
        let parts = self.parts.iter();
        parts.map(|part| RecordStream::new(StoredRecords::new(part, &self.bytes_read)))
    }

    /// Visits all records, one file after another.
    pub fn visit_records(&self, mut visit: impl FnMut(&PerfRecord) -> Result<()>) -> Result<()> {
        for mut stream in self.streams() {
            while stream.visit_next(&mut visit)? {}
        }
        Ok(())
    }

    /// Decodes a record that is a sample.
    pub fn sample<'a>(&self, record: &PerfRecord<'a>) -> Result<SampleRecord<'a>> {
        SampleRecord::parse(&self.events, record).context("a sample is too short for its fields")
    }
}

fn number_of_part(path: &Path) -> Option<u32> {
    path.file_name()?
        .to_str()?
        .strip_prefix("data.")?
        .parse()
        .ok()
}

fn read_pipe_preamble(part: &Part) -> Result<Preamble> {
    let mut preamble = Preamble::default();
    let mut held = 0;
    let uncounted = AtomicU64::new(0);
    let mut records = StoredRecords::new(part, &uncounted);
    while records.advance()? {
        let Some(record) = records.current() else {
            break;
        };
        if preamble.add(&record).with_context(|| records.location())? {
            held += record.bytes.len() as u64;
        }
        if held > HEADER_BUDGET {
            let place = records.location();
            bail!("{place}: its events and features take more than {HEADER_BUDGET} bytes");
        }
    }
    Ok(preamble)
}

impl Preamble {
    /// Takes a record of a pipe, and says whether it is of a kind that belongs here.
    fn add(&mut self, record: &PerfRecord) -> Result<bool> {
        let mut body = record.body();
        match record.kind {
            PERF_RECORD_HEADER_ATTR => {
                let attr = take_attr(&mut body).context("an event has an impossible size")?;
                self.events.push(EventAttr::new(attr, body.rest()));
            }
            PERF_RECORD_HEADER_FEATURE => {
                if let Some(feature) = body.u64() {
                    self.features.0.insert(feature, body.rest().to_vec());
                }
            }
            PERF_RECORD_HEADER_BUILD_ID => {
                let table = self.features.0.entry(HEADER_BUILD_ID).or_default();
                table.extend(record.bytes);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// A `perf_event_attr` states its own size, after its type.
fn take_attr<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let mut fields = *cursor;
    let _type = fields.u32()?;
    let size = fields.u32()?;
    if size < PERF_ATTR_SIZE_VER0 {
        return None;
    }
    cursor.take(size.into())
}

/// A `perf_file_header`, after its magic number and its size.
struct FileHeader {
    /// The size of one entry of `attrs`, which is an attr and the section that holds its ids.
    attr_size: u64,
    attrs: FileSection,
    data: FileSection,
    /// The numbers of the features that the file has, in ascending order.
    features: Vec<u64>,
}

impl FileHeader {
    fn read(mut cursor: Cursor) -> Option<Self> {
        let attr_size = cursor.u64()?;
        let attrs = FileSection::read(&mut cursor)?;
        let data = FileSection::read(&mut cursor)?;
        let _event_types = FileSection::read(&mut cursor)?;
        let bitmap = cursor.take(HEADER_FEAT_BITS as u64 / 8)?;
        let present = (0..HEADER_FEAT_BITS).filter(|bit| bitmap[bit / 8] >> (bit % 8) & 1 != 0);
        let features = present.map(|bit| bit as u64).collect();
        Some(Self {
            attr_size,
            attrs,
            data,
            features,
        })
    }
}

/// Reads the sections that a header points to, and refuses those that are impossibly large.
struct SectionReader<'a> {
    file: &'a File,
    file_size: u64,
    budget: u64,
}

impl SectionReader<'_> {
    /// Gives the section's end. `what` names the section in an error.
    fn check(&self, what: &str, FileSection { offset, size }: FileSection) -> Result<u64> {
        let file_size = self.file_size;
        match offset.checked_add(size) {
            Some(end) if end <= file_size => Ok(end),
            _ => bail!(
                "it is cut short: {what} should take {size} bytes at offset {offset}, but the file \
                 has {file_size}"
            ),
        }
    }

    fn read(&mut self, what: &str, section: FileSection) -> Result<Vec<u8>> {
        self.check(what, section)?;
        let FileSection { offset, size } = section;
        ensure!(
            size <= self.budget,
            "{what} at offset {offset} makes the header larger than {HEADER_BUDGET} bytes"
        );
        self.budget -= size;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Reads the section that `entry`, a stored `FileSection`, points to.
    fn follow(&mut self, what: &str, entry: &[u8]) -> Result<Vec<u8>> {
        self.read(
            what,
            FileSection::read(&mut Cursor::new(entry)).unwrap_or_default(),
        )
    }
}

/// Also narrows `part` from the whole file to its records.
fn read_file_preamble(part: &mut Part, header: &FileHeader) -> Result<Preamble> {
    let file_size = part.range.end;
    let mut sections = SectionReader {
        file: &part.file,
        file_size,
        budget: HEADER_BUDGET,
    };
    let mut preamble = Preamble::default();

    let attr_size = header.attr_size;
    let smallest = u64::from(PERF_ATTR_SIZE_VER0) + FileSection::STORED_SIZE;
    ensure!(
        (smallest..=LARGEST_ATTR).contains(&attr_size),
        "the size of an event, {attr_size}, is impossible at offset 16"
    );
    let entries = sections.read("the list of events", header.attrs)?;
    for entry in entries.chunks_exact(attr_size as usize) {
        let (attr, ids) = entry.split_at(entry.len() - FileSection::STORED_SIZE as usize);
        let ids = sections.follow("an event's ids", ids)?;
        preamble.events.push(EventAttr::new(attr, &ids));
    }

    let data_end = sections.check("its records", header.data)?;
    // perf fills in the size of its records, and writes its features, only as it ends.
    if header.data.size == 0 {
        part.range.start = header.data.offset;
        return Ok(preamble);
    }
    let mut entry = FileSection {
        offset: data_end,
        size: FileSection::STORED_SIZE,
    };
    for &feature in &header.features {
        let section = sections.read("the table of features", entry)?;
        preamble
            .features
            .0
            .insert(feature, sections.follow("a feature", &section)?);
        entry.offset += entry.size;
    }
    part.range = header.data.offset..data_end;
    part.is_open_ended = false;
    Ok(preamble)
}
