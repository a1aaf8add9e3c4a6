//! Stored files must go on opening, so the bytes in these tests never change.

use proptest::prelude::*;

use super::read::{MetaReader, check_header};
use super::*;
use crate::dev::testing::seeded;

const HEADER: &[u8] = b"JITPMETA\x01\0\0\0";

fn read(file: &[u8]) -> Vec<Result<MetaRecord<'_>, String>> {
    MetaReader::new(check_header(file).unwrap(), HEADER.len() as u64).collect()
}

#[track_caller]
fn assert_reads_as(stored: &[u8], expected: MetaRecord) {
    assert_eq!(read(&[HEADER, stored].concat()), [Ok(expected)]);
}

fn frame(method: u32, line: u32) -> ScopeFrame {
    ScopeFrame {
        method: MethodId(method),
        line,
    }
}

#[test]
fn skips_unknown_kinds_extra_fields_and_a_cut_off_tail() {
    let unknown_kind = [99, 2, 0xff, 0xff];
    let with_extra_field = [4, 3, 7, 8, 42];
    let too_short = [4, 1, 7];
    let cut_off = [4, 9, 1];
    let file = [
        &header()[..],
        &unknown_kind,
        &with_extra_field,
        &too_short,
        &cut_off,
    ]
    .concat();
    let unload = Unload {
        index: CodeIndex(7),
        time: Time(8),
    };
    let expected = [
        Ok(MetaRecord::Unknown),
        Ok(MetaRecord::Unload(unload)),
        Err("malformed record at offset 21".to_owned()),
    ];
    assert_eq!(read(&file), expected);
}

#[test]
fn records_about_methods_read_as_they_were_released() {
    let id = MethodId(7);
    let method = Method {
        id,
        class: "a/B",
        name: "c",
        descriptor: "()V",
        file: "a/B.java",
    };
    assert_reads_as(
        b"\x01\x14\x07\x03a/B\x01c\x03()V\x08a/B.java",
        MetaRecord::Method(method),
    );

    let mut scopes = ScopesBuilder::default();
    scopes.push(16, &[frame(7, 5)]);
    scopes.push(24, &[frame(7, 5), frame(9, 6)]);
    let compiled = Compiled {
        index: CodeIndex(3),
        reported: Time(300),
        method: id,
        tier: 4,
        osr: true,
        native: false,
        scopes: scopes.finish(),
        ..Compiled::default()
    };
    assert_reads_as(
        b"\x02\x12\x03\xac\x02\x07\x04\x01\x00\x0a\x10\x00\x01\x07\x05\x08\x01\x01\x09\x06",
        MetaRecord::Compiled(compiled),
    );

    let mut packed = Vec::new();
    let starts = [
        LineStart { bci: 0, line: 10 },
        LineStart { bci: 4, line: 9 },
    ];
    let interpreted = Interpreted {
        method: id,
        time: Time(1),
        address: Address(2),
        bytecodes: Address(3),
        size: 9,
        lines: LineTable::pack(&starts, &mut packed),
    };
    assert_reads_as(
        b"\x08\x0a\x07\x01\x02\x03\x09\x04\x00\x14\x04\x01",
        MetaRecord::Interpreted(interpreted),
    );
    assert_eq!([3, 4].map(|bci| interpreted.lines.line_at(bci)), [10, 9]);

    let mut trampoline = Trampoline {
        index: CodeIndex(4),
        method: id,
        erases_mark: false,
    };
    assert_reads_as(b"\x03\x02\x04\x07", MetaRecord::Trampoline(trampoline));
    trampoline.erases_mark = true;
    assert_reads_as(b"\x03\x03\x04\x07\x01", MetaRecord::Trampoline(trampoline));
}

#[test]
fn records_for_the_unwinder_read_as_they_were_released() {
    let layout = FrameLayout {
        index: CodeIndex(3),
        size: 48,
        complete: 12,
        stubs: 64,
        deopt_handler: 80,
        deopt_method_handle_handler: 88,
        original_pc: 8,
    };
    assert_reads_as(
        b"\x06\x07\x03\x30\x0c\x40\x50\x58\x08",
        MetaRecord::FrameLayout(layout),
    );

    let vm = Vm {
        interpreter_start: Address(1),
        interpreter_end: Address(2),
        sender_sp_slot: -1,
        method_slot: -3,
        bytecode_slot: -8,
        call_stub_return: Address(3),
        call_wrapper_slot: -6,
        wrapper_sp: 32,
        wrapper_pc: 40,
        wrapper_fp: 48,
    };
    assert_reads_as(
        b"\x07\x0a\x01\x02\x01\x05\x0f\x03\x0b\x20\x28\x30",
        MetaRecord::Vm(vm),
    );
}

