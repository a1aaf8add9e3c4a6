//! Columns of numbers as strings, which a browser reads several times as fast as JSON's arrays.
//! `packed.js` unpacks them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

#[derive(Default, Serialize)]
pub struct Packed {
    length: usize,
    /// Each plane has one byte of every number, the lowest byte first. There are as many planes as
    /// the largest number needs.
    #[serde(serialize_with = "highest_first_in_base64")]
    planes: Vec<Vec<u8>>,
}

fn highest_first_in_base64<S: Serializer>(planes: &[Vec<u8>], out: S) -> Result<S::Ok, S::Error> {
    let highest_first = planes.iter().rev();
    out.collect_seq(highest_first.map(|plane| BASE64_STANDARD.encode(plane)))
}

impl Packed {
    pub fn push(&mut self, number: u64) {
        let needed = (u64::BITS - number.leading_zeros()).div_ceil(u8::BITS) as usize;
        if needed > self.planes.len() {
            self.planes.resize(needed, vec![0; self.length]);
        }
        for (plane, byte) in self.planes.iter_mut().zip(number.to_le_bytes()) {
            plane.push(byte);
        }
        self.length += 1;
    }

    pub fn of<Row>(rows: impl IntoIterator<Item = Row>, mut value: impl FnMut(Row) -> u64) -> Self {
        let mut column = Self::default();
        for row in rows {
            column.push(value(row));
        }
        column
    }

    pub fn len(&self) -> usize {
        self.length
    }
}

#[cfg(test)]
mod tests {
    use super::Packed;

    fn json_of(numbers: &[u64]) -> String {
        serde_json::to_string(&Packed::of(numbers, |&number| number)).unwrap()
    }

    #[test]
    fn a_column_has_as_many_planes_as_its_largest_number_needs() {
        assert_eq!(json_of(&[0, 0]), r#"{"length":2,"planes":[]}"#);
        // The planes are 00 01 00 and ff 02 03.
        assert_eq!(
            json_of(&[0xff, 0x102, 3]),
            r#"{"length":3,"planes":["AAEA","/wID"]}"#
        );
    }
}
