//! rowtap's two tables in a destination. The table of positions has each consumer's last batch. The table of records
//! describes each copy, and the source that each consumer reads (its [`Owner`]).

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::names::folded;
use super::record::CopyRecord;
use crate::destination::Origin;
use crate::destination::owner::Owner;
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{COPY_STEM, Catalog, Connection, Target, TargetColumn, TargetSchema, Transact};
use crate::fault::Passing;
use crate::migration;
use crate::model::{TableName, Type};

/// The base name of the table that has a row for each consumer, with its last batch.
const POSITIONS: &str = "feeds";

/// The base name of the table of JSON records.
const RECORDS: &str = "tables";

/// Upgrades the format by one version, for one consumer. A migration must be safe to run again, because MySQL's DDL is
/// not transactional, and because consumers share the tables.
type Migration = fn(&Registry, &mut dyn Target) -> Result<()>;

/// Version 2 has the same tables. Its records have more fields, which an earlier release would drop.
const MIGRATIONS: &[Migration] = &[Registry::create_tables, |_, _| Ok(())];

/// Reads and writes rowtap's two tables on behalf of one consumer.
pub(crate) struct Registry {
    /// The schema of rowtap's two tables, and of the copies that have no schema of their own.
    pub schema: Option<String>,
    /// Identifies the consumer and its source. The tables store it in the column `consumer_token`.
    pub consumer_token: String,
    /// The last batch that was committed.
    pub batch: i64,
    /// A random number that marks this connection in the consumer's row. Once a newer connection has written its own
    /// number there, a connection that was given up for lost can commit nothing.
    holder: i64,
    /// The records of every consumer's copies, by folded table name.
    pub copies: BTreeMap<TableName, CopyRecord>,
    /// The owner of each consumer token. A token that rowtap 0.1 wrote has no owner until its next drain.
    pub owners: BTreeMap<String, Owner>,
}

/// The id of an owner's record is this prefix and the consumer's token. Owners share a table with the copies' records,
/// so that a role which was granted rowtap's two tables needs no further grant.
const OWNER_ID: &str = "of_";

/// Nests the owner's fields under a name of their own, because rowtap 0.1 reads every record as a copy's.
#[derive(Serialize, Deserialize)]
struct OwnerRecord {
    owner: Owner,
}

row! {
    struct VersionRow {
        consumer_token: String,
        version: i64,
    }
}

row! {
    struct BatchRow {
        batch: i64,
    }
}

row! {
    struct RecordRow {
        id: String,
        json: String,
    }
}

/// The key of a copy's row in the table of records, as a literal.
fn record_id(db: &dyn TargetSchema, copy: &CopyRecord) -> Sql {
    db.literal(&format!("{:016x}", xxh3_64(folded(db, &copy.table).to_string().as_bytes())))
}

impl Registry {
    pub fn new(schema: Option<String>, consumer_token: String) -> Self {
        Self {
            schema,
            consumer_token,
            batch: 0,
            holder: fastrand::i64(0..),
            copies: BTreeMap::new(),
            owners: BTreeMap::new(),
        }
    }

    fn name(&self, base_name: &str) -> TableName {
        TableName { schema: self.schema.clone(), name: format!("_rowtap_{COPY_STEM}{base_name}") }
    }

    fn exists(&self, db: &mut dyn Catalog, base_name: &str) -> Result<bool> {
        Ok(!db.describe(&[self.name(base_name)])?.is_empty())
    }

    fn positions(&self, db: &dyn Connection) -> Sql {
        db.qualified(&self.name(POSITIONS))
    }

    /// The condition that picks this consumer's row in the table of positions.
    fn own_row(&self, db: &dyn Connection) -> Sql {
        sql!("feed = {}", db.literal(&self.consumer_token))
    }

    /// The copies that this consumer writes.
    pub fn own(&self) -> impl Iterator<Item = &CopyRecord> {
        self.copies.values().filter(|copy| copy.consumer_token == self.consumer_token)
    }

    /// Whether this consumer has committed a batch here.
    pub fn has_batches(&self, db: &mut dyn Target) -> Result<bool> {
        let positions = self.positions(db);
        let own = self.own_row(db);
        Ok(self.exists(db, POSITIONS)?
            && !db.query(&sql!("SELECT 1 FROM {positions} WHERE {own} AND batch > 0"))?.is_empty())
    }

