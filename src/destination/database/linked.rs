//! Writes to adopted tables that foreign keys link.
//!
//! Ordering the tables of one batch is not enough: a child may come batches before its parent, and a parent's delete
//! before its children's. Only at the end of a pass do all tables have a state that the source had. So until then the
//! rows of such a table wait in its shadow, where they commit with their batch as any others do. Then one transaction
//!
//! 1. deletes the rows that nothing refers to, children first, which frees their unique values;
//! 2. inserts and updates rows, parents first;
//! 3. deletes the remaining rows, children first.
//!
//! A key that refers to a table later in that order closes a cycle. Its columns are null in step 2 and set afterwards.
//! If they take no null, the key is suspended and checked before the commit.

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::fitting::{SchemaEvolution, folded};
use super::layout::{self, DELETED_AT, GONE, Layout, is_named};
use super::merge::Merge;
use super::ordering::{self, Reference};
use super::registry::{Copy, Shadow};
use super::{CopyOptions, Link, Mode};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{ForeignKey, Target};
use crate::fault::{Passing, Rejected};
use crate::model::{Column, Part, Stream, TableName};

/// What the shadow of a linked table holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Waiting {
    /// The rows that have changed, with deleted ones marked as under [`Mode::SoftDelete`].
    Changes,
    /// The first rows of a snapshot.
    SomeRows,
    /// All of the source's rows.
    AllRows,
}

impl SchemaEvolution<'_> {
    /// Gives `copy` a shadow for the part's rows to wait in, if it is a linked table.
    pub fn make_rows_wait(&mut self, copy: &mut Copy, part: &Part) -> Result<()> {
        let needs_shadow = part.begins || (copy.shadow.is_none() && !part.events.is_empty());
        if needs_shadow && self.link.is_linked(copy)? {
            self.create_shadow(copy, &part.stream, if part.begins { Waiting::SomeRows } else { Waiting::Changes })?;
        }
        Ok(())
    }

    /// As [`Self::make_rows_wait`], for the differences that a repair finds. A drain that is running would not know
    /// of the shadow, so it has to start again. `place` names the destination.
    pub fn make_repair_wait(&mut self, copy: &mut Copy, stream: &Stream, place: &str) -> Result<()> {
        if self.link.is_linked(copy)? {
            self.link.registry.take_over(&mut *self.link.db, &self.link.origin, place)?;
            let stored = self.link.registry.own().find(|stored| stored.table == copy.table);
            ensure!(stored == Some(copy), Passing::Busy("a drain is writing the copy; verify again".into()));
            if copy.shadow.is_none() {
                self.create_shadow(copy, stream, Waiting::Changes)?;
            }
        }
        Ok(())
    }

    fn create_shadow(&mut self, copy: &mut Copy, stream: &Stream, waiting: Waiting) -> Result<()> {
        let (db, name) = (&mut *self.link.db, copy.shadow_name());
        db.execute(&format!("DROP TABLE IF EXISTS {}", db.qualified(&name)))?;
        self.create(&name, copy, &copy.key, layout::of_mode(Mode::SoftDelete, stream))?;
        copy.shadow = Some(Shadow { key: copy.key.clone(), complete: false, waiting: Some(waiting) });
        self.save(copy)
    }
}

/// Makes the differences that are staged wait in the shadow, in place of any rows there. `at` is the source's time.
pub(super) fn keep_differences(merge: &mut Merge<'_>, copy: &Copy, at: i64) -> Result<()> {
    let (shadow, table, stage) =
        (merge.db.qualified(&copy.shadow_name()), merge.db.qualified(&copy.table), merge.stage());
    let columns = Sql::list(merge.layout.row.iter().map(|slot| merge.db.ident(&slot.name)));
    let last_values = Sql::list(merge.layout.row.iter().map(|slot| merge.of("t", slot)));
    let (at, on) = (merge.instant(at)?, merge.joined("t", "s", merge.layout.key()));
    merge.run(format!("DELETE FROM {shadow}"))?;
    merge.run(format!("INSERT INTO {shadow} ({columns}) SELECT {columns} FROM {stage} WHERE {GONE} <> 1"))?;
    merge.run(format!(
        "INSERT INTO {shadow} ({columns}, {DELETED_AT}) \
         SELECT {last_values}, {at} FROM {stage} AS s JOIN {table} AS t ON {on} WHERE s.{GONE} = 1"
    ))
}

