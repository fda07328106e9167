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

use super::evolution::SchemaEvolution;
use super::layout::{self, DELETED_AT, GONE, Layout};
use super::merge::{MarkedRows, Merge, StageContents};
use super::names::{folded, same_name};
use super::options::{CopyOptions, Mode};
use super::ordering::{self, Reference};
use super::record::{CopyRecord, Shadow, Waiting};
use super::reduce::NewRows;
use super::session::{Access, Session};
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{Connection, ForeignKey, Target};
use crate::fault::{Passing, Rejected};
use crate::model::{Column, Part, Stream, TableName};

impl SchemaEvolution<'_> {
    /// If `copy` is an adopted table with foreign keys, gives it a shadow in which the part's rows can wait.
    pub fn make_rows_wait(&mut self, copy: &mut CopyRecord, part: &Part) -> Result<()> {
        let needs_shadow = part.begins || (copy.shadow.is_none() && !part.events.is_empty());
        if needs_shadow && self.session.is_linked(copy)? {
            self.create_shadow(copy, &part.stream, if part.begins { Waiting::SomeRows } else { Waiting::Changes })?;
        }
        Ok(())
    }

    /// As [`Self::make_rows_wait`], for the differences that a repair finds. A running drain would not know of the
    /// shadow, so that drain is made to start again. `place` names the destination.
    pub fn make_repair_wait(&mut self, copy: &mut CopyRecord, stream: &Stream, place: &str) -> Result<()> {
        if self.session.is_linked(copy)? {
            self.session.registry.take_over(&mut *self.session.db, &self.session.origin, place)?;
            let stored = self.session.registry.own().find(|stored| stored.table == copy.table);
            ensure!(stored == Some(copy), Passing::Busy("a drain is writing the copy; verify again".into()));
            if copy.shadow.is_none() {
                self.create_shadow(copy, stream, Waiting::Changes)?;
            }
        }
        Ok(())
    }

    fn create_shadow(&mut self, copy: &mut CopyRecord, stream: &Stream, waiting: Waiting) -> Result<()> {
        let db = &mut *self.session.db;
        let name = copy.shadow_name();
        db.execute(&sql!("DROP TABLE IF EXISTS {}", db.qualified(&name)))?;
        self.create(&name, copy, &copy.key, layout::of_mode(Mode::SoftDelete, stream))?;
        copy.shadow = Some(Shadow { key: copy.key.clone(), complete: false, waiting: Some(waiting) });
        self.save(copy)
    }
}

/// Moves the staged differences into the shadow to wait, in place of any rows there. `at` is the source's time.
pub(crate) fn keep_differences(merge: &mut Merge<'_>, copy: &CopyRecord, at: i64) -> Result<()> {
    let shadow = merge.db.qualified(&copy.shadow_name());
    let table = merge.db.qualified(&copy.table);
    let stage = merge.stage();
    let columns = Sql::list(merge.layout.row.iter().map(|target_column| merge.db.ident(&target_column.name)));
    let last_values = Sql::list(merge.layout.row.iter().map(|target_column| merge.in_copy(target_column)));
    let at = merge.instant(at)?;
    let on = merge.same_key();
    merge.run(&sql!("DELETE FROM {shadow}"))?;
    merge.run(&sql!("INSERT INTO {shadow} ({columns}) SELECT {columns} FROM {stage} WHERE {GONE} <> 1"))?;
    merge.run(&sql!(
        "INSERT INTO {shadow} ({columns}, {DELETED_AT}) \
         SELECT {last_values}, {at} FROM {stage} AS s JOIN {table} AS t ON {on} WHERE s.{GONE} = 1"
    ))
}

/// A table whose rows wait in its shadow.
struct WaitingTable {
    copy: CopyRecord,
    /// Describes the table's columns. It is made from the record, as no batch is at hand.
    stream: Stream,
    /// The columns that are written last, because their foreign key closes a cycle.
    deferred_columns: Vec<String>,
}

/// Which of a table's waiting rows are staged. A soft delete counts as a write.
#[derive(Clone, Copy, PartialEq)]
enum Selection {
    Deletes,
    Writes,
}

/// A foreign key between two tables whose rows wait.
struct Dependency<'a> {
    key: &'a ForeignKey,
    reference: Reference,
    /// The key's columns that can be null until the parent row is there.
    nullable_columns: Vec<String>,
}

