//! Turns what was read into batches of events.

pub(crate) mod batch_builder;
pub(crate) mod checksum;
pub(crate) mod packing;
pub(crate) mod shared_keys;
