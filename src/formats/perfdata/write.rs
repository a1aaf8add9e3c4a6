//! Writing a recording as one uncompressed file or stream.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use super::features::{
    HEADER_AUXTRACE, HEADER_BUILD_ID, HEADER_COMPRESSED, HEADER_DIR_FORMAT, HEADER_FEAT_BITS,
    HEADER_TRACING_DATA,
};
use super::record::{
    Attachment, PERF_RECORD_AUXTRACE, PERF_RECORD_HEADER_ATTR, PERF_RECORD_HEADER_BUILD_ID,
    PERF_RECORD_HEADER_FEATURE, PERF_RECORD_HEADER_TRACING_DATA, build_record,
};
use super::{
    EventAttrs, FILE_HEADER_SIZE, Features, FileSection, MAGIC, PIPE_HEADER_SIZE, PerfRecord,
};

const BUFFER_SIZE: usize = 1 << 18;

pub struct PerfWriter {
    out: BufWriter<File>,
    position: u64,
    /// `None` for a pipe, which has no header to fill in afterwards.
    layout: Option<FileLayout>,
    /// Where each AUXTRACE record went, for the feature that lists them.
    auxtrace_index: Vec<FileSection>,
}

/// What the header of a file will say.
#[derive(Clone, Copy)]
struct FileLayout {
    attr_size: u64,
    attrs: FileSection,
    data_offset: u64,
}

/// Whether a feature describes how the input was stored, not the output.
fn is_about_storage(feature: u64) -> bool {
    matches!(feature, HEADER_COMPRESSED | HEADER_DIR_FORMAT)
}

