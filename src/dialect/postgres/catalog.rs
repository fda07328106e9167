use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Postgres, ident, literal, name_rows, own, qualified, types};
use crate::dialect::role::trigger_health::verdict;
use crate::dialect::sql::{self, Sql};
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

/// Which other tables hold some of a table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Family {
    Alone,
    Partitioned,
    Inherited,
    /// It has a parent, through which the triggers of revision 1 could miss writes.
    Child,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct EngineMetadata {
    pub family: Family,
    /// A row of the change table has room for both halves of an update.
    #[serde(default)]
    pub paired: bool,
}

impl EngineMetadata {
    pub fn of(metadata: &serde_json::Value) -> Result<Self> {
        Ok(Self::deserialize(metadata)?)
    }
}

#[derive(Deserialize)]
struct Described {
    /// The table itself first.
    members: Vec<Member>,
    columns: Vec<Attribute>,
    keys: Vec<UniqueKey>,
    type_facts: CatalogFingerprint,
    has_parent: bool,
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
    /// It was added with a default, which the existing rows took on.
    filled: bool,
    storage: Storage,
}

impl Catalog for Postgres {
    fn list(&mut self) -> Result<Vec<Listed>> {
        let listed = |[schema, name, on_path, unfit, covered]: [Option<String>; 5]| Listed {
            name: TableName { schema, name: name.unwrap_or_default() },
            on_path: on_path.as_deref() == Some("t"),
            unfit,
            covered,
        };
        Ok(self.db.rows(&List { path: literal(&self.path) }.render()?)?.into_iter().map(listed).collect())
    }

    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        let documents = self.db.column(&Describe { names: name_rows(names) }.render()?)?;
        let tables: Vec<_> = documents.iter().map(|document| table(serde_json::from_str(document)?)).try_collect()?;
        self.described.extend(tables.iter().map(|table| (table.name.clone(), table.columns.clone())));
        Ok(tables)
    }

    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool> {
        let duplicates = sql::duplicates(&qualified(table), columns.iter().map(|name| ident(name)).collect());
        let found =
            self.begin_view(std::slice::from_ref(table)).and_then(|()| self.db.query(&format!("{duplicates} LIMIT 1")));
        self.end_view()?;
        Ok(found?.is_empty())
    }
}

impl TriggerCatalog for Postgres {
    fn own_triggers(&mut self, on: Option<&[TableName]>) -> Result<Vec<Trigger>> {
        let trigger = |[name, schema, table, state, stamp]: [String; 5]| Trigger {
            name,
            on: TableName { schema: Some(schema), name: table },
            state,
            stamp,
        };
        Ok(self.db.texts(&Triggers { on: on.map(name_rows) }.render()?)?.into_iter().map(trigger).collect())
    }

    fn kept_settings(&mut self, change_table: &ChangeTable) -> Result<Option<String>> {
        Ok(self
            .db
            .column(&format!("SELECT obj_description('{}'::regclass, 'pg_class')", own(&change_table.stem())))?
            .pop())
    }

    fn restored(&mut self) -> Result<Vec<i64>> {
        let ids = self.db.column("SELECT id FROM rowtap.change_tables WHERE NOT xmin = born::xid")?;
        Ok(ids.iter().map(|id| id.parse()).try_collect()?)
    }

    fn check(&mut self, tables: &[&Table]) -> Result<Vec<String>> {
        let names = name_rows(tables.iter().flat_map(|table| &table.trigger_specs).map(|spec| &spec.on).unique());
        let findings = self.db.texts(&Check { names }.render()?)?;
        verdict(findings.into_iter().map(|[refusal, message]| (refusal == "t", message)))
    }

    fn grants(&mut self, role: &str) -> Result<Vec<Grant>> {
        Ok(self.db.rows(&Grants { grantee: literal(role) }.render()?)?.into_iter().map(Grant::parse).collect())
    }
}

fn table(described: Described) -> Result<Table> {
    let Described { members, columns, mut keys, type_facts: mut fingerprint, .. } = described;
    let name = members[0].name.clone();
    let family = match members[0].kind {
        'p' => Family::Partitioned,
        _ if members.len() > 1 => Family::Inherited,
        _ if described.has_parent => Family::Child,
        _ => Family::Alone,
    };

    // Partitions get their parent's row triggers, and inheritance children do not.
    let hosts = if family == Family::Inherited { &members[..] } else { &members[..1] };
    let spec = |role: &str, on: &TableName| TriggerSpec { role: role.into(), on: on.clone(), state: ALWAYS.into() };
    let mut trigger_specs = vec![spec("truncate", &name)];
    trigger_specs.extend(EVENTS.iter().cartesian_product(hosts).map(|(event, host)| spec(event, &host.name)));

    fingerprint.insert(
        "files".into(),
        members
            .iter()
            .map(|member| (member.oid, member.file))
            .sorted()
            .map(|(oid, file)| format!("{oid}/{file}"))
            .join(" "),
    );
    fingerprint
        .insert("filled".into(), columns.iter().filter(|column| column.filled).map(|column| column.id).join(" "));
    let mut risks = Vec::new();
    for Attribute { id, name, storage, r#virtual, .. } in &columns {
        fingerprint.insert(format!("column {name}"), format!("{id} {}", storage.type_id.unwrap_or(0)));
        fingerprint.insert(format!("attribute {id}"), name.clone());
        risks.extend(r#virtual.then(|| format!("triggers cannot see the virtual column {name}, so it is left out")));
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
    let foreign = members.iter().find(|member| member.kind == 'f');
    let refusal = match foreign {
        Some(foreign) => {
            Some(format!("its rows include the foreign table {}; capture its other parts by name", foreign.name))
        }
        None => described
            .filtered
            .then(|| "row-level security hides rows from this role; use a role with BYPASSRLS".to_owned()),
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
