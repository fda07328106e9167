//! Parses a database's URL or connection string, and connects to it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use regex_lite::Regex;
use url::Url;

use super::url::{is_local, parameter};
use super::{Installer, Password, Source, StateTable, Target, mysql, postgres, sqlite, sqlserver};

/// Where a database is. No message repeats the text that it was read from, which may hold a password.
#[derive(Clone)]
pub struct Address {
    engine: Engine,
    password: Option<Password>,
}

#[derive(Clone)]
enum Engine {
    Postgres(Url),
    MySql(Url),
    SqlServer(Box<sqlserver::Login>),
    Sqlite(PathBuf),
}

const FORMS: &str = "give postgres://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE, mariadb://USER@HOST/DATABASE, \
                     sqlserver://USER@HOST/DATABASE, or sqlite:PATH";
const ESCAPES: &str = "in a password, write / as %2F, ? as %3F, # as %23 and % as %25";

impl Address {
    /// Reads a URL, also with a JDBC or SQLAlchemy prefix; an ADO.NET connection string; or a SQLite file's path.
    pub fn parse(text: &str) -> Result<Self> {
        let text = bare(text);
        ensure!(!text.is_empty(), "the address is empty; {FORMS}");
        let engine = if let Some(path) = text.strip_prefix("sqlite:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            // To SQLAlchemy, a path after three slashes is relative.
            let relative = path.strip_prefix('/').filter(|rest| !Path::new(path).exists() && Path::new(rest).exists());
            Engine::Sqlite(relative.unwrap_or(path).into())
        } else if sqlserver::is_address(&text) {
            Engine::SqlServer(Box::new(sqlserver::Login::parse(&text)?))
        } else if let Some((scheme, rest)) = text.split_once("://") {
            match scheme.to_ascii_lowercase().as_str() {
                "postgres" | "postgresql" => Engine::Postgres(url(scheme, rest)?),
                "mysql" | "mariadb" => Engine::MySql(url(scheme, rest)?),
                _ => bail!("the URL's scheme is not one that rowtap knows; {FORMS}"),
            }
        } else {
            let could_hold_a_password = text.contains(['@', '=']) && !Path::new(&text).exists();
            ensure!(!could_hold_a_password, "the address is neither a URL nor a file that exists; {FORMS}");
            Engine::Sqlite(text.into())
        };
        Ok(Self { engine, password: None })
    }

    /// Whether `text` is meant as a database's address, where a plain path would be a directory.
    pub fn is_meant(text: &str) -> bool {
        let text = bare(text);
        text.contains("://") || text.starts_with("sqlite:") || sqlserver::is_address(&text)
    }

    /// Logs in with `password`, whatever the URL says.
    pub fn with_password(self, password: Option<Password>) -> Self {
        Self { password: password.or(self.password), ..self }
    }

    pub fn has_password(&self) -> bool {
        match &self.engine {
            Engine::Postgres(url) | Engine::MySql(url) => {
                url.password().is_some() || parameter(url, &["password"]).is_some()
            }
            Engine::SqlServer(login) => login.has_password,
            Engine::Sqlite(_) => false,
        }
    }

    /// Whether the engine groups tables in schemas within one database.
    #[doc(hidden)]
    pub fn has_schemas(&self) -> bool {
        matches!(self.engine, Engine::Postgres(_) | Engine::SqlServer(_))
    }

    /// Whether only one transaction can write at a time.
    pub(crate) fn has_one_writer(&self) -> bool {
        matches!(self.engine, Engine::Sqlite(_))
    }

    pub(super) fn file(&self) -> Option<&Path> {
        if let Engine::Sqlite(path) = &self.engine { Some(path) } else { None }
    }

    /// Whether the address names this machine, and so would lead to another database on any other.
    pub(super) fn is_local(&self) -> Result<bool> {
        Ok(match &self.engine {
            Engine::Postgres(url) => {
                let options = postgres::options(url, None)?;
                options.get_socket().is_some() || is_local(options.get_host())
            }
            Engine::MySql(url) => {
                let options = mysql::options(url, None)?;
                options.get_socket().is_some() || is_local(options.get_host())
            }
            Engine::SqlServer(login) => is_local(&sqlserver::host(login)),
            Engine::Sqlite(_) => true,
        })
    }

    /// Takes a SQLite file's path as relative to `folder`.
    pub fn within(self, folder: &Path) -> Self {
        match self.engine {
            Engine::Sqlite(path) => Self { engine: Engine::Sqlite(crate::path::within(folder, path)), ..self },
            _ => self,
        }
    }

