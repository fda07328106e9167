//! What a test has asked rowtap to capture, noted from its own commands and SQL. The oracle goes by this, so that a
//! table or a column which rowtap forgets is missed.

use std::collections::BTreeSet;

use wildmatch::WildMatch;

use crate::database::Database;
use crate::server::Engine;

#[derive(Clone, Default)]
pub struct Asked {
    /// Names and patterns, without schemas.
    tables: BTreeSet<String>,
    removed: BTreeSet<String>,
    /// Each as `table.column`.
    excluded: BTreeSet<String>,
    /// Words that may name a column which was not captured all along.
    late: BTreeSet<String>,
}

fn unqualified(name: &str) -> String {
    let name = if name.starts_with('"') { name } else { name.rsplit('.').next().unwrap() };
    name.trim_matches('"').into()
}

impl Asked {
    pub fn note_command(&mut self, arguments: &[String]) {
        let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
        let mut words = arguments.iter().map(String::as_str);
        let command = words.next().filter(|_| !has("--dry-run") && !has("--check"));
        while let (Some(command @ ("install" | "uninstall")), Some(word)) = (command, words.next()) {
            match (command, word) {
                ("install", "--all") => self.capture("*"),
                ("uninstall", "--all") => *self = Self::default(),
                (_, "--exclude-column") => self.exclude(words.next().unwrap()),
                (_, "--include-column") => {
                    let column = words.next().unwrap();
                    self.excluded.remove(column);
                    self.late.insert(unqualified(column));
                }
                (_, "--key" | "--where" | "--grant" | "--source" | "--config") => _ = words.next(),
                _ if word.starts_with("--") => {}
                ("install", table) => self.capture(table),
                (_, table) => _ = self.removed.insert(unqualified(table)),
            }
        }
    }

    pub fn note_sql(&mut self, sql: &str) {
        let migrates = |statement: &&str| {
            let statement = statement.trim_start().to_lowercase();
            ["alter table", "create table", "exec sp_rename"].iter().any(|start| statement.starts_with(start))
        };
        for statement in sql.split(';').filter(migrates).filter(|_| !self.tables.is_empty()) {
            self.late.extend(statement.split(|c: char| !c.is_alphanumeric() && c != '_').map(str::to_owned));
        }
    }

    pub fn capture(&mut self, table: &str) {
        self.removed.remove(&unqualified(table));
        self.tables.insert(unqualified(table));
    }

    pub fn exclude(&mut self, column: &str) {
        self.excluded.insert(column.into());
    }

    pub fn excludes(&self, table: &str, column: &str) -> bool {
        self.excluded.contains(&format!("{table}.{column}"))
    }

    pub fn is_late(&self, column: &str) -> bool {
        self.late.contains(column)
    }

    /// The schema and the name of each table that exists and was asked for. A pattern leaves out what is part of another
    /// table. If no command named any, as when a script or a file did, that is all of them.
    pub fn tables(&self, db: &Database) -> Vec<(String, String)> {
        let catalog = db.session().sql(match db.engine {
            Engine::Sqlite => "select 'main', name, type <> 'table' from pragma_table_list where schema = 'main'",
            Engine::Postgres => {
                "select nspname, relname, (c.oid in (select inhrelid from pg_inherits))::int \
                 from pg_class c join pg_namespace n on n.oid = relnamespace \
                 where relkind in ('r', 'p') and nspname !~ '^(pg_|information_schema|rowtap)'"
            }
            Engine::SqlServer => {
                "select schema_name(schema_id), name, 0 from sys.tables where schema_name(schema_id) <> 'rowtap'"
            }
            Engine::MySql | Engine::MariaDb => {
                "select table_schema, table_name, table_type <> 'BASE TABLE' or engine <> 'InnoDB' \
                 from information_schema.tables where table_schema = database()"
            }
        });
        let rows = catalog.iter().map(|row| std::array::from_fn(|index| row[index].1.clone().unwrap_or_default()));
        let is_wanted = |[_, name, passed_over]: &[String; 3]| {
            let by_pattern =
                self.tables.is_empty() || self.tables.iter().any(|table| WildMatch::new(table).matches(name));
            let is_internal = name.starts_with("_rowtap_") || name.starts_with("sqlite_");
            !self.removed.contains(name)
                && (self.tables.contains(name) || (by_pattern && passed_over == "0" && !is_internal))
        };
        rows.filter(is_wanted).map(|[schema, name, _]| (schema, name)).collect()
    }
}
