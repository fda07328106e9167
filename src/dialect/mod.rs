//! All that rowtap knows about engines and their drivers.
//!
//! `role` has the traits, and each engine's folder implements them under the same file names: `catalog` describes
//! tables, `scan` reads their rows, `change_log` reads and purges changes, `ddl` and `triggers` write the SQL that
//! installs capture, `types` decodes values, and `apply` writes a copy. Their SQL is in `dialects/<engine>/`.

mod address;
mod driver;
mod identity;
mod late_changes;
mod lock_watcher;
mod mysql;
mod password;
mod postgres;
mod role;
pub(crate) mod row;
pub(crate) mod sql;
mod sqlite;
mod sqlserver;
mod transport;
mod types;
mod url;

pub use self::address::Address;
pub(crate) use self::identity::{Identity, digest};
pub use self::password::Password;
pub use self::role::catalog::{Catalog, ColumnTypes, Listed};
pub use self::role::change_log::{
    CHANGE_PAGE_BYTES, ChangeLog, ChangeOrder, ChangePage, Cut, CutAt, CutRows, Measure, ReadRequest,
};
pub use self::role::connection::{Connection, Fingerprint, Transact};
pub use self::role::state_store::{Among, COPY_STEM, Field, StateStore, StateTable, Write};
pub use self::role::table_scanner::{CHUNK_BYTES, Chunk, ScanRequest, TableScanner, WantsMore};
pub use self::role::target::{
    Filled, ForeignKey, Loaded, Retired, SourceColumn, SqlTarget, TargetColumn, TargetSchema, ValueOutOfRange, try_load,
};
pub use self::role::trigger_ddl::{Step, TriggerDdl, Work};
pub use self::role::trigger_health::{Grant, Logged, Trigger, TriggerCatalog, TriggerReview};
pub use self::role::{Inspector, Installer, Purger, Source, Target};
pub use self::row::TextRows;
pub use self::sqlite::run_on_sqlite;
