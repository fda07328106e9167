//! Whether rowtap is installed, and in which version of the stored format.

use anyhow::{Context, Result, bail, ensure};

use super::rows::{from_json, read, to_json};
use crate::dialect::{StateStore, StateTable, TriggerDdl, Write};
use crate::migration;

/// The version that the newest migration makes.
pub const FORMAT_VERSION: i64 = 2;

/// The name of the lock that `install` and `uninstall` hold.
pub const INSTALL_LOCK: &str = "install";

/// The single row of the `format` table, which says how to read the other tables.
#[derive(Default)]
pub struct Format {
    /// Zero before the first install. A drain works with every version, and only `install` raises it.
    pub version: i64,
    /// Identifies the source. A restored backup has the same id.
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
            "a newer rowtap installed capture here (format {version}, and this one reads up to format \
             {FORMAT_VERSION}); upgrade rowtap"
        );
        Self::read(source).map(Installation::Present)
    }

    /// Reads the row again, from a source whose version [`Self::load`] has already accepted.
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
            // The first migration inserts the row, with its version.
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

    /// A new id, and the write that records its use.
    pub fn next_id(&mut self) -> (i64, Write) {
        self.last_id += 1;
        (self.last_id, Write::update(StateTable::Format, [("last_id", self.last_id.into())], []))
    }
}
