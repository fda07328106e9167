//! The queries that find the rows of a cascade.
//!
//! Each node and edge becomes a common table expression, so a row that two paths reach is logged once, and a table
//! that refers to itself is a recursive expression. A cycle through several tables cannot be written that way; there the
//! trigger only notes that a cascade ran, and the table is sent again.

use itertools::Itertools;

use super::locks::{EntryLocks, Repeats};
use super::{Action, Cascade, Edge, Fate, Node, ROW};
use crate::dialect::mysql::{ident, identical};
use crate::dialect::sql::{Sql, sql};

/// Rows of the captured table, under the alias [`ROW`], that share a fate.
pub struct Effect {
    pub referring: Referring,
    pub joins: Sql,
    pub filter: Sql,
    /// Each column that changes, with its new value; none if the rows are deleted.
    pub changes: Vec<(String, Sql)>,
    /// The affected rows cannot be worked out. The query shows only that a cascade ran.
    pub unknown: bool,
}

/// The child's end of the foreign key that leads to an effect's rows.
pub struct Referring {
    pub columns: Vec<String>,
    /// The child table under the alias `t`, with a hint for the key's index.
    pub table: Sql,
}

/// What the rows of a node are selected for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// To follow the cascade further, in the WITH clause.
    Follow,
    /// To log them, after the WITH clause has defined every edge.
    Log,
}

impl<'a> Cascade<'a> {
    /// The variables that the WITH clause reads, each with its value. MariaDB parses a common table expression
    /// again for each further use, and then knows no OLD or NEW.
    pub fn inputs(&self) -> Vec<(Sql, Sql)> {
        let rows = sides(self.root).zip(["OLD", "NEW"]);
        let input = |((side, row), name)| {
            (sql!("@_rowtap_{}", self.node_column(self.root, side, name)), sql!("{row}.{}", ident(name)))
        };
        rows.flat_map(|row| self.referenced().into_iter().map(move |name| (row, name))).map(input).collect()
    }

    /// The WITH clause, and the effects that select from it.
    pub fn sql(&self) -> (Sql, Vec<Effect>) {
        let effects = match self.order() {
            Some(_) => [Fate::Deleted, Fate::Updated]
                .into_iter()
                .flat_map(|fate| self.effects((self.target, fate), Purpose::Log))
                .collect(),
            None => {
                let sign = |(number, edge)| Effect {
                    referring: self.referring(edge),
                    joins: self.first_join(number, edge),
                    filter: sql!("TRUE"),
                    changes: Vec::new(),
                    unknown: true,
                };
                self.numbered().filter(|(_, edge)| edge.from == self.root).map(sign).collect()
            }
        };
        let variables = Sql::list(self.inputs().into_iter().map(|(variable, _)| variable));
        (self.with(&sql!("SELECT {variables}")), effects)
    }

    /// A query that reads through every edge, and needs no OLD or NEW.
    pub fn trial(&self) -> Sql {
        let nodes = self.nodes();
        let edges = self.numbered().filter(|(_, edge)| nodes.contains(&edge.from));
        let counts = edges.map(|(number, edge)| sql!("(SELECT count(*) FROM {})", self.first_join(number, edge)));
        let values = sides(self.root).flat_map(|_| self.referenced()).map(|name| sql!("t.{}", ident(name)));
        let root = sql!("SELECT {} FROM {} AS t WHERE FALSE", Sql::list(values), ident(self.root.0));
        sql!("{}\n      SELECT {}", self.with(&root), Sql::join(counts, "\n        + "))
    }

