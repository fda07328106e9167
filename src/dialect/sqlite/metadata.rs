//! What triggers need to know of a table besides its columns. It is stored with each change table.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::ident;
use super::schema_sql::{self, ROWID_NAMES};
use crate::dialect::sql::{Sql, sql};

const ROLES: [&str; 6] = ["before_insert", "before_update", "before_delete", "insert", "update", "delete"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct EngineMetadata {
    /// A name for the rowid that no column has taken. `None` for a table without a rowid.
    pub rowid: Option<String>,
    /// The column that is the rowid.
    pub rowid_column: Option<String>,
    /// Every unique index, since REPLACE can delete through any of them. A primary key is first.
    pub indexes: Vec<Index>,
    /// What REPLACE puts in place of a null, by column, as the schema spells it.
    pub defaults: BTreeMap<String, String>,
    /// By column, the collation under which an index's expressions compare it, unless that is BINARY.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub collations: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generated: Vec<String>,
    /// The CHECK constraints that keep malformed JSON from the indexes' expressions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Index {
    pub terms: Vec<Term>,
    pub filter: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Term {
    /// `None` if the term is just its one column.
    pub expression: Option<String>,
    pub columns: Vec<String>,
    pub collation: String,
}

/// A trigger that looks for conflicts in one index, and fires only for updates of that index's columns.
pub(super) struct IndexTrigger<'a> {
    pub role: String,
    pub index: &'a Index,
    pub columns: Vec<String>,
}

impl EngineMetadata {
    pub fn of(metadata: &serde_json::Value) -> Result<Self> {
        Ok(Self::deserialize(metadata)?)
    }

    /// The roles of the triggers of a table with these `columns`.
    pub fn roles(&self, columns: &[String]) -> Vec<String> {
        let of_indexes = self.index_triggers(columns).into_iter().map(|trigger| trigger.role);
        ROLES.map(String::from).into_iter().chain(of_indexes).collect()
    }

    /// An UPDATE needs an index's functions and collations only if it sets one of the index's columns, so a connection
    /// that lacks those functions can update the other columns. To keep that true, such an index gets a trigger of its
    /// own with UPDATE OF, which SQLite compiles under the same condition. UPDATE OF cannot follow a generated column.
    pub fn index_triggers(&self, columns: &[String]) -> Vec<IndexTrigger<'_>> {
        let mut triggers = Vec::new();
        for (place, index) in self.indexes.iter().enumerate().filter(|(_, index)| !index.runs_anywhere()) {
            let mut read = index.reads(columns);
            if self.names_rowid(&read) || index.texts().any(|text| self.names_rowid(&schema_sql::words(text))) {
                read.extend(self.rowid_column.iter().cloned().chain(ROWID_NAMES.map(String::from)));
            }
            if !read.is_empty() && !read.iter().any(|name| self.generated.contains(name)) {
                let role = format!("before_update_{}", place + 1);
                let columns = read.into_iter().unique().collect();
                triggers.push(IndexTrigger { role, index, columns });
            }
        }
        triggers
    }

    /// Whether any of `names` means the rowid.
    pub fn names_rowid(&self, names: &[String]) -> bool {
        let aliases = || ROWID_NAMES.into_iter().chain(self.rowid_column.as_deref());
        self.rowid.is_some() && names.iter().any(|name| aliases().any(|alias| alias.eq_ignore_ascii_case(name)))
    }
}

impl Term {
    /// The COLLATE clause under which the index compares this term.
    pub fn collate(&self) -> Sql {
        sql!(" COLLATE {}", ident(&self.collation))
    }
}

impl Index {
    /// The index's columns. `None` if it has an expression or a filter.
    pub fn columns(&self) -> Option<Vec<String>> {
        let column = |term: &Term| term.expression.is_none().then(|| term.columns[0].clone());
        self.terms.iter().map(column).collect::<Option<_>>().filter(|_| self.filter.is_none())
    }

    /// The index's expressions and its filter.
    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.terms.iter().filter_map(|term| term.expression.as_ref()).chain(&self.filter)
    }

    pub fn has_expression(&self) -> bool {
        self.terms.iter().any(|term| term.expression.is_some())
    }

    /// The table's `columns` that the index's terms and filter name.
    pub fn reads(&self, columns: &[String]) -> Vec<String> {
        let in_filter = self.filter.iter().flat_map(|filter| named_in(filter, columns));
        self.terms.iter().flat_map(|term| term.columns.clone()).chain(in_filter).unique().collect()
    }

    /// Whether the index is sure to need no function or collation that a connection may lack.
    pub fn runs_anywhere(&self) -> bool {
        self.texts().next().is_none() && self.terms.iter().all(|term| is_built_in(&term.collation))
    }
}

/// The `columns` whose names are in `expression`.
pub(super) fn named_in(expression: &str, columns: &[String]) -> Vec<String> {
    let words = schema_sql::words(expression);
    columns.iter().filter(|name| words.contains(&name.to_ascii_lowercase())).cloned().collect()
}

pub(super) fn is_built_in(collation: &str) -> bool {
    ["BINARY", "NOCASE", "RTRIM"].iter().any(|name| name.eq_ignore_ascii_case(collation))
}
