//! SQLite as the keeper of a copy. What it has no type for is kept as the text that JSON Lines would have.

use anyhow::Result;
use rusqlite::types::ValueRef;
use sea_query::SqliteQueryBuilder;

use super::{Sqlite, ident, translate};
use crate::dialect::role::target::{self, Filled, ForeignKey, STAGE, TargetColumn};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{Connection, SqlTarget, TargetSchema};
use crate::format::typed::Typed;
use crate::model::{TableName, Type, Value, Values};

fn held_as(slot: &TargetColumn) -> Type {
    match slot.of {
        _ if slot.array => Type::Text,
        Type::Unsigned => Type::Integer,
        Type::Boolean | Type::Integer | Type::Real | Type::Double | Type::Binary | Type::Any => slot.of,
        _ => Type::Text,
    }
}

impl Sqlite {
    fn atomically(&mut self, statements: &str) -> Result<()> {
        self.begin()?;
        let done = self.connection.execute_batch(statements).map_err(translate);
        self.end(done.is_ok()).and(done)
    }
}

impl TargetSchema for Sqlite {
    /// With this cache, a batch is not written out, and readers kept out, before its commit. Values that are
    /// erased are overwritten in the file.
    fn start_copying(&mut self) -> Result<Option<String>> {
        self.connection.execute_batch("PRAGMA cache_size = -16000; PRAGMA secure_delete = on").map_err(translate)?;
        self.copying = true;
        Ok(None)
    }

    fn name_fits(&self, _name: &str) -> bool {
        true
    }

    /// SQLite enforces no length.
    fn limit_lengths(&self, slots: &mut [TargetColumn]) {
        slots.iter_mut().for_each(|slot| slot.length = None);
    }

    fn type_name(&self, slot: &TargetColumn) -> Sql {
        Sql::trusted(match held_as(slot) {
            Type::Boolean => "BOOLEAN",
            // A key of exactly INTEGER is the rowid, which holds nothing else.
            Type::Integer if slot.loose && slot.key.is_some() => "INT",
            Type::Integer => "INTEGER",
            Type::Real | Type::Double => "REAL",
            Type::Binary => "BLOB",
            Type::Any => "",
            _ => "TEXT",
        })
    }

    fn create_table(&self, table: &TableName, slots: &[TargetColumn]) -> String {
        target::create_table(self, table, slots, SqliteQueryBuilder)
    }

    fn add_column(&self, table: &TableName, slot: &TargetColumn) -> String {
        target::add_column(self, table, slot, SqliteQueryBuilder)
    }

    /// A column's type cannot be altered, so another takes its place.
    fn retype_column(&mut self, table: &TableName, slot: &TargetColumn) -> Result<()> {
        let (table, column, of) = (ident(&table.name), ident(&slot.name), self.type_name(slot));
        self.atomically(&format!(
            "ALTER TABLE {table} ADD COLUMN _rowtap_new {of}; UPDATE {table} SET _rowtap_new = {column}; \
             ALTER TABLE {table} DROP COLUMN {column}; ALTER TABLE {table} RENAME COLUMN _rowtap_new TO {column}"
        ))
    }

    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>> {
        let query = format!(
            r#"SELECT name FROM pragma_table_info({}) WHERE NOT "notnull" AND pk = 0"#,
            self.literal(&table.name)
        );
        Ok(self.query(&query)?.into_iter().flatten().flatten().collect())
    }

    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        Ok(ForeignKey::parse(self.query(include_str!("../../../dialects/sqlite/copy_foreign_keys.sql"))?))
    }

    /// The legacy setting leaves views alone, so that they go on to name the new table.
    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()> {
        let (old, new) = (ident(&table.name), ident(&other.name));
        let swap = format!("DROP TABLE {old}; ALTER TABLE {new} RENAME TO {old}");
        self.atomically(&format!("PRAGMA legacy_alter_table = on; {swap}; PRAGMA legacy_alter_table = off"))
    }

    fn filled(&mut self, table: &TableName) -> Result<Filled> {
        let generated =
            format!("SELECT name, 1 FROM pragma_table_xinfo({}) WHERE hidden > 1", self.literal(&table.name));
        Ok(Filled::parse(self.query(&generated)?))
    }
}

