//! What `status` reports: each table's health and backlog, and each consumer's lag.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use itertools::Itertools;
use serde::Serialize;

use super::{CaptureHealth, outdated};
use crate::bookkeeping::{Capture, Consumer, Format, Position, Run, Subscription};
use crate::dialect::{ChangeLog, Measure, Purger, Source};
use crate::format::Encoding;
use crate::model::{Acknowledged, TableName};

/// A consumer gets a note once its oldest pending change is this old.
const STRAGGLING_SECONDS: i64 = 24 * 3600;

#[derive(Debug, Serialize)]
pub struct Status {
    pub tables: Vec<TableStatus>,
    pub consumers: Vec<ConsumerStatus>,
    /// Faults of an earlier release's triggers, which `install` repairs.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct TableStatus {
    #[serde(flatten)]
    pub table: TableName,
    /// Why a DBA is needed, and the command to run.
    pub attention: Option<String>,
    /// `install` would make capture cheaper.
    pub slow: bool,
    /// The next drain of some consumer sends rows that already exist.
    pub snapshot_due: bool,
    pub key: Vec<String>,
    pub excluded: Vec<String>,
    #[serde(rename = "where")]
    pub filter: Option<String>,
    #[serde(flatten)]
    pub lag: Lag,
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
pub struct ConsumerStatus {
    pub name: String,
    pub destination: String,
    /// The directory, or the prefix in a bucket, to which the consumer last delivered.
    pub path: Option<String>,
    /// The format and compression of its files or messages.
    #[serde(flatten)]
    pub encoding: Option<Encoding>,
    pub tables: usize,
    #[serde(flatten)]
    pub lag: Lag,
    /// The tables that its destination refuses, each with the cause and the remedy.
    pub rejected: BTreeMap<String, String>,
    /// A note, if the consumer has kept changes from being purged for a long time.
    pub straggling: Option<String>,
    /// The newest first.
    pub runs: Vec<Run>,
}

/// Changes that are pending.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Lag {
    pub pending: u64,
    /// `pending` is an estimate, because there are too many changes to count quickly.
    pub estimated: bool,
    pub oldest: Option<DateTime<Utc>>,
    pub age_seconds: Option<i64>,
}

impl Lag {
    fn of(Measure { changes, oldest, estimated, .. }: Measure, now: i64) -> Self {
        let age_seconds = oldest.map(|oldest| (now - oldest).max(0) / 1_000_000);
        Self { pending: changes, estimated, oldest: oldest.and_then(DateTime::from_timestamp_micros), age_seconds }
    }

    fn straggling(&self, consumer: &str) -> Option<String> {
        let since = self.oldest.filter(|_| self.age_seconds >= Some(STRAGGLING_SECONDS))?.format("%F %R UTC");
        Some(format!(
            "the consumer {consumer} has held the backlog since {since}; drain it, or run `rowtap drop-consumer {consumer}`"
        ))
    }
}

/// A captured table, while the consumers are being gone through.
struct MeasuredTable {
    health: CaptureHealth,
    backlog: Measure,
    /// Whether any consumer is due a snapshot. `None` while no consumer is known to subscribe to the table.
    snapshot_due: Option<bool>,
}

impl Status {
    /// Changes nothing, and takes no lock that a writer would wait for.
    pub fn read(source: &mut dyn Source) -> Result<Self> {
        let format = Format::require(source)?;
        let captures = Capture::load(source, None)?;
        let now = source.now()?;
        let warnings = outdated::warnings(source, &format, &captures);
        let mut tables = BTreeMap::new();
        for health in CaptureHealth::check(source, captures)? {
            let backlog = backlog(source, &health, None)?;
            tables.insert(health.capture.id, MeasuredTable { health, backlog, snapshot_due: None });
        }
        let mut consumers = Vec::new();
        for consumer in Consumer::load(source, None)? {
            consumers.push(ConsumerStatus::read(source, consumer, &mut tables, now)?);
        }
        let tables = tables.into_values().map(|table| TableStatus::of(table, now));
        Ok(Self { tables: tables.sorted_by(|a, b| a.table.cmp(&b.table)).collect(), consumers, warnings })
    }
}

