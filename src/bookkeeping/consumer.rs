use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Field, Position, StateTable, Write, from_json, read, to_json};
use crate::destination::Receipt;
use crate::dialect::{StateStore, Transact};
use crate::fault::{Passing, usage};
use crate::format::Encoding;
use crate::model::ChangeRange;

/// A reader of the changes, with a position of its own in each table.
#[derive(Clone, Debug, Default)]
pub struct Consumer {
    pub name: String,
    /// The kind of its destination, and the very database if it is one.
    pub destination: String,
    /// Names and patterns, as the command line takes them. `None` is all tables.
    pub wanted: Option<Vec<String>>,
    pub holder: Holder,
    /// The last number that was used, and the last that is known to have arrived.
    pub last_batch: i64,
    pub delivered_batch: i64,
    /// How many runs have been logged.
    pub runs: i64,
    /// `last_batch` as the source has it. Clones share it, since any of them may be the one that commits.
    pub stored_batch: Arc<AtomicI64>,
}

/// The drain that began last, and how it wrote. It is a document in one column, so that format 1 can hold it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    /// A drain that has lost its lock finds another drain's mark here.
    pub mark: String,
    pub encoding: Option<Encoding>,
    /// The path of its directory, or the URL of its prefix in a bucket.
    pub location: Option<String>,
}

impl Holder {
    /// rowtap 0.1 stores the mark alone.
    fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|_| Self { mark: text.to_owned(), ..Self::default() })
    }
}

/// A batch that may or may not have reached its destination, with all that settling it takes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JournalEntry {
    pub batch: i64,
    pub receipt: Receipt,
    #[serde(rename = "extents")]
    pub ranges: Vec<ChangeRange>,
    /// By capture, as they are once the batch has been delivered.
    pub positions: BTreeMap<i64, Position>,
    /// The captures whose snapshots it holds rows of. Those cannot be read again as they were.
    pub scanned: BTreeSet<i64>,
    /// For each piece in which it was staged: how many of the extents it covers, and a digest of its events.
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
            usage("a consumer's name is 1 to 60 letters, digits, dots, - or _")
        );
        Ok(name)
    }

    /// Keeps the drains of the consumer `name` out until the connection closes.
    pub fn exclude_drains(source: &mut dyn StateStore, name: &str) -> Result<()> {
        let running = format!("another drain is running for the consumer {name}; try again when it has finished");
        ensure!(source.lock(&format!("drain-{name}"))?, Passing::Running(running));
        Ok(())
    }

    /// The one of that name, or all.
    pub fn load(source: &mut dyn StateStore, name: Option<&str>) -> Result<Vec<Self>> {
        let columns = ["name", "destination", "wanted", "holder", "last_batch", "delivered_batch", "runs"];
        let mut rows = read(source, StateTable::Consumers, columns, name.and_then(|name| named("name", name)))?;
        rows.sort();
        let consumer = |[name, destination, wanted, holder, last, delivered, runs]: [String; 7]| {
            let (last_batch, delivered_batch, runs) = (last.parse()?, delivered.parse()?, runs.parse()?);
            let (wanted, holder) = (from_json(StateTable::Consumers, &wanted)?, Holder::parse(&holder));
            // Any role that drains can write this table, and the name becomes part of a path.
            let is_plain = Self::parse_name(&name).is_ok_and(|plain| plain == name);
            ensure!(is_plain, "rowtap's consumers table has a name that no drain gave, {name:?}; delete that row");
            let stored_batch = Arc::new(AtomicI64::new(last_batch));
            Ok(Self { name, destination, wanted, holder, last_batch, delivered_batch, runs, stored_batch })
        };
        rows.into_iter().map(consumer).collect()
    }

    pub fn require(source: &mut dyn StateStore, name: &str) -> Result<Self> {
        let (name, all) = (Self::parse_name(name)?, Self::load(source, None)?);
        let names = all.iter().map(|consumer| &*consumer.name).collect::<Vec<_>>().join(", ");
        let others = if all.is_empty() { "no drain has run yet".into() } else { format!("there are: {names}") };
        all.into_iter()
            .find(|consumer| consumer.name == name)
            .ok_or(anyhow::anyhow!("no consumer is named {name}; {others}"))
    }

    /// In these captures, or in all.
    pub fn positions(
        source: &mut dyn StateStore,
        name: &str,
        captures: Option<&[i64]>,
    ) -> Result<BTreeMap<i64, Position>> {
        let among = super::among("capture", captures).or(named("consumer", name));
        let rows = read(source, StateTable::Positions, ["consumer", "capture", "state"], among)?;
        let stored = rows.iter().filter(|[consumer, _, state]| consumer == name && !state.is_empty());
        stored.map(|[_, capture, state]| Ok((capture.parse()?, from_json(StateTable::Positions, state)?))).collect()
    }

    pub fn open_entry(&self, source: &mut dyn StateStore) -> Result<Option<JournalEntry>> {
        let row = read(source, StateTable::Journal, ["entry"], named("consumer", &self.name))?.pop();
        row.map(|[entry]| from_json(StateTable::Journal, &entry)).transpose()
    }

    /// Stores what a drain sets as it begins.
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

    /// Fails unless the source has this drain's mark and last batch.
    pub fn ensure_held(&self, state_store: &mut (impl StateStore + ?Sized)) -> Result<()> {
        let row = read(state_store, StateTable::Consumers, ["holder", "last_batch"], named("name", &self.name))?.pop();
        let [holder, last_batch] = row.unwrap_or_default();
        let (is_own, last_batch) = (Holder::parse(&holder).mark == self.holder.mark, last_batch.parse().unwrap_or(-1));
        let restored = || Passing::Unreachable("the source was restored during the drain; drain again".into());
        let ousted = || Passing::Running(format!("another drain has taken over the consumer {}", self.name));
        ensure!(last_batch >= self.stored_batch.load(Ordering::Relaxed), restored());
        ensure!(is_own && last_batch == self.last_batch, ousted());
        Ok(())
    }

    pub fn commit(&self, state_store: &mut dyn StateStore, writes: &[Write]) -> Result<()> {
        self.transact(state_store, |state_store| state_store.write(writes))
    }

    /// Opens `entry`, in place of any other.
    pub fn journal(&self, entry: &JournalEntry) -> [Write; 2] {
        [
            Write::delete(StateTable::Journal, [self.is("consumer")]),
            Write::insert(StateTable::Journal, [self.is("consumer"), ("entry", to_json(entry))]),
        ]
    }

    /// Closes the open entry, and moves to `positions`.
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

    pub(super) fn is(&self, column: &'static str) -> (&'static str, Field) {
        (column, self.name.as_str().into())
    }
}

pub(super) fn named(column: &'static str, name: &str) -> Option<(&'static str, Vec<Field>)> {
    Some((column, vec![name.into()]))
}
