//! Lists rowtap's triggers with the health of each, and the rights that a user holds.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use askama::Template;

use super::{MySql, PREFIX, account, among, anchor_name, check, literal};
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{Grant, Trigger, TriggerCatalog};
use crate::model::{ChangeTable, Table, TableName};

/// The state of a trigger that works. It is stored with each change table.
pub(super) const HEALTHY: &str = "well";

#[derive(Template)]
#[template(path = "mysql/triggers.sql")]
struct Triggers {
    filter: Sql,
}

#[derive(Template)]
#[template(path = "mysql/tables_with_triggers.sql")]
struct TablesWithTriggers {
    filter: Sql,
}

#[derive(Template)]
#[template(path = "mysql/grants.sql")]
struct Grants {
    grantee: Sql,
}

row! {
    struct TriggerRow {
        name: String,
        table: String,
        /// The timing and the event, such as `BEFOREDELETE`.
        moment: String,
        created: String,
        definer: String,
        uses_anchor: bool,
    }
}

impl TriggerCatalog for MySql {
    fn own_triggers(&mut self, on: Option<&[TableName]>) -> Result<Vec<Trigger>> {
        let filter = match on {
            Some(tables) => among("event_object_table", tables.iter().map(|table| &table.name)),
            None => sql!(r"event_object_table NOT LIKE '\_rowtap\_%'"),
        };
        let rows = TriggerRow::all(self.db.query(&Triggers { filter }.render()?)?)?;
        let anchor_of = |trigger: &str| ChangeTable::id_in(trigger).map(anchor_name);
        let anchors = rows.iter().filter(|row| row.uses_anchor).filter_map(|row| anchor_of(&row.name)).collect();
        let broken_anchors = self.without_triggers(anchors)?;
        // Only a privileged user can see which users exist.
        let users = self.db.column("SELECT concat(user, '@', host) FROM mysql.user").ok();

        let mut triggers = Vec::new();
        // The table and moment of each of the application's triggers that fires after the present row's trigger.
        let mut fire_later = HashSet::new();
        for TriggerRow { name, table, moment, created, definer, .. } in rows.into_iter().rev() {
            if !name.starts_with(PREFIX) {
                fire_later.insert((table, moment));
                continue;
            }
            let state = if users.as_ref().is_some_and(|users| !users.contains(&definer)) {
                format!("failing the application's writes, as its definer \"{definer}\" no longer exists")
            } else if let Some(anchor) = anchor_of(&name)
                && broken_anchors.contains(&anchor)
            {
                format!("unable to log changes, as the trigger on \"{anchor}\" is gone")
            } else if moment.starts_with("BEFORE") && fire_later.contains(&(table.clone(), moment)) {
                "followed by a newer trigger, which may change the row".into()
            } else {
                HEALTHY.into()
            };
            triggers.push(Trigger { name, on: TableName::bare(table), state, stamp: created });
        }
        Ok(triggers)
    }

    fn check(&mut self, tables: &[&Table]) -> Result<Vec<String>> {
        check::check(self, tables)
    }

    fn grants(&mut self, role: &str) -> Result<Vec<Grant>> {
        let [user, host] = account(role);
        let query = Grants { grantee: literal(&format!("'{user}'@'{host}'")) }.render()?;
        Ok(self.db.rows(&query)?.into_iter().map(Grant::parse).collect())
    }
}

impl MySql {
    fn without_triggers(&mut self, mut tables: BTreeSet<String>) -> Result<BTreeSet<String>> {
        if !tables.is_empty() {
            let query = TablesWithTriggers { filter: among("event_object_table", &tables) }.render()?;
            for table in self.db.column(&query)? {
                tables.remove(&table);
            }
        }
        Ok(tables)
    }
}
