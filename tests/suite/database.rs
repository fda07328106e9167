//! A scratch database.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use tempfile::TempDir;
use url::Url;

use crate::asked::Asked;
use crate::server::{Engine, Server};
use crate::session::{Row, Session};

/// Babelfish cannot make or drop two databases at once.
static BABELFISH: Mutex<()> = Mutex::new(());

pub struct Database {
    pub server: Server,
    pub engine: Engine,
    pub name: String,
    /// As `--source` takes it.
    pub url: String,
    pub app: Session,
    /// The `rowtap` that the helpers run.
    pub binary: PathBuf,
    /// Where the helpers drain to: standard output, or a directory.
    pub to: &'static str,
    /// For every command.
    pub environment: Vec<(&'static str, String)>,
    /// On a hosted server: the ETL role's name, and its URL.
    pub etl: Option<(String, String)>,
    pub asked: Mutex<Asked>,
    folder: TempDir,
    /// What the server's administrator runs once the database is gone.
    pub clean_up: Vec<String>,
}

impl Database {
    pub fn new(server: &Server) -> Self {
        let (name, folder) = (format!("test_{:012x}", fastrand::u64(..1 << 48)), tempfile::tempdir().unwrap());
        let url = match server.url.clone() {
            None => folder.path().join("app.db").to_str().unwrap().to_owned(),
            Some(mut url) => {
                let _turn = server.babelfish.then(|| BABELFISH.lock());
                Session::open(server.engine, url.as_str()).sql(&format!("create database {name}"));
                url.set_path(&name);
                url.into()
            }
        };
        let app = Session::open(server.engine, &url);
        let mut db = Self {
            server: server.clone(),
            engine: server.engine,
            name,
            url,
            app,
            binary: crate::rowtap::BINARY.into(),
            to: "-",
            environment: Vec::new(),
            etl: None,
            asked: Mutex::default(),
            folder,
            clean_up: Vec::new(),
        };
        if db.server.hosted {
            db.host();
        }
        db
    }

    pub fn sqlite() -> Self {
        Self::new(&Server::SQLITE)
    }

    fn host(&mut self) {
        let (role, url) = self.user("etl");
        let mut url = Url::parse(&url).unwrap();
        if self.engine == Engine::Postgres {
            let (dba, dba_url) = self.user("dba");
            self.sql(&format!("alter database {} owner to {dba}", self.name));
            self.url = dba_url;
            self.app = self.session();
            crate::variable("pgbouncer_port").inspect(|port| url.set_port(port.parse().ok()).unwrap());
        }
        self.etl = Some((role, url.into()));
    }

    /// As `--to` takes it.
    pub fn as_destination(&self) -> String {
        if self.engine == Engine::Sqlite { format!("sqlite:{}", self.url) } else { self.url.clone() }
    }

    /// Each row as its values with spaces between, sorted.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<String> {
        let line =
            |row: &Row| row.iter().map(|(_, value)| value.as_deref().unwrap_or("null")).collect::<Vec<_>>().join(" ");
        itertools::sorted(self.session().sql(query).iter().map(line)).collect()
    }

    pub fn session(&self) -> Session {
        Session::open(self.engine, &self.url)
    }

    #[track_caller]
    pub fn sql(&mut self, sql: &str) -> Vec<Row> {
        self.asked.lock().unwrap().note_sql(sql);
        self.app.sql(sql)
    }

    /// A path that is removed with the database.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Adds the rows `(n, value)` for each of `numbers` to `table`.
    pub fn fill(&mut self, table: &str, numbers: std::ops::Range<u32>, value: &str) {
        for numbers in numbers.collect::<Vec<_>>().chunks(1000) {
            let rows: Vec<_> = numbers.iter().map(|number| format!("({number}, {value})")).collect();
            self.sql(&format!("insert into {table} values {}", rows.join(", ")));
        }
    }