    /// The nodes that queries can express, from the root down.
    pub(super) fn nodes(&self) -> Vec<Node<'a>> {
        self.order().unwrap_or(vec![self.root])
    }

    /// `root` selects the row where the cascade starts.
    fn with(&self, root: &Sql) -> Sql {
        let mut tables = Vec::new();
        for node in self.nodes() {
            tables.extend(self.node_table(node, root));
            let outgoing = self.numbered().filter(|(_, edge)| edge.from == node);
            tables.extend(outgoing.map(|(number, edge)| self.edge_table(number, edge)));
        }
        sql!("WITH RECURSIVE\n        {}", Sql::join(tables, ",\n        "))
    }

    /// The rows that one edge leads to.
    fn first_join(&self, number: usize, edge: &Edge<'_>) -> Sql {
        let child = self.children(edge.key, ROW);
        sql!("_rowtap_key_{number} AS k{number} STRAIGHT_JOIN {child} ON {}", matches(number, edge))
    }

    fn referring(&self, edge: &Edge<'_>) -> Referring {
        Referring { columns: edge.key.columns.clone(), table: self.children(edge.key, "t") }
    }

    fn node_name(&self, node: Node<'_>) -> Sql {
        sql!("_rowtap_rows_{}", self.numbered().find(|(_, edge)| edge.from == node).map_or(0, |(number, _)| number))
    }

    /// The node's column for the old (`o`) or new (`n`) value of a referenced column.
    fn node_column(&self, node: Node<'_>, side: char, name: &String) -> Sql {
        sql!("{side}{}", self.referenced_at(node).iter().position(|column| *column == name).unwrap_or(0))
    }

    /// The rows of one node, by the columns that others refer to.
    fn node_table(&self, node: Node<'a>, root: &Sql) -> Option<Sql> {
        let columns = self.referenced_at(node);
        let row = || columns.iter().map(|name| sql!("{ROW}.{}", ident(name))).collect_vec();
        let locks = self.entry_locks(node, Repeats::Allowed);
        let select = |values: Vec<Sql>, from: Sql, filter: Option<Sql>| {
            let from = Sql::join([from].into_iter().chain(locks.joins.clone()), "\n          ");
            let filter = Sql::join(filter.into_iter().chain(locks.conditions.clone()), " AND ");
            let filter = if filter.as_str().is_empty() { filter } else { sql!(" WHERE {filter}") };
            sql!("(SELECT {} FROM {from}{filter} LOCK IN SHARE MODE)", Sql::list(values))
        };
        let mut selects = Vec::new();
        if node == self.root {
            selects.push(root.clone());
        } else if node.1 == Fate::Updated {
            for effect in self.effects(node, Purpose::Follow) {
                let new = columns.iter().map(|name| effect.new_value(name));
                selects.push(select(row().into_iter().chain(new).collect(), effect.joins, Some(effect.filter)));
            }
        } else {
            let incoming = self.numbered().filter(|(_, edge)| edge.to == node && edge.from != node);
            selects.extend(incoming.map(|(number, edge)| select(row(), self.first_join(number, edge), None)));
        }
        for Edge { key, .. } in self.edges.iter().filter(|edge| edge.from == node && edge.to == node) {
            let pairs = key.columns.iter().zip(&key.references);
            let on = Sql::join(
                pairs.map(|(own, name)| sql!("{ROW}.{} = r.{}", ident(own), self.node_column(node, 'o', name))),
                " AND ",
            );
            let from = sql!("{} AS r STRAIGHT_JOIN {} ON {on}", self.node_name(node), self.children(key, ROW));
            selects.push(select(row(), from, None));
        }
        let names = sides(node).flat_map(|side| (0..columns.len()).map(move |place| sql!("{side}{place}")));
        (!columns.is_empty()).then(|| {
            sql!("{} ({}) AS ({})", self.node_name(node), Sql::list(names), Sql::join(selects, "\n          UNION "))
        })
    }

    /// The values that one foreign key's children lose, and the values that they get.
    fn edge_table(&self, number: usize, edge: &Edge<'_>) -> Sql {
        let references = &edge.key.references;
        let column = |side, name| self.node_column(edge.from, side, name);
        let values = sides(edge.from).flat_map(|side| {
            references.iter().enumerate().map(move |(place, name)| sql!("r.{} AS {side}{place}", column(side, name)))
        });
        let moved = references.iter().map(|name| {
            sql!("NOT CAST(r.{} AS BINARY) <=> CAST(r.{} AS BINARY)", column('o', name), column('n', name))
        });
        let filter =
            if edge.from.1 == Fate::Updated { sql!(" WHERE {}", Sql::join(moved, " OR ")) } else { Sql::default() };
        sql!(
            "_rowtap_key_{number} AS (SELECT DISTINCT {} FROM {} AS r{filter})",
            Sql::list(values),
            self.node_name(edge.from)
        )
    }

    /// The node's rows, split by the first edge that reaches each. When they are to be logged, rows that the
    /// cascade also deletes are left out of the updated rows.
    fn effects(&self, node: Node<'a>, purpose: Purpose) -> Vec<Effect> {
        let incoming = self.numbered().filter(|(_, edge)| edge.to == node).collect_vec();
        let deleting = self
            .numbered()
            .filter(|(_, edge)| {
                purpose == Purpose::Log && node.1 == Fate::Updated && edge.to == (node.0, Fate::Deleted)
            })
            .collect_vec();
        let effect = |(place, (number, edge)): (usize, &(usize, &Edge<'_>))| {
            let excluding = incoming[..place].iter().chain(&deleting);
            let changing = if node.1 == Fate::Updated { &incoming[place..] } else { &[] };
            let others = excluding.clone().chain(changing.iter().skip(1));
            let others = others.map(|(number, edge)| {
                sql!("LEFT JOIN _rowtap_key_{number} AS k{number} ON {}", matches(*number, edge))
            });
            let mut filter = excluding.map(|(number, _)| sql!("k{number}.o0 IS NULL")).collect_vec();
            if self.root == (node.0, Fate::Deleted) {
                // A row that refers to itself is logged by its own trigger.
                let same = self.referenced().into_iter().map(|name| identical(ROW, "OLD", name));
                filter.push(sql!("NOT ({})", Sql::join(same, " AND ")));
            }
            let locks = match purpose {
                Purpose::Log => self.entry_locks(node, Repeats::Forbidden),
                Purpose::Follow => EntryLocks::default(),
            };
            filter.extend(locks.conditions);
            let changed = changing.iter().flat_map(|(_, edge)| &edge.key.columns).unique();
            Effect {
                referring: self.referring(edge),
                joins: Sql::join(
                    [self.first_join(*number, edge)].into_iter().chain(others).chain(locks.joins),
                    "\n        ",
                ),
                filter: if filter.is_empty() { sql!("TRUE") } else { Sql::join(filter, " AND ") },
                changes: changed.map(|name| (name.clone(), assigned(name, changing))).collect(),
                unknown: false,
            }
        };
        incoming.iter().enumerate().map(effect).collect()
    }
}

