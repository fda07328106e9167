//! The oracle: applies events as a consumer would, checks the contract's promises on the way, and compares the
//! result with the source.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::database::Database;

pub type Image = Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    pub batch: u64,
    pub seq: u64,
    pub schema: Option<String>,
    pub table: String,
    pub op: String,
    pub ts: chrono::DateTime<chrono::Utc>,
    pub tx: Option<u64>,
    pub key: Option<Image>,
    pub before: Option<Image>,
    pub after: Option<Image>,
}

#[derive(Default)]
struct Copy {
    keyed: HashMap<String, Image>,
    unkeyed: Vec<Image>,
    truncated: bool,
    /// The names of the columns of each new row that has arrived, without repeats in a row.
    shapes: Vec<Vec<String>>,
}

#[derive(Default)]
pub struct Replay {
    tables: HashMap<String, Copy>,
    last: (u64, u64),
    /// The tables whose rows were sent again after a `truncate`.
    pub resent: BTreeSet<String>,
    /// Events need not follow from one another, as when some are repeated or the source's rows changed unseen.
    pub lenient: bool,
    /// A decimal column has gained places, so 1.5 and 1.50 are the same.
    pub rescaled: bool,
}

/// A column that only one side has was added or dropped since.
fn agree(left: &Image, right: &Image, rescaled: bool) -> bool {
    let same = |a: &Value, b: &Value| a == b || (rescaled && plain(text(a), true) == plain(text(b), true));
    left.iter().all(|(name, value)| right.get(name).is_none_or(|other| same(other, value)))
}

fn plain(value: Option<String>, rescaled: bool) -> Option<String> {
    let is_decimal = |text: &str| rescaled && text.contains('.') && text.parse::<f64>().is_ok();
    value.map(|text| if is_decimal(&text) { text.trim_end_matches('0').trim_end_matches('.').into() } else { text })
}

impl Replay {
    #[track_caller]
    pub fn apply_all(&mut self, events: &[Event]) {
        for event in events {
            if let Err(fault) = self.apply(event) {
                panic!("{fault}: {:.1000}", format!("{event:?}"));
            }
        }
    }

    fn apply(&mut self, event: &Event) -> Result<(), String> {
        let require = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(fault.to_owned()) };
        let Event { op, key, before, after, .. } = event;
        require(std::mem::replace(&mut self.last, (event.batch, event.seq)) < self.last, "(batch, seq) did not rise")?;
        let fields = (before.is_some(), after.is_some());
        let expected = (matches!(&**op, "update" | "delete"), matches!(&**op, "snapshot" | "insert" | "update"));
        require(fields == expected, "its rows do not suit its op")?;
        let rows = || before.iter().chain(after);
        let in_rows = |(name, value)| rows().all(|row| row.get(name) == Some(value));
        require(key.iter().flatten().all(in_rows), "its key is not its rows' key")?;
        require(op != "update" || key.is_some(), "an update has no key")?;

        let copy = self.tables.entry(event.table.clone()).or_default();
        if op == "truncate" {
            *copy = Copy { truncated: true, ..Copy::default() };
            return Ok(());
        } else if op == "snapshot" && copy.truncated {
            self.resent.insert(event.table.clone());
        }
        if let Some(row) = after.as_ref().filter(|row| copy.shapes.last().is_none_or(|last| !row.keys().eq(last))) {
            copy.shapes.push(row.keys().cloned().collect());
        }
        let held = match key.as_ref().map(|key| serde_json::to_string(key).unwrap()) {
            Some(key) => match after {
                Some(after) => copy.keyed.insert(key, after.clone()),
                None => copy.keyed.remove(&key),
            },
            None => {
                copy.unkeyed.extend(after.clone());
                let place = before
                    .as_ref()
                    .and_then(|before| copy.unkeyed.iter().position(|row| agree(row, before, self.rescaled)));
                place.map(|place| copy.unkeyed.swap_remove(place))
            }
        };
        let follows = match (&held, before) {
            (Some(held), Some(before)) => agree(held, before, self.rescaled),
            (held, before) => held.is_none() && before.is_none(),
        };
        require(follows || self.lenient, &format!("it does not follow from {:.300}", format!("{held:?}")))
    }

    pub fn rows(&self, table: &str) -> impl Iterator<Item = &Image> {
        self.tables.get(table).into_iter().flat_map(|copy| copy.keyed.values().chain(&copy.unkeyed))
    }

    /// Compares every table that the test has [asked](crate::asked) for, but those `skipped`.
    #[track_caller]
    pub fn compare_all(&self, db: &Database, skipped: &[String]) {
        let asked = db.asked.lock().unwrap().clone();
        let tables = asked.tables(db);
        assert!(!tables.is_empty());
        for (schema, table) in tables.iter().filter(|(_, table)| !skipped.contains(table)) {
            let quoted = [schema, table].map(|part| format!("\"{}\"", part.replace('"', "\"\"")));
            let mut rows = db.session().sql(&format!("select * from {}", quoted.join(".")));
            rows.iter_mut().for_each(|row| row.retain(|(name, _)| !asked.excludes(table, name)));
            let shapes = self.tables.get(table).map_or(&[][..], |copy| &copy.shapes);
            for (name, _) in rows.first().into_iter().flatten().filter(|(name, _)| !asked.is_late(name)) {
                assert!(shapes.iter().all(|shape| shape.contains(name)), "rows of {table} came without {name}");
            }
            self.compare(table, &rows);
        }
    }

    #[track_caller]
    fn compare(&self, table: &str, source: &[crate::session::Row]) {
        let mut balance: BTreeMap<Vec<Option<String>>, i64> = BTreeMap::new();
        for row in source {
            *balance.entry(row.iter().map(|(_, value)| plain(value.clone(), self.rescaled)).collect()).or_default() +=
                1;
        }
        let columns = source.first().map_or(&[][..], Vec::as_slice);
        for row in self.rows(table) {
            let values = columns.iter().map(|(name, _)| plain(row.get(name).and_then(text), self.rescaled));
            *balance.entry(values.collect()).or_default() -= 1;
        }
        balance.retain(|_, count| *count != 0);
        let shown = format!("{balance:?}");
        assert!(balance.is_empty(), "{table} differs (positive: missing from the copy): {shown:.1000}");
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
