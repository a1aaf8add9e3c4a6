//! The frame's shape at every instruction of the prologues and epilogues that HotSpot emits.

use super::Shape::{self, Bare, Linked, Saved};
use super::{aarch64, x86_64};
use crate::meta::FrameLayout;

/// Each row is an instruction, and the shape just before it runs.
fn check(rows: &[(&[u8], Shape)], shape_at: impl Fn(&[u8], usize, Shape) -> Shape) {
    let code: Vec<u8> = rows.iter().flat_map(|(bytes, _)| *bytes).copied().collect();
    let mut offset = 0;
    for &(bytes, expected) in rows {
        assert_eq!(shape_at(&code, offset, expected), expected, "at {offset}");
        offset += bytes.len();
    }
}

fn x86_method(size: u32, complete: u32, rows: &[(&[u8], Shape)]) {
    let layout = FrameLayout { size, complete, ..FrameLayout::default() };
    let sp = |shape| if shape == Bare(0) { 8 } else { 0 };
    check(rows, |code, offset, expected| (x86_64::RULES.method_shape)(code, offset, &layout, sp(expected)));
}

fn arm(rows: &[(u32, Shape)], shape_at: impl Fn(&[u8], usize) -> Shape) {
    let words: Vec<_> = rows.iter().map(|(word, _)| word.to_le_bytes()).collect();
    check(&words.iter().zip(rows).map(|(word, row)| (&word[..], row.1)).collect::<Vec<_>>(), |code, offset, _| {
        shape_at(code, offset)
    });
}

fn arm_method(size: u32, complete: u32, rows: &[(u32, Shape)]) {
    let layout = FrameLayout { size, complete, ..FrameLayout::default() };
    arm(rows, |code, offset| (aarch64::RULES.method_shape)(code, offset, &layout, 0));
}

#[test]
#[rustfmt::skip]
fn x86_64_frames() {
    x86_method(64, 15, &[
        (&[0x89, 0x84, 0x24, 0x00, 0xc0, 0xfe, 0xff], Bare(0)), // mov [rsp - 0x14000], eax
        (&[0x55], Bare(0)),                                     // push rbp
        (&[0x48, 0x8b, 0xec], Saved(16)),                       // mov rbp, rsp
        (&[0x48, 0x83, 0xec, 0x30], Saved(16)),                 // sub rsp, 48
        (&[0x48, 0x83, 0xc4, 0x30], Saved(64)),                 // add rsp, 48
        (&[0x5d], Saved(16)),                                   // pop rbp
        (&[0xc3], Bare(0)),                                     // ret
    ]);
    x86_method(32, 12, &[
        (&[0x48, 0x81, 0xec, 0x18, 0, 0, 0], Bare(0)),          // sub rsp, 24
        (&[0x48, 0x89, 0x6c, 0x24, 0x10], Bare(24)),            // mov [rsp + 16], rbp
        (&[0x90], Saved(32)),                                   // nop
    ]);
    check(
        &[(&[0x55], Bare(0)), (&[0x48, 0x8b, 0xec], Saved(16)), (&[0xc9], Linked), (&[0xc3], Bare(0))],
        |code, offset, _| (x86_64::RULES.stub_shape)(code, offset),
    );
}

#[test]
#[rustfmt::skip]
fn aarch64_frames() {
    arm_method(48, 20, &[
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
    arm_method(1040, 12, &[
        (0xa9bf_7bfd, Bare(0)),     // stp x29, x30, [sp, #-16]!
        (0x9100_03fd, Saved(16)),   // mov x29, sp
        (0xd110_03ff, Saved(16)),   // sub sp, sp, #1024
        (0x9110_03ff, Saved(1040)), // add sp, sp, #1024
        (0xa8c1_7bfd, Saved(16)),   // ldp x29, x30, [sp], #16
        (0xd65f_03c0, Bare(0)),     // ret
    ]);
    arm(
        &[(0xa9bf_7bfd, Bare(0)), (0x9100_03fd, Saved(16)), (0xd503_201f, Linked), (0xa8c1_7bfd, Linked), (0xd65f_03c0, Bare(0))],
        aarch64::RULES.stub_shape,
    );
}
