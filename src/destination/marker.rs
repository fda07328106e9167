//! The file `.rowtap`, by which a directory or a prefix of a bucket remembers who writes there and how far it got.
//!
//! A source that is restored forgets the batches that it delivered since its backup. The delivered files cannot remind
//! it, since users move them away. So the marker gets each batch's number before any file of that batch appears, and a
//! number that the source has never journalled shows that it went back in time.
//!
//! A consumer may use a new directory each day. The source remembers the last one, and each marker names the next. A
//! restored source follows those names from the directory that it remembers to the newest batch.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::owner::Owner;
use super::{Origin, manifests};
use crate::fault::{Passing, crash_point};
use crate::format::Encoding;

pub(super) const MARKER: &str = ".rowtap";
const VERSION: u32 = 1;
const LARGEST_BYTES: u64 = 64 << 10;

/// Years of daily directories.
const LONGEST_CHAIN: usize = 2000;

/// A directory or a prefix of a bucket. A location names one of the same kind.
pub trait FileStore {
    /// Its own absolute path or URL.
    fn location(&self) -> String;

    /// The first `bytes` of a file, or `None` if there is no such file.
    fn read(&self, location: &str, path: &str, bytes: u64) -> Result<Option<Vec<u8>>>;

    /// The names of the files in one of its own folders.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Replaces the marker whole, and durably.
    fn write_marker(&self, location: &str, text: &[u8]) -> Result<()>;

    /// Has it write `marker` ahead of each batch, with that batch's number.
    fn mark_batches(&mut self, marker: Marker);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marker {
    version: u32,
    owner: Owner,
    /// The newest batch of which a file may have appeared, here or in the consumer's earlier locations.
    batch: i64,
    /// How the files here are written, once there are any.
    encoding: Option<Encoding>,
    /// The location to which the consumer went from here.
    next: Option<String>,
}

impl Marker {
    pub(super) fn load(store: &dyn FileStore, location: &str) -> Result<Option<Self>> {
        let Some(text) = store.read(location, MARKER, LARGEST_BYTES)? else { return Ok(None) };
        let marker: Self = serde_json::from_slice(&text).with_context(|| {
            format!("{location}/{MARKER} is damaged; remove it, and run `rowtap resend` if the source was restored")
        })?;
        ensure!(marker.version <= VERSION, "a newer rowtap writes to {location}; upgrade");
        Ok(Some(marker))
    }

    pub(super) fn text(&self) -> Vec<u8> {
        let mut text = serde_json::to_vec_pretty(self).expect("a marker has only text and numbers");
        text.push(b'\n');
        text
    }

    pub(super) fn for_batch(&self, batch: i64, encoding: Encoding) -> Self {
        Self { batch, encoding: Some(encoding), ..self.clone() }
    }

    /// Whether no one has taken the store over since its marker was this one's.
    pub(super) fn still_owns(&self, store: &dyn FileStore) -> Result<bool> {
        Ok(Self::load(store, &store.location())?.is_none_or(|current| current.owner == self.owner))
    }
}

/// What a drain finds in a store that it may write to, before it has changed anything there.
pub(crate) struct Findings {
    stored: Option<Marker>,
    owner: Owner,
    /// The location that the source remembers, if the consumer has now left that for this one.
    left: Option<String>,
    /// The newest batch that is known here, or in the consumer's other locations.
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
    /// This consumer in another database with the same past, up to that batch.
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
                    "nothing was delivered: {location} has batches that the new consumer {} did not write; name the \
                     consumer that did with --consumer, or another destination, or take this one over with --adopt",
                    origin.consumer
                );
                let (newest, writer) = (batches.last().copied(), if unknown { Writer::Other } else { Writer::Same });
                (Owner::of(origin), newest.unwrap_or(0), manifests::encoding(store, &batches)?, writer)
            }
        };

        let mut ahead: Vec<_> = stored.iter().flat_map(|marker| &marker.next).chain(last).cloned().collect();
        let (mut seen, mut left) = (BTreeSet::from([location]), None);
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

    /// How the marker says that the files here are written. A manifest proves less, as 0.1 let formats be mixed.
    pub fn marked_encoding(&self) -> Option<Encoding> {
        self.stored.as_ref()?.encoding
    }

    /// Makes the store the consumer's, which has `delivered` that batch. The source must have recorded any resend
    /// first, as this erases the evidence for it. Returns false if the marker cannot be read back.
    pub fn claim(self, store: &mut dyn FileStore, delivered: i64) -> Result<bool> {
        let (location, Self { stored, owner, left, encoding, .. }) = (store.location(), self);
        let batch = delivered.max(stored.as_ref().map_or(0, |stored| stored.batch));
        let (mut marker, mut readable) = (Marker { version: VERSION, owner, batch, encoding, next: None }, true);
        if stored.as_ref() != Some(&marker) {
            let current = Marker::load(store, &location)?;
            ensure!(
                current.as_ref().is_none_or(|current| stored.is_some_and(|stored| stored.owner == current.owner)),
                Passing::Busy(format!("another drain has just begun to write to {location}; drain again"))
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
