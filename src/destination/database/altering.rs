//! Renames, adds, widens and erases the columns of a copy. Every step can be taken again after a crash.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::Mode;
use super::columns::{self, Rename};
use super::fitting::{START_OVER, SchemaEvolution, folded};
use super::layout::{self, is_named};
use super::registry::Copy;
use crate::dialect::{Retired, Target, TargetColumn};
use crate::fault::Passing;
use crate::model::{Column, Stream, TableName, Type};

impl SchemaEvolution<'_> {
    /// Gives the copy's columns the names that the source's have now.
    pub fn rename_columns(&mut self, copy: &mut Copy, stream: &Stream) -> Result<()> {
        // The columns of a copy that is being taken over are another source's.
        let known = self.link.registry.copies.get(&folded(&*self.link.db, &copy.table));
        if known.is_none_or(|known| known.feed != copy.feed) {
            return Ok(());
        }
        while let Some(Rename { old, new, certain }) = columns::next_rename(&*self.link.db, copy, stream) {
            for name in tables_of(copy) {
                let (table, db) = (self.describe(&name)?, &mut *self.link.db);
                let has = |name: &str| table.columns.iter().any(|column| is_named(db, &column.name, name));
                if has(&old) && !has(&new) {
                    db.execute(&db.rename_column(&name, &old, &new))
                        .with_context(|| format!("column {old} of {name} must be renamed to {new} by hand"))?;
                }
            }
            let slots = copy.slots.iter_mut().map(|slot| &mut slot.name);
            let shadow_key = copy.shadow.iter_mut().flat_map(|shadow| &mut shadow.key);
            let filled =
                copy.adopted.iter_mut().flat_map(|filled| filled.generated.iter_mut().chain(&mut filled.identity));
            let names = slots.chain(&mut copy.key).chain(&mut copy.stored).chain(shadow_key).chain(filled);
            names.filter(|name| is_named(&*self.link.db, name, &old)).for_each(|name| name.clone_from(&new));
            copy.stale |= !certain && copy.mode != Mode::Append;
            self.link.foreign_keys = None;
            self.save(copy)?;
        }
        Ok(())
    }

    /// Adds and widens columns, so that tables which fit the record `before` fit `copy`.
    pub fn alter_tables(&mut self, copy: &mut Copy, before: &Copy, stream: &Stream) -> Result<()> {
        // The engine's text for the values that are there is not the source's.
        let recast = |(new, old): (&TargetColumn, &TargetColumn)| {
            (new.of, new.array) != (old.of, old.array) && matches!(new.of, Type::Text | Type::Binary)
        };
        copy.stale |= copy.mode != Mode::Append && copy.slots.iter().zip(&before.slots).any(recast);
        let shadow = copy.shadow.as_ref().map(|shadow| (copy.shadow_name(), shadow.key.clone(), Vec::new()));
        for (name, key, extra) in
            [(copy.table.clone(), copy.key.clone(), layout::of_mode(copy.mode, stream))].into_iter().chain(shadow)
        {
            let (table, adopted) = (self.describe(&name)?, copy.adopted.is_some() && name == copy.table);
            let db = &mut *self.link.db;
            let (slots, earlier) = (
                layout::keyed(db, copy, copy.slots.clone(), &key).0,
                layout::keyed(db, before, before.slots.clone(), &key).0,
            );
            let found =
                |slot: &TargetColumn| table.columns.iter().find(|column| is_named(db, &column.name, &slot.name));
            // A column that loses its length makes room in the row for those that grow or are added.
            let order = |(slot, column): &(&TargetColumn, Option<&Column>)| (column.is_none(), slot.length.is_some());
            for (slot, column) in slots.iter().chain(&extra).map(|slot| (slot, found(slot))).sorted_by_key(order) {
                let Some(column) = column else {
                    if slot.retired.is_none() && !(adopted && layout::is_generated(db, copy, slot)) {
                        db.execute(&db.add_column(&name, &TargetColumn { key: None, ..slot.clone() }))
                            .with_context(|| format!("cannot add the column {} to {name}", slot.name))?;
                    }
                    continue;
                };
                if adopted {
                    let sent = stream.columns.iter().find(|sent| is_named(db, &sent.name, &slot.name)).map(Type::of);
                    ensure!(
                        copy.stored.contains(&slot.name) || sent.is_none_or(|sent| !would_round(column, sent)),
                        "column {} of {name} is {}, which would round the source's values; widen it",
                        slot.name,
                        column.declared
                    );
                    let own = copy.slots.iter_mut().find(|own| own.name == slot.name).filter(|_| slot.key.is_some());
                    own.into_iter().for_each(|own| own.collation.clone_from(&column.storage.collation));
                } else if earlier.iter().any(|old| old.name == slot.name && db.type_name(old) != db.type_name(slot)) {
                    retype(db, &name, slot)?;
                }
            }
        }
        Ok(())
    }

    /// Erases excluded columns from a mirror, and closes the retired columns that need or take no more writes. Looks
    /// once a connection, unless the copy's columns change.
    pub fn tend_retired(&mut self, copy: &mut Copy) -> Result<()> {
        if !copy.slots.iter().any(is_open) || self.link.reviewed.contains(&copy.table) {
            return Ok(());
        }
        let (table, tables) = (self.describe(&copy.table)?, tables_of(copy));
        let (link, source) = (&mut *self.link, &copy.source);
        let (db, nullable) = (&mut *link.db, copy.adopted.as_ref().map(|_| &table.name));
        let nullable = nullable.map(|table| db.nullable(table)).transpose()?;
        let mut slots = copy.slots.clone();
        // A column of the old key goes when the table is replaced.
        for slot in slots.iter_mut().filter(|slot| is_open(slot) && !copy.key.contains(&slot.name)) {
            let is_slot = |name: &String| is_named(db, name, &slot.name);
            let is_gone = !table.columns.iter().any(|column| is_slot(&column.name));
            let takes_null = nullable.as_ref().is_none_or(|names| names.iter().any(is_slot));
            let is_closed = if is_gone || layout::is_generated(db, copy, slot) {
                true
            } else if slot.retired == Some(Retired::Dropped) {
                !takes_null
            } else {
                let erased = if copy.mode == Mode::Mirror { &tables[..] } else { &tables[1..] };
                db.limit_silence(None);
                let result = erased.iter().try_for_each(|table| db.execute(&erasure(db, table, slot)).map(drop));
                db.limit_silence(self.options.timeout);
                result.with_context(|| {
                    format!("the excluded column {} cannot be erased from {}; drop it there", slot.name, copy.table)
                })?;
                let remains = copy.mode != Mode::Mirror && has_values(db, &copy.table, slot)?;
                link.warnings.extend(remains.then(|| {
                    format!(
                        "column {} of {source} is excluded, but its old values remain in the copy; to erase them, run \
                         this in the destination: {};",
                        slot.name,
                        erasure(db, &copy.table, slot)
                    )
                }));
                !remains
            };
            slot.retired = if is_closed { Some(Retired::Closed) } else { slot.retired };
        }
        copy.slots = slots;
        link.reviewed.insert(copy.table.clone());
        Ok(())
    }

    /// As [`Self::tend_retired`], for the copies with excluded values that no batch has touched.
    pub fn tend_excluded(&mut self) -> Result<()> {
        let has_excluded = |copy: &&Copy| copy.slots.iter().any(|slot| slot.retired == Some(Retired::Excluded));
        for mut copy in self.link.registry.own().filter(has_excluded).cloned().collect_vec() {
            if self.is_present(&copy.table) {
                self.tend_retired(&mut copy)?;
                self.save(&copy)?;
            }
        }
        Ok(())
    }
}

