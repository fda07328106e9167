//! The view: the read-only transaction in which a drain sees the database at one moment.

use anyhow::{Result, bail};
use askama::Template;

use super::{Postgres, name_rows, qualified};
use crate::dialect::sql::Sql;
use crate::fault::Passing;
use crate::model::TableName;

/// How many times to try opening a view, when DDL commits between its snapshot and its locks.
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
    /// A table that was rewritten looks empty to a snapshot from before the rewrite. So the view must begin after any
    /// DDL on the `pinned` tables.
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
        bail!(Passing::Busy("the table was altered each time that rowtap began to read it; try again later".into()))
    }

    pub(super) fn end_view(&mut self) -> Result<()> {
        self.db.stop_watching_locks()?;
        self.db.end(false)
    }

    /// From now until the view ends, another connection ends the view if any session waits for one of its locks.
    pub(super) fn give_way_to_ddl(&mut self) -> Result<()> {
        let give_way = GiveWay { reader: self.db.value("SELECT pg_backend_pid()")?.parse()? }.render()?;
        self.db.watch_locks(move |lock_watcher| Ok(lock_watcher.value(&give_way)? == "t"))
    }
}
