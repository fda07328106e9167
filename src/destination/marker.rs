//! The marker: a file named `.rowtap` that records which consumer writes to a directory or to a prefix of a bucket, and
//! the newest batch written there.
//!
//! A source that is restored forgets the batches that it delivered since its backup. The delivered files cannot reveal
//! that, since users move them away. So the marker gets each batch's number before any file of that batch appears, and
//! a number that the source has never journalled shows that the source went back in time.
//!
//! A consumer may use a new directory each day. The source remembers the last directory, and each marker names the next
//! directory. After a restore, a drain follows those names from the directory that the source remembers to the newest
//! batch.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::owner::Owner;
use crate::format::Encoding;

pub(super) const MARKER: &str = ".rowtap";
pub(super) const VERSION: u32 = 1;
const LARGEST_BYTES: u64 = 64 << 10;

/// A directory or a prefix of a bucket. A `location` is the path or URL of this store, or of another store of the same
/// kind.
pub trait FileStore {
    /// The store's own absolute path or URL.
    fn location(&self) -> String;

    /// The first `bytes` of a file, or `None` if there is no such file.
    fn read(&self, location: &str, path: &str, bytes: u64) -> Result<Option<Vec<u8>>>;

    /// The names of the files in a folder of this store.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Replaces the marker atomically and durably.
    fn write_marker(&self, location: &str, text: &[u8]) -> Result<()>;

    /// Makes the store write `marker` ahead of each batch, with that batch's number.
    fn mark_batches(&mut self, marker: Marker);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marker {
    pub(super) version: u32,
    pub(super) owner: Owner,
    /// The newest batch of which a file may have appeared, here or in the consumer's earlier locations.
    pub(super) batch: i64,
    /// How the files here are written, once there are any.
    pub(super) encoding: Option<Encoding>,
    /// The location to which the consumer went from here.
    pub(super) next: Option<String>,
}

impl Marker {
    pub(super) fn load(store: &dyn FileStore, location: &str) -> Result<Option<Self>> {
        let Some(text) = store.read(location, MARKER, LARGEST_BYTES)? else { return Ok(None) };
        let marker: Self = serde_json::from_slice(&text).with_context(|| {
            format!("\"{location}/{MARKER}\" is damaged; remove it, and run `rowtap resend` if the source was restored")
        })?;
        ensure!(marker.version <= VERSION, "a newer rowtap writes to \"{location}\"; upgrade rowtap");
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

    /// Whether the store's marker still names the same owner as this marker.
    pub(super) fn still_owns(&self, store: &dyn FileStore) -> Result<bool> {
        Ok(Self::load(store, &store.location())?.is_none_or(|current| current.owner == self.owner))
    }
}
