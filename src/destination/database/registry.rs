//! rowtap's two tables in a destination: the last batch of each feed, and records of each copy and of each feed's owner.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Mode;
use super::fitting::folded;
use crate::destination::Origin;
use crate::destination::owner::Owner;
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{COPY_STEM, Filled, Target, TargetColumn, Transact};
use crate::fault::Passing;
use crate::migration;
use crate::model::{TableName, Type};

/// Makes one version of the format from the one before, for one feed. It must be safe to run again, as MySQL's DDL
/// is not transactional, and as feeds share the tables.
type Migration = fn(&Registry, &mut dyn Target) -> Result<()>;

/// Version 2 has the same tables. Its records have more fields, which an earlier release would drop.
const MIGRATIONS: &[Migration] = &[Registry::create_tables, |_, _| Ok(())];

/// One table that rowtap writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Copy {
    /// The token of the consumer that feeds it.
    pub feed: String,
    /// The tokens of those from which `--adopt` has taken it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_feeds: Vec<String>,
    pub source: TableName,
    pub table: TableName,
    pub mode: Mode,
    /// Every column that the source has had.
    pub slots: Vec<TargetColumn>,
    pub key: Vec<String>,
    /// The columns that have a type which the user chose.
    pub stored: Vec<String>,
    /// Without a key: the columns that the hashes of its rows may cover.
    pub hashed: Vec<String>,
    /// If rowtap did not create it.
    pub adopted: Option<Filled>,
    /// It is wrong until it has been sent again.
    pub stale: bool,
    pub shadow: Option<Shadow>,
}

/// The table that a snapshot fills while readers see the rows from before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Shadow {
    /// If it differs from the copy's, the shadow takes the copy's place.
    pub key: Vec<String>,
    pub complete: bool,
    /// If the copy has foreign keys, its rows wait here until the end of the pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<super::linked::Waiting>,
}

impl Copy {
    fn id(&self, db: &dyn Target) -> Sql {
        db.literal(&format!("{:016x}", xxh3_64(folded(db, &self.table).to_string().as_bytes())))
    }

    pub fn shadow_name(&self) -> TableName {
        self.beside("shadow")
    }

    pub fn beside(&self, purpose: &str) -> TableName {
        let name = format!("_rowtap_{COPY_STEM}{purpose}_{:016x}", xxh3_64(self.table.name.as_bytes()));
        TableName { schema: self.table.schema.clone(), name }
    }
}

pub(super) struct Registry {
    /// Where its tables are, and where copies go that have no schema of their own.
    pub schema: Option<String>,
    pub feed: String,
    /// The last batch that was committed.
    pub batch: i64,
    /// Marks this connection. One that has been given up for lost can then commit nothing.
    holder: i64,
    /// Of every feed, by folded name.
    pub copies: BTreeMap<TableName, Copy>,
    /// By feed. One that rowtap 0.1 wrote has none until its next drain.
    pub owners: BTreeMap<String, Owner>,
}

/// An owner's record has this and its feed's token as its id. It shares the table of the copies' records, so that a
/// role which was granted rowtap's two tables needs no further grant.
const OWNER_ID: &str = "of_";

/// Keeps the owner's fields apart from those of a copy, as which rowtap 0.1 reads every record.
#[derive(Serialize, Deserialize)]
struct OwnerRecord {
    owner: Owner,
}

impl Registry {
    pub fn new(schema: Option<String>, feed: String) -> Self {
        Self { schema, feed, batch: 0, holder: fastrand::i64(0..), copies: BTreeMap::new(), owners: BTreeMap::new() }
    }

    fn name(&self, stem: &str) -> TableName {
        TableName { schema: self.schema.clone(), name: format!("_rowtap_{COPY_STEM}{stem}") }
    }

    fn exists(&self, db: &mut dyn Target, stem: &str) -> Result<bool> {
        Ok(!db.describe(&[self.name(stem)])?.is_empty())
    }

    /// The table of feeds, and the condition for this one's row.
    fn feeds(&self, db: &dyn Target) -> (Sql, Sql) {
        (db.qualified(&self.name("feeds")), sql!("feed = {}", db.literal(&self.feed)))
    }

