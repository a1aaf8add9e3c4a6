//! `jit-PID.meta`: what a jitdump cannot say. `docs/meta-format.md` specifies it.

mod encoding;
mod lists;

use encoding::{Field, records};
pub use lists::{Frame, LineTable, Scopes, ScopesBuilder};

use crate::base::bytes::Cursor;

const MAGIC: &[u8; 8] = b"JITPMETA";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MethodId(pub u32);
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeIndex(pub u64);

records! {
    /// Gives a method the id by which later records refer to it.
    1 => Method<'a> { id: u32, class: &'a str, name: &'a str, descriptor: &'a str, file: &'a str }
    /// A load of the dump is a compiled method, or the JVM's wrapper around a native one.
    2 => Compiled<'a> { index: u64, reported: u64, method: u32, tier: u8, osr: bool, native: bool, scopes: Scopes<'a> }
    /// A load of the dump is our trampoline for a native method.
    3 => Trampoline { index: u64, method: u32 } optional {
        /// It erases its frame's mark when it returns, so a mark on a stack proves that the call is
        /// in progress.
        erases_mark: bool,
    }
    /// A load's code no longer runs from this time on.
    4 => Unload { index: u64, time: u64 }
    /// The agent stopped recording while the JVM ran on.
    5 => Stop { time: u64 }
    /// The stack frame that a load's code builds. Offsets count from the load's address, and 0
    /// means none.
    6 => FrameLayout {
        index: u64,
        /// In bytes, with the return address and the saved frame pointer.
        size: u32,
        /// The frame is whole from this offset on.
        complete: u32,
        /// The offset of the call stubs and handlers that follow the method's body.
        stubs: u32,
        /// A deoptimised frame returns to one of these offsets.
        deopt_handler: u32,
        deopt_method_handle_handler: u32,
        /// Such a frame keeps its real return address this many bytes above its stack pointer.
        original_pc: u32,
    }
    /// What an unwinder must know of the JVM. Slots count in words from a frame pointer.
    7 => Vm {
        interpreter_start: u64,
        interpreter_end: u64,
        sender_sp_slot: i32,
        method_slot: i32,
        bytecode_slot: i32,
        /// Where Java code returns to when native code called it.
        call_stub_return: u64,
        /// That stub's frame points at a call wrapper, which holds the Java frame before it at
        /// these offsets.
        call_wrapper_slot: i32,
        wrapper_sp: u32,
        wrapper_pc: u32,
        wrapper_fp: u32,
    }
    /// The interpreter's frames for a method hold `address`, from `time` until another method takes
    /// that address.
    8 => Interpreted<'a> { method: u32, time: u64, address: u64, bytecodes: u64, size: u32, lines: LineTable<'a> }
    /// How far the files are complete.
    9 => Watermark {
        /// All code that ran before this time is on record, once the dump has `dump_size` bytes.
        time: u64,
        dump_size: u64,
        /// The agent writes its next watermark before this time. Without one, the file says nothing
        /// of later times.
        expires: u64,
    }
    /// The queue to the writer thread was full between these times, and this many records were
    /// dropped.
    10 => Loss { from: u64, until: u64, records: u64 }
    /// A load of the dump only stands for code whose record was dropped. It ends the names of
    /// earlier code there.
    11 => DroppedCode { index: u64 }
    /// From `time` on, the `Method*` at `address` belongs to a method whose record was dropped.
    12 => DroppedMethod { time: u64, address: u64 }
}

