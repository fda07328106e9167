use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cascade::{self, ForeignKey, Lookup};
use super::catalog_cache::CatalogCache;
use super::{MySql, PREFIX, account, among, anchor_name, ident, literal, micros, storage, types};
use crate::dialect::sql::{self, Sql, sql};
use crate::dialect::{Catalog, Grant, Listed, Trigger, TriggerCatalog};
use crate::model::{ChangeTable, Table, TableName, TriggerSpec, UniqueKey};

const WELL: &str = "well";

#[derive(Template)]
#[template(path = "mysql/grants.sql")]
struct Grants {
    grantee: Sql,
}

/// What triggers need to know besides the columns.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct EngineMetadata {
    /// Those along which a cascade can reach the table.
    pub foreign_keys: Vec<ForeignKey>,
    /// The indexes of the tables that those keys join.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lookups: Vec<Lookup>,
    /// The columns that a virtual column is computed from, among those that a cascade can change.
    pub feed_virtual: Vec<String>,
    /// The server can run cascades itself, in place of InnoDB.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub server_cascades: bool,
    /// The server can be told to fire triggers for cascades.
    pub can_fire_triggers: bool,
    /// Columns that tell every row apart, if any do.
    pub identity: Vec<String>,
    /// Where triggers fire for skipped rows: the columns whose update IGNORE can skip.
    pub constrained: Vec<String>,
    /// A row of the change table has room for both halves of an update.
    pub paired: bool,
    /// The change table holds values in [forms](storage::Form) that outlast a widening.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wide: bool,
}

impl EngineMetadata {
    pub fn of(metadata: &serde_json::Value) -> Result<Self> {
        Ok(Self::deserialize(metadata)?)
    }

    fn for_cascades(table: &Table, columns: &[[String; 8]], foreign_keys: Vec<ForeignKey>) -> Self {
        let virtual_columns = columns.iter().filter(|column| column[6].contains("VIRTUAL")).collect_vec();
        let feeds = |name: &&String| virtual_columns.iter().any(|column| column[7].contains(ident(name).as_str()));
        let own_keys = foreign_keys.iter().filter(|key| key.child == table.name.name);
        Self {
            feed_virtual: own_keys.flat_map(|key| &key.columns).filter(feeds).unique().cloned().collect(),
            identity: if foreign_keys.is_empty() { Vec::new() } else { identity(table) },
            foreign_keys,
            ..Self::default()
        }
    }
}

fn identity(table: &Table) -> Vec<String> {
    table.keys.iter().find(|key| key.not_null).map(|key| key.columns.clone()).unwrap_or_default()
}

fn constrained(table: &Table, indexes: &[IndexPart], keys: &[ForeignKey], partitioned: bool) -> Vec<String> {
    let unique = indexes.iter().filter(|index| index[2] == "0").map(|index| &index[3]);
    let referring = keys.iter().filter(|key| key.child == table.name.name).flat_map(|key| &key.columns);
    let referred = keys.iter().filter(|key| key.parent == table.name.name).flat_map(|key| &key.references);
    let constrained: HashSet<_> = unique.chain(referring).chain(referred).collect();
    let names = table.columns.iter().map(|column| &column.name);
    names.filter(|name| partitioned || constrained.contains(name)).cloned().collect()
}

/// Rows of the information schema, by the table in their first column.
pub(super) type ByTable<const N: usize> = HashMap<String, Vec<[String; N]>>;

/// The table, the index, whether it is not unique, the column, its prefix, whether it ascends, and whether it is usable.
pub(super) type IndexPart = [String; 7];

impl Catalog for MySql {
    fn list(&mut self) -> Result<Vec<Listed>> {
        let rows = self
            .db
            .texts("SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = database()")?;
        let listed = |[name, kind]: [String; 2]| Listed {
            name: TableName::bare(name),
            on_path: true,
            unfit: match &*kind {
                "BASE TABLE" | "SYSTEM VERSIONED" => None,
                other => Some(format!("a {}", other.to_lowercase())),
            },
            covered: None,
        };
        Ok(rows.into_iter().filter(|[name, _]| !name.starts_with(PREFIX)).map(listed).collect())
    }

    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        self.known = None;
        self.describe_few(names)
    }

    fn describe_few(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let known = match self.known.take() {
            Some(known) => known.refreshed(self, names)?,
            None => CatalogCache::read(self)?,
        };
        let described = self.describe_with(names, &known);
        self.known = Some(known);
        described
    }

    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool> {
        let duplicates = sql::duplicates(&ident(&table.name), columns.iter().map(|name| ident(name)).collect());
        self.hold([ident(&table.name)])?;
        let found = self.db.query(&format!("{duplicates} LIMIT 1"));
        self.let_go()?;
        Ok(found?.is_empty())
    }
}

