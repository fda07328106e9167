//! How many rows to ask for at a time.

use crate::dialect::{CHANGE_PAGE_BYTES, CHUNK_BYTES};

/// A number of rows, which adapts to how large the last ones were.
#[derive(Clone, Copy, Debug)]
pub(super) struct FetchSize(pub usize);

impl FetchSize {
    pub const FIRST: Self = Self(1000);
    pub const MOST: usize = 32_000;

    /// For the next page of changes, if the last had that many `rows` and `bytes`. It grows at most 16 times.
    pub fn next_page(self, rows: usize, bytes: usize) -> Self {
        let bytes_a_row = (bytes / rows.max(1)).max(1);
        let fitting = CHANGE_PAGE_BYTES / 4 * 3 / bytes_a_row;
        Self(fitting.clamp(1, Self::MOST.min(self.0.max(rows) * 16)))
    }

    /// The same for the next chunk of a table, which may be larger.
    pub fn next_chunk(self, rows: usize, bytes: usize) -> Self {
        Self(self.next_page(rows, bytes).0 * (CHUNK_BYTES / CHANGE_PAGE_BYTES))
    }
}