impl SqlTarget for Sqlite {
    fn suspend(&self, _key: &ForeignKey) -> [String; 2] {
        ["on", "off"].map(|deferred| format!("PRAGMA defer_foreign_keys = {deferred}"))
    }

    fn create_stage(&mut self, slots: &[TargetColumn]) -> Result<()> {
        let columns = target::definitions(self, slots);
        let create = format!("DROP TABLE IF EXISTS temp.{STAGE}; CREATE TEMPORARY TABLE {STAGE} ({columns})");
        self.connection.execute_batch(&create).map_err(translate)
    }

    fn load(&mut self, table: &TableName, slots: &[TargetColumn], rows: &[Values<'_>]) -> Result<()> {
        let columns = Sql::list(slots.iter().map(|slot| ident(&slot.name)));
        let insert =
            format!("INSERT INTO {} ({columns}) VALUES ({})", ident(&table.name), vec!["?"; slots.len()].join(", "));
        let mut statement = self.connection.prepare(&insert).map_err(translate)?;
        let (types, mut scratch) = (slots.iter().map(held_as).collect::<Vec<_>>(), Vec::new());
        for row in rows.iter().enumerate() {
            target::each_value(row, &types, &mut scratch, |index, value, typed| {
                let cell = match (value, typed) {
                    (Value::Integer(number), _) if slots[index].loose => ValueRef::Integer(number),
                    (Value::Double(number), _) if slots[index].loose => ValueRef::Real(number),
                    (Value::Binary(bytes), _) if slots[index].loose => ValueRef::Blob(bytes),
                    (Value::Text(text), _) if slots[index].loose || types[index] == Type::Text => ValueRef::Text(text),
                    (_, Some(Typed::Null)) => ValueRef::Null,
                    (_, Some(Typed::Boolean(truth))) => ValueRef::Integer(truth.into()),
                    (_, Some(Typed::Integer(number))) => ValueRef::Integer(number),
                    (_, Some(Typed::Real(number))) if !number.is_nan() => ValueRef::Real(number.into()),
                    (_, Some(Typed::Double(number))) if !number.is_nan() => ValueRef::Real(number),
                    (_, Some(Typed::Text(text))) => ValueRef::Text(text.as_bytes()),
                    (_, Some(Typed::Binary(bytes))) => ValueRef::Blob(bytes),
                    _ => return None,
                };
                statement.raw_bind_parameter(index + 1, cell).ok()
            })?;
            statement.raw_execute().map_err(translate)?;
        }
        Ok(())
    }

    /// CROSS JOIN has the stage read first.
    fn delete_joined(&self, table: &Sql, other: &Sql, key: &[Sql], on: &Sql) -> String {
        let found = Sql::list(key.iter().map(|column| sql!("t.{column}")));
        let key = Sql::list(key.iter().cloned());
        format!(
            "DELETE FROM {table} WHERE ({key}) IN (SELECT {found} FROM {other} AS s CROSS JOIN {table} AS t ON {on})"
        )
    }

    /// Text that was written before a column was widened lacks the zeros that it has since.
    fn same(&self, slot: &TargetColumn, left: &Sql, right: &Sql) -> Sql {
        let trimmed = |value: &Sql| match slot.of {
            _ if slot.array => value.clone(),
            Type::Decimal(Some(_)) => sql!("iif(instr({value}, '.'), rtrim(rtrim({value}, '0'), '.'), {value})"),
            Type::Timestamp(_) => sql!("iif({value} LIKE '%T00:00:00', replace({value}, 'T00:00:00', ''), {value})"),
            _ => value.clone(),
        };
        sql!("{} IS {} COLLATE BINARY", trimmed(left), trimmed(right))
    }
}