#[test]
fn records_about_time_and_loss_read_as_they_were_released() {
    let unload = Unload {
        index: CodeIndex(3),
        time: Time(100),
    };
    assert_reads_as(b"\x04\x02\x03\x64", MetaRecord::Unload(unload));
    assert_reads_as(b"\x05\x01\x65", MetaRecord::Stop(Stop { time: Time(101) }));

    let watermark = Watermark {
        time: Time(1),
        dump_size: 2,
        expires: Time(3),
    };
    assert_reads_as(b"\x09\x03\x01\x02\x03", MetaRecord::Watermark(watermark));
    // An earlier release has written a further field.
    assert_reads_as(
        b"\x09\x04\x01\x02\x03\x04",
        MetaRecord::Watermark(watermark),
    );

    let loss = Loss {
        from: Time(4),
        until: Time(5),
        records: 6,
    };
    assert_reads_as(b"\x0a\x03\x04\x05\x06", MetaRecord::Loss(loss));
    let code = DroppedCode {
        index: CodeIndex(7),
        is_in_doubt: false,
    };
    assert_reads_as(b"\x0b\x01\x07", MetaRecord::DroppedCode(code));
    let method = DroppedMethod {
        time: Time(8),
        address: Address(9),
    };
    assert_reads_as(b"\x0c\x02\x08\x09", MetaRecord::DroppedMethod(method));
}

#[test]
fn records_about_compilations_keep_their_bytes() {
    let compilation = Compilation {
        id: 1,
        time: Time(2),
        method: MethodId(3),
        tier: 4,
        osr: true,
        native: false,
        size: 5,
    };
    assert_reads_as(
        b"\x13\x07\x01\x02\x03\x04\x01\x00\x05",
        MetaRecord::Compilation(compilation),
    );
    let end = CompilationEnd {
        id: 1,
        time: Time(2),
    };
    assert_reads_as(b"\x14\x02\x01\x02", MetaRecord::CompilationEnd(end));
    let compiled = Compiled {
        compile_id: 9,
        is_coarse: true,
        ..Compiled::default()
    };
    assert_reads_as(
        b"\x02\x09\0\0\0\0\0\0\0\x09\x01",
        MetaRecord::Compiled(compiled),
    );
}

#[test]
fn records_about_the_jvm_keep_their_bytes() {
    let pause = Pause {
        from: Time(1),
        until: Time(2),
    };
    assert_reads_as(b"\x0e\x02\x01\x02", MetaRecord::Pause(pause));
    let size = CodeHeapSize {
        time: Time(1),
        heap: 2,
        committed: 3,
        reserved: 4,
        lacks_pauses: false,
    };
    assert_reads_as(b"\x0f\x04\x01\x02\x03\x04", MetaRecord::CodeHeapSize(size));
    let program = Program { name: "App" };
    assert_reads_as(b"\x10\x04\x03App", MetaRecord::Program(program));
}

#[test]
fn records_about_segments_keep_their_bytes() {
    let start = SegmentStart {
        number: 1,
        omitted: 2,
    };
    assert_reads_as(b"\x11\x02\x01\x02", MetaRecord::SegmentStart(start));
}

#[test]
#[cfg(feature = "cli")]
fn deoptimisations_read_as_they_were_released() {
    let count = |all, earlier| Count { all, earlier };
    let methods = [MethodTraps {
        method: MethodId(7),
        address: Address(8),
        knows_earlier: true,
        deoptimisations: count(3, 1),
        traps: vec![Traps {
            reason: "age".to_owned(),
            count: count(4, 2),
            lines: vec![10, 11],
        }],
        other_lines: vec![12],
        inlined: vec![MethodId(9)],
    }];
    let mut buffer = Vec::new();
    let record = Deoptimisations {
        time: Time(5),
        methods: TrapList::pack(&methods, &mut buffer),
    };
    let stored =
        b"\x1a\x15\x05\x13\x07\x08\x01\x03\x01\x09\x03age\x04\x02\x02\x0a\x0b\x01\x0c\x01\x09";
    assert_reads_as(stored, MetaRecord::Deoptimisations(record));
    assert_eq!(Vec::from_iter(record.methods.unpack()), methods);
    assert_eq!(TrapList(&record.methods.0[..18]).unpack().count(), 0);
}

#[test]
fn an_optional_field_that_is_cut_off_is_malformed() {
    assert!(read(&[HEADER, b"\x03\x03\x04\x07\x80"].concat())[0].is_err());
}

#[test]
fn refuses_other_files_and_later_versions() {
    assert!(
        check_header(b"DTiJ")
            .unwrap_err()
            .contains("not a meta file")
    );
    assert!(
        check_header(b"JITPMETA\x02\0\0\0")
            .unwrap_err()
            .contains("version 2")
    );
}

fn any_frames() -> impl Strategy<Value = Vec<ScopeFrame>> {
    let any_frame = (0..3u32, 0..3u32).prop_map(|(method, line)| frame(method, line));
    prop::collection::vec(any_frame, 1..5)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn scopes_read_back(ranges in prop::collection::vec((1..300usize, any_frames()), 0..40)) {
        let mut builder = ScopesBuilder::default();
        let mut frames_of_each_byte = Vec::new();
        for (length, frames) in ranges {
            frames_of_each_byte.extend(std::iter::repeat_n(frames.clone(), length));
            builder.push(frames_of_each_byte.len() as u32, &frames);
        }
        let written = Compiled {
            index: CodeIndex(1 << 40),
            reported: Time::NEVER,
            scopes: builder.finish(),
            ..Compiled::default()
        };
        let mut file = header();
        written.write(&mut file);
        prop_assert_eq!(read(&file), [Ok(MetaRecord::Compiled(written))]);

        let mut found = Vec::new();
        written.scopes.visit_ranges(|end, frames| found.resize(end as usize, frames.to_vec()));
        prop_assert_eq!(found, frames_of_each_byte);
    }
}
