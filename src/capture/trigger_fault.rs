//! Says how a change table's triggers differ from those that `install` made.

use std::collections::HashMap;

use crate::dialect::Trigger;
use crate::model::ChangeTable;

/// The first fault among `triggers`, which are all the triggers of the capture that `change_table` belongs to.
pub(super) fn trigger_fault(change_table: &ChangeTable, triggers: &[Trigger]) -> Option<String> {
    let trigger_specs = &change_table.captured_schema.trigger_specs;
    let states: HashMap<_, _> =
        triggers.iter().map(|trigger| ((&*trigger.name, &trigger.on), &trigger.state)).collect();
    for expected in trigger_specs {
        let name = change_table.trigger_name(&expected.role);
        let fault = match states.get(&(&*name, &expected.on)) {
            Some(state) if **state == expected.state => continue,
            Some(state) => format!("is {}, but should be {}", in_words(state), in_words(&expected.state)),
            None => "is gone".into(),
        };
        return Some(format!("rowtap's trigger \"{name}\" on table \"{}\" {fault}", expected.on));
    }
    (triggers.len() > trigger_specs.len()).then(|| "triggers from an earlier install remain".into())
}

/// Spells out the states that say too little alone. The dialects cannot reword them, because they are stored.
fn in_words(state: &str) -> &str {
    match state {
        // Postgres
        "enabled" => "enabled for ordinary sessions only",
        "always enabled" => "enabled for every session, including replication (ENABLE ALWAYS)",
        // SQL Server
        "first" => "enabled and set to fire first",
        "not first" => "enabled and not set to fire first",
        // MySQL and MariaDB
        "well" => "logging every change",
        other => other,
    }
}
