//! Lists and describes tables and triggers, from the schema and its pragmas.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::metadata::{EngineMetadata, Index, Term, is_built_in, named_in};
use super::schema_sql::{self, IndexText, ROWID_NAMES};
use super::{PREFIX, Sqlite, ident, types};
use crate::dialect::sql::{self, Sql, sql};
use crate::dialect::{Catalog, Listed, Trigger, TriggerCatalog};
use crate::model::{Table, TableName, TriggerSpec, UniqueKey};

/// Caches what only a scan of the whole schema can tell.
pub(super) struct Schema {
    /// Rises with any DDL, and with VACUUM. SQLite records nothing more exact.
    version: i64,
    pub tables: HashMap<String, TableKind>,
    /// The SQL of each index, and of each table that may check its JSON.
    definitions: HashMap<String, String>,
    triggers: HashMap<TableName, Vec<Trigger>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TableKind {
    Rowid,
    WithoutRowid,
}

/// A unique index.
struct IndexInfo {
    name: String,
    primary: bool,
}

struct TermInfo {
    /// `None` if the term is an expression.
    column: Option<String>,
    collation: String,
}

struct ColumnInfo {
    name: String,
    declared: String,
    not_null: bool,
    default: Option<String>,
    primary: bool,
    generated: bool,
}

impl Catalog for Sqlite {
    fn list(&mut self) -> Result<Vec<Listed>> {
        self.rows(include_str!("../../../dialects/sqlite/list.sql"), [], |row| {
            let (name, kind): (String, String) = row.try_into()?;
            let unfit = match kind.as_str() {
                "table" => None,
                "view" => Some("a view"),
                "virtual" => Some("a virtual table"),
                _ => Some("the inner storage of a virtual table"),
            };
            Ok(Listed { name: TableName::bare(name), on_path: true, unfit: unfit.map(Into::into), covered: None })
        })
    }

    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        let schema = self.schema()?;
        let mut described = Vec::new();
        for (name, kind) in names.iter().filter_map(|name| Some((name, *schema.tables.get(&name.name)?))) {
            let mut table = self.table(name, kind, &schema.definitions)?;
            table.fingerprint.insert("schema version".into(), schema.version.to_string());
            described.push(table);
        }
        Ok(described)
    }

    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool> {
        let query = sql::duplicates(&ident(&table.name), columns.iter().map(|name| ident(name)).collect());
        Ok(self.rows(&sql!("{} LIMIT 1", Sql::trusted(query.to_string())), [], |_| Ok(()))?.is_empty())
    }
}

impl TriggerCatalog for Sqlite {
    fn own_triggers(&mut self, on: Option<&[TableName]>) -> Result<Vec<Trigger>> {
        let triggers = &self.schema()?.triggers;
        Ok(match on {
            Some(tables) => tables.iter().filter_map(|table| triggers.get(table)).flatten().cloned().collect(),
            None => triggers.values().flatten().cloned().collect(),
        })
    }

    fn check(&mut self, _tables: &[&Table]) -> Result<Vec<String>> {
        ensure!(
            !self.connection.is_readonly("main")?,
            "\"{}\" is read-only; install as a user who can write to that file",
            self.path.display()
        );
        let mut risks = vec![
            "SQLite refuses to drop a captured column; first run `rowtap install --exclude-column TABLE.COLUMN`"
                .to_owned(),
            "a drain writes to the file for a moment in each batch, so the application needs a busy timeout, and must start \
             a transaction that reads before it writes with `BEGIN IMMEDIATE`: SQLite fails such a write at once after a \
             plain `BEGIN`"
                .to_owned(),
        ];
        if self.value::<String>("PRAGMA journal_mode")? != "wal" {
            risks.push(
                "without WAL, a drain's reads also hold up commits for a moment; see `PRAGMA journal_mode = WAL`"
                    .into(),
            );
        }
        Ok(risks)
    }
}

impl Sqlite {
    pub(super) fn schema(&mut self) -> Result<Arc<Schema>> {
        let version = self.value("PRAGMA schema_version")?;
        if let Some(schema) = self.schema.as_ref().filter(|schema| schema.version == version) {
            return Ok(schema.clone());
        }
        let triggers = self.rows(include_str!("../../../dialects/sqlite/triggers.sql"), [PREFIX], |row| {
            let (name, table): (String, String) = row.try_into()?;
            Ok(Trigger { name, on: TableName::bare(table), state: String::new(), stamp: String::new() })
        })?;
        let tables = self.rows(include_str!("../../../dialects/sqlite/describe_tables.sql"), [], |row| {
            let (name, without_rowid) = row.try_into()?;
            Ok((name, if without_rowid { TableKind::WithoutRowid } else { TableKind::Rowid }))
        })?;
        let definitions =
            self.rows(include_str!("../../../dialects/sqlite/describe_definitions.sql"), [], |row| row.try_into())?;
        let schema = Schema {
            version,
            tables: tables.into_iter().collect(),
            definitions: definitions.into_iter().collect(),
            triggers: triggers.into_iter().into_group_map_by(|trigger| trigger.on.clone()),
        };
        Ok(self.schema.insert(Arc::new(schema)).clone())
    }

