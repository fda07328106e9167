//! Values and rows as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::{Event, Images, Kind, Stream, Value, Values};

/// Writes the rows of one stream, and remembers where the key of the last row was written.
pub struct Rows<'a> {
    stream: &'a Stream,
    /// For each column: the text `,"name":`, and the column's position in the key.
    labels: Vec<(String, Option<usize>)>,
    /// Where each field of the key was written, unless it was null.
    key: Vec<Option<(usize, usize)>>,
}

impl<'a> Rows<'a> {
    pub fn new(stream: &'a Stream) -> Self {
        let label = |(index, name)| (format!(",{}:", quoted(name)), stream.key.iter().position(|key| *key == index));
        let labels = stream.columns.iter().map(|column| &column.name).enumerate().map(label).collect();
        Self { stream, labels, key: vec![None; stream.key.len()] }
    }

    /// Writes `"before":…,"after":…`.
    #[inline]
    pub fn write_both(
        &mut self,
        out: &mut Vec<u8>,
        event: &Event,
        images: &Images,
        mut write: impl FnMut(&mut Vec<u8>, usize, Kind, Value<'_>),
    ) {
        self.key.fill(None);
        for (label, image) in [(&br#""before":"#[..], event.before), (br#","after":"#, event.after)] {
            out.extend_from_slice(label);
            self.write(out, image.map(|image| images.get(image)), &mut write);
        }
    }

    /// `write` is given each value with its column's index.
    #[inline]
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        row: Option<Values<'_>>,
        mut write: impl FnMut(&mut Vec<u8>, usize, Kind, Value<'_>),
    ) {
        let Some(row) = row else { return out.extend_from_slice(b"null") };
        let opened = out.len();
        for (index, (item, (label, place))) in row.zip(&self.labels).enumerate() {
            let start = out.len();
            if !matches!(item, Value::Missing) {
                out.extend_from_slice(label.as_bytes());
                write(out, index, self.stream.columns[index].kind, item);
            }
            if let Some(place) = place {
                self.key[*place] = (!matches!(item, Value::Null | Value::Missing)).then_some((start + 1, out.len()));
            }
        }
        match out.get_mut(opened) {
            Some(comma) => *comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
    }

    /// Copies the key out of the `text` to which the last row was written. Returns false if that row has no key.
    pub fn key(&self, out: &mut Vec<u8>, text: &[u8]) -> bool {
        let keyed = !self.key.is_empty() && self.key.iter().all(Option::is_some);
        if keyed {
            for (place, (start, end)) in self.key.iter().flatten().enumerate() {
                out.push(if place == 0 { b'{' } else { b',' });
                out.extend_from_slice(&text[*start..*end]);
            }
            out.push(b'}');
        }
        keyed
    }
}

/// The JSON for a name, which is `null` for `None`.
pub fn quoted(name: impl serde::Serialize) -> String {
    serde_json::to_string(&name).expect("a name is JSON")
}

#[inline]
pub fn value(out: &mut Vec<u8>, kind: Kind, item: Value<'_>) {
    match item {
        Value::Null | Value::Missing => out.extend_from_slice(b"null"),
        Value::Boolean(truth) => out.extend_from_slice(if truth { b"true" } else { b"false" }),
        Value::Integer(integer) => number(out, integer),
        Value::Unsigned(integer) => number(out, integer),
        Value::Real(real) => float(out, real, b"\""),
        Value::Double(double) => float(out, double, b"\""),
        Value::Text(bytes) if kind != Kind::Binary && is_plain(bytes) => {
            within(out, "\"", "\"", |out| out.extend_from_slice(bytes))
        }
        Value::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if kind == Kind::Binary => within(out, r#"{"text":"#, "}", |out| string(out, text)),
            Ok(text) => string(out, text),
            Err(_) => within(out, r#"{"bytes":""#, r#""}"#, |out| base64(out, bytes)),
        },
        Value::Binary(bytes) if kind == Kind::Binary => within(out, "\"", "\"", |out| base64(out, bytes)),
        Value::Binary(bytes) => within(out, r#"{"blob":""#, r#""}"#, |out| base64(out, bytes)),
        Value::Array(elements) => array(out, kind, elements),
    }
}

fn array(out: &mut Vec<u8>, kind: Kind, elements: Values<'_>) {
    out.push(b'[');
    for (place, element) in elements.enumerate() {
        out.extend((place > 0).then_some(b','));
        value(out, kind, element);
    }
    out.push(b']');
}

/// Writes the value as [`value`] does, except that a string has no quotes or escapes.
#[inline]
pub fn plain(out: &mut Vec<u8>, kind: Kind, item: Value<'_>) {
    match item {
        Value::Real(real) => float(out, real, b""),
        Value::Double(double) => float(out, double, b""),
        Value::Text(bytes) if kind != Kind::Binary && (bytes.is_ascii() || str::from_utf8(bytes).is_ok()) => {
            out.extend_from_slice(bytes)
        }
        Value::Binary(bytes) if kind == Kind::Binary => base64(out, bytes),
        // An array's elements are all bytes, or none are.
        Value::Array(elements) => array(out, if holds_bytes(elements) { Kind::Binary } else { Kind::Text }, elements),
        _ => value(out, kind, item),
    }
}

fn holds_bytes(mut elements: Values<'_>) -> bool {
    elements.any(|element| {
        matches!(element, Value::Binary(_)) || matches!(element, Value::Array(inner) if holds_bytes(inner))
    })
}

/// Whether the bytes are ASCII that needs no escape. The loop has no early exit, so that it is vectorised.
#[inline]
fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |plain, byte| plain & (byte.cast_signed() >= 0x20) & (*byte != b'"') & (*byte != b'\\'))
}

#[inline]
pub fn number(out: &mut Vec<u8>, integer: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
}

fn float(out: &mut Vec<u8>, float: impl ryu::Float, quote: &[u8]) {
    let mut buffer = ryu::Buffer::new();
    let word: &[u8] = match buffer.format(float) {
        "NaN" => b"NaN",
        "inf" => b"Infinity",
        "-inf" => b"-Infinity",
        finite => return out.extend_from_slice(finite.as_bytes()),
    };
    out.extend([quote, word, quote].concat());
}

fn string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a vector takes any text");
}

fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("room was made");
}

#[inline]
fn within(out: &mut Vec<u8>, opening: &str, closing: &str, inner: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(opening.as_bytes());
    inner(out);
    out.extend_from_slice(closing.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_reads_back() {
        let mut rng = fastrand::Rng::with_seed(10);
        for _ in 0..5000 {
            let text: String = (0..rng.usize(..6)).map(|_| rng.char('\0'..'\u{a0}')).collect();
            let mut out = Vec::new();
            value(&mut out, Kind::Text, Value::Text(text.as_bytes()));
            assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
        }
    }
}