/// A table whose rows have waited.
struct Linked {
    copy: Copy,
    /// Stands for its columns, as no batch is at hand.
    stream: Stream,
    /// Its columns that are written last, as they close a cycle.
    late: Vec<String>,
}

impl Link {
    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        let keys = self.foreign_keys.take().map_or_else(|| self.db.foreign_keys(), Ok)?;
        Ok(self.foreign_keys.insert(keys).clone())
    }

    fn is_linked(&mut self, copy: &Copy) -> Result<bool> {
        if copy.adopted.is_none() || copy.mode == Mode::Append {
            return Ok(false);
        }
        let keys = self.foreign_keys()?;
        Ok(keys.iter().any(|key| self.is(&key.table, &copy.table) || self.is(&key.parent, &copy.table)))
    }

    fn is(&self, a: &TableName, b: &TableName) -> bool {
        folded(&*self.db, a) == folded(&*self.db, b)
    }

    /// Moves the rows that wait into their tables. Returns the tables that refused them, whose rows go on waiting.
    pub(super) fn apply_waiting(&mut self, options: &CopyOptions) -> Result<Vec<Rejected>> {
        let is_ready = |copy: &&Copy| matches!(copy.waiting(), Some(Waiting::Changes | Waiting::AllRows));
        let is_present = |copy: &&Copy| self.present.contains_key(&folded(&*self.db, &copy.table));
        let copies = self.registry.own().filter(is_ready).filter(is_present).cloned().collect_vec();
        if copies.is_empty() {
            return Ok(Vec::new());
        }
        let (keys, mut references, mut among) = (self.foreign_keys()?, Vec::new(), Vec::new());
        for key in &keys {
            let place = |table| copies.iter().position(|copy| self.is(&copy.table, table));
            let Some((child, parent)) = place(&key.table).zip(place(&key.parent)) else { continue };
            let (nullable, copy) = (self.db.nullable(&key.table)?, &copies[child]);
            let is_in_key = |name: &String| key.columns.iter().any(|(own, _)| is_named(&*self.db, own, name));
            let is_nullable = |name: &String| nullable.iter().any(|other| is_named(&*self.db, other, name));
            let live = copy.slots.iter().filter(|slot| slot.retired.is_none());
            let written = live.map(|slot| slot.name.clone()).filter(is_in_key).collect_vec();
            let optional =
                written.iter().filter(|name| is_nullable(name) && !copy.key.contains(name)).cloned().collect_vec();
            references.push(Reference { child, parent, optional: written.is_empty() || !optional.is_empty() });
            among.push((key, optional));
        }
        let mut rejected = Vec::new();
        for group in ordering::groups(copies.len(), &references) {
            let order = ordering::parents_first(group, &references);
            let (mut tables, mut suspended) =
                (order.iter().map(|index| Linked::new(&copies[*index])).collect_vec(), Vec::new());
            for (reference, (key, optional)) in references.iter().zip(&among) {
                let place = |table| order.iter().position(|other| *other == table);
                match place(reference.child).zip(place(reference.parent)) {
                    Some((child, parent)) if child <= parent && reference.optional => {
                        tables[child].late.extend(optional.iter().cloned())
                    }
                    Some((child, parent)) if child <= parent => suspended.push(*key),
                    _ => {}
                }
            }
            self.db.limit_silence(None);
            let result = self.apply_group(&mut tables, &keys, &suspended);
            self.db.limit_silence(options.timeout);
            match result {
                Ok(()) => {
                    tables.into_iter().try_for_each(|table| self.fitter(options, true).retire_shadow(table.copy))?
                }
                Err(error) if Passing::of(&error).is_some() => return Err(error),
                Err(error) => {
                    self.foreign_keys = None;
                    let reason = format!(
                        "its rows wait at the destination, which refused them or those of a related table ({error:#}); \
                         mend that, and drain again"
                    );
                    rejected.extend(
                        tables.into_iter().map(|table| Rejected { table: table.copy.source, reason: reason.clone() }),
                    );
                }
            }
        }
        Ok(rejected)
    }

    /// `tables` are in the order in which they can take new rows.
    fn apply_group(&mut self, tables: &mut [Linked], keys: &[ForeignKey], suspended: &[&ForeignKey]) -> Result<()> {
        let (suspend, resume): (Vec<_>, Vec<_>) =
            suspended.iter().map(|key| self.db.suspend(key).into()).unzip::<String, String, _, _>();
        let mut apply = || {
            self.db.begin()?;
            self.registry.advance(&mut *self.db, self.registry.batch)?;
            suspend.iter().try_for_each(|statement| self.db.execute(statement).map(drop))?;
            write(&mut *self.db, tables, keys, self.registry.batch * 1000)?;
            let is_written = |name| tables.iter().any(|table| self.is(&table.copy.table, name));
            for key in keys
                .iter()
                .filter(|key| !suspended.is_empty() && (is_written(&key.table) || is_written(&key.parent)))
                .collect_vec()
            {
                check(&mut *self.db, key)?;
            }
            resume.iter().try_for_each(|statement| self.db.execute(statement).map(drop))?;
            for Linked { copy, .. } in tables.iter_mut() {
                copy.shadow.iter_mut().for_each(|shadow| shadow.complete = true);
                self.registry.write(&mut *self.db, copy)?;
            }
            self.db.end(true)
        };
        let Err(error) = apply() else { return Ok(()) };
        self.db.end(false)?;
        // On MySQL the suspension is the session's, and outlives the rollback.
        resume.iter().for_each(|statement| _ = self.db.execute(statement));
        Err(error)
    }
}

