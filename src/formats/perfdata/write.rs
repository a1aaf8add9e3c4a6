//! Writing a recording as one uncompressed file or stream.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use super::features::{AUXTRACE, BUILD_ID, COMPRESSED, DIR_FORMAT, TRACING_DATA};
use super::{
    Events, FILE_HEADER_SIZE, Features, MAGIC, PIPE_HEADER_SIZE, Payload, Record, build_record,
    kind,
};

pub struct Writer<'a> {
    out: BufWriter<&'a File>,
    position: u64,
    is_pipe: bool,
    /// The size of one event, and the offset and size of their list.
    attrs: [u64; 3],
    data_offset: u64,
    /// The offset and size of each AUXTRACE record, for the feature that lists them.
    auxtrace_index: Vec<u64>,
}

/// These describe how the input was stored, not the output.
fn is_about_storage(feature: u64) -> bool {
    matches!(feature, COMPRESSED | DIR_FORMAT)
}

impl<'a> Writer<'a> {
    /// Starts a file. Features come at its end.
    pub fn file(out: &'a File, events: &Events) -> io::Result<Self> {
        let mut writer = Self::new(out, false);
        writer.bytes(&[0; FILE_HEADER_SIZE as usize])?;
        let mut id_sections = Vec::new();
        for event in events.all() {
            id_sections.push([writer.position, 8 * event.ids.len() as u64]);
            writer.words(&event.ids)?;
        }
        let start = writer.position;
        for (event, ids) in events.all().iter().zip(id_sections) {
            writer.bytes(&event.attr)?;
            writer.words(&ids)?;
        }
        writer.attrs = [
            events.all()[0].attr.len() as u64 + 16,
            start,
            writer.position - start,
        ];
        writer.data_offset = writer.position;
        Ok(writer)
    }

    /// Starts a stream. `features` are those that will not come as records.
    pub fn pipe(out: &'a File, events: &Events, features: &Features) -> io::Result<Self> {
        let mut writer = Self::new(out, true);
        writer.bytes(MAGIC)?;
        writer.words(&[PIPE_HEADER_SIZE])?;
        for event in events.all() {
            let ids: Vec<_> = event.ids.iter().flat_map(|id| id.to_le_bytes()).collect();
            if !writer.new_record(kind::HEADER_ATTR, 0, &[&event.attr, &ids])? {
                return Err(io::Error::other(
                    "an event has too many ids for a pipe; write to a file instead",
                ));
            }
        }
        for (&feature, data) in features
            .0
            .iter()
            .filter(|&(&feature, _)| !is_about_storage(feature))
        {
            match feature {
                TRACING_DATA => {
                    let size = data.len().next_multiple_of(8);
                    writer.new_record(
                        kind::HEADER_TRACING_DATA,
                        0,
                        &[&(size as u32).to_le_bytes()],
                    )?;
                    writer.bytes(data)?;
                    writer.bytes(&[0; 8][..size - data.len()])?;
                }
                BUILD_ID => {
                    for record in features.build_id_records() {
                        writer.new_record(
                            kind::HEADER_BUILD_ID,
                            record.misc,
                            &[record.body().rest()],
                        )?;
                    }
                }
                AUXTRACE => {}
                // A feature too large for a record has no form in a pipe.
                _ => {
                    _ = writer.new_record(
                        kind::HEADER_FEATURE,
                        0,
                        &[&feature.to_le_bytes(), data],
                    )?
                }
            }
        }
        Ok(writer)
    }

    fn new(out: &'a File, is_pipe: bool) -> Self {
        let out = BufWriter::with_capacity(1 << 18, out);
        Self {
            out,
            position: 0,
            is_pipe,
            attrs: [0; 3],
            data_offset: 0,
            auxtrace_index: Vec::new(),
        }
    }

    /// Passes on a record of the input, with its payload.
    pub fn copy(&mut self, record: &Record) -> io::Result<()> {
        match record.kind {
            // The events were written at the start.
            kind::HEADER_ATTR => return Ok(()),
            kind::HEADER_FEATURE if record.body().u64().is_some_and(is_about_storage) => {
                return Ok(());
            }
            kind::AUXTRACE => self
                .auxtrace_index
                .extend([self.position, record.bytes.len() as u64]),
            _ => {}
        }
        self.bytes(record.bytes)?;
        if let Some(Payload { file, offset, size }) = record.payload {
            let mut buffer = vec![0; size.min(1 << 18) as usize];
            for done in (0..size).step_by(buffer.len()) {
                let part = &mut buffer[..(size - done).min(1 << 18) as usize];
                file.read_exact_at(part, offset + done)?;
                self.bytes(part)?;
            }
        }
        Ok(())
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.position += bytes.len() as u64;
        self.out.write_all(bytes)
    }

    fn words(&mut self, words: &[u64]) -> io::Result<()> {
        words
            .iter()
            .try_for_each(|word| self.bytes(&word.to_le_bytes()))
    }

    /// Says whether the record was small enough to write.
    fn new_record(&mut self, kind: u32, misc: u16, parts: &[&[u8]]) -> io::Result<bool> {
        let mut record = Vec::new();
        build_record(&mut record, kind, misc, parts)
            .map_or(Ok(false), |()| self.bytes(&record).map(|()| true))
    }

    pub fn finish(mut self, mut features: Features) -> io::Result<()> {
        if self.is_pipe {
            return self.out.flush();
        }
        features.0.retain(|&feature, _| !is_about_storage(feature));
        if let Some(index) = features.0.get_mut(&AUXTRACE) {
            let count = self.auxtrace_index.len() as u64 / 2;
            *index = [count]
                .iter()
                .chain(&self.auxtrace_index)
                .flat_map(|word| word.to_le_bytes())
                .collect();
        }
        let data_size = self.position - self.data_offset;
        let (mut offset, mut bits) = (self.position + 16 * features.0.len() as u64, [0u64; 4]);
        for (&feature, data) in &features.0 {
            bits[feature as usize / 64] |= 1 << (feature % 64);
            self.words(&[offset, data.len() as u64])?;
            offset += data.len() as u64;
        }
        features.0.values().try_for_each(|data| self.bytes(data))?;
        self.out.flush()?;

        let fields = [
            &[u64::from_le_bytes(*MAGIC), FILE_HEADER_SIZE][..],
            &self.attrs,
            &[self.data_offset, data_size, 0, 0],
            &bits,
        ];
        self.out.get_ref().write_all_at(
            &fields
                .concat()
                .into_iter()
                .flat_map(u64::to_le_bytes)
                .collect::<Vec<_>>(),
            0,
        )
    }
}