fn to_bytes(words: impl IntoIterator<Item = u64>) -> Vec<u8> {
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

impl PerfWriter {
    /// Starts a file. Its features come at its end.
    pub fn file(out: &File, events: &EventAttrs) -> io::Result<Self> {
        let mut writer = Self::new(out.try_clone()?);
        writer.write_bytes(&[0; FILE_HEADER_SIZE as usize])?;
        let mut entries = Vec::new();
        for event in events.all() {
            let ids = writer.write_section(&to_bytes(event.ids.iter().copied()))?;
            entries.extend(&event.bytes);
            entries.extend(to_bytes([ids.offset, ids.size]));
        }
        writer.layout = Some(FileLayout {
            attr_size: events.all()[0].bytes.len() as u64 + FileSection::STORED_SIZE,
            attrs: writer.write_section(&entries)?,
            data_offset: writer.position,
        });
        Ok(writer)
    }

    /// Starts a stream. `features` are those that will not come as records.
    pub fn pipe(out: &File, events: &EventAttrs, features: &Features) -> io::Result<Self> {
        let mut writer = Self::new(out.try_clone()?);
        writer.write_bytes(MAGIC)?;
        writer.write_bytes(&PIPE_HEADER_SIZE.to_le_bytes())?;
        for event in events.all() {
            let ids = to_bytes(event.ids.iter().copied());
            if !writer.write_if_it_fits(PERF_RECORD_HEADER_ATTR, 0, &[&event.bytes, &ids])? {
                let problem = "an event has too many ids for a pipe; write to a file instead";
                return Err(io::Error::other(problem));
            }
        }
        for (&feature, data) in &features.0 {
            match feature {
                HEADER_TRACING_DATA => writer.write_tracing_data(data)?,
                HEADER_BUILD_ID => writer.write_build_ids(features)?,
                // This feature is an index of places in a file, which a pipe does not have.
                HEADER_AUXTRACE => {}
                HEADER_COMPRESSED | HEADER_DIR_FORMAT => {}
                _ => {
                    // A feature too large for a record has no form in a pipe, and is left out.
                    let parts = [&feature.to_le_bytes(), &data[..]];
                    writer.write_if_it_fits(PERF_RECORD_HEADER_FEATURE, 0, &parts)?;
                }
            }
        }
        Ok(writer)
    }

    fn new(out: File) -> Self {
        Self {
            out: BufWriter::with_capacity(BUFFER_SIZE, out),
            position: 0,
            layout: None,
            auxtrace_index: Vec::new(),
        }
    }

    fn write_tracing_data(&mut self, data: &[u8]) -> io::Result<()> {
        let size = data.len().next_multiple_of(8);
        self.write_if_it_fits(
            PERF_RECORD_HEADER_TRACING_DATA,
            0,
            &[&(size as u32).to_le_bytes()],
        )?;
        self.write_bytes(data)?;
        self.write_bytes(&[0; 8][..size - data.len()])
    }

    fn write_build_ids(&mut self, features: &Features) -> io::Result<()> {
        for record in features.build_id_records() {
            let body = record.body().rest();
            self.write_if_it_fits(PERF_RECORD_HEADER_BUILD_ID, record.misc, &[body])?;
        }
        Ok(())
    }

    /// Passes on a record of the input, with its attachment.
    pub fn copy(&mut self, record: &PerfRecord) -> io::Result<()> {
        let is_obsolete = match record.kind {
            // The events were written at the start.
            PERF_RECORD_HEADER_ATTR => true,
            PERF_RECORD_HEADER_FEATURE => record.body().u64().is_some_and(is_about_storage),
            _ => false,
        };
        if is_obsolete {
            return Ok(());
        }
        let section = self.write_section(record.bytes)?;
        if record.kind == PERF_RECORD_AUXTRACE {
            self.auxtrace_index.push(section);
        }
        match record.attachment {
            Some(attachment) => self.copy_attachment(attachment),
            None => Ok(()),
        }
    }

    fn copy_attachment(&mut self, Attachment { file, section }: Attachment) -> io::Result<()> {
        let mut piece = Vec::new();
        for done in (0..section.size).step_by(BUFFER_SIZE) {
            piece.resize((section.size - done).min(BUFFER_SIZE as u64) as usize, 0);
            file.read_exact_at(&mut piece, section.offset + done)?;
            self.write_bytes(&piece)?;
        }
        Ok(())
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.position += bytes.len() as u64;
        self.out.write_all(bytes)
    }

    /// Writes the bytes, and says where they went.
    fn write_section(&mut self, bytes: &[u8]) -> io::Result<FileSection> {
        let section = FileSection {
            offset: self.position,
            size: bytes.len() as u64,
        };
        self.write_bytes(bytes)?;
        Ok(section)
    }

    /// Writes a new record, and says whether it was small enough for that.
    fn write_if_it_fits(&mut self, kind: u32, misc: u32, parts: &[&[u8]]) -> io::Result<bool> {
        let mut record = Vec::new();
        if build_record(&mut record, kind, misc, parts).is_none() {
            return Ok(false);
        }
        self.write_bytes(&record)?;
        Ok(true)
    }

    /// Nothing may be written after this.
    pub fn finish(&mut self, mut features: Features) -> io::Result<()> {
        let Some(layout) = self.layout else {
            return self.out.flush();
        };
        let data_end = self.position;
        features.0.retain(|&feature, _| !is_about_storage(feature));
        if let Some(index) = features.0.get_mut(&HEADER_AUXTRACE) {
            *index = to_bytes([self.auxtrace_index.len() as u64]);
            for section in &self.auxtrace_index {
                index.extend(to_bytes([section.offset, section.size]));
            }
        }
        self.write_features(&features)?;
        self.write_header(layout, data_end, &features)
    }

    /// Makes the file a valid recording of the records so far, should it never be finished.
    pub fn checkpoint(&mut self) -> io::Result<()> {
        match self.layout {
            Some(layout) => self.write_header(layout, self.position, &Features::default()),
            None => self.out.flush(),
        }
    }

    /// The header must not promise what is not in the file, so this writes all else first.
    fn write_header(
        &mut self,
        layout: FileLayout,
        data_end: u64,
        features: &Features,
    ) -> io::Result<()> {
        self.out.flush()?;
        let data_size = data_end - layout.data_offset;

        let mut bitmap = [0; HEADER_FEAT_BITS / 8];
        for &feature in features.0.keys() {
            bitmap[feature as usize / 8] |= 1 << (feature % 8);
        }
        let mut header = MAGIC.to_vec();
        header.extend(to_bytes([FILE_HEADER_SIZE, layout.attr_size]));
        header.extend(to_bytes([layout.attrs.offset, layout.attrs.size]));
        header.extend(to_bytes([layout.data_offset, data_size]));
        let unused_event_types = [0; FileSection::STORED_SIZE as usize];
        header.extend(unused_event_types);
        header.extend(bitmap);
        self.out.get_ref().write_all_at(&header, 0)
    }

    /// Writes the table of feature sections, and then the sections.
    fn write_features(&mut self, features: &Features) -> io::Result<()> {
        let mut offset = self.position + FileSection::STORED_SIZE * features.0.len() as u64;
        for data in features.0.values() {
            self.write_bytes(&to_bytes([offset, data.len() as u64]))?;
            offset += data.len() as u64;
        }
        for data in features.0.values() {
            self.write_bytes(data)?;
        }
        Ok(())
    }
}
