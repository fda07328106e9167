//! Creates and adopts tables, and makes them fit a stream. Every step can be taken again after a crash.

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use itertools::Itertools;

use super::columns;
use super::layout::{self, is_named};
use super::registry::{Copy, Shadow};
use super::{CopyOptions, Link, Mode};
use crate::dialect::{Target, TargetColumn};
use crate::model::word::{self, Word};
use crate::model::{Column, Stream, Table, TableName, Type};

pub(super) const START_OVER: &str = "rename or drop that table, and the next drain sends it whole";

pub(super) struct SchemaEvolution<'a> {
    pub link: &'a mut Link,
    pub options: &'a CopyOptions,
    /// Without it, the copy is only described, and neither it nor the registry is changed.
    pub alter: bool,
}

/// A name as the engine compares it.
pub(super) fn folded(db: &dyn Target, table: &TableName) -> TableName {
    let fold = |name: &String| if db.folds_case() { name.to_lowercase() } else { name.clone() };
    TableName { schema: table.schema.as_ref().map(fold), name: fold(&table.name) }
}

/// Reads an argument of `--store`.
pub(super) fn stored_as(argument: &str) -> Result<(Vec<Word>, Type)> {
    let usage = || format!("--store takes TABLE.COLUMN=text or TABLE.COLUMN=binary, not {argument}");
    let (column, of) = argument.rsplit_once('=').with_context(usage)?;
    match (word::words(column, '.'), &*of.trim().to_ascii_lowercase()) {
        (words, "text") if words.len() > 1 => Ok((words, Type::Text)),
        (words, "binary") if words.len() > 1 => Ok((words, Type::Binary)),
        _ => bail!(usage()),
    }
}