    fn table(&self, name: &TableName, kind: TableKind, definitions: &HashMap<String, String>) -> Result<Table> {
        let columns =
            self.rows(include_str!("../../../dialects/sqlite/describe_columns.sql"), [&name.name], |row| {
                let (name, declared, not_null, default, primary, generated) = row.try_into()?;
                Ok(ColumnInfo { name, declared, not_null, default, primary, generated })
            })?;
        let names = columns.iter().map(|column| column.name.clone()).collect_vec();
        let indexes =
            self.rows(include_str!("../../../dialects/sqlite/describe_indexes.sql"), [&name.name], |row| {
                let (name, primary) = row.try_into()?;
                Ok(IndexInfo { name, primary })
            })?;

        let has_rowid = kind == TableKind::Rowid;
        let is_free = |rowid: &&str| columns.iter().all(|column| !column.name.eq_ignore_ascii_case(rowid));
        let rowid = ROWID_NAMES.into_iter().find(is_free).filter(|_| has_rowid);
        let generated = columns.iter().filter(|column| column.generated).map(|column| column.name.clone()).collect();
        let mut metadata = EngineMetadata { rowid: rowid.map(Into::into), generated, ..EngineMetadata::default() };
        let mut keys = Vec::new();
        let mut needs_count = false;
        let key =
            |columns, primary, not_null| UniqueKey { columns, primary, not_null, immediate: true, chunkable: false };
        // A primary key with no index of its own is the rowid.
        if let Some(column) = columns.iter().find(|column| column.primary)
            && indexes.iter().all(|index| !index.primary)
        {
            metadata.rowid_column = Some(column.name.clone());
            keys.push(key(vec![column.name.clone()], true, true));
        }
        for IndexInfo { name: index, primary } in &indexes {
            let index = self.index(index, definitions.get(index), &names)?;
            let read = index.reads(&names);
            let in_index = |column: &&ColumnInfo| read.contains(&column.name);
            for column in columns.iter().filter(in_index).filter(|column| column.not_null) {
                match &column.default {
                    // Some connections may lack the default's function, so a trigger must not call it. A row that
                    // REPLACE deletes because of this default is then missed, which only a count of the rows shows.
                    Some(default) if !self.can_compute(default) => needs_count = true,
                    Some(default) => _ = metadata.defaults.insert(column.name.clone(), default.clone()),
                    None => {}
                }
            }
            metadata.collations.extend(self.collations(name, &index, &read)?);
            let not_null = columns.iter().filter(in_index).all(|column| column.not_null);
            keys.extend(index.columns().map(|columns| key(columns.into_iter().unique().collect(), *primary, not_null)));
            metadata.indexes.push(index);
        }
        if let Some(sql) = definitions.get(&name.name).filter(|_| metadata.indexes.iter().any(Index::has_expression)) {
            let of_json = |check: &String| schema_sql::words(check).iter().any(|word| word == "json_valid");
            metadata.checks = schema_sql::parse_checks(sql);
            metadata.checks.retain(|check| of_json(check) && self.can_evaluate(name, check));
        }
        let column = |ColumnInfo { name, declared, .. }| types::column(name, declared);
        let spec = |role| TriggerSpec { role, on: name.clone(), state: String::new() };
        Ok(Table {
            name: name.clone(),
            columns: columns.into_iter().map(column).collect(),
            keys,
            trigger_specs: metadata.roles(&names).into_iter().map(spec).collect(),
            needs_count,
            refusal: (has_rowid && rowid.is_none()).then(|| {
                r#"it has columns named "rowid", "_rowid_" and "oid", which hide the rowid; rename one of them"#.into()
            }),
            metadata: serde_json::to_value(metadata)?,
            ..Table::default()
        })
    }

    fn index(&self, name: &str, definition: Option<&String>, columns: &[String]) -> Result<Index> {
        let IndexText { terms: expressions, filter } =
            definition.map(|sql| schema_sql::parse_index(sql)).unwrap_or_default();
        let terms = self.rows(include_str!("../../../dialects/sqlite/describe_index_terms.sql"), [name], |row| {
            let (column, collation) = row.try_into()?;
            Ok(TermInfo { column, collation })
        })?;
        let term = |(place, TermInfo { column, collation }): (usize, TermInfo)| match column {
            Some(column) => Term { expression: None, columns: vec![column], collation },
            None => {
                let expression = &expressions[place];
                Term { expression: Some(expression.clone()), columns: named_in(expression, columns), collation }
            }
        };
        Ok(Index { terms: terms.into_iter().enumerate().map(term).collect(), filter })
    }

    /// The collations of those `columns` that the expressions of `index` may compare, other than BINARY. A collation
    /// that the application defines is left out if the expressions compile without it.
    fn collations(&self, table: &TableName, index: &Index, columns: &[String]) -> Result<Vec<(String, String)>> {
        let mut collations = Vec::new();
        for column in columns.iter().filter(|_| index.has_expression()) {
            let (_, collation, ..) = self.connection.column_metadata(Some("main"), table.name.as_str(), column)?;
            let collation = collation.as_deref().map_or("BINARY".into(), CStr::to_string_lossy).into_owned();
            let mut comparing = index.texts().filter(|text| schema_sql::compares(text));
            let needed = comparing.any(|text| is_built_in(&collation) || !self.can_evaluate(table, text));
            if needed && !collation.eq_ignore_ascii_case("BINARY") {
                collations.push((column.clone(), collation));
            }
        }
        Ok(collations)
    }

    /// Whether this connection has the functions of a column's `default`.
    pub(super) fn can_compute(&self, default: &str) -> bool {
        !default.contains('(') || self.compiles(&sql!("SELECT {}", schema_sql::default_value(default)))
    }

    /// Whether this connection has the functions and collations of an `expression` over the columns of `table`.
    pub(super) fn can_evaluate(&self, table: &TableName, expression: &str) -> bool {
        self.compiles(&sql!("SELECT {} FROM {}", Sql::trusted(expression), ident(&table.name)))
    }

    /// Whether `statement` compiles. Nothing is run. Text with a second statement is refused outright, since some
    /// pragmas take effect when they are compiled.
    pub(super) fn compiles(&self, statement: &str) -> bool {
        schema_sql::is_one_statement(statement) && self.connection.prepare(statement).is_ok()
    }
}
