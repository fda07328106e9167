//! Creates and adopts tables, and makes them match a stream. Every step can be repeated after a crash.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use itertools::Itertools;

use super::columns;
use super::layout;
use super::names::{folded, same_name};
use super::options::{CopyOptions, Mode};
use super::record::{CopyRecord, Shadow};
use super::session::{Access, Session};
use crate::dialect::TargetColumn;
use crate::dialect::sql::sql;
use crate::model::{Column, Stream, Table, TableName};

pub(super) const START_OVER: &str = "rename or drop that table, and the next drain sends it whole";

/// Changes the tables of a copy, and their records, to match the source's tables.
pub(crate) struct SchemaEvolution<'a> {
    pub session: &'a mut Session,
    pub options: &'a CopyOptions,
    /// With [`Access::ReadOnly`], it works out what a copy's record should be, and changes no table or stored record.
    access: Access,
}

/// What a copy is being prepared for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Incoming {
    /// The first rows of a snapshot, which replaces all that the copy holds.
    SnapshotStart,
    /// Changes, or the later rows of a snapshot.
    MoreRows,
}

impl Session {
    pub fn evolution<'a>(&'a mut self, options: &'a CopyOptions, access: Access) -> SchemaEvolution<'a> {
        SchemaEvolution { session: self, options, access }
    }
}

