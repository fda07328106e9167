//! Conditions on the rows of a change table, by position and by transaction.

use super::literal;
use crate::dialect::sql::{Sql, sql};
use crate::model::Acknowledged;

/// A position as a constant of the type `pg_lsn`.
pub(super) fn position(at: u64) -> Sql {
    sql!("'{:X}/{:X}'", at >> 32, at as u32)
}

/// True of the rows past `after`, up to `through`, whose transactions `snapshot` sees.
pub(super) fn within(after: u64, through: u64, snapshot: &str) -> Sql {
    let [after, through] = [after, through].map(position);
    sql!("pos > {after} AND pos <= {through} AND pg_visible_in_snapshot(tx, {})", literal(snapshot))
}

/// True of the rows that are `acknowledged`.
pub(super) fn is_acknowledged(acknowledged: &Acknowledged) -> Sql {
    let steps = acknowledged.steps.iter().map(|(through, snapshot)| within(0, *through, snapshot));
    sql!("({})", Sql::join(steps.chain([sql!("false")]), " OR "))
}

/// Two conditions that the spill table's index can answer. Each row that is not `acknowledged` meets exactly one of
/// them: its transaction either began after the last acknowledged snapshot, or was still open in it.
pub(super) fn newer_transactions(acknowledged: &Acknowledged) -> Option<[Sql; 2]> {
    // A snapshot is written as `xmin:xmax:open transactions`.
    let (_xmin, rest) = acknowledged.whole()?.split_once(':')?;
    let (xmax, open) = rest.split_once(':')?;
    Some([sql!("tx >= {}", literal(xmax)), sql!("tx = ANY ({})", literal(&format!("{{{open}}}")))])
}