pub fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// Iterates over the records it knows. A cut-off tail ends it quietly.
pub struct Reader<'a> {
    size: usize,
    cursor: Cursor<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, String> {
        let mut cursor = Cursor::new(bytes);
        match (cursor.take(MAGIC.len() as u64), cursor.u32()) {
            (Some(magic), Some(VERSION)) if magic == MAGIC => Ok(Self {
                size: bytes.len(),
                cursor,
            }),
            (Some(magic), Some(version)) if magic == MAGIC => Err(format!(
                "meta format version {version} at offset 8 needs a newer jitprof"
            )),
            _ => Err("not a meta file: no magic number at offset 0".to_owned()),
        }
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<Record<'a>, String>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let offset = self.size - self.cursor.rest().len();
            let mut cursor = self.cursor;
            let (kind, payload) = (cursor.varint()?, <&[u8]>::read(&mut cursor)?);
            self.cursor = cursor;
            if let Some(record) = Record::read(kind, Cursor::new(payload)) {
                return Some(record.ok_or_else(|| format!("malformed record at offset {offset}")));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dev::testing::seeded;

    #[test]
    fn skips_unknown_kinds_extra_fields_and_a_cut_off_tail() {
        let mut bytes = header();
        bytes.extend([99, 2, 0xff, 0xff]);
        bytes.extend([4, 3, 7, 8, 42]);
        bytes.extend([4, 1, 7]);
        bytes.extend([4, 9, 1]);
        let records: Vec<_> = Reader::new(&bytes).unwrap().collect();
        assert_eq!(
            records,
            [
                Ok(Record::Unload(Unload { index: 7, time: 8 })),
                Err("malformed record at offset 21".into())
            ]
        );
    }

    /// Stored files must go on opening, so these bytes never change.
    #[test]
    fn version_1_reads_as_it_was_released() {
        let stored: [&[u8]; 9] = [
            b"JITPMETA\x01\0\0\0",
            b"\x01\x14\x07\x03a/B\x01c\x03()V\x08a/B.java",
            b"\x02\x12\x03\xac\x02\x07\x04\x01\x00\x0a\x10\x00\x01\x07\x05\x08\x01\x01\x09\x06",
            b"\x03\x02\x04\x07",
            b"\x04\x02\x03\x64",
            b"\x05\x01\x65",
            b"\x06\x07\x03\x30\x0c\x40\x50\x58\x08",
            b"\x07\x0a\x01\x02\x01\x05\x0f\x03\x0b\x20\x28\x30",
            b"\x08\x0a\x07\x01\x02\x03\x09\x04\x00\x14\x04\x01",
        ];
        let stored = stored.concat();
        let records: Vec<_> = Reader::new(&stored).unwrap().map(Result::unwrap).collect();

        let (mut scopes, mut packed) = (ScopesBuilder::default(), Vec::new());
        let frames = [Frame { method: 7, line: 5 }, Frame { method: 9, line: 6 }];
        scopes.push(16, &frames[..1]);
        scopes.push(24, &frames);
        let (scopes, lines) = (
            scopes.finish(),
            LineTable::pack(&[(0, 10), (4, 9)], &mut packed),
        );
        let expected = [
            Record::Method(Method {
                id: 7,
                class: "a/B",
                name: "c",
                descriptor: "()V",
                file: "a/B.java",
            }),
            Record::Compiled(Compiled {
                index: 3,
                reported: 300,
                method: 7,
                tier: 4,
                osr: true,
                native: false,
                scopes,
            }),
            Record::Trampoline(Trampoline {
                index: 4,
                method: 7,
                erases_mark: false,
            }),
            Record::Unload(Unload {
                index: 3,
                time: 100,
            }),
            Record::Stop(Stop { time: 101 }),
            Record::FrameLayout(FrameLayout {
                index: 3,
                size: 48,
                complete: 12,
                stubs: 64,
                deopt_handler: 80,
                deopt_method_handle_handler: 88,
                original_pc: 8,
            }),
            Record::Vm(Vm {
                interpreter_start: 1,
                interpreter_end: 2,
                sender_sp_slot: -1,
                method_slot: -3,
                bytecode_slot: -8,
                call_stub_return: 3,
                call_wrapper_slot: -6,
                wrapper_sp: 32,
                wrapper_pc: 40,
                wrapper_fp: 48,
            }),
            Record::Interpreted(Interpreted {
                method: 7,
                time: 1,
                address: 2,
                bytecodes: 3,
                size: 9,
                lines,
            }),
        ];
        assert_eq!(records, expected);
    }

    /// These bytes never change either.
    #[test]
    fn later_kinds_and_optional_fields_read_as_they_were_released() {
        let stored: [&[u8]; 6] = [
            b"JITPMETA\x01\0\0\0",
            b"\x03\x03\x04\x07\x01",
            b"\x09\x03\x01\x02\x03",
            b"\x0a\x03\x04\x05\x06",
            b"\x0b\x01\x07",
            b"\x0c\x02\x08\x09",
        ];
        let stored = stored.concat();
        let records: Vec<_> = Reader::new(&stored).unwrap().map(Result::unwrap).collect();
        let expected = [
            Record::Trampoline(Trampoline {
                index: 4,
                method: 7,
                erases_mark: true,
            }),
            Record::Watermark(Watermark {
                time: 1,
                dump_size: 2,
                expires: 3,
            }),
            Record::Loss(Loss {
                from: 4,
                until: 5,
                records: 6,
            }),
            Record::DroppedCode(DroppedCode { index: 7 }),
            Record::DroppedMethod(DroppedMethod {
                time: 8,
                address: 9,
            }),
        ];
        assert_eq!(records, expected);
    }

    #[test]
    fn an_optional_field_that_is_cut_off_is_malformed() {
        let bytes = [&header()[..], b"\x03\x03\x04\x07\x80"].concat();
        assert!(Reader::new(&bytes).unwrap().next().unwrap().is_err());
    }

    #[test]
    fn refuses_other_files_and_later_versions() {
        assert!(
            Reader::new(b"DTiJ")
                .err()
                .unwrap()
                .contains("not a meta file")
        );
        assert!(
            Reader::new(b"JITPMETA\x02\0\0\0")
                .err()
                .unwrap()
                .contains("version 2")
        );
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn scopes_read_back(stacks in prop::collection::vec((1..300u32, prop::collection::vec((0..3u32, 0..3u32), 1..5)), 0..40)) {
            let mut builder = ScopesBuilder::default();
            let mut expected = Vec::new();
            for (length, frames) in stacks {
                let frames: Vec<_> = frames.into_iter().map(|(method, line)| Frame { method, line }).collect();
                expected.extend(std::iter::repeat_n(frames.clone(), length as usize));
                builder.push(expected.len() as u32, &frames);
            }
            let mut bytes = header();
            let scopes = builder.finish();
            Compiled { index: 1 << 40, reported: u64::MAX, method: 3, tier: 4, osr: true, native: false, scopes }.write(&mut bytes);

            let Some(Ok(Record::Compiled(code))) = Reader::new(&bytes).unwrap().next() else { panic!("no record") };
            prop_assert_eq!((code.index, code.reported, code.tier, code.osr), (1 << 40, u64::MAX, 4, true));
            let mut found = Vec::new();
            code.scopes.for_each(|end, frames| found.resize(end as usize, frames.to_vec()));
            prop_assert_eq!(found, expected);
        }
    }
}
