//! Tables, values, changes and batches. Nothing here does I/O.

mod acknowledged;
mod batch;
mod captured_schema;
pub(crate) mod change;
mod change_range;
mod cursor;
mod log;
mod logical;
mod name;
mod packed_runs;
pub(crate) mod runs;
mod table;
mod value;
pub(crate) mod word;

#[doc(hidden)]
pub use acknowledged::Acknowledged;
pub use batch::{Batch, Event, Op, Part, Stream};
#[doc(hidden)]
pub use captured_schema::{CapturedSchema, ChangeTable};
#[doc(hidden)]
pub use change::{Change, ResendReason};
#[doc(hidden)]
pub use change_range::{ChangeRange, Committed};
#[doc(hidden)]
pub use cursor::{Cursor, Scalar};
#[doc(hidden)]
pub use log::{Entry, Layout, Mark, RowVersion};
pub use logical::Type;
pub use name::TableName;
#[doc(hidden)]
pub use table::{CatalogFingerprint, Storage, Table, TriggerSpec, UniqueKey};
pub use table::{Column, Kind};
pub use value::{Images, MAX_VALUE_BYTES, Span, Value, Values};
