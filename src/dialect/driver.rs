//! A blocking wrapper around a sqlx connection, for Postgres and MySQL.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::TryFutureExt;
use sqlx::{
    AssertSqlSafe, ColumnIndex, ConnectOptions, Connection, Database, Decode, Encode, Executor, IntoArguments, Row,
    Type,
};

use super::TextRows;
use super::lock_watcher::LockWatcher;
use super::transport::Transport;
use crate::dialect::Field;
use crate::fault::Passing;

const LOCK_WATCHER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) type Options<DB> = <<DB as Database>::Connection as Connection>::Options;

/// What differs between servers.
pub(super) trait Server: Database + sqlx::database::HasStatementCache {
    /// The remedy for a certificate that cannot be verified.
    const TLS: &str;

    fn passing(error: &dyn sqlx::error::DatabaseError) -> Option<fn(String) -> Passing>;

    /// What the user can do about a final error, where the server's own message does not say.
    fn remedy(_error: &dyn sqlx::error::DatabaseError) -> Option<&'static str> {
        None
    }
}

pub(super) struct Driver<DB: Database> {
    pub connection: DB::Connection,
    pub transport: Transport,
    options: Options<DB>,
    place: String,
    /// The statements that set up this session. They are run again on each further connection.
    session: Vec<String>,
    /// Settings that last for one transaction, and so are sent with each. A pooler may give each to another session.
    pub prelude: String,
    /// Sets the isolation level, ahead of `prelude`, for a statement that runs outside a transaction.
    pub isolation: &'static str,
    pub in_transaction: bool,
    lock_watcher: Option<LockWatcher>,
}

impl<DB: Server> Driver<DB>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'r> &'r str: Decode<'r, DB>,
    for<'q> i64: Encode<'q, DB> + Type<DB>,
    for<'q> String: Encode<'q, DB> + Type<DB>,
    DB::Arguments: IntoArguments<DB>,
    usize: ColumnIndex<DB::Row>,
{
    pub fn connect(options: Options<DB>, place: &str) -> Result<Self> {
        let connect = options.connect().map_err(translate::<DB>);
        let (connection, transport) = Transport::open(place, DB::TLS, connect)?;
        let (place, session, prelude) = (place.to_owned(), Vec::new(), String::new());
        Ok(Self {
            connection,
            transport,
            options,
            place,
            session,
            prelude,
            isolation: "",
            in_transaction: false,
            lock_watcher: None,
        })
    }

    pub fn another(&self) -> Result<Self> {
        self.connector(self.transport.patience)()
    }

    /// Opens connections that have this one's settings.
    fn connector(&self, patience: Option<Duration>) -> impl Fn() -> Result<Self> + Send + 'static {
        let (options, place) = (self.options.clone(), self.place.clone());
        let (session, prelude, isolation) = (self.session.clone(), self.prelude.clone(), self.isolation);
        move || {
            let mut other = Self::connect(options.clone(), &place)?;
            (other.prelude, other.isolation, other.transport.patience) = (prelude.clone(), isolation, patience);
            session.iter().try_for_each(|settings| other.set(settings))?;
            Ok(other)
        }
    }

    /// Has a [`LockWatcher`] run `give_way` on another connection, until [`Self::stop_watching_locks`].
    pub fn watch_locks(&mut self, give_way: impl Fn(&mut Self) -> Result<bool> + Send + 'static) -> Result<()> {
        self.stop_watching_locks()?;
        self.lock_watcher = Some(LockWatcher::start(self.connector(Some(LOCK_WATCHER_TIMEOUT)), give_way));
        Ok(())
    }

    /// If the watcher has ended this session, opens another and fails with [`Passing::Busy`].
    pub fn stop_watching_locks(&mut self) -> Result<()> {
        if self.lock_watcher.take().is_some_and(LockWatcher::stop) {
            *self = self.another()?;
            bail!(Passing::Busy("rowtap stopped reading it, since another session was waiting to lock it".into()));
        }
        Ok(())
    }

    /// Makes settings that last for the session.
    pub fn set(&mut self, settings: &str) -> Result<()> {
        self.execute(settings)?;
        self.session.push(settings.to_owned());
        Ok(())
    }

    fn complete(&self, sql: &str) -> AssertSqlSafe<String> {
        AssertSqlSafe(if self.in_transaction { sql.to_owned() } else { [self.isolation, &self.prelude, sql].concat() })
    }

    pub fn execute(&mut self, sql: &str) -> Result<DB::QueryResult> {
        let sql = self.complete(sql);
        self.transport.wait(self.connection.execute(sql).map_err(translate::<DB>))
    }

    /// Runs a statement to see how the server refuses it.
    pub fn failure(&mut self, sql: &'static str) -> Option<Box<dyn sqlx::error::DatabaseError>> {
        self.transport.run(self.connection.execute(sql)).err()?.into_database_error()
    }

    pub fn query(&mut self, sql: &str) -> Result<TextRows> {
        let sql = self.complete(sql);
        let rows = self.transport.wait(self.connection.fetch_all(sql).map_err(translate::<DB>))?;
        let text = |row: &DB::Row, index| Ok(row.try_get_unchecked::<Option<&str>, _>(index)?.map(str::to_owned));
        rows.iter().map(|row| (0..row.len()).map(|index| text(row, index)).collect()).collect()
    }

    pub fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[Option<String>; N]>> {
        Ok(self.query(sql)?.into_iter().map(|mut row| std::array::from_fn(|index| row[index].take())).collect())
    }

    /// The first column of each row.
    pub fn column(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.query(sql)?.into_iter().filter_map(|row| row.into_iter().next().flatten()).collect())
    }

    /// The first value of the result; empty if it is null.
    pub fn value(&mut self, sql: &str) -> Result<String> {
        Ok(self.column(sql)?.pop().unwrap_or_default())
    }

    /// Must run in a transaction.
    pub fn bind(&mut self, (sql, fields): (String, Vec<Field>)) -> Result<()> {
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(self.prelude.is_empty());
        let query = fields.into_iter().fold(query, |query, field| match field {
            Field::Number(number) => query.bind(number),
            Field::Text(text) => query.bind(text),
        });
        self.transport.wait(query.execute(&mut self.connection).map_err(translate::<DB>)).map(drop)
    }

    pub fn begin(&mut self, statement: &str) -> Result<()> {
        self.in_transaction = true;
        self.execute(&format!("{statement}; {}", self.prelude)).map(drop)
    }

    pub fn end(&mut self, commit: bool) -> Result<()> {
        let ended = self.execute(if commit { "COMMIT" } else { "ROLLBACK" });
        self.in_transaction = false;
        ended.map(drop)
    }

    /// Passes on the result of streaming rows, and reconnects if that failed. The server may have the rest of a table
    /// still to send, and only closing the connection skips it.
    pub fn after_stream(&mut self, result: Result<()>) -> Result<()> {
        if result.as_ref().is_err_and(|error| !Passing::is_unreachable(error)) {
            self.stop_watching_locks()?;
            *self = self.another()?;
        }
        result
    }
}

pub(super) fn translate<DB: Server>(error: sqlx::Error) -> anyhow::Error {
    match error {
        sqlx::Error::Database(error) => match DB::passing(&*error) {
            Some(passing) => passing(error.message().to_owned()).into(),
            None if let Some(remedy) = DB::remedy(&*error) => anyhow!("{}; {remedy}", error.message()),
            None => anyhow!("{}", error.message()),
        },
        sqlx::Error::Io(error) => Passing::Unreachable(format!("no connection to the server ({error})")).into(),
        other => anyhow!("{other}"),
    }
}
