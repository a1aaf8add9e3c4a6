//! What one of our own samples holds beside its stack. It lies in the field for raw
//! data, which perf passes over.

use crate::base::bytes::Cursor;
use crate::model::{SampleDetail, SpanContext, SpanId};

/// `raw` is the field without its size. A later release may add to its end.
pub(super) fn parse(raw: &[u8]) -> Option<(SampleDetail<'_>, SpanContext)> {
    let mut cursor = Cursor::new(raw);
    let length = cursor.u32()?;
    let thousandths = cursor.u64()?;
    let label = cursor.take(length.into())?;
    // Padding is shorter than an id.
    let mut next_id = || SpanId(cursor.u64().unwrap_or_default());
    let spans = SpanContext {
        scope: next_id(),
        call: next_id(),
    };
    Some((SampleDetail { label, thousandths }, spans))
}

/// The whole field, which takes a multiple of 8 bytes.
pub(super) fn to_field(detail: SampleDetail, spans: SpanContext) -> Vec<u8> {
    let label = detail.label;
    let mut raw = (label.len() as u32).to_le_bytes().to_vec();
    raw.extend(detail.thousandths.to_le_bytes());
    raw.extend(label);
    if spans != SpanContext::NONE {
        raw.extend(
            [spans.scope.0, spans.call.0]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
    }

    let size = (size_of::<u32>() + raw.len()).next_multiple_of(8) - size_of::<u32>();
    raw.resize(size, 0);
    [&(size as u32).to_le_bytes(), &raw[..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_that_of_the_manual() {
        let detail = SampleDetail::new("byte[]", 1.5);
        let field = to_field(detail, SpanContext::NONE);
        assert_eq!(field, b"\x14\0\0\0\x06\0\0\0\xdc\x05\0\0\0\0\0\0byte[]\0\0");
        assert_eq!(parse(&field[4..]), Some((detail, SpanContext::NONE)));
        assert_eq!(parse(&field[4..20]), None);

        let spans = SpanContext {
            scope: SpanId(1),
            call: SpanId(2),
        };
        let field = to_field(detail, spans);
        assert_eq!((field[22], field[30], field.len()), (1, 2, 40));
        assert_eq!(parse(&field[4..]), Some((detail, spans)));
    }
}
