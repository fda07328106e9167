//! Reads values back into numbers and times, for destinations that have types. Nothing is rounded: a value that
//! a type cannot hold exactly gives `None`.

use std::cmp::Ordering;

use super::{iso, json};
use crate::model::{Kind, Type, Value};

pub const NANOS_A_SECOND: i64 = 1_000_000_000;
pub const NANOS_A_DAY: i64 = 86_400 * NANOS_A_SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Typed<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Unsigned(u64),
    Real(f32),
    Double(f64),
    Decimal(Digits<'a>),
    Text(&'a str),
    Uuid(uuid::Uuid),
    Binary(&'a [u8]),
    /// In nanoseconds. MySQL's times can be negative, or longer than a day.
    Time(i64),
    /// A timestamp, or a date as its midnight.
    Moment(Moment),
    /// Postgres's decimals, dates and timestamps can be infinite. The field is true for positive infinity.
    Infinite(bool),
    NotANumber,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    /// Nanoseconds since 1970, in UTC if the moment has a zone.
    pub nanos: i128,
    /// The zone's offset from UTC, in minutes.
    pub offset: i16,
}

impl Moment {
    /// The time since the day `epoch`, in units of `unit` nanoseconds. `None` unless that is a whole number.
    #[inline]
    pub fn count(self, unit: i64, epoch: i64) -> Option<i64> {
        let nanos = self.nanos - i128::from(epoch) * i128::from(NANOS_A_DAY);
        match i64::try_from(nanos) {
            Ok(nanos) => (nanos % unit == 0).then_some(nanos / unit),
            Err(_) => i64::try_from(nanos / i128::from(unit)).ok().filter(|_| nanos % i128::from(unit) == 0),
        }
    }
}

/// A decimal number, as it is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Digits<'a> {
    pub negative: bool,
    /// The digits before the point, with no leading zero.
    pub whole: &'a str,
    pub fraction: &'a str,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix('-');
        let digits = unsigned.unwrap_or(text);
        let (whole, fraction) =
            digits.bytes().position(|byte| byte == b'.').map_or((digits, ""), |at| (&digits[..at], &digits[at + 1..]));
        let valid =
            whole.len() + fraction.len() > 0 && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        valid.then(|| Self { negative: unsigned.is_some(), whole: whole.trim_start_matches('0'), fraction })
    }

    /// The number times ten to the power of `scale`, which must be no less than the number's own scale.
    pub fn scaled(self, scale: u16) -> Option<i128> {
        let fraction = self.fraction.bytes().chain(std::iter::repeat(b'0')).take(scale.into());
        let mut digits = self.whole.bytes().chain(fraction);
        let size = digits.try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;
        Some(if self.negative { -size } else { size })
    }

    pub fn order(&self, other: &Self) -> Ordering {
        let [a, b] =
            [self, other].map(|digits| (digits.whole.len(), digits.whole, digits.fraction.trim_end_matches('0')));
        let [a_below, b_below] = [(self, a), (other, b)].map(|(digits, size)| digits.negative && size != (0, "", ""));
        b_below.cmp(&a_below).then(if a_below { b.cmp(&a) } else { a.cmp(&b) })
    }
}

/// Reads `value` as the type `to`. `scratch` holds the text of a value that has to be turned into text first.
#[inline]
pub fn convert<'a>(value: Value<'a>, to: Type, scratch: &'a mut Vec<u8>) -> Option<Typed<'a>> {
    Some(match (value, to) {
        (Value::Null | Value::Missing, _) => Typed::Null,
        (Value::Boolean(truth), Type::Boolean) => Typed::Boolean(truth),
        (Value::Integer(number), Type::Integer) => Typed::Integer(number),
        (Value::Unsigned(number), Type::Integer) => Typed::Integer(number.try_into().ok()?),
        (Value::Unsigned(number), Type::Unsigned) => Typed::Unsigned(number),
        (Value::Real(number), Type::Real) => Typed::Real(number),
        (Value::Real(number), Type::Double) => Typed::Double(number.into()),
        (Value::Double(number), Type::Double) => Typed::Double(number),
        (Value::Text(bytes) | Value::Binary(bytes), Type::Binary) => Typed::Binary(bytes),
        (Value::Binary(_), _) => return None,
        (Value::Text(bytes), _) => from_text(str::from_utf8(bytes).ok()?, to)?,
        _ => {
            scratch.clear();
            json::plain(scratch, Kind::Binary, value);
            from_text(str::from_utf8(scratch).ok()?, to)?
        }
    })
}

