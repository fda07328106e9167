//! What differs between engines when one of them keeps a copy.

use std::fmt;

use anyhow::Result;
use sea_query::{ColumnDef, Index, IntoTableRef, SchemaBuilder, Table, TableRef};
use serde::{Deserialize, Serialize};

use super::connection::{Connection, TextRows};
use crate::dialect::sql::{Sql, sql};
use crate::format::typed::{self, Typed};
use crate::model::{TableName, Type, Value, Values};

/// A column of a table that rowtap writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TargetColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub of: Type,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub array: bool,
    /// Its values come from SQLite, and so need not be of its type.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub loose: bool,
    /// If it is in the primary key: among how many columns of text or bytes the room in that index is shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<usize>,
    /// That of an adopted table's key, whose index serves only a join under the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// The most characters of text, or bytes of a binary value, that it holds. Without it, there is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length: Option<u32>,
    /// The source's column, as it last was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceColumn>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retired: Option<Retired>,
}

/// What a copy remembers of a source's column, chiefly to know it under another name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceColumn {
    pub id: Option<i16>,
    /// Among the columns that are delivered, from 0.
    pub place: usize,
    pub declared: String,
    #[serde(rename = "type")]
    pub of: Type,
    /// Deletes lack its value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

/// The state of a column that the source no longer sends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retired {
    /// It becomes null in each row that changes.
    Dropped,
    /// As `Dropped`, and the values that remain should be erased.
    Excluded,
    /// It is not written any more, since it is empty or gone, or takes no null.
    Closed,
}

impl TargetColumn {
    pub fn new(name: &str, of: Type) -> Self {
        Self { name: name.to_owned(), of, ..Self::default() }
    }

    /// It holds text or bytes of any length.
    pub fn is_string(&self) -> bool {
        self.array || matches!(self.of, Type::Text | Type::Json(_) | Type::Any | Type::Binary | Type::Decimal(None))
    }

    /// Its type on an engine that has no arrays, and decimals of at most this precision and scale.
    pub(in crate::dialect) fn plain_type(&self, largest: (u16, u16)) -> Type {
        match self.of {
            Type::Decimal(Some((precision, scale))) if !self.array && precision <= largest.0 && scale <= largest.1 => {
                self.of
            }
            Type::Decimal(_) | Type::Json(_) | Type::Any => Type::Text,
            _ if self.array => Type::Text,
            other => other,
        }
    }
}

/// A value that its column cannot hold, by its place among the rows and the slots.
#[derive(Debug)]
pub struct ValueOutOfRange {
    pub row: usize,
    pub slot: usize,
}

impl fmt::Display for ValueOutOfRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value does not fit its column")
    }
}

impl std::error::Error for ValueOutOfRange {}

/// Hands each value of a row to `put`, with its slot's index and as its type. `put` returns `None` for a misfit.
#[inline]
pub(in crate::dialect) fn each_value(
    (row, values): (usize, &Values<'_>),
    types: &[Type],
    scratch: &mut Vec<u8>,
    mut put: impl FnMut(usize, Value<'_>, Option<Typed<'_>>) -> Option<()>,
) -> Result<(), ValueOutOfRange> {
    for (slot, (value, of)) in values.zip(types).enumerate() {
        put(slot, value, typed::convert(value, *of, scratch)).ok_or(ValueOutOfRange { row, slot })?;
    }
    Ok(())
}

/// The columns of an adopted table that the server fills.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filled {
    pub generated: Vec<String>,
    pub identity: Vec<String>,
}

impl Filled {
    /// From rows of a column's name, and whether it is generated rather than an identity.
    pub(in crate::dialect) fn parse(rows: TextRows) -> Self {
        let names =
            |flag| rows.iter().filter(|row| row[1].as_deref() == Some(flag)).flat_map(|row| row[0].clone()).collect();
        Self { generated: names("1"), identity: names("0") }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub name: String,
    pub table: TableName,
    pub parent: TableName,
    /// Each of the table's columns, with the parent's column that it refers to.
    pub columns: Vec<(String, String)>,
    /// A transaction may ask for it to be checked at its end.
    pub deferrable: bool,
}

impl ForeignKey {
    /// From rows of a key's name, whether it is deferrable, and the schema, table and column of the child and then of
    /// the parent. The rows of one key come together.
    pub(in crate::dialect) fn parse(rows: TextRows) -> Vec<Self> {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let table = |fields: &[Option<String>]| TableName { schema: fields[0].clone(), name: text(&fields[1]) };
        let key = |rows: &[Vec<Option<String>>]| Self {
            name: text(&rows[0][0]),
            deferrable: text(&rows[0][1]) == "1",
            table: table(&rows[0][2..]),
            parent: table(&rows[0][5..]),
            columns: rows.iter().map(|row| (text(&row[4]), text(&row[7]))).collect(),
        };
        rows.chunk_by(|a, b| a[..4] == b[..4]).map(key).collect()
    }
}

/// Creates and alters the tables of a copy. No change that it makes rounds or cuts a value.
pub trait TargetSchema: Connection {
    /// Sets the session up for writing copies. Returns the schema for new tables, if the engine has schemas.
    fn start_copying(&mut self) -> Result<Option<String>>;

    fn name_fits(&self, name: &str) -> bool;

    /// Names that differ only in case are the same to it.
    fn folds_case(&self) -> bool {
        true
    }

    /// How much of a column's [`TargetColumn::length`] the text takes.
    fn text_length(&self, text: &str) -> usize {
        text.chars().count()
    }

    /// Removes the [`TargetColumn::length`] of the columns that cannot have theirs in a table of these.
    fn limit_lengths(&self, slots: &mut [TargetColumn]);

