//! Tells the drain which logged cascades never ran.
//!
//! A cascade is logged before it runs. Its changes name a *note*, a row in a table of rowtap's, which is deleted once
//! the cascade has run. If IGNORE skips the cascade, the note stays, and the changes that name it are void.

use anyhow::Result;
use askama::Template;

use super::metadata::EngineMetadata;
use super::{Db, own};
use crate::dialect::sql::{Sql, sql};
use crate::model::ChangeTable;

/// Finding unused notes scans the change table, so it is done only when that table has at most this many rows.
const FEW_CHANGES: u64 = 10_000;

/// The most notes that are deleted after one cut.
const MOST_DELETED: usize = 1000;

#[derive(Template)]
#[template(path = "mysql/unused_notes.sql")]
struct UnusedNotes<'a> {
    notes: &'a Sql,
    changes: Sql,
    limit: usize,
}

#[derive(Template)]
#[template(path = "mysql/voided_changes.sql")]
struct VoidedChanges {
    notes: Sql,
    changes: Sql,
    after: u64,
}

/// The table of notes, if cascades reach the captured table.
pub fn table(change_table: &ChangeTable) -> Result<Option<Sql>> {
    let cascades = EngineMetadata::of(&change_table.captured_schema.metadata)?.has_cascades();
    Ok(cascades.then(|| match change_table.captured_schema.revision {
        1 => own("cascades"),
        _ => name(change_table.id),
    }))
}

pub fn name(change_table: i64) -> Sql {
    own(&format!("cascades_{change_table}"))
}

/// The statements that delete the notes which no change names any more. `visible_changes` counts the rows of the
/// change table.
pub fn delete_unused(db: &mut Db, change_table: &ChangeTable, visible_changes: u64) -> Result<Vec<Sql>> {
    // The first revision has one table of notes for all change tables.
    let due = change_table.captured_schema.revision > 1 && (1..=FEW_CHANGES).contains(&visible_changes);
    let Some(notes) = table(change_table)?.filter(|_| due) else { return Ok(Vec::new()) };
    let query = UnusedNotes { notes: &notes, changes: own(&change_table.stem()), limit: MOST_DELETED }.render()?;
    let ids = db.column(&query)?;
    ids.iter().map(|id| Ok(sql!("DELETE FROM {notes} WHERE id = {}", id.parse::<u64>()?))).collect()
}

/// Whether a voided change past `after` may have happened after all. When IGNORE skips a row, MySQL 9.6 keeps the part
/// of the row's cascade that has run.
pub fn may_have_run(db: &mut Db, change_table: &ChangeTable, after: u64) -> Result<bool> {
    let may_keep = EngineMetadata::of(&change_table.captured_schema.metadata)?.server_cascades;
    let Some(notes) = table(change_table)?.filter(|_| may_keep) else { return Ok(false) };
    let query = VoidedChanges { notes, changes: own(&change_table.stem()), after }.render()?;
    Ok(!db.query(&query)?.is_empty())
}