impl SchemaEvolution<'_> {
    /// Finishes what a killed drain left, and marks the copies that are gone.
    pub fn review(&mut self) -> Result<()> {
        for mut copy in self.link.registry.own().cloned().collect_vec() {
            if copy.shadow.as_ref().is_some_and(|shadow| shadow.complete) {
                self.retire_shadow(copy)?;
            } else if !self.is_present(&copy.table) {
                copy.stale = true;
                self.save(&copy)?;
            }
        }
        Ok(())
    }

    pub fn retire_shadow(&mut self, mut copy: Copy) -> Result<()> {
        let (db, name) = (&mut *self.link.db, copy.shadow_name());
        let key = copy.shadow.take().map_or(copy.key.clone(), |shadow| shadow.key);
        if key != copy.key && !db.describe(std::slice::from_ref(&name))?.is_empty() {
            db.replace_table(&copy.table, &name)
                .with_context(|| format!("the key of {} has changed, and the table cannot be replaced", copy.table))?;
        }
        db.execute(&format!("DROP TABLE IF EXISTS {}", db.qualified(&name)))?;
        self.save(&Copy { key, ..copy })
    }

    /// Makes the copy of `stream` ready for its events. `None` if they are of no use until it is sent again.
    pub fn fit(&mut self, stream: &Stream, begins: bool) -> Result<Option<Copy>> {
        let key = stream.key_names();
        let mut copy = self.claim(stream, &key)?;
        let exists = self.is_present(&copy.table);
        self.check_names(&copy, stream, &key)?;
        if exists && self.alter {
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
            ensure!(self.alter, "there is no table {}; --repair loads it", copy.table);
            (copy.key, copy.shadow, copy.adopted) = (key.clone(), None, None);
            self.save(&copy)?;
            self.create(&copy.table, &copy, &key, layout::of_mode(copy.mode, stream))?;
            self.link.present.insert(folded(&*self.link.db, &copy.table), copy.table.clone());
        } else if self.alter {
            if copy.slots != before.slots {
                self.link.reviewed.remove(&copy.table);
                self.alter_tables(&mut copy, &before, stream)?;
            }
            self.tend_retired(&mut copy)?;
        }
        let rekeyed = copy.mode != Mode::Append && copy.key != key;
        ensure!(
            !rekeyed || (!keeps_versions && copy.adopted.is_none()),
            "its key differs from that of {}; {START_OVER}",
            copy.table
        );

        let names = stream.columns.iter().map(|column| column.name.clone()).filter(|_| key.is_empty()).collect_vec();
        let unusable = !begins
            && copy.mode != Mode::Append
            && *copy.shadow.as_ref().map_or(&copy.key, |shadow| &shadow.key) != key;
        let rehashed = copy.mode != Mode::Append && copy.hashed.iter().any(|name| !names.contains(name));
        (copy.stale, copy.hashed) = (!begins && (copy.stale || unusable || rehashed), names);
        if begins && copy.mode != Mode::Append {
            let db = &mut *self.link.db;
            let shadowed = rekeyed || (exists && db.exists(&format!("SELECT 1 FROM {}", db.qualified(&copy.table)))?);
            if shadowed || copy.shadow.is_some() {
                db.execute(&format!("DROP TABLE IF EXISTS {}", db.qualified(&copy.shadow_name())))?;
            }
            copy.shadow = shadowed.then(|| Shadow { key: key.clone(), complete: false, waiting: None });
            if shadowed {
                self.create(&copy.shadow_name(), &copy, &key, Vec::new())?;
            }
        }
        self.save(&copy)?;
        Ok((!unusable).then_some(copy))
    }

    pub fn create(&mut self, table: &TableName, copy: &Copy, key: &[String], extra: Vec<TargetColumn>) -> Result<()> {
        let db = &mut *self.link.db;
        let slots = [layout::keyed(db, copy, copy.slots.clone(), key).0, extra].concat();
        table.schema.iter().try_for_each(|schema| db.create_schema(schema))?;
        db.execute(&db.create_table(table, &slots)).map(drop).with_context(|| format!("cannot create {table}"))
    }

    pub fn is_present(&self, table: &TableName) -> bool {
        self.link.present.contains_key(&folded(&*self.link.db, table))
    }

    pub fn save(&mut self, copy: &Copy) -> Result<()> {
        if self.alter { self.link.registry.save(&mut *self.link.db, copy) } else { Ok(()) }
    }

    /// Where the source's table of that name is copied to.
    pub fn copy_name(&self, source: &TableName) -> TableName {
        let named = |schema: &String| self.options.schema.is_none() && !matches!(&**schema, "public" | "dbo");
        let schema =
            self.link.registry.schema.clone().map(|usual| source.schema.clone().filter(named).unwrap_or(usual));
        TableName { schema, name: format!("{}{}", self.options.prefix, source.name) }
    }

    /// The record of the table that `stream` goes to, if it may.
    fn claim(&mut self, stream: &Stream, key: &[String]) -> Result<Copy> {
        let Link { db, registry, origin, .. } = &*self.link;
        let schema = stream.table.schema.clone().filter(|_| origin.implicit_schema.is_none());
        let source = TableName { schema, name: stream.table.name.clone() };
        let table = self.copy_name(&source);
        let apart = "give it a consumer of its own, with --table and --prefix";
        ensure!(
            db.name_fits(&table.name),
            "the name {} is too long for the destination; shorten --prefix, or leave the table out with --table",
            table.name
        );
        ensure!(!table.name.starts_with("_rowtap_"), "names that start with _rowtap_ are rowtap's own; {apart}");

        let mode = self.options.mode.or(registry.own().next().map(|copy| copy.mode)).unwrap_or_default();
        let known = registry.copies.get(&folded(&**db, &table));
        if known.is_none()
            && let Some(earlier) = registry.own().find(|copy| copy.source == source && self.is_present(&copy.table))
        {
            bail!(
                "its copy is {}; give the same --prefix and --schema as before, or use another --consumer",
                earlier.table
            );
        }
        let fresh = Copy {
            feed: registry.feed.clone(),
            source: source.clone(),
            table: table.clone(),
            mode,
            key: key.to_vec(),
            ..Copy::default()
        };
        let may_adopt = (self.options.adopt && !self.link.is_source) || !self.alter;
        let copy = match known {
            Some(copy) if !self.is_present(&table) => {
                return Ok(Copy { stale: copy.feed == fresh.feed, earlier_feeds: copy.earlier_feeds.clone(), ..fresh });
            }
            None if !self.is_present(&table) => return Ok(fresh),
            Some(copy) if copy.feed == fresh.feed => {
                ensure!(copy.source == source, "{} and this table would both be {table}; {apart}", copy.source);
                copy.clone()
            }
            Some(copy) if self.may_take_over(copy) || !self.alter => self.taken_over(copy, source),
            Some(copy) => bail!(self.refusal(copy)),
            None if may_adopt => return self.adopt(fresh),
            None => bail!("{table} exists, and rowtap did not create it; {}", self.remedy()),
        };
        let name = copy.mode.to_possible_value().map_or(String::new(), |mode| mode.get_name().to_owned());
        ensure!(
            self.options.mode.is_none_or(|mode| mode == copy.mode),
            "{table} is kept with --mode {name}; use that, or {START_OVER}"
        );
        Ok(copy)
    }

    fn adopt(&mut self, mut copy: Copy) -> Result<Copy> {
        let table = self.describe(&copy.table)?;
        let db = &mut *self.link.db;
        let same = |columns: &[String]| {
            columns.len() == copy.key.len() && columns.iter().all(|a| copy.key.iter().any(|b| is_named(db, a, b)))
        };
        let indexed = table.keys.iter().any(|index| same(&index.columns));
        ensure!(copy.mode != Mode::History, "--mode history needs a table that rowtap creates; use --prefix");
        ensure!(
            indexed || copy.mode == Mode::Append,
            "{} can be adopted only if it has a unique index on the source's key ({}); add one, or use --prefix",
            copy.table,
            copy.key.join(", ")
        );
        copy.adopted = Some(db.filled(&copy.table)?);
        Ok(copy)
    }

    pub fn describe(&mut self, table: &TableName) -> Result<Table> {
        let name = self.link.present.get(&folded(&*self.link.db, table)).unwrap_or(table).clone();
        self.link
            .db
            .describe_few(&[name])?
            .pop()
            .with_context(|| format!("{table} is not a table; use --prefix or --schema"))
    }

    /// Changes the record alone.
    pub fn widen(&self, copy: &mut Copy, stream: &Stream) -> Result<()> {
        columns::widen(&*self.link.db, copy, stream, &self.options.store)
    }

    fn check_names(&self, copy: &Copy, stream: &Stream, key: &[String]) -> Result<()> {
        let db = &*self.link.db;
        let own = [layout::keyed(db, copy, Vec::new(), key).0, layout::of_mode(copy.mode, stream)].concat();
        let exclude = |column: &Column| {
            format!(
                "rename it, or run `rowtap install --exclude-column {}`",
                stream.table.column_argument(&column.name)
            )
        };
        let mut seen: std::collections::HashSet<_> =
            own.iter().map(|slot| slot.name.clone()).chain([layout::LENGTHS.into()]).collect();
        for column in &stream.columns {
            let name = &column.name;
            ensure!(
                db.name_fits(name),
                "the name of column {name} is too long for the destination; {}",
                exclude(column)
            );
            let apart = seen.insert(folded(db, &TableName::bare(name)).name) && !name.starts_with("_rowtap_");
            ensure!(apart, "column {name} would collide with another at the destination; {}", exclude(column));
        }
        Ok(())
    }
}
