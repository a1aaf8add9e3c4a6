//! The frame's shape at every instruction of the prologues and epilogues that HotSpot emits.

use crate::analysis::unwind::rules::CodePoint;
use crate::analysis::unwind::rules::Shape::{self, Bare, Linked, Saved};
use crate::analysis::unwind::{aarch64, x86_64};
use crate::base::Address;
use crate::formats::meta::FrameLayout;

/// Each row is an instruction, and what `answer_at` must say just before it runs.
fn check<T: PartialEq + Copy + std::fmt::Debug>(
    rows: &[(&[u8], T)],
    mut answer_at: impl FnMut(CodePoint) -> T,
) {
    let code: Vec<u8> = rows.iter().flat_map(|(bytes, _)| *bytes).copied().collect();
    let mut offset = 0;
    for &(bytes, expected) in rows {
        assert_eq!(
            answer_at(CodePoint {
                code: &code,
                offset
            }),
            expected,
            "at {offset}"
        );
        offset += bytes.len();
    }
}

/// The stack pointer comes from running the instructions, and owes nothing to the expected shapes.
fn check_x86_method(size: u32, complete: u32, rows: &[(&[u8], Shape)]) {
    let layout = FrameLayout {
        size,
        complete,
        ..FrameLayout::default()
    };
    let mut sp = 0x1000 - 8;
    check(rows, |point| {
        let shape = (x86_64::RULES.method_shape)(point, &layout, Address(sp));
        match *point.next() {
            [0x55, ..] => sp -= 8,
            [0x5d, ..] => sp += 8,
            [0x48, 0x81 | 0x83, 0xec, bytes, ..] => sp -= u64::from(bytes),
            [0x48, 0x83, 0xc4, bytes, ..] => sp += u64::from(bytes),
            _ => {}
        }
        shape
    });
}

fn check_arm<T: PartialEq + Copy + std::fmt::Debug>(
    rows: &[(u32, T)],
    answer_at: impl FnMut(CodePoint) -> T,
) {
    let words: Vec<_> = rows.iter().map(|(word, _)| word.to_le_bytes()).collect();
    check(
        &words
            .iter()
            .zip(rows)
            .map(|(word, row)| (&word[..], row.1))
            .collect::<Vec<_>>(),
        answer_at,
    );
}

fn check_arm_method(size: u32, complete: u32, rows: &[(u32, Shape)]) {
    let layout = FrameLayout {
        size,
        complete,
        ..FrameLayout::default()
    };
    check_arm(rows, |point| {
        (aarch64::RULES.method_shape)(point, &layout, Address::NULL)
    });
}

#[test]
#[rustfmt::skip]
fn x86_64_frames() {
    check_x86_method(64, 15, &[
        (&[0x89, 0x84, 0x24, 0x00, 0xc0, 0xfe, 0xff], Bare(0)), // mov [rsp - 0x14000], eax
        (&[0x55], Bare(0)),                                     // push rbp
        (&[0x48, 0x8b, 0xec], Saved(16)),                       // mov rbp, rsp
        (&[0x48, 0x83, 0xec, 0x30], Saved(16)),                 // sub rsp, 48
        (&[0x48, 0x83, 0xc4, 0x30], Saved(64)),                 // add rsp, 48
        (&[0x5d], Saved(16)),                                   // pop rbp
        (&[0xc3], Bare(0)),                                     // ret
    ]);
    check_x86_method(32, 12, &[
        (&[0x48, 0x81, 0xec, 0x18, 0, 0, 0], Bare(0)),          // sub rsp, 24
        (&[0x48, 0x89, 0x6c, 0x24, 0x10], Bare(24)),            // mov [rsp + 16], rbp
        (&[0x90], Saved(32)),                                   // nop
    ]);
    check(
        &[
            (&[0x55], Bare(0)),               // push rbp
            (&[0x48, 0x8b, 0xec], Saved(16)), // mov rbp, rsp
            (&[0xc9], Linked),                // leave
            (&[0xc3], Bare(0)),               // ret
        ],
        x86_64::RULES.stub_shape,
    );
}

