//! CSV for loaders. NULL is an empty field, and the empty string is `""`.

use std::io::{self, Write};

use super::json::{self, number};
use super::{Header, flat, in_pieces, iso};
use crate::model::{Batch, Part, Value};

pub fn write_part(batch: &Batch, part: &Part, first: u64, header: Header, sink: &mut dyn Write) -> io::Result<()> {
    let stream = &*part.stream;
    let rules = csv_core::Writer::new();
    let mut clock = iso::Clock::default();
    let has_missing_column = flat::has_missing_column(stream);
    let extra = flat::extra_columns(stream);
    // Quotes, if need be, what was written from `start` on.
    let quote = |out: &mut Vec<u8>, start: usize| {
        if start == out.len() || rules.should_quote(&out[start..]) {
            let text = out.split_off(start);
            out.resize(start + 2 * text.len() + 2, b'"');
            let (_, _, written) = csv_core::quote(&text, &mut out[start + 1..], b'"', b'\\', true);
            out.truncate(start + written + 2);
        }
    };
    let text = |out: &mut Vec<u8>, text: &str| {
        out.extend_from_slice(text.as_bytes());
        quote(out, out.len() - text.len());
    };
    if header == Header::Write {
        let mut out = Vec::new();
        for name in stream.columns.iter().map(|column| &*column.name).chain(extra.iter().map(|(name, _)| *name)) {
            text(&mut out, name);
            out.push(b',');
        }
        out.pop();
        sink.write_all(&[&out[..], b"\n"].concat())?;
    }
    in_pieces(part, first, sink, |out, seq, event| {
        let row = event.row().map(|row| batch.images.get(row));
        for (column, value) in
            stream.columns.iter().zip(row.into_iter().flatten().chain(std::iter::repeat(Value::Null)))
        {
            let start = out.len();
            match value {
                Value::Null | Value::Missing => {}
                Value::Text(_) | Value::Binary(_) | Value::Array(_) => {
                    json::plain(out, column.kind, value);
                    quote(out, start);
                }
                _ => json::plain(out, column.kind, value),
            }
            out.push(b',');
        }
        out.extend_from_slice(event.op.name().as_bytes());
        for count in [batch.number.cast_unsigned(), seq] {
            out.push(b',');
            number(out, count);
        }
        out.push(b',');
        out.extend_from_slice(clock.text(event.ts));
        if has_missing_column {
            out.push(b',');
            if let Some(names) = flat::missing(stream, row) {
                text(out, &names);
            }
        }
        out.push(b'\n');
    })
}
