//! Lists and describes tables, from the information schema.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::cascade::{self, ForeignKey};
use super::catalog_cache::CatalogCache;
use super::indexes::Index;
use super::metadata::EngineMetadata;
use super::storage::{self, Layout};
use super::trigger_catalog::HEALTHY;
use super::{MySql, PREFIX, among, ident, types};
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{self, Sql, sql};
use crate::dialect::{Catalog, Listed};
use crate::model::{Column, Table, TableName, TriggerSpec, UniqueKey};

#[derive(Template)]
#[template(path = "mysql/describe_tables.sql")]
struct DescribeTables<'a> {
    filter: &'a Sql,
}

#[derive(Template)]
#[template(path = "mysql/describe_columns.sql")]
struct DescribeColumns<'a> {
    filter: &'a Sql,
}

row! {
    struct ListedRow {
        name: String,
        kind: String,
    }
}

row! {
    struct TableRow {
        name: String,
        kind: String,
        engine: String,
        /// Differs after any ALTER TABLE, which the server counts as a creation.
        created: String,
        options: String,
        /// In microseconds since 1970.
        altered: Option<i64>,
        page_bytes: u64,
    }
}

row! {
    struct ColumnRow {
        table: String,
        name: String,
        declared: String,
        collation: Option<String>,
        /// The longest that a string can be.
        bytes: Option<u64>,
        not_null: bool,
        /// Attributes, such as `VIRTUAL GENERATED`.
        extra: String,
        /// What a generated column is computed from.
        expression: String,
    }
}

impl ColumnRow {
    fn column(&self) -> Column {
        let collation = self.collation.clone().filter(|collation| !collation.is_empty());
        types::column(self.name.clone(), self.declared.clone(), collation, self.bytes.unwrap_or(0))
    }
}

impl Catalog for MySql {
    fn list(&mut self) -> Result<Vec<Listed>> {
        let rows = ListedRow::all(self.db.query(include_str!("../../../dialects/mysql/list.sql"))?)?;
        let listed = |ListedRow { name, kind }| Listed {
            name: TableName::bare(name),
            on_path: true,
            unfit: match &*kind {
                "BASE TABLE" | "SYSTEM VERSIONED" => None,
                other => Some(format!("a {}", other.to_lowercase())),
            },
            covered: None,
        };
        Ok(rows.into_iter().filter(|row| !row.name.starts_with(PREFIX)).map(listed).collect())
    }

    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        self.catalog_cache = None;
        self.describe_few(names)
    }

    fn describe_few(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let cache = match self.catalog_cache.take() {
            Some(cache) => cache.refreshed(self, names)?,
            None => CatalogCache::read(self)?,
        };
        let described = self.describe_with(names, &cache);
        self.catalog_cache = Some(cache);
        described
    }

    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool> {
        let duplicates = sql::duplicates(&ident(&table.name), columns.iter().map(|name| ident(name)).collect());
        self.watch_tables([ident(&table.name)])?;
        let found = self.db.query(&sql!("{} LIMIT 1", Sql::trusted(duplicates.to_string())));
        self.stop_watching()?;
        Ok(found?.is_empty())
    }
}

impl MySql {
    fn describe_with(&mut self, names: &[TableName], cache: &CatalogCache) -> Result<Vec<Table>> {
        let CatalogCache { foreign_keys, innodb_ids, .. } = cache;
        let by_child = foreign_keys.iter().into_group_map_by(|key| &*key.child);
        let named = among("table_name", names.iter().map(|table| &table.name));
        let with_ancestors = among("table_name", &cache.with_ancestors(names));

        let tables = TableRow::all(self.db.query(&DescribeTables { filter: &with_ancestors }.render()?)?)?;
        let tables: HashMap<_, _> = tables.iter().map(|row| (&row.name, row)).collect();
        let columns = ColumnRow::all(self.db.query(&DescribeColumns { filter: &named }.render()?)?)?;
        let mut columns = columns.into_iter().into_group_map_by(|row| row.table.clone());
        let all_indexes = self.indexes(&with_ancestors)?;
        // The names of the variables about cascades that this server has.
        let settings = if foreign_keys.is_empty() {
            Vec::new()
        } else {
            self.db.column(include_str!("../../../dialects/mysql/describe_cascade_settings.sql"))?
        };
        let has_setting = |name: &str| settings.iter().any(|setting| setting == name);

        let mut described = Vec::new();
        for name in names {
            let Some(row) = tables.get(&name.name) else { continue };
            let columns = columns.remove(&name.name).unwrap_or_default();
            let indexes = all_indexes.get(&name.name).map_or(&[][..], Vec::as_slice);
            let mut table = Table {
                name: name.clone(),
                altered: row.altered,
                columns: columns.iter().map(ColumnRow::column).collect(),
                ..Table::default()
            };
            table.keys = unique_keys(&table, &columns, indexes);

            let mut metadata =
                EngineMetadata { foreign_keys: cascade::reaching(&name.name, &by_child), ..EngineMetadata::default() };
            if metadata.has_cascades() {
                metadata.lookups = cascade::lookups(&metadata.foreign_keys, &all_indexes);
                metadata.virtual_column_inputs = virtual_column_inputs(name, &columns, &metadata.foreign_keys);
                metadata.identity = identity(&table);
                metadata.can_fire_triggers = has_setting("enable_cascade_triggers");
                metadata.server_cascades = has_setting("innodb_native_foreign_keys");
            }
            metadata.wide = storage::images_per_row(&table.columns, Layout::Wide, row.page_bytes) >= 1;
            metadata.paired = storage::images_per_row(&table.columns, Layout::of(&metadata), row.page_bytes) >= 2;
            if self.flavor.fires_when_ignored {
                metadata.identity = identity(&table);
                metadata.constrained = constrained(&table, row, indexes, foreign_keys);
            }
            table.trigger_specs = trigger_specs(name, &metadata);
            table.refusal = refusal(row, &metadata);

            // An ALTER TABLE on an ancestor may have suspended a cascade that the triggers still log.
            for name in metadata.foreign_keys.iter().map(|key| &key.child).chain([&name.name]) {
                if let Some(row) = tables.get(name) {
                    table.fingerprint.insert(format!("{name} created"), row.created.clone());
                }
            }
            if let Some(ids) = innodb_ids.get(&name.name) {
                table.fingerprint.insert("innodb ids".into(), ids.iter().sorted().join(" "));
            } else {
                table.needs_count = true;
            }
            let parents = table.trigger_specs.iter().map(|spec| &spec.on).filter(|on| *on != name).unique();
            let parents = parents.map(|parent| format!("\"{parent}\"")).join(", ");
            if !parents.is_empty() {
                table.risks.push(format!("cascades fire no triggers, so rowtap also puts triggers on {parents}"));
            }
            table.metadata = serde_json::to_value(metadata)?;
            described.push(table);
        }
        Ok(described)
    }
}