    pub fn own(&self) -> impl Iterator<Item = &Copy> {
        self.copies.values().filter(|copy| copy.feed == self.feed)
    }

    pub fn has_feed(&self, db: &mut dyn Target) -> Result<bool> {
        let (feeds, own) = self.feeds(db);
        Ok(self.exists(db, "feeds")?
            && !db.query(&format!("SELECT 1 FROM {feeds} WHERE {own} AND batch > 0"))?.is_empty())
    }

    /// Takes the token under which a source with no rowtap installed, and so with no id, has written here before.
    pub fn recognise(&mut self, db: &mut dyn Target, origin: &Origin) -> Result<()> {
        if origin.source_id.is_empty() && self.exists(db, "tables")? {
            self.read_copies(db, None)?;
            let known = self.owners.iter().find(|(_, owner)| owner.source_id.is_empty() && owner.is(origin));
            let by_host_name = Some(origin.token_by_host_name()).filter(|token| {
                !self.owners.contains_key(token) && self.copies.values().any(|copy| copy.feed == *token)
            });
            self.feed = known.map(|(feed, _)| feed.clone()).or(by_host_name).unwrap_or(origin.token.clone());
        }
        Ok(())
    }

    /// Creates the tables and this feed's row, or brings them up to date, if need be.
    pub fn load(&mut self, db: &mut dyn Target) -> Result<()> {
        self.migrate(db, MIGRATIONS)
    }

    fn migrate(&self, db: &mut dyn Target, migrations: &[Migration]) -> Result<()> {
        let (feeds, own) = self.feeds(db);
        let mut stored = 0;
        if self.exists(db, "feeds")? {
            for row in db.query(&format!("SELECT feed, version FROM {feeds}"))? {
                let version = row[1].as_deref().unwrap_or_default().parse()?;
                ensure!(version <= migrations.len() as i64, "a newer rowtap keeps copies here; upgrade");
                if row[0].as_ref() == Some(&self.feed) {
                    stored = version;
                }
            }
        }
        for (version, migration) in migration::due(migrations, stored) {
            migration(self, db)?;
            db.execute(&match version {
                1 => format!("INSERT INTO {feeds} VALUES ({}, 1, 0, 0)", db.literal(&self.feed)),
                _ => format!("UPDATE {feeds} SET version = {version} WHERE {own}"),
            })?;
        }
        Ok(())
    }

    fn create_tables(&self, db: &mut dyn Target) -> Result<()> {
        let key = |name| TargetColumn { key: Some(10), ..TargetColumn::new(name, Type::Text) };
        let number = |name| TargetColumn::new(name, Type::Integer);
        let tables = [
            ("tables", vec![key("id"), TargetColumn::new("record", Type::Text)]),
            ("feeds", vec![key("feed"), number("version"), number("batch"), number("holder")]),
        ];
        for (stem, slots) in tables {
            if !self.exists(db, stem)? {
                let schema = self.schema.iter().try_for_each(|schema| db.create_schema(schema));
                let created = schema.and_then(|()| db.execute(&db.create_table(&self.name(stem), &slots)));
                // Another drain may have been quicker.
                if !self.exists(db, stem)? {
                    created?;
                }
            }
        }
        Ok(())
    }

    /// All of them, or those of source tables that have this name.
    pub fn read_copies(&mut self, db: &mut dyn Target, of: Option<&str>) -> Result<()> {
        let ids =
            self.own().filter(|copy| Some(&*copy.source.name) == of).map(|copy| copy.id(db)).chain([sql!("NULL")]);
        let ids = Sql::list(ids);
        let filter = if of.is_some() { sql!("id IN ({ids})") } else { sql!("1 = 1") };
        let tables = self.name("tables");
        let damaged = || format!("a row of {tables} is damaged; restore it from a backup");
        for row in db.query(&format!("SELECT id, record FROM {} WHERE {filter}", db.qualified(&tables)))? {
            let [id, record] = [0, 1].map(|index| row[index].as_deref().unwrap_or_default());
            if let Some(feed) = id.strip_prefix(OWNER_ID) {
                let OwnerRecord { owner } = serde_json::from_str(record).with_context(damaged)?;
                self.owners.insert(feed.to_owned(), owner);
            } else {
                let copy: Copy = serde_json::from_str(record).with_context(damaged)?;
                self.copies.insert(folded(db, &copy.table), copy);
            }
        }
        Ok(())
    }

