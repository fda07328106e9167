//! ISO 8601, for every year that an engine can store.

use chrono::{Datelike, NaiveDate};

pub const MICROS_A_DAY: i64 = 86_400_000_000;

/// The calendar repeats every 400 years, which lets chrono date years beyond its own range.
const DAYS_A_CYCLE: i64 = 146_097;

/// `days` counts from 1970-01-01. Year 0 is 1 BC, and a year past 9999 has a plus sign.
pub fn date(out: &mut Vec<u8>, days: i64) {
    let within = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_A_CYCLE) as i32).expect("a day in 1970 to 2369");
    let year = i64::from(within.year()) + 400 * days.div_euclid(DAYS_A_CYCLE);
    match year {
        ..0 => out.push(b'-'),
        10_000.. => out.push(b'+'),
        _ => {}
    }
    match year.unsigned_abs() {
        short @ ..10_000 => digits::<4>(out, short as u32),
        long => out.extend_from_slice(itoa::Buffer::new().format(long).as_bytes()),
    }
    out.push(b'-');
    digits::<2>(out, within.month());
    out.push(b'-');
    digits::<2>(out, within.day());
}

/// The reverse of [`date`].
pub fn days(year: i64, month: u32, day: u32) -> Option<i64> {
    let within = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month, day)?;
    Some(i64::from(within.to_epoch_days()) + DAYS_A_CYCLE * year.div_euclid(400))
}

/// Writes a time of day with six digits of fraction, or with no fraction if that is zero.
pub fn time(out: &mut Vec<u8>, micros: i64) {
    let seconds = (micros / 1_000_000) as u32;
    let fraction = (micros % 1_000_000) as u32;
    digits::<2>(out, seconds / 3600);
    out.push(b':');
    digits::<2>(out, seconds / 60 % 60);
    out.push(b':');
    digits::<2>(out, seconds % 60);
    if fraction != 0 {
        out.push(b'.');
        digits::<6>(out, fraction);
    }
}

/// `micros` counts from the start of the day `epoch`, itself counted from 1970-01-01.
pub fn timestamp(out: &mut Vec<u8>, epoch: i64, micros: i64) {
    date(out, epoch + micros.div_euclid(MICROS_A_DAY));
    out.push(b'T');
    time(out, micros.rem_euclid(MICROS_A_DAY));
}

/// Formats instants in UTC. It keeps the last text, because consecutive events often have the same time.
#[derive(Default)]
pub struct Clock {
    micros: Option<i64>,
    text: Vec<u8>,
}

impl Clock {
    #[inline]
    pub fn text(&mut self, micros: i64) -> &[u8] {
        if self.micros.replace(micros) != Some(micros) {
            self.text.clear();
            timestamp(&mut self.text, 0, micros);
            self.text.push(b'Z');
        }
        &self.text
    }
}

/// Appends the last `N` decimal digits of `number`.
#[inline]
pub fn digits<const N: usize>(out: &mut Vec<u8>, mut number: u32) {
    let mut text = [0; N];
    for digit in text.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
    out.extend_from_slice(&text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_agree_with_chrono_over_its_whole_range() {
        let mut rng = fastrand::Rng::with_seed(2);
        for days in (0..5000).map(|_| rng.i32(-90_000_000..90_000_000)).chain(-720_000..-719_000) {
            let mut out = Vec::new();
            date(&mut out, days.into());
            assert_eq!(String::from_utf8(out).unwrap(), NaiveDate::from_epoch_days(days).unwrap().to_string());
        }
    }

    #[test]
    fn a_moment_before_the_epoch_belongs_to_the_day_before() {
        let mut out = Vec::new();
        timestamp(&mut out, 0, -1);
        assert_eq!(out, b"1969-12-31T23:59:59.999999");
    }
}
