//! Consumers: their batch counters, their journal, and which drain may write for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Position;
use super::rows::{among, from_json, named, read, to_json};
use crate::destination::Receipt;
use crate::dialect::{Connection, Field, StateStore, StateTable, Transact, Write};
use crate::fault::{Passing, usage};
use crate::format::Encoding;
use crate::model::ChangeRange;

/// A reader of the changes, with a position of its own in each table.
#[derive(Clone, Debug, Default)]
pub struct Consumer {
    pub name: String,
    /// The kind of the consumer's destination, and for a database, which database.
    pub destination: String,
    /// The tables that the consumer wants, as names and patterns from the command line. `None` is all tables.
    pub wanted: Option<Vec<String>>,
    pub holder: Holder,
    /// The number of the last batch that was begun.
    pub last_batch: i64,
    /// The number of the last batch that is known to have arrived.
    pub delivered_batch: i64,
    /// How many runs have been logged.
    pub runs: i64,
    /// `last_batch` as the source has it. Clones share it, since any of them may be the one that commits.
    pub stored_batch: Arc<AtomicI64>,
}

/// The drain that began last, with the format and place that it wrote to. This is stored as a JSON document in one
/// column, so that format 1 can hold it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    /// A random value for each drain. A drain that has lost its lock finds another drain's value here.
    pub mark: String,
    pub encoding: Option<Encoding>,
    /// The path of the directory, or the URL of the prefix in a bucket.
    pub location: Option<String>,
}

impl Holder {
    /// rowtap 0.1 stores the mark alone.
    fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|_| Self { mark: text.to_owned(), ..Self::default() })
    }
}

/// A batch that may or may not have reached its destination, with all that a later drain needs to find out and finish
/// it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JournalEntry {
    pub batch: i64,
    pub receipt: Receipt,
    #[serde(rename = "extents")]
    pub ranges: Vec<ChangeRange>,
    /// The consumer's positions once the batch has been delivered, by capture id.
    pub positions: BTreeMap<i64, Position>,
    /// The captures that have snapshot rows in the batch. Unlike changes, such rows cannot be read again as they were.
    pub scanned: BTreeSet<i64>,
    /// For each piece in which the batch was staged: how many of `ranges` the piece covers, and a digest of its events.
    pub pieces: Vec<(usize, u64)>,
}

impl Consumer {
    pub const DEFAULT: &str = "default";

    /// Names become parts of file names, and some engines compare them without case.
    pub fn parse_name(text: &str) -> Result<String> {
        let name = text.trim().to_ascii_lowercase();
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
        ensure!(
            plain && (1..=60).contains(&name.len()),
            usage("a consumer's name must be 1 to 60 letters, digits, dots, hyphens or underscores")
        );
        Ok(name)
    }

    /// Keeps the drains of the consumer `name` out until the connection closes.
    pub fn exclude_drains(source: &mut dyn Connection, name: &str) -> Result<()> {
        let running = format!("another drain is running for the consumer \"{name}\"; try again when it has finished");
        ensure!(source.lock(&format!("drain-{name}"))?, Passing::Running(running));
        Ok(())
    }

    /// The consumer with that name, or all consumers.
    pub fn load(source: &mut dyn StateStore, name: Option<&str>) -> Result<Vec<Self>> {
        let columns = ["name", "destination", "wanted", "holder", "last_batch", "delivered_batch", "runs"];
        let mut rows = read(source, StateTable::Consumers, columns, name.and_then(|name| named("name", name)))?;
        rows.sort();
        let consumer = |[name, destination, wanted, holder, last, delivered, runs]: [String; 7]| {
            let last_batch = last.parse()?;
            // Any role that drains can write this table, and the name becomes part of a path.
            let is_plain = Self::parse_name(&name).is_ok_and(|plain| plain == name);
            ensure!(is_plain, "rowtap's consumers table has the invalid name {name:?}; delete that row");
            Ok(Self {
                name,
                destination,
                wanted: from_json(StateTable::Consumers, &wanted)?,
                holder: Holder::parse(&holder),
                last_batch,
                delivered_batch: delivered.parse()?,
                runs: runs.parse()?,
                stored_batch: Arc::new(AtomicI64::new(last_batch)),
            })
        };
        rows.into_iter().map(consumer).collect()
    }

    /// Fails if there is no such consumer, and then lists the consumers that exist.
    pub fn require(source: &mut dyn StateStore, name: &str) -> Result<Self> {
        let name = Self::parse_name(name)?;
        let all = Self::load(source, None)?;
        let hint = if all.is_empty() {
            "no drain has run yet, and a consumer's first drain creates it".into()
        } else {
            format!("the consumers are {}", all.iter().map(|consumer| format!("\"{}\"", consumer.name)).join(", "))
        };
        let found = all.into_iter().find(|consumer| consumer.name == name);
        found.with_context(|| format!("there is no consumer named \"{name}\"; {hint}"))
    }

