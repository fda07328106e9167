//! Tells a destination which source and consumer its batches come from.

use anyhow::Result;

use crate::dialect::{Address, Connection, Identity, digest};

/// The source and the consumer whose batches a destination is about to receive.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// Identifies one consumer of one source. It stays the same when the source is restored from a backup.
    pub token: String,
    /// This is the consumer's first drain.
    pub first: bool,
    pub(crate) consumer: String,
    /// The names of all consumers that the source has.
    pub(crate) consumers: Vec<String>,
    /// Empty if rowtap is not installed on the source.
    pub(crate) source_id: String,
    pub(crate) identity: Identity,
    /// The consumer may take over a destination that another source or consumer writes to.
    pub(crate) adopt: bool,
    /// The schema that events name, on an engine whose tables have no schema.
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
        // A source on which rowtap is not installed has no id, and is identified by its address.
        let token = token(&if source_id.is_empty() { identity.address() } else { source_id.clone() }, consumer);
        Ok(Self {
            token,
            consumer: consumer.to_owned(),
            source_id,
            identity,
            implicit_schema: source.implicit_schema(),
            ..Self::default()
        })
    }

    /// The source's consumer that has this token.
    pub(crate) fn consumer_with(&self, wanted: &str) -> Option<&String> {
        self.consumers.iter().find(|name| token(&self.source_id, name) == wanted)
    }

    /// The token that rowtap 0.1 gave a source on which rowtap was not installed.
    pub(crate) fn token_by_host_name(&self) -> String {
        token(&format!("{} from {:?}", self.identity.place, gethostname::gethostname()), &self.consumer)
    }
}

fn token(source: &str, consumer: &str) -> String {
    digest(&format!("{source} {consumer}"))
}
