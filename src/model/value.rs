//! Row images, packed end to end in one buffer so that no value needs an allocation.
//!
//! A value is a tag byte, then nothing, eight bytes, or a four-byte length and that many bytes. Equal rows
//! have equal bytes. Stored checksums are taken over these bytes, so they are part of the stored format.

/// The largest single value that rowtap delivers.
pub const MAX_VALUE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    /// The engine did not give the value.
    Missing,
    Boolean(bool),
    Integer(i64),
    Unsigned(u64),
    Real(f32),
    Double(f64),
    /// Text, and every type that is delivered as text. SQLite's may not be UTF-8.
    Text(&'a [u8]),
    Binary(&'a [u8]),
    Array(Values<'a>),
}

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INTEGER: u8 = 3;
const UNSIGNED: u8 = 4;
const REAL: u8 = 5;
const DOUBLE: u8 = 6;
const TEXT: u8 = 7;
const BINARY: u8 = 8;
const ARRAY: u8 = 9;
const MISSING: u8 = 10;

/// Where one image lies in its [`Images`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    start: usize,
    end: usize,
}

impl Span {
    pub(crate) fn through(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }

    pub fn bytes(self) -> usize {
        self.end - self.start
    }
}

/// A buffer of row images, each of which a [`Span`] finds.
#[derive(Debug, Default)]
pub struct Images {
    bytes: Vec<u8>,
}

impl Images {
    /// Reserves the room at once. Room that is never written to takes no memory, whereas growing would copy and leave
    /// holes in the heap.
    pub(crate) fn with_room(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes + bytes / 8) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The values pushed since [`Images::bytes`] returned `start`.
    pub fn since(&self, start: usize) -> Span {
        Span { start, end: self.bytes.len() }
    }

    #[inline]
    pub fn get(&self, span: Span) -> Values<'_> {
        Values(&self.bytes[span.start..span.end])
    }

    #[inline]
    pub fn copy(&mut self, image: Values<'_>) -> Span {
        let start = self.bytes();
        self.bytes.extend_from_slice(image.0);
        self.since(start)
    }

    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        match value {
            Value::Null => self.bytes.push(NULL),
            Value::Missing => self.bytes.push(MISSING),
            Value::Boolean(truth) => self.bytes.push(if truth { TRUE } else { FALSE }),
            Value::Integer(number) => self.word(INTEGER, number.cast_unsigned()),
            Value::Unsigned(number) => self.word(UNSIGNED, number),
            Value::Real(number) => self.word(REAL, number.to_bits().into()),
            Value::Double(number) => self.word(DOUBLE, number.to_bits()),
            Value::Text(text) => self.sized(TEXT, |images| images.bytes.extend_from_slice(text)),
            Value::Binary(bytes) => self.sized(BINARY, |images| images.bytes.extend_from_slice(bytes)),
            Value::Array(values) => self.sized(ARRAY, |images| images.bytes.extend_from_slice(values.0)),
        }
    }

    /// Pushes the text that `write` appends.
    pub fn push_text<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.sized(TEXT, |images| write(&mut images.bytes))
    }

    /// Pushes an array of the values that `fill` pushes.
    pub fn push_array<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> T {
        self.sized(ARRAY, fill)
    }

    #[inline]
    fn word(&mut self, tag: u8, word: u64) {
        let [a, b, c, d, e, f, g, h] = word.to_le_bytes();
        self.bytes.extend_from_slice(&[tag, a, b, c, d, e, f, g, h]);
    }

    #[inline]
    fn sized<T>(&mut self, tag: u8, fill: impl FnOnce(&mut Self) -> T) -> T {
        self.bytes.extend_from_slice(&[tag, 0, 0, 0, 0]);
        let start = self.bytes.len();
        let result = fill(self);
        let length = u32::try_from(self.bytes.len() - start).expect("no engine returns a value of 4 GB");
        self.bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
        result
    }
}

/// The values of one row or array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Values<'a>(&'a [u8]);

impl<'a> Values<'a> {
    pub fn packed(self) -> &'a [u8] {
        self.0
    }

    /// Each value on its own, still packed, for hashing and comparing.
    #[inline]
    pub fn each(mut self) -> impl Iterator<Item = Values<'a>> {
        std::iter::from_fn(move || {
            let length = match *self.0.first()? {
                INTEGER..=DOUBLE => 9,
                TEXT..=ARRAY => 5 + u32::from_le_bytes(*self.0.get(1..)?.first_chunk()?) as usize,
                _ => 1,
            };
            self.0.split_off(..length).map(Values)
        })
    }

    pub fn starts_with_null(self) -> bool {
        self.0.first() == Some(&NULL)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    #[inline]
    fn sized(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.take()?);
        self.0.split_off(..length as usize)
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        let [tag] = self.take()?;
        Some(match tag {
            NULL => Value::Null,
            MISSING => Value::Missing,
            FALSE | TRUE => Value::Boolean(tag == TRUE),
            INTEGER => Value::Integer(i64::from_le_bytes(self.take()?)),
            UNSIGNED => Value::Unsigned(u64::from_le_bytes(self.take()?)),
            REAL => Value::Real(f32::from_bits(u64::from_le_bytes(self.take()?) as u32)),
            DOUBLE => Value::Double(f64::from_le_bytes(self.take()?)),
            TEXT => Value::Text(self.sized()?),
            BINARY => Value::Binary(self.sized()?),
            _ => Value::Array(Values(self.sized()?)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_as_they_were_pushed() {
        let mut rng = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = (0..300).map(|_| rng.u8(..)).collect();
        for _ in 0..200 {
            let row: Vec<Value> = (0..rng.usize(..12))
                .map(|_| match rng.u8(..8) {
                    0 => Value::Null,
                    1 => Value::Boolean(rng.bool()),
                    2 => Value::Integer(rng.i64(..)),
                    3 => Value::Unsigned(rng.u64(..)),
                    4 => Value::Real(rng.f32()),
                    5 => Value::Double(rng.f64()),
                    6 => Value::Text(&noise[..rng.usize(..300)]),
                    _ => Value::Binary(&noise[..rng.usize(..300)]),
                })
                .collect();
            let mut images = Images::default();
            images.push_array(|images| row.iter().for_each(|value| images.push(*value)));
            let Some(Value::Array(values)) = images.get(images.since(0)).next() else { panic!("not an array") };
            assert_eq!(values.collect::<Vec<_>>(), row);
            assert_eq!(values.each().flatten().collect::<Vec<_>>(), row);
        }
    }
}