#[inline]
pub fn from_text(text: &str, to: Type) -> Option<Typed<'_>> {
    Some(match to {
        Type::Text | Type::Json(_) | Type::Any => Typed::Text(text),
        Type::Binary => Typed::Binary(text.as_bytes()),
        Type::Boolean | Type::Integer | Type::Unsigned | Type::Real | Type::Double => return None,
        Type::Uuid => Typed::Uuid(text.parse().ok()?),
        Type::Time(_) => {
            Typed::Time(text.strip_prefix('-').map_or_else(|| clock(text), |text| clock(text).map(|nanos| -nanos))?)
        }
        _ if text.ends_with("nfinity") => Typed::Infinite(!text.starts_with('-')),
        Type::Decimal(_) if text == "NaN" => Typed::NotANumber,
        Type::Decimal(size) => Typed::Decimal(Digits::parse(text).filter(|digits| {
            size.is_none_or(|(precision, scale)| {
                digits.whole.len() <= (precision - scale).into()
                    && digits.fraction.bytes().skip(scale.into()).all(|digit| digit == b'0')
            })
        })?),
        Type::Date | Type::Timestamp(_) | Type::Instant(_) => Typed::Moment(moment(text)?),
    })
}

/// `of`, or a decimal with more digits if `value` needs them, as after a column was widened and narrowed again.
#[inline]
pub fn holding(of: Type, value: Value<'_>) -> Type {
    let (Type::Decimal(Some(_)), Value::Text(text)) = (of, value) else { return of };
    let Some(digits) = str::from_utf8(text).ok().and_then(Digits::parse) else { return of };
    let scale = digits.fraction.trim_end_matches('0').len();
    let size = u16::try_from(digits.whole.len() + scale).ok().filter(|precision| *precision <= 1000);
    of.join(Type::Decimal(size.map(|precision| (precision, scale as u16))))
}

fn number(digits: &[u8]) -> Option<i64> {
    let add = |sum: i64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'));
    digits.iter().try_fold(0, add).filter(|_| (1..=9).contains(&digits.len()))
}

/// Reads `H:MM`, with optional seconds and fraction, as nanoseconds.
fn clock(text: &str) -> Option<i64> {
    let (hours, rest) = text.as_bytes().split_at(text.bytes().take(4).position(|byte| byte == b':')?);
    let (minutes, seconds, fraction) = match rest {
        [b':', a, b] => ([*a, *b], *b"00", &b"0"[..]),
        [b':', a, b, b':', c, d] => ([*a, *b], [*c, *d], &b"0"[..]),
        [b':', a, b, b':', c, d, b'.', fraction @ ..] if fraction.len() <= 9 => ([*a, *b], [*c, *d], fraction),
        _ => return None,
    };
    let seconds = (number(hours)? * 60 + number(&minutes)?) * 60 + number(&seconds)?;
    Some(seconds * NANOS_A_SECOND + number(fraction)? * 10_i64.pow(9 - fraction.len() as u32))
}

/// Reads a date, with an optional time and zone. chrono's parsers cannot read all the years that Postgres allows.
fn moment(text: &str) -> Option<Moment> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (year, rest) = unsigned.split_at(unsigned.bytes().take(10).position(|byte| byte == b'-')?);
    let year = number(year.as_bytes())? * if text.starts_with('-') { -1 } else { 1 };
    let [b'-', a, b, b'-', c, d, ..] = *rest.as_bytes() else { return None };
    let days = iso::days(year, number(&[a, b])? as u32, number(&[c, d])? as u32)?;
    let mut nanos = 0;
    let mut offset = 0;
    if rest.len() > 6 {
        let time = rest.get(6..)?.strip_prefix(['T', ' '])?;
        let (time, zone) =
            time.split_at(time.bytes().position(|byte| matches!(byte, b'Z' | b'+' | b'-')).unwrap_or(time.len()));
        if zone.len() > 1 {
            offset = clock(&zone[1..])? * if zone.starts_with('-') { -1 } else { 1 };
        }
        nanos = clock(time)? - offset;
    }
    let offset = i16::try_from(offset / 60 / NANOS_A_SECOND).ok()?;
    Some(Moment { nanos: i128::from(days) * i128::from(NANOS_A_DAY) + i128::from(nanos), offset })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_timestamp_reads_back_as_it_was_written() {
        let mut rng = fastrand::Rng::with_seed(8);
        for micros in (0..5000).map(|_| rng.i64(..) >> rng.u8(..40)) {
            let mut text = Vec::new();
            iso::timestamp(&mut text, 0, micros);
            assert_eq!(moment(str::from_utf8(&text).unwrap()).unwrap().count(1000, 0), Some(micros));
        }
        assert_eq!(moment("1969-12-31T22:30:00.0000001-01:30"), Some(Moment { nanos: 100, offset: -90 }));
        assert_eq!(["0000-00-00", "2023-02-29", "2024-01-01T", "2024-01-01é"].map(moment), [None; 4]);
    }

    #[test]
    fn decimals_are_ordered_and_scaled_as_numbers() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..5000 {
            let numbers = [(); 2].map(|()| rng.i32(-20_000..20_000) / 10_i32.pow(rng.u32(..5)));
            let texts = numbers.map(|number| format!("{:.*}", rng.usize(3..6), f64::from(number) / 1000.0));
            let [a, b] = [0, 1].map(|index| Digits::parse(&texts[index]).unwrap());
            assert_eq!((a.order(&b), a.scaled(3)), (numbers[0].cmp(&numbers[1]), Some(numbers[0].into())));
        }
    }
}
