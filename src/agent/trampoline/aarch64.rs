//! The stub for the AArch64 convention on Linux. It uses only x9 to x11, x16 and x17, which carry no argument.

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
            &[ADVANCE | 16, CFA_OFFSET, 16, SAVED_AT | FP, 2, SAVED_AT | LR, 1], // 16: after the first stp
            &[ADVANCE | 4, DEFINE_CFA, FP, 16],                                  // 20: in the outer frame
            &[ADVANCE | 12, CFA_OFFSET, 32],                                     // 32: in the inner frame
            &[ADVANCE | 16, REMEMBER_STATE, DEFINE_CFA, SP, 0, RESTORE | FP, RESTORE | LR], // 48: at ret
            &[ADVANCE | 4, RESTORE_STATE],                                       // 52: copy
            &[ADVANCE | 24, DEFINE_CFA, SP, 0, RESTORE | FP, RESTORE | LR],      // 76: jump
        ],
    },
};

fn assemble(slot: u64) -> Vec<u8> {
    #[rustfmt::skip]
    let instructions: [u32; 20] = [
        0x5800_0290, //  0        ldr x16, slot
        0xa940_4610, //  4        ldp x16, x17, [x16]
        0xb7f8_0231, //  8        tbnz x17, #63, jump
        0xa9bf_7bfd, // 12        stp x29, x30, [sp, #-16]!
        0x9100_03fd, // 16        mov x29, sp
        0x1000_00a9, // 20        adr x9, back
        0xa9bf_27fd, // 24        stp x29, x9, [sp, #-16]!
        0x9100_03fd, // 28        mov x29, sp
        0xb500_00b1, // 32        cbnz x17, copy
        0xd63f_0200, // 36 call:  blr x16
        0x9100_43bf, // 40 back:  add sp, x29, #16
        0xa8c1_7bfd, // 44        ldp x29, x30, [sp], #16
        0xd65f_03c0, // 48        ret
        0x8b11_0fa9, // 52 copy:  add x9, x29, x17, lsl #3
        0xa941_2d2a, // 56        ldp x10, x11, [x9, #16]
        0xa9bf_2fea, // 60        stp x10, x11, [sp, #-16]!
        0xd100_0a31, // 64        sub x17, x17, #2
        0xb5ff_ff91, // 68        cbnz x17, copy
        0x17ff_fff7, // 72        b call
        0xd61f_0200, // 76 jump:  br x16
    ];
    [instructions.map(u32::to_le_bytes).as_flattened(), &slot.to_le_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use yaxpeax_arch::{Decoder, U8Reader};

    #[test]
    fn a_disassembler_agrees() {
        let (code, decoder) = (super::assemble(0), yaxpeax_arm::armv8::a64::InstDecoder::default());
        let listing: Vec<_> =
            code[..80].chunks(4).map(|word| decoder.decode(&mut U8Reader::new(word)).unwrap().to_string()).collect();
        assert_eq!(
            listing.join("; "),
            "ldr x16, $+0x50; ldp x16, x17, [x16]; tbnz x17, #0x3f, $+0x44; stp x29, x30, [sp, #-0x10]!; mov x29, sp; \
             adr x9, $+0x14; stp x29, x9, [sp, #-0x10]!; mov x29, sp; cbnz x17, $+0x14; blr x16; add sp, x29, #0x10; \
             ldp x29, x30, [sp], #0x10; ret; add x9, x29, x17, lsl #3; ldp x10, x11, [x9, #0x10]; \
             stp x10, x11, [sp, #-0x10]!; sub x17, x17, #0x2; cbnz x17, $-0x10; b $-0x24; br x16"
        );
    }
}
