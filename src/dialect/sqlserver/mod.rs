//! SQL Server 2016 and later, and Azure SQL.

mod address;
mod apply;
mod catalog;
mod change_log;
mod check;
mod ddl;
mod describe;
#[cfg(test)]
mod grammar;
mod link;
mod metadata;
mod scan;
mod storage;
mod triggers;
mod types;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use askama::Template;
use itertools::Itertools;
use sea_query::{IntoTableRef, PostgresQueryBuilder, TableRef};

use self::link::{Link, Tds};
use super::role::state_store::with_fields;
use super::sql::{Sql, sql};
use super::{Fingerprint, TextRows};
use crate::dialect::row::{FromRow, row};
use crate::dialect::{Among, Connection, Field, StateStore, StateTable, Write};
use crate::model::TableName;

pub(super) use address::{Login, is_address};

/// How many positions one statement may use. The statement draws the first from a sequence.
const STRIDE: u64 = 1 << 28;

#[derive(Template)]
#[template(path = "sqlserver/session.sql")]
struct Settings {
    lock_millis: u32,
}

const SESSION: Settings = Settings { lock_millis: 5000 };

#[derive(Template)]
#[template(path = "sqlserver/server.sql")]
struct ServerQuery;

row! {
    /// The result of `server.sql`.
    struct ServerInfo {
        is_babelfish: bool,
        edition: u32,
        version: String,
        database: String,
        default_schema: String,
        snapshot_isolation_state: String,
        read_committed_snapshot: bool,
    }
}

row! {
    struct FingerprintRow {
        server: String,
        database_id: String,
        created: String,
    }
}

pub(super) struct SqlServer {
    db: Box<dyn Link>,
    product: Product,
    isolation: Isolation,
    database: String,
    default_schema: String,
}

/// Which server answers to SQL Server's protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Product {
    SqlServer,
    /// Babelfish lacks DDL triggers, impersonation, MERGE and much of the catalog.
    Babelfish,
}

impl Product {
    fn is_sql_server(self) -> bool {
        self == Self::SqlServer
    }
}

/// The strongest isolation that the database's options allow.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Isolation {
    /// A transaction can see one moment.
    Snapshot,
    /// A statement sees one moment, but a transaction does not.
    Statement,
    /// Reads take locks.
    Locks,
}

pub(super) fn host(login: &Login) -> String {
    let address = login.config(None).get_addr();
    address.rsplit_once(':').map_or(&*address, |(host, _)| host).to_owned()
}

impl SqlServer {
    pub fn connect(login: &Login, password: Option<String>) -> Result<Self> {
        let mut db: Box<dyn Link> = Box::new(Tds::connect(login.config(password), login.place(), SESSION.render()?)?);
        let server = ServerInfo::all(db.query(&ServerQuery.render()?)?)?.pop();
        let server = server.context("the server does not list the database")?;
        let product = if server.is_babelfish { Product::Babelfish } else { Product::SqlServer };
        let on_azure = server.edition >= 5;
        let version = server.version;
        let recent = version.split('.').next().and_then(|major| major.parse().ok()) >= Some(13);
        ensure!(
            recent || on_azure || server.is_babelfish,
            "this is SQL Server {version}, and rowtap needs 2016 or later"
        );
        let isolation = if server.snapshot_isolation_state == "1" {
            Isolation::Snapshot
        } else if server.read_committed_snapshot {
            Isolation::Statement
        } else {
            Isolation::Locks
        };
        Ok(Self { db, product, isolation, database: server.database, default_schema: server.default_schema })
    }

    /// The batch that makes `call` on the named lock. The lock's name includes the database's, because on Babelfish all
    /// databases share their locks.
    fn on_lock(&self, name: &str, call: &'static str) -> Sql {
        let call = sql!("DECLARE @got int; EXEC @got = {call} @Resource = @text0, @LockOwner = 'Session'; SELECT @got");
        with_texts(&[&format!("rowtap {name} in {}", self.database)], &call)
    }
}

impl Connection for SqlServer {
    fn ident(&self, name: &str) -> Sql {
        ident(name)
    }

    fn literal(&self, text: &str) -> Sql {
        literal(text)
    }

    fn query(&mut self, sql: &str) -> Result<TextRows> {
        self.db.query(sql)
    }

    fn execute(&mut self, sql: &str) -> Result<Option<u64>> {
        self.db.execute(sql).map(|()| None)
    }

    fn implicit_schema(&self) -> Option<String> {
        None
    }

    fn database(&self) -> Option<String> {
        Some(self.database.clone())
    }

    fn fingerprint(&mut self) -> Result<Fingerprint> {
        let rows = self.db.query(include_str!("../../../dialects/sqlserver/fingerprint.sql"))?;
        let FingerprintRow { server, database_id, created } = FingerprintRow::one(rows)?;
        let instance = format!("{server} {database_id} {created} {}", self.database);
        Ok(Fingerprint { instance, lineage: self.database.clone() })
    }

