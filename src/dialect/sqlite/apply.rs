//! Writes a copy into SQLite. A value that SQLite has no type for is kept as the text that JSON Lines would have.

use anyhow::Result;
use askama::Template;
use rusqlite::types::ValueRef;
use sea_query::SqliteQueryBuilder;

use super::scan::placeholders;
use super::{Sqlite, ident, translate};
use crate::dialect::role::target::{self, Filled, ForeignKey, STAGE, TargetColumn};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{Connection, SqlTarget, TargetSchema};
use crate::format::typed::Typed;
use crate::model::{TableName, Type, Value, Values};

#[derive(Template)]
#[template(path = "sqlite/copy_nullable.sql")]
struct CopyNullable {
    name: Sql,
}

#[derive(Template)]
#[template(path = "sqlite/copy_filled.sql")]
struct CopyFilled {
    name: Sql,
}

#[derive(Template)]
#[template(path = "sqlite/copy_retype.sql")]
struct CopyRetype {
    table: Sql,
    column: Sql,
    type_name: Sql,
}

#[derive(Template)]
#[template(path = "sqlite/copy_replace.sql")]
struct CopyReplace {
    old: Sql,
    new: Sql,
}

/// The type in which the copy holds a column.
fn held_as(target_column: &TargetColumn) -> Type {
    match target_column.of {
        _ if target_column.array => Type::Text,
        Type::Unsigned => Type::Integer,
        Type::Boolean | Type::Integer | Type::Real | Type::Double | Type::Binary | Type::Any => target_column.of,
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
    /// The cache holds a whole batch. A batch that spilled to the file would keep readers out until its commit.
    /// `secure_delete` overwrites erased values in the file.
    fn start_copying(&mut self) -> Result<Option<String>> {
        self.connection.execute_batch("PRAGMA cache_size = -16000; PRAGMA secure_delete = on").map_err(translate)?;
        self.copying = true;
        Ok(None)
    }

    fn name_fits(&self, _name: &str) -> bool {
        true
    }

    /// SQLite enforces no length.
    fn limit_lengths(&self, target_columns: &mut [TargetColumn]) {
        target_columns.iter_mut().for_each(|target_column| target_column.length = None);
    }

    fn type_name(&self, target_column: &TargetColumn) -> Sql {
        Sql::trusted(match held_as(target_column) {
            Type::Boolean => "BOOLEAN",
            // A key of exactly INTEGER is the rowid, which holds nothing else.
            Type::Integer if target_column.loose && target_column.key.is_some() => "INT",
            Type::Integer => "INTEGER",
            Type::Real | Type::Double => "REAL",
            Type::Binary => "BLOB",
            Type::Any => "",
            _ => "TEXT",
        })
    }

    fn create_table(&self, table: &TableName, target_columns: &[TargetColumn]) -> String {
        target::create_table(self, table, target_columns, SqliteQueryBuilder)
    }

    fn add_column(&self, table: &TableName, target_column: &TargetColumn) -> String {
        target::add_column(self, table, target_column, SqliteQueryBuilder)
    }

    fn retype_column(&mut self, table: &TableName, target_column: &TargetColumn) -> Result<()> {
        let retype = CopyRetype {
            table: ident(&table.name),
            column: ident(&target_column.name),
            type_name: self.type_name(target_column),
        };
        self.atomically(&retype.render()?)
    }

    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>> {
        let query = CopyNullable { name: self.literal(&table.name) }.render()?;
        Ok(self.query(&query)?.into_iter().flatten().flatten().collect())
    }

    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        Ok(ForeignKey::parse(self.query(include_str!("../../../dialects/sqlite/copy_foreign_keys.sql"))?))
    }

    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()> {
        self.atomically(&CopyReplace { old: ident(&table.name), new: ident(&other.name) }.render()?)
    }

    fn filled(&mut self, table: &TableName) -> Result<Filled> {
        let generated = CopyFilled { name: self.literal(&table.name) }.render()?;
        Ok(Filled::parse(self.query(&generated)?))
    }
}

impl SqlTarget for Sqlite {
    fn suspend(&self, _key: &ForeignKey) -> [String; 2] {
        ["on", "off"].map(|deferred| sql!("PRAGMA defer_foreign_keys = {deferred}").to_string())
    }

    fn create_stage(&mut self, target_columns: &[TargetColumn]) -> Result<()> {
        let columns = target::definitions(self, target_columns);
        let create = sql!("DROP TABLE IF EXISTS temp.{STAGE}; CREATE TEMPORARY TABLE {STAGE} ({columns})");
        self.connection.execute_batch(&create).map_err(translate)
    }

    fn load(&mut self, table: &TableName, target_columns: &[TargetColumn], rows: &[Values<'_>]) -> Result<()> {
        let columns = Sql::list(target_columns.iter().map(|target_column| ident(&target_column.name)));
        let insert =
            sql!("INSERT INTO {} ({columns}) VALUES ({})", ident(&table.name), placeholders(target_columns.len()));
        let mut statement = self.connection.prepare(&insert).map_err(translate)?;
        let types: Vec<_> = target_columns.iter().map(held_as).collect();
        let mut scratch = Vec::new();
        for row in rows.iter().enumerate() {
            target::each_value(row, &types, &mut scratch, |index, value, typed| {
                let cell = match (value, typed) {
                    (Value::Integer(number), _) if target_columns[index].loose => ValueRef::Integer(number),
                    (Value::Double(number), _) if target_columns[index].loose => ValueRef::Real(number),
                    (Value::Binary(bytes), _) if target_columns[index].loose => ValueRef::Blob(bytes),
                    (Value::Text(text), _) if target_columns[index].loose || types[index] == Type::Text => {
                        ValueRef::Text(text)
                    }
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

    /// CROSS JOIN makes SQLite read the stage first.
    fn delete_joined(&self, table: &Sql, other: &Sql, key: &[Sql], on: &Sql) -> String {
        let found = Sql::list(key.iter().map(|column| sql!("t.{column}")));
        let key = Sql::list(key.iter().cloned());
        sql!("DELETE FROM {table} WHERE ({key}) IN (SELECT {found} FROM {other} AS s CROSS JOIN {table} AS t ON {on})")
            .to_string()
    }

    /// Text that was written before a column was widened lacks the trailing zeros that later text has.
    fn same(&self, target_column: &TargetColumn, left: &Sql, right: &Sql) -> Sql {
        let trimmed = |value: &Sql| match target_column.of {
            _ if target_column.array => value.clone(),
            Type::Decimal(Some(_)) => sql!("iif(instr({value}, '.'), rtrim(rtrim({value}, '0'), '.'), {value})"),
            Type::Timestamp(_) => sql!("iif({value} LIKE '%T00:00:00', replace({value}, 'T00:00:00', ''), {value})"),
            _ => value.clone(),
        };
        sql!("{} IS {} COLLATE BINARY", trimmed(left), trimmed(right))
    }
}