impl Session {
    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        let keys = self.foreign_keys.take().map_or_else(|| self.db.foreign_keys(), Ok)?;
        Ok(self.foreign_keys.insert(keys).clone())
    }

    fn is_linked(&mut self, copy: &CopyRecord) -> Result<bool> {
        if copy.adopted.is_none() || copy.mode == Mode::Append {
            return Ok(false);
        }
        let keys = self.foreign_keys()?;
        Ok(keys
            .iter()
            .any(|key| self.is_same_table(&key.table, &copy.table) || self.is_same_table(&key.parent, &copy.table)))
    }

    fn is_same_table(&self, a: &TableName, b: &TableName) -> bool {
        folded(&*self.db, a) == folded(&*self.db, b)
    }

    /// Those of `keys` that lead from one of `copies` to one of `copies`.
    fn dependencies<'a>(&mut self, copies: &[CopyRecord], keys: &'a [ForeignKey]) -> Result<Vec<Dependency<'a>>> {
        let mut dependencies = Vec::new();
        for key in keys {
            let index_of = |table| copies.iter().position(|copy| self.is_same_table(&copy.table, table));
            let Some((child, parent)) = index_of(&key.table).zip(index_of(&key.parent)) else { continue };
            let nullable = self.db.nullable(&key.table)?;
            let copy = &copies[child];
            let is_in_key = |name: &String| key.columns.iter().any(|(own, _)| same_name(&*self.db, own, name));
            let is_nullable = |name: &String| nullable.iter().any(|other| same_name(&*self.db, other, name));
            let live = copy.target_columns.iter().filter(|column| column.retired.is_none());
            let written = live.map(|column| column.name.clone()).filter(is_in_key).collect_vec();
            let nullable_columns =
                written.iter().filter(|name| is_nullable(name) && !copy.key.contains(name)).cloned().collect_vec();
            let optional = written.is_empty() || !nullable_columns.is_empty();
            dependencies.push(Dependency { key, reference: Reference { child, parent, optional }, nullable_columns });
        }
        Ok(dependencies)
    }

    /// Moves waiting rows into their tables. Returns the tables that refused their rows, which go on waiting.
    pub(crate) fn apply_waiting(&mut self, options: &CopyOptions) -> Result<Vec<Rejected>> {
        let is_ready = |copy: &&CopyRecord| matches!(copy.waiting(), Some(Waiting::Changes | Waiting::AllRows));
        let is_present = |copy: &&CopyRecord| self.present.contains_key(&folded(&*self.db, &copy.table));
        let copies = self.registry.own().filter(is_ready).filter(is_present).cloned().collect_vec();
        if copies.is_empty() {
            return Ok(Vec::new());
        }
        let keys = self.foreign_keys()?;
        let dependencies = self.dependencies(&copies, &keys)?;
        let references = dependencies.iter().map(|dependency| dependency.reference).collect_vec();
        let mut rejected = Vec::new();
        for group in ordering::groups(copies.len(), &references) {
            let order = ordering::parents_first(group, &references);
            let mut tables = order.iter().map(|index| WaitingTable::new(&copies[*index])).collect_vec();
            let mut suspended = Vec::new();
            for Dependency { key, reference, nullable_columns } in &dependencies {
                let place = |table| order.iter().position(|other| *other == table);
                match place(reference.child).zip(place(reference.parent)) {
                    Some((child, parent)) if child <= parent && reference.optional => {
                        tables[child].deferred_columns.extend(nullable_columns.iter().cloned())
                    }
                    Some((child, parent)) if child <= parent => suspended.push(*key),
                    _ => {}
                }
            }
            self.db.limit_silence(None);
            let result = self.apply_group(&mut tables, &keys, &suspended);
            self.db.limit_silence(options.timeout);
            match result {
                Ok(()) => tables
                    .into_iter()
                    .try_for_each(|table| self.evolution(options, Access::Write).finish_shadow(table.copy))?,
                Err(error) if Passing::of(&error).is_some() => return Err(error),
                Err(error) => {
                    self.foreign_keys = None;
                    let reason = format!(
                        "its rows wait at the destination, which refused them or those of a related table ({error:#}); \
                         fix that, and drain again"
                    );
                    rejected.extend(
                        tables.into_iter().map(|table| Rejected { table: table.copy.source, reason: reason.clone() }),
                    );
                }
            }
        }
        Ok(rejected)
    }

    /// Writes one group of related tables in one transaction. `tables` has parents before their children.
    fn apply_group(
        &mut self,
        tables: &mut [WaitingTable],
        keys: &[ForeignKey],
        suspended: &[&ForeignKey],
    ) -> Result<()> {
        let (suspend, resume): (Vec<_>, Vec<_>) =
            suspended.iter().map(|key| self.db.suspend(key).into()).unzip::<String, String, _, _>();
        let mut apply = || {
            self.db.begin()?;
            self.registry.advance(&mut *self.db, self.registry.batch)?;
            suspend.iter().try_for_each(|statement| self.db.execute(statement).map(drop))?;
            write_in_order(&mut *self.db, tables, keys, self.registry.batch * 1000)?;
            let is_written = |name| tables.iter().any(|table| self.is_same_table(&table.copy.table, name));
            if !suspended.is_empty() {
                for key in keys.iter().filter(|key| is_written(&key.table) || is_written(&key.parent)).collect_vec() {
                    check_parents_exist(&mut *self.db, key)?;
                }
            }
            resume.iter().try_for_each(|statement| self.db.execute(statement).map(drop))?;
            for WaitingTable { copy, .. } in tables.iter_mut() {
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

impl WaitingTable {
    fn new(copy: &CopyRecord) -> Self {
        let live = copy.target_columns.iter().filter(|target_column| target_column.retired.is_none());
        let columns = live
            .map(|target_column| {
                let partial = target_column.source.as_ref().is_some_and(|source| source.partial);
                Column { name: target_column.name.clone(), partial, ..Column::default() }
            })
            .collect_vec();
        let key = copy
            .key
            .iter()
            .filter_map(|name| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
            .collect();
        Self { copy: copy.clone(), stream: Stream { columns, key, ..Stream::default() }, deferred_columns: Vec::new() }
    }

    /// Stages the selected rows, and calls `act` if there are any. Returns whether there were any.
    fn with_staged(
        &self,
        db: &mut dyn Target,
        selection: Selection,
        at: i64,
        act: impl FnOnce(&mut Merge<'_>) -> Result<()>,
    ) -> Result<bool> {
        let layout = &Layout::new(db, &self.copy, &self.stream);
        let merge = &mut Merge::new(db, layout, &self.copy, NewRows::Staged);
        stage(merge, &self.copy, selection, at)?;
        let any = merge.db.exists(&sql!("SELECT 1 FROM {}", merge.stage()))?;
        if any {
            act(merge)?;
        }
        Ok(any)
    }

    fn apply(&self, merge: &mut Merge<'_>) -> Result<()> {
        // In soft-delete mode, waiting changes include a deleted row's last values, which differences do not.
        if merge.mode != Mode::SoftDelete || self.copy.waiting() != Some(Waiting::Changes) {
            return merge.apply_stage(StageContents::Differences);
        }
        row! {
            struct Count {
                rows: u64,
            }
        }
        let count = Count::one(merge.db.query(&sql!("SELECT COUNT(*) FROM {}", merge.stage()))?)?;
        merge.apply_stage(StageContents::Changes { staying: count.rows, gone: 0 })
    }
}

/// Runs the three steps that the module's header lists. `at` is the source's time, which is recorded for rows that a
/// resend finds to be deleted.
fn write_in_order(db: &mut dyn Target, tables: &[WaitingTable], keys: &[ForeignKey], at: i64) -> Result<()> {
    let mut deleting = Vec::new();
    for table in tables.iter().rev().filter(|table| table.copy.mode == Mode::Mirror) {
        let any = table.with_staged(db, Selection::Deletes, at, |merge| {
            keys.iter().try_for_each(|key| keep_referenced(merge, key))?;
            table.apply(merge)
        })?;
        deleting.extend(any.then_some(table));
    }
    for table in tables {
        table.with_staged(db, Selection::Writes, at, |merge| {
            for name in &table.deferred_columns {
                merge.update_stage(&merge.db.ident(name), &sql!("NULL"), &sql!("1 = 1"))?;
            }
            table.apply(merge)
        })?;
    }
    for table in tables.iter().filter(|table| !table.deferred_columns.is_empty()) {
        table.with_staged(db, Selection::Writes, at, |merge| table.apply(merge))?;
    }
    for table in deleting.iter().filter(|table| !table.deferred_columns.is_empty()) {
        table.with_staged(db, Selection::Deletes, at, |merge| clear_columns(merge, &table.deferred_columns))?;
    }
    deleting
        .iter()
        .try_for_each(|table| table.with_staged(db, Selection::Deletes, at, |merge| table.apply(merge)).map(drop))
}

/// Fills the stage with the selected rows from the copy's shadow.
fn stage(merge: &mut Merge<'_>, copy: &CopyRecord, selection: Selection, at: i64) -> Result<()> {
    let shadow = copy.shadow_name();
    let stage = merge.stage();
    if copy.waiting() == Some(Waiting::AllRows) {
        merge.stage_differences(Some(&shadow), at, MarkedRows::None)?;
    } else {
        let marks = (merge.mode == Mode::SoftDelete).then(|| sql!("{DELETED_AT}"));
        let columns =
            Sql::list(merge.layout.row.iter().map(|target_column| merge.db.ident(&target_column.name)).chain(marks));
        merge.db.create_stage(&merge.stage_columns())?;
        merge.run(&sql!(
            "INSERT INTO {stage} ({columns}, {GONE}) \
             SELECT {columns}, CASE WHEN {DELETED_AT} IS NULL THEN 0 ELSE 1 END FROM {}",
            merge.db.qualified(&shadow)
        ))?;
    }
    match selection {
        _ if merge.mode != Mode::Mirror => Ok(()),
        Selection::Deletes => merge.run(&sql!("DELETE FROM {stage} WHERE {GONE} <> 1")),
        Selection::Writes => merge.run(&sql!("DELETE FROM {stage} WHERE {GONE} = 1")),
    }
}

/// The condition that the child row `c` refers to the parent row `t` by `key`.
fn refers(db: &dyn Connection, key: &ForeignKey) -> Sql {
    Sql::join(key.columns.iter().map(|(own, parent)| sql!("c.{} = t.{}", db.ident(own), db.ident(parent))), " AND ")
}

/// Removes from the stage the rows that a child row still refers to by `key`.
fn keep_referenced(merge: &mut Merge<'_>, key: &ForeignKey) -> Result<()> {
    if folded(merge.db, &key.parent) != folded(merge.db, &merge.table) {
        return Ok(());
    }
    let child = merge.db.qualified(&key.table);
    let refers = refers(merge.db, key);
    let referenced = merge.lookup(&sql!("1"), &sql!(" AND EXISTS (SELECT 1 FROM {child} AS c WHERE {refers})"));
    merge.run(&sql!("DELETE FROM {} WHERE EXISTS {referenced}", merge.stage()))
}

/// Sets the named columns to null in each row of the copy that is in the stage.
fn clear_columns(merge: &mut Merge<'_>, names: &[String]) -> Result<()> {
    let nulls = names.iter().unique().map(|name| (merge.db.ident(name), sql!("NULL"))).collect_vec();
    let on = merge.same_key();
    merge.run(&merge.db.update_joined(&merge.db.qualified(&merge.table), &merge.stage(), &nulls, &on))
}

/// Fails if a row lacks its parent.
fn check_parents_exist(db: &mut dyn Connection, key: &ForeignKey) -> Result<()> {
    let child = db.qualified(&key.table);
    let parent = db.qualified(&key.parent);
    let refers = refers(db, key);
    let set = Sql::join(key.columns.iter().map(|(own, _)| sql!("c.{} IS NOT NULL", db.ident(own))), " AND ");
    let orphans =
        sql!("SELECT 1 FROM {child} AS c WHERE {set} AND NOT EXISTS (SELECT 1 FROM {parent} AS t WHERE {refers})");
    ensure!(
        !db.exists(&orphans)?,
        "a row of table \"{}\" refers to a row that table \"{}\" lacks",
        key.table,
        key.parent
    );
    Ok(())
}

/// Sends every kind of statement that a linked table can need, whatever the answers.
#[cfg(test)]
pub(super) fn exercise(merge: &mut Merge<'_>, copy: &CopyRecord, key: &ForeignKey) {
    stage(merge, copy, Selection::Deletes, 0)
        .and(keep_referenced(merge, key))
        .and(clear_columns(merge, &["a".into()]))
        .unwrap();
    check_parents_exist(merge.db, key).and(keep_differences(merge, copy, 0)).unwrap();
}