    /// A source on which rowtap is not installed has no id. This finds the token under which such a source has written
    /// here before, and uses that token from now on.
    pub fn recognise(&mut self, db: &mut dyn Target, origin: &Origin) -> Result<()> {
        if origin.source_id.is_empty() && self.exists(db, RECORDS)? {
            self.read_copies(db, None)?;
            let recorded = self.owners.iter().find(|(_, owner)| owner.source_id.is_empty() && owner.is(origin));
            let by_host_name = Some(origin.token_by_host_name()).filter(|token| {
                !self.owners.contains_key(token) && self.copies.values().any(|copy| copy.consumer_token == *token)
            });
            self.consumer_token = recorded
                .map(|(consumer_token, _)| consumer_token.clone())
                .or(by_host_name)
                .unwrap_or(origin.token.clone());
        }
        Ok(())
    }

    /// Creates the two tables and this consumer's row, or migrates them, if need be.
    pub fn load(&mut self, db: &mut dyn Target) -> Result<()> {
        self.migrate(db, MIGRATIONS)
    }

    fn migrate(&self, db: &mut dyn Target, migrations: &[Migration]) -> Result<()> {
        let positions = self.positions(db);
        let own = self.own_row(db);
        let mut stored = 0;
        if self.exists(db, POSITIONS)? {
            for row in VersionRow::all(db.query(&sql!("SELECT feed, version FROM {positions}"))?)? {
                ensure!(row.version <= migrations.len() as i64, "a newer rowtap keeps copies here; upgrade rowtap");
                if row.consumer_token == self.consumer_token {
                    stored = row.version;
                }
            }
        }
        for (version, migration) in migration::due(migrations, stored) {
            migration(self, db)?;
            db.execute(&match version {
                1 => sql!("INSERT INTO {positions} VALUES ({}, 1, 0, 0)", db.literal(&self.consumer_token)),
                _ => sql!("UPDATE {positions} SET version = {version} WHERE {own}"),
            })?;
        }
        Ok(())
    }

    fn create_tables(&self, db: &mut dyn Target) -> Result<()> {
        let key = |name| TargetColumn { key: Some(10), ..TargetColumn::new(name, Type::Text) };
        let number = |name| TargetColumn::new(name, Type::Integer);
        let tables = [
            (RECORDS, vec![key("id"), TargetColumn::new("record", Type::Text)]),
            (POSITIONS, vec![key("feed"), number("version"), number("batch"), number("holder")]),
        ];
        for (base_name, target_columns) in tables {
            if !self.exists(db, base_name)? {
                let schema = self.schema.iter().try_for_each(|schema| db.create_schema(schema));
                let created =
                    schema.and_then(|()| db.execute(&db.create_table(&self.name(base_name), &target_columns)));
                // Another drain may have been quicker.
                if !self.exists(db, base_name)? {
                    created?;
                }
            }
        }
        Ok(())
    }

    /// Reads all records, or only those of this consumer's copies of source tables that have the given name.
    pub fn read_copies(&mut self, db: &mut dyn TargetSchema, source_table: Option<&str>) -> Result<()> {
        let filter = match source_table {
            Some(name) => {
                let ids = self.own().filter(|copy| copy.source.name == name).map(|copy| record_id(db, copy));
                sql!("id IN ({})", Sql::list(ids.chain([sql!("NULL")])))
            }
            None => sql!("1 = 1"),
        };
        let records = self.name(RECORDS);
        let damaged = || format!("a row of table \"{records}\" is damaged; restore the table from a backup");
        let select = sql!("SELECT id, record FROM {} WHERE {filter}", db.qualified(&records));
        for RecordRow { id, json } in RecordRow::all(db.query(&select)?)? {
            if let Some(consumer_token) = id.strip_prefix(OWNER_ID) {
                let OwnerRecord { owner } = serde_json::from_str(&json).with_context(damaged)?;
                self.owners.insert(consumer_token.to_owned(), owner);
            } else {
                let copy: CopyRecord = serde_json::from_str(&json).with_context(damaged)?;
                self.copies.insert(folded(db, &copy.table), copy);
            }
        }
        Ok(())
    }

    /// Waits for a killed drain's last commit, and returns the last batch. `place` names the destination.
    pub fn take_over(&mut self, db: &mut dyn TargetSchema, origin: &Origin, place: &str) -> Result<i64> {
        let positions = self.positions(db);
        let own = self.own_row(db);
        db.transact(|db| {
            self.set_holder(db, &self.consumer_token).map_err(|error| match Passing::is_busy(&error) {
                true => {
                    error.context("another rowtap is writing or verifying this copy; try again when it has finished")
                }
                false => error,
            })?;
            self.batch = BatchRow::one(db.query(&sql!("SELECT batch FROM {positions} WHERE {own}"))?)?.batch;
            self.admit(db, origin, place)
        })?;
        Ok(self.batch)
    }

