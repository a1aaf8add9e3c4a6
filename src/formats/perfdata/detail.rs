//! What a sample of one of our Java events holds beside its stack. It lies in the field for raw
//! data, which perf passes over.

use crate::base::bytes::Cursor;
use crate::model::SampleDetail;

impl<'a> SampleDetail<'a> {
    /// `raw` is the field without its size. A later release may add to its end.
    pub fn parse(raw: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor::new(raw);
        let length = cursor.u32()?;
        let thousandths = cursor.u64()?;
        Some(Self {
            label: cursor.take(length.into())?,
            thousandths,
        })
    }

    /// The whole field, which takes a multiple of 8 bytes.
    pub(super) fn to_field(self) -> Vec<u8> {
        let label = self.label;
        let mut raw = (label.len() as u32).to_le_bytes().to_vec();
        raw.extend(self.thousandths.to_le_bytes());
        raw.extend(label);

        let size = (size_of::<u32>() + raw.len()).next_multiple_of(8) - size_of::<u32>();
        raw.resize(size, 0);
        [&(size as u32).to_le_bytes(), &raw[..]].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_that_of_the_manual() {
        let detail = SampleDetail::new("byte[]", 1.5);
        let field = detail.to_field();
        assert_eq!(field, b"\x14\0\0\0\x06\0\0\0\xdc\x05\0\0\0\0\0\0byte[]\0\0");
        assert_eq!(SampleDetail::parse(&field[4..]), Some(detail));
        assert_eq!(SampleDetail::parse(&field[4..20]), None);
    }
}