impl TableStatus {
    fn of(table: MeasuredTable, now: i64) -> Self {
        let health = table.health;
        Self {
            table: health.capture.name().clone(),
            attention: health.attention(),
            slow: health.is_slow(),
            snapshot_due: table.snapshot_due.unwrap_or_else(|| snapshot_due(&health.capture, None)),
            key: health.wanted.as_ref().unwrap_or(&health.capture.current().captured_schema).key.clone(),
            excluded: health.settings.excluded,
            filter: health.settings.filter,
            lag: Lag::of(table.backlog, now),
            bytes: table.backlog.bytes,
        }
    }
}

impl ConsumerStatus {
    /// Also notes in `tables`, which are by capture id, whether this consumer is due a snapshot of each.
    fn read(
        source: &mut dyn Purger,
        consumer: Consumer,
        tables: &mut BTreeMap<i64, MeasuredTable>,
        now: i64,
    ) -> Result<Self> {
        let Consumer { name, destination, holder, .. } = consumer;
        let subscriptions = Subscription::of(source, &name)?;
        let positions = Consumer::positions(source, &name, None)?;
        let mut total = Measure::default();
        let mut rejected = BTreeMap::new();
        for (id, subscription) in &subscriptions {
            let Some(table) = tables.get_mut(id) else { continue };
            let mut capture = table.health.capture.clone();
            let has_some = capture.trusted().any(|change_table| !subscription.acknowledged(change_table).is_empty());
            let pending = if has_some && table.backlog.oldest.is_some() {
                backlog(source, &table.health, Some(subscription))?
            } else {
                table.backlog
            };
            total = total + pending;
            subscription.adjust(&mut capture);
            *table.snapshot_due.get_or_insert(false) |= snapshot_due(&capture, positions.get(id));
            if !subscription.rejected.is_empty() {
                rejected.insert(capture.name().to_string(), subscription.rejected.clone());
            }
        }
        let lag = Lag::of(total, now);
        Ok(Self {
            straggling: lag.straggling(&name),
            runs: Run::load(source, &name)?,
            name,
            destination,
            path: holder.location,
            encoding: holder.encoding,
            tables: subscriptions.len(),
            lag,
            rejected,
        })
    }
}

fn snapshot_due(capture: &Capture, position: Option<&Position>) -> bool {
    let counters = (capture.resends, capture.sound_from);
    match position {
        Some(position) => {
            position.scan.is_some()
                || (position.resends, position.sound_from) != counters
                || position.filter != capture.settings.filter
        }
        None => !capture.settings.no_snapshot || counters != (0, 0),
    }
}

/// Measures the changes that `subscription` has not acknowledged, or without one, all the table's pending changes.
pub(super) fn backlog(
    source: &mut dyn ChangeLog,
    health: &CaptureHealth,
    subscription: Option<&Subscription>,
) -> Result<Measure> {
    let mut total = Measure::default();
    for change_table in health.readable_change_tables() {
        let acknowledged = subscription.map_or(Acknowledged::NOTHING, |own| own.acknowledged(change_table));
        total = total + source.measure(change_table, acknowledged)?;
    }
    Ok(total)
}

/// A note for each consumer, other than `own`, that has kept changes from being purged for a long time.
pub(crate) fn stragglers(source: &mut dyn Purger, own: &str) -> Result<Vec<String>> {
    let now = source.now()?;
    let mut notes = Vec::new();
    for Consumer { name, .. } in Consumer::load(source, None)?.into_iter().filter(|other| other.name != own) {
        let subscriptions = Subscription::of(source, &name)?;
        let captures = Capture::load(source, Some(&subscriptions.keys().copied().collect_vec()))?;
        let mut change_tables = Vec::new();
        for capture in &captures {
            let subscription = &subscriptions[&capture.id];
            change_tables
                .extend(capture.trusted().map(|change_table| (change_table, subscription.acknowledged(change_table))));
        }
        let mut total = Measure::default();
        for ((change_table, acknowledged), occupied) in change_tables.iter().zip(source.occupied(&change_tables)?) {
            if occupied {
                total = total + source.measure(change_table, acknowledged)?;
            }
        }
        notes.extend(Lag::of(total, now).straggling(&name));
    }
    Ok(notes)
}
