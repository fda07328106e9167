use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::metadata::{EngineMetadata, Index, Term, is_built_in, named_in};
use super::schema_sql::{self, ROWID_NAMES};
use super::{PREFIX, Sqlite, ident, types};
use crate::dialect::{Catalog, Listed, Trigger, TriggerCatalog, sql};
use crate::model::{Table, TableName, TriggerSpec, UniqueKey};

/// What takes a scan of the whole schema to learn.
pub(super) struct Schema {
    /// SQLite records nothing more exact: it rises with any DDL, and with VACUUM.
    version: i64,
    /// Whether each is without a rowid.
    pub tables: HashMap<String, bool>,
    /// The SQL of each index, and of each table that may check its JSON.
    definitions: HashMap<String, String>,
    triggers: HashMap<TableName, Vec<Trigger>>,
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
        let sql = r"SELECT name, type FROM pragma_table_list
                    WHERE schema = 'main' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' AND name NOT GLOB '_rowtap_*'";
        self.rows(sql, [], |row| {
            let unfit = match row.get_ref(1)?.as_str()? {
                "table" => None,
                "view" => Some("a view"),
                "virtual" => Some("a virtual table"),
                _ => Some("the inner storage of a virtual table"),
            };
            Ok(Listed {
                name: TableName::bare(row.get::<_, String>(0)?),
                on_path: true,
                unfit: unfit.map(Into::into),
                covered: None,
            })
        })
    }

    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        let schema = self.schema()?;
        let mut described = Vec::new();
        for (name, without_rowid) in names.iter().filter_map(|name| Some((name, *schema.tables.get(&name.name)?))) {
            let mut table = self.table(name, without_rowid, &schema.definitions)?;
            table.fingerprint.insert("schema version".into(), schema.version.to_string());
            described.push(table);
        }
        Ok(described)
    }

    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool> {
        let query = sql::duplicates(&ident(&table.name), columns.iter().map(|name| ident(name)).collect());
        Ok(self.rows(&format!("{query} LIMIT 1"), [], |_| Ok(()))?.is_empty())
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
            "{} is read-only; install as a user who can write to it",
            self.path.display()
        );
        let mut risks = vec![
            "SQLite refuses to drop a captured column; first run `rowtap install --exclude-column TABLE.COLUMN`"
                .to_owned(),
            "a drain is a second writer for a moment each batch, so the application needs a busy timeout, and must start \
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
        let tables = "SELECT name, wr FROM pragma_table_list WHERE schema = 'main' AND type = 'table'";
        let definitions = "SELECT name, sql FROM sqlite_master
                           WHERE type = 'index' AND sql IS NOT NULL OR type = 'table' AND sql LIKE '%json_valid%'";
        let triggers = "SELECT name, tbl_name FROM sqlite_master WHERE type = 'trigger' AND name GLOB ?1 || '*'";
        let triggers = self.rows(triggers, [PREFIX], |row| {
            let on = TableName::bare(row.get::<_, String>(1)?);
            Ok(Trigger { name: row.get(0)?, on, state: String::new(), stamp: String::new() })
        })?;
        let schema = Schema {
            version,
            tables: self.rows(tables, [], |row| row.try_into())?.into_iter().collect(),
            definitions: self.rows(definitions, [], |row| row.try_into())?.into_iter().collect(),
            triggers: triggers.into_iter().into_group_map_by(|trigger| trigger.on.clone()),
        };
        Ok(self.schema.insert(Arc::new(schema)).clone())
    }

    fn table(&self, name: &TableName, without_rowid: bool, definitions: &HashMap<String, String>) -> Result<Table> {
        let sql = r#"SELECT name, type, "notnull", dflt_value, pk, hidden > 1
                     FROM pragma_table_xinfo(?1, 'main') ORDER BY cid"#;
        let columns = self.rows(sql, [&name.name], |row| {
            let (name, declared, not_null, default, primary, generated) = row.try_into()?;
            Ok(ColumnInfo { name, declared, not_null, default, primary, generated })
        })?;
        let names = columns.iter().map(|column| column.name.clone()).collect_vec();
        let sql = r#"SELECT name, origin = 'pk' FROM pragma_index_list(?1, 'main') WHERE "unique" ORDER BY 2 DESC, 1"#;
        let indexes: Vec<(String, bool)> = self.rows(sql, [&name.name], |row| row.try_into())?;

        let is_free = |rowid: &&str| columns.iter().all(|column| !column.name.eq_ignore_ascii_case(rowid));
        let rowid = ROWID_NAMES.into_iter().find(is_free).filter(|_| !without_rowid);
        let generated = columns.iter().filter(|column| column.generated).map(|column| column.name.clone()).collect();
        let mut metadata = EngineMetadata { rowid: rowid.map(Into::into), generated, ..EngineMetadata::default() };
        let (mut keys, mut needs_count) = (Vec::new(), false);
        let key =
            |columns, primary, not_null| UniqueKey { columns, primary, not_null, immediate: true, chunkable: false };
        // A primary key with no index of its own is the rowid.
        if let Some(column) =
            columns.iter().find(|column| column.primary).filter(|_| indexes.iter().all(|index| !index.1))
        {
            metadata.rowid_column = Some(column.name.clone());
            keys.push(key(vec![column.name.clone()], true, true));
        }
        for (index, primary) in &indexes {
            let index = self.index(index, definitions.get(index), &names)?;
            let read = index.reads(&names);
            let in_index = |column: &&ColumnInfo| read.contains(&column.name);
            for column in columns.iter().filter(in_index).filter(|column| column.not_null) {
                match &column.default {
                    // Not every connection need have the default's function, so a trigger must not call it. A row that
                    // REPLACE deletes through it is missed, and the count shows that.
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
            refusal: (!without_rowid && rowid.is_none())
                .then(|| "its columns take every name of the rowid; rename one of them".into()),
            metadata: serde_json::to_value(metadata)?,
            ..Table::default()
        })
    }

    fn index(&self, name: &str, definition: Option<&String>, columns: &[String]) -> Result<Index> {
        let (expressions, filter) = definition.map(|sql| schema_sql::parse_index(sql)).unwrap_or_default();
        let sql = "SELECT name, coll FROM pragma_index_xinfo(?1, 'main') WHERE key ORDER BY seqno";
        let terms = self.rows(sql, [name], |row| <(Option<String>, String)>::try_from(row))?;
        let term = |(place, (column, collation)): (usize, (Option<String>, String))| match column {
            Some(column) => Term { expression: None, columns: vec![column], collation },
            None => {
                let expression = &expressions[place];
                Term { expression: Some(expression.clone()), columns: named_in(expression, columns), collation }
            }
        };
        Ok(Index { terms: terms.into_iter().enumerate().map(term).collect(), filter })
    }

    /// The collations of those `columns` that the expressions of `index` may compare, other than BINARY. One of the
    /// application's own is left out if the expressions compile without it.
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
        !default.contains('(') || self.compiles(&format!("SELECT {}", schema_sql::default_value(default)))
    }

    /// Whether this connection has the functions and collations of an `expression` over the columns of `table`.
    pub(super) fn can_evaluate(&self, table: &TableName, expression: &str) -> bool {
        self.compiles(&format!("SELECT {expression} FROM {}", ident(&table.name)))
    }

    /// Nothing is run. A second statement is not even compiled, as that is enough for some pragmas to take effect.
    pub(super) fn compiles(&self, statement: &str) -> bool {
        schema_sql::is_one_statement(statement) && self.connection.prepare(statement).is_ok()
    }
}
