//! How many rows to ask for at a time.

use crate::dialect::CHANGE_PAGE_BYTES;

/// Chooses how many rows to ask for, so that about [`CHANGE_PAGE_BYTES`] come back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FetchSize(pub usize);

impl FetchSize {
    pub const FIRST: FetchSize = FetchSize(1000);
    pub const MOST: usize = 32_000;

    pub fn after(self, rows: usize, bytes: usize) -> FetchSize {
        let fitting = CHANGE_PAGE_BYTES / 4 * 3 / (bytes / rows.max(1)).max(1);
        FetchSize(fitting.clamp(1, Self::MOST.min(self.0.max(rows) * 16)))
    }
}
