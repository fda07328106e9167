use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{SqlServer, check, ident, literal, name_rows, qualified, types};
use crate::dialect::sql::{self, Sql};
use crate::dialect::{Catalog, Grant, Listed, Trigger, TriggerCatalog};
use crate::model::{Table, TableName, TriggerSpec, UniqueKey};

pub(super) const FIRST: &str = "first";

#[derive(Template)]
#[template(path = "sqlserver/list.sql")]
struct List;

#[derive(Template)]
#[template(path = "sqlserver/describe.sql")]
struct Describe {
    names: Sql,
    genuine: bool,
}

#[derive(Template)]
#[template(path = "sqlserver/triggers.sql")]
struct Triggers {
    on: Option<Sql>,
    genuine: bool,
}

#[derive(Template)]
#[template(path = "sqlserver/grants.sql")]
struct Grants {
    grantee: Sql,
}

/// What triggers need to know besides the columns.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct EngineMetadata {
    /// Columns by which an index finds any row, if there are such.
    pub locator: Vec<String>,
    /// Some of the application's triggers may write the table before rowtap's have run.
    pub rivals: bool,
    /// The change table has [types](super::storage) that outlast a widening.
    #[serde(default)]
    pub wide: bool,
}

impl EngineMetadata {
    pub fn of(metadata: &serde_json::Value) -> Result<Self> {
        Ok(Self::deserialize(metadata)?)
    }
}

impl Catalog for SqlServer {
    fn list(&mut self) -> Result<Vec<Listed>> {
        let listed = |[schema, name, unfit, covered]: [String; 4]| Listed {
            on_path: schema == self.default_schema,
            name: TableName { schema: Some(schema), name },
            unfit: Some(unfit).filter(|what| !what.is_empty()),
            covered: Some(covered).filter(|what| !what.is_empty()),
        };
        Ok(self.db.texts(&List.render()?)?.into_iter().map(listed).collect())
    }

    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        let rows = self.db.texts(&Describe { names: name_rows(names), genuine: self.genuine }.render()?)?;
        let by_table = rows.into_iter().into_group_map_by(|row: &[String; 8]| row[0].clone());
        by_table.values().filter_map(|rows| table(rows, self.genuine).transpose()).collect()
    }

    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool> {
        let duplicates = sql::duplicates(&qualified(table), columns.iter().map(|name| ident(name)).collect());
        Ok(self.db.query(&format!("SELECT 1 WHERE EXISTS ({duplicates})"))?.is_empty())
    }
}

impl TriggerCatalog for SqlServer {
    fn own_triggers(&mut self, on: Option<&[TableName]>) -> Result<Vec<Trigger>> {
        let trigger = |[name, schema, table, state, stamp]: [String; 5]| Trigger {
            name,
            on: TableName { schema: Some(schema), name: table },
            state,
            stamp,
        };
        let on = on.map(|tables| Sql::list(tables.iter().map(|table| literal(&table.name))));
        Ok(self.db.texts(&Triggers { genuine: self.genuine, on }.render()?)?.into_iter().map(trigger).collect())
    }

    fn restored(&mut self) -> Result<Vec<i64>> {
        let ids =
            self.db.column("SELECT id FROM rowtap.change_tables WHERE born <> OBJECT_ID('rowtap.change_tables')")?;
        Ok(ids.iter().map(|id| id.parse()).try_collect()?)
    }

    fn check(&mut self, tables: &[&Table]) -> Result<Vec<String>> {
        check::check(self, tables)
    }

    fn hazard(&mut self, tables: &[&TableName]) -> Result<Option<String>> {
        check::bare_output(self, tables).map(Some)
    }

    fn grants(&mut self, role: &str) -> Result<Vec<Grant>> {
        let rows = self.db.query(&Grants { grantee: literal(role) }.render()?)?;
        Ok(rows.into_iter().filter_map(|row| row.try_into().ok()).map(Grant::parse).collect())
    }
}

/// From one table's rows of `describe.sql`. `None` if it was made while they were being read.
pub(super) fn table(rows: &[[String; 8]], genuine: bool) -> Result<Option<Table>> {
    let about = |what: &'static str| rows.iter().filter(move |row| row[1] == what);
    let Some([id, _, schema, name, in_memory, _, modified, filters]) = about("table").next() else { return Ok(None) };
    let name = TableName { schema: Some(schema.clone()), name: name.clone() };
    // Neither TRUNCATE nor a bulk load need leave a sign in the catalog.
    let mut table = Table { name: name.clone(), needs_count: true, ..Table::default() };
    for [_, _, id, name, type_name, sizes, collation, secrecy] in about("column") {
        table.columns.push(types::column(id.parse()?, name, type_name, sizes, collation)?);
        table.fingerprint.insert(format!("column {name}"), id.clone());
        table.fingerprint.insert(format!("attribute {id}"), name.clone());
        table.refusal = table.refusal.or(match &**secrecy {
            "encrypted" => Some(format!("column {name} is Always Encrypted, so the server cannot copy or read it")),
            "masked" => Some(format!("column {name} is masked from this user; GRANT UNMASK to it")),
            _ => None,
        });
    }
    for parts in about("key").collect_vec().chunk_by(|a, b| a[2] == b[2]) {
        let Some(columns) = parts.iter().map(|part| table.column(&part[3])).collect::<Option<Vec<_>>>() else {
            continue;
        };
        table.keys.push(UniqueKey {
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            primary: parts[0][4] == "1",
            not_null: parts.iter().all(|part| part[5] == "0"),
            immediate: true,
            chunkable: parts.iter().map(|part| &part[6]).all_equal()
                && columns.into_iter().all(types::can_be_in_chunk_key),
        });
    }
    for role in ["insert", "update", "delete"] {
        let acknowledged = about("rival").any(|rival| rival[2].eq_ignore_ascii_case(role) && rival[3] == "1");
        let state = if genuine && !acknowledged { FIRST } else { "not first" };
        table.trigger_specs.push(TriggerSpec { role: role.into(), on: name.clone(), state: state.into() });
    }
    let locator = table.keys.iter().find(|key| key.not_null).map(|key| key.columns.clone()).unwrap_or_default();
    let wide = table.columns.len() <= super::storage::MOST_WIDE_COLUMNS;
    table.metadata = serde_json::to_value(EngineMetadata { locator, rivals: about("rival").next().is_some(), wide })?;
    table.fingerprint.insert("object".into(), format!("{id} {modified}"));
    table.fingerprint.insert("storage".into(), about("storage").map(|row| row[2..4].join("/")).sorted().join(" "));
    for column in table.columns.iter().filter(|column| column.partial) {
        table.risks.push(format!("`before` leaves out {}, and WRITETEXT or UPDATETEXT on it goes unseen", column.name));
    }
    if in_memory == "1" {
        table.refusal = Some("it is memory-optimized, and its triggers cannot write to an ordinary table".into());
    } else if filters != "0" {
        table.refusal = Some("a security policy filters its rows, even for dbo; turn that policy off".into());
    }
    Ok(Some(table))
}