/// The primary key comes first. An index on an expression is left out.
fn unique_keys(table: &Table, columns: &[ColumnRow], indexes: &[Index]) -> Vec<UniqueKey> {
    let not_null = |name: &String| columns.iter().any(|column| column.name == *name && column.not_null);
    let key = |index: &Index| {
        let columns = index.column_names().map(|name| table.column(name)).collect::<Option<Vec<_>>>()?;
        Some(UniqueKey {
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            primary: index.is_primary(),
            not_null: columns.iter().all(|column| not_null(&column.name)),
            immediate: true,
            chunkable: index.columns.iter().all(|column| !column.prefix_only && column.ascending)
                && columns.into_iter().all(types::can_be_in_chunk_key),
        })
    };
    indexes.iter().filter(|index| index.unique).filter_map(key).sorted_by_key(|key| !key.primary).collect()
}

/// See [`EngineMetadata::identity`].
fn identity(table: &Table) -> Vec<String> {
    table.keys.iter().find(|key| key.not_null).map(|key| key.columns.clone()).unwrap_or_default()
}

/// See [`EngineMetadata::virtual_column_inputs`].
fn virtual_column_inputs(table: &TableName, columns: &[ColumnRow], keys: &[ForeignKey]) -> Vec<String> {
    let virtual_columns = columns.iter().filter(|column| column.extra.contains("VIRTUAL")).collect_vec();
    let is_input =
        |name: &&String| virtual_columns.iter().any(|column| column.expression.contains(ident(name).as_str()));
    let own_keys = keys.iter().filter(|key| key.child == table.name);
    own_keys.flat_map(|key| &key.columns).filter(is_input).unique().cloned().collect()
}

/// The columns of unique indexes and of either end of a foreign key. In a partitioned table, every column.
fn constrained(table: &Table, row: &TableRow, indexes: &[Index], keys: &[ForeignKey]) -> Vec<String> {
    let unique = indexes.iter().filter(|index| index.unique).flat_map(Index::column_names);
    let referring = keys.iter().filter(|key| key.child == table.name.name).flat_map(|key| &key.columns);
    let referred = keys.iter().filter(|key| key.parent == table.name.name).flat_map(|key| &key.references);
    let constrained: HashSet<_> = unique.chain(referring).chain(referred).collect();
    let partitioned = row.options.contains("partitioned");
    let names = table.columns.iter().map(|column| &column.name);
    names.filter(|name| partitioned || constrained.contains(name)).cloned().collect()
}

/// The table's own three triggers, and two on the parent for each cascade that reaches the table.
fn trigger_specs(table: &TableName, metadata: &EngineMetadata) -> Vec<TriggerSpec> {
    let spec = |role: String, on: &str| TriggerSpec { role, on: TableName::bare(on), state: HEALTHY.into() };
    let own = ["insert", "update", "delete"].map(|role| spec(role.into(), &table.name));
    let cascades = cascade::all(&table.name, &metadata.foreign_keys, &[]);
    let of_parents = cascades
        .iter()
        .flat_map(|cascade| ["before", "after"].map(|moment| spec(cascade.role(moment), cascade.parent())));
    own.into_iter().chain(of_parents).collect()
}

/// Why the table cannot be captured, with the remedy.
fn refusal(row: &TableRow, metadata: &EngineMetadata) -> Option<String> {
    let TableRow { name, kind, engine, .. } = row;
    let table = TableName::bare(name);
    if kind == "SYSTEM VERSIONED" {
        Some(format!(
            "it is system-versioned; run `ALTER TABLE {table} DROP SYSTEM VERSIONING`, or read the history that the \
             server keeps"
        ))
    } else if engine != "InnoDB" {
        Some(format!(
            "it uses {engine}, so a write and its logged change would not commit together; \
             run `ALTER TABLE {table} ENGINE = InnoDB`"
        ))
    } else {
        let parent = &metadata.foreign_keys.iter().find(|key| key.elsewhere)?.parent;
        Some(format!(
            "a cascade reaches it from table \"{parent}\", in another database; make that foreign key RESTRICT"
        ))
    }
}
