//! Turns events into the rows to load: one for each key, where the mode allows.

use anyhow::{Result, bail};
use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::layout::{KeyExtension, Layout};
use super::options::Mode;
use crate::format::{flat, iso, json};
use crate::model::{Batch, Event, Images, Part, Span, Stream, Value, Values};

/// Rows to load into one table, with their values in the order of its columns.
pub(super) struct Rows {
    images: Images,
    spans: Vec<Span>,
    /// For each row, the source's row that it was made from.
    pub origins: Vec<Option<Span>>,
}

impl Rows {
    /// Reserves a little more room than `source`, from which the rows are made, takes.
    fn of(source: &Images) -> Self {
        Self { images: Images::with_room(source.bytes() * 3 / 2), spans: Vec::new(), origins: Vec::new() }
    }

    pub fn values(&self) -> Vec<Values<'_>> {
        self.spans.iter().map(|span| self.images.get(*span)).collect()
    }

    pub fn count(&self) -> u64 {
        self.spans.len() as u64
    }

    fn add(&mut self, origin: Option<Span>, fill: impl FnOnce(&mut Images)) {
        let start = self.images.bytes();
        fill(&mut self.images);
        self.spans.push(self.images.since(start));
        self.origins.push(origin);
    }
}

/// How rows that should be new to a table reach it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NewRows {
    /// They are loaded straight into the table, which fails if it has one of them already.
    Direct,
    /// They are merged through the stage, like all other rows.
    Staged,
}

pub(super) struct Reduced {
    /// Rows that should be new to the copy, laid out for loading straight into it.
    pub fresh: Rows,
    pub staged: Rows,
    /// How many of the staged rows are deletes.
    pub gone: u64,
}

pub(super) struct Reducer<'a> {
    layout: &'a Layout<'a>,
    images: &'a Images,
    /// A hash of each column's name.
    seeds: Vec<u64>,
}

impl<'a> Reducer<'a> {
    pub fn new(layout: &'a Layout<'a>, images: &'a Images) -> Self {
        Self {
            layout,
            images,
            seeds: layout.stream.columns.iter().map(|column| xxh3_64(column.name.as_bytes())).collect(),
        }
    }

    /// `events` must not include a truncate.
    pub fn reduce(&self, events: &[Event], mode: Mode, new_rows: NewRows) -> Result<Reduced> {
        let mut reduced = Reduced { fresh: Rows::of(self.images), staged: Rows::of(self.images), gone: 0 };
        let direct =
            new_rows == NewRows::Direct && mode == Mode::Mirror && self.layout.key_extension != KeyExtension::Hash;
        let keyed = |row| !self.layout.stream.has_null_in_key(self.images.get(row));
        if direct && events.iter().all(|event| event.before.is_none() && event.after.is_some_and(keyed)) {
            events.iter().for_each(|event| reduced.fresh.add(event.after, |out| self.row(out, event.after, false, 0)));
            return Ok(reduced);
        }
        let histories = self.histories(events)?;
        for history in histories.chunk_by(|a, b| a.0 == b.0) {
            let (first, last) = (history[0].1, history[history.len() - 1].1);
            let mut stage = |row: Option<Span>, gone: bool, number, more: &dyn Fn(&mut Images)| {
                reduced.gone += u64::from(gone);
                reduced.staged.add(row, |out| {
                    self.row(out, row, gone && mode != Mode::SoftDelete, number);
                    out.push(Value::Integer(gone.into()));
                    more(out);
                });
            };
            match mode {
                _ if self.layout.key_extension == KeyExtension::Hash => {
                    // The numbers of equal rows are relative to the highest that the copy has: positive to add rows,
                    // and zero or negative to remove rows.
                    let net: i64 = history.iter().map(|(_, event)| if event.after.is_some() { 1 } else { -1 }).sum();
                    (net.min(0) + 1..=net.max(0)).for_each(|number| stage(last.row(), net < 0, number, &|_| {}));
                }
                Mode::History => self.versions(history, stage),
                Mode::SoftDelete => stage(last.row(), last.after.is_none(), 0, &|out| {
                    instant(out, last.after.is_none().then_some(last.ts))
                }),
                _ if direct && first.before.is_none() && last.after.is_some() => {
                    reduced.fresh.add(last.after, |out| self.row(out, last.after, false, 0));
                }
                _ => stage(last.row(), last.after.is_none(), 0, &|_| {}),
            }
        }
        Ok(reduced)
    }

    /// The identity of each row that `events` touch, marked as gone.
    pub fn identities(&self, events: &[Event]) -> Result<Rows> {
        let mut rows = Rows::of(self.images);
        for history in self.histories(events)?.chunk_by(|a, b| a.0 == b.0) {
            rows.add(history[0].1.row(), |out| {
                self.row(out, history[0].1.row(), true, 0);
                out.push(Value::Integer(1));
            });
        }
        Ok(rows)
    }