impl Effect {
    pub fn new_value(&self, name: &str) -> Sql {
        self.changes
            .iter()
            .find(|(changed, _)| changed == name)
            .map_or_else(|| sql!("{ROW}.{}", ident(name)), |(_, value)| value.clone())
    }
}

/// `o` for the old values, and `n` too if the rows get new values.
fn sides(node: Node<'_>) -> impl Iterator<Item = char> {
    ['o', 'n'].into_iter().take(if node.1 == Fate::Updated { 2 } else { 1 })
}

/// Joins the children of an edge to the key values that they lose.
fn matches(number: usize, edge: &Edge<'_>) -> Sql {
    Sql::join(
        edge.key.columns.iter().enumerate().map(|(place, name)| sql!("{ROW}.{} = k{number}.o{place}", ident(name))),
        " AND ",
    )
}

/// The new value of the column `name`, from the first of `edges` that reaches the row.
fn assigned(name: &String, edges: &[(usize, &Edge<'_>)]) -> Sql {
    let case = |(number, edge): &(usize, &Edge<'_>)| {
        let place = edge.key.columns.iter().position(|column| column == name)?;
        let value = if edge.action == Action::Cascade { sql!("k{number}.n{place}") } else { sql!("NULL") };
        Some(sql!("WHEN k{number}.o0 IS NOT NULL THEN {value}"))
    };
    sql!("CASE {} ELSE {ROW}.{} END", Sql::join(edges.iter().filter_map(case), " "), ident(name))
}