impl TriggerCatalog for MySql {
    fn own_triggers(&mut self, on: Option<&[TableName]>) -> Result<Vec<Trigger>> {
        let on = on.map_or(sql!(r"event_object_table NOT LIKE '\_rowtap\_%'"), |on| {
            among("event_object_table", on.iter().map(|table| &table.name))
        });
        let all: Vec<[String; 6]> = self.db.texts(&format!(
            "SELECT trigger_name, event_object_table, concat(action_timing, event_manipulation), created, definer, \
             locate('{PREFIX}anchor_', action_statement) > 0 \
             FROM information_schema.triggers WHERE event_object_schema = database() AND {on} ORDER BY action_order",
        ))?;
        let anchor_of = |trigger: &str| ChangeTable::id_in(trigger).map(anchor_name);
        let anchors = all.iter().filter(|row| row[5] == "1").filter_map(|row| anchor_of(&row[0])).collect();
        let lost_anchors = self.without_triggers(anchors)?;
        // Only a privileged user can see who exists.
        let users = self.db.column("SELECT concat(user, '@', host) FROM mysql.user").ok();
        let (mut triggers, mut followed) = (Vec::new(), HashSet::new());
        for [name, table, moment, stamp, definer, _] in all.into_iter().rev() {
            if !name.starts_with(PREFIX) {
                followed.insert((table, moment));
                continue;
            }
            let state = if users.as_ref().is_some_and(|users| !users.contains(&definer)) {
                format!("failing the application's writes, as its definer {definer} no longer exists")
            } else if let Some(anchor) = anchor_of(&name).filter(|anchor| lost_anchors.contains(anchor)) {
                format!("unable to log changes, as the trigger on {anchor} is gone")
            } else if moment.starts_with("BEFORE") && followed.contains(&(table.clone(), moment)) {
                "followed by a newer trigger, which may change the row".into()
            } else {
                WELL.into()
            };
            triggers.push(Trigger { name, on: TableName::bare(table), state, stamp });
        }
        Ok(triggers)
    }

    fn check(&mut self, tables: &[&Table]) -> Result<Vec<String>> {
        super::check::check(self, tables)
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
            let with_triggers = self.db.column(&format!(
                "SELECT event_object_table FROM information_schema.triggers WHERE event_object_schema = database() AND {}",
                among("event_object_table", &tables)
            ))?;
            with_triggers.iter().for_each(|table| _ = tables.remove(table));
        }
        Ok(tables)
    }

    fn describe_with(&mut self, names: &[TableName], known: &CatalogCache) -> Result<Vec<Table>> {
        let CatalogCache { foreign_keys, innodb_ids, .. } = known;
        let by_child = foreign_keys.iter().into_group_map_by(|key| &*key.child);
        let wanted =
            format!("WHERE table_schema = database() AND {}", among("table_name", names.iter().map(|t| &t.name)));
        let reach = among("table_name", &known.reach(names));
        // A time in whole seconds may yet be given to another change, so a recent one is made unlike any other.
        let tables: ByTable<7> = self.by_table(&format!(
            "table_type, engine, IF(create_time >= now() - INTERVAL 1 SECOND, now(6), create_time), create_options, \
             {}, @@innodb_page_size FROM information_schema.tables \
             WHERE table_schema = database() AND {reach} AND table_type NOT IN ('VIEW', 'SEQUENCE')",
            micros("create_time")
        ))?;
        let mut columns: ByTable<8> = self.by_table(&format!(
            "column_name, column_type, collation_name, character_octet_length, is_nullable, extra, \
             generation_expression FROM information_schema.columns {wanted} ORDER BY ordinal_position"
        ))?;
        let all_indexes = self.indexes(&reach)?;
        let variables = match foreign_keys.is_empty() {
            true => Vec::new(),
            false => self.db.column(
                "SHOW VARIABLES WHERE variable_name IN ('enable_cascade_triggers', 'innodb_native_foreign_keys')",
            )?,
        };

        let mut described = Vec::new();
        for name in names {
            let Some([[_, kind, engine, _, options, altered, page_bytes]]) = tables.get(&name.name).map(Vec::as_slice)
            else {
                continue;
            };
            let columns = columns.remove(&name.name).unwrap_or_default();
            let indexes = all_indexes.get(&name.name).map_or(&[][..], Vec::as_slice);
            let mut table = Table { name: name.clone(), altered: altered.parse().ok(), ..Table::default() };
            for [_, name, declared, collation, bytes, ..] in columns.iter().cloned() {
                let collation = Some(collation).filter(|collation| !collation.is_empty());
                table.columns.push(types::column(name, declared, collation, bytes.parse().unwrap_or(0)));
            }
            table.keys = unique_keys(&table, &columns, indexes);

            let mut metadata = EngineMetadata::for_cascades(&table, &columns, cascade::reaching(&name.name, &by_child));
            let applies = |name| !metadata.foreign_keys.is_empty() && variables.iter().any(|variable| variable == name);
            (metadata.can_fire_triggers, metadata.server_cascades) =
                (applies("enable_cascade_triggers"), applies("innodb_native_foreign_keys"));
            metadata.lookups = cascade::lookups(&metadata.foreign_keys, &all_indexes);
            metadata.wide = storage::images_a_row(&table.columns, true, page_bytes.parse()?) >= 1;
            metadata.paired = storage::images_a_row(&table.columns, metadata.wide, page_bytes.parse()?) >= 2;
            if self.flavor.fires_when_ignored {
                metadata.identity = identity(&table);
                metadata.constrained = constrained(&table, indexes, foreign_keys, options.contains("partitioned"));
            }
            table.trigger_specs = trigger_specs(name, &metadata);
            table.refusal = refusal(name, kind, engine, &metadata);
            // Any ALTER TABLE counts as a creation. One above may have suspended a cascade that is still logged.
            for name in metadata.foreign_keys.iter().map(|key| &key.child).chain([&name.name]) {
                table.fingerprint.extend(tables.get(name).map(|rows| (format!("{name} created"), rows[0][3].clone())));
            }
            match innodb_ids.get(&name.name) {
                Some(ids) => drop(table.fingerprint.insert("innodb ids".into(), ids.iter().sorted().join(" "))),
                None => table.needs_count = true,
            }
            let parents = table.trigger_specs.iter().map(|spec| &spec.on).filter(|on| *on != name).unique().join(", ");
            if !parents.is_empty() {
                table.risks.push(format!("cascades fire no triggers, so rowtap also puts triggers on {parents}"));
            }
            table.metadata = serde_json::to_value(metadata)?;
            described.push(table);
        }
        Ok(described)
    }

    /// Of the tables that meet the condition `of`.
    pub(super) fn indexes(&mut self, of: &Sql) -> Result<ByTable<7>> {
        self.by_table(&format!(
            "index_name, non_unique, column_name, sub_part, index_type = 'BTREE' AND collation = 'A', \
             index_type = 'BTREE' AND {} FROM information_schema.statistics \
             WHERE table_schema = database() AND {of} ORDER BY index_name, seq_in_index",
            self.flavor.usable_index
        ))
    }

    pub(super) fn by_table<const N: usize>(&mut self, rest: &str) -> Result<ByTable<N>> {
        Ok(self.db.texts(&format!("SELECT table_name, {rest}"))?.into_iter().into_group_map_by(|row| row[0].clone()))
    }
}

