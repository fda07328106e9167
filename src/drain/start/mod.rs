//! What a drain does before its first pass: it takes the consumer over, and settles what a killed drain left.

pub(crate) mod encoding;
pub(crate) mod enrol;
pub(crate) mod recovery;
