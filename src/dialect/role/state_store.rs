//! rowtap's own tables in the source.

use std::collections::BTreeSet;

use anyhow::Result;
use sea_query::{
    DeleteStatement, Expr, ExprTrait, InsertStatement, Query, QueryBuilder, QueryStatementWriter, SelectStatement,
    TableRef, UpdateStatement, Value, Values,
};

use super::catalog::ColumnTypes;
use super::connection::Connection;
use crate::dialect::row::TextRows;

/// Keeps captures, consumers, positions and the journal. What a transaction has written is durable once it commits, and
/// no stored text ever becomes SQL.
pub trait StateStore: Connection + ColumnTypes {
    /// The stems of rowtap's bookkeeping and change tables.
    fn own_tables(&mut self) -> Result<BTreeSet<String>>;

    /// Reads a table, keeping the rows whose column is `among` the given values.
    fn select(&mut self, state_table: StateTable, columns: &[&'static str], among: Among) -> Result<TextRows>;

    /// Must run in a transaction.
    fn write(&mut self, writes: &[Write]) -> Result<()>;
}

/// A column, and the values of which it must have one. `None` keeps every row.
pub type Among = Option<(&'static str, Vec<Field>)>;

/// The prefix of the [stems](StateTable::stem) of the tables that rowtap keeps in a destination.
pub const COPY_STEM: &str = "copy_";

#[derive(Clone, Copy, Debug)]
pub enum StateTable {
    Format,
    Captures,
    ChangeTables,
    Consumers,
    Positions,
    Journal,
    Runs,
}

impl StateTable {
    pub const ALL: [StateTable; 7] = [
        StateTable::Format,
        StateTable::Captures,
        StateTable::ChangeTables,
        StateTable::Consumers,
        StateTable::Positions,
        StateTable::Journal,
        StateTable::Runs,
    ];

    /// The name without the engine's schema or prefix.
    pub fn stem(self) -> &'static str {
        match self {
            StateTable::Format => "format",
            StateTable::Captures => "captures",
            StateTable::ChangeTables => "change_tables",
            StateTable::Consumers => "consumers",
            StateTable::Positions => "positions",
            StateTable::Journal => "journal",
            StateTable::Runs => "runs",
        }
    }

    /// The rights on it that a drain needs.
    pub(crate) fn rights(self) -> &'static str {
        match self {
            StateTable::Format | StateTable::ChangeTables => "SELECT",
            StateTable::Captures => "SELECT, UPDATE (resends, consumed, touched)",
            _ => "SELECT, INSERT, UPDATE, DELETE",
        }
    }
}

#[derive(Clone, Debug)]
pub enum Field {
    Number(i64),
    Text(String),
}

impl From<i64> for Field {
    fn from(number: i64) -> Self {
        Field::Number(number)
    }
}

impl From<&str> for Field {
    fn from(text: &str) -> Self {
        Field::Text(text.to_owned())
    }
}

impl From<Field> for Value {
    fn from(field: Field) -> Self {
        match field {
            Field::Number(number) => number.into(),
            Field::Text(text) => text.into(),
        }
    }
}

type Fields = Vec<(&'static str, Field)>;

/// A statement that writes one of rowtap's tables. It is given the table's name by the dialect that runs it.
#[derive(Clone, Debug)]
pub enum Write {
    Insert(StateTable, InsertStatement),
    Update(StateTable, UpdateStatement),
    Delete(StateTable, DeleteStatement),
}

fn all_equal(fields: Fields) -> Option<Expr> {
    fields.into_iter().map(|(column, field)| Expr::col(column).eq(Value::from(field))).reduce(ExprTrait::and)
}

fn expressions(fields: Fields) -> impl Iterator<Item = (&'static str, Expr)> {
    fields.into_iter().map(|(column, field)| (column, Expr::val(field)))
}

impl Write {
    pub(crate) fn insert(state_table: StateTable, values: impl Into<Fields>) -> Self {
        let (columns, values): (Vec<_>, Vec<_>) = expressions(values.into()).unzip();
        Self::Insert(state_table, Query::insert().columns(columns).values_panic(values).clone())
    }

    pub(crate) fn update(state_table: StateTable, values: impl Into<Fields>, matching: impl Into<Fields>) -> Self {
        let (values, matching) = (expressions(values.into()), all_equal(matching.into()));
        Self::Update(state_table, Query::update().values(values).and_where_option(matching).clone())
    }

    pub(crate) fn delete(state_table: StateTable, matching: impl Into<Fields>) -> Self {
        Self::Delete(state_table, Query::delete().and_where_option(all_equal(matching.into())).clone())
    }

    /// The SQL with placeholders, and the values to bind.
    pub(in crate::dialect) fn bound(
        &self,
        table: fn(StateTable) -> TableRef,
        builder: impl QueryBuilder,
    ) -> (String, Vec<Field>) {
        with_fields(match self.clone() {
            Self::Insert(state_table, mut statement) => statement.into_table(table(state_table)).build(builder),
            Self::Update(state_table, mut statement) => statement.table(table(state_table)).build(builder),
            Self::Delete(state_table, mut statement) => statement.from_table(table(state_table)).build(builder),
        })
    }

    /// The SQL with its values in place, for a script.
    pub(in crate::dialect) fn inline(&self, table: fn(StateTable) -> TableRef, builder: impl QueryBuilder) -> String {
        match self.clone() {
            Self::Insert(state_table, mut statement) => {
                QueryStatementWriter::to_string(statement.into_table(table(state_table)), builder)
            }
            Self::Update(state_table, mut statement) => statement.table(table(state_table)).to_string(builder),
            Self::Delete(state_table, mut statement) => statement.from_table(table(state_table)).to_string(builder),
        }
    }
}

/// Turns the values of a statement that sea-query has built back into fields.
pub(in crate::dialect) fn with_fields((sql, Values(values)): (String, Values)) -> (String, Vec<Field>) {
    let fields = values.into_iter().map(|value| match value {
        Value::BigInt(Some(number)) => Field::Number(number),
        // sea-query writes an empty list as a comparison of two constants.
        Value::Int(Some(number)) => Field::Number(number.into()),
        text => Field::Text(text.unwrap()),
    });
    (sql, fields.collect())
}

impl StateTable {
    pub(in crate::dialect) fn select(table: TableRef, columns: &[&'static str], among: Among) -> SelectStatement {
        let filter = among.map(|(column, fields)| Expr::col(column).is_in(fields.into_iter().map(Value::from)));
        Query::select().columns(columns.iter().copied()).from(table).and_where_option(filter).take()
    }
}
