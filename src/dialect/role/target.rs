//! The roles of a database that keeps a copy: changing its tables, and writing rows to them.

use std::fmt;

use anyhow::Result;
use sea_query::{ColumnDef, Index, IntoTableRef, SchemaBuilder, Table, TableRef};
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use crate::dialect::row::{FromRow, TextRows, row};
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
    /// The column's values come from SQLite, and so need not be of the column's type.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub loose: bool,
    /// Set if the column is in the primary key: the number of text or binary columns that share the limited size of an
    /// index entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<usize>,
    /// The collation of an adopted table's key column. The table's index serves only joins in that collation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// The most characters of text, or bytes of a binary value, that the column holds. `None` means no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub length: Option<u32>,
    /// The source's column, as last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceColumn>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retired: Option<Retired>,
}

/// What a copy remembers of a source's column, chiefly to recognise that column after a rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceColumn {
    pub id: Option<i16>,
    /// The column's position among the columns that are delivered, from 0.
    pub place: usize,
    pub declared: String,
    #[serde(rename = "type")]
    pub of: Type,
    /// A delete's event lacks the column's value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

/// The state of a column that the source no longer sends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retired {
    /// The source dropped the column. The copy's column becomes null in each row that changes.
    Dropped,
    /// As `Dropped`, and the values that remain should be erased.
    Excluded,
    /// The column is not written any more, because it is empty or gone, or accepts no null.
    Closed,
}

impl TargetColumn {
    pub fn new(name: &str, of: Type) -> Self {
        Self { name: name.to_owned(), of, ..Self::default() }
    }

    /// Whether the column holds text or bytes that vary in length.
    pub fn is_string(&self) -> bool {
        self.array || matches!(self.of, Type::Text | Type::Json(_) | Type::Any | Type::Binary | Type::Decimal(None))
    }

    /// The column's type on an engine that has no arrays, and whose decimals have at most the `largest` precision and
    /// scale.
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

/// A value that its column cannot hold, given by the indexes of its row and its column.
#[derive(Debug)]
pub struct ValueOutOfRange {
    pub row: usize,
    pub column: usize,
}

impl fmt::Display for ValueOutOfRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value does not fit its column")
    }
}

impl std::error::Error for ValueOutOfRange {}

/// Calls `put` for each value of a row, with the column's index, the value, and the value converted to the column's
/// type. `put` returns `None` if the column cannot hold the value.
#[inline]
pub(in crate::dialect) fn each_value(
    (row, values): (usize, &Values<'_>),
    types: &[Type],
    scratch: &mut Vec<u8>,
    mut put: impl FnMut(usize, Value<'_>, Option<Typed<'_>>) -> Option<()>,
) -> Result<(), ValueOutOfRange> {
    for (column, (value, of)) in values.zip(types).enumerate() {
        put(column, value, typed::convert(value, *of, scratch)).ok_or(ValueOutOfRange { row, column })?;
    }
    Ok(())
}

/// The columns of an adopted table that the server fills.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filled {
    pub generated: Vec<String>,
    pub identity: Vec<String>,
}

row! {
    struct FilledColumn {
        name: String,
        /// False for an identity column.
        is_generated: bool,
    }
}

impl Filled {
    /// From a result whose columns are those of [`FilledColumn`].
    pub(in crate::dialect) fn parse(rows: TextRows) -> Self {
        let mut filled = Self::default();
        for FilledColumn { name, is_generated } in text_rows(rows) {
            if is_generated { filled.generated.push(name) } else { filled.identity.push(name) }
        }
        filled
    }
}

/// Reads rows whose fields are all text or flags, and so cannot be malformed.
fn text_rows<T: FromRow>(rows: TextRows) -> Vec<T> {
    rows.into_iter().map(|row| T::from_fields(row.into_iter()).expect("any field reads as text or a flag")).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub name: String,
    pub table: TableName,
    pub parent: TableName,
    /// Each of the table's columns, with the parent's column that it refers to.
    pub columns: Vec<(String, String)>,
    /// A transaction may defer the key's check until it commits.
    pub deferrable: bool,
}

