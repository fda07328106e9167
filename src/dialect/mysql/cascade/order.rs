//! Locks the rows of a cascade in the order in which InnoDB would.
//!
//! Each captured table has a trigger of its own on the parent, which locks that table's rows level by level. InnoDB
//! follows one row to its last descendant before it takes the next. So while those triggers wait for a row, they hold
//! others that the cascade would not have reached yet, and deadlock with a transaction that writes them next.
//!
//! So a parent gets one more trigger, which all captured tables share. It fires first, and takes the locks with nested
//! subqueries, which the server runs depth first. It logs nothing and hides its errors, so capture is right without it.
//!
//! It names only the tables that the other triggers name. Once a table that a trigger names has been dropped, writes
//! under LOCK TABLES fail with error 1100, which no handler can catch.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::locks::index_hint;
use super::{Action, Fate, ForeignKey, Lookup};
use crate::dialect::mysql::{PREFIX, ident, identical};
use crate::dialect::sql::{Sql, sql, statement};

/// InnoDB refuses a cascade that goes deeper.
const DEEPEST: usize = 15;

/// Every statement on the parent opens a table for each step. Past this many, the deepest levels are left out.
const MOST_STEPS: usize = 60;

/// Any change to this template, even to a comment, renames the trigger and so replaces it at the next install.
#[derive(Template)]
#[template(path = "mysql/lock_order_trigger.sql")]
struct Definition {
    event: &'static str,
    parent: Sql,
    first: Sql,
    /// Each table and alias that the queries read.
    tables: Vec<Sql>,
    /// Each query, after the condition under which an update leaves it out.
    queries: Vec<(Option<Sql>, Sql)>,
}

/// The foreign keys along which cascades reach captured tables, and the indexes of their tables.
pub struct Graph<'a> {
    /// In the order of their names, as InnoDB keeps them.
    pub keys: &'a [ForeignKey],
    pub lookups: &'a [Lookup],
}

/// One lookup that InnoDB makes for a row that it deletes or updates: of the row's own entry in a secondary index, or
/// of its children.
struct Step<'a> {
    table: &'a str,
    columns: &'a [String],
    /// The row's columns that `columns` must equal.
    references: &'a [String],
    /// What InnoDB does for each row that it finds.
    nested: Vec<Step<'a>>,
}

/// The trigger that locks the rows of one parent's cascades.
pub struct LockOrderTrigger {
    /// Ends in a hash of the definition, so it changes whenever the definition does.
    pub name: String,
    pub create: String,
}

fn count(steps: &[Step<'_>]) -> usize {
    steps.iter().map(|step| 1 + count(&step.nested)).sum()
}

pub fn is_trigger(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|rest| rest.starts_with("lock_order_"))
}

impl<'a> Graph<'a> {
    /// The trigger for `parent`, which fires ahead of the trigger `first`. `None` if the cascade has only one step.
    pub fn trigger(&self, parent: &str, fate: Fate, first: &str) -> Result<Option<LockOrderTrigger>> {
        let mut steps = self.steps(parent, fate, None, 1);
        let deeper = (2..=DEEPEST).map(|depth| self.steps(parent, fate, None, depth));
        steps = deeper.take_while(|steps| count(steps) <= MOST_STEPS).last().unwrap_or(steps);
        if count(&steps) < 2 {
            return Ok(None);
        }
        let mut tables = Vec::new();
        let query = |step: &Step<'_>| {
            let unchanged = Sql::join(step.references.iter().map(|name| identical("NEW", "OLD", name)), " AND ");
            ((fate == Fate::Updated).then_some(unchanged), self.query(step, &sql!("OLD"), 6, &mut tables))
        };
        let queries = steps.iter().map(query).collect();
        let event = if fate == Fate::Deleted { "DELETE" } else { "UPDATE" };
        let definition = statement(&Definition { event, parent: ident(parent), first: ident(first), tables, queries })?;
        let name = format!("{PREFIX}lock_order_{:016x}", xxh3_64(definition.as_bytes()));
        let create = sql!("CREATE TRIGGER {} {}", ident(&name), Sql::trusted(definition)).to_string();
        Ok(Some(LockOrderTrigger { name, create }))
    }

    /// The steps for a row of `table`, down to `depth` levels. `changed` lists the columns that an update sets, if known.
    /// InnoDB goes through the indexes, the primary key first, and with each through the keys that refer to it.
    fn steps(&self, table: &str, fate: Fate, changed: Option<&[String]>, depth: usize) -> Vec<Step<'a>> {
        let is_changed = |columns: &[String]| changed.is_none_or(|changed| columns.iter().any(|c| changed.contains(c)));
        let lookups = self.lookups.iter().filter(|lookup| lookup.table == table && is_changed(&lookup.columns));
        let mut steps = Vec::new();
        for lookup in lookups.sorted_by_key(|lookup| (!lookup.primary, !lookup.unique, lookup.indexes.first())) {
            let references = &lookup.columns;
            let keys = self.keys.iter().filter(|key| key.parent == table && key.references == *references);
            let action = |key: &ForeignKey| if fate == Fate::Deleted { key.on_delete } else { key.on_update };
            let cascades = keys.filter_map(|key| Some((key, action(key)?))).collect_vec();
            if !lookup.primary && (!cascades.is_empty() || (lookup.unique && fate == Fate::Deleted)) {
                steps.push(Step { table: &lookup.table, columns: references, references, nested: Vec::new() });
            }
            for (key, action) in cascades.into_iter().filter(|_| depth > 0) {
                let nested = match (fate, action) {
                    (Fate::Deleted, Action::Cascade) => self.steps(&key.child, Fate::Deleted, None, depth - 1),
                    _ => self.steps(&key.child, Fate::Updated, Some(&key.columns), depth - 1),
                };
                steps.push(Step { table: &key.child, columns: &key.columns, references, nested });
            }
        }
        steps
    }

    /// A subquery that takes the locks of `step` for `row`. Adds what it reads to `tables`.
    fn query(&self, step: &Step<'_>, row: &Sql, indent: usize, tables: &mut Vec<Sql>) -> Sql {
        let alias = sql!("_step_{}", tables.len() + 1);
        let table = sql!("{} AS {alias}", ident(step.table));
        tables.push(table.clone());
        let pairs = step.columns.iter().zip(step.references);
        let on =
            Sql::join(pairs.map(|(own, theirs)| sql!("{alias}.{} = {row}.{}", ident(own), ident(theirs))), " AND ");
        let rows =
            sql!("FROM {table}{} WHERE {on} LOCK IN SHARE MODE", index_hint(self.lookups, step.table, step.columns));
        if step.nested.is_empty() {
            return sql!("(SELECT count(*) {rows})");
        }
        // CASE runs its tests in order. They cannot go in WHERE, since READ COMMITTED unlocks the rows that fail that.
        let test = |step| sql!("\n{:indent$}WHEN {} < 0 THEN 0", "", self.query(step, &alias, indent + 2, tables));
        sql!("(SELECT count(CASE{} END)\n{:indent$}{rows})", Sql::join(step.nested.iter().map(test), ""), "")
    }
}
