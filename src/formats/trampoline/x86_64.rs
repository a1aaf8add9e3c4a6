//! The stub for the System V x86-64 convention. It uses only r10, r11 and rax, which carry no
//! argument.

use super::StubArch;
use super::unwind_table::FrameRule::{
    CfaIs, CfaOffsetIs, RememberState, Restore, RestoreState, SavedAt,
};
use super::unwind_table::{FrameRules, FrameStep};
use crate::base::Address;

// DWARF's numbers for the registers.
const RBP: u8 = 6;
const RSP: u8 = 7;
const RETURN_ADDRESS: u8 = 16;

pub const ARCH: StubArch = StubArch {
    integer_registers: 6,
    float_registers: 8,
    assemble,
    slot_offset: 2,
    frame_rules: FrameRules {
        return_address_register: RETURN_ADDRESS,
        on_entry: &[
            CfaIs {
                register: RSP,
                plus: 8,
            },
            SavedAt {
                register: RETURN_ADDRESS,
                words_below_cfa: 1,
            },
        ],
        steps: &[
            // The first `push rbp` has run.
            FrameStep {
                offset: 27,
                rules: &[
                    CfaOffsetIs(16),
                    SavedAt {
                        register: RBP,
                        words_below_cfa: 2,
                    },
                ],
            },
            // The outer frame is built.
            FrameStep {
                offset: 30,
                rules: &[CfaIs {
                    register: RBP,
                    plus: 16,
                }],
            },
            // The inner frame is built.
            FrameStep {
                offset: 35,
                rules: &[CfaOffsetIs(32)],
            },
            // `pop rbp` has run.
            FrameStep {
                offset: 45,
                rules: &[
                    RememberState,
                    CfaIs {
                        register: RSP,
                        plus: 8,
                    },
                    Restore(RBP),
                ],
            },
            // The label `copy` is in the inner frame.
            FrameStep {
                offset: 56,
                rules: &[RestoreState],
            },
            // The label `jump` is in no frame.
            FrameStep {
                offset: 68,
                rules: &[
                    CfaIs {
                        register: RSP,
                        plus: 8,
                    },
                    Restore(RBP),
                ],
            },
        ],
    },
};

#[rustfmt::skip]
fn assemble(slot: Address) -> Vec<u8> {
    let slot_bytes = slot.0.to_le_bytes();
    [
        &[0x49, 0xbb][..], &slot_bytes,         //  0        mov r11, slot
        &[0x4d, 0x8b, 0x53, 0x08],              // 10        mov r10, [r11 + 8]
        &[0x4d, 0x85, 0xd2],                    // 14        test r10, r10
        &[0x78, 68 - 19],                       // 17        js jump
        &[0x48, 0x8d, 0x05, 40 - 26, 0, 0, 0],  // 19        lea rax, [back]
        &[0x55],                                // 26        push rbp
        &[0x48, 0x89, 0xe5],                    // 27        mov rbp, rsp
        &[0x50],                                // 30        push rax
        &[0x55],                                // 31        push rbp
        &[0x48, 0x89, 0xe5],                    // 32        mov rbp, rsp
        &[0x75, 56 - 37],                       // 35        jnz copy
        &[0x41, 0xff, 0x13],                    // 37 call:  call [r11]
        &[0x48, 0x8d, 0x65, 0x10],              // 40 back:  lea rsp, [rbp + 16]
        &[0x5d],                                // 44        pop rbp
        &[0x48, 0x89, 0x64, 0x24, -16i8 as u8], // 45        mov [rsp - 16], rsp
        &[0x48, 0x89, 0x64, 0x24, -32i8 as u8], // 50        mov [rsp - 32], rsp
        &[0xc3],                                // 55        ret
        &[0x42, 0xff, 0x74, 0xd5, 0x18],        // 56 copy:  push [rbp + r10 * 8 + 24]
        &[0x49, 0xff, 0xca],                    // 61        dec r10
        &[0x75, (56 - 66i8) as u8],             // 64        jnz copy
        &[0xeb, (37 - 68i8) as u8],             // 66        jmp call
        &[0x41, 0xff, 0x23],                    // 68 jump:  jmp [r11]
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use yaxpeax_arch::LengthedInstruction;
    use yaxpeax_x86::amd64::InstDecoder;

    use super::*;

    #[test]
    fn a_disassembler_agrees() {
        let code = assemble(Address(0x1122_3344_5566));
        let decoder = InstDecoder::default();
        let mut listing = Vec::new();
        let mut offset = 0;
        while offset < code.len() {
            let instruction = decoder.decode_slice(&code[offset..]).unwrap();
            listing.push(instruction.to_string());
            offset += instruction.len().to_const() as usize;
        }
        let expected = [
            "mov r11, 0x112233445566",
            "mov r10, qword [r11 + 0x8]",
            "test r10, r10",
            "js $+0x31",
            "lea rax, qword [rip + 0xe]",
            "push rbp",
            "mov rbp, rsp",
            "push rax",
            "push rbp",
            "mov rbp, rsp",
            "jnz $+0x13",
            "call qword [r11]",
            "lea rsp, qword [rbp + 0x10]",
            "pop rbp",
            "mov qword [rsp - 0x10], rsp",
            "mov qword [rsp - 0x20], rsp",
            "ret",
            "push qword [rbp + r10 * 8 + 0x18]",
            "dec r10",
            "jnz $-0xa",
            "jmp $-0x1f",
            "jmp qword [r11]",
        ];
        assert_eq!(listing, expected);
    }
}
