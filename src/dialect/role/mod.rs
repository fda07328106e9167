//! What a connection to a database can do, one role to a trait. Every dialect implements them all, and each function
//! asks only for the roles that it uses.

pub(super) mod catalog;
pub(super) mod change_log;
pub(super) mod connection;
pub(super) mod state_store;
pub(super) mod table_scanner;
pub(super) mod target;
pub(super) mod trigger_ddl;
pub(super) mod trigger_health;

use self::catalog::Catalog;
use self::change_log::ChangeLog;
use self::state_store::StateStore;
use self::target::{SqlTarget, TargetSchema};
use self::trigger_ddl::TriggerDdl;
use self::trigger_health::{TriggerCatalog, TriggerReview};

/// Purges changes in the same transaction that records their delivery.
pub trait Purger: StateStore + ChangeLog {}

impl<T: StateStore + ChangeLog> Purger for T {}

/// Compares what is installed with the tables as they are now.
pub trait Inspector: Catalog + StateStore + TriggerCatalog + TriggerReview {}

impl<T: Catalog + StateStore + TriggerCatalog + TriggerReview> Inspector for T {}

/// A database whose changes are drained. It cannot run DDL.
pub trait Source: Purger + Inspector {}

impl<T: Purger + Inspector> Source for T {}

/// A source as its DBA uses it.
pub trait Installer: Source + TriggerDdl {}

impl<T: Source + TriggerDdl> Installer for T {}

/// A database that keeps a copy.
pub trait Target: Catalog + TargetSchema + SqlTarget {}

impl<T: Catalog + TargetSchema + SqlTarget> Target for T {}
