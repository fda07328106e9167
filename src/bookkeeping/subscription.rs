//! Which consumers want which tables, and so when a change may be purged.
//!
//! Two consumers may settle the same rows at once, each thinking that the other lacks them. So whatever
//! changes a table's subscriptions or purges its changes first locks its row of `captures`, and then reads.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use super::Capture;
use super::rows::{among, from_json, named, read, to_json};
use crate::dialect::{Among, Field, Purger, StateStore, StateTable, Write};
use crate::model::{Acknowledged, ChangeRange, ChangeTable};

/// One consumer's subscription to one table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscription {
    pub consumer: String,
    pub capture: i64,
    /// Another consumer subscribed first, so changes since `install` may have been purged already.
    pub later: bool,
    /// How many times a resend was requested for this consumer alone.
    pub resends: i64,
    /// Why the destination refused the table the last time, if it did.
    pub rejected: String,
    /// The changes that this consumer has and another still lacks, by the base name of each change table.
    acknowledged: BTreeMap<String, Acknowledged>,
}

impl Subscription {
    /// The subscriptions of one consumer, by capture id.
    pub fn of(source: &mut dyn StateStore, consumer: &str) -> Result<BTreeMap<i64, Self>> {
        Ok(Self::load(source, named("consumer", consumer))?.into_iter().map(|own| (own.capture, own)).collect())
    }

    /// Every consumer's subscriptions to `captures`, or to all captures.
    pub fn to(source: &mut dyn StateStore, captures: Option<&[i64]>) -> Result<Vec<Self>> {
        Self::load(source, among("capture", captures))
    }

    fn load(source: &mut dyn StateStore, among: Among) -> Result<Vec<Self>> {
        let columns = ["consumer", "capture", "later", "resends", "rejected", "taken"];
        let subscription = |[consumer, capture, later, resends, rejected, acknowledged]: [String; 6]| {
            Ok(Self {
                consumer,
                capture: capture.parse()?,
                later: later == "1",
                resends: resends.parse()?,
                rejected,
                acknowledged: from_json(StateTable::Positions, &acknowledged)?,
            })
        };
        read(source, StateTable::Positions, columns, among)?.into_iter().map(subscription).collect()
    }

    pub fn acknowledged(&self, change_table: &ChangeTable) -> &Acknowledged {
        self.acknowledged.get(&change_table.stem()).unwrap_or(Acknowledged::NOTHING)
    }

    /// Changes `capture` to how this consumer sees it: with its own resends, and with a snapshot if it subscribed
    /// later.
    pub fn adjust(&self, capture: &mut Capture) {
        capture.resends += self.resends;
        capture.settings.no_snapshot &= !self.later;
    }

    /// Must run in a transaction.
    pub fn add(state_store: &mut dyn StateStore, consumer: &str, captures: &[i64]) -> Result<()> {
        lock(state_store, captures.iter().copied())?;
        for [id, consumed] in read(state_store, StateTable::Captures, ["id", "consumed"], among("id", Some(captures)))?
        {
            let new = Self { consumer: consumer.to_owned(), capture: id.parse()?, ..Self::default() };
            let values = [("later", consumed.parse::<i64>()?.into()), ("taken", to_json(&new.acknowledged))];
            state_store.write(&[
                Write::insert(StateTable::Positions, [new.key(), values].concat()),
                Write::update(StateTable::Captures, [("consumed", 1.into())], [("id", new.capture.into())]),
            ])?;
        }
        Ok(())
    }

    /// Records that `consumer` has the rows of `ranges`, and purges the rows that every consumer now has. Must run in a
    /// transaction.
    pub fn release(state_store: &mut dyn Purger, consumer: &str, ranges: &[ChangeRange]) -> Result<()> {
        let captures = lock(state_store, ranges.iter().map(|range| range.capture))?;
        if captures.is_empty() {
            return Ok(());
        }
        let before = Self::to(state_store, Some(&captures))?;
        let mut after = before.clone();
        let mut purgeable = Vec::new();
        for range in ranges {
            let mut own = None;
            let mut others = Vec::new();
            for subscription in after.iter_mut().filter(|subscription| subscription.capture == range.capture) {
                let acknowledged = subscription.acknowledged.entry(range.change_table.clone()).or_default();
                if subscription.consumer == consumer { own = Some(acknowledged) } else { others.push(acknowledged) }
            }
            purgeable.extend(own.and_then(|own| own.share(range, &mut others)));
        }
        state_store.purge(&purgeable)?;
        for subscription in &mut after {
            subscription.acknowledged.retain(|_, acknowledged| !acknowledged.is_empty());
        }
        let changed = after.iter().zip(&before).filter(|(after, before)| after != before);
        state_store.write(&changed.map(|(after, _)| after.set([("taken", to_json(&after.acknowledged))])).collect_vec())
    }

    /// Ends the subscription, and purges the changes that were kept for it alone. Must run in a transaction.
    pub fn cancel(&self, state_store: &mut dyn Purger, capture: &Capture) -> Result<()> {
        lock(state_store, [self.capture].into_iter())?;
        state_store.write(&[Write::delete(StateTable::Positions, self.key())])?;
        let Some(other) = Self::to(state_store, Some(&[self.capture]))?.pop() else { return Ok(()) };
        let ranges = capture
            .trusted()
            .flat_map(|change_table| other.acknowledged(change_table).ranges(self.capture, &change_table.stem()));
        state_store.write(&[other.set([("taken", "{}".into())])])?;
        Self::release(state_store, &other.consumer, &ranges.collect_vec())
    }

    /// Asks for a new snapshot for this consumer alone. Pending changes that the destination rejected are skipped,
    /// unless it `can_take` them now.
    pub fn request_resend(&self, can_take: bool) -> Write {
        let rejected = can_take.then(|| ("rejected", "".into()));
        self.set([("resends", (self.resends + 1).into())].into_iter().chain(rejected).collect_vec())
    }

    pub fn reject(consumer: &str, capture: i64, reason: &str) -> Write {
        Self { consumer: consumer.to_owned(), capture, ..Self::default() }.set([("rejected", reason.into())])
    }

    fn set(&self, values: impl Into<Vec<(&'static str, Field)>>) -> Write {
        Write::update(StateTable::Positions, values, self.key())
    }

    fn key(&self) -> [(&'static str, Field); 2] {
        [("consumer", self.consumer.as_str().into()), ("capture", self.capture.into())]
    }
}

/// Locks the captures' rows in order of id, so that two drains cannot deadlock. Returns the ids in that order.
fn lock(state_store: &mut dyn StateStore, captures: impl Iterator<Item = i64>) -> Result<Vec<i64>> {
    let captures = captures.sorted().dedup().collect_vec();
    let touch =
        |id: &i64| Write::update(StateTable::Captures, [("touched", fastrand::i64(..).into())], [("id", (*id).into())]);
    state_store.write(&captures.iter().map(touch).collect_vec())?;
    Ok(captures)
}
