//! Caches what the server gives only for a whole database at once, so that describing a few tables stays cheap.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::cascade::{self, Action, ForeignKey};
use super::{MySql, among, literal};
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{Sql, sql};
use crate::model::TableName;

/// InnoDB's ids stay cached for this many times as long as it took to read them.
const ID_CACHE_FACTOR: u32 = 20;

#[derive(Template)]
#[template(path = "mysql/describe_foreign_keys.sql")]
struct DescribeForeignKeys<'a> {
    filter: &'a Sql,
}

#[derive(Template)]
#[template(path = "mysql/describe_foreign_key_columns.sql")]
struct DescribeForeignKeyColumns<'a> {
    filter: &'a Sql,
}

#[derive(Template)]
#[template(path = "mysql/describe_innodb_ids.sql")]
struct DescribeInnodbIds {
    view: &'static str,
    folder: Sql,
}

row! {
    struct ForeignKeyRow {
        child: String,
        constraint: String,
        on_delete: String,
        on_update: String,
    }
}

row! {
    struct KeyColumnRow {
        child: String,
        constraint: String,
        name: String,
        parent: String,
        references: String,
        elsewhere: bool,
    }
}

row! {
    struct InnodbIdRow {
        /// `database/table`, followed by `#` and more for a partition.
        path: String,
        id: String,
    }
}

pub(super) struct CatalogCache {
    pub foreign_keys: Vec<ForeignKey>,
    /// The ids of each table and its partitions. TRUNCATE changes them. Reading them takes the PROCESS privilege.
    pub innodb_ids: HashMap<String, Vec<String>>,
    ids_expire: Instant,
}

impl CatalogCache {
    pub fn read(server: &mut MySql) -> Result<Self> {
        let foreign_keys = server.foreign_keys_by_name()?.into_iter().sorted().dedup().collect();
        Self { foreign_keys, innodb_ids: HashMap::new(), ids_expire: Instant::now() }.with_recent_ids(server)
    }

    /// Reads again the foreign keys of `names`, and of the tables whose cascades reach them.
    pub fn refreshed(mut self, server: &mut MySql, names: &[TableName]) -> Result<Self> {
        let tables = self.with_ancestors(names);
        self.foreign_keys.retain(|key| !tables.contains(&key.child));
        self.foreign_keys.extend(server.foreign_keys(&among("table_name", &tables))?);
        self.foreign_keys.sort();
        self.foreign_keys.dedup();
        self.with_recent_ids(server)
    }

    /// `names`, and the tables through which a cascade can pass on its way to them.
    pub fn with_ancestors(&self, names: &[TableName]) -> BTreeSet<String> {
        let by_child = self.foreign_keys.iter().into_group_map_by(|key| &*key.child);
        let keys = names.iter().flat_map(|table| cascade::reaching(&table.name, &by_child));
        keys.flat_map(|key| [key.child, key.parent]).chain(names.iter().map(|table| table.name.clone())).collect()
    }

    fn with_recent_ids(mut self, server: &mut MySql) -> Result<Self> {
        let asked = Instant::now();
        if asked >= self.ids_expire {
            self.innodb_ids = server.innodb_ids()?;
            self.ids_expire = asked + asked.elapsed() * ID_CACHE_FACTOR;
        }
        Ok(self)
    }
}

impl MySql {
    /// Every foreign key, in the order of their names. Change tables have none and are left out, since MariaDB opens
    /// each table that it is asked about.
    pub(super) fn foreign_keys_by_name(&mut self) -> Result<Vec<ForeignKey>> {
        self.foreign_keys(&sql!(r"table_name NOT LIKE '\_rowtap\_changes\_%'"))
    }

    /// The foreign keys of the tables that meet `filter`, in the order of the constraints' names. The two views are
    /// joined here, as MariaDB would take quadratic time over the join.
    fn foreign_keys(&mut self, filter: &Sql) -> Result<Vec<ForeignKey>> {
        let mut rows = ForeignKeyRow::all(self.db.query(&DescribeForeignKeys { filter }.render()?)?)?;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        rows.sort_by(|a, b| a.constraint.cmp(&b.constraint));
        let columns = KeyColumnRow::all(self.db.query(&DescribeForeignKeyColumns { filter }.render()?)?)?;
        let columns = columns.iter().into_group_map_by(|column| (&column.child, &column.constraint));
        let key = |row: &ForeignKeyRow| {
            let columns = columns.get(&(&row.child, &row.constraint))?;
            let first = columns.first()?;
            Some(ForeignKey {
                child: row.child.clone(),
                columns: columns.iter().map(|column| column.name.clone()).collect(),
                parent: first.parent.clone(),
                references: columns.iter().map(|column| column.references.clone()).collect(),
                elsewhere: first.elsewhere,
                on_delete: Action::parse(&row.on_delete),
                on_update: Action::parse(&row.on_update),
            })
        };
        Ok(rows.iter().filter_map(key).collect())
    }

    /// Empty if the user lacks the PROCESS privilege.
    fn innodb_ids(&mut self) -> Result<HashMap<String, Vec<String>>> {
        let folder = format!("{}/", file_name(&self.database));
        let query = DescribeInnodbIds { view: self.flavor.innodb_tables, folder: literal(&folder) }.render()?;
        let rows = InnodbIdRow::all(self.db.query(&query).unwrap_or_default())?;
        let table = |path: &str| Some(from_file_name(path.strip_prefix(&folder)?.split('#').next()?));
        Ok(rows.into_iter().filter_map(|row| Some((table(&row.path)?, row.id))).into_group_map())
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
    let mut decoded = pieces.next().unwrap_or_default().to_owned();
    decoded.extend(pieces.map(|piece| decode(piece).unwrap_or_else(|| format!("@{piece}"))));
    decoded
}