impl SchemaEvolution<'_> {
    /// Finishes what a killed drain left undone, and marks as stale each copy whose table is gone.
    pub fn review(&mut self) -> Result<()> {
        for mut copy in self.session.registry.own().cloned().collect_vec() {
            if copy.shadow.as_ref().is_some_and(|shadow| shadow.complete) {
                self.finish_shadow(copy)?;
            } else if !self.is_present(&copy.table) {
                copy.stale = true;
                self.save(&copy)?;
            }
        }
        Ok(())
    }

    /// Drops a complete shadow. If the key has changed, the shadow replaces the copy's table instead.
    pub fn finish_shadow(&mut self, mut copy: CopyRecord) -> Result<()> {
        let db = &mut *self.session.db;
        let name = copy.shadow_name();
        let key = copy.shadow.take().map_or(copy.key.clone(), |shadow| shadow.key);
        if key != copy.key && !db.describe(std::slice::from_ref(&name))?.is_empty() {
            db.replace_table(&copy.table, &name).with_context(|| {
                format!("the key of table \"{}\" has changed, and the table cannot be replaced", copy.table)
            })?;
        }
        db.execute(&sql!("DROP TABLE IF EXISTS {}", db.qualified(&name)))?;
        self.save(&CopyRecord { key, ..copy })
    }

    /// Makes the copy of `stream` ready for the stream's events, and returns its record. Returns `None` if the events
    /// are of no use until the table is sent again, because its key has changed.
    pub fn evolve(&mut self, stream: &Stream, incoming: Incoming) -> Result<Option<CopyRecord>> {
        let begins = incoming == Incoming::SnapshotStart;
        let key = stream.key_names();
        let mut copy = self.claim(stream, &key)?;
        let exists = self.is_present(&copy.table);
        self.check_names(&copy, stream, &key)?;
        if exists && self.may_alter() {
            self.rename_columns(&mut copy, stream)?;
        }
        let before = copy.clone();
        self.widen(&mut copy, stream)?;
        let keeps_versions = matches!(copy.mode, Mode::SoftDelete | Mode::History);
        ensure!(
            !keeps_versions || !key.is_empty(),
            "this mode needs a key; give one with `rowtap install --key`, or use --mode mirror or append"
        );

        if !exists {
            ensure!(self.may_alter(), "there is no table \"{}\" at the destination; --repair loads it", copy.table);
            copy.key = key.clone();
            copy.shadow = None;
            copy.adopted = None;
            self.save(&copy)?;
            self.create(&copy.table, &copy, &key, layout::of_mode(copy.mode, stream))?;
            self.session.present.insert(folded(&*self.session.db, &copy.table), copy.table.clone());
        } else if self.may_alter() {
            if copy.target_columns != before.target_columns {
                self.session.reviewed.remove(&copy.table);
                self.alter_tables(&mut copy, &before, stream)?;
            }
            self.clean_retired_columns(&mut copy)?;
        }
        let rekeyed = copy.mode != Mode::Append && copy.key != key;
        ensure!(
            !rekeyed || (!keeps_versions && copy.adopted.is_none()),
            "its key differs from that of table \"{}\" at the destination; {START_OVER}",
            copy.table
        );

        let names = stream.columns.iter().map(|column| column.name.clone()).filter(|_| key.is_empty()).collect_vec();
        let unusable = !begins
            && copy.mode != Mode::Append
            && *copy.shadow.as_ref().map_or(&copy.key, |shadow| &shadow.key) != key;
        let rehashed = copy.mode != Mode::Append && copy.hashed.iter().any(|name| !names.contains(name));
        copy.stale = !begins && (copy.stale || unusable || rehashed);
        copy.hashed = names;
        if begins && copy.mode != Mode::Append {
            let db = &mut *self.session.db;
            let shadowed = rekeyed || (exists && db.exists(&sql!("SELECT 1 FROM {}", db.qualified(&copy.table)))?);
            if shadowed || copy.shadow.is_some() {
                db.execute(&sql!("DROP TABLE IF EXISTS {}", db.qualified(&copy.shadow_name())))?;
            }
            copy.shadow = shadowed.then(|| Shadow { key: key.clone(), complete: false, waiting: None });
            if shadowed {
                self.create(&copy.shadow_name(), &copy, &key, Vec::new())?;
            }
        }
        self.save(&copy)?;
        Ok((!unusable).then_some(copy))
    }

    /// Creates `table` with the columns of `copy`, that primary key, and the `extra` columns.
    pub fn create(
        &mut self,
        table: &TableName,
        copy: &CopyRecord,
        key: &[String],
        extra: Vec<TargetColumn>,
    ) -> Result<()> {
        let db = &mut *self.session.db;
        let target_columns = [layout::keyed(db, copy, copy.target_columns.clone(), key).columns, extra].concat();
        table.schema.iter().try_for_each(|schema| db.create_schema(schema))?;
        db.execute(&db.create_table(table, &target_columns))
            .map(drop)
            .with_context(|| format!("cannot create table \"{table}\""))
    }

    fn may_alter(&self) -> bool {
        self.access == Access::Write
    }

    pub fn is_present(&self, table: &TableName) -> bool {
        self.session.present.contains_key(&folded(&*self.session.db, table))
    }

    pub fn save(&mut self, copy: &CopyRecord) -> Result<()> {
        if self.may_alter() { self.session.registry.save(&mut *self.session.db, copy) } else { Ok(()) }
    }

    /// The name at the destination for the copy of that table of the source.
    pub fn copy_name(&self, source: &TableName) -> TableName {
        let named = |schema: &String| self.options.schema.is_none() && !matches!(&**schema, "public" | "dbo");
        let schema =
            self.session.registry.schema.clone().map(|usual| source.schema.clone().filter(named).unwrap_or(usual));
        TableName { schema, name: format!("{}{}", self.options.prefix, source.name) }
    }

    /// The record of the table that `stream` is copied to. Fails if this consumer may not write to that table.
    fn claim(&mut self, stream: &Stream, key: &[String]) -> Result<CopyRecord> {
        let Session { db, registry, origin, .. } = &*self.session;
        let schema = stream.table.schema.clone().filter(|_| origin.implicit_schema.is_none());
        let source = TableName { schema, name: stream.table.name.clone() };
        let table = self.copy_name(&source);
        let apart = "give it a consumer of its own, with --table and --prefix";
        ensure!(
            db.name_fits(&table.name),
            "the name \"{}\" is too long for the destination; shorten --prefix, or leave the table out with --table",
            table.name
        );
        ensure!(!table.name.starts_with("_rowtap_"), "names that start with _rowtap_ are rowtap's own; {apart}");

        let mode = self.options.mode.or(registry.own().next().map(|copy| copy.mode)).unwrap_or_default();
        let recorded = registry.copies.get(&folded(&**db, &table));
        if recorded.is_none()
            && let Some(earlier) = registry.own().find(|copy| copy.source == source && self.is_present(&copy.table))
        {
            bail!(
                "its copy is \"{}\"; give the same --prefix and --schema as before, or use another --consumer",
                earlier.table
            );
        }
        let fresh = CopyRecord {
            consumer_token: registry.consumer_token.clone(),
            source: source.clone(),
            table: table.clone(),
            mode,
            key: key.to_vec(),
            ..CopyRecord::default()
        };
        let may_adopt = (self.options.adopt && !self.session.is_source) || !self.may_alter();
        let copy = match recorded {
            Some(copy) if !self.is_present(&table) => {
                return Ok(CopyRecord {
                    stale: copy.consumer_token == fresh.consumer_token,
                    earlier_tokens: copy.earlier_tokens.clone(),
                    ..fresh
                });
            }
            None if !self.is_present(&table) => return Ok(fresh),
            Some(copy) if copy.consumer_token == fresh.consumer_token => {
                ensure!(
                    copy.source == source,
                    "\"{}\" and this table would both be copied to \"{table}\"; {apart}",
                    copy.source
                );
                copy.clone()
            }
            Some(copy) if self.may_take_over(copy) || !self.may_alter() => self.taken_over(copy, source),
            Some(copy) => bail!(self.refusal(copy)),
            None if may_adopt => return self.adopt(fresh),
            None => {
                bail!("table \"{table}\" exists at the destination, and rowtap did not create it; {}", self.remedy())
            }
        };
        let name = copy.mode.to_possible_value().map_or(String::new(), |mode| mode.get_name().to_owned());
        ensure!(
            self.options.mode.is_none_or(|mode| mode == copy.mode),
            "table \"{table}\" is kept with --mode {name}; use that mode, or {START_OVER}"
        );
        Ok(copy)
    }

    fn adopt(&mut self, mut copy: CopyRecord) -> Result<CopyRecord> {
        let table = self.describe(&copy.table)?;
        let db = &mut *self.session.db;
        let same = |columns: &[String]| {
            columns.len() == copy.key.len() && columns.iter().all(|a| copy.key.iter().any(|b| same_name(db, a, b)))
        };
        let indexed = table.keys.iter().any(|index| same(&index.columns));
        ensure!(copy.mode != Mode::History, "--mode history needs a table that rowtap creates; use --prefix");
        ensure!(
            indexed || copy.mode == Mode::Append,
            "table \"{}\" can be adopted only if it has a unique index on the source's key ({}); add one, or \
             use --prefix",
            copy.table,
            copy.key.join(", ")
        );
        copy.adopted = Some(db.filled(&copy.table)?);
        Ok(copy)
    }

    pub fn describe(&mut self, table: &TableName) -> Result<Table> {
        let name = self.session.present.get(&folded(&*self.session.db, table)).unwrap_or(table).clone();
        self.session
            .db
            .describe_few(&[name])?
            .pop()
            .with_context(|| format!("\"{table}\" at the destination is not a table; use --prefix or --schema"))
    }

    /// Adds and widens the record's columns to hold those of `stream`. No table is changed.
    pub fn widen(&self, copy: &mut CopyRecord, stream: &Stream) -> Result<()> {
        columns::widen(&*self.session.db, copy, stream, &self.options.store)
    }

    fn check_names(&self, copy: &CopyRecord, stream: &Stream, key: &[String]) -> Result<()> {
        let db = &*self.session.db;
        let own = [layout::keyed(db, copy, Vec::new(), key).columns, layout::of_mode(copy.mode, stream)].concat();
        let exclude = |column: &Column| {
            format!(
                "rename it, or run `rowtap install --exclude-column {}`",
                stream.table.column_argument(&column.name)
            )
        };
        let mut seen: HashSet<_> =
            own.iter().map(|target_column| target_column.name.clone()).chain([layout::LENGTHS.into()]).collect();
        for column in &stream.columns {
            let name = &column.name;
            ensure!(
                db.name_fits(name),
                "the name of column \"{name}\" is too long for the destination; {}",
                exclude(column)
            );
            let apart = seen.insert(folded(db, &TableName::bare(name)).name) && !name.starts_with("_rowtap_");
            ensure!(
                apart,
                "column \"{name}\" would collide with another column at the destination; {}",
                exclude(column)
            );
        }
        Ok(())
    }
}
