//! Reads changes and rows from the source.

pub(crate) mod change_reader;
pub(crate) mod fetch_size;
pub(crate) mod rows;
pub(crate) mod scan_progress;
pub(crate) mod table_state;
pub(crate) mod watch;
