//! Which consumers want which tables, and so when a change may be purged.
//!
//! Two consumers may settle the same rows at once, each thinking that the other lacks them. So whatever
//! changes a table's subscriptions or purges its changes first locks its row of `captures`, and then reads.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use super::consumer::named;
use super::{Capture, Field, StateTable, Write, among, from_json, read, to_json};
use crate::dialect::{Purger, StateStore};
use crate::model::{Acknowledged, ChangeRange, ChangeTable};

/// One consumer's claim on one table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subscription {
    pub consumer: String,
    pub capture: i64,
    /// Another consumer came first, so changes since `install` may be gone.
    pub later: bool,
    /// How often a resend was asked for this consumer alone.
    pub resends: i64,
    /// Why the destination refused the table the last time, if it did.
    pub rejected: String,
    /// By the stem of each change table.
    acknowledged: BTreeMap<String, Acknowledged>,
}

impl Subscription {
    /// Of one consumer, by capture.
    pub fn of(source: &mut dyn StateStore, consumer: &str) -> Result<BTreeMap<i64, Self>> {
        Ok(Self::load(source, named("consumer", consumer))?.into_iter().map(|own| (own.capture, own)).collect())
    }

    /// Of every consumer, to these captures or to all.
    pub fn to(source: &mut dyn StateStore, captures: Option<&[i64]>) -> Result<Vec<Self>> {
        Self::load(source, among("capture", captures))
    }

    fn load(source: &mut dyn StateStore, among: Option<(&'static str, Vec<Field>)>) -> Result<Vec<Self>> {
        let columns = ["consumer", "capture", "later", "resends", "rejected", "taken"];
        let subscription = |[consumer, capture, later, resends, rejected, acknowledged]: [String; 6]| {
            let (capture, resends, acknowledged) =
                (capture.parse()?, resends.parse()?, from_json(StateTable::Positions, &acknowledged)?);
            Ok(Self { consumer, capture, later: later == "1", resends, rejected, acknowledged })
        };
        read(source, StateTable::Positions, columns, among)?.into_iter().map(subscription).collect()
    }

    pub fn acknowledged(&self, change_table: &ChangeTable) -> &Acknowledged {
        self.acknowledged.get(&change_table.stem()).unwrap_or(Acknowledged::NOTHING)
    }

    /// Makes `capture` read as it does for this consumer.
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

    /// Records that `consumer` has the rows of `ranges`, and purges those that all have. Must run in a transaction.
    pub fn release(state_store: &mut dyn Purger, consumer: &str, ranges: &[ChangeRange]) -> Result<()> {
        let captures = lock(state_store, ranges.iter().map(|range| range.capture))?;
        if captures.is_empty() {
            return Ok(());
        }
        let before = Self::to(state_store, Some(&captures))?;
        let (mut after, mut spent) = (before.clone(), Vec::new());
        for range in ranges {
            let (mut own, mut others) = (None, Vec::new());
            for subscription in after.iter_mut().filter(|subscription| subscription.capture == range.capture) {
                let acknowledged = subscription.acknowledged.entry(range.change_table.clone()).or_default();
                if subscription.consumer == consumer { own = Some(acknowledged) } else { others.push(acknowledged) }
            }
            spent.extend(own.and_then(|own| own.share(range, &mut others)));
        }
        state_store.purge(&spent)?;
        after
            .iter_mut()
            .for_each(|subscription| subscription.acknowledged.retain(|_, acknowledged| !acknowledged.is_empty()));
        let changed = after.iter().zip(&before).filter(|(after, before)| after != before);
        state_store.write(&changed.map(|(after, _)| after.set([("taken", to_json(&after.acknowledged))])).collect_vec())
    }

    /// Ends it, and purges what stayed for its sake alone. Must run in a transaction.
    pub fn cancel(&self, state_store: &mut dyn Purger, capture: &Capture) -> Result<()> {
        lock(state_store, [self.capture].into_iter())?;
        state_store.write(&[Write::delete(StateTable::Positions, self.key())])?;
        let Some(other) = Self::to(state_store, Some(&[self.capture]))?.pop() else { return Ok(()) };
        let ranges = capture.trusted().flat_map(|held| other.acknowledged(held).ranges(self.capture, &held.stem()));
        state_store.write(&[other.set([("taken", "{}".into())])])?;
        Self::release(state_store, &other.consumer, &ranges.collect_vec())
    }

    /// Pending changes that were rejected are passed over, unless the destination `can_take` them now.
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

/// Returns the captures in the order of locking, which is the same for all.
fn lock(state_store: &mut dyn StateStore, captures: impl Iterator<Item = i64>) -> Result<Vec<i64>> {
    let captures = captures.sorted().dedup().collect_vec();
    let touch =
        |id: &i64| Write::update(StateTable::Captures, [("touched", fastrand::i64(..).into())], [("id", (*id).into())]);
    state_store.write(&captures.iter().map(touch).collect_vec())?;
    Ok(captures)
}