    /// The consumer's position in each of `captures`, or in every capture, by capture id.
    pub fn positions(
        source: &mut dyn StateStore,
        name: &str,
        captures: Option<&[i64]>,
    ) -> Result<BTreeMap<i64, Position>> {
        let among = among("capture", captures).or(named("consumer", name));
        let rows = read(source, StateTable::Positions, ["consumer", "capture", "state"], among)?;
        let stored = rows.iter().filter(|[consumer, _, state]| consumer == name && !state.is_empty());
        stored.map(|[_, capture, state]| Ok((capture.parse()?, from_json(StateTable::Positions, state)?))).collect()
    }

    /// The batch that the consumer's last drain left unsettled, if any.
    pub fn open_entry(&self, source: &mut dyn StateStore) -> Result<Option<JournalEntry>> {
        let row = read(source, StateTable::Journal, ["entry"], named("consumer", &self.name))?.pop();
        row.map(|[entry]| from_json(StateTable::Journal, &entry)).transpose()
    }

    /// Stores what a drain sets as it begins. `new` says that the consumer has no row yet.
    pub fn enrol(&self, new: bool) -> Write {
        let mut values = vec![
            ("destination", self.destination.as_str().into()),
            ("wanted", to_json(&self.wanted)),
            ("holder", to_json(&self.holder)),
        ];
        if new {
            values.push(self.is("name"));
            return Write::insert(StateTable::Consumers, values);
        }
        Write::update(StateTable::Consumers, values, [self.is("name")])
    }

    /// Stores the counters and runs `body`, in one transaction, unless another drain has taken over or the source has
    /// been restored.
    pub fn transact<S: StateStore + ?Sized>(
        &self,
        state_store: &mut S,
        mut body: impl FnMut(&mut S) -> Result<()>,
    ) -> Result<()> {
        let counters =
            [("last_batch", self.last_batch), ("delivered_batch", self.delivered_batch), ("runs", self.runs)];
        let counters = counters.map(|(column, number)| (column, number.into()));
        // A restored row keeps its old number, which is how the next drain notices the restore.
        let unchanged = [self.is("name"), ("last_batch", self.stored_batch.load(Ordering::Relaxed).into())];
        state_store.transact(|state_store| {
            state_store.write(&[Write::update(StateTable::Consumers, counters.clone(), unchanged.clone())])?;
            self.ensure_held(state_store)?;
            body(state_store)
        })?;
        self.stored_batch.store(self.last_batch, Ordering::Relaxed);
        Ok(())
    }

    /// Fails if another drain has taken the consumer over, or if the source has been restored to an earlier batch.
    pub fn ensure_held(&self, state_store: &mut (impl StateStore + ?Sized)) -> Result<()> {
        let row = read(state_store, StateTable::Consumers, ["holder", "last_batch"], named("name", &self.name))?.pop();
        let [holder, last_batch] = row.unwrap_or_default();
        let is_own = Holder::parse(&holder).mark == self.holder.mark;
        let last_batch = last_batch.parse().unwrap_or(-1);
        let restored = || Passing::Unreachable("the source was restored during the drain; drain again".into());
        let ousted = || Passing::Running(format!("another drain has taken over the consumer \"{}\"", self.name));
        ensure!(last_batch >= self.stored_batch.load(Ordering::Relaxed), restored());
        ensure!(is_own && last_batch == self.last_batch, ousted());
        Ok(())
    }

    pub fn commit(&self, state_store: &mut dyn StateStore, writes: &[Write]) -> Result<()> {
        self.transact(state_store, |state_store| state_store.write(writes))
    }

    /// Records `entry` as the consumer's unsettled batch, in place of any other.
    pub fn journal(&self, entry: &JournalEntry) -> [Write; 2] {
        [
            Write::delete(StateTable::Journal, [self.is("consumer")]),
            Write::insert(StateTable::Journal, [self.is("consumer"), ("entry", to_json(entry))]),
        ]
    }

    /// Deletes the journal entry, and stores the consumer's new `positions`.
    pub fn settle(&self, positions: &BTreeMap<i64, Position>) -> Vec<Write> {
        let advance = |(capture, position): (&i64, &Position)| {
            let values = [("state", to_json(position)), ("rejected", "".into())];
            Write::update(StateTable::Positions, values, [self.is("consumer"), ("capture", (*capture).into())])
        };
        positions.iter().map(advance).chain([Write::delete(StateTable::Journal, [self.is("consumer")])]).collect()
    }

    /// Lets the next consumer of `capture` count as its first.
    pub fn forget_first(capture: i64) -> Write {
        Write::update(StateTable::Captures, [("consumed", 0.into())], [("id", capture.into())])
    }

    pub fn delete(&self) -> [Write; 3] {
        [(StateTable::Consumers, "name"), (StateTable::Journal, "consumer"), (StateTable::Runs, "consumer")]
            .map(|(state_table, column)| Write::delete(state_table, [self.is(column)]))
    }

    /// Pairs `column` with the consumer's name, as a condition or a value.
    pub(super) fn is(&self, column: &'static str) -> (&'static str, Field) {
        (column, self.name.as_str().into())
    }
}