    fn type_name(&self, slot: &TargetColumn) -> Sql;

    fn create_schema(&mut self, _name: &str) -> Result<()> {
        Ok(())
    }

    fn create_table(&self, table: &TableName, slots: &[TargetColumn]) -> String;

    fn add_column(&self, table: &TableName, slot: &TargetColumn) -> String;

    fn retype_column(&mut self, table: &TableName, slot: &TargetColumn) -> Result<()>;

    /// The views that keep a column's type from being changed, unless the engine's own error names them.
    fn views_on(&mut self, _table: &TableName, _column: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn rename_column(&self, table: &TableName, old: &str, new: &str) -> String {
        format!("ALTER TABLE {} RENAME COLUMN {} TO {}", self.qualified(table), self.ident(old), self.ident(new))
    }

    /// The names of the table's columns that take a null.
    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>>;

    /// All of the database's.
    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>>;

    /// Drops `table`, and gives its name to `other`, as one step.
    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()>;

    fn filled(&mut self, table: &TableName) -> Result<Filled>;
}

/// Writes rows into a copy exactly, or fails. In a joined statement, the table that is written is `t` and the other is `s`.
pub trait SqlTarget: Connection {
    /// It compares strings as if the shorter were padded, so a key needs their lengths too.
    fn pads_strings(&self) -> bool {
        false
    }

    /// [`Self::load`] takes any table, and not only the stage.
    fn loads_anywhere(&self) -> bool {
        true
    }

    /// The statements between which a transaction may break `key`. They may suspend other keys too.
    fn suspend(&self, key: &ForeignKey) -> [String; 2];

    /// The temporary table through which rows are merged.
    fn stage(&self) -> TableName {
        TableName::bare(STAGE)
    }

    /// Makes an empty stage, in place of any other. It may go when the transaction ends.
    fn create_stage(&mut self, slots: &[TargetColumn]) -> Result<()>;

    /// Adds rows by the engine's fastest path, in a transaction. Fails with a [`ValueOutOfRange`] rather than alter a value.
    fn load(&mut self, table: &TableName, slots: &[TargetColumn], rows: &[Values<'_>]) -> Result<()>;

    /// Runs `select` into `columns`, which include an identity column if `overriding`.
    fn insert(&self, table: &Sql, columns: &Sql, select: &Sql, _overriding: bool) -> String {
        format!("INSERT INTO {table} ({columns}) {select}")
    }

    /// `values` are pairs of a column and what it is set to.
    fn update_joined(&self, table: &Sql, other: &Sql, values: &[(Sql, Sql)], on: &Sql) -> String {
        format!("UPDATE {table} AS t SET {} FROM {other} AS s WHERE {on}", assignments("", values))
    }

    fn delete_joined(&self, table: &Sql, other: &Sql, _key: &[Sql], on: &Sql) -> String {
        format!("DELETE t FROM {table} AS t JOIN {other} AS s ON {on}")
    }

    /// True if the two are the very same value, or both null, and else false.
    fn same(&self, slot: &TargetColumn, left: &Sql, right: &Sql) -> Sql;

    /// A constant, from ISO 8601 in UTC.
    fn instant(&self, text: &str) -> Sql {
        self.literal(text)
    }

    /// Turns a value into what [`Self::query`] can return.
    fn as_text(&self, _slot: &TargetColumn, value: &Sql) -> Sql {
        value.clone()
    }

    fn truth(&self, truth: bool) -> Sql {
        sql!("{}", u8::from(truth))
    }
}

pub(in crate::dialect) const STAGE: &str = "_rowtap_copy_stage";

pub(in crate::dialect) fn assignments(prefix: &'static str, values: &[(Sql, Sql)]) -> Sql {
    Sql::list(values.iter().map(|(column, value)| sql!("{prefix}{column} = {value}")))
}

/// The columns of a stage, which may all be null.
pub(in crate::dialect) fn definitions(target: &dyn TargetSchema, slots: &[TargetColumn]) -> Sql {
    Sql::list(slots.iter().map(|slot| sql!("{} {} NULL", target.ident(&slot.name), target.type_name(slot))))
}

pub(in crate::dialect) fn table_ref(table: &TableName) -> TableRef {
    match table.clone() {
        TableName { schema: Some(schema), name } => (schema, name).into_table_ref(),
        TableName { schema: None, name } => name.into_table_ref(),
    }
}

pub(in crate::dialect) fn column_def(target: &dyn TargetSchema, slot: &TargetColumn) -> ColumnDef {
    let mut column = ColumnDef::new(slot.name.clone());
    column.custom(target.type_name(slot).to_string());
    if slot.key.is_some() {
        column.not_null();
    }
    column
}

pub(in crate::dialect) fn create_table(
    target: &dyn TargetSchema,
    table: &TableName,
    slots: &[TargetColumn],
    builder: impl SchemaBuilder,
) -> String {
    let (mut create, mut key) = (Table::create(), Index::create());
    create.table(table_ref(table));
    for slot in slots {
        create.col(column_def(target, slot));
        slot.key.inspect(|_| _ = key.col(slot.name.clone()));
    }
    if slots.iter().any(|slot| slot.key.is_some()) {
        create.primary_key(&mut key);
    }
    create.to_string(builder)
}

pub(in crate::dialect) fn add_column(
    target: &dyn TargetSchema,
    table: &TableName,
    slot: &TargetColumn,
    builder: impl SchemaBuilder,
) -> String {
    Table::alter().table(table_ref(table)).add_column(column_def(target, slot)).to_string(builder)
}
