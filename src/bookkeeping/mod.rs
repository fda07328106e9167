//! rowtap's own tables in the source. `migrations/` creates them, and `docs/format.md` describes them.

mod capture;
mod consumer;
mod position;
mod run;
mod subscription;

use anyhow::{Context, Result, bail, ensure};
pub use capture::{Capture, Settings};
pub use consumer::{Consumer, Holder, JournalEntry};
pub use position::{Checksum, Position, Scan};
pub use run::{Gap, Outcome, Run, Seconds};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use subscription::Subscription;

use crate::dialect::{Among, Field, StateStore, StateTable, TriggerDdl, Write};
use crate::migration;

/// The newest migration.
pub const FORMAT_VERSION: i64 = 2;

/// Held by `install` and `uninstall`.
pub const INSTALL_LOCK: &str = "install";

/// The one row that says how the rest is to be read.
#[derive(Default)]
pub struct Format {
    /// Zero before the first install. A drain works with every version, and only `install` raises it.
    pub version: i64,
    /// Tells this source from others. A backup keeps it.
    pub source_id: String,
    /// The roles that may drain.
    pub grantees: Vec<String>,
    /// Captures and change tables draw their ids from here, so that none is used twice.
    pub last_id: i64,
}

pub enum Installation {
    Absent,
    /// rowtap's tables exist, and have no rows.
    Empty,
    Present(Format),
}

impl Format {
    /// `None` if rowtap is not installed.
    pub fn load(source: &mut dyn StateStore) -> Result<Option<Self>> {
        match Self::find(source)? {
            Installation::Present(format) => Ok(Some(format)),
            Installation::Absent => Ok(None),
            Installation::Empty => bail!(
                "rowtap's tables are empty, as after a restore of the schema alone; run `rowtap install` to capture \
                 again, or `rowtap uninstall --all --force`"
            ),
        }
    }

    pub fn find(source: &mut dyn StateStore) -> Result<Installation> {
        if !source.own_tables()?.contains(StateTable::Format.stem()) {
            return Ok(Installation::Absent);
        }
        let Some([version]) = read(source, StateTable::Format, ["version"], None)?.pop() else {
            return Ok(Installation::Empty);
        };
        ensure!(
            version.parse::<i64>()? <= FORMAT_VERSION,
            "a newer rowtap installed capture here (format {version}, and this one knows {FORMAT_VERSION}); upgrade"
        );
        Self::read(source).map(Installation::Present)
    }

    /// Of a source that [`Self::load`] has accepted.
    pub fn read(source: &mut dyn StateStore) -> Result<Self> {
        let columns = ["version", "source_id", "grantees", "last_id"];
        let [version, source_id, grantees, last_id] =
            read(source, StateTable::Format, columns, None)?.pop().unwrap_or_default();
        let grantees = from_json(StateTable::Format, &grantees)?;
        Ok(Self { version: version.parse()?, source_id, grantees, last_id: last_id.parse()? })
    }

    /// The statements that bring the bookkeeping up to date. Each migration ends by storing its version.
    pub fn migrate(&self, source: &dyn TriggerDdl) -> Result<Vec<String>> {
        let mut statements = Vec::new();
        for (version, migration) in migration::due(source.migrations()?, self.version) {
            statements.extend(migration);
            // The first makes the row that has the version.
            if version > 1 {
                statements.push(source.inline(&Write::update(StateTable::Format, [("version", version.into())], [])));
            }
        }
        Ok(statements)
    }

    pub fn store_grantees(&self) -> Write {
        Write::update(StateTable::Format, [("grantees", to_json(&self.grantees))], [])
    }

    pub fn require(source: &mut dyn StateStore) -> Result<Self> {
        Self::load(source)?.context("rowtap is not installed in this database; run `rowtap install TABLE`")
    }

    pub fn next_id(&mut self) -> (i64, Write) {
        self.last_id += 1;
        (self.last_id, Write::update(StateTable::Format, [("last_id", self.last_id.into())], []))
    }
}

/// `among` keeps the rows whose column has one of the values.
fn read<const N: usize>(
    source: &mut (impl StateStore + ?Sized),
    state_table: StateTable,
    columns: [&'static str; N],
    among: Among,
) -> Result<Vec<[String; N]>> {
    let rows = source.select(state_table, &columns, among)?;
    Ok(rows.into_iter().map(|mut row| std::array::from_fn(|i| row[i].take().unwrap_or_default())).collect())
}

fn among(column: &'static str, ids: Option<&[i64]>) -> Option<(&'static str, Vec<Field>)> {
    ids.map(|ids| (column, ids.iter().map(|id| (*id).into()).collect()))
}

fn to_json(document: &impl Serialize) -> Field {
    Field::Text(serde_json::to_string(document).expect("bookkeeping documents have string keys"))
}

fn from_json<T: DeserializeOwned>(state_table: StateTable, text: &str) -> Result<T> {
    serde_json::from_str(text)
        .with_context(|| format!("a row of rowtap's {} table is damaged; restore it from a backup", state_table.stem()))
}
