//! Works out which rows a foreign key's action will change, since those changes fire no triggers.
//!
//! Each table where a cascade can start gets a BEFORE trigger that follows the foreign keys down to the
//! captured table and logs what will happen there. The paths form a graph whose nodes are "rows deleted from X"
//! and "rows updated in X". `rows` turns the graph into queries, `locks` keeps their result true until the cascade
//! has run, and `order` takes those locks in InnoDB's order.

mod locks;
pub(super) mod order;
mod rows;

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub(super) use self::locks::{Lookup, ROW, lookups};
pub(super) use self::rows::{Effect, Referring};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Cascade,
    SetNull,
}

impl Action {
    pub fn parse(rule: &str) -> Option<Self> {
        match rule {
            "CASCADE" => Some(Self::Cascade),
            "SET NULL" => Some(Self::SetNull),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ForeignKey {
    pub child: String,
    pub columns: Vec<String>,
    pub parent: String,
    pub references: Vec<String>,
    /// The parent is in another database.
    pub elsewhere: bool,
    pub on_delete: Option<Action>,
    pub on_update: Option<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Deleted,
    Updated,
}

/// The rows of one table that share a fate.
type Node<'a> = (&'a str, Fate);

/// A foreign key's action, which leads from rows of the parent to rows of the child.
#[derive(Clone, Copy, PartialEq)]
struct Edge<'a> {
    key: &'a ForeignKey,
    from: Node<'a>,
    to: Node<'a>,
    action: Action,
}

/// All that one kind of write to one table can do to the captured table.
pub(super) struct Cascade<'a> {
    number: usize,
    root: Node<'a>,
    target: &'a str,
    edges: Vec<Edge<'a>>,
    lookups: &'a [Lookup],
}

/// The foreign keys along which a cascade can reach `table`.
pub(super) fn reaching(table: &str, by_child: &HashMap<&str, Vec<&ForeignKey>>) -> Vec<ForeignKey> {
    let mut above = BTreeSet::new();
    let mut queue = vec![table];
    while let Some(child) = queue.pop() {
        for key in by_child.get(child).into_iter().flatten().filter(|key| key.on_delete.or(key.on_update).is_some()) {
            if above.insert(*key) && !key.elsewhere {
                queue.push(&key.parent);
            }
        }
    }
    let above = above.into_iter().cloned().collect_vec();
    let used: BTreeSet<_> =
        all(table, &above, &[]).iter().flat_map(|cascade| &cascade.edges).map(|edge| edge.key.clone()).collect();
    used.into_iter().collect()
}

/// Every cascade that can reach the table `target`, numbered from 1.
pub(super) fn all<'a>(target: &'a str, keys: &'a [ForeignKey], lookups: &'a [Lookup]) -> Vec<Cascade<'a>> {
    let roots = keys.iter().map(|key| &*key.parent).sorted().dedup().cartesian_product([Fate::Deleted, Fate::Updated]);
    let graphs = roots.map(|root| (root, edges(root, target, keys))).filter(|(_, edges)| !edges.is_empty());
    graphs.zip(1..).map(|((root, edges), number)| Cascade { number, root, target, edges, lookups }).collect()
}

/// The event that `trigger` precedes, if it is the BEFORE trigger of a cascade. Such a name ends in [`Cascade::role`].
pub(super) fn fate_before(trigger: &str) -> Option<Fate> {
    let endings = [("_before_delete", Fate::Deleted), ("_before_update", Fate::Updated)];
    endings.into_iter().find(|(ending, _)| trigger.ends_with(ending)).map(|(_, fate)| fate)
}

/// The edges on the paths from `root` to the table `target`.
fn edges<'a>(root: Node<'a>, target: &str, keys: &'a [ForeignKey]) -> Vec<Edge<'a>> {
    let mut edges: Vec<Edge<'a>> = Vec::new();
    let mut grew = true;
    while grew {
        grew = false;
        for (key, fate) in keys.iter().cartesian_product([Fate::Deleted, Fate::Updated]) {
            let from = (&*key.parent, fate);
            let Some(action) = (if fate == Fate::Deleted { key.on_delete } else { key.on_update }) else { continue };
            let to = (&*key.child, if action == Action::Cascade { fate } else { Fate::Updated });
            let sets_off = |edge: &Edge<'_>| {
                edge.to == from
                    && (fate == Fate::Deleted || edge.key.columns.iter().any(|c| key.references.contains(c)))
            };
            // InnoDB refuses an update that comes back to a table which it has updated.
            let refused = fate == Fate::Updated && (to == from || to == root);
            let edge = Edge { key, from, to, action };
            if !refused && (from == root || edges.iter().any(sets_off)) && !edges.contains(&edge) {
                edges.push(edge);
                grew = true;
            }
        }
    }
    let mut useful: BTreeSet<Node<'_>> = edges.iter().map(|edge| edge.to).filter(|to| to.0 == target).collect();
    while let Some(edge) = edges.iter().find(|edge| useful.contains(&edge.to) && !useful.contains(&edge.from)) {
        useful.insert(edge.from);
    }
    edges.retain(|edge| useful.contains(&edge.to));
    edges
}

impl<'a> Cascade<'a> {
    pub fn parent(&self) -> &'a str {
        self.root.0
    }

    pub fn event(&self) -> &'static str {
        if self.root.1 == Fate::Deleted { "delete" } else { "update" }
    }

    pub fn role(&self, moment: &str) -> String {
        format!("cascade_{}_{moment}_{}", self.number, self.event())
    }

    /// The parent's columns whose change sets the cascade off.
    pub fn referenced(&self) -> Vec<&'a String> {
        self.referenced_at(self.root)
    }

    fn numbered(&self) -> impl Iterator<Item = (usize, &Edge<'a>)> {
        (1..).zip(&self.edges)
    }

    /// The nodes in topological order. `None` if a cycle passes through several nodes.
    fn order(&self) -> Option<Vec<Node<'a>>> {
        let mut left: BTreeSet<_> = self.edges.iter().flat_map(|edge| [edge.from, edge.to]).collect();
        let mut order = Vec::new();
        while !left.is_empty() {
            let waits = |node: Node<'_>| {
                self.edges.iter().any(|edge| edge.to == node && edge.from != node && left.contains(&edge.from))
            };
            let next = *left.iter().find(|node| !waits(**node))?;
            left.remove(&next);
            order.push(next);
        }
        Some(order)
    }

    fn referenced_at(&self, node: Node<'_>) -> Vec<&'a String> {
        self.edges.iter().filter(|edge| edge.from == node).flat_map(|edge| &edge.key.references).unique().collect()
    }
}
