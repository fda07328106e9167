//! Freezes the rows of a cascade between the trigger that logs them and the cascade itself.
//!
//! Shared locks would not do. A session that adds a child takes only a shared lock on the parent's entry in the
//! referenced index, so the child could arrive after its siblings were logged, and go with them unseen. And a shared
//! lock that the cascade must upgrade deadlocks with any session that waits for the row. So the trigger locks each
//! level exclusively, through the indexes that InnoDB uses, before it reads the next. With each row that will be
//! deleted it locks the row's entries in unique indexes, since a session that took one of those and then waited for the
//! row would deadlock with the cascade too.
//!
//! The server refuses FOR UPDATE (error 1442) on a table that the application's statement uses, as it always does the
//! table where the cascade starts. But it opens a trigger's tables beforehand, each alias with the strongest lock that
//! the trigger names for it, and InnoDB takes that lock on every read. So the queries say LOCK IN SHARE MODE, and code
//! that never runs says FOR UPDATE for the same aliases.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Cascade, Fate, ForeignKey, Node};
use crate::dialect::mysql::catalog::{ByTable, IndexPart};
use crate::dialect::mysql::ident;
use crate::dialect::sql::{Sql, sql};

const PRIMARY: &str = "PRIMARY";

/// The alias of the rows that a cascade changes. Only a trigger that locks it FOR UPDATE may use it, since the server
/// hands a query the weakest lock that any trigger has asked for under its alias.
pub const ROW: &str = "_row";

/// How to find rows by the columns at one end of a foreign key, or of a unique index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    pub(super) table: String,
    pub(super) columns: Vec<String>,
    /// Those that InnoDB may use for the key, the likeliest first.
    pub(super) indexes: Vec<String>,
    /// The columns are the whole primary key, so a lock on a row is a lock on its entry.
    pub(super) primary: bool,
    pub(super) unique: bool,
}

impl Lookup {
    /// Whether triggers that were made with this one still work.
    pub fn holds_in(&self, now: &[Lookup]) -> bool {
        let same = now
            .iter()
            .find(|now| (&now.table, &now.columns, now.primary) == (&self.table, &self.columns, self.primary));
        same.is_some_and(|now| self.indexes.iter().all(|index| now.indexes.contains(index)))
    }
}

/// For both ends of each key, and for the unique indexes of their tables.
pub fn lookups(keys: &[ForeignKey], indexes: &ByTable<7>) -> Vec<Lookup> {
    let of = |table: &String| indexes.get(table).into_iter().flat_map(|parts| parts.chunk_by(|a, b| a[1] == b[1]));
    let lookup = |(table, columns): (&String, Vec<String>)| {
        let serves = |parts: &&[IndexPart]| {
            let whole =
                |(part, column): (&IndexPart, &String)| part[3].eq_ignore_ascii_case(column) && part[4].is_empty();
            parts[0][6] == "1" && parts.len() >= columns.len() && parts.iter().zip(&columns).all(whole)
        };
        let rank = |parts: &&[IndexPart]| (parts[0][1] != PRIMARY, parts[0][2] != "0", parts.len());
        let serving = of(table).filter(serves).sorted_by_key(rank);
        let serving = serving.take_while_inclusive(|parts| parts[0][1] != PRIMARY).collect_vec();
        let exact = serving.first().filter(|parts| parts[0][2] == "0" && parts.len() == columns.len());
        Lookup {
            table: table.clone(),
            indexes: serving.iter().map(|parts| parts[0][1].clone()).collect(),
            primary: exact.is_some_and(|parts| parts[0][1] == PRIMARY),
            unique: exact.is_some(),
            columns,
        }
    };
    let ends = keys.iter().flat_map(|key| [(&key.child, key.columns.clone()), (&key.parent, key.references.clone())]);
    // A part of an index on an expression has no column.
    let is_unique = |parts: &&[IndexPart]| {
        parts[0][2] == "0" && parts[0][1] != PRIMARY && parts.iter().all(|part| !part[3].is_empty())
    };
    let unique = ends.clone().flat_map(|(table, _)| {
        of(table).filter(is_unique).map(move |parts| (table, parts.iter().map(|part| part[3].clone()).collect()))
    });
    ends.chain(unique).unique().map(lookup).collect()
}

/// Has a query find rows of `table` by the index on `columns`. A scan, which the optimizer may prefer, would lock every row.
pub(super) fn index_hint(lookups: &[Lookup], table: &str, columns: &[String]) -> Sql {
    let lookup = lookups.iter().find(|lookup| lookup.table == table && lookup.columns == columns);
    let index = lookup.and_then(|lookup| lookup.indexes.first());
    index.map(|index| sql!(" FORCE INDEX ({})", ident(index))).unwrap_or_default()
}

/// An index in which others look for the rows of a node.
struct Entry<'a> {
    alias: Sql,
    table: Sql,
    columns: &'a [String],
    unique: bool,
}

impl Entry<'_> {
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

    /// The queries that lock the entries of the row where the cascade starts. Its statement has locked the row alone.
    pub fn root_locks(&self) -> Vec<Sql> {
        let lock = |entry: &Entry<'_>| {
            sql!("SELECT count(*) FROM {} WHERE {} LOCK IN SHARE MODE", entry.table, entry.of("OLD"))
        };
        self.entries(self.root).iter().map(lock).collect()
    }

    /// The joins that lock the entries of a node's rows, and conditions, always true, that keep MariaDB from
    /// dropping those joins. With `once`, only those that repeat no row.
    pub(super) fn entry_locks(&self, node: Node<'a>, once: bool) -> (Vec<Sql>, Vec<Sql>) {
        let lock = |entry: &Entry<'_>| {
            let (on, first) = (entry.of(ROW), ident(&entry.columns[0]));
            (sql!("LEFT JOIN {} ON {on}", entry.table), sql!("({}.{first} IS NULL OR {on})", entry.alias))
        };
        self.entries(node).iter().filter(|entry| entry.unique || !once).map(lock).unzip()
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
