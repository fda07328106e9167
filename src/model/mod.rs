//! Tables, values, changes and batches. Nothing here does I/O.

mod batch;
mod filter;
mod log;
mod logical;
mod name;
mod packed_runs;
mod shape;
mod table;
pub(crate) mod taken;
mod value;

pub use batch::{Batch, Event, Op, Part, Stream};
#[doc(hidden)]
pub use filter::Filter;
#[doc(hidden)]
pub use log::{Committed, Cursor, Entry, Extent, Layout, Mark, RowVersion, Scalar, Zone};
pub use logical::Type;
pub use name::TableName;
#[doc(hidden)]
pub use shape::{ChangeTable, Shape};
pub use table::{Column, Kind};
#[doc(hidden)]
pub use table::{Facts, Hook, Storage, Table, UniqueKey};
#[doc(hidden)]
pub use taken::Taken;
pub use value::{Images, MAX_VALUE_BYTES, Span, Value, Values};