    /// The engine, host, port and database, without a user or a password. It is shown in messages, and stored.
    pub fn place(&self) -> Result<String> {
        Ok(match &self.engine {
            Engine::Postgres(url) => postgres::place(&postgres::options(url, None)?),
            Engine::MySql(url) => mysql::place(&mysql::options(url, None)?),
            Engine::SqlServer(login) => login.place(),
            Engine::Sqlite(path) => {
                format!("SQLite at {}", path.canonicalize().or(std::path::absolute(path))?.display())
            }
        })
    }

    #[doc(hidden)]
    pub fn connect(&self) -> Result<Box<dyn Source>> {
        Ok(self.connect_in_every_role()?)
    }

    #[doc(hidden)]
    pub fn connect_as_installer(&self) -> Result<Box<dyn Installer>> {
        Ok(self.connect_in_every_role()?)
    }

    /// With `create`, a SQLite file is made if there is none. Also returns the id that the database has as a source, if
    /// rowtap is installed on it and this user can tell.
    pub(crate) fn connect_as_target(
        &self,
        create: bool,
        timeout: Option<Duration>,
    ) -> Result<(Box<dyn Target>, Option<String>)> {
        if let Engine::Sqlite(path) = &self.engine
            && create
            && !path.exists()
        {
            // With WAL, the copy's readers and the drain do not hold each other up.
            sqlite::run_on_sqlite(path, "PRAGMA journal_mode = WAL")?;
        }
        let mut db = self.connect_in_every_role()?;
        db.limit_silence(timeout);
        let is_installed = db.own_tables().is_ok_and(|stems| stems.contains(StateTable::Format.stem()));
        let ids = is_installed.then(|| db.select(StateTable::Format, &["source_id"], None).ok()).flatten();
        Ok((db, ids.and_then(|rows| rows.concat().pop().flatten())))
    }

    fn connect_in_every_role(&self) -> Result<Box<dyn EveryRole>> {
        let password = self.password.as_ref().map(Password::read).transpose()?;
        Ok(match &self.engine {
            Engine::Postgres(url) => Box::new(postgres::Postgres::connect(postgres::options(url, password)?)?),
            Engine::MySql(url) => Box::new(mysql::MySql::connect(mysql::options(url, password)?)?),
            Engine::SqlServer(login) => Box::new(sqlserver::SqlServer::connect(login, password)?),
            Engine::Sqlite(path) => Box::new(sqlite::Sqlite::open(path)?),
        })
    }
}

trait EveryRole: Installer + Target {}

impl<T: Installer + Target> EveryRole for T {}

/// `text` without `jdbc:`, and without the driver that SQLAlchemy names after a plus sign.
fn bare(text: &str) -> String {
    static PREFIX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(?i:jdbc:)?(?:(\w+)\+\w+(://))?").expect("the pattern is valid"));
    PREFIX.replace(text.trim(), "$1$2").into_owned()
}

fn url(scheme: &str, rest: &str) -> Result<Url> {
    // An unescaped / or ? in a password ends the host early. Part of the password would then be shown as the host.
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let late_at = tail.split_once('@').is_some_and(|(before, _)| !(before.contains('?') && before.contains('=')));
    ensure!(!late_at, "the URL has an @ after its host; {ESCAPES}");
    // A socket's URL may have a user and no host.
    let host = if authority.ends_with('@') { "localhost" } else { "" };
    Url::parse(&format!("{scheme}://{authority}{host}{tail}"))
        .or_else(|error| bail!("the URL is not valid ({error}); {ESCAPES}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_work_as_people_paste_them() {
        for (text, place) in [
            (" postgresql://app@db:5433/shop\n", "Postgres at db:5433/shop"),
            ("jdbc:postgresql://db:5433/shop?user=app&password=a@b", "Postgres at db:5433/shop"),
            ("postgresql+psycopg2://app:a%2Fb@[::1]:5433/my%20shop", "Postgres at [::1]:5433/my shop"),
            ("postgres://app@/shop?host=/run/postgresql&port=5433", "Postgres at /run/postgresql:5433/shop"),
            ("postgres://%2Frun%2Fpostgresql:5433/shop", "Postgres at /run/postgresql:5433/shop"),
            ("mysql+pymysql://app@/shop?unix_socket=/run/mysqld.sock", "MySQL at /run/mysqld.sock:3306/shop"),
            ("jdbc:mariadb://db/shop?user=app&useSSL=false", "MySQL at db:3306/shop"),
            ("mssql+pyodbc://app:x@db/shop?driver=ODBC+Driver+18", "SQL Server at db:1433/shop"),
            ("jdbc:sqlserver://db:1500;databaseName=shop;user=app", "SQL Server at db:1500/shop"),
            ("jdbc:sqlite:/srv/shop.db", "SQLite at /srv/shop.db"),
        ] {
            assert_eq!(Address::parse(text).unwrap().place().unwrap(), place);
        }
    }
}
