//! Tests of the reader on dumps that are made byte by byte, and of the writer through the reader.

use proptest::prelude::*;

use super::*;
use crate::base::machine::Machine;
use crate::dev::testing::seeded;

const PID: u32 = 77;
const TID: u32 = 78;
const TIMESTAMP: u64 = 9;
const ADDRESS: u64 = 0x1000;
const CODE_INDEX: u64 = 3;
const CODE: &[u8] = b"\x90\xc3";
/// The size of the record that `RawDump::load` adds.
const LOAD_SIZE: u32 = 62;

#[derive(Clone, Copy)]
enum TestByteOrder {
    Little,
    Big,
}

/// A dump that is built byte by byte, so that it can be one that our writer would never make.
struct RawDump {
    bytes: Vec<u8>,
    order: TestByteOrder,
}

impl RawDump {
    fn new() -> Self {
        Self::with_header(TestByteOrder::Little, HEADER_SIZE)
    }

    fn with_header(order: TestByteOrder, total_size: u32) -> Self {
        let version = 1;
        let elf_mach = Machine::X86_64 as u32;
        let pad1 = 0;
        let empty = Self {
            bytes: Vec::new(),
            order,
        };
        let mut dump = empty
            .u32s(&[MAGIC, version, total_size, elf_mach, pad1, PID])
            .u64s(&[TIMESTAMP]);
        dump.bytes.resize(total_size as usize, 0);
        dump
    }

    fn u32s(mut self, values: &[u32]) -> Self {
        for value in values {
            self.bytes.extend(match self.order {
                TestByteOrder::Little => value.to_le_bytes(),
                TestByteOrder::Big => value.to_be_bytes(),
            });
        }
        self
    }

    fn u64s(mut self, values: &[u64]) -> Self {
        for value in values {
            self.bytes.extend(match self.order {
                TestByteOrder::Little => value.to_le_bytes(),
                TestByteOrder::Big => value.to_be_bytes(),
            });
        }
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend(bytes);
        self
    }

    fn record_prefix(self, id: u32, total_size: u32) -> Self {
        self.u32s(&[id, total_size]).u64s(&[TIMESTAMP])
    }

    /// Adds a sound load of `CODE`, named `abc`.
    fn load(self) -> Self {
        self.load_with_code_size(CODE.len() as u64)
    }

    fn load_with_code_size(self, code_size: u64) -> Self {
        let vma = 0;
        self.record_prefix(LOAD, LOAD_SIZE)
            .u32s(&[PID, TID])
            .u64s(&[vma, ADDRESS, code_size, CODE_INDEX])
            .raw(b"abc\0")
            .raw(CODE)
    }

    fn debug_entry(self, line: Line) -> Self {
        let discrim = 0;
        self.u64s(&[line.address])
            .u32s(&[line.line, discrim])
            .raw(line.file)
            .raw(b"\0")
    }
}

fn payloads(bytes: &[u8]) -> Vec<Payload<'_>> {
    Reader::new(bytes)
        .unwrap()
        .map(|record| record.unwrap().payload)
        .collect()
}

#[test]
fn reads_both_byte_orders_and_every_header_size() {
    let expected = Load {
        pid: PID,
        tid: TID,
        address: ADDRESS,
        index: CODE_INDEX,
        name: b"abc",
        code: CODE,
    };
    for order in [TestByteOrder::Little, TestByteOrder::Big] {
        for header_size in [32, 40, 48] {
            let bytes = RawDump::with_header(order, header_size).load().bytes;
            assert_eq!(Reader::new(&bytes).unwrap().header().pid, PID);
            assert!(matches!(payloads(&bytes)[..], [Payload::Load(load)] if load == expected));
        }
    }
}

#[test]
fn passes_over_unknown_records() {
    let dump = RawDump::new()
        .record_prefix(99, RECORD_PREFIX_SIZE + 2)
        .raw(b"hi")
        .load();
    let [Payload::Unknown { kind, data }, Payload::Load(_)] = payloads(&dump.bytes)[..] else {
        panic!("expected an unknown record and a load");
    };
    assert_eq!(kind, 99);
    assert_eq!(data, b"hi");
}