row! {
    struct ForeignKeyColumn {
        key_name: String,
        deferrable: bool,
        schema: Option<String>,
        table: String,
        column: String,
        parent_schema: Option<String>,
        parent_table: String,
        parent_column: String,
    }
}

impl ForeignKey {
    /// From a result whose columns are those of [`ForeignKeyColumn`], and in which the rows of one key are adjacent.
    pub(in crate::dialect) fn parse(rows: TextRows) -> Vec<Self> {
        let key = |rows: &[ForeignKeyColumn]| {
            let first = &rows[0];
            Self {
                name: first.key_name.clone(),
                deferrable: first.deferrable,
                table: TableName { schema: first.schema.clone(), name: first.table.clone() },
                parent: TableName { schema: first.parent_schema.clone(), name: first.parent_table.clone() },
                columns: rows.iter().map(|row| (row.column.clone(), row.parent_column.clone())).collect(),
            }
        };
        let rows: Vec<ForeignKeyColumn> = text_rows(rows);
        rows.chunk_by(|a, b| a.key_name == b.key_name && a.schema == b.schema && a.table == b.table).map(key).collect()
    }
}

/// Creates and alters the tables of a copy. No change that it makes rounds or cuts a value.
pub trait TargetSchema: Connection {
    /// Sets the session up for writing copies. Returns the schema for new tables, if the engine has schemas.
    fn start_copying(&mut self) -> Result<Option<String>>;

    fn name_fits(&self, name: &str) -> bool;

    /// Whether the engine treats names that differ only in case as the same.
    fn folds_case(&self) -> bool {
        true
    }

    /// How much of a column's [`TargetColumn::length`] the text takes.
    fn text_length(&self, text: &str) -> usize {
        text.chars().count()
    }

    /// Removes the [`TargetColumn::length`] of each column whose length the engine cannot declare in a table that has
    /// these columns.
    fn limit_lengths(&self, columns: &mut [TargetColumn]);

    fn type_name(&self, column: &TargetColumn) -> Sql;

    fn create_schema(&mut self, _name: &str) -> Result<()> {
        Ok(())
    }

    fn create_table(&self, table: &TableName, columns: &[TargetColumn]) -> String;

    fn add_column(&self, table: &TableName, column: &TargetColumn) -> String;

    fn retype_column(&mut self, table: &TableName, column: &TargetColumn) -> Result<()>;

    /// The views that keep a column's type from being changed, unless the engine's own error names them.
    fn views_on(&mut self, _table: &TableName, _column: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn rename_column(&self, table: &TableName, old: &str, new: &str) -> String {
        sql!("ALTER TABLE {} RENAME COLUMN {} TO {}", self.qualified(table), self.ident(old), self.ident(new))
            .to_string()
    }

    /// The names of the table's columns that accept a null.
    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>>;

    /// Every foreign key in the database.
    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>>;

    /// Drops `table`, and gives its name to `other`, as one step.
    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()>;

    fn filled(&mut self, table: &TableName) -> Result<Filled>;
}

/// Writes rows into a copy exactly, or fails. In a statement that joins two tables, the table that is written has the
/// alias `t`, and the other table has the alias `s`.
pub trait SqlTarget: Connection {
    /// Whether the engine ignores trailing spaces when it compares strings. A key then needs their lengths too.
    fn pads_strings(&self) -> bool {
        false
    }

    /// Whether [`Self::load`] can write to any table, and not only to the stage.
    fn loads_anywhere(&self) -> bool {
        true
    }

    /// Two statements, between which a transaction may violate `key`. They may suspend other keys too.
    fn suspend(&self, key: &ForeignKey) -> [String; 2];

    /// The temporary table through which rows are merged.
    fn stage(&self) -> TableName {
        TableName::bare(STAGE)
    }

    /// Creates an empty stage, in place of any earlier stage. The stage may vanish when the transaction ends.
    fn create_stage(&mut self, columns: &[TargetColumn]) -> Result<()>;

