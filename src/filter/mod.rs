//! Row filters. Triggers capture every row, and the drain applies the filter, so that a filter can never fail a write.

mod error;
mod parse;

use std::cmp::Ordering;

use anyhow::Result;
use wildmatch::WildMatchPattern;

use self::error::FilterError;
use crate::format::typed::{self, Typed};
use crate::model::{Column, Event, Images, Op, Span, Type, Value, Values};

/// A condition on the rows of one captured schema, in SQL's three-valued logic.
pub struct Filter(Test);

/// A parsed condition. Each `usize` is the index of a column.
enum Test {
    Not(Box<Test>),
    And(Vec<Test>),
    Or(Vec<Test>),
    Null(usize),
    /// True if comparing the column's value with the constant gives one of these orders.
    Compare(usize, Type, &'static [Ordering], Constant),
    Like(usize, WildMatchPattern<'%', '_'>),
}

enum Constant {
    Number(String),
    Text(String),
}

impl Filter {
    /// As [`Self::parse`], for a caller that only reports the error.
    pub fn new(text: &str, columns: &[Column]) -> Result<Self> {
        Self::parse(text, columns).map_err(|fault| fault.reported_as(fault.to_string()))
    }

    pub fn parse(text: &str, columns: &[Column]) -> Result<Self, FilterError> {
        parse::condition(text, columns).map(Self)
    }

    pub fn passes(&self, row: Values<'_>) -> bool {
        self.0.truth(row) == Some(true)
    }

