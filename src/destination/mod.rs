//! The destinations that batches are delivered to, and the trait that each implements.

mod bucket;
pub(crate) mod database;
mod directory;
mod findings;
#[cfg(feature = "kafka")]
mod kafka;
mod manifests;
mod marker;
mod origin;
mod owner;
mod pipe;
mod staging;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::fault::Rejected;
use crate::format::Encoding;
use crate::model::{Batch, TableName};

pub use bucket::Bucket;
pub use database::{CopyOptions, Database, Mode};
pub use directory::Directory;
pub(crate) use findings::{Findings, Writer};
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
#[doc(hidden)]
pub use marker::{FileStore, Marker};
pub use origin::Origin;
pub use pipe::{Exec, Stdout};

/// A place to deliver batches. Only [`place`](Self::place) and [`commit`](Self::commit) are required.
///
/// Batches arrive one at a time, with rising numbers. For each, the drain calls [`stage`](Self::stage) and
/// [`seal`](Self::seal), journals the receipt in the source, calls [`commit`](Self::commit), and purges. The
/// process may be killed between or during any of these. Delivery is then at least once, and a `(batch, seq)`
/// that comes twice is the same event. It is exactly once if [`open`](Self::open) says which batch came last.
pub trait Destination: Send {
    /// What kind of place the destination is, such as `a directory`. A consumer is tied to the place of its first
    /// drain.
    fn place(&self) -> String;

    /// Whether the consumer has delivered to this destination before, although [`place`](Self::place) now reads
    /// differently.
    fn recognises(&mut self, _origin: &Origin) -> Result<bool> {
        Ok(false)
    }

    /// Connects to the destination, and clears what the consumer's killed drains left there.
    ///
    /// A destination that commits a batch's number together with its events returns the last number, or zero if there
    /// is none. Such a destination is also given the parts that have no events.
    fn open(&mut self, _origin: &Origin) -> Result<Option<i64>> {
        Ok(None)
    }

    /// The tables that the destination needs to be sent again in full.
    fn wanted_again(&self) -> Vec<TableName> {
        Vec::new()
    }

    /// Does all that can be done without a reader seeing any of the batch, and replaces any batch that was staged but
    /// not committed. If this fails with [`Rejected`], the drain calls it again without the rejected table.
    fn stage(&mut self, _batch: &Batch) -> Result<()> {
        Ok(())
    }

    /// Whether the destination can [`extend`](Self::extend) a batch, which may then be larger than memory would allow.
    fn gathers(&self) -> bool {
        false
    }

    /// Adds a further piece to the staged batch. Returns false, having added nothing, if the piece cannot be added.
    fn extend(&mut self, _piece: &Batch) -> Result<bool> {
        Ok(false)
    }

    /// Ends the staging. `batch` is the last piece.
    fn seal(&mut self, _batch: &Batch) -> Result<Receipt> {
        Ok(Receipt::None)
    }

    /// Makes the batch visible and durable. The batch's changes are purged from the source once this returns.
    fn commit(&mut self, batch: &Batch, receipt: &Receipt) -> Result<()>;

    /// Called when every batch of a pass over the tables has been committed.
    #[doc(hidden)]
    fn end_pass(&mut self) -> Result<Remarks> {
        Ok(Remarks::default())
    }

    /// The destination's path, if it is a local directory.
    #[doc(hidden)]
    fn directory(&self) -> Option<&Path> {
        None
    }

    /// The destination's files, if it is a directory or a bucket.
    #[doc(hidden)]
    fn file_store(&mut self) -> Option<&mut dyn FileStore> {
        None
    }

    /// How the destination writes events, if there is a choice. The drain may change the encoding before it opens the
    /// destination.
    #[doc(hidden)]
    fn encoding(&mut self) -> Option<&mut Encoding> {
        None
    }

    /// Returns the source's tables that the destination cannot accept, because another source or consumer writes to
    /// their place.
    #[doc(hidden)]
    fn claim_tables(&mut self, _tables: &[TableName]) -> Result<Vec<Contested>> {
        Ok(Vec::new())
    }

    /// The least time between the passes of `drain --follow`, unless the user sets an interval.
    fn interval(&self) -> Duration {
        Duration::ZERO
    }
}

/// What a destination has to tell the user at the end of a pass.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Remarks {
    pub warnings: Vec<String>,
    /// The tables that the destination could not bring up to date.
    pub rejected: Vec<Rejected>,
}

/// A table whose place at the destination belongs to another source or consumer.
#[doc(hidden)]
pub struct Contested {
    pub table: TableName,
    /// The cause, and the remedy.
    pub reason: String,
    /// The place belongs to another consumer of the same source.
    pub by_consumer: bool,
}

/// What a later drain needs to finish an interrupted commit, even if that drain delivers to another directory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    #[default]
    None,
    #[doc(hidden)]
    Files(directory::Staged),
}

impl Receipt {
    /// Checks a receipt that was read from the journal, which any role that drains can write. Keeps only what is safe
    /// to act on.
    pub(crate) fn vetted(self, origin: &Origin, destination: &dyn Destination) -> Result<Self> {
        match self {
            Receipt::None => Ok(self),
            Receipt::Files(staged) => {
                Ok(staged.vetted(origin, destination.directory())?.map_or(Receipt::None, Receipt::Files))
            }
        }
    }

    /// Finishes an interrupted commit. Returns false if there is no proof that the batch arrived.
    pub(crate) fn finish(&self) -> Result<bool> {
        match self {
            Receipt::None => Ok(false),
            Receipt::Files(staged) => staged.publish(),
        }
    }

    /// Removes what was kept for [`Receipt::finish`].
    pub(crate) fn discard(&self) -> Result<()> {
        match self {
            Receipt::None => Ok(()),
            Receipt::Files(staged) => staged.discard(),
        }
    }
}
