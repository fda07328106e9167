//! Fetches changes and rows from the source, and hands them to `transform`.

pub(crate) mod change_reader;
mod fetch_size;
pub(crate) mod table_scan;
