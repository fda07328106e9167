//! Finds the row that stands in the way of a write in one unique index.
//!
//! An index's expression names bare columns. To apply it to `NEW`, a subquery gives NEW's values those names. `NEW.a`
//! has no affinity, and loses its collation too when it is wrapped to supply its default. So both are put back for an
//! expression that compares values.

use super::metadata::{EngineMetadata, Index, Term, named_in};
use super::schema_sql;
use super::{all, column_names, ident, types};
use crate::dialect::sql::{Sql, sql};
use crate::model::CapturedSchema;

pub(super) struct Conflict<'a> {
    captured_schema: &'a CapturedSchema,
    metadata: &'a EngineMetadata,
    index: &'a Index,
    /// The names of the table's columns.
    columns: Vec<String>,
}

impl<'a> Conflict<'a> {
    pub fn new(captured_schema: &'a CapturedSchema, metadata: &'a EngineMetadata, index: &'a Index) -> Self {
        Self { captured_schema, metadata, index, columns: column_names(captured_schema) }
    }

    /// True of a row `t` that may conflict with `NEW`.
    pub fn condition(&self) -> Sql {
        let equal = |term: &Term| match &term.expression {
            None => sql!("t.{} = {}{}", ident(&term.columns[0]), self.new_value(&term.columns[0]), term.collate()),
            Some(expression) => sql!("({}) = {}{}", self.plain(expression), self.applied(expression), term.collate()),
        };
        let filter = self.index.filter.iter().map(|filter| sql!("({})", self.plain(filter)));
        all(filter.chain(self.index.terms.iter().map(equal)))
    }

    /// Respells the index's `text` so that every connection reads it the same way in a trigger.
    pub fn plain(&self, text: &str) -> Sql {
        schema_sql::with_plain_strings(text, |name| {
            self.columns.iter().any(|column| column.eq_ignore_ascii_case(name))
                || self.metadata.names_rowid(&[name.to_owned()])
        })
    }

    fn new_value(&self, column: &str) -> Sql {
        match self.metadata.defaults.get(column) {
            Some(default) => sql!("coalesce(NEW.{}, {})", ident(column), schema_sql::default_value(default)),
            None => sql!("NEW.{}", ident(column)),
        }
    }

    /// The conditions under which SQLite itself computes `expression`, which could fail on other rows: the checks of
    /// its columns, and the index's filter. Before a write, neither the rowid nor a generated column is sure to have
    /// its final value, so a condition on either is of no use.
    fn guards(&self, expression: &str) -> Vec<String> {
        let read = named_in(expression, &self.columns);
        let checks = self.metadata.checks.iter();
        let checks = checks.filter(|check| named_in(check, &self.columns).iter().all(|name| read.contains(name)));
        let guards = checks.map(|check| format!("coalesce({check}, 1)")).chain(self.index.filter.clone());
        let is_settled = |guard: &String| {
            !self.metadata.names_rowid(&schema_sql::words(guard))
                && named_in(guard, &self.metadata.generated).is_empty()
        };
        guards.filter(is_settled).collect()
    }

    /// The value of `expression` for `NEW`.
    fn applied(&self, expression: &str) -> Sql {
        let guards = self.guards(expression);
        let text = format!("{expression} {}", guards.join(" "));
        let read = named_in(&text, &self.columns);
        let passes = all(guards.iter().map(|guard| sql!("({})", self.plain(guard))));
        let filter = if guards.is_empty() { Sql::default() } else { sql!(" WHERE {passes}") };
        let over = |value: &dyn Fn(&str) -> Sql| {
            let named = |name: &String| {
                let collation = self.metadata.collations.get(name).map_or("BINARY", String::as_str);
                sql!("{} COLLATE {} AS {}", value(name), ident(collation), ident(name))
            };
            let row = Sql::list(read.iter().map(named).chain([sql!("1")]));
            sql!("(SELECT {} FROM (SELECT {row}){filter})", self.plain(expression))
        };
        let as_it_is = over(&|name| self.new_value(name));
        let unchanged = |name: &String| Some(sql!("{} IS {} COLLATE BINARY", self.cast(name)?, self.new_value(name)));
        let unchanged: Vec<_> = read.iter().filter_map(unchanged).collect();
        if unchanged.is_empty() || !schema_sql::compares(&text) {
            return as_it_is;
        }
        let with_affinity = over(&|name| self.cast(name).unwrap_or(self.new_value(name)));
        sql!("CASE WHEN {}\n      THEN {with_affinity}\n      ELSE {as_it_is} END", all(unchanged.into_iter()))
    }

    /// Gives the new value its column's affinity. The cast alters a value of another type, such as a blob in a text column.
    fn cast(&self, name: &str) -> Option<Sql> {
        let column = self.captured_schema.columns.iter().find(|column| column.name == name)?;
        Some(sql!("CAST({} AS {})", self.new_value(name), types::affinity(&column.declared)?))
    }
}
