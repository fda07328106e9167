//! Freezes the rows of a cascade between the trigger that logs them and the cascade itself.
//!
//! Shared locks would not do. A session that adds a child takes only a shared lock on the parent's entry in the
//! referenced index, so the child could arrive after its siblings were logged, and go with them unseen. And a shared
//! lock that the cascade must upgrade deadlocks with any session that waits for the row. So the trigger locks each
//! level exclusively, through the indexes that InnoDB uses, before it reads the next. With each row that will be
//! deleted it locks the row's entries in unique indexes, since a session that locked such an entry and then waited for the
//! row would deadlock with the cascade too.
//!
//! The server refuses FOR UPDATE (error 1442) on a table that the application's statement uses, as it always does the
//! table where the cascade starts. But it opens a trigger's tables beforehand, each alias with the strongest lock that
//! the trigger names for it, and InnoDB takes that lock on every read. So the queries say LOCK IN SHARE MODE, and code
//! that never runs says FOR UPDATE for the same aliases.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Cascade, Fate, ForeignKey, Node};
use crate::dialect::mysql::ident;
use crate::dialect::mysql::indexes::{Index, IndexesByTable};
use crate::dialect::sql::{Sql, sql};

/// The alias of the rows that a cascade changes. Only a trigger that locks it FOR UPDATE may use it, since the server
/// hands a query the weakest lock that any trigger has asked for under its alias.
pub const ROW: &str = "_row";

/// How to find rows by the columns at one end of a foreign key, or of a unique index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    pub(super) table: String,
    pub(super) columns: Vec<String>,
    /// The indexes that InnoDB may use for the key, the likeliest first.
    pub(super) indexes: Vec<String>,
    /// The columns are the whole primary key, so a lock on a row is a lock on its entry.
    pub(super) primary: bool,
    pub(super) unique: bool,
}

impl Lookup {
    /// Whether triggers that were made with this lookup still work, given the lookups that there are `now`.
    pub fn holds_in(&self, now: &[Lookup]) -> bool {
        let same = now
            .iter()
            .find(|now| (&now.table, &now.columns, now.primary) == (&self.table, &self.columns, self.primary));
        same.is_some_and(|now| self.indexes.iter().all(|index| now.indexes.contains(index)))
    }
}

/// A lookup for both ends of each of `keys`, and for each unique index of their tables.
pub fn lookups(keys: &[ForeignKey], indexes: &IndexesByTable) -> Vec<Lookup> {
    let indexes_of = |table: &String| indexes.get(table).into_iter().flatten();
    let lookup = |(table, columns): (&String, Vec<String>)| {
        let serving = indexes_of(table)
            .filter(|index| index.usable && index.starts_with(&columns))
            .sorted_by_key(|index| (!index.is_primary(), !index.unique, index.columns.len()))
            .take_while_inclusive(|index| !index.is_primary())
            .collect_vec();
        let exact = serving.first().filter(|index| index.unique && index.columns.len() == columns.len());
        Lookup {
            table: table.clone(),
            indexes: serving.iter().map(|index| index.name.clone()).collect(),
            primary: exact.is_some_and(|index| index.is_primary()),
            unique: exact.is_some(),
            columns,
        }
    };
    let ends = keys.iter().flat_map(|key| [(&key.child, key.columns.clone()), (&key.parent, key.references.clone())]);
    let is_on_columns = |index: &&Index| index.column_names().all(|name| !name.is_empty());
    let unique = ends.clone().flat_map(|(table, _)| {
        let unique = indexes_of(table).filter(|index| index.unique && !index.is_primary()).filter(is_on_columns);
        unique.map(move |index| (table, index.column_names().cloned().collect()))
    });
    ends.chain(unique).unique().map(lookup).collect()
}

