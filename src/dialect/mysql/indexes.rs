//! Reads the indexes of tables from the information schema.

use std::collections::HashMap;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::MySql;
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::Sql;

#[derive(Template)]
#[template(path = "mysql/describe_indexes.sql")]
struct DescribeIndexes<'a> {
    filter: &'a Sql,
    usable: &'static str,
}

row! {
    /// One column of one index.
    struct IndexColumnRow {
        table: String,
        index: String,
        unique: bool,
        column: String,
        prefix_only: bool,
        ascending: bool,
        usable: bool,
    }
}

/// By the name of their table, and then in the order of their own names.
pub(super) type IndexesByTable = HashMap<String, Vec<Index>>;

pub(super) struct Index {
    pub name: String,
    pub unique: bool,
    /// The index is a B-tree, and a query may name it.
    pub usable: bool,
    pub columns: Vec<IndexColumn>,
}

pub(super) struct IndexColumn {
    /// Empty where the index has an expression.
    pub name: String,
    /// The index holds only the start of each value.
    pub prefix_only: bool,
    pub ascending: bool,
}

impl Index {
    /// `rows` are all the rows of one index.
    fn from_rows(rows: &[IndexColumnRow]) -> Self {
        let column = |row: &IndexColumnRow| IndexColumn {
            name: row.column.clone(),
            prefix_only: row.prefix_only,
            ascending: row.ascending,
        };
        let first = &rows[0];
        Self {
            name: first.index.clone(),
            unique: first.unique,
            usable: first.usable,
            columns: rows.iter().map(column).collect(),
        }
    }

    pub fn is_primary(&self) -> bool {
        self.name == "PRIMARY"
    }

    pub fn column_names(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().map(|column| &column.name)
    }

    /// Whether the index begins with the whole values of `columns`, in that order.
    pub fn starts_with(&self, columns: &[String]) -> bool {
        let is_whole = |(own, name): (&IndexColumn, &String)| own.name.eq_ignore_ascii_case(name) && !own.prefix_only;
        self.columns.len() >= columns.len() && self.columns.iter().zip(columns).all(is_whole)
    }
}

impl MySql {
    /// The indexes of the tables that meet `filter`, a condition on `table_name`.
    pub(super) fn indexes(&mut self, filter: &Sql) -> Result<IndexesByTable> {
        let query = DescribeIndexes { filter, usable: self.flavor.usable_index }.render()?;
        let rows = IndexColumnRow::all(self.db.query(&query)?)?;
        let by_table = rows.into_iter().into_group_map_by(|row| row.table.clone());
        let indexes =
            |rows: &[IndexColumnRow]| rows.chunk_by(|a, b| a.index == b.index).map(Index::from_rows).collect();
        Ok(by_table.into_iter().map(|(table, rows)| (table, indexes(&rows))).collect())
    }
}
