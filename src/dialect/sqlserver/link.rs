//! A blocking face on a tiberius connection.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::{TryFutureExt, TryStreamExt};
use tiberius::error::Error;
use tiberius::{Client, ColumnData, Config, Row, SqlBrowser, ToSql, TokenRow};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::dialect::Field;
use crate::dialect::TextRows;
use crate::dialect::transport::Transport;
use crate::fault::Passing;

/// All T-SQL goes through here, so that a test can collect it without a server.
pub(super) trait Link: Send {
    /// Runs a batch, and hands on the rows of all its results.
    fn stream(&mut self, batch: &str, take: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

    fn bind(&mut self, statement: &str, fields: &[Field]) -> Result<()>;

    /// Rows have a value for every column of `table`.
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

    /// Null is the empty string.
    pub fn texts<const N: usize>(&mut self, batch: &str) -> Result<Vec<[String; N]>> {
        let texts = |mut row: Vec<Option<String>>| std::array::from_fn(|index| row[index].take().unwrap_or_default());
        Ok(self.query(batch)?.into_iter().map(texts).collect())
    }

    pub fn column(&mut self, batch: &str) -> Result<Vec<String>> {
        Ok(self.texts(batch)?.into_iter().map(|[value]| value).collect())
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
    fn stream(&mut self, batch: &str, take: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let transport = &self.transport;
        let acknowledged = transport.run(async {
            let mut rows =
                transport.in_time(self.client.simple_query(batch).map_err(translate)).await?.into_row_stream();
            while let Some(row) = transport.in_time(rows.try_next().map_err(translate)).await? {
                if let Err(refusal) = take(row) {
                    return Ok(Err(refusal));
                }
            }
            anyhow::Ok(Ok(()))
        })?;
        if acknowledged.is_err() {
            // A whole table may still be to come, which only a new connection can skip.
            let patience = self.transport.patience;
            *self = Self::connect(self.config.clone(), self.place.clone(), self.session.clone())?;
            self.transport.patience = patience;
        }
        acknowledged
    }

    fn bind(&mut self, statement: &str, fields: &[Field]) -> Result<()> {
        let parameters = fields.iter().map(|field| match field {
            Field::Number(number) => number as &dyn ToSql,
            Field::Text(text) => text,
        });
        self.transport
            .wait(self.client.execute(statement, &parameters.collect::<Vec<_>>()).map_err(translate))
            .map(drop)
    }

    fn bulk_insert(&mut self, table: &str, rows: &mut dyn Iterator<Item = Result<TokenRow<'static>>>) -> Result<()> {
        let transport = &self.transport;
        transport.run(async {
            let mut request = transport.in_time(self.client.bulk_insert(table).map_err(translate)).await?;
            let mut refusal = Ok(());
            for row in rows.map_while(|row| row.map_err(|error| refusal = Err(error)).ok()) {
                transport.in_time(request.send(row).map_err(translate)).await?;
            }
            transport.in_time(request.finalize().map_err(translate)).await.and(refusal)
        })
    }

    fn limit_silence(&mut self, patience: Option<Duration>) {
        self.transport.patience = patience;
    }
}

fn translate(error: Error) -> anyhow::Error {
    match error {
        Error::Server(token) => match token.code() {
            // Deadlock, lock wait, and a table changed under a snapshot or a scan.
            1205 | 1222 | 3960 | 3961 | 601 => Passing::Busy(token.message().to_owned()).into(),
            // Babelfish gives a lock wait no number of its own.
            _ if token.message().contains("lock timeout") => Passing::Busy(token.message().to_owned()).into(),
            // Killed, shutting down, failing over, and Azure's passing faults.
            596 | 976 | 983 | 4221 | 6005 | 10928 | 10929 | 40197 | 40501 | 40613 | 49918..=49920 => {
                Passing::Unreachable(token.message().to_owned()).into()
            }
            _ => anyhow!("{}", token.message()),
        },
        Error::Io { message, .. } => Passing::Unreachable(format!("lost the connection ({message})")).into(),
        other => anyhow!("{other}"),
    }
}
