//! One connection to the database that keeps a copy, and what has been learned through it.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};

use super::names::folded;
use super::options::CopyOptions;
use super::record::CopyRecord;
use super::registry::Registry;
use crate::destination::Origin;
use crate::dialect::{Address, ForeignKey, Target};
use crate::model::TableName;

/// Whether the copies, and their records, may be changed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Write,
    ReadOnly,
}

pub(crate) struct Session {
    pub db: Box<dyn Target>,
    pub registry: Registry,
    pub origin: Origin,
    /// The destination is the source's own database.
    pub is_source: bool,
    /// The destination's tables and views, by their folded names.
    pub present: HashMap<TableName, TableName>,
    /// The source's tables for which a write has failed, perhaps because the copy already had a row that was thought to
    /// be new. All of their rows now go through the stage.
    pub always_staged: BTreeSet<TableName>,
    /// The copies whose records the open transaction has changed.
    pub changed: Vec<CopyRecord>,
    /// The copies whose retired columns have been cleaned on this connection.
    pub reviewed: BTreeSet<TableName>,
    /// The destination's foreign keys, which are read when first needed.
    pub foreign_keys: Option<Vec<ForeignKey>>,
    /// Warnings to show the user at the end of the pass.
    pub warnings: Vec<String>,
}

impl Session {
    /// `place` is `address` as messages name it. [`Access::Write`] creates a SQLite file if there is none.
    pub fn connect(
        address: &Address,
        place: &str,
        options: &CopyOptions,
        origin: &Origin,
        access: Access,
    ) -> Result<Self> {
        let same_place = origin.identity.place == place;
        ensure!(
            !(same_place && address.has_one_writer()),
            "a SQLite file cannot keep a copy of itself; name another file"
        );
        let (mut db, source_id) = address.connect_as_target(access == Access::Write, options.timeout)?;
        let schema = db.start_copying()?;
        ensure!(
            schema.is_some() || options.schema.is_none(),
            "this engine has no schemas, so leave --schema out; name another database in the URL, or use --prefix"
        );
        let present = db.list()?.into_iter().map(|listed| (folded(&*db, &listed.name), listed.name)).collect();
        Ok(Self {
            db,
            registry: Registry::new(options.schema.clone().or(schema), origin.token.clone()),
            origin: origin.clone(),
            is_source: same_place || source_id.as_ref() == Some(&origin.source_id),
            present,
            always_staged: BTreeSet::new(),
            changed: Vec::new(),
            reviewed: BTreeSet::new(),
            foreign_keys: None,
            warnings: Vec::new(),
        })
    }
}