    fn now(&mut self) -> Result<i64> {
        let query = "SELECT DATEDIFF_BIG(MICROSECOND, CAST('1970-01-01' AS datetime2), SYSUTCDATETIME())";
        Ok(self.db.value(query)?.parse()?)
    }

    fn lock(&mut self, name: &str) -> Result<bool> {
        let result =
            self.db.value(&self.on_lock(name, "sp_getapplock @LockMode = 'Exclusive', @LockTimeout = 1000,"))?;
        Ok(result.parse::<i32>()? >= 0)
    }

    fn unlock(&mut self, name: &str) -> Result<()> {
        self.db.execute(&self.on_lock(name, "sp_releaseapplock"))
    }

    fn begin(&mut self) -> Result<()> {
        self.db.execute("BEGIN TRANSACTION")
    }

    fn end(&mut self, commit: bool) -> Result<()> {
        if commit { self.db.execute("COMMIT") } else { self.db.roll_back() }
    }

    fn limit_silence(&mut self, patience: Option<Duration>) {
        self.db.limit_silence(patience);
    }
}

impl StateStore for SqlServer {
    fn own_tables(&mut self) -> Result<BTreeSet<String>> {
        let tables = self.db.column(include_str!("../../../dialects/sqlserver/own_tables.sql"))?;
        // DDL is transactional, so a schema named rowtap that lacks the table `format` was not made by rowtap.
        Ok(if tables.iter().any(|name| name == "format") { tables.into_iter().collect() } else { BTreeSet::new() })
    }

    fn select(&mut self, state_table: StateTable, columns: &[&'static str], among: Among) -> Result<TextRows> {
        let statement = StateTable::select(state_table_name(state_table), columns, among).build(PostgresQueryBuilder);
        self.db.query(&inlined(with_fields(statement)))
    }

    fn write(&mut self, writes: &[Write]) -> Result<()> {
        writes.iter().try_for_each(|write| {
            let (statement, fields) = write.bound(state_table_name, PostgresQueryBuilder);
            self.db.bind(&statement.replace('$', "@P"), &fields)
        })
    }
}

fn state_table_name(state_table: StateTable) -> TableRef {
    ("rowtap", state_table.stem()).into_table_ref()
}

/// sea-query has no back end for SQL Server. What it writes for Postgres is valid here except for the placeholders, so
/// this puts each value in place of its `$1`, `$2` and so on.
fn inlined((statement, fields): (String, Vec<Field>)) -> String {
    let mut texts = statement.split('$').map(|text| text.trim_start_matches(|c: char| c.is_ascii_digit()));
    let mut inlined = texts.next().unwrap_or_default().to_owned();
    for (field, text) in fields.iter().zip(texts) {
        let value = match field {
            Field::Number(number) => sql!("{number}"),
            Field::Text(text) => literal(text),
        };
        inlined.extend([value.as_str(), text]);
    }
    inlined
}

/// Uses double quotes, because Babelfish cannot read a bracket within brackets. They are safe in a trigger, which keeps
/// the QUOTED_IDENTIFIER setting that it was created with.
fn ident(name: &str) -> Sql {
    Sql::trusted(format!("\"{}\"", name.replace('"', "\"\"")))
}

/// A backslash before a line break would join the lines, so the literal is split there.
fn literal(text: &str) -> Sql {
    let text = text.replace('\'', "''").replace("\\\n", "\\' + N'\n").replace("\\\r", "\\' + N'\r");
    Sql::trusted(format!("N'{text}'"))
}

/// Declares `texts` as the variables `@text0`, `@text1` and so on, ahead of `batch`. A procedure's argument cannot be
/// an expression, and [`literal`] may give one.
fn with_texts(texts: &[&str], batch: &Sql) -> Sql {
    let variables =
        texts.iter().enumerate().map(|(index, text)| sql!("@text{index} nvarchar(776) = {}", literal(text)));
    sql!("DECLARE {};\n{batch}", Sql::list(variables))
}

fn qualified(table: &TableName) -> Sql {
    Sql::join(table.schema.iter().chain([&table.name]).map(|part| ident(part)), ".")
}

/// Rows of `(schema, name)` for VALUES. A last row that matches no table keeps the list from being empty.
fn name_rows<'a>(tables: impl IntoIterator<Item = &'a TableName>) -> Sql {
    let row =
        |table: &TableName| sql!("({}, {})", literal(table.schema.as_deref().unwrap_or("")), literal(&table.name));
    Sql::list(tables.into_iter().unique().map(row).chain([sql!("(N'', N'')")]))
}

/// The qualified name of one of rowtap's objects. A name needs quotes only if it comes from a journal that someone has
/// altered.
fn own(name: &str) -> Sql {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain { sql!("rowtap.{}", Sql::trusted(name)) } else { sql!("rowtap.{}", ident(name)) }
}
