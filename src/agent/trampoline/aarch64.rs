//! The stub for the AArch64 convention on Linux. It uses only x9 to x11, x16 and x17, which carry
//! no argument.

use super::Arch;
use super::unwind_table::{
    ADVANCE, CFA_OFFSET, DEFINE_CFA, FrameRules, REMEMBER_STATE, RESTORE, RESTORE_STATE, SAVED_AT,
};

const FP: u8 = 29;
const LR: u8 = 30;
const SP: u8 = 31;

pub const ARCH: Arch = Arch {
    integer_registers: 8,
    float_registers: 8,
    assemble,
    frame_rules: FrameRules {
        return_address_register: LR,
        on_entry: &[DEFINE_CFA, SP, 0],
        steps: &[
            &[
                ADVANCE | 16,
                CFA_OFFSET,
                16,
                SAVED_AT | FP,
                2,
                SAVED_AT | LR,
                1,
            ], // 16: after the first stp
            &[ADVANCE | 4, DEFINE_CFA, FP, 16], // 20: in the outer frame
            &[ADVANCE | 12, CFA_OFFSET, 32],    // 32: in the inner frame
            &[
                ADVANCE | 16,
                REMEMBER_STATE,
                DEFINE_CFA,
                SP,
                0,
                RESTORE | FP,
                RESTORE | LR,
            ], // 48: after ldp
            &[ADVANCE | 12, RESTORE_STATE],     // 60: copy
            &[ADVANCE | 24, DEFINE_CFA, SP, 0, RESTORE | FP, RESTORE | LR], // 84: jump
        ],
    },
};

fn assemble(slot: u64) -> Vec<u8> {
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
    [
        instructions.map(u32::to_le_bytes).as_flattened(),
        &slot.to_le_bytes(),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use yaxpeax_arch::{Decoder, U8Reader};

    #[test]
    fn a_disassembler_agrees() {
        let (code, decoder) = (
            super::assemble(0),
            yaxpeax_arm::armv8::a64::InstDecoder::default(),
        );
        let listing: Vec<_> = code[..88]
            .chunks(4)
            .map(|word| {
                decoder
                    .decode(&mut U8Reader::new(word))
                    .unwrap()
                    .to_string()
            })
            .collect();
        assert_eq!(
            listing.join("; "),
            "ldr x16, $+0x58; ldp x16, x17, [x16]; tbnz x17, #0x3f, $+0x4c; stp x29, x30, [sp, #-0x10]!; mov x29, sp; \
             adr x9, $+0x14; stp x29, x9, [sp, #-0x10]!; mov x29, sp; cbnz x17, $+0x1c; blr x16; add sp, x29, #0x10; \
             ldp x29, x30, [sp], #0x10; stur xzr, [sp, #-0x18]; stur xzr, [sp, #-0x28]; ret; \
             add x9, x29, x17, lsl #3; ldp x10, x11, [x9, #0x10]; \
             stp x10, x11, [sp, #-0x10]!; sub x17, x17, #0x2; cbnz x17, $-0x10; b $-0x2c; br x16"
        );
    }
}
