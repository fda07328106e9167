//! The one consumer of one source that may write to a directory, a prefix of a bucket, or a copy.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::origin::Origin;
use crate::dialect::Identity;

/// The destination stores its owner. The source cannot, since a clone of the source would have the same record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    pub consumer: String,
    /// Empty if rowtap is not installed on the source.
    pub source_id: String,
    pub source: Identity,
    /// The source from which `--adopt` last took the destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    replaced: Option<Identity>,
}

impl Owner {
    pub fn of(origin: &Origin) -> Self {
        Self {
            consumer: origin.consumer.clone(),
            source_id: origin.source_id.clone(),
            source: origin.identity.clone(),
            replaced: None,
        }
    }

    /// Whether the owner is the consumer and the database of `origin`, even if rowtap has been reinstalled there.
    pub fn is(&self, origin: &Origin) -> bool {
        self.consumer == origin.consumer && self.source.continues_as(&origin.identity)
    }

    /// Whether the owner is the consumer of `origin`, in the same database or in a clone or backup of that database.
    pub fn shares_history_with(&self, origin: &Origin) -> bool {
        (&self.consumer, &self.source_id) == (&origin.consumer, &origin.source_id)
    }

    /// The owner after `origin` has written to `destination`, which is a name for messages. Fails if `origin` may not
    /// write there.
    pub fn successor(&self, origin: &Origin, destination: &str) -> Result<Self> {
        let same_source = self.source.continues_as(&origin.identity);
        let consumer = &self.consumer;
        let place = &self.source.place;
        if self.is(origin) || origin.adopt {
            let replaced = if same_source { self.replaced.clone() } else { Some(self.source.clone()) };
            return Ok(Self { replaced, ..Self::of(origin) });
        }
        let refusal = if same_source && origin.consumers.contains(consumer) {
            format!(
                "belongs to the consumer \"{consumer}\" of this source; drain with `--consumer {consumer}`, or give \
                 this consumer a destination of its own"
            )
        } else if same_source {
            format!(
                "belongs to the consumer \"{consumer}\", which this source no longer has; name another destination, or \
                 take this one over with --adopt"
            )
        } else if self.replaced.as_ref().is_some_and(|replaced| replaced.continues_as(&origin.identity)) {
            format!(
                "was adopted by {place}, and takes no more changes from this source; stop this job and run `rowtap \
                 drop-consumer {}`, or take it back with --adopt",
                origin.consumer
            )
        } else if self.source_id == origin.source_id {
            format!(
                "is written by {place}, and this source is a clone or a replica of that database; name another \
                 destination, or give --adopt once if this source has replaced it"
            )
        } else {
            format!(
                "is written by another source, {place}; name another destination, or take this one over with --adopt"
            )
        };
        bail!("nothing was delivered: {destination} {refusal}")
    }
}