    /// The event as seen by a consumer that has only the rows that pass. An update that moves a row into the filter
    /// becomes an insert, and one that moves it out becomes a delete.
    pub fn sift(&self, event: Event, images: &Images) -> Option<Event> {
        let kept = |span: Option<Span>| span.filter(|span| self.passes(images.get(*span)));
        let (before, after) = (kept(event.before), kept(event.after));
        let op = match (event.op, before, after) {
            (Op::Truncate, ..) => Op::Truncate,
            (_, None, None) => return None,
            (Op::Update, None, _) => Op::Insert,
            (Op::Update, _, None) => Op::Delete,
            (op, ..) => op,
        };
        Some(Event { op, before, after, ..event })
    }
}

impl Test {
    fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// `None` is SQL's unknown.
    fn truth(&self, mut row: Values<'_>) -> Option<bool> {
        match self {
            Self::Not(test) => test.truth(row).map(|truth| !truth),
            Self::And(tests) => {
                any_true(tests.iter().map(|test| test.truth(row).map(|truth| !truth))).map(|any_false| !any_false)
            }
            Self::Or(tests) => any_true(tests.iter().map(|test| test.truth(row))),
            Self::Null(index) => Some(row.nth(*index)? == Value::Null),
            Self::Compare(index, of, orders, constant) => {
                Some(orders.contains(&order(row.nth(*index)?, *of, constant)?))
            }
            Self::Like(index, pattern) => match row.nth(*index)? {
                Value::Text(bytes) => Some(pattern.matches(&String::from_utf8_lossy(bytes))),
                value => match typed::convert(value, Type::Text, &mut Vec::new())? {
                    Typed::Text(text) => Some(pattern.matches(text)),
                    _ => None,
                },
            },
        }
    }
}

/// SQL's OR: true if any value is true, or else unknown if any is unknown.
fn any_true(truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut otherwise = Some(false);
    for truth in truths {
        match truth {
            Some(true) => return Some(true),
            Some(false) => {}
            None => otherwise = None,
        }
    }
    otherwise
}

/// How `value`, of the type `of`, compares with `constant`. `None` if the two cannot be compared.
fn order(value: Value<'_>, of: Type, constant: &Constant) -> Option<Ordering> {
    let (Constant::Text(text) | Constant::Number(text)) = constant;
    let mut scratch = Vec::new();
    match (value, constant) {
        (Value::Real(real), _) => real.partial_cmp(&text.parse().ok()?),
        (Value::Double(double), _) => double.partial_cmp(&text.parse().ok()?),
        (Value::Boolean(truth), _) => order(Value::Integer(truth.into()), of, constant),
        // Compared as bytes, so that text which is not UTF-8 has an order too.
        (Value::Text(bytes), _) if matches!(of, Type::Text | Type::Json(_)) => Some(bytes.cmp(text.as_bytes())),
        (_, Constant::Number(_)) if !matches!(of, Type::Text | Type::Json(_)) => {
            let Typed::Decimal(digits) = typed::convert(value, Type::Decimal(None), &mut scratch)? else { return None };
            Some(digits.order(&typed::Digits::parse(text)?))
        }
        _ => match (typed::convert(value, of, &mut scratch)?, typed::from_text(text, of)?) {
            (Typed::Text(a), Typed::Text(b)) => Some(a.cmp(b)),
            (Typed::Uuid(a), Typed::Uuid(b)) => Some(a.cmp(&b)),
            (Typed::Time(a), Typed::Time(b)) => Some(a.cmp(&b)),
            (Typed::Moment(a), Typed::Moment(b)) => Some(a.nanos.cmp(&b.nanos)),
            (Typed::Infinite(positive), _) => Some(if positive { Ordering::Greater } else { Ordering::Less }),
            _ => None,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(name: &str, logical: Type) -> Column {
        Column { name: name.into(), logical, ..Column::default() }
    }

    #[test]
    fn long_filters_work_and_deep_ones_are_refused() {
        let (columns, mut images) = ([column("n", Type::Integer)], Images::default());
        images.push(Value::Integer(1));
        let passes =
            |text: String| Filter::new(&text, &columns).map(|filter| filter.passes(images.get(images.since(0))));
        assert!(passes("n=0 or ".repeat(14_000) + "n=1").unwrap());
        assert!(passes("not(".repeat(26) + "n=1" + &")".repeat(26)).unwrap());
        assert!(passes("not(".repeat(26) + "n=").is_err());
        assert!(passes("n=1".to_owned() + &"+1".repeat(40_000)).is_err());
        for opening in ["(", "not "] {
            assert!(passes(opening.repeat(20_000)).unwrap_err().to_string().contains("nested"));
        }
    }

    /// SQLite is the oracle.
    #[test]
    fn filters_agree_with_sql() {
        fn condition(rng: &mut fastrand::Rng, depth: u8) -> String {
            let (n, not) = (rng.i8(-2..3), if rng.bool() { "not" } else { "" });
            let operator = rng.choice(["=", "<>", "<", "<=", ">", ">="]).unwrap();
            match rng.u8(..if depth == 0 { 7 } else { 10 }) {
                0 => format!("n {operator} {n}.5"),
                1 => format!("{n} {operator} N"),
                2 => format!("s {operator} 'a{n}'"),
                3 => format!("n {not} in ({n}, 1)"),
                4 => format!("n {not} between {n} and 1"),
                5 => format!("s {not} like '_{n}%'"),
                6 => format!("s is {not} null"),
                7 => format!("not ({})", condition(rng, depth - 1)),
                kind => format!(
                    "{} {} {}",
                    condition(rng, depth - 1),
                    ["and", "or"][kind as usize - 8],
                    condition(rng, depth - 1)
                ),
            }
        }
        let columns = [column("n", Type::Integer), column("s", Type::Text)];
        let (mut rng, oracle) = (fastrand::Rng::with_seed(6), rusqlite::Connection::open_in_memory().unwrap());
        for _ in 0..3000 {
            let text = condition(&mut rng, 3);
            let n = Some(rng.i64(-3..3)).filter(|n| *n > -3);
            let s = Some(format!("a{}", rng.i8(-3..3))).filter(|s| s != "a-3");
            let mut images = Images::default();
            images.push(n.map_or(Value::Null, Value::Integer));
            images.push(s.as_ref().map_or(Value::Null, |s| Value::Text(s.as_bytes())));
            let query = format!("select count(*) from (select ?1 as n, ?2 as s) where {text}");
            let expected: bool = oracle.query_row(&query, (n, &s), |row| row.get(0)).unwrap();
            let found = Filter::new(&text, &columns).unwrap().passes(images.get(images.since(0)));
            assert_eq!(found, expected, "{text} of {n:?} {s:?}");
        }
    }
}
