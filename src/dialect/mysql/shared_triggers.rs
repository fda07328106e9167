//! Keeps a trigger that [orders locks](super::cascade::order) on each table where a captured cascade starts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;

use super::cascade::order::{self, Graph, LockOrderTrigger};
use super::cascade::{self, Fate};
use super::indexes::IndexesByTable;
use super::{MySql, among, ident};
use crate::dialect::sql::sql;
use crate::dialect::{TriggerCatalog, TriggerDdl, Work};
use crate::model::{ChangeTable, TableName};

/// See [`TriggerDdl::shared_triggers`].
pub(super) fn reconcile(server: &mut MySql, works: &[&Work], added: &[ChangeTable]) -> Result<Vec<Work>> {
    let dropped: BTreeSet<_> = works.iter().flat_map(|work| &work.drop_triggers).collect();
    let mut present = server.own_triggers(None)?;
    present.retain(|trigger| !dropped.contains(&server.drop_trigger(trigger)));
    let new = added.iter().flat_map(|change_table| {
        change_table.captured_schema.trigger_specs.iter().map(|spec| (change_table.trigger_name(&spec.role), &spec.on))
    });
    // Triggers fire in the order in which they were made, which is that of their ids.
    let triggers = present.iter().map(|trigger| (trigger.name.clone(), &trigger.on)).chain(new);
    let triggers = triggers.sorted_by_key(|(name, _)| ChangeTable::id_in(name)).collect_vec();

    let captured = triggers.iter().filter(|(name, _)| name.ends_with("_insert")).map(|(_, on)| &*on.name).collect_vec();
    // For each parent and event, the cascade trigger that fires first.
    let mut firsts: BTreeMap<(&TableName, Fate), &str> = BTreeMap::new();
    for (name, on) in &triggers {
        if let Some(fate) = cascade::fate_before(name) {
            firsts.entry((on, fate)).or_insert(name);
        }
    }
    let all_keys = if firsts.is_empty() { Vec::new() } else { server.foreign_keys_by_name()? };
    let by_child = all_keys.iter().into_group_map_by(|key| &*key.child);
    let reaching: BTreeSet<_> = captured.iter().flat_map(|table| cascade::reaching(table, &by_child)).collect();
    let keys = all_keys.iter().filter(|key| reaching.contains(key) && !key.elsewhere).cloned().collect_vec();
    let tables = keys.iter().flat_map(|key| [&key.child, &key.parent]).unique().collect_vec();
    let indexes =
        if tables.is_empty() { IndexesByTable::new() } else { server.indexes(&among("table_name", tables))? };
    let graph = Graph { keys: &keys, lookups: &cascade::lookups(&keys, &indexes) };

    let mut by_parent: BTreeMap<&TableName, Work> = BTreeMap::new();
    let mut unwanted = present.iter().filter(|trigger| order::is_trigger(&trigger.name)).collect_vec();
    for ((parent, fate), first) in firsts {
        let Some(LockOrderTrigger { name, create }) = graph.trigger(&parent.name, fate, first)? else { continue };
        if unwanted.extract_if(.., |trigger| trigger.name == name).next().is_none() {
            // An attempt that was interrupted may have made the trigger.
            let drop_first = sql!("DROP TRIGGER IF EXISTS {}", ident(&name)).to_string();
            by_parent.entry(parent).or_default().create.extend([drop_first, create]);
        }
    }
    for trigger in unwanted {
        by_parent.entry(&trigger.on).or_default().create.push(server.drop_trigger(trigger));
    }
    Ok(by_parent.into_iter().map(|(parent, work)| Work { locks: vec![parent.clone()], ..work }).collect())
}
