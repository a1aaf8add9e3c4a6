//! For tests and the fuzzer: a source that reads a [`FakeJvm`] as [`RunningJvms`](super::RunningJvms) reads a real one.

use std::io;

use super::jvm::JvmReader;
use super::records::Records;
use super::{DumpPlace, ReadingOptions};
use crate::analysis::codemap::{CodeMap, CodeSource, DumpMethod, ProcessId, Unread};
use crate::base::{Address, Pid, Time};
use crate::formats::protocol::options::Options;
use crate::model::Change;
use crate::reader::fake_jvm::FakeJvm;
use crate::sys::clock;

pub struct FakeSource {
    pid: Pid,
    jvm: FakeJvm,
    options: ReadingOptions,
    /// From the first update on.
    reading: Option<(JvmReader, Records)>,
}

impl FakeSource {
    pub fn new(pid: Pid, jvm: FakeJvm, place: Option<DumpPlace>) -> Self {
        Self {
            pid,
            jvm,
            options: ReadingOptions {
                dump: Options::default(),
                place,
            },
            reading: None,
        }
    }
}

impl CodeSource for FakeSource {
    const READS_ON_DEMAND: bool = true;

    fn update(&mut self, map: &mut CodeMap) -> io::Result<Vec<(Time, Change)>> {
        if let Some((reader, _)) = &mut self.reading {
            reader.begin_round(&self.jvm);
            return Ok(Vec::new());
        }
        let process = map.processes.process_or_new(self.pid, Time::ORIGIN);
        let mut records = Records::start(map, process, clock::now(), &self.options)?;
        let reader = JvmReader::with_tables(
            self.pid,
            &FakeJvm::tables(),
            |_| None,
            &self.jvm,
            None,
            &mut records,
        );
        records.commit(map);
        self.reading = reader.ok().map(|reader| (reader, records));
        Ok(Vec::new())
    }

    fn read(&mut self, map: &mut CodeMap, _: ProcessId, unread: Unread, _: Time) {
        if let Some((reader, records)) = &mut self.reading {
            reader.read(map, &self.jvm, records, unread);
        }
    }

    fn give_up(&mut self, map: &mut CodeMap, _: ProcessId, address: Address, time: Time) {
        if let Some((reader, records)) = &mut self.reading {
            reader.give_up(map, records, address, time);
        }
    }

    fn end_round(&mut self, map: &mut CodeMap, _: Time) -> io::Result<()> {
        let Some((reader, records)) = &mut self.reading else {
            return Ok(());
        };
        reader.take_census(map, &self.jvm, records, true);
        records.commit(map);
        records.save()
    }

    fn methods_in_use(&self) -> impl Iterator<Item = DumpMethod> {
        self.reading
            .iter()
            .flat_map(|(reader, records)| reader.known_methods(records))
    }
}