    /// Reads all records, and makes `origin` the owner of the consumer's token. A clone of the source has the same
    /// token, and is refused here. Must run in a transaction.
    pub fn admit(&mut self, db: &mut dyn TargetSchema, origin: &Origin, place: &str) -> Result<()> {
        self.read_copies(db, None)?;
        let stored = self.owners.get(&self.consumer_token);
        let owner = match stored.filter(|_| self.own().next().is_some()) {
            Some(stored) => stored.successor(origin, &format!("the copy in {place}"))?,
            None => Owner::of(origin),
        };
        if stored.is_some_and(|stored| !stored.is(origin)) {
            self.set_holder(db, &self.consumer_token)?;
        }
        if stored != Some(&owner) {
            let id = db.literal(&format!("{OWNER_ID}{}", self.consumer_token));
            self.write_record(db, &id, &OwnerRecord { owner })?;
        }
        Ok(())
    }

    /// Marks this connection as the token's holder. Any other drain that uses the token can then commit nothing.
    fn set_holder(&self, db: &mut dyn Connection, consumer_token: &str) -> Result<()> {
        let positions = self.positions(db);
        let consumer_token = db.literal(consumer_token);
        db.execute(&sql!("UPDATE {positions} SET holder = {} WHERE feed = {consumer_token}", self.holder)).map(drop)
    }

    /// Keeps drains out until the transaction ends.
    pub fn hold(&self, db: &mut dyn Connection) -> Result<()> {
        let positions = self.positions(db);
        let own = self.own_row(db);
        db.execute(&sql!("UPDATE {positions} SET batch = batch WHERE {own}")).map(drop)
    }

    /// Records `batch` as the last, or fails if another connection has taken over. Must run in the batch's transaction.
    pub fn advance(&self, db: &mut dyn Connection, batch: i64) -> Result<()> {
        let positions = self.positions(db);
        let own = self.own_row(db);
        let own = sql!("{own} AND holder = {}", self.holder);
        db.execute(&sql!("UPDATE {positions} SET batch = {batch} WHERE {own} AND batch = {}", self.batch))?;
        let moved = db.query(&sql!("SELECT 1 FROM {positions} WHERE {own} AND batch = {batch}"))?;
        ensure!(
            !moved.is_empty(),
            Passing::Busy("the copy was restored, or taken over, during the drain; drain again".into())
        );
        Ok(())
    }

    /// Stores the copy's record. Must run in a transaction.
    pub fn write(&self, db: &mut dyn TargetSchema, copy: &CopyRecord) -> Result<()> {
        let id = record_id(db, copy);
        self.write_record(db, &id, copy)
    }

    fn write_record(&self, db: &mut dyn Connection, id: &Sql, record: &impl Serialize) -> Result<()> {
        let records = db.qualified(&self.name(RECORDS));
        let record = db.literal(&serde_json::to_string(record)?);
        db.execute(&sql!("DELETE FROM {records} WHERE id = {id}"))?;
        db.execute(&sql!("INSERT INTO {records} VALUES ({id}, {record})")).map(drop)
    }

    pub fn save(&mut self, db: &mut dyn TargetSchema, copy: &CopyRecord) -> Result<()> {
        let name = folded(db, &copy.table);
        if self.copies.get(&name) != Some(copy) {
            let ousted = self.copies.get(&name).filter(|earlier| earlier.consumer_token != copy.consumer_token);
            db.transact(|db| {
                ousted.iter().try_for_each(|earlier| self.set_holder(db, &earlier.consumer_token))?;
                self.write(db, copy)
            })?;
            self.copies.insert(name, copy.clone());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::Address;

    #[test]
    fn each_migration_runs_once_and_one_that_failed_runs_again() {
        let folder = tempfile::tempdir().unwrap();
        let address = Address::parse(&format!("sqlite:{}/copy.db", folder.path().display())).unwrap();
        let db = &mut *address.connect_as_target(true, None).unwrap().0;
        let registry = Registry::new(None, "token".into());
        let with = |later: Migration| [MIGRATIONS, &[later]].concat();
        let count: Migration = |_, db| db.execute("UPDATE _rowtap_copy_feeds SET batch = batch + 1").map(drop);

        registry.migrate(db, MIGRATIONS).unwrap();
        registry.migrate(db, &with(|_, _| anyhow::bail!("killed"))).unwrap_err();
        registry.migrate(db, &with(count)).unwrap();
        registry.migrate(db, &with(count)).unwrap();
        let row = db.query("SELECT version, batch FROM _rowtap_copy_feeds").unwrap().concat();
        assert_eq!(row, [Some((MIGRATIONS.len() + 1).to_string()), Some("1".into())]);
        assert!(registry.migrate(db, MIGRATIONS).unwrap_err().to_string().contains("a newer rowtap"));
    }
}
