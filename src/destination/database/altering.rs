//! Renames, adds, widens and erases the columns of a copy. Every step can be repeated after a crash.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::columns::{self, Rename};
use super::evolution::{START_OVER, SchemaEvolution};
use super::layout;
use super::names::{folded, same_name};
use super::options::Mode;
use super::record::CopyRecord;
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{Connection, Retired, TargetColumn, TargetSchema};
use crate::fault::Passing;
use crate::model::{Column, Stream, TableName, Type};

impl SchemaEvolution<'_> {
    /// Renames the copy's columns after the source's columns have been renamed.
    pub fn rename_columns(&mut self, copy: &mut CopyRecord, stream: &Stream) -> Result<()> {
        // The columns of a copy that is being taken over are another source's.
        let recorded = self.session.registry.copies.get(&folded(&*self.session.db, &copy.table));
        if recorded.is_none_or(|recorded| recorded.consumer_token != copy.consumer_token) {
            return Ok(());
        }
        while let Some(Rename { old, new, certain }) = columns::next_rename(&*self.session.db, copy, stream) {
            for name in tables_of(copy) {
                let table = self.describe(&name)?;
                let db = &mut *self.session.db;
                let has = |name: &str| table.columns.iter().any(|column| same_name(db, &column.name, name));
                if has(&old) && !has(&new) {
                    db.execute(&db.rename_column(&name, &old, &new)).with_context(|| {
                        format!("column \"{old}\" of table \"{name}\" must be renamed to \"{new}\" by hand")
                    })?;
                }
            }
            let target_columns = copy.target_columns.iter_mut().map(|target_column| &mut target_column.name);
            let shadow_key = copy.shadow.iter_mut().flat_map(|shadow| &mut shadow.key);
            let filled =
                copy.adopted.iter_mut().flat_map(|filled| filled.generated.iter_mut().chain(&mut filled.identity));
            let names = target_columns.chain(&mut copy.key).chain(&mut copy.stored).chain(shadow_key).chain(filled);
            names.filter(|name| same_name(&*self.session.db, name, &old)).for_each(|name| name.clone_from(&new));
            copy.stale |= !certain && copy.mode != Mode::Append;
            self.session.foreign_keys = None;
            self.save(copy)?;
        }
        Ok(())
    }

    /// Adds and widens columns, so that the tables which matched the record `before` match the record `copy`.
    pub fn alter_tables(&mut self, copy: &mut CopyRecord, before: &CopyRecord, stream: &Stream) -> Result<()> {
        // When a column becomes text or binary, the engine converts the existing values to other text than the source
        // would send, so the table must be sent again.
        let recast = |(new, old): (&TargetColumn, &TargetColumn)| {
            (new.of, new.array) != (old.of, old.array) && matches!(new.of, Type::Text | Type::Binary)
        };
        copy.stale |= copy.mode != Mode::Append && copy.target_columns.iter().zip(&before.target_columns).any(recast);
        for name in tables_of(copy) {
            let (key, extra) = match &copy.shadow {
                Some(shadow) if name != copy.table => (shadow.key.clone(), Vec::new()),
                _ => (copy.key.clone(), layout::of_mode(copy.mode, stream)),
            };
            let table = self.describe(&name)?;
            let adopted = copy.adopted.is_some() && name == copy.table;
            let db = &mut *self.session.db;
            let target_columns = layout::keyed(db, copy, copy.target_columns.clone(), &key).columns;
            let earlier = layout::keyed(db, before, before.target_columns.clone(), &key).columns;
            let found = |target_column: &TargetColumn| {
                table.columns.iter().find(|column| same_name(db, &column.name, &target_column.name))
            };
            // Columns that lose their length go first, as they make room in the row for columns that grow or are added.
            let order = |(target_column, column): &(&TargetColumn, Option<&Column>)| {
                (column.is_none(), target_column.length.is_some())
            };
            for (target_column, column) in target_columns
                .iter()
                .chain(&extra)
                .map(|target_column| (target_column, found(target_column)))
                .sorted_by_key(order)
            {
                let Some(column) = column else {
                    if target_column.retired.is_none() && !(adopted && layout::is_generated(db, copy, target_column)) {
                        db.execute(&db.add_column(&name, &TargetColumn { key: None, ..target_column.clone() }))
                            .with_context(|| {
                                format!("cannot add the column \"{}\" to table \"{name}\"", target_column.name)
                            })?;
                    }
                    continue;
                };
                if adopted {
                    let sent =
                        stream.columns.iter().find(|sent| same_name(db, &sent.name, &target_column.name)).map(Type::of);
                    ensure!(
                        copy.stored.contains(&target_column.name) || sent.is_none_or(|sent| !would_round(column, sent)),
                        "column \"{}\" of table \"{name}\" is {}, which would round the source's values; widen \
                         the column",
                        target_column.name,
                        column.declared
                    );
                    if target_column.key.is_some()
                        && let Some(own) = copy.target_columns.iter_mut().find(|own| own.name == target_column.name)
                    {
                        own.collation.clone_from(&column.storage.collation);
                    }
                } else if earlier
                    .iter()
                    .any(|old| old.name == target_column.name && db.type_name(old) != db.type_name(target_column))
                {
                    retype(db, &name, target_column)?;
                }
            }
        }
        Ok(())
    }

    /// Erases excluded columns from a mirror, and closes the retired columns that need or accept no more writes. This
    /// is done once for each connection, and again if the copy's columns change.
    pub fn clean_retired_columns(&mut self, copy: &mut CopyRecord) -> Result<()> {
        if !copy.target_columns.iter().any(is_open) || self.session.reviewed.contains(&copy.table) {
            return Ok(());
        }
        let table = self.describe(&copy.table)?;
        let tables = tables_of(copy);
        let session = &mut *self.session;
        let db = &mut *session.db;
        let source = &copy.source;
        let nullable = copy.adopted.is_some().then(|| db.nullable(&table.name)).transpose()?;
        let mut target_columns = copy.target_columns.clone();
        // A column of the old key goes when the table is replaced.
        for target_column in target_columns
            .iter_mut()
            .filter(|target_column| is_open(target_column) && !copy.key.contains(&target_column.name))
        {
            let is_this_column = |name: &String| same_name(db, name, &target_column.name);
            let is_gone = !table.columns.iter().any(|column| is_this_column(&column.name));
            let takes_null = nullable.as_ref().is_none_or(|names| names.iter().any(is_this_column));
            let is_closed = if is_gone || layout::is_generated(db, copy, target_column) {
                true
            } else if target_column.retired == Some(Retired::Dropped) {
                !takes_null
            } else {
                let erased = if copy.mode == Mode::Mirror { &tables[..] } else { &tables[1..] };
                db.limit_silence(None);
                let result =
                    erased.iter().try_for_each(|table| db.execute(&erasure(db, table, target_column)).map(drop));
                db.limit_silence(self.options.timeout);
                result.with_context(|| {
                    format!(
                        "the excluded column \"{}\" cannot be erased from table \"{}\"; drop the column there",
                        target_column.name, copy.table
                    )
                })?;
                let remains = copy.mode != Mode::Mirror && has_values(db, &copy.table, target_column)?;
                session.warnings.extend(remains.then(|| {
                    format!(
                        "column \"{}\" of table \"{source}\" is excluded, but its old values remain in the copy; to \
                         erase them, run this in the destination: {};",
                        target_column.name,
                        erasure(db, &copy.table, target_column)
                    )
                }));
                !remains
            };
            if is_closed {
                target_column.retired = Some(Retired::Closed);
            }
        }
        copy.target_columns = target_columns;
        session.reviewed.insert(copy.table.clone());
        Ok(())
    }

    /// As [`Self::clean_retired_columns`], for the copies with excluded values that no batch has touched.
    pub fn clean_excluded_columns(&mut self) -> Result<()> {
        let has_excluded = |copy: &&CopyRecord| {
            copy.target_columns.iter().any(|target_column| target_column.retired == Some(Retired::Excluded))
        };
        for mut copy in self.session.registry.own().filter(has_excluded).cloned().collect_vec() {
            if self.is_present(&copy.table) {
                self.clean_retired_columns(&mut copy)?;
                self.save(&copy)?;
            }
        }
        Ok(())
    }
}

