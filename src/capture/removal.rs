//! The statements that remove triggers and change tables.

use anyhow::Result;

use super::CaptureHealth;
use crate::bookkeeping::Capture;
use crate::dialect::{Trigger, TriggerDdl, Work};
use crate::model::ChangeTable;

/// Drops a capture's triggers and change tables, and deletes its rows in the state store.
pub(super) fn drop_capture(source: &dyn TriggerDdl, health: &CaptureHealth) -> Result<Work> {
    let mut work = drop_objects(source, &health.triggers, health.capture.change_tables.iter())?;
    work.drop_records.extend(health.capture.delete().iter().map(|write| source.inline(write)));
    Ok(work)
}

/// Drops the triggers, and then the change tables.
pub(super) fn drop_objects<'a>(
    source: &dyn TriggerDdl,
    triggers: &[Trigger],
    change_tables: impl Iterator<Item = &'a ChangeTable>,
) -> Result<Work> {
    let mut work = Work {
        locks: triggers.iter().map(|trigger| trigger.on.clone()).collect(),
        drop_triggers: triggers.iter().map(|trigger| source.drop_trigger(trigger)).collect(),
        ..Work::default()
    };
    for change_table in change_tables {
        work.drop.extend(source.drop_change_table(change_table)?);
        work.drop_records.push(source.inline(&Capture::delete_change_table(change_table)));
    }
    Ok(work)
}
