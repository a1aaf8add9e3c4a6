//! Columns of numbers as strings, which a browser reads several times as fast as JSON's arrays.
//! `packed.js` unpacks them.

use serde::Serialize;

/// A number is its digits in this base, the highest first.
const BASE: u64 = 31;
/// Its last digit counts from one character, and the others from another. No digit then needs
/// escaping, in JSON or in a script element.
const LAST_ZERO: u8 = b']';
const EARLIER_ZERO: u8 = b'=';

#[derive(Default, Serialize)]
pub struct Packed {
    length: usize,
    digits: String,
}

impl Packed {
    pub fn push(&mut self, number: u64) {
        self.length += 1;
        self.push_earlier_digits(number / BASE);
        self.digits
            .push(char::from(LAST_ZERO + (number % BASE) as u8));
    }

    fn push_earlier_digits(&mut self, number: u64) {
        if number > 0 {
            self.push_earlier_digits(number / BASE);
            self.digits
                .push(char::from(EARLIER_ZERO + (number % BASE) as u8));
        }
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
