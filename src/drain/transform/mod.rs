//! Turns changes and rows into batches of events.

pub(crate) mod audit;
pub(crate) mod batch_builder;
pub(crate) mod checksum;
pub(crate) mod packing;
pub(crate) mod shared_keys;
pub(crate) mod sink;
pub(crate) mod snapshot;