/// Makes a query find rows of `table` by the index on `columns`. The optimizer may prefer a scan, which would lock
/// every row.
pub(super) fn index_hint(lookups: &[Lookup], table: &str, columns: &[String]) -> Sql {
    let lookup = lookups.iter().find(|lookup| lookup.table == table && lookup.columns == columns);
    let index = lookup.and_then(|lookup| lookup.indexes.first());
    index.map(|index| sql!(" FORCE INDEX ({})", ident(index))).unwrap_or_default()
}

/// An index in which other sessions look for the rows of a node.
struct Entry<'a> {
    alias: Sql,
    table: Sql,
    columns: &'a [String],
    unique: bool,
}

/// What a query adds to lock the index entries of its rows.
#[derive(Default)]
pub(super) struct EntryLocks {
    pub joins: Vec<Sql>,
    /// Always true. They keep MariaDB from dropping the joins.
    pub conditions: Vec<Sql>,
}

/// Whether the joins that lock index entries may repeat a row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeats {
    Allowed,
    /// Only unique indexes are joined.
    Forbidden,
}

impl Entry<'_> {
    /// The condition that finds the entry of `row`.
    fn of(&self, row: &'static str) -> Sql {
        Sql::join(self.columns.iter().map(|name| sql!("{}.{1} = {row}.{1}", self.alias, ident(name))), " AND ")
    }
}

impl<'a> Cascade<'a> {
    /// Each table and alias whose rows are to be locked exclusively.
    pub fn locked(&self) -> Vec<Sql> {
        let rows = self.edges.iter().map(|edge| sql!("{} AS {ROW}", ident(edge.to.0)));
        let entries = self.nodes().into_iter().flat_map(|node| {
            self.entries(node).into_iter().map(move |entry| sql!("{} AS {}", ident(node.0), entry.alias))
        });
        rows.chain(entries).unique_by(Sql::to_string).collect()
    }

    /// The queries that lock the entries of the row where the cascade starts. The application's statement has
    /// locked only the row itself.
    pub fn root_locks(&self) -> Vec<Sql> {
        let lock = |entry: &Entry<'_>| {
            sql!("SELECT count(*) FROM {} WHERE {} LOCK IN SHARE MODE", entry.table, entry.of("OLD"))
        };
        self.entries(self.root).iter().map(lock).collect()
    }

    /// Locks the index entries of a node's rows.
    pub(super) fn entry_locks(&self, node: Node<'a>, repeats: Repeats) -> EntryLocks {
        let mut locks = EntryLocks::default();
        for entry in self.entries(node).iter().filter(|entry| entry.unique || repeats == Repeats::Allowed) {
            let on = entry.of(ROW);
            locks.joins.push(sql!("LEFT JOIN {} ON {on}", entry.table));
            locks.conditions.push(sql!("({}.{} IS NULL OR {on})", entry.alias, ident(&entry.columns[0])));
        }
        locks
    }

    /// The children of `key`, in a FROM clause.
    pub(super) fn children(&self, key: &ForeignKey, alias: &'static str) -> Sql {
        sql!("{} AS {alias}{}", ident(&key.child), index_hint(self.lookups, &key.child, &key.columns))
    }

    fn entries(&self, node: Node<'a>) -> Vec<Entry<'a>> {
        let referenced =
            |lookup: &Lookup| self.edges.iter().any(|edge| edge.from == node && edge.key.references == lookup.columns);
        let lookups = self.lookups.iter().filter(|lookup| {
            lookup.table == node.0
                && !lookup.primary
                && (referenced(lookup) || (lookup.unique && node.1 == Fate::Deleted))
        });
        let indexes = lookups.flat_map(|lookup| lookup.indexes.iter().map(move |index| (index, lookup)));
        let entry = |((index, lookup), number): ((&String, &'a Lookup), usize)| {
            let alias = sql!("_entry_{number}");
            let table = sql!("{} AS {alias} FORCE INDEX ({})", ident(node.0), ident(index));
            Entry { table, alias, columns: &lookup.columns, unique: lookup.unique }
        };
        indexes.zip(1..).map(entry).collect()
    }
}
