//! Where batches go.

mod bucket;
pub(crate) mod database;
mod directory;
#[cfg(feature = "kafka")]
mod kafka;
mod manifests;
mod marker;
mod owner;
mod pipe;
mod staging;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::dialect::{Address, Connection, Identity, digest};
use crate::fault::Rejected;
use crate::format::Encoding;
use crate::model::{Batch, TableName};

pub use bucket::Bucket;
#[doc(hidden)]
pub use database::Differences;
pub use database::{CopyOptions, Database, Mode};
pub use directory::Directory;
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
#[doc(hidden)]
pub use marker::{FileStore, Marker};
pub(crate) use marker::{Findings, Writer};
pub use pipe::{Exec, Stdout};

/// A place to deliver batches. Only [`place`](Self::place) and [`commit`](Self::commit) are required.
///
/// Batches arrive one at a time, with rising numbers. For each, the drain calls [`stage`](Self::stage) and
/// [`seal`](Self::seal), journals the receipt in the source, calls [`commit`](Self::commit), and purges. The
/// process may be killed between or during any of these. Delivery is then at least once, and a `(batch, seq)`
/// that comes twice is the same event. It is exactly once if [`open`](Self::open) says which batch came last.
pub trait Destination: Send {
    /// What kind of place it is, such as `a directory`. A consumer is tied to the place of its first drain.
    fn place(&self) -> String;

    /// Whether this is the consumer's own destination, though its place reads differently now.
    fn recognises(&mut self, _origin: &Origin) -> Result<bool> {
        Ok(false)
    }

    /// Reaches the destination, and clears what the consumer's killed drains left.
    ///
    /// One that commits a batch's number together with its events returns the last, or zero for none. It is then
    /// also given the parts that have no events.
    fn open(&mut self, _origin: &Origin) -> Result<Option<i64>> {
        Ok(None)
    }

    /// The tables that it needs sent whole again.
    fn wanted_again(&self) -> Vec<TableName> {
        Vec::new()
    }

    /// Does all that can be done without a reader seeing any of the batch, in place of any batch that was staged
    /// and not committed. [`Rejected`](crate::fault::Rejected) has it called again without that table.
    fn stage(&mut self, _batch: &Batch) -> Result<()> {
        Ok(())
    }

    /// It can [`extend`](Self::extend) a batch, which may then be larger than memory would allow.
    fn gathers(&self) -> bool {
        false
    }

    /// Adds a further piece to the staged batch. Returns false, having added none of it, if it cannot.
    fn extend(&mut self, _piece: &Batch) -> Result<bool> {
        Ok(false)
    }

    /// Ends the staging. `batch` is the last piece.
    fn seal(&mut self, _batch: &Batch) -> Result<Receipt> {
        Ok(Receipt::None)
    }

    /// Makes the batch visible and durable. Its changes are purged once this returns.
    fn commit(&mut self, batch: &Batch, receipt: &Receipt) -> Result<()>;

    /// Called when every batch of a pass over the tables has been committed.
    #[doc(hidden)]
    fn end_pass(&mut self) -> Result<Remarks> {
        Ok(Remarks::default())
    }

    /// The local directory that it writes to, if it is one.
    #[doc(hidden)]
    fn directory(&self) -> Option<&Path> {
        None
    }

    /// Its files, if it is a directory or a bucket.
    #[doc(hidden)]
    fn file_store(&mut self) -> Option<&mut dyn FileStore> {
        None
    }

    /// How it writes events, if it has a choice. The drain may change that before it opens the destination.
    #[doc(hidden)]
    fn encoding(&mut self) -> Option<&mut Encoding> {
        None
    }

    /// Says which of these tables of the source it cannot take, because another source or consumer writes them there.
    #[doc(hidden)]
    fn claim_tables(&mut self, _tables: &[TableName]) -> Result<Vec<Contested>> {
        Ok(Vec::new())
    }

    /// The least time between the passes of a drain that follows, unless its user says.
    fn interval(&self) -> Duration {
        Duration::ZERO
    }
}

/// What a destination has to tell the user at the end of a pass.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Remarks {
    pub warnings: Vec<String>,
    /// The tables that it could not bring up to date.
    pub rejected: Vec<Rejected>,
}

/// A table whose place at the destination belongs to another source or consumer.
#[doc(hidden)]
pub struct Contested {
    pub table: TableName,
    /// The cause, and the remedy.
    pub reason: String,
    /// The other is a consumer of the same source.
    pub by_consumer: bool,
}

/// Whose batches are to come.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// Stands for one consumer of one source, also once that has been restored from a backup.
    pub token: String,
    /// This is the consumer's first drain.
    pub first: bool,
    pub(crate) consumer: String,
    /// The names of all consumers that the source has.
    pub(crate) consumers: Vec<String>,
    /// Empty if rowtap is not installed on the source.
    pub(crate) source_id: String,
    pub(crate) identity: Identity,
    /// It may take over what another source or consumer feeds.
    pub(crate) adopt: bool,
    /// The schema that events name though tables have none.
    pub(crate) implicit_schema: Option<String>,
}

impl Origin {
    pub(crate) fn new(
        address: &Address,
        source: &mut dyn Connection,
        source_id: String,
        consumer: &str,
    ) -> Result<Self> {
        let identity = Identity::of(address, source)?;
        // A source on which rowtap is not installed has no id, and is known by its address.
        let token = token(&if source_id.is_empty() { identity.address() } else { source_id.clone() }, consumer);
        let (consumer, implicit_schema) = (consumer.to_owned(), source.implicit_schema());
        Ok(Self { token, consumer, source_id, identity, implicit_schema, ..Self::default() })
    }

    /// The source's consumer that has this token.
    pub(crate) fn consumer_with(&self, wanted: &str) -> Option<&String> {
        self.consumers.iter().find(|name| token(&self.source_id, name) == wanted)
    }

    /// The token that rowtap 0.1 gave a source on which it was not installed.
    pub(crate) fn token_by_host_name(&self) -> String {
        token(&format!("{} from {:?}", self.identity.place, gethostname::gethostname()), &self.consumer)
    }
}

fn token(source: &str, consumer: &str) -> String {
    digest(&format!("{source} {consumer}"))
}

/// What a later drain needs to settle a batch, even if it delivers to another directory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    #[default]
    None,
    #[doc(hidden)]
    Files(directory::Staged),
}

impl Receipt {
    /// Any role that drains can write the journal. This keeps of a receipt from there only what is safe to act on.
    pub(crate) fn vetted(self, origin: &Origin, destination: &dyn Destination) -> Result<Self> {
        match self {
            Receipt::None => Ok(self),
            Receipt::Files(staged) => {
                Ok(staged.vetted(origin, destination.directory())?.map_or(Receipt::None, Receipt::Files))
            }
        }
    }

    /// Finishes an interrupted commit. Returns false if it cannot tell that the batch arrived.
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
