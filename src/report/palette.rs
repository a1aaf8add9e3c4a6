//! One label and colour for each kind of frame, in every output.

use std::fmt;

use crate::formats::kinds::FrameKind;

/// Red, green and blue, a byte each. It is displayed as `#rrggbb`.
#[derive(Clone, Copy)]
pub struct Colour(pub u32);

impl Colour {
    pub fn from_rgb(red: u8, green: u8, blue: u8) -> Self {
        Self(u32::from_be_bytes([0, red, green, blue]))
    }
}

impl fmt::Display for Colour {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "#{:06x}", self.0)
    }
}

/// An entry of a legend.
#[derive(Clone, Copy)]
pub struct Swatch {
    pub label: &'static str,
    pub colour: Colour,
}

impl Swatch {
    pub fn of(kind: FrameKind) -> Self {
        let (label, colour) = match kind {
            FrameKind::C2 => ("C2", 0x5c_c8_5c),
            FrameKind::C1 => ("C1", 0xa8_d8_b8),
            FrameKind::Compiled => ("compiled", 0x7f_cf_8f),
            FrameKind::Inlined => ("inlined", 0x58_c4_cc),
            FrameKind::Interpreted => ("interpreted", 0xc3_dc_6c),
            FrameKind::Native => ("native", 0xe8_80_7a),
            FrameKind::Jvm => ("JVM", 0xd8_c8_60),
            FrameKind::Kernel => ("kernel", 0xec_a0_50),
            FrameKind::Other => ("other", 0xb4_b4_b4),
            FrameKind::Java => ("Java", 0x7f_cf_8f),
            FrameKind::Label => ("class or state", 0x9c_b4_f0),
        };
        Self {
            label,
            colour: Colour(colour),
        }
    }
}
