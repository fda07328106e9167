//! Carries a DBA's settings over to a table whose columns have changed, and derives the schema to capture.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use crate::bookkeeping::Settings;
use crate::filter::Filter;
use crate::model::{CapturedSchema, Column, Table};

/// Whether a table is the very one that was captured.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Identity {
    SameTable,
    /// The table may have been dropped and created again, so its column ids prove nothing.
    MaybeRecreated,
}

/// Translates `settings`, which were written for the columns `then`, to the columns that `table` has now.
///
/// An excluded name stays excluded, so that a column which takes it over is excluded too.
pub(super) fn follow(settings: &Settings, then: &[Column], table: &Table, identity: Identity) -> Settings {
    let now = &table.columns;
    let successor = |name: &str| -> Successor<'_> {
        match then.iter().position(|column| column.name == name) {
            None => Successor::Dropped,
            Some(index) if identity == Identity::SameTable && then[index].id.is_some() => {
                now.iter().find(|column| column.id == then[index].id).map_or(Successor::Dropped, Successor::Column)
            }
            Some(index) => by_position(index, then, now),
        }
    };
    let mut followed = Settings { table: table.name.clone(), withheld: Vec::new(), ..settings.clone() };
    for name in settings.hidden() {
        let certain = settings.excluded.contains(&name);
        match successor(&name) {
            Successor::Column(column) if certain => followed.excluded.push(column.name.clone()),
            Successor::Column(column) => followed.withheld.push(column.name.clone()),
            Successor::OneOf(columns) => followed.withheld.extend(columns.iter().map(|column| column.name.clone())),
            Successor::Dropped => {}
        }
    }
    followed.excluded = followed.excluded.into_iter().unique().collect();
    followed.withheld =
        followed.withheld.into_iter().unique().filter(|name| !followed.excluded.contains(name)).collect();
    for name in followed.key.iter_mut().flatten() {
        if let Successor::Column(column) = successor(name) {
            name.clone_from(&column.name);
        }
    }
    followed
}

enum Successor<'a> {
    Column(&'a Column),
    OneOf(Vec<&'a Column>),
    Dropped,
}

/// What became of `then[index]`, when only names, types and order can tell.
fn by_position<'a>(index: usize, then: &[Column], now: &'a [Column]) -> Successor<'a> {
    let name = &then[index].name;
    let old_namesake = |column: &Column| then.iter().find(|old| old.name == column.name);
    // The column keeps its name, and the columns ahead of it were at most dropped.
    if let Some(place) = now.iter().position(|column| column.name == *name) {
        let mut earlier = then[..index].iter();
        if now[..place].iter().all(|column| earlier.any(|old| old.name == column.name)) {
            return Successor::Column(&now[place]);
        }
    }
    // Only this column has a new name. That proves nothing for the last column, which may have been dropped and another
    // added.
    let others_stay = || then.iter().zip(now).enumerate().all(|(i, (old, new))| i == index || old.name == new.name);
    if then.len() == now.len() && index + 1 < now.len() && others_stay() && then[index].declared == now[index].declared
    {
        return Successor::Column(&now[index]);
    }
    // The successor could be any column that is new, retyped, or out of its old order.
    let old_order = then.iter().filter(|old| now.iter().any(|new| new.name == old.name));
    let new_order = now.iter().filter(|new| old_namesake(new).is_some());
    let moved = old_order.zip(new_order).filter(|(old, new)| old.name != new.name).map(|(_, new)| new).collect_vec();
    let is_candidate =
        |new: &&Column| old_namesake(new).is_none_or(|old| old.declared != new.declared) || moved.contains(new);
    Successor::OneOf(now.iter().filter(is_candidate).collect())
}

/// The columns, key and triggers with which to capture `table`. Where several unique indexes could be the key,
/// `earlier_key` is preferred.
pub(super) fn schema_to_capture(settings: &Settings, table: &Table, earlier_key: &[String]) -> Result<CapturedSchema> {
    if let Some(refusal) = &table.refusal {
        bail!("{refusal}");
    }
    let hidden = settings.hidden();
    let visible = |name: &String| !hidden.contains(name) && table.column(name).is_some();
    ensure!(table.columns.iter().any(|column| visible(&column.name)), "it has no column left to capture");
    let key = match &settings.key {
        Some(key) => {
            if let Some(name) = key.iter().find(|name| !visible(name)) {
                let table = table.name.argument();
                bail!(
                    "its key column {name} is gone or excluded; name another key with `rowtap install --key {table}=COLUMN`"
                );
            }
            key.clone()
        }
        None => {
            let usable =
                table.keys.iter().filter(|key| (key.primary || key.not_null) && key.columns.iter().all(visible));
            let best = usable.min_by_key(|key| (!key.primary, key.columns != earlier_key));
            best.map(|key| key.columns.clone()).unwrap_or_default()
        }
    };
    let captured = table.columns.iter().filter(|column| visible(&column.name)).cloned().collect_vec();
    if let Some(filter) = &settings.filter
        && let Err(fault) = Filter::parse(filter, &captured)
    {
        let table = table.name.argument();
        return Err(fault.reported_as(format!(
            "its filter does not work: {fault}; give another with `rowtap install --where {table}=CONDITION`"
        )));
    }
    Ok(CapturedSchema {
        table: table.name.clone(),
        columns: table.columns.clone(),
        hidden,
        key,
        trigger_specs: table.trigger_specs.clone(),
        metadata: table.metadata.clone(),
        revision: CapturedSchema::REVISION,
        trusted_until: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Storage};

    fn columns(names: &str) -> Vec<Column> {
        let column = |name: &str| Column {
            name: name.into(),
            id: None,
            declared: "text".into(),
            kind: Kind::Text,
            array: false,
            partial: false,
            storage: Storage::default(),
            ..Column::default()
        };
        names.split(' ').map(column).collect()
    }

    /// The excluded and the withheld names, after `id secret v` has become `now`.
    fn after(now: &str) -> (String, String) {
        let settings = Settings { excluded: vec!["secret".into()], ..Settings::default() };
        let table = Table { columns: columns(now), ..Table::default() };
        let followed = follow(&settings, &columns("id secret v"), &table, Identity::SameTable);
        (followed.excluded.join(" "), followed.withheld.join(" "))
    }

    #[test]
    fn an_excluded_column_is_followed_or_its_candidates_withheld() {
        for (now, excluded, withheld) in [
            ("id secret v extra", "secret", ""),
            ("secret v", "secret", ""),
            ("id v", "secret", ""),
            ("id hidden v", "secret hidden", ""),
            ("id v secret", "secret", "v"),
            ("id hidden v extra", "secret", "hidden extra"),
            ("id hidden v secret", "secret", "hidden v"),
        ] {
            assert_eq!(after(now), (excluded.into(), withheld.into()), "{now}");
        }
    }
}
