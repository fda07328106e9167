//! What the server gives only for a whole database at once, kept so that a look at a few tables stays cheap.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use anyhow::Result;
use itertools::Itertools;

use super::cascade::{self, Action, ForeignKey};
use super::catalog::ByTable;
use super::{MySql, among, literal};
use crate::dialect::sql::{Sql, sql};
use crate::model::TableName;

/// InnoDB's ids are read again once they are this many times as old as reading them took.
const IDS_LAST: u32 = 20;

pub(super) struct CatalogCache {
    pub foreign_keys: Vec<ForeignKey>,
    /// For each table and its partitions. TRUNCATE changes them, and they take the PROCESS privilege.
    pub innodb_ids: HashMap<String, Vec<String>>,
    ids_expire: Instant,
}

impl CatalogCache {
    pub fn read(server: &mut MySql) -> Result<Self> {
        let foreign_keys = server.foreign_keys_by_name()?.into_iter().sorted().dedup().collect();
        Self { foreign_keys, innodb_ids: HashMap::new(), ids_expire: Instant::now() }.with_recent_ids(server)
    }

    /// With the present foreign keys of `names`, and of the tables whose cascades reach them.
    pub fn refreshed(mut self, server: &mut MySql, names: &[TableName]) -> Result<Self> {
        let reach = self.reach(names);
        self.foreign_keys.retain(|key| !reach.contains(&key.child));
        self.foreign_keys.extend(server.foreign_keys(&among("table_name", &reach))?);
        self.foreign_keys.sort();
        self.foreign_keys.dedup();
        self.with_recent_ids(server)
    }

    /// `names`, and the tables through which a cascade can pass on its way to them.
    pub fn reach(&self, names: &[TableName]) -> BTreeSet<String> {
        let by_child = self.foreign_keys.iter().into_group_map_by(|key| &*key.child);
        let keys = names.iter().flat_map(|table| cascade::reaching(&table.name, &by_child));
        keys.flat_map(|key| [key.child, key.parent]).chain(names.iter().map(|table| table.name.clone())).collect()
    }

    fn with_recent_ids(mut self, server: &mut MySql) -> Result<Self> {
        let asked = Instant::now();
        if asked >= self.ids_expire {
            self.innodb_ids = server.innodb_ids()?;
            self.ids_expire = asked + asked.elapsed() * IDS_LAST;
        }
        Ok(self)
    }
}

impl MySql {
    /// MariaDB opens each table that it is asked about, and change tables have no foreign keys.
    pub(super) fn foreign_keys_by_name(&mut self) -> Result<Vec<ForeignKey>> {
        self.foreign_keys(&sql!(r"table_name NOT LIKE '\_rowtap\_changes\_%'"))
    }

    /// In the order of their names. The two views are joined here, as MariaDB would take quadratic time over it.
    fn foreign_keys(&mut self, of: &Sql) -> Result<Vec<ForeignKey>> {
        let rules: Vec<[String; 4]> = self.db.texts(&format!(
            "SELECT table_name, constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints \
             WHERE constraint_schema = database() AND {of}",
        ))?;
        if rules.is_empty() {
            return Ok(Vec::new());
        }
        let columns: ByTable<6> = self.by_table(&format!(
            "constraint_name, column_name, referenced_table_name, referenced_column_name, referenced_table_schema <> table_schema \
             FROM information_schema.key_column_usage \
             WHERE table_schema = database() AND {of} AND referenced_table_name IS NOT NULL ORDER BY ordinal_position",
        ))?;
        let key = |[child, constraint, on_delete, on_update]: [String; 4]| {
            let parts = columns.get(&child)?.iter().filter(|part| part[1] == constraint).collect_vec();
            Some(ForeignKey {
                parent: parts.first()?[3].clone(),
                elsewhere: parts.first()?[5] == "1",
                columns: parts.iter().map(|part| part[2].clone()).collect(),
                references: parts.iter().map(|part| part[4].clone()).collect(),
                on_delete: Action::parse(&on_delete),
                on_update: Action::parse(&on_update),
                child,
            })
        };
        Ok(rules.into_iter().sorted_by(|a, b| a[1].cmp(&b[1])).filter_map(key).collect())
    }

    fn innodb_ids(&mut self) -> Result<HashMap<String, Vec<String>>> {
        let folder = format!("{}/", file_name(&self.database));
        let query = format!(
            "SELECT name, table_id FROM information_schema.{} WHERE locate({}, name) = 1",
            self.flavor.innodb_tables,
            literal(&folder)
        );
        let rows = self.db.texts(&query).unwrap_or_default().into_iter();
        let table = |name: &str| Some(from_file_name(name.strip_prefix(&folder)?.split('#').next()?));
        Ok(rows.filter_map(|[name, id]| Some((table(&name)?, id))).into_group_map())
    }
}

/// InnoDB writes ASCII punctuation as `@` and four hex digits. A name with other letters is just not found.
fn file_name(name: &str) -> String {
    name.chars()
        .map(|c| if c.is_ascii_alphanumeric() || c == '_' { c.to_string() } else { format!("@{:04x}", c as u32) })
        .collect()
}

fn from_file_name(name: &str) -> String {
    let decode = |piece: &str| {
        Some(format!("{}{}", char::from_u32(u32::from_str_radix(piece.get(..4)?, 16).ok()?)?, &piece[4..]))
    };
    let mut pieces = name.split('@');
    pieces
        .next()
        .map(str::to_owned)
        .into_iter()
        .chain(pieces.map(|piece| decode(piece).unwrap_or_else(|| format!("@{piece}"))))
        .collect()
}
