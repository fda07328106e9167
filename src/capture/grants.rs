//! Lets the roles of `--grant` read the captured columns of a table, and no others.
//!
//! A table that hides no column is granted whole, so that a column added later needs no DBA. rowtap takes back only
//! what it gave: a role may be the application's own, or have been given the table for another purpose.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;

use crate::bookkeeping::Settings;
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{Grant, TriggerCatalog, TriggerDdl};
use crate::model::{CapturedSchema, TableName};

/// The rights that the roles hold before the install.
pub(super) struct Grants {
    held: HashMap<(String, TableName), Vec<Grant>>,
    /// A warning for each role that can read an excluded column by a right that rowtap did not give.
    pub risks: Vec<String>,
}

impl Grants {
    pub fn read(source: &mut dyn TriggerCatalog, roles: &[String]) -> Result<Self> {
        let mut held: HashMap<_, Vec<_>> = HashMap::new();
        for role in roles {
            for grant in source.grants(role)? {
                held.entry((role.clone(), grant.table.clone())).or_default().push(grant);
            }
        }
        Ok(Self { held, risks: Vec::new() })
    }

    fn of(&self, role: &str, table: &TableName) -> &[Grant] {
        self.held.get(&(role.to_owned(), table.clone())).map_or(&[], Vec::as_slice)
    }

    /// The first release granted whole tables, and kept no record of having done so. So assume that each of `roles` got
    /// its SELECT from rowtap, unless the role can write to the table too.
    pub fn infer_readers(&self, roles: &[String], settings: &mut Settings) {
        let writes = |grant: &Grant| matches!(&*grant.privilege, "INSERT" | "UPDATE" | "DELETE");
        let inferred = roles.iter().filter(|role| !self.of(role, &settings.table).iter().any(writes));
        settings.readers = settings.readers.iter().chain(inferred).unique().cloned().collect();
    }

    /// The statements that let `role` read the captured columns. Records in `settings` that rowtap gave the right.
    pub fn select(
        &mut self,
        source: &dyn TriggerDdl,
        role: &str,
        captured_schema: &CapturedSchema,
        settings: &mut Settings,
    ) -> Vec<String> {
        let selects = self.of(role, &captured_schema.table).iter().filter(|grant| grant.privilege == "SELECT");
        let mut whole = selects.clone().any(|grant| grant.column.is_none());
        let mut columns = selects.filter_map(|grant| grant.column.clone()).collect_vec();
        let table = source.qualified(&captured_schema.table);
        let grantee = source.grantee(role);
        let too_wide = !captured_schema.hidden.is_empty()
            && (whole || columns.iter().any(|name| captured_schema.hidden.contains(name)));
        let is_reader = settings.readers.iter().any(|reader| reader == role);
        let select = |names: &[&String]| sql!("SELECT ({})", Sql::list(names.iter().map(|name| source.ident(name))));

        let mut statements = Vec::new();
        if too_wide && is_reader && whole {
            // Revoking SELECT on the table also revokes it on single columns.
            statements.push(sql!("REVOKE SELECT ON {table} FROM {grantee}").to_string());
            whole = false;
            columns.clear();
        } else if too_wide && is_reader {
            let hidden = columns.iter().filter(|name| captured_schema.hidden.contains(name)).collect_vec();
            statements.push(sql!("REVOKE {} ON {table} FROM {grantee}", select(&hidden)).to_string());
        } else if too_wide {
            self.risks.push(format!(
                "role \"{role}\" can read excluded columns of table \"{}\" by a right that rowtap did not give; to end that, run \
                 `REVOKE SELECT ON {table} FROM {grantee}`, and then install with --grant again",
                captured_schema.table
            ));
        } else if !whole && !is_reader {
            settings.readers.push(role.to_owned());
        }

        let lacking =
            captured_schema.captured().map(|column| &column.name).filter(|name| !columns.contains(name)).collect_vec();
        if !whole && captured_schema.hidden.is_empty() {
            statements.push(sql!("GRANT SELECT ON {table} TO {grantee}").to_string());
        } else if !whole && !lacking.is_empty() {
            statements.push(sql!("GRANT {} ON {table} TO {grantee}", select(&lacking)).to_string());
        }
        statements
    }
}
