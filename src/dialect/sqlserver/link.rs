//! A blocking wrapper around a tiberius connection.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::{TryFutureExt, TryStreamExt};
use itertools::Itertools;
use tiberius::error::Error;
use tiberius::{Client, ColumnData, Config, Query, Row, SqlBrowser, ToSql, TokenRow};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::dialect::transport::Transport;
use crate::dialect::{Field, TextRows};
use crate::fault::Passing;

/// All T-SQL goes through here, so that a test can collect it without a server.
pub(super) trait Link: Send {
    /// Runs a batch, and calls `consume` with each row of each of its results.
    fn stream(&mut self, batch: &str, consume: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

    fn bind(&mut self, statement: &str, fields: &[Field]) -> Result<()>;

    /// Each row must have a value for every column of `table`.
    fn bulk_insert(&mut self, table: &str, rows: &mut dyn Iterator<Item = Result<TokenRow<'static>>>) -> Result<()>;

    fn limit_silence(&mut self, _patience: Option<Duration>) {}
}

const TLS: &str = "name the server's authority with TrustServerCertificateCA=FILE, or trust any certificate with \
                   TrustServerCertificate=true";

impl dyn Link {
    pub fn execute(&mut self, batch: &str) -> Result<()> {
        self.stream(batch, &mut |_| Ok(()))
    }

    pub fn query(&mut self, batch: &str) -> Result<TextRows> {
        let mut rows = Vec::new();
        self.stream(batch, &mut |row| {
            rows.push(row.into_iter().map(text).collect());
            Ok(())
        })?;
        Ok(rows)
    }

    /// The first column of each row. Null is the empty string.
    pub fn column(&mut self, batch: &str) -> Result<Vec<String>> {
        let first = |row: Vec<Option<String>>| row.into_iter().next().flatten().unwrap_or_default();
        Ok(self.query(batch)?.into_iter().map(first).collect())
    }

    pub fn value(&mut self, batch: &str) -> Result<String> {
        Ok(self.column(batch)?.pop().unwrap_or_default())
    }

    pub fn roll_back(&mut self) -> Result<()> {
        self.execute("IF @@TRANCOUNT > 0 ROLLBACK")
    }

    pub fn transaction(&mut self, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.execute("BEGIN TRANSACTION")?;
        let result = body(self).and_then(|()| self.execute("COMMIT"));
        if result.is_err() {
            self.roll_back().ok();
        }
        result
    }
}

pub(super) fn integer(cell: &ColumnData<'_>) -> Option<i64> {
    match *cell {
        ColumnData::Bit(truth) => truth.map(Into::into),
        ColumnData::U8(number) => number.map(Into::into),
        ColumnData::I16(number) => number.map(Into::into),
        ColumnData::I32(number) => number.map(Into::into),
        ColumnData::I64(number) => number,
        ColumnData::Numeric(number) => i64::try_from(number?.int_part()).ok(),
        _ => None,
    }
}

fn text(cell: ColumnData<'_>) -> Option<String> {
    match cell {
        ColumnData::String(text) => text.map(Into::into),
        other => integer(&other).map(|number| number.to_string()),
    }
}

pub(super) struct Tds {
    client: Client<Compat<TcpStream>>,
    transport: Transport,
    config: Config,
    place: String,
    session: String,
}

impl Tds {
    /// `session` is run on this connection, and on any that replaces it.
    pub fn connect(config: Config, place: String, session: String) -> Result<Self> {
        let (client, transport) = Transport::open(&place, TLS, async {
            let mut config = config.clone();
            // Azure's gateway answers with the address of the real server.
            let mut client = match open(&config).await {
                Err(Error::Routing { host, port }) => {
                    config.host(host);
                    config.port(port);
                    open(&config).await
                }
                result => result,
            }
            .map_err(translate)?;
            client.simple_query(&*session).await.map_err(translate)?.into_results().await.map_err(translate)?;
            Ok(client)
        })?;
        Ok(Self { client, transport, config, place, session })
    }
}

async fn open(config: &Config) -> Result<Client<Compat<TcpStream>>, Error> {
    let socket = TcpStream::connect_named(config).await?;
    socket.set_nodelay(true)?;
    Client::connect(config.clone(), socket.compat_write()).await
}

impl Link for Tds {
    fn stream(&mut self, batch: &str, consume: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let transport = &self.transport;
        let consumed = transport.run(async {
            let mut rows =
                transport.in_time(self.client.simple_query(batch).map_err(translate)).await?.into_row_stream();
            while let Some(row) = transport.in_time(rows.try_next().map_err(translate)).await? {
                if let Err(refusal) = consume(row) {
                    return Ok(Err(refusal));
                }
            }
            anyhow::Ok(Ok(()))
        })?;
        if consumed.is_err() {
            // A whole table may still be to come, which only a new connection can skip.
            let patience = self.transport.patience;
            *self = Self::connect(self.config.clone(), self.place.clone(), self.session.clone())?;
            self.transport.patience = patience;
        }
        consumed
    }

    fn bind(&mut self, statement: &str, fields: &[Field]) -> Result<()> {
        let parameters = fields.iter().map(|field| match field {
            Field::Number(number) => number as &dyn ToSql,
            Field::Text(text) => text,
        });
        let parameters: Vec<_> = parameters.collect();
        self.transport.wait(self.client.execute(statement, &parameters).map_err(translate)).map(drop)
    }

    fn bulk_insert(&mut self, table: &str, rows: &mut dyn Iterator<Item = Result<TokenRow<'static>>>) -> Result<()> {
        let transport = &self.transport;
        let mut long_rows = Vec::new();
        transport.run(async {
            let mut request = transport.in_time(self.client.bulk_insert(table).map_err(translate)).await?;
            let mut refusal = Ok(());
            for row in rows {
                match row {
                    Ok(row) if row.iter().any(is_too_long_for_bulk) => long_rows.push(row),
                    Ok(row) => transport.in_time(request.send(row).map_err(translate)).await?,
                    // The bulk insert must still be finished, or the connection cannot be used again.
                    Err(error) => {
                        refusal = Err(error);
                        break;
                    }
                }
            }
            transport.in_time(request.finalize().map_err(translate)).await.and(refusal)
        })?;
        for row in long_rows {
            transport.wait(insert(table, row).execute(&mut self.client).map_err(translate))?;
        }
        Ok(())
    }

    fn limit_silence(&mut self, patience: Option<Duration>) {
        self.transport.patience = patience;
    }
}

/// In a bulk insert, tiberius refuses a value of more than 65,535 bytes, even for a column of the length `max`.
fn is_too_long_for_bulk(cell: &ColumnData<'_>) -> bool {
    const MOST_BYTES: usize = u16::MAX as usize;
    match cell {
        // As UTF-16, text takes at most twice the bytes that it takes as UTF-8.
        ColumnData::String(Some(text)) => text.len() * 2 > MOST_BYTES,
        ColumnData::Binary(Some(bytes)) => bytes.len() > MOST_BYTES,
        _ => false,
    }
}

/// An INSERT of one row, with its values as parameters.
fn insert(table: &str, row: TokenRow<'static>) -> Query<'static> {
    use ColumnData::{Binary, Date, DateTime2, DateTimeOffset, Numeric, String, Time};
    let mut parameters = Vec::new();
    let mut values = row.into_iter().map(|cell| match cell {
        // tiberius would send these without a type, which Babelfish refuses.
        String(None) | Binary(None) | Numeric(None) | Date(None) | Time(None) | DateTime2(None)
        | DateTimeOffset(None) => "NULL".to_owned(),
        cell => {
            parameters.push(cell);
            format!("@P{}", parameters.len())
        }
    });
    let mut query = Query::new(format!("INSERT INTO {table} VALUES ({})", values.join(", ")));
    query.bind_iter(parameters);
    query
}

fn translate(error: Error) -> anyhow::Error {
    match error {
        Error::Server(token) => match token.code() {
            // Deadlock, lock wait, and a table changed under a snapshot or a scan.
            1205 | 1222 | 3960 | 3961 | 601 => Passing::Busy(token.message().to_owned()).into(),
            // Babelfish gives a lock wait no number of its own.
            _ if token.message().contains("lock timeout") => Passing::Busy(token.message().to_owned()).into(),
            // The session was killed, the server is shutting down or failing over, or Azure has a transient fault.
            596 | 976 | 983 | 4221 | 6005 | 10928 | 10929 | 40197 | 40501 | 40613 | 49918..=49920 => {
                Passing::Unreachable(token.message().to_owned()).into()
            }
            // A denied right on a table, or on a column.
            229 | 230 => anyhow!(
                "{}; if this database is the source, have a DBA run `rowtap install --grant USER`",
                token.message().trim_end_matches('.')
            ),
            // The database is read-only.
            3906 => anyhow!("{}; if it is a replica, connect to the primary", token.message().trim_end_matches('.')),
            _ => anyhow!("{}", token.message()),
        },
        Error::Io { message, .. } => Passing::Unreachable(format!("lost the connection ({message})")).into(),
        other => anyhow!("{other}"),
    }
}