#[test]
#[rustfmt::skip]
fn aarch64_frames() {
    check_arm_method(48, 20, &[
        (0xd503_201f, Bare(0)),   // nop
        (0xd140_53e9, Bare(0)),   // sub x9, sp, #0x14000
        (0xf900_013f, Bare(0)),   // str xzr, [x9]
        (0xd100_c3ff, Bare(0)),   // sub sp, sp, #48
        (0xa902_7bfd, Bare(48)),  // stp x29, x30, [sp, #32]
        (0x9100_83fd, Saved(48)), // add x29, sp, #32
        (0xa942_7bfd, Saved(48)), // ldp x29, x30, [sp, #32]
        (0x9100_c3ff, Saved(48)), // add sp, sp, #48
        (0xf941_a388, Bare(0)),   // ldr x8, [x28, #832]
        (0xeb28_63ff, Bare(0)),   // cmp sp, x8
        (0x5400_0048, Bare(0)),   // b.hi
        (0xd65f_03c0, Bare(0)),   // ret
        (0xd503_201f, Saved(48)), // nop, in a slow path
    ]);
    check_arm_method(48, 0, &[
        (0xa942_7bfd, Saved(48)), // ldp x29, x30, [sp, #32]
        (0x9100_c3ff, Saved(48)), // add sp, sp, #48
        (0xdac1_13be, Bare(0)),   // autia x30, x29
        (0xf941_a388, Bare(0)),   // ldr x8, [x28, #832]
        (0xeb28_63ff, Bare(0)),   // cmp sp, x8
        (0x5400_0048, Bare(0)),   // b.hi
        (0xd65f_03c0, Bare(0)),   // ret
    ]);
    check_arm_method(1040, 12, &[
        (0xa9bf_7bfd, Bare(0)),     // stp x29, x30, [sp, #-16]!
        (0x9100_03fd, Saved(16)),   // mov x29, sp
        (0xd110_03ff, Saved(16)),   // sub sp, sp, #1024
        (0x9110_03ff, Saved(1040)), // add sp, sp, #1024
        (0xa8c1_7bfd, Saved(16)),   // ldp x29, x30, [sp], #16
        (0xd65f_03c0, Bare(0)),     // ret
    ]);
    check_arm(
        &[
            (0xa9bf_7bfd, Bare(0)),   // stp x29, x30, [sp, #-16]!
            (0x9100_03fd, Saved(16)), // mov x29, sp
            (0xd503_201f, Linked),    // nop
            (0xa8c1_7bfd, Linked),    // ldp x29, x30, [sp], #16
            (0xd65f_03c0, Bare(0)),   // ret
        ],
        aarch64::RULES.stub_shape,
    );
}

#[test]
#[rustfmt::skip]
fn aarch64_adapters() {
    check_arm(&[
        (0xd61f_0100, Some(Bare(0))),  // br x8, the end of the other adapter
        (0xb400_00e8, Some(Bare(0))),  // cbz x8, past the call
        (0xa9bf_7bfd, Some(Bare(0))),  // stp x29, x30, [sp, #-16]!
        (0x9100_03fd, None),           // mov x29, sp
        (0xd100_83ff, None),           // sub sp, sp, #32
        (0xd63f_0100, None),           // blr x8
        (0x9100_03bf, None),           // mov sp, x29
        (0xa8c1_7bfd, None),           // ldp x29, x30, [sp], #16
        (0x9100_03f3, Some(Bare(0))),  // mov x19, sp
        (0xd100_c3ff, Some(Bare(0))),  // sub sp, sp, #48
        (0xf900_03e1, Some(Bare(48))), // str x1, [sp]
        (0xd61f_0100, Some(Bare(48))), // br x8
        (0xa9bf_2fea, Some(Bare(0))),  // stp x10, x11, [sp, #-16]!
        (0xd503_201f, None),           // nop
    ], aarch64::RULES.adapter_shape.unwrap());
}

#[test]
#[rustfmt::skip]
fn x86_64_slow_paths() {
    check(&[
        (&[0x48, 0x83, 0xec, 0x20], 0),        // sub rsp, 32
        (&[0x48, 0x89, 0x04, 0x24], 32),       // mov [rsp], rax
        (&[0x56], 32),                         // push rsi
        (&[0xe8, 0, 0, 0, 0], 40),             // call the barrier
        (&[0x5e], 40),                         // pop rsi
        (&[0xc5, 0xf8, 0x77], 32),             // vzeroupper
        (&[0x48, 0x81, 0xc4, 32, 0, 0, 0], 32), // add rsp, 32
        (&[0xeb, 0xe0], 0),                    // jmp back
        (&[0x74, 0x04], 0),                    // je, past what follows
        (&[0x58], 8),                          // pop rax
        (&[0xe8, 0, 0, 0, 0], 0),              // call, before the epilogue
        (&[0x48, 0x83, 0xc4, 0x30], 0),        // add rsp, 48
        (&[0x5d], 0),                          // pop rbp
        (&[0xc3], 0),                          // ret
    ], x86_64::RULES.borrowed_stack);
}

#[test]
fn aarch64_slow_paths() {
    use yaxpeax_arch::{Decoder, U8Reader};

    let rows: [(u32, &str, u64); 14] = [
        (0xa9be_07e0, "stp x0, x1, [sp, #-0x20]!", 0),
        (0xd100_83ff, "sub sp, sp, #0x20", 32),
        (0xf81f_0fe2, "str x2, [sp, #-0x10]!", 64),
        (0xd63f_0100, "blr x8", 80),
        (0xf841_07e2, "ldr x2, [sp], #0x10", 80),
        (0x4cdf_afe0, "ld1 {v0.2d, v1.2d}, [sp], #0x20", 64),
        (0xa8c2_07e0, "ldp x0, x1, [sp], #0x20", 32),
        (0x17ff_fff0, "b $-0x40", 0),
        (0xa942_7bfd, "ldp x29, x30, [sp, #0x20]", 0),
        (0x9100_c3ff, "add sp, sp, #0x30", 0),
        (0xd65f_03c0, "ret", 0),
        (0x9110_03ff, "add sp, sp, #0x400", 0),
        (0xa8c1_7bfd, "ldp x29, x30, [sp], #0x10", 0),
        (0xd65f_03c0, "ret", 0),
    ];
    for (word, text, _) in rows {
        let decoded = yaxpeax_arm::armv8::a64::InstDecoder::default()
            .decode(&mut U8Reader::new(&word.to_le_bytes()));
        assert_eq!(decoded.unwrap().to_string(), text);
    }
    check_arm(
        &rows.map(|(word, _, borrowed)| (word, borrowed)),
        aarch64::RULES.borrowed_stack,
    );
}