    /// A user with no rights. Returns its name, and the URL by which it connects.
    pub fn user(&mut self, role: &str) -> (String, String) {
        let (name, mut url) = (format!("{}_{role}", self.name), Url::parse(&self.url).unwrap());
        let password = url.password().unwrap_or("");
        self.sql(&match self.engine {
            Engine::Postgres => format!("create user {name} password '{password}'"),
            Engine::SqlServer => {
                format!("create login {name} with password = '{password}'; create user {name} for login {name}")
            }
            _ => format!("create user {name} identified by '{password}'"),
        });
        self.clean_up.push(format!("drop {} {name}", if self.engine == Engine::SqlServer { "login" } else { "user" }));
        url.set_username(&name).unwrap();
        (name, url.into())
    }

    /// The names of all tables, triggers, functions and schemas that are rowtap's.
    pub fn traces(&self) -> Vec<String> {
        let mut names = self.session().column(match self.engine {
            Engine::Sqlite => "select name from sqlite_master",
            Engine::Postgres => {
                // Lower ids belong to the thousands of objects that come with the server.
                "select nspname from pg_namespace union all select tgname from pg_trigger \
                 union all select oid::regclass::text from pg_class where oid >= 16384 \
                 union all select oid::regproc::text from pg_proc where oid >= 16384"
            }
            Engine::SqlServer => {
                "select name from sys.schemas union all select name from sys.triggers \
                 union all select name from sys.database_principals \
                 union all select schema_name(schema_id) + '.' + name from sys.tables"
            }
            Engine::MySql | Engine::MariaDb => {
                "select table_name from information_schema.tables where table_schema = database() union all \
                 select trigger_name from information_schema.triggers where trigger_schema = database()"
            }
        });
        names.retain(|name| name.contains("rowtap"));
        names.sort();
        names
    }

    pub fn change_tables(&self) -> Vec<String> {
        self.traces().into_iter().filter(|name| name.contains("changes_")).collect()
    }

    /// Has Postgres's triggers write to their spills if they did not, and the reverse. Does nothing elsewhere.
    pub fn flip_switches(&self) {
        if self.engine == Engine::Postgres {
            self.session().sql(
                "select setval(oid, 1, pg_sequence_last_value(oid) is null) from pg_class \
                 where relname like 'switch%' and relnamespace = to_regnamespace('rowtap')",
            );
        }
    }

    /// One of the engine's own programs, pointed at this database.
    pub fn client(&self, program: &str) -> Option<Command> {
        let mut command = Command::new(self.server.bin.as_ref()?.join(program));
        match (self.engine, Url::parse(&self.url)) {
            (Engine::MySql | Engine::MariaDb, Ok(url)) => command
                .args(["--no-defaults", "--protocol=tcp"])
                .args(["-h", url.host_str()?, "-P", &url.port()?.to_string(), "-u", url.username()])
                .args([&format!("--password={}", url.password()?), &self.name]),
            _ => command.arg(&self.url),
        };
        Some(command)
    }

    /// Pipes `script` to the engine's command-line client. Without one, SQLite runs it itself.
    pub fn pipe(&mut self, script: &[u8]) {
        let (program, strictly) = match self.engine {
            Engine::Sqlite => ("sqlite3", "-bail"),
            Engine::Postgres => ("psql", "-vON_ERROR_STOP=1"),
            Engine::MySql | Engine::MariaDb => ("mysql", "--batch"),
            Engine::SqlServer => {
                let batches = str::from_utf8(script).unwrap().split_terminator("\nGO\n");
                return batches.for_each(|batch| drop(self.sql(batch)));
            }
        };
        let Some(mut client) = self.client(program) else { return drop(self.sql(str::from_utf8(script).unwrap())) };
        let mut child =
            client.arg(strictly).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(script).ok();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let Some(url) = &self.server.url else { return };
        self.app = Session::open(self.engine, url.as_str());
        let _turn = self.server.babelfish.then(|| BABELFISH.lock());
        if self.engine == Engine::SqlServer {
            self.app.attempt(&format!("alter database {} set single_user with rollback immediate", self.name)).ok();
        }
        let force = if self.engine == Engine::Postgres { "with (force)" } else { "" };
        for statement in [&format!("drop database {} {force}", self.name)].into_iter().chain(&self.clean_up) {
            self.app.attempt(statement).ok();
        }
    }
}
