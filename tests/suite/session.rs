//! A connection that plays the application.

use futures_util::TryStreamExt;
use rusqlite::types::ValueRef;
use sqlx::mysql::MySqlQueryResult;
use sqlx::{AssertSqlSafe, Column, Connection, Either, Executor, Row as _};
use tiberius::ColumnData;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::server::Engine;

/// Each column's name, and its value as the engine prints it.
pub type Row = Vec<(String, Option<String>)>;

pub enum Session {
    Sqlite(rusqlite::Connection),
    Postgres(sqlx::PgConnection, tokio::runtime::Runtime),
    MySql(sqlx::MySqlConnection, tokio::runtime::Runtime),
    SqlServer(Box<SqlServer>, tokio::runtime::Runtime),
}

type SqlServer = tiberius::Client<Compat<tokio::net::TcpStream>>;

/// All that a statement tells the application.
#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    pub rows: Vec<Row>,
    pub changed: u64,
    /// On MySQL and SQLite, which report one.
    pub insert_id: u64,
}

/// `$value` is the type as which the driver hands over any value's text.
macro_rules! fetch {
    ($connection:expr, $runtime:expr, $sql:expr, $value:ty, $insert_id:expr) => {{
        let parts = $connection.fetch_many(AssertSqlSafe($sql)).try_collect::<Vec<_>>();
        let mut reply = Reply::default();
        for part in $runtime.block_on(parts).map_err(|error| error.to_string())? {
            match part {
                Either::Left(result) => {
                    reply.changed += result.rows_affected();
                    reply.insert_id = $insert_id(&result);
                }
                Either::Right(row) => {
                    let lossy = |value: $value| String::from_utf8_lossy(value.as_ref()).into_owned();
                    let text = |index| row.get_unchecked::<Option<$value>, _>(index).map(lossy);
                    let cells = row.columns().iter().map(|column| (column.name().to_owned(), text(column.ordinal())));
                    reply.rows.push(cells.collect());
                }
            }
        }
        Ok(reply)
    }};
}

impl Session {
    pub fn open(engine: Engine, url: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (mut session, settings) = match engine {
            Engine::Sqlite => (
                Self::Sqlite(rusqlite::Connection::open(url).unwrap()),
                "pragma busy_timeout = 20000; pragma foreign_keys = off; pragma synchronous = off",
            ),
            Engine::Postgres => (
                Self::Postgres(runtime.block_on(sqlx::PgConnection::connect(&without_tls(url))).unwrap(), runtime),
                "set lock_timeout = '20s'",
            ),
            Engine::MySql | Engine::MariaDb => (
                Self::MySql(runtime.block_on(sqlx::MySqlConnection::connect(&without_tls(url))).unwrap(), runtime),
                "set sql_mode = concat(@@sql_mode, ',ANSI_QUOTES'), lock_wait_timeout = 20",
            ),
            Engine::SqlServer => {
                (Self::SqlServer(Box::new(runtime.block_on(open_sql_server(url))), runtime), "set lock_timeout 20000")
            }
        };
        session.sql(settings);
        session
    }

    pub fn execute(&mut self, sql: &str) -> Result<Reply, String> {
        match self {
            Self::Sqlite(connection) => {
                let rows = sqlite_rows(connection, sql).map_err(|error| error.to_string())?;
                let inserts = sql.starts_with("insert") || sql.starts_with("replace");
                let insert_id = if inserts { connection.last_insert_rowid() as u64 } else { 0 };
                Ok(Reply { rows, changed: connection.changes(), insert_id })
            }
            Self::Postgres(connection, runtime) => fetch!(connection, runtime, sql, String, |_| 0),
            Self::MySql(connection, runtime) => {
                fetch!(connection, runtime, sql, Vec<u8>, MySqlQueryResult::last_insert_id)
            }
            Self::SqlServer(client, runtime) => {
                let rows = runtime.block_on(sql_server_rows(client, sql)).map_err(|error| error.to_string())?;
                Ok(Reply { rows, ..Reply::default() })
            }
        }
    }

