//! Registers a consumer, and subscribes it to its tables.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use crate::bookkeeping::{Capture, Consumer, Holder, Subscription};
use crate::capture;
use crate::destination::{Destination, Findings, Origin};
use crate::dialect::{Source, Transact};
use crate::drain::commit::committer::BatchCommitter;
use crate::drain::pass::rounds::Scope;
use crate::drain::start::encoding;
use crate::drain::{Options, Progress};
use crate::fault::crash_point;

/// Fails unless `destination` is the one that the consumer already delivers to.
pub(crate) fn ensure_own_destination(
    consumer: &Consumer,
    destination: &mut dyn Destination,
    origin: &Origin,
) -> Result<()> {
    let Consumer { name, destination: own, .. } = consumer;
    ensure!(
        *own == destination.place() || destination.recognises(origin)?,
        "nothing was delivered: the consumer \"{name}\" delivers to {own}, and each consumer has one destination; \
         for a second destination add --consumer NAME, or start over with `rowtap drop-consumer {name}`"
    );
    Ok(())
}

/// What a destination says, when it is opened, of the last batch that it has.
#[derive(Clone, Copy)]
pub(crate) enum LastBatch {
    /// It does not keep batch numbers.
    Unknown,
    /// It commits each number with its batch. Zero if it has had none.
    Committed(i64),
}

impl LastBatch {
    pub fn open(destination: &mut dyn Destination, origin: &Origin) -> Result<Self> {
        Ok(destination.open(origin)?.map_or(Self::Unknown, Self::Committed))
    }
}

/// What a drain has learned about its destination while it registered the consumer. Recovery starts from this.
pub(crate) struct Enrolment {
    pub origin: Origin,
    /// `None` if the destination has yet to be opened.
    pub opened: Option<LastBatch>,
    /// What was found in the destination, if it is a directory or a bucket.
    pub findings: Option<Findings>,
}