    /// Waits for a killed drain's last commit, and returns the last batch. `place` names the destination.
    pub fn take_over(&mut self, db: &mut dyn Target, origin: &Origin, place: &str) -> Result<i64> {
        let (feeds, own) = self.feeds(db);
        db.transact(|db| {
            self.set_holder(db, &self.feed).map_err(|error| match Passing::is_busy(&error) {
                true => error.context("another rowtap is writing or verifying this copy"),
                false => error,
            })?;
            let last = db.query(&format!("SELECT batch FROM {feeds} WHERE {own}"))?.concat().pop().flatten();
            self.batch = last.unwrap_or_default().parse()?;
            self.admit(db, origin, place)
        })?;
        Ok(self.batch)
    }

    /// Reads all records, and makes `origin` the feed's owner. A clone of the source has the same token, and is refused
    /// here. Must run in a transaction.
    pub fn admit(&mut self, db: &mut dyn Target, origin: &Origin, place: &str) -> Result<()> {
        self.read_copies(db, None)?;
        let stored = self.owners.get(&self.feed);
        let owner = match stored.filter(|_| self.own().next().is_some()) {
            Some(stored) => stored.successor(origin, &format!("the copy in {place}"))?,
            None => Owner::of(origin),
        };
        if stored.is_some_and(|stored| !stored.is(origin)) {
            self.set_holder(db, &self.feed)?;
        }
        if stored != Some(&owner) {
            let id = db.literal(&format!("{OWNER_ID}{}", self.feed));
            self.write_record(db, &id, &OwnerRecord { owner })?;
        }
        Ok(())
    }

    /// Any other drain that has `feed` open can then commit nothing.
    fn set_holder(&self, db: &mut dyn Target, feed: &str) -> Result<()> {
        let (feeds, feed) = (self.feeds(db).0, db.literal(feed));
        db.execute(&format!("UPDATE {feeds} SET holder = {} WHERE feed = {feed}", self.holder)).map(drop)
    }

    /// Keeps drains out until the transaction ends.
    pub fn hold(&self, db: &mut dyn Target) -> Result<()> {
        let (feeds, own) = self.feeds(db);
        db.execute(&format!("UPDATE {feeds} SET batch = batch WHERE {own}")).map(drop)
    }

    /// Must run in the batch's transaction.
    pub fn advance(&self, db: &mut dyn Target, batch: i64) -> Result<()> {
        let (feeds, own) = self.feeds(db);
        let own = sql!("{own} AND holder = {}", self.holder);
        db.execute(&format!("UPDATE {feeds} SET batch = {batch} WHERE {own} AND batch = {}", self.batch))?;
        let moved = db.query(&format!("SELECT 1 FROM {feeds} WHERE {own} AND batch = {batch}"))?;
        ensure!(
            !moved.is_empty(),
            Passing::Busy("the copy was restored, or taken over, during the drain; drain again".into())
        );
        Ok(())
    }

    /// Must run in a transaction.
    pub fn write(&self, db: &mut dyn Target, copy: &Copy) -> Result<()> {
        let id = copy.id(db);
        self.write_record(db, &id, copy)
    }

    fn write_record(&self, db: &mut dyn Target, id: &Sql, record: &impl Serialize) -> Result<()> {
        let (tables, record) = (db.qualified(&self.name("tables")), db.literal(&serde_json::to_string(record)?));
        db.execute(&format!("DELETE FROM {tables} WHERE id = {id}"))?;
        db.execute(&format!("INSERT INTO {tables} VALUES ({id}, {record})")).map(drop)
    }

    pub fn save(&mut self, db: &mut dyn Target, copy: &Copy) -> Result<()> {
        let name = folded(db, &copy.table);
        if self.copies.get(&name) != Some(copy) {
            let ousted = self.copies.get(&name).filter(|earlier| earlier.feed != copy.feed);
            db.transact(|db| {
                ousted.iter().try_for_each(|earlier| self.set_holder(db, &earlier.feed))?;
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
        let (db, registry) =
            (&mut *address.connect_as_target(true, None).unwrap().0, Registry::new(None, "feed".into()));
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