    /// Gives each event the number of the row that it touches, and sorts by those numbers. The events of one row stay
    /// in order.
    fn histories<'e>(&self, events: &'e [Event]) -> Result<Vec<(usize, &'e Event)>> {
        let stream = self.layout.stream;
        let mut numbers = HashMap::default();
        let mut key = Vec::new();
        let mut histories = Vec::with_capacity(events.len());
        for event in events {
            let Some(row) = event.row() else { continue };
            let (identity, keyed) = stream.identify(self.images.get(row), &mut key);
            if !keyed && !stream.key.is_empty() {
                bail!(
                    "a row has a null in its key; choose another key with `rowtap install --key`, or use --mode append"
                );
            }
            let next = numbers.len();
            histories.push((*numbers.entry(identity).or_insert(next), event));
        }
        histories.sort_by_key(|(number, _)| *number);
        Ok(histories)
    }

    /// Stages each version of one key. The first change ends the copy's current version, so that change is staged even
    /// if it is a delete.
    fn versions(
        &self,
        history: &[(usize, &Event)],
        mut stage: impl FnMut(Option<Span>, bool, i64, &dyn Fn(&mut Images)),
    ) {
        let image = |span: Option<Span>| span.map(|span| self.images.get(span));
        let changes = history.iter().map(|(_, event)| *event).filter(|event| image(event.before) != image(event.after));
        let mut states = changes
            .scan(i64::MIN, |clock, event| {
                *clock = event.ts.max(*clock);
                Some((*clock, event))
            })
            .enumerate()
            .peekable();
        let mut version = 0;
        while let Some((place, (from, event))) = states.next() {
            let gone = event.after.is_none();
            let to = states.peek().map(|(_, (to, _))| *to);
            version += i64::from(!gone);
            if !gone || place == 0 {
                stage(event.row(), gone, 0, &|out| {
                    instant(out, Some(from));
                    instant(out, to);
                    [version, (place == 0).into(), 0].into_iter().for_each(|number| out.push(Value::Integer(number)));
                    out.push(Value::Null);
                });
            }
        }
    }

    /// Pushes a row and its key extension. With `key_alone`, the values outside the key are null.
    fn row(&self, out: &mut Images, row: Option<Span>, key_alone: bool, number: i64) {
        let Layout { row: target_columns, key_extension, .. } = self.layout;
        let row = self.images.get(row.unwrap_or_default());
        if key_alone {
            row.zip(target_columns).for_each(|(value, target_column)| {
                out.push(if target_column.key.is_some() { value } else { Value::Null })
            });
        } else {
            out.copy(row);
        }
        match key_extension {
            KeyExtension::None => {}
            KeyExtension::Hash => {
                let hash = uuid::Uuid::from_u128(hash(&self.seeds, row));
                out.push(Value::Text(hash.hyphenated().encode_lower(&mut [0; 36]).as_bytes()));
                out.push(Value::Integer(number));
            }
            KeyExtension::Lengths => {
                let strings = row
                    .zip(target_columns)
                    .filter(|(_, target_column)| target_column.key.is_some() && target_column.is_string());
                let length = |(value, _)| {
                    if let Value::Text(bytes) | Value::Binary(bytes) = value { bytes.len() as i64 } else { 0 }
                };
                out.push(Value::Integer(
                    strings.map(length).fold(0, |all: i64, length| all.wrapping_mul(4099).wrapping_add(length)),
                ));
            }
        }
    }
}

/// Hashes a row that has no key. Nulls add nothing, so that a new column changes no hash.
fn hash(seeds: &[u64], row: Values<'_>) -> u128 {
    let named = seeds.iter().zip(row.each()).filter(|(_, value)| !value.starts_with_null());
    named.map(|(seed, value)| xxh3_128_with_seed(value.packed(), *seed)).fold(0, u128::wrapping_add)
}

/// Writes an instant in ISO 8601, always with a fraction, since SQLite compares instants as text.
pub(super) fn instant_text(out: &mut Vec<u8>, micros: i64) {
    iso::timestamp(out, 0, micros);
    out.extend_from_slice(if micros % 1_000_000 == 0 { b".000000Z" } else { b"Z" });
}

fn instant(out: &mut Images, micros: Option<i64>) {
    match micros {
        Some(micros) => out.push_text(|text| instant_text(text, micros)),
        None => out.push(Value::Null),
    }
}

/// The rows of [`Mode::Append`]: one for each event.
pub(super) fn flat_rows(batch: &Batch, part: &Part, first: u64) -> Rows {
    let stream = &*part.stream;
    let mut rows = Rows::of(&batch.images);
    let names_missing = flat::has_missing_column(stream);
    for (seq, event) in (first..).zip(&part.events) {
        let row = event.row().map(|row| batch.images.get(row));
        rows.add(event.row(), |out| {
            match row {
                Some(row) => drop(out.copy(row)),
                None => stream.columns.iter().for_each(|_| out.push(Value::Null)),
            }
            out.push(Value::Text(event.op.name().as_bytes()));
            [batch.number, seq.cast_signed()].into_iter().for_each(|number| out.push(Value::Integer(number)));
            instant(out, Some(event.ts));
            if names_missing {
                out.push(
                    flat::missing(stream, row).as_ref().map_or(Value::Null, |names| Value::Text(names.as_bytes())),
                );
            }
        });
    }
    rows
}

/// Names a row for a message.
pub(super) fn describe(stream: &Stream, row: Values<'_>) -> String {
    let mut writer = json::Rows::new(stream);
    let mut text = Vec::new();
    let mut key = Vec::new();
    writer.write(&mut text, Some(row), |out, _, kind, value| json::value(out, kind, value));
    if writer.key(&mut key, &text) { format!("the row {:.200}", String::from_utf8_lossy(&key)) } else { "a row".into() }
}