/// Records this drain as the consumer's holder.
///
/// A new consumer is stored only after its destination has opened, so that a mistyped one holds back no changes.
pub(crate) fn consumer(
    state_store: &mut dyn Source,
    destination: &mut dyn Destination,
    origin: Origin,
    options: &Options,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<(Consumer, Enrolment)> {
    let (name, all) = (&options.consumer, Consumer::load(state_store, None)?);
    let stored = all.iter().find(|consumer| consumer.name == *name);
    let consumers = all.iter().map(|consumer| consumer.name.clone()).collect();
    let origin = Origin { first: stored.is_none(), consumers, adopt: options.adopt, ..origin };
    let mut captures = Vec::new();
    if !options.tables.is_empty() {
        let installed = Capture::load(state_store, None)?;
        captures = capture::installed(state_store, installed, &options.tables)?;
    } else if origin.first {
        captures = Capture::load(state_store, None)?;
    }
    if let Some(stored) = stored {
        ensure_own_destination(stored, destination, &origin)?;
    }

    let Holder { encoding: remembered, location, .. } = stored.map(|stored| stored.holder.clone()).unwrap_or_default();
    let mut findings =
        destination.file_store().map(|store| Findings::of(store, &origin, location.as_ref())).transpose()?;
    let encoding = encoding::settle_encoding(destination, findings.as_mut(), remembered, options)?;
    let opened = origin.first.then(|| LastBatch::open(destination, &origin)).transpose()?;
    if origin.first {
        // A user who forgot --consumer would otherwise get a second consumer, which takes tables from the first.
        let tables = captures.iter().map(|capture| capture.name().clone()).collect_vec();
        if let Some(contested) = destination.claim_tables(&tables)?.iter().find(|table| table.by_consumer) {
            bail!("nothing was delivered: {}", contested.reason);
        }
    }

    // A consumer that began with --table takes only the tables that it has named. `None` means every table.
    let wanted = match stored {
        Some(stored) => stored.wanted.clone(),
        None if options.tables.is_empty() => None,
        None => Some(Vec::new()),
    };
    let wanted = wanted.map(|wanted| wanted.iter().chain(&options.tables).unique().cloned().collect());
    let holder = Holder { mark: format!("{:016x}", fastrand::u64(..)), encoding, location };
    let consumer =
        Consumer { name: name.clone(), destination: destination.place(), wanted, holder, ..Consumer::default() };
    // This waits for the last commit of a killed drain, so the counters are read after it.
    state_store.transact(|state_store| state_store.write(&[consumer.enrol(origin.first)]))?;
    crash_point("enrolled");
    if origin.first {
        progress(Progress::Note(format!(
            "the new consumer \"{name}\" delivers to {}; changes stay in the source until it has drained them",
            consumer.destination
        )));
    } else if let Some((before, now)) = remembered.zip(encoding).filter(|(before, now)| before != now) {
        progress(Progress::Note(format!("the consumer \"{name}\" now writes {now}, not {before}")));
    }
    Ok((Consumer::require(state_store, name)?, Enrolment { origin, opened, findings }))
}

/// Returns the captures to drain, and tells the committer which of them another source or consumer writes at the
/// destination.
pub(crate) fn tables(
    committer: &mut BatchCommitter<'_>,
    options: &Options,
    progress: Option<&mut dyn FnMut(Progress<'_>)>,
) -> Result<Vec<i64>> {
    let BatchCommitter { state_store, consumer, destination, contested, .. } = committer;
    let (subscribed, captures) = (Subscription::of(*state_store, &consumer.name)?, Capture::names(*state_store)?);
    let ids: Vec<_> = match &consumer.wanted {
        _ if !options.tables.is_empty() => capture::matching(*state_store, &captures, &options.tables)?,
        Some(wanted) => capture::matching(*state_store, &captures, wanted)?
            .into_iter()
            .chain(subscribed.keys().copied())
            .unique()
            .collect(),
        None => captures.keys().copied().collect(),
    };
    let new = ids.iter().copied().filter(|id| !subscribed.contains_key(id)).collect_vec();
    if !new.is_empty() {
        consumer.transact(*state_store, |state_store| Subscription::add(state_store, &consumer.name, &new))?;
    }
    let names: BTreeMap<_, _> = ids.iter().filter_map(|id| Some((captures.get(id)?.clone(), *id))).collect();
    let refused = destination.claim_tables(&names.keys().cloned().collect_vec())?;
    *contested = refused.into_iter().filter_map(|table| Some((*names.get(&table.table)?, table))).collect();
    let unrecorded =
        contested.iter().filter(|(id, table)| subscribed.get(id).is_none_or(|own| own.rejected != table.reason));
    let rejections =
        unrecorded.map(|(id, table)| Subscription::reject(&consumer.name, *id, &table.reason)).collect_vec();
    if !rejections.is_empty() {
        consumer.commit(*state_store, &rejections)?;
    }
    let left = subscribed.keys().filter(|id| !ids.contains(id)).filter_map(|id| captures.get(id)).collect_vec();
    if let (Some(progress), [first, others @ ..]) = (progress, &left[..]) {
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        progress(Progress::Note(format!(
            "--table leaves out {first}{others}, whose changes stay in the source for the consumer \"{0}\"; if it no longer \
             needs them, run `rowtap drop-consumer {0} --table TABLE`",
            consumer.name
        )));
    }
    Ok(ids)
}

/// Requests a resend of each table that the destination needs in full. Returns whether there is such a table.
pub(crate) fn request_wanted_resends(committer: &mut BatchCommitter<'_>, scope: &mut Scope) -> Result<bool> {
    let BatchCommitter { state_store, consumer, destination, rejected, .. } = committer;
    let wanted = destination.wanted_again();
    if wanted.is_empty() {
        return Ok(false);
    }
    let names = Capture::names(*state_store)?;
    let mut writes = Vec::new();
    for (id, subscription) in Subscription::of(*state_store, &consumer.name)? {
        let is_wanted = names.get(&id).is_some_and(|name| wanted.contains(name));
        if is_wanted && scope.captures.contains(&id) && !rejected.contains(id) {
            scope.resend_reasons.insert(id, "its copy is gone, was adopted, or cannot follow a change to its columns");
            writes.push(subscription.request_resend(true));
        }
    }
    if !writes.is_empty() {
        consumer.commit(*state_store, &writes)?;
    }
    Ok(!writes.is_empty())
}
