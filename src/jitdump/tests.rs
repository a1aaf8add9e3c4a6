use proptest::prelude::*;

use super::*;
use crate::dev::testing::seeded;

/// Builds dumps byte by byte, in either order.
struct Builder {
    bytes: Vec<u8>,
    big_endian: bool,
}

impl Builder {
    fn header(big_endian: bool, size: u32) -> Self {
        let mut builder = Self {
            bytes: Vec::new(),
            big_endian,
        }
        .u32s(&[MAGIC, 1, size, 62, 0, 77])
        .u64s(&[5]);
        builder.bytes.resize(size as usize, 0);
        builder
    }

    fn u32s(mut self, values: &[u32]) -> Self {
        let convert = if self.big_endian {
            u32::to_be_bytes
        } else {
            u32::to_le_bytes
        };
        self.bytes.extend(values.iter().copied().flat_map(convert));
        self
    }

    fn u64s(mut self, values: &[u64]) -> Self {
        let convert = if self.big_endian {
            u64::to_be_bytes
        } else {
            u64::to_le_bytes
        };
        self.bytes.extend(values.iter().copied().flat_map(convert));
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend(bytes);
        self
    }

    fn load(self, declared_code_size: u64) -> Self {
        self.u32s(&[LOAD, 62])
            .u64s(&[9])
            .u32s(&[77, 78])
            .u64s(&[0, 0x1000, declared_code_size, 3])
            .raw(b"abc\0\x90\xc3")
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
    for (big_endian, size) in [
        (false, 32),
        (true, 32),
        (false, 40),
        (true, 40),
        (false, 48),
    ] {
        let bytes = Builder::header(big_endian, size).load(2).bytes;
        assert_eq!(Reader::new(&bytes).unwrap().header().pid, 77);
        let expected = Load {
            pid: 77,
            tid: 78,
            address: 0x1000,
            index: 3,
            name: b"abc",
            code: b"\x90\xc3",
        };
        assert!(matches!(payloads(&bytes)[..], [Payload::Load(load)] if load == expected));
    }
}

#[test]
fn passes_over_unknown_records() {
    let bytes = Builder::header(false, 40)
        .u32s(&[99, 18])
        .u64s(&[1])
        .raw(b"hi")
        .load(2)
        .bytes;
    assert!(matches!(
        payloads(&bytes)[..],
        [
            Payload::Unknown {
                kind: 99,
                data: b"hi"
            },
            Payload::Load(_)
        ]
    ));
}

#[test]
fn stops_quietly_at_a_cut_off_or_blank_tail() {
    let bytes = Builder::header(false, 40).load(2).load(2).bytes;
    let blank = Builder::header(false, 40).load(2).raw(&[0; 64]).bytes;
    for dump in (103..bytes.len())
        .map(|end| &bytes[..end])
        .chain([&blank[..]])
    {
        let mut reader = Reader::new(dump).unwrap();
        assert_eq!(reader.by_ref().map(Result::unwrap).count(), 1);
        assert_eq!(reader.unread().len(), dump.len() - 102);
    }
}

#[test]
fn errors_give_the_offset() {
    assert_eq!(Reader::new(b"PERFILE2").unwrap_err().offset(), 0);
    let bytes = Builder::header(false, 40)
        .load(u64::MAX)
        .load(2)
        .u32s(&[LOAD, 3])
        .u64s(&[1])
        .load(2)
        .bytes;
    let results: Vec<_> = Reader::new(&bytes)
        .unwrap()
        .map(|r| r.map(|r| r.offset).map_err(|e| e.offset()))
        .collect();
    assert_eq!(results, [Err(40), Ok(102), Err(164)]);
}

#[test]
fn line_entries_may_repeat_the_file_and_overstate_their_count() {
    let record = Builder::header(false, 40)
        .u32s(&[DEBUG_INFO, 70])
        .u64s(&[1, 0x1000, u64::MAX]);
    let bytes = record
        .u64s(&[0x1000])
        .u32s(&[7, 0])
        .raw(b"a.c\0")
        .u64s(&[0x1001])
        .u32s(&[8, 0])
        .raw(b"\xff\0")
        .bytes;
    let [Payload::DebugInfo(info)] = &payloads(&bytes)[..] else {
        panic!("expected one debug record")
    };
    assert_eq!(
        info.lines
            .clone()
            .map(|line| (line.line, line.file))
            .collect::<Vec<_>>(),
        [(7, &b"a.c"[..]), (8, b"a.c")]
    );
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
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::create(folder.path()).unwrap();
        let path = writer.path().to_owned();
        let lines = [Line { address, line, file: b"a.c" }];
        let tables = Unwinding { eh_frame: &eh_frame, eh_frame_hdr: b"header", mapped: true };
        let function = Function { lines: &lines, unwinding: Some(tables), ..Function::new(&name, address, &code) };
        let index = writer.load(&function).unwrap();
        writer.moved(index, address, 64, code.len() as u64).unwrap();
        writer.close().unwrap();

        let bytes = std::fs::read(path).unwrap();
        use Payload as P;
        let [P::DebugInfo(info), P::Unwinding(unwinding), P::Load(load), P::Move(moved), P::Close] = &payloads(&bytes)[..] else {
            panic!("unexpected records");
        };
        let closing = Line { address: address + code.len() as u64, ..lines[0] };
        prop_assert_eq!(info.lines.clone().collect::<Vec<_>>(), [lines[0], closing]);
        prop_assert_eq!(*unwinding, tables);
        prop_assert_eq!((load.name, load.address, load.code), (name.as_bytes(), address, &code[..]));
        prop_assert_eq!((moved.index, moved.old_address, moved.new_address), (load.index, address, 64));
    }
}
