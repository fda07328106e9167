//! Keeps a checksum of the rows that a consumer has.
//!
//! Many things hide changes from triggers, and the catalog can say only that one of them may have happened:
//! a table rebuild looks like a TRUNCATE, and a VACUUM like a migration. Sending the table again each time would be
//! safe but costly for the consumer. Instead every delivered event updates a checksum, and a suspicion leads
//! to an audit, which reads the table and sends it only if the two differ. Sums are kept by column, and nulls
//! add nothing, so that dropping a column or adding an empty one is no difference.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::bookkeeping::Checksum;
use crate::model::{Column, Event, Images, Kind, Op, Stream, Value, Values};

/// A null, packed.
const NULL: &[u8] = &[0];

/// What some events of one stream add to a checksum.
pub(crate) struct Delta<'a> {
    stream: &'a Stream,
    truncated: bool,
    rows: i64,
    sums: Vec<u64>,
    /// For each column, which bytes of a value are hashed.
    hashed: Vec<Hashed>,
    values: Vec<&'a [u8]>,
}

#[derive(Clone, Copy)]
enum Hashed {
    Whole,
    /// The bits of an integer, whether it is signed or not.
    Bits,
    /// A decimal, without the zeros that end its fraction.
    Digits,
}

impl Hashed {
    /// Ignores what widening a column changes, except where a consumer finds a row by that text: in its key, or in any
    /// column of a table without one. There, a change of the text must lead to a resend.
    fn of(stream: &Stream, index: usize) -> Self {
        match stream.columns[index].kind {
            _ if stream.key.is_empty() => Self::Whole,
            Kind::Integer | Kind::Unsigned => Self::Bits,
            Kind::Decimal if !stream.key.contains(&index) => Self::Digits,
            _ => Self::Whole,
        }
    }

    #[inline]
    fn bytes(self, value: Values<'_>) -> &[u8] {
        match self {
            _ if value.starts_with_null() => NULL,
            Self::Whole => value.packed(),
            Self::Bits => &value.packed()[1..],
            Self::Digits => match { value }.next() {
                Some(Value::Text(digits)) if digits.contains(&b'.') => {
                    let digits = &digits[..=digits.iter().rposition(|digit| *digit != b'0').unwrap_or(0)];
                    digits.strip_suffix(b".").unwrap_or(digits)
                }
                Some(Value::Text(digits)) => digits,
                _ => value.packed(),
            },
        }
    }
}

impl<'a> Delta<'a> {
    /// An empty delta that hashes values in the same way as `checksum`.
    pub fn new(stream: &'a Stream, checksum: Option<&Checksum>) -> Self {
        let survives_widening = checksum.is_none_or(|checksum| checksum.survives_widening);
        let hashed = |index| if survives_widening { Hashed::of(stream, index) } else { Hashed::Whole };
        let (sums, hashed) = (vec![0; stream.columns.len()], (0..stream.columns.len()).map(hashed).collect());
        Self { stream, truncated: false, rows: 0, sums, hashed, values: Vec::new() }
    }

    pub fn add(&mut self, event: &Event, images: &'a Images) {
        if event.op == Op::Truncate {
            (self.truncated, self.rows) = (true, 0);
            self.sums.fill(0);
        }
        for (image, sign) in [(event.before, -1), (event.after, 1)] {
            let Some(image) = image else { continue };
            self.values.clear();
            self.values.extend(images.get(image).each().zip(&self.hashed).map(|(value, hashed)| hashed.bytes(value)));
            let key = self.stream.key.iter().fold(0, |seed, index| xxh3_64_with_seed(self.values[*index], seed));
            for (sum, value) in self.sums.iter_mut().zip(&self.values).filter(|(_, value)| **value != NULL) {
                *sum = sum.wrapping_add_signed(xxh3_64_with_seed(value, key).cast_signed().wrapping_mul(sign));
            }
            self.rows += sign;
        }
    }

    pub fn apply(&self, checksum: &mut Checksum) {
        if self.truncated {
            *checksum = Checksum { survives_widening: checksum.survives_widening, ..Checksum::default() };
        }
        checksum.rows += self.rows;
        for (column, delta) in self.stream.columns.iter().zip(&self.sums) {
            let sum = checksum.sums.entry(column.name.clone()).or_default();
            *sum = sum.wrapping_add(*delta);
        }
    }
}

/// Whether the rows that were `sent` are those that an audit `found`.
pub(crate) fn agree(sent: &Checksum, found: &Checksum, columns: &[Column]) -> bool {
    let sum = |checksum: &Checksum, column: &Column| checksum.sums.get(&column.name).copied().unwrap_or(0);
    sent.rows == found.rows && columns.iter().all(|column| column.partial || sum(sent, column) == sum(found, column))
}