fn unique_keys(table: &Table, columns: &[[String; 8]], indexes: &[IndexPart]) -> Vec<UniqueKey> {
    let not_null = |name: &String| columns.iter().any(|column| column[1] == *name && column[5] == "NO");
    let key = |parts: &[IndexPart]| {
        let columns = parts.iter().map(|part| table.column(&part[3])).collect::<Option<Vec<_>>>()?;
        (parts[0][2] == "0").then(|| UniqueKey {
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            primary: parts[0][1] == "PRIMARY",
            not_null: columns.iter().all(|column| not_null(&column.name)),
            immediate: true,
            chunkable: parts.iter().all(|part| part[4].is_empty() && part[5] == "1")
                && columns.into_iter().all(types::can_be_in_chunk_key),
        })
    };
    indexes.chunk_by(|a, b| a[1] == b[1]).filter_map(key).sorted_by_key(|key| !key.primary).collect()
}

fn trigger_specs(table: &TableName, metadata: &EngineMetadata) -> Vec<TriggerSpec> {
    let spec = |role: String, on: &str| TriggerSpec { role, on: TableName::bare(on), state: WELL.into() };
    let own = ["insert", "update", "delete"].map(|role| spec(role.into(), &table.name));
    let cascades = cascade::all(&table.name, &metadata.foreign_keys, &[]);
    let of_parents = cascades
        .iter()
        .flat_map(|cascade| ["before", "after"].map(|moment| spec(cascade.role(moment), cascade.parent())));
    own.into_iter().chain(of_parents).collect()
}

fn refusal(table: &TableName, kind: &str, engine: &str, metadata: &EngineMetadata) -> Option<String> {
    if kind == "SYSTEM VERSIONED" {
        Some(format!(
            "it is system-versioned; run `ALTER TABLE {table} DROP SYSTEM VERSIONING`, or read its own history"
        ))
    } else if engine != "InnoDB" {
        Some(format!(
            "it uses {engine}, whose writes do not commit with their changes; run `ALTER TABLE {table} ENGINE = InnoDB`"
        ))
    } else {
        let key = metadata.foreign_keys.iter().find(|key| key.elsewhere)?;
        Some(format!("a cascade reaches it from {}, in another database; make that foreign key RESTRICT", key.parent))
    }
}
