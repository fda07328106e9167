//! A cascade is logged before it happens, and its rows name a note that is deleted once it has. If IGNORE skips the
//! cascade, the note stays and voids them.

use anyhow::Result;

use crate::dialect::mysql::catalog::EngineMetadata;
use crate::dialect::mysql::{Db, own};
use crate::dialect::sql::Sql;
use crate::model::ChangeTable;

/// Notes are forgotten once no more than this many changes must be searched for them.
const FEW_CHANGES: u64 = 10_000;

/// How many notes one cut forgets.
const MOST_FORGOTTEN: usize = 1000;

/// The table of notes, if cascades reach the captured one.
pub fn table(change_table: &ChangeTable) -> Result<Option<Sql>> {
    let cascades = !EngineMetadata::of(&change_table.captured_schema.metadata)?.foreign_keys.is_empty();
    Ok(cascades.then(|| match change_table.captured_schema.revision {
        1 => own("cascades"),
        _ => name(change_table.id),
    }))
}

pub fn name(change_table: i64) -> Sql {
    own(&format!("cascades_{change_table}"))
}

/// The statements that delete the notes which no change names any more. The view sees that many `changes`.
pub fn spent(db: &mut Db, change_table: &ChangeTable, changes: u64) -> Result<Vec<String>> {
    // The first revision has one table of notes for all change tables.
    let due = change_table.captured_schema.revision > 1 && (1..=FEW_CHANGES).contains(&changes);
    let Some(notes) = table(change_table)?.filter(|_| due) else { return Ok(Vec::new()) };
    let named = format!("SELECT cascade_id FROM {} WHERE cascade_id IS NOT NULL", own(&change_table.stem()));
    let ids = db.column(&format!("SELECT id FROM {notes} WHERE id NOT IN ({named}) LIMIT {MOST_FORGOTTEN}"))?;
    ids.iter().map(|id| Ok(format!("DELETE FROM {notes} WHERE id = {}", id.parse::<u64>()?))).collect()
}

/// Whether a voided change past `after` may have happened after all. When IGNORE skips a row, MySQL 9.6 keeps the part
/// of its cascade that has run.
pub fn in_doubt(db: &mut Db, change_table: &ChangeTable, after: u64) -> Result<bool> {
    let may_keep = EngineMetadata::of(&change_table.captured_schema.metadata)?.server_cascades;
    let Some(notes) = table(change_table)?.filter(|_| may_keep) else { return Ok(false) };
    let changes = own(&change_table.stem());
    let voided =
        format!("SELECT 1 FROM {changes} WHERE seq > {after} AND cascade_id IN (SELECT id FROM {notes}) LIMIT 1");
    Ok(!db.query(&voided)?.is_empty())
}
