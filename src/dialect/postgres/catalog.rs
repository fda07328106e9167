//! Reads the catalog: the application's tables, rowtap's triggers, and rights.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use serde::Deserialize;

use super::metadata::{EngineMetadata, Family};
use super::{Postgres, errors, ident, literal, name_rows, own, qualified, types};
use crate::dialect::role::trigger_health::verdict;
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{self, Sql, sql};
use crate::dialect::{Catalog, Grant, Listed, Trigger, TriggerCatalog};
use crate::model::{CatalogFingerprint, ChangeTable, Column, Storage, Table, TableName, TriggerSpec, UniqueKey};

pub(super) const EVENTS: [&str; 3] = ["insert", "update", "delete"];
const ALWAYS: &str = "always enabled";

#[derive(Template)]
#[template(path = "postgres/list.sql")]
struct List {
    path: Sql,
}

#[derive(Template)]
#[template(path = "postgres/describe.sql")]
struct Describe {
    names: Sql,
}

#[derive(Template)]
#[template(path = "postgres/triggers.sql")]
struct Triggers {
    on: Option<Sql>,
}

#[derive(Template)]
#[template(path = "postgres/check.sql")]
struct Check {
    names: Sql,
}

#[derive(Template)]
#[template(path = "postgres/grants.sql")]
struct Grants {
    grantee: Sql,
}

row! {
    /// A row of `list.sql`.
    struct ListRow {
        schema: Option<String>,
        name: String,
        on_path: bool,
        unfit: Option<String>,
        covered: Option<String>,
    }
}

row! {
    /// A row of `triggers.sql`.
    struct TriggerRow {
        name: String,
        schema: String,
        table: String,
        state: String,
        stamp: String,
    }
}

row! {
    /// A row of `check.sql`.
    struct CheckRow {
        is_refusal: bool,
        message: String,
    }
}

/// The JSON document that `describe.sql` gives for one table.
#[derive(Deserialize)]
struct Described {
    /// The table itself, and then its partitions or inheritance children.
    members: Vec<Member>,
    columns: Vec<Attribute>,
    keys: Vec<UniqueKey>,
    /// The labels of enums and the fields of composite types, whose changes alter values without writing a row.
    type_fingerprint: CatalogFingerprint,
    has_parent: bool,
    /// Row-level security applies to this role.
    filtered: bool,
}

#[derive(Deserialize)]
struct Member {
    oid: u32,
    name: TableName,
    kind: char,
    unlogged: bool,
    file: u32,
}

#[derive(Deserialize)]
struct Attribute {
    id: i16,
    name: String,
    declared: String,
    r#virtual: bool,
    /// The column was added with a default, which the existing rows took on.
    filled: bool,
    storage: Storage,
}

impl Catalog for Postgres {
    fn list(&mut self) -> Result<Vec<Listed>> {
        let rows = ListRow::all(self.db.query(&List { path: literal(&self.search_path) }.render()?)?)?;
        let listed = |ListRow { schema, name, on_path, unfit, covered }| Listed {
            name: TableName { schema, name },
            on_path,
            unfit,
            covered,
        };
        Ok(rows.into_iter().map(listed).collect())
    }

    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        let documents = self.db.column(&Describe { names: name_rows(names) }.render()?)?;
        let tables: Vec<_> = documents.iter().map(|document| table(serde_json::from_str(document)?)).try_collect()?;
        self.described.extend(tables.iter().map(|table| (table.name.clone(), table.columns.clone())));
        Ok(tables)
    }

    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool> {
        let duplicates =
            Sql::trusted(sql::duplicates(&qualified(table), columns.iter().map(|name| ident(name)).collect()));
        let found =
            self.begin_view(std::slice::from_ref(table)).and_then(|()| self.db.query(&sql!("{duplicates} LIMIT 1")));
        self.end_view()?;
        Ok(found?.is_empty())
    }
}

impl TriggerCatalog for Postgres {
    fn own_triggers(&mut self, on: Option<&[TableName]>) -> Result<Vec<Trigger>> {
        let trigger = |TriggerRow { name, schema, table, state, stamp }| Trigger {
            name,
            on: TableName { schema: Some(schema), name: table },
            state,
            stamp,
        };
        let rows = self.db.query(&Triggers { on: on.map(name_rows) }.render()?)?;
        Ok(TriggerRow::all(rows)?.into_iter().map(trigger).collect())
    }

