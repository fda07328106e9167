//! Delivers batches exactly once, and purges their changes.

pub(crate) mod committer;
pub(crate) mod digest;
pub(crate) mod pipeline;