    /// Adds rows by the engine's fastest path, in a transaction. Fails with a [`ValueOutOfRange`] rather than alter a
    /// value. Callers use [`try_load`], which tells that failure from others.
    fn load(&mut self, table: &TableName, columns: &[TargetColumn], rows: &[Values<'_>]) -> Result<()>;

    /// The statement that inserts the result of `select` into `columns`. If `overriding`, an identity column is among
    /// them.
    fn insert(&self, table: &Sql, columns: &Sql, select: &Sql, _overriding: bool) -> String {
        sql!("INSERT INTO {table} ({columns}) {select}").to_string()
    }

    /// The statement that updates `table` from `other`. `values` pairs each column with its new value.
    fn update_joined(&self, table: &Sql, other: &Sql, values: &[(Sql, Sql)], on: &Sql) -> String {
        sql!("UPDATE {table} AS t SET {} FROM {other} AS s WHERE {on}", assignments("", values)).to_string()
    }

    fn delete_joined(&self, table: &Sql, other: &Sql, _key: &[Sql], on: &Sql) -> String {
        sql!("DELETE t FROM {table} AS t JOIN {other} AS s ON {on}").to_string()
    }

    /// A condition that is true if the two values are exactly the same or both null, and false otherwise.
    fn same(&self, column: &TargetColumn, left: &Sql, right: &Sql) -> Sql;

    /// A constant for an instant, from its text in ISO 8601 in UTC.
    fn instant(&self, text: &str) -> Sql {
        self.literal(text)
    }

    /// An expression that turns `value` into text that [`Connection::query`] can return.
    fn as_text(&self, _column: &TargetColumn, value: &Sql) -> Sql {
        value.clone()
    }

    fn truth(&self, truth: bool) -> Sql {
        sql!("{}", u8::from(truth))
    }
}

/// How [`try_load`] ended.
pub enum Loaded {
    All,
    OutOfRange(ValueOutOfRange),
}

/// As [`SqlTarget::load`], but a value that its column cannot hold is an outcome and not an error.
pub fn try_load(
    target: &mut dyn SqlTarget,
    table: &TableName,
    columns: &[TargetColumn],
    rows: &[Values<'_>],
) -> Result<Loaded> {
    match target.load(table, columns, rows) {
        Ok(()) => Ok(Loaded::All),
        Err(error) => error.downcast().map(Loaded::OutOfRange),
    }
}

pub(in crate::dialect) const STAGE: &str = "_rowtap_copy_stage";

pub(in crate::dialect) fn assignments(prefix: &'static str, values: &[(Sql, Sql)]) -> Sql {
    Sql::list(values.iter().map(|(column, value)| sql!("{prefix}{column} = {value}")))
}

/// The column definitions of a stage, in which every column accepts null.
pub(in crate::dialect) fn definitions(target: &dyn TargetSchema, columns: &[TargetColumn]) -> Sql {
    Sql::list(columns.iter().map(|column| sql!("{} {} NULL", target.ident(&column.name), target.type_name(column))))
}

pub(in crate::dialect) fn table_ref(table: &TableName) -> TableRef {
    match table.clone() {
        TableName { schema: Some(schema), name } => (schema, name).into_table_ref(),
        TableName { schema: None, name } => name.into_table_ref(),
    }
}

pub(in crate::dialect) fn column_def(target: &dyn TargetSchema, column: &TargetColumn) -> ColumnDef {
    let mut definition = ColumnDef::new(column.name.clone());
    definition.custom(target.type_name(column).to_string());
    if column.key.is_some() {
        definition.not_null();
    }
    definition
}

pub(in crate::dialect) fn create_table(
    target: &dyn TargetSchema,
    table: &TableName,
    columns: &[TargetColumn],
    builder: impl SchemaBuilder,
) -> String {
    let mut create = Table::create();
    let mut key = Index::create();
    create.table(table_ref(table));
    for column in columns {
        create.col(column_def(target, column));
        if column.key.is_some() {
            key.col(column.name.clone());
        }
    }
    if columns.iter().any(|column| column.key.is_some()) {
        create.primary_key(&mut key);
    }
    create.to_string(builder)
}

pub(in crate::dialect) fn add_column(
    target: &dyn TargetSchema,
    table: &TableName,
    column: &TargetColumn,
    builder: impl SchemaBuilder,
) -> String {
    Table::alter().table(table_ref(table)).add_column(column_def(target, column)).to_string(builder)
}
