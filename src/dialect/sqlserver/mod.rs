//! SQL Server 2016 and later, and Azure SQL.

mod address;
mod apply;
mod catalog;
mod check;
mod ddl;
#[cfg(test)]
mod grammar;
mod link;
mod read;
mod storage;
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
use crate::dialect::{Among, Connection, Field, StateStore, StateTable, Write};
use crate::model::TableName;

pub(super) use address::{Login, is_address};

/// The positions that one statement may use. It draws the first from a sequence.
const STRIDE: u64 = 1 << 28;

#[derive(Template)]
#[template(path = "sqlserver/session.sql")]
struct Settings {
    lock_millis: u32,
}

const SESSION: Settings = Settings { lock_millis: 5000 };

#[derive(Template)]
#[template(path = "sqlserver/server.sql")]
struct About;

pub(super) struct SqlServer {
    db: Box<dyn Link>,
    /// It is not Babelfish, which lacks DDL triggers, impersonation, MERGE and much of the catalog.
    genuine: bool,
    isolation: Isolation,
    database: String,
    default_schema: String,
}

/// The best that the database's options allow.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Isolation {
    /// A transaction can see one moment.
    Snapshot,
    /// A statement can.
    Statement,
    Locks,
}

pub(super) fn host(login: &Login) -> String {
    let address = login.config(None).get_addr();
    address.rsplit_once(':').map_or(&*address, |(host, _)| host).to_owned()
}

impl SqlServer {
    pub fn connect(login: &Login, password: Option<String>) -> Result<Self> {
        let mut db: Box<dyn Link> = Box::new(Tds::connect(login.config(password), login.place(), SESSION.render()?)?);
        let [babelfish, edition, version, database, default_schema, snapshots, versions] =
            db.texts(&About.render()?)?.pop().context("the server does not list the database")?;
        let (genuine, on_azure) = (babelfish != "1", edition.parse::<u32>()? >= 5);
        let recent = version.split('.').next().and_then(|major| major.parse().ok()) >= Some(13);
        ensure!(recent || on_azure || !genuine, "this is SQL Server {version}, and rowtap needs 2016 or later");
        let isolation = match (&*snapshots, &*versions) {
            ("1", _) => Isolation::Snapshot,
            (_, "1") => Isolation::Statement,
            _ => Isolation::Locks,
        };
        Ok(Self { db, genuine, isolation, database, default_schema })
    }

    /// On Babelfish, all databases share their locks.
    fn on_lock(&self, name: &str, call: &str) -> String {
        let call =
            format!("DECLARE @got int; EXEC @got = {call} @Resource = @text0, @LockOwner = 'Session'; SELECT @got");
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
        let query = "SELECT CAST(SERVERPROPERTY('ServerName') AS nvarchar(128)), database_id, \
                     CONVERT(nvarchar(30), create_date, 126) FROM sys.databases WHERE name = DB_NAME()";
        let server = self.db.texts::<3>(query)?.concat().join(" ");
        Ok(Fingerprint { instance: format!("{server} {}", self.database), lineage: self.database.clone() })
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
        let tables = self.db.column("SELECT name FROM sys.tables WHERE schema_id = SCHEMA_ID(N'rowtap')")?;
        // DDL is transactional, so a schema without this table is someone else's.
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

/// sea-query has no back end for this engine. What it writes for Postgres is valid here, but for the values, which this
/// puts in the place of `$1`, `$2` and so on.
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

/// Babelfish cannot read a bracket within brackets. A trigger keeps the QUOTED_IDENTIFIER of its creation.
fn ident(name: &str) -> Sql {
    Sql::trusted(format!("\"{}\"", name.replace('"', "\"\"")))
}

/// A backslash before a line break would join the lines, so the literal is split there.
fn literal(text: &str) -> Sql {
    let text = text.replace('\'', "''").replace("\\\n", "\\' + N'\n").replace("\\\r", "\\' + N'\r");
    Sql::trusted(format!("N'{text}'"))
}

/// A procedure's argument cannot be an expression, which a literal may be. So these are `@text0`, `@text1` and so on.
fn with_texts(texts: &[&str], batch: &str) -> String {
    let variables =
        texts.iter().enumerate().map(|(index, text)| sql!("@text{index} nvarchar(776) = {}", literal(text)));
    format!("DECLARE {};\n{batch}", Sql::list(variables))
}

fn qualified(table: &TableName) -> Sql {
    Sql::join(table.schema.iter().chain([&table.name]).map(|part| ident(part)), ".")
}

/// Rows of `(schema, name)` for VALUES.
fn name_rows<'a>(tables: impl IntoIterator<Item = &'a TableName>) -> Sql {
    let row =
        |table: &TableName| sql!("({}, {})", literal(table.schema.as_deref().unwrap_or("")), literal(&table.name));
    Sql::list(tables.into_iter().unique().map(row).chain([sql!("(N'', N'')")]))
}

/// One of rowtap's tables. A stem needs no quotes, unless it comes from a journal that someone has altered.
fn own(stem: &str) -> Sql {
    let plain = stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain { Sql::trusted(format!("rowtap.{stem}")) } else { sql!("rowtap.{}", ident(stem)) }
}
