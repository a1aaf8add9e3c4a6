//! One label and colour for each kind of frame, in every output.

use crate::stacks::Kind;

pub fn label_and_colour(kind: Kind) -> (&'static str, u32) {
    match kind {
        Kind::C2 => ("C2", 0x5c_c8_5c),
        Kind::C1 => ("C1", 0xa8_d8_b8),
        Kind::Compiled => ("compiled", 0x7f_cf_8f),
        Kind::Inlined => ("inlined", 0x58_c4_cc),
        Kind::Interpreted => ("interpreted", 0xc3_dc_6c),
        Kind::Native => ("native", 0xe8_80_7a),
        Kind::Jvm => ("JVM", 0xd8_c8_60),
        Kind::Kernel => ("kernel", 0xec_a0_50),
        Kind::Other => ("other", 0xb4_b4_b4),
    }
}