/// Whether the column is retired, and still has nulls written to it.
fn is_open(target_column: &TargetColumn) -> bool {
    matches!(target_column.retired, Some(Retired::Dropped | Retired::Excluded))
}

/// The copy's table, and then its shadow if it has one.
fn tables_of(copy: &CopyRecord) -> Vec<TableName> {
    [copy.table.clone()].into_iter().chain(copy.shadow.as_ref().map(|_| copy.shadow_name())).collect()
}

/// The statement that sets a column to null in every row.
fn erasure(db: &dyn Connection, table: &TableName, target_column: &TargetColumn) -> Sql {
    sql!("UPDATE {} SET {1} = NULL WHERE {1} IS NOT NULL", db.qualified(table), db.ident(&target_column.name))
}

fn has_values(db: &mut dyn Connection, table: &TableName, target_column: &TargetColumn) -> Result<bool> {
    db.exists(&sql!("SELECT 1 FROM {} WHERE {} IS NOT NULL", db.qualified(table), db.ident(&target_column.name)))
}

fn retype(db: &mut dyn TargetSchema, table: &TableName, target_column: &TargetColumn) -> Result<()> {
    let Err(error) = db.retype_column(table, target_column) else { return Ok(()) };
    let need = format!(
        "column \"{}\" of table \"{table}\" must be widened to {}",
        target_column.name,
        db.type_name(target_column)
    );
    let views = if Passing::of(&error).is_some() { Vec::new() } else { db.views_on(table, &target_column.name)? };
    match &views[..] {
        [] => Err(error.context(format!("{need}; remove what prevents that, or else {START_OVER}"))),
        [view] => bail!("{need}, which the view \"{view}\" prevents; drop the view, drain, and create it again"),
        _ => bail!(
            "{need}, which the views \"{}\" prevent; drop them, drain, and create them again",
            views.join("\", \"")
        ),
    }
}

/// Whether `column` would round values of the type `sent`. Servers refuse a number that is too large, but silently
/// round a number that has too many digits.
fn would_round(column: &Column, sent: Type) -> bool {
    use Type::{Date, Decimal, Double, Instant, Integer, Real, Time, Timestamp, Unsigned};
    !column.is_loose()
        && match (Type::of(column), sent) {
            (Decimal(Some((_, has))), Decimal(needs)) => needs.is_none_or(|(_, needs)| needs > has),
            (Integer | Unsigned, Decimal(needs)) => needs.is_none_or(|(_, needs)| needs > 0),
            (Integer | Unsigned | Decimal(_), Real | Double) | (Real, Double) => true,
            (Real | Double, Integer | Unsigned | Decimal(_)) | (Date, Timestamp(_) | Instant(_)) => true,
            (Time(has) | Timestamp(has) | Instant(has), Time(needs) | Timestamp(needs) | Instant(needs)) => {
                needs.min(6) > has
            }
            _ => false,
        }
}
