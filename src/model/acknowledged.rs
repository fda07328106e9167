//! The rows of a change table that one consumer has received, and that are kept for other consumers.

use serde::{Deserialize, Serialize};

use super::runs::Runs;

/// An engine uses only one of the two fields: `runs` if its cuts list positions, and `steps` if they are transaction
/// snapshots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Acknowledged {
    #[serde(skip_serializing_if = "Vec::is_empty", with = "super::packed_runs")]
    pub runs: Runs,
    /// Each step is a position and a transaction snapshot. The consumer has every row up to the position that is
    /// visible in the snapshot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<(u64, String)>,
}

impl Acknowledged {
    pub const NOTHING: &Acknowledged = &Acknowledged { runs: Vec::new(), steps: Vec::new() };

    pub fn is_empty(&self) -> bool {
        self == Self::NOTHING
    }

    /// A transaction snapshot, if there is one, such that the consumer has every row that is visible in it, at any
    /// position.
    pub fn whole(&self) -> Option<&str> {
        self.steps.iter().find(|(through, _)| *through == u64::MAX).map(|(_, snapshot)| &**snapshot)
    }
}
