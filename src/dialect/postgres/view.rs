//! The read-only transaction in which a round sees the database at one moment.

use anyhow::{Result, bail};
use askama::Template;

use super::{Postgres, name_rows, qualified};
use crate::dialect::sql::Sql;
use crate::fault::Passing;
use crate::model::TableName;

/// How often a view is opened anew because DDL committed just as it was being opened.
const TRIES: usize = 3;

#[derive(Template)]
#[template(path = "postgres/pin.sql")]
struct Pin {
    tables: Vec<Sql>,
    names: Sql,
}

#[derive(Template)]
#[template(path = "postgres/give_way.sql")]
struct GiveWay {
    reader: u32,
}

impl Postgres {
    /// To a snapshot from before it, a table that was rewritten looks empty. So the view must begin after any DDL.
    pub(super) fn begin_view(&mut self, pinned: &[TableName]) -> Result<()> {
        for _ in 0..TRIES {
            self.db.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            if pinned.is_empty() {
                return Ok(());
            }
            self.give_way_to_ddl()?;
            let pin = Pin { tables: pinned.iter().map(qualified).collect(), names: name_rows(pinned) };
            if self.db.value(&pin.render()?)? == "f" {
                return Ok(());
            }
            self.end_view()?;
        }
        bail!(Passing::Busy("it is being altered again and again".into()))
    }

    pub(super) fn end_view(&mut self) -> Result<()> {
        self.db.stop_watching_locks()?;
        self.db.end(false)
    }

    /// Until the view ends, a session that waits for one of its locks ends it.
    pub(super) fn give_way_to_ddl(&mut self) -> Result<()> {
        let give_way = GiveWay { reader: self.db.value("SELECT pg_backend_pid()")?.parse()? }.render()?;
        self.db.watch_locks(move |lock_watcher| Ok(lock_watcher.value(&give_way)? == "t"))
    }
}
