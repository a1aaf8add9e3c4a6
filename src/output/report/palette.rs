//! One name and colour for each kind of frame, in every output.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::model::FrameKind;

/// Red, green and blue, a byte each, displayed as `#rrggbb`.
#[derive(Clone, Copy)]
pub struct Colour(pub u32);

impl fmt::Display for Colour {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "#{:06x}", self.0)
    }
}

/// An entry of a legend.
#[derive(Clone, Copy, Serialize)]
pub struct Swatch {
    #[serde(rename = "label")]
    pub name: &'static str,
    #[serde(rename = "color", serialize_with = "as_text")]
    pub colour: Colour,
}

fn as_text<S: Serializer>(colour: &Colour, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(colour)
}

impl Swatch {
    /// The colours stay apart for people who lack any one kind of cone. Only Java code of no known
    /// tier lies between the two greens, since it may be either.
    pub fn of(kind: FrameKind) -> Self {
        let (name, colour) = match kind {
            FrameKind::C2 => ("C2", 0x53_a1_7d),
            FrameKind::C1 => ("C1", 0xd5_ec_c8),
            FrameKind::Compiled => ("compiled", 0x8c_c4_a4),
            FrameKind::Inlined => ("inlined", 0x5e_c1_ff),
            FrameKind::Interpreted => ("interpreted", 0xff_d9_24),
            FrameKind::Native => ("native", 0xe3_82_52),
            FrameKind::Jvm => ("JVM", 0xaf_82_b8),
            FrameKind::Kernel => ("kernel", 0xcf_9b_1f),
            FrameKind::Other => ("other", 0xba_b2_be),
            FrameKind::Java => ("Java", 0x8c_c4_a4),
            FrameKind::Label => ("class, call or state", 0xb1_eb_ff),
        };
        Self {
            name,
            colour: Colour(colour),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Matrix = [[f64; 3]; 3];

    /// Normal vision, and then protanopia, deuteranopia and tritanopia, as Machado, Oliveira and
    /// Fernandes (2009) model them on linear RGB.
    const VISIONS: [Matrix; 4] = [
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        [
            [0.152, 1.053, -0.205],
            [0.115, 0.786, 0.099],
            [-0.004, -0.048, 1.052],
        ],
        [
            [0.367, 0.861, -0.228],
            [0.280, 0.673, 0.047],
            [-0.012, 0.043, 0.969],
        ],
        [
            [1.256, -0.077, -0.179],
            [-0.078, 0.931, 0.148],
            [0.005, 0.691, 0.304],
        ],
    ];
    /// To CIE XYZ, relative to white.
    const TO_XYZ: Matrix = [
        [0.434, 0.376, 0.190],
        [0.213, 0.715, 0.072],
        [0.018, 0.109, 0.873],
    ];

    fn times(matrix: &Matrix, vector: [f64; 3]) -> [f64; 3] {
        matrix.map(|row| {
            row.iter()
                .zip(vector)
                .map(|(factor, value)| factor * value)
                .sum::<f64>()
                .clamp(0.0, 1.0)
        })
    }

    /// In CIELAB, where a distance of 2 can just be seen.
    fn as_seen(kind: FrameKind, vision: &Matrix) -> [f64; 3] {
        let [_, channels @ ..] = Swatch::of(kind).colour.0.to_be_bytes();
        let linear =
            channels.map(|channel| ((f64::from(channel) / 255.0 + 0.055) / 1.055).powf(2.4));
        let [reddish, light, bluish] = times(&TO_XYZ, times(vision, linear)).map(f64::cbrt);
        [
            116.0 * light - 16.0,
            500.0 * (reddish - light),
            200.0 * (light - bluish),
        ]
    }

    #[test]
    fn the_kinds_can_be_told_apart_with_colour_blindness() {
        let mut kinds = FrameKind::ALL.to_vec();
        kinds.retain(|kind| !matches!(kind, FrameKind::Compiled | FrameKind::Java));
        for vision in &VISIONS {
            for (position, &first) in kinds.iter().enumerate() {
                for &second in &kinds[..position] {
                    let pairs = as_seen(first, vision)
                        .into_iter()
                        .zip(as_seen(second, vision));
                    let distance = pairs.map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt();
                    assert!(distance > 18.0, "{first:?} and {second:?}: {distance}");
                }
            }
        }
    }
}
