use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use itertools::Itertools;
use serde::Serialize;

use super::{CaptureHealth, outdated};
use crate::bookkeeping::{Capture, Consumer, Format, Position, Run, Subscription};
use crate::dialect::{Measure, Source};
use crate::format::Encoding;
use crate::model::{Acknowledged, TableName};

/// A consumer that lacks a change this old is named.
const LONG_SECONDS: i64 = 24 * 3600;

#[derive(Debug, Serialize)]
pub struct Status {
    pub tables: Vec<TableStatus>,
    pub consumers: Vec<ConsumerStatus>,
    /// Faults of an earlier release's triggers, which `install` mends.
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
    /// The directory, or the prefix in a bucket, to which it last delivered.
    pub path: Option<String>,
    /// The format and compression of its files or messages.
    #[serde(flatten)]
    pub encoding: Option<Encoding>,
    pub tables: usize,
    #[serde(flatten)]
    pub lag: Lag,
    /// The tables that its destination refuses, each with the cause and the remedy.
    pub rejected: BTreeMap<String, String>,
    /// Says so if it has long held the backlog.
    pub straggling: Option<String>,
    /// The newest first.
    pub runs: Vec<Run>,
}

/// Changes that are pending.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Lag {
    pub pending: u64,
    /// There are too many to count quickly.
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
        let since = self.oldest.filter(|_| self.age_seconds >= Some(LONG_SECONDS))?.format("%F %R UTC");
        Some(format!(
            "the consumer {consumer} has held the backlog since {since}; drain it, or run `rowtap drop-consumer {consumer}`"
        ))
    }
}

impl Status {
    /// Changes nothing, and takes no lock that a writer would wait for.
    pub fn read(source: &mut dyn Source) -> Result<Self> {
        let format = Format::require(source)?;
        let (captures, now) = (Capture::load(source, None)?, source.now()?);
        let warnings = outdated::warnings(source, &format, &captures);
        let mut healths = BTreeMap::new();
        for health in CaptureHealth::check(source, captures)? {
            healths.insert(health.capture.id, (backlog(source, &health, None)?, None, health));
        }
        let mut consumers = Vec::new();
        for Consumer { name, destination, holder, .. } in Consumer::load(source, None)? {
            let (subscriptions, positions) =
                (Subscription::of(source, &name)?, Consumer::positions(source, &name, None)?);
            let (mut total, mut rejected) = (Measure::default(), BTreeMap::new());
            for (id, own) in &subscriptions {
                let Some((whole, due, health)) = healths.get_mut(id) else { continue };
                let has_some = health.capture.trusted().any(|change_table| !own.acknowledged(change_table).is_empty());
                total = total
                    + if has_some && whole.oldest.is_some() { backlog(source, health, Some(own))? } else { *whole };
                let mut capture = health.capture.clone();
                own.adjust(&mut capture);
                *due = Some(due.unwrap_or(false) || snapshot_due(&capture, positions.get(id)));
                rejected.extend((!own.rejected.is_empty()).then(|| (capture.name().to_string(), own.rejected.clone())));
            }
            let (lag, runs, tables) = (Lag::of(total, now), Run::load(source, &name)?, subscriptions.len());
            consumers.push(ConsumerStatus {
                straggling: lag.straggling(&name),
                name,
                destination,
                path: holder.location,
                encoding: holder.encoding,
                tables,
                lag,
                rejected,
                runs,
            });
        }
        let table = |(backlog, due, health): (Measure, Option<bool>, CaptureHealth)| TableStatus {
            table: health.capture.name().clone(),
            attention: health.attention(),
            slow: health.is_slow(),
            snapshot_due: due.unwrap_or_else(|| snapshot_due(&health.capture, None)),
            key: health.wanted.as_ref().unwrap_or(&health.capture.current().captured_schema).key.clone(),
            excluded: health.settings.excluded,
            filter: health.settings.filter,
            lag: Lag::of(backlog, now),
            bytes: backlog.bytes,
        };
        Ok(Self {
            tables: healths.into_values().map(table).sorted_by(|a, b| a.table.cmp(&b.table)).collect(),
            consumers,
            warnings,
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

/// What `subscription` lacks, or all that is pending.
pub(super) fn backlog(
    source: &mut dyn Source,
    health: &CaptureHealth,
    subscription: Option<&Subscription>,
) -> Result<Measure> {
    let mut present = health.capture.trusted().filter(|change_table| !health.missing.contains(&change_table.id));
    present.try_fold(Measure::default(), |total, change_table| {
        Ok(total
            + source.measure(
                change_table,
                subscription.map_or(Acknowledged::NOTHING, |own| own.acknowledged(change_table)),
            )?)
    })
}

/// Names the other consumers that have long held the backlog.
pub(crate) fn stragglers(source: &mut dyn Source, own: &str) -> Result<Vec<String>> {
    let (now, mut notes) = (source.now()?, Vec::new());
    for Consumer { name, .. } in Consumer::load(source, None)?.into_iter().filter(|other| other.name != own) {
        let subscriptions = Subscription::of(source, &name)?;
        let captures = Capture::load(source, Some(&subscriptions.keys().copied().collect_vec()))?;
        let held = captures
            .iter()
            .flat_map(|capture| capture.trusted().map(|held| (held, subscriptions[&capture.id].acknowledged(held))))
            .collect_vec();
        let (occupied, mut total) = (source.occupied(&held)?, Measure::default());
        for ((change_table, acknowledged), _) in held.iter().zip(occupied).filter(|(_, occupied)| *occupied) {
            total = total + source.measure(change_table, acknowledged)?;
        }
        notes.extend(Lag::of(total, now).straggling(&name));
    }
    Ok(notes)
}