#[test]
fn stops_quietly_at_a_cut_off_or_blank_tail() {
    let end_of_first_load = (HEADER_SIZE + LOAD_SIZE) as usize;
    let assert_stops_after_first_load = |dump: &[u8]| {
        let mut reader = Reader::new(dump).unwrap();
        assert_eq!(reader.by_ref().map(Result::unwrap).count(), 1);
        assert_eq!(reader.unread().len(), dump.len() - end_of_first_load);
    };

    let two_loads = RawDump::new().load().load().bytes;
    for end in end_of_first_load + 1..two_loads.len() {
        assert_stops_after_first_load(&two_loads[..end]);
    }
    assert_stops_after_first_load(&RawDump::new().load().raw(&[0; 64]).bytes);
}

#[test]
fn errors_give_the_offset() {
    assert_eq!(Reader::new(b"PERFILE2").unwrap_err().offset(), 0);

    let less_than_a_prefix = 3;
    let dump = RawDump::new()
        .load_with_code_size(u64::MAX)
        .load()
        .record_prefix(LOAD, less_than_a_prefix)
        .load();
    let offsets: Vec<_> = Reader::new(&dump.bytes)
        .unwrap()
        .map(|result| match result {
            Ok(record) => Ok(record.offset),
            Err(error) => Err(error.offset()),
        })
        .collect();
    let after_loads = |count: u32| u64::from(HEADER_SIZE + count * LOAD_SIZE);
    assert_eq!(
        offsets,
        [Err(after_loads(0)), Ok(after_loads(1)), Err(after_loads(2))]
    );
}

#[test]
fn line_entries_may_repeat_the_file_and_overstate_their_count() {
    let first = Line {
        address: ADDRESS,
        line: 7,
        file: b"a.c",
    };
    let second = Line {
        address: ADDRESS + 1,
        line: 8,
        ..first
    };
    let total_size = 70;
    let nr_entry = u64::MAX;
    let same_file = b"\xff";
    let dump = RawDump::new()
        .record_prefix(DEBUG_INFO, total_size)
        .u64s(&[ADDRESS, nr_entry])
        .debug_entry(first)
        .debug_entry(Line {
            file: same_file,
            ..second
        });

    let [Payload::DebugInfo(info)] = &payloads(&dump.bytes)[..] else {
        panic!("expected one debug record");
    };
    assert_eq!(info.lines.clone().collect::<Vec<_>>(), [first, second]);
    assert!(!info.lines.is_complete());
}

#[test]
fn the_marker_lasts_as_long_as_the_writer() {
    let folder = tempfile::tempdir().unwrap();
    let writer = Writer::create(folder.path()).unwrap();
    let path = writer.path().to_str().unwrap().to_owned();
    let markers = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines()
            .filter(|line| line.ends_with(&path) && line.contains("r-xp"))
            .count()
    };
    assert_eq!(markers(), 1);
    drop(writer);
    assert_eq!(markers(), 0);
}

/// The bytes of a dump in which `function` is loaded and then moved.
fn write_load_and_move(function: &Function, new_address: u64) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::create(folder.path()).unwrap();
    let path = writer.path().to_owned();
    let index = writer.load(function).unwrap();
    let size = function.code.len() as u64;
    writer
        .moved(index, function.address, new_address, size)
        .unwrap();
    writer.close().unwrap();
    std::fs::read(path).unwrap()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn what_is_written_reads_back(
        name in "[a-zé ]{1,40}",
        address in 0..1u64 << 47,
        code in prop::collection::vec(any::<u8>(), 1..300),
        eh_frame in prop::collection::vec(any::<u8>(), 0..60),
        line in 1..100_000u32,
    ) {
        let lines = [Line { address, line, file: b"a.c" }];
        let tables = Unwinding { eh_frame: &eh_frame, eh_frame_hdr: b"header", mapped: true };
        let function = Function {
            lines: &lines,
            unwinding: Some(tables),
            ..Function::new(&name, address, &code)
        };
        let new_address = 64;
        let bytes = write_load_and_move(&function, new_address);

        let [
            Payload::DebugInfo(info),
            Payload::Unwinding(unwinding),
            Payload::Load(load),
            Payload::Move(moved),
            Payload::Close,
        ] = &payloads(&bytes)[..] else {
            panic!("unexpected records");
        };
        let closing = Line { address: address + code.len() as u64, ..lines[0] };
        prop_assert_eq!(info.lines.clone().collect::<Vec<_>>(), [lines[0], closing]);
        prop_assert_eq!(*unwinding, tables);
        prop_assert_eq!(load.name, name.as_bytes());
        prop_assert_eq!(load.address, address);
        prop_assert_eq!(load.code, &code[..]);
        prop_assert_eq!(moved.index, load.index);
        prop_assert_eq!(moved.old_address, address);
        prop_assert_eq!(moved.new_address, new_address);
    }
}
