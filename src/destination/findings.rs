//! Checks who writes to a directory or a bucket before a drain does, and then claims it. `marker` explains why.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::manifests;
use super::marker::{FileStore, Marker, VERSION};
use super::origin::Origin;
use super::owner::Owner;
use crate::fault::{Passing, crash_point};
use crate::format::Encoding;

/// The most locations that a drain follows, which is enough for years of daily directories.
const LONGEST_CHAIN: usize = 2000;

/// What a drain finds in a store that it may write to, before it has changed anything there.
pub(crate) struct Findings {
    stored: Option<Marker>,
    owner: Owner,
    /// The location that the source remembers, if the consumer has now moved from there to this store.
    left: Option<String>,
    /// The newest batch that is recorded here, or in the consumer's other locations.
    pub newest: i64,
    /// How the files here are written, as far as that is known.
    pub encoding: Option<Encoding>,
    pub writer: Writer,
}

/// Who wrote the files that a store has had.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writer {
    /// This consumer of this database, or no one.
    Same,
    /// This consumer in a clone of this database. The number is the last batch that the clone wrote.
    Clone(i64),
    /// Another source, consumer or installation.
    Other,
}

impl Findings {
    /// Fails if another source or consumer writes to `store`. `last` is the location that the source remembers.
    pub fn of(store: &dyn FileStore, origin: &Origin, last: Option<&String>) -> Result<Self> {
        let location = store.location();
        let stored = Marker::load(store, &location)?;
        let (owner, mut newest, encoding, writer) = match &stored {
            Some(Marker { owner, batch, encoding, .. }) => {
                let writer = match owner.shares_history_with(origin) {
                    _ if *batch == 0 => Writer::Same,
                    true if owner.is(origin) => Writer::Same,
                    true => Writer::Clone(*batch),
                    false => Writer::Other,
                };
                (owner.successor(origin, &location)?, *batch, *encoding, writer)
            }
            // rowtap 0.1 wrote no marker.
            None => {
                let batches = manifests::batches(store)?;
                let unknown = origin.first && !batches.is_empty();
                ensure!(
                    !unknown || origin.adopt,
                    "nothing was delivered: \"{location}\" has batches that the new consumer \"{}\" did not write; \
                     name the consumer that wrote them with --consumer, name another destination, or take this one \
                     over with --adopt",
                    origin.consumer
                );
                let newest = batches.last().copied();
                let writer = if unknown { Writer::Other } else { Writer::Same };
                (Owner::of(origin), newest.unwrap_or(0), manifests::encoding(store, &batches)?, writer)
            }
        };

        let mut ahead: Vec<_> = stored.iter().flat_map(|marker| &marker.next).chain(last).cloned().collect();
        let mut seen = BTreeSet::from([location]);
        let mut left = None;
        while let Some(other) = ahead.pop().filter(|_| seen.len() < LONGEST_CHAIN) {
            if !seen.insert(other.clone()) {
                continue;
            }
            // An earlier location may have been removed, locked or given to another consumer since.
            let marker = match Marker::load(store, &other) {
                Ok(Some(marker)) if marker.owner.shares_history_with(origin) => marker,
                Err(error) if Passing::of(&error).is_some() => return Err(error),
                _ => continue,
            };
            newest = newest.max(marker.batch);
            ahead.extend(marker.next.clone());
            if Some(&other) == last && marker.owner.is(origin) {
                left = Some(other);
            }
        }
        Ok(Self { stored, owner, left, newest, encoding, writer })
    }

    /// The encoding that the marker records. A manifest proves less, as rowtap 0.1 let formats be mixed.
    pub fn marked_encoding(&self) -> Option<Encoding> {
        self.stored.as_ref()?.encoding
    }

    /// Makes the consumer the store's owner. `delivered` is the consumer's last batch. The source must have recorded
    /// any need for a resend first, as this erases the evidence for it. Returns false if the marker cannot be read
    /// back.
    pub fn claim(self, store: &mut dyn FileStore, delivered: i64) -> Result<bool> {
        let Self { stored, owner, left, encoding, .. } = self;
        let location = store.location();
        let batch = delivered.max(stored.as_ref().map_or(0, |stored| stored.batch));
        let mut marker = Marker { version: VERSION, owner, batch, encoding, next: None };
        let mut readable = true;
        if stored.as_ref() != Some(&marker) {
            let current = Marker::load(store, &location)?;
            ensure!(
                current.as_ref().is_none_or(|current| stored.is_some_and(|stored| stored.owner == current.owner)),
                Passing::Busy(format!("another drain has just begun to write to \"{location}\"; drain again"))
            );
            // A killed drain's batch may have been finished meanwhile.
            marker.encoding = marker.encoding.or(current.and_then(|current| current.encoding));
            store.write_marker(&location, &marker.text())?;
            readable = Marker::load(store, &location)?.is_some();
        }
        crash_point("marked");
        if let Some(earlier) = left
            && let Ok(Some(marker)) = Marker::load(store, &earlier)
        {
            // A location that has become read-only must not stop the drain.
            store.write_marker(&earlier, &Marker { next: Some(location), ..marker }.text()).ok();
            crash_point("linked");
        }
        store.mark_batches(marker);
        Ok(readable)
    }
}