impl Copy {
    pub(super) fn waiting(&self) -> Option<Waiting> {
        self.shadow.as_ref()?.waiting
    }
}

impl Linked {
    fn new(copy: &Copy) -> Self {
        let live = copy.slots.iter().filter(|slot| slot.retired.is_none());
        let columns = live
            .map(|slot| {
                let partial = slot.source.as_ref().is_some_and(|source| source.partial);
                Column { name: slot.name.clone(), partial, ..Column::default() }
            })
            .collect_vec();
        let key = copy
            .key
            .iter()
            .filter_map(|name| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
            .collect();
        Self { copy: copy.clone(), stream: Stream { columns, key, ..Stream::default() }, late: Vec::new() }
    }

    /// Stages its rows to delete, or else its others, and hands them to `act` if there are any.
    fn with_staged(
        &self,
        db: &mut dyn Target,
        (deletes, at): (bool, i64),
        act: impl FnOnce(&mut Merge<'_>) -> Result<()>,
    ) -> Result<bool> {
        let layout = &Layout::new(db, &self.copy, &self.stream);
        let merge = &mut Merge::new(db, layout, &self.copy, false);
        stage(merge, &self.copy, deletes, at)?;
        let any = merge.db.exists(&format!("SELECT 1 FROM {}", merge.stage()))?;
        if any { act(merge).map(|()| true) } else { Ok(false) }
    }

    fn apply(&self, merge: &mut Merge<'_>) -> Result<()> {
        // Changes bring a deleted row's last values along, which differences do not.
        let is_whole = merge.mode == Mode::SoftDelete && self.copy.waiting() == Some(Waiting::Changes);
        let count =
            if is_whole { merge.db.query(&format!("SELECT COUNT(*) FROM {}", merge.stage()))? } else { Vec::new() };
        let count = count.concat().pop().flatten().map(|count| count.parse()).transpose()?;
        merge.apply_stage(count.map(|count| (count, 0)))
    }
}

/// The three steps. `at` is the source's time, for rows that a resend finds deleted.
fn write(db: &mut dyn Target, tables: &[Linked], keys: &[ForeignKey], at: i64) -> Result<()> {
    let (deletes, others, mut deleting) = ((true, at), (false, at), Vec::new());
    for table in tables.iter().rev().filter(|table| table.copy.mode == Mode::Mirror) {
        let any = table.with_staged(db, deletes, |merge| {
            keys.iter().try_for_each(|key| keep_referenced(merge, key)).and_then(|()| table.apply(merge))
        })?;
        deleting.extend(any.then_some(table));
    }
    for table in tables {
        table.with_staged(db, others, |merge| {
            for name in &table.late {
                merge.update_stage(merge.db.ident(name).as_str(), &sql!("NULL"), "1 = 1")?;
            }
            table.apply(merge)
        })?;
    }
    for table in tables.iter().filter(|table| !table.late.is_empty()) {
        table.with_staged(db, others, |merge| table.apply(merge))?;
    }
    for table in deleting.iter().filter(|table| !table.late.is_empty()) {
        table.with_staged(db, deletes, |merge| clear_columns(merge, &table.late))?;
    }
    deleting.iter().try_for_each(|table| table.with_staged(db, deletes, |merge| table.apply(merge)).map(drop))
}

/// Stages the rows to delete from the copy, or else those to write. A soft delete is a write.
fn stage(merge: &mut Merge<'_>, copy: &Copy, deletes: bool, at: i64) -> Result<()> {
    let (shadow, stage) = (copy.shadow_name(), merge.stage());
    if copy.waiting() == Some(Waiting::AllRows) {
        merge.stage_differences(Some(&shadow), at, false)?;
    } else {
        let marks = (merge.mode == Mode::SoftDelete).then(|| sql!("{DELETED_AT}"));
        let columns = Sql::list(merge.layout.row.iter().map(|slot| merge.db.ident(&slot.name)).chain(marks));
        merge.db.create_stage(&merge.stage_slots())?;
        merge.run(format!(
            "INSERT INTO {stage} ({columns}, {GONE}) \
             SELECT {columns}, CASE WHEN {DELETED_AT} IS NULL THEN 0 ELSE 1 END FROM {}",
            merge.db.qualified(&shadow)
        ))?;
    }
    match merge.mode {
        Mode::Mirror => merge.run(format!("DELETE FROM {stage} WHERE {GONE} {} 1", if deletes { "<>" } else { "=" })),
        _ => Ok(()),
    }
}

/// True where `c` refers to `t` by `key`.
fn refers(db: &dyn Target, key: &ForeignKey) -> Sql {
    Sql::join(key.columns.iter().map(|(own, parent)| sql!("c.{} = t.{}", db.ident(own), db.ident(parent))), " AND ")
}

/// Takes the rows that `key` still refers to out of the stage.
fn keep_referenced(merge: &mut Merge<'_>, key: &ForeignKey) -> Result<()> {
    if folded(merge.db, &key.parent) != folded(merge.db, &merge.table) {
        return Ok(());
    }
    let (child, refers) = (merge.db.qualified(&key.table), refers(merge.db, key));
    let referenced = merge.lookup(&sql!("1"), &format!(" AND EXISTS (SELECT 1 FROM {child} AS c WHERE {refers})"));
    merge.run(format!("DELETE FROM {} WHERE EXISTS {referenced}", merge.stage()))
}

/// Sets the columns to null in the copy's rows that are staged.
fn clear_columns(merge: &mut Merge<'_>, names: &[String]) -> Result<()> {
    let nulls = names.iter().unique().map(|name| (merge.db.ident(name), sql!("NULL"))).collect_vec();
    let on = merge.joined("t", "s", merge.layout.key());
    merge.run(merge.db.update_joined(&merge.db.qualified(&merge.table), &merge.stage(), &nulls, &on))
}

/// Fails if a row lacks its parent.
fn check(db: &mut dyn Target, key: &ForeignKey) -> Result<()> {
    let (child, parent, refers) = (db.qualified(&key.table), db.qualified(&key.parent), refers(db, key));
    let set = Sql::join(key.columns.iter().map(|(own, _)| sql!("c.{} IS NOT NULL", db.ident(own))), " AND ");
    let orphans =
        format!("SELECT 1 FROM {child} AS c WHERE {set} AND NOT EXISTS (SELECT 1 FROM {parent} AS t WHERE {refers})");
    ensure!(!db.exists(&orphans)?, "a row of {} refers to one that {} lacks", key.table, key.parent);
    Ok(())
}

/// Sends every kind of statement that a linked table can need, whatever the answers.
#[cfg(test)]
pub(super) fn exercise(merge: &mut Merge<'_>, copy: &Copy, key: &ForeignKey) {
    stage(merge, copy, true, 0).and(keep_referenced(merge, key)).and(clear_columns(merge, &["a".into()])).unwrap();
    check(merge.db, key).and(keep_differences(merge, copy, 0)).unwrap();
}
