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

use std::collections::HashMap;
use std::time::Duration;

pub(super) use address::{Login, is_address};
use anyhow::{Context, Result, ensure};
use askama::Template;
use itertools::Itertools;

use self::link::{Link, Tds};
use super::sql::{Sql, sql};
use super::{Fingerprint, Session, TextRows};
use crate::bookkeeping::{Book, Field, Write};
use crate::model::{Extent, TableName};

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
    /// By change table.
    cuts: HashMap<i64, read::Cut>,
    /// By change table: the last position that the chunk which was just read has absorbed.
    ceilings: HashMap<i64, u64>,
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
        Ok(Self { db, genuine, isolation, database, default_schema, cuts: HashMap::new(), ceilings: HashMap::new() })
    }

    /// On Babelfish, all databases share their locks.
    fn on_lock(&self, name: &str, call: &str) -> String {
        let call =
            format!("DECLARE @got int; EXEC @got = {call} @Resource = @text0, @LockOwner = 'Session'; SELECT @got");
        with_texts(&[&format!("rowtap {name} in {}", self.database)], &call)
    }
}

impl Session for SqlServer {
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

    fn select(
        &mut self,
        book: Book,
        columns: &[&'static str],
        among: Option<(&'static str, Vec<Field>)>,
    ) -> Result<TextRows> {
        let filter = among.map(|(column, fields)| {
            sql!(" WHERE {} IN ({})", ident(column), Sql::list(fields.iter().map(field).chain([sql!("NULL")])))
        });
        let columns = Sql::list(columns.iter().map(|column| ident(column)));
        self.db.query(&format!("SELECT {columns} FROM {}{}", own(book.stem()), filter.unwrap_or_default()))
    }

    fn begin(&mut self) -> Result<()> {
        self.db.execute("BEGIN TRANSACTION")
    }

    fn end(&mut self, commit: bool) -> Result<()> {
        if commit { self.db.execute("COMMIT") } else { self.db.roll_back() }
    }

    fn write(&mut self, writes: &[Write]) -> Result<()> {
        writes.iter().try_for_each(|write| {
            let mut fields = Vec::new();
            let statement = spell(write, |field| {
                fields.push(field.clone());
                sql!("@P{}", fields.len())
            });
            self.db.bind(&statement, &fields)
        })
    }

    fn purge(&mut self, extents: &[Extent]) -> Result<()> {
        extents.iter().try_for_each(|extent| read::purge(&mut *self.db, extent))
    }

    fn limit_silence(&mut self, patience: Option<Duration>) {
        self.db.limit_silence(patience);
    }
}

/// sea-query has no back end for this engine.
fn spell(write: &Write, mut value: impl FnMut(&Field) -> Sql) -> String {
    let mut pairs = |fields: &[(&str, Field)], separator| {
        Sql::join(fields.iter().map(|(column, field)| sql!("{} = {}", ident(column), value(field))), separator)
    };
    let filter = |pairs: Sql| if pairs.as_str().is_empty() { pairs } else { sql!(" WHERE {pairs}") };
    match write {
        Write::Insert { book, values } => {
            let (columns, values): (Vec<_>, Vec<_>) = values.iter().map(|(c, field)| (ident(c), value(field))).unzip();
            format!("INSERT INTO {} ({}) VALUES ({})", own(book.stem()), Sql::list(columns), Sql::list(values))
        }
        Write::Update { book, values, matching } => {
            format!("UPDATE {} SET {}{}", own(book.stem()), pairs(values, ", "), filter(pairs(matching, " AND ")))
        }
        Write::Delete { book, matching } => {
            format!("DELETE FROM {}{}", own(book.stem()), filter(pairs(matching, " AND ")))
        }
    }
}

fn field(field: &Field) -> Sql {
    match field {
        Field::Number(number) => sql!("{number}"),
        Field::Text(text) => literal(text),
    }
}

/// Babelfish cannot read a bracket within brackets. A trigger keeps the QUOTED_IDENTIFIER of its creation.
fn ident(name: &str) -> Sql {
    sql!("\"{}\"", name.replace('"', "\"\""))
}

/// A backslash before a line break would join the lines, so the literal is split there.
fn literal(text: &str) -> Sql {
    let text = text.replace('\'', "''").replace("\\\n", "\\' + N'\n").replace("\\\r", "\\' + N'\r");
    sql!("N'{text}'")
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
    if plain { sql!("rowtap.{stem}") } else { sql!("rowtap.{}", ident(stem)) }
}