fn is_open(slot: &TargetColumn) -> bool {
    matches!(slot.retired, Some(Retired::Dropped | Retired::Excluded))
}

/// The copy's table, and then its shadow if it has one.
fn tables_of(copy: &Copy) -> Vec<TableName> {
    [copy.table.clone()].into_iter().chain(copy.shadow.as_ref().map(|_| copy.shadow_name())).collect()
}

fn erasure(db: &dyn Target, table: &TableName, slot: &TargetColumn) -> String {
    format!("UPDATE {} SET {1} = NULL WHERE {1} IS NOT NULL", db.qualified(table), db.ident(&slot.name))
}

fn has_values(db: &mut dyn Target, table: &TableName, slot: &TargetColumn) -> Result<bool> {
    db.exists(&format!("SELECT 1 FROM {} WHERE {} IS NOT NULL", db.qualified(table), db.ident(&slot.name)))
}

fn retype(db: &mut dyn Target, table: &TableName, slot: &TargetColumn) -> Result<()> {
    let Err(error) = db.retype_column(table, slot) else { return Ok(()) };
    let need = format!("column {} of {table} must be widened to {}", slot.name, db.type_name(slot));
    let views = if Passing::of(&error).is_some() { Vec::new() } else { db.views_on(table, &slot.name)? };
    match &views[..] {
        [] => Err(error.context(format!("{need}; remove what prevents that, or else {START_OVER}"))),
        [view] => bail!("{need}, which the view {view} prevents; drop the view, drain, and create it again"),
        _ => bail!("{need}, which the views {} prevent; drop them, drain, and create them again", views.join(", ")),
    }
}

/// Servers refuse a number that is too large, but round one that is too fine.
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
