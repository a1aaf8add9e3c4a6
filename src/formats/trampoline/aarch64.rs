//! The stub for the AArch64 convention on Linux. It uses only x9 to x11, x16 and x17, which carry
//! no argument.

use super::StubArch;
use super::unwind_table::FrameRule::{
    CfaIs, CfaOffsetIs, RememberState, Restore, RestoreState, SavedAt,
};
use super::unwind_table::{FrameRules, FrameStep};
use crate::base::Address;

// DWARF's numbers for the registers.
const FP: u8 = 29;
const LR: u8 = 30;
const SP: u8 = 31;

pub const ARCH: StubArch = StubArch {
    integer_registers: 8,
    float_registers: 8,
    assemble,
    slot_offset: 88,
    frame_rules: FrameRules {
        return_address_register: LR,
        on_entry: &[CfaIs {
            register: SP,
            plus: 0,
        }],
        steps: &[
            // The first `stp` has run.
            FrameStep {
                offset: 16,
                rules: &[
                    CfaOffsetIs(16),
                    SavedAt {
                        register: FP,
                        words_below_cfa: 2,
                    },
                    SavedAt {
                        register: LR,
                        words_below_cfa: 1,
                    },
                ],
            },
            // The outer frame is built.
            FrameStep {
                offset: 20,
                rules: &[CfaIs {
                    register: FP,
                    plus: 16,
                }],
            },
            // The inner frame is built.
            FrameStep {
                offset: 32,
                rules: &[CfaOffsetIs(32)],
            },
            // The `ldp` of the outer frame has run.
            FrameStep {
                offset: 48,
                rules: &[
                    RememberState,
                    CfaIs {
                        register: SP,
                        plus: 0,
                    },
                    Restore(FP),
                    Restore(LR),
                ],
            },
            // The label `copy` is in the inner frame.
            FrameStep {
                offset: 60,
                rules: &[RestoreState],
            },
            // The label `jump` is in no frame.
            FrameStep {
                offset: 84,
                rules: &[
                    CfaIs {
                        register: SP,
                        plus: 0,
                    },
                    Restore(FP),
                    Restore(LR),
                ],
            },
        ],
    },
};

fn assemble(slot: Address) -> Vec<u8> {
    #[rustfmt::skip]
    let instructions: [u32; 22] = [
        0x5800_02d0, //  0        ldr x16, slot
        0xa940_4610, //  4        ldp x16, x17, [x16]
        0xb7f8_0271, //  8        tbnz x17, #63, jump
        0xa9bf_7bfd, // 12        stp x29, x30, [sp, #-16]!
        0x9100_03fd, // 16        mov x29, sp
        0x1000_00a9, // 20        adr x9, back
        0xa9bf_27fd, // 24        stp x29, x9, [sp, #-16]!
        0x9100_03fd, // 28        mov x29, sp
        0xb500_00f1, // 32        cbnz x17, copy
        0xd63f_0200, // 36 call:  blr x16
        0x9100_43bf, // 40 back:  add sp, x29, #16
        0xa8c1_7bfd, // 44        ldp x29, x30, [sp], #16
        0xf81e_83ff, // 48        stur xzr, [sp, #-24]
        0xf81d_83ff, // 52        stur xzr, [sp, #-40]
        0xd65f_03c0, // 56        ret
        0x8b11_0fa9, // 60 copy:  add x9, x29, x17, lsl #3
        0xa941_2d2a, // 64        ldp x10, x11, [x9, #16]
        0xa9bf_2fea, // 68        stp x10, x11, [sp, #-16]!
        0xd100_0a31, // 72        sub x17, x17, #2
        0xb5ff_ff91, // 76        cbnz x17, copy
        0x17ff_fff5, // 80        b call
        0xd61f_0200, // 84 jump:  br x16
    ];
    // The first instruction loads the slot's address from the word after the last.
    let code = instructions.map(u32::to_le_bytes);
    [code.as_flattened(), &slot.0.to_le_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use yaxpeax_arch::{Decoder, U8Reader};
    use yaxpeax_arm::armv8::a64::InstDecoder;

    use super::*;

    #[test]
    fn a_disassembler_agrees() {
        let stub = assemble(Address::NULL);
        let code = &stub[..stub.len() - size_of::<Address>()];
        let decoder = InstDecoder::default();
        let mut listing = Vec::new();
        for word in code.chunks(size_of::<u32>()) {
            let instruction = decoder.decode(&mut U8Reader::new(word)).unwrap();
            listing.push(instruction.to_string());
        }
        let expected = [
            "ldr x16, $+0x58",
            "ldp x16, x17, [x16]",
            "tbnz x17, #0x3f, $+0x4c",
            "stp x29, x30, [sp, #-0x10]!",
            "mov x29, sp",
            "adr x9, $+0x14",
            "stp x29, x9, [sp, #-0x10]!",
            "mov x29, sp",
            "cbnz x17, $+0x1c",
            "blr x16",
            "add sp, x29, #0x10",
            "ldp x29, x30, [sp], #0x10",
            "stur xzr, [sp, #-0x18]",
            "stur xzr, [sp, #-0x28]",
            "ret",
            "add x9, x29, x17, lsl #3",
            "ldp x10, x11, [x9, #0x10]",
            "stp x10, x11, [sp, #-0x10]!",
            "sub x17, x17, #0x2",
            "cbnz x17, $-0x10",
            "b $-0x2c",
            "br x16",
        ];
        assert_eq!(listing, expected);
    }
}