    pub fn attempt(&mut self, sql: &str) -> Result<Vec<Row>, String> {
        self.execute(sql).map(|reply| reply.rows)
    }

    #[track_caller]
    pub fn sql(&mut self, sql: &str) -> Vec<Row> {
        match self.attempt(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql:.300}"),
        }
    }

    /// The first column of each row.
    #[track_caller]
    pub fn column(&mut self, sql: &str) -> Vec<String> {
        self.sql(sql).into_iter().map(|mut row| row.remove(0).1.unwrap_or("null".into())).collect()
    }
}

/// A TLS handshake costs more than most sessions' statements. rowtap's own connections still make one.
fn without_tls(url: &str) -> String {
    let mut url = url::Url::parse(url).unwrap();
    if url.host_str() == Some("127.0.0.1") && url.query().is_none() {
        url.set_query(Some(if url.scheme().starts_with("postgres") { "sslmode=disable" } else { "ssl-mode=disabled" }));
    }
    url.into()
}

fn sqlite_rows(connection: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Vec<Row>> {
    use rusqlite::fallible_iterator::FallibleIterator;
    let text = |value: ValueRef<'_>| match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(format!("{number:?}")),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    };
    let (mut batch, mut found) = (rusqlite::Batch::new(connection, sql), Vec::new());
    while let Some(mut statement) = batch.next()? {
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let names = row.as_ref().column_names().enumerate();
            found.push(names.map(|(index, name)| (name.to_owned(), text(row.get_ref_unwrap(index)))).collect());
        }
    }
    Ok(found)
}

async fn open_sql_server(url: &str) -> SqlServer {
    let (url, mut config) = (url::Url::parse(url).unwrap(), tiberius::Config::new());
    config.host(url.host_str().unwrap());
    config.port(url.port().unwrap_or(1433));
    config.database(url.path().trim_start_matches('/'));
    config.authentication(tiberius::AuthMethod::sql_server(url.username(), url.password().unwrap()));
    config.encryption(tiberius::EncryptionLevel::Required);
    config.trust_cert();
    let socket = tokio::net::TcpStream::connect(config.get_addr()).await.unwrap();
    socket.set_nodelay(true).unwrap();
    tiberius::Client::connect(config, socket.compat_write()).await.unwrap()
}

async fn sql_server_rows(client: &mut SqlServer, sql: &str) -> tiberius::Result<Vec<Row>> {
    let spellings = [
        (r"^begin;?\s*$", "begin transaction"),
        (r"^savepoint", "save transaction"),
        (r"^rollback to savepoint", "rollback transaction"),
        (r"add column", "add"),
        (r"alter table (\w+) rename column (\w+) to (\w+)", "exec sp_rename '$1.$2', '$3', 'COLUMN'"),
        (r"alter table (\w+) rename to (\w+)", "exec sp_rename '$1', '$2', 'OBJECT'"),
    ];
    let respell = |sql: String, (from, to)| regex_lite::Regex::new(from).unwrap().replace_all(&sql, to).into_owned();
    let results = client.simple_query(spellings.into_iter().fold(sql.trim().to_owned(), respell)).await?;
    let text = |cell: &ColumnData<'_>| match cell {
        ColumnData::String(text) => text.as_deref().map(Into::into),
        ColumnData::I32(number) => number.map(|number| number.to_string()),
        ColumnData::I64(number) => number.map(|number| number.to_string()),
        ColumnData::Numeric(number) => number.map(|number| number.to_string()),
        other => Some(format!("{other:?}")).filter(|text| !text.ends_with("(None)")),
    };
    let rows = results.into_results().await?.into_iter().flatten();
    Ok(rows.map(|row| row.cells().map(|(column, cell)| (column.name().to_owned(), text(cell))).collect()).collect())
}