    fn kept_settings(&mut self, change_table: &ChangeTable) -> Result<Option<String>> {
        let changes = literal(&own(&change_table.stem()));
        Ok(self.db.column(&sql!("SELECT obj_description({changes}::regclass, 'pg_class')"))?.pop())
    }

    fn restored(&mut self) -> Result<Vec<i64>> {
        let ids = self.db.column("SELECT id FROM rowtap.change_tables WHERE NOT xmin = born::xid");
        let ids = ids.map_err(errors::on_state_table)?;
        Ok(ids.iter().map(|id| id.parse()).try_collect()?)
    }

    fn check(&mut self, tables: &[&Table]) -> Result<Vec<String>> {
        let names = name_rows(tables.iter().flat_map(|table| &table.trigger_specs).map(|spec| &spec.on).unique());
        let findings = CheckRow::all(self.db.query(&Check { names }.render()?)?)?;
        verdict(findings.into_iter().map(|finding| (finding.is_refusal, finding.message)))
    }

    fn grants(&mut self, role: &str) -> Result<Vec<Grant>> {
        Ok(self.db.rows(&Grants { grantee: literal(role) }.render()?)?.into_iter().map(Grant::parse).collect())
    }
}

fn table(described: Described) -> Result<Table> {
    let Described { members, columns, mut keys, type_fingerprint: mut fingerprint, .. } = described;
    let name = members[0].name.clone();
    let family = match members[0].kind {
        'p' => Family::Partitioned,
        _ if members.len() > 1 => Family::Inherited,
        _ if described.has_parent => Family::Child,
        _ => Family::Alone,
    };

    // Partitions get their parent's row triggers, and inheritance children do not.
    let trigger_tables = if family == Family::Inherited { &members[..] } else { &members[..1] };
    let spec = |role: &str, on: &TableName| TriggerSpec { role: role.into(), on: on.clone(), state: ALWAYS.into() };
    let mut trigger_specs = vec![spec("truncate", &name)];
    trigger_specs.extend(EVENTS.iter().cartesian_product(trigger_tables).map(|(event, host)| spec(event, &host.name)));

    let files = members.iter().map(|member| (member.oid, member.file)).sorted();
    fingerprint.insert("files".into(), files.map(|(oid, file)| format!("{oid}/{file}")).join(" "));
    fingerprint
        .insert("filled".into(), columns.iter().filter(|column| column.filled).map(|column| column.id).join(" "));
    let mut risks = Vec::new();
    for Attribute { id, name, storage, r#virtual, .. } in &columns {
        fingerprint.insert(format!("column {name}"), format!("{id} {}", storage.type_id.unwrap_or(0)));
        fingerprint.insert(format!("attribute {id}"), name.clone());
        if *r#virtual {
            risks.push(format!("triggers cannot see the virtual column \"{name}\", so it is left out"));
        }
    }

    let column = |Attribute { id, name, declared, storage, .. }| types::column(id, name, declared, storage);
    let columns: Vec<Column> = columns.into_iter().filter(|column| !column.r#virtual).map(column).collect();
    for key in &mut keys {
        key.chunkable &= key
            .columns
            .iter()
            .all(|name| columns.iter().any(|column| column.name == *name && types::can_be_in_chunk_key(column)));
    }
    if family == Family::Inherited {
        // A parent's indexes do not cover its children.
        keys.clear();
    }
    let refusal = if let Some(foreign) = members.iter().find(|member| member.kind == 'f') {
        Some(format!("its rows include the foreign table \"{}\"; capture its other parts by name", foreign.name))
    } else if described.filtered {
        Some("row-level security hides rows from this role; use a role with BYPASSRLS".to_owned())
    } else {
        None
    };
    let metadata = EngineMetadata { family, paired: types::fit_a_page(columns.iter().chain(&columns)) };
    Ok(Table {
        name,
        columns,
        keys,
        trigger_specs,
        metadata: serde_json::to_value(metadata)?,
        fingerprint,
        altered: None,
        // A crash empties an unlogged table and leaves no sign.
        needs_count: members.iter().any(|member| member.unlogged),
        refusal,
        risks,
    })
}
