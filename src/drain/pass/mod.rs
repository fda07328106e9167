//! One pass over a consumer's tables, and the wait between passes.

pub(crate) mod rounds;
pub(crate) mod watch;
