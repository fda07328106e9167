//! Which columns the logged rows of a cut have, and of which types.
//!
//! A trigger sees a column's name and base type, but not its precision, scale or length: only the catalog has those,
//! and a writer's snapshot of it may be out of date. So a drain takes them from the table as it is now. That is right
//! for every row that was logged since the table was last rewritten, because Postgres rewrites a table to narrow a
//! column. Rows from before a rewrite keep the type that the column had at `install`, if that was wider.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::metadata::has_versions;
use super::zones::Zones;
use super::{Postgres, literal, own, predicates, types};
use crate::dialect::driver::Driver;
use crate::dialect::sql::{Sql, sql};
use crate::model::{ChangeTable, Column, Layout, Storage};

/// A label with this prefix describes only columns that were added since `install`. Its rows hold those as text, and
/// the other columns in the change table's typed columns.
const ADDED: char = '+';

#[derive(Template)]
#[template(path = "postgres/last_before_rewrite.sql")]
struct LastBeforeRewrite {
    changes: Sql,
    in_cut: Sql,
}

/// Logged rows that have the same columns, of the same types. A group's JSON is the label of its [`Layout`].
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Group {
    /// The trigger's description of the rows' columns, if those were no longer the columns of the change table.
    pub label: Option<String>,
    /// The rows lie past the position `after`, and up to the position `through`.
    after: Option<u64>,
    through: Option<u64>,
}

impl Group {
    /// The group of each layout, with the layout's index. The layout without a label stands for the unlabelled rows,
    /// and is left out if other groups cover those rows.
    pub fn of_each(layouts: &[Layout]) -> Result<Vec<(usize, Self)>> {
        let parse = |layout: &Layout| layout.label.as_deref().map_or(Ok(Self::default()), serde_json::from_str);
        let groups: Vec<Self> = layouts.iter().map(parse).try_collect()?;
        let replaced = groups.iter().filter(|group| group.label.is_none()).count() > 1;
        Ok(groups.into_iter().enumerate().filter(|(place, _)| !replaced || layouts[*place].label.is_some()).collect())
    }

    /// Whether the group's rows have values in the change table's typed columns.
    pub fn has_typed_values(&self) -> bool {
        self.label.as_ref().is_none_or(|label| label.starts_with(ADDED))
    }

    /// A condition that selects the group's rows.
    pub fn condition(&self) -> Sql {
        let label = self.label.as_ref().map_or(sql!("label IS NULL"), |label| sql!("label = {}", literal(label)));
        let after = self.after.map(|after| sql!("pos > {}", predicates::position(after)));
        let through = self.through.map(|through| sql!("pos <= {}", predicates::position(through)));
        Sql::join([label].into_iter().chain(after).chain(through), " AND ")
    }
}

impl Postgres {
    /// For [`Cut::labels`](crate::dialect::Cut::labels): each group whose columns are not the change table's.
    pub(super) fn groups(&mut self, change_table: &ChangeTable, cut: &Zones) -> Result<Vec<(String, Vec<Column>)>> {
        let installed = change_table.captured_schema.captured().cloned().collect_vec();
        let live = self.described.get(&change_table.captured_schema.table).map_or(&[][..], Vec::as_slice);
        let narrowed = |column: &Column| same_column(live, column).is_some_and(|now| !now.holds(column));
        let rewritten_at = match installed.iter().any(narrowed) && cut.last().is_some() {
            true if has_versions(change_table) => last_before_rewrite(&mut self.db, change_table, cut)?,
            true => cut.last(),
            false => None,
        };
        let now = |column: &Column| retyped(column, same_column(live, column).or(same_column(&installed, column)));
        let then = |column: &Column| match same_column(&installed, column) {
            Some(wider) if narrowed(wider) => retyped(column, Some(wider)),
            _ => now(column),
        };
        let mut groups = Vec::new();
        for label in [None].into_iter().chain(cut.labels.iter().cloned().map(Some)) {
            let logged = label.as_ref().map_or(Ok(installed.clone()), |label| labelled_columns(&installed, label))?;
            if rewritten_at.is_some() {
                let earlier = Group { label: label.clone(), after: None, through: rewritten_at };
                groups.push((serde_json::to_string(&earlier)?, logged.iter().map(then).collect()));
            }
            let columns = logged.iter().map(now).collect_vec();
            if label.is_some() || columns != installed {
                groups.push((serde_json::to_string(&Group { label, after: rewritten_at, through: None })?, columns));
            }
        }
        Ok(groups)
    }
}

/// The position of the cut's last row that was logged before its table was rewritten.
fn last_before_rewrite(
    db: &mut Driver<sqlx::Postgres>,
    change_table: &ChangeTable,
    cut: &Zones,
) -> Result<Option<u64>> {
    let in_cut = predicates::within(0, u64::MAX, &cut.snapshot);
    let query = LastBeforeRewrite { changes: own(&change_table.stem()), in_cut }.render()?;
    Ok(db.column(&query)?.pop().map(|position| position.parse()).transpose()?)
}

/// The member of `columns` that has the id and the base type of `column`.
fn same_column<'a>(columns: &'a [Column], column: &Column) -> Option<&'a Column> {
    columns.iter().find(|other| other.id == column.id && other.storage.type_name == column.storage.type_name)
}

fn retyped(column: &Column, like: Option<&Column>) -> Column {
    let Column { declared, logical, length, .. } = like.unwrap_or(column);
    Column { declared: declared.clone(), logical: *logical, length: *length, ..column.clone() }
}

/// The columns of the rows that have `label`.
fn labelled_columns(installed: &[Column], label: &str) -> Result<Vec<Column>> {
    let described: Vec<(i16, String, String, String)> = serde_json::from_str(label.trim_start_matches(ADDED))?;
    let column = |(id, name, declared, type_name)| {
        types::column(id, name, declared, Storage { type_name, ..Storage::default() })
    };
    let typed = installed.iter().filter(|_| label.starts_with(ADDED)).cloned();
    Ok(typed.chain(described.into_iter().map(column)).collect())
}
