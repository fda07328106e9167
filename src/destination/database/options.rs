//! What the user chooses about a copy.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::model::Type;
use crate::model::word::{self, Word};

/// What a copy holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// The source's rows
    #[default]
    Mirror,
    /// The source's rows, and deleted rows marked with _deleted_at
    SoftDelete,
    /// Every version of each row, with _valid_from, _valid_to and _is_current
    History,
    /// One row for each event, with the same columns as CSV
    Append,
}

/// How tables are copied.
#[derive(Clone, Debug, Default)]
pub struct CopyOptions {
    /// `None` means the mode of the consumer's other tables, or else `Mirror`.
    pub mode: Option<Mode>,
    pub schema: Option<String>,
    pub prefix: String,
    /// Write to tables that rowtap did not create, or that another consumer or source writes to.
    pub adopt: bool,
    /// Columns to store as another type: each is `TABLE.COLUMN=text` or `TABLE.COLUMN=binary`.
    pub store: Vec<String>,
    /// How long the server may stay silent before the connection counts as lost.
    pub timeout: Option<Duration>,
}

/// An argument of `--store`: a column, and the type that the user wants for it in the copy.
pub(super) struct TypeOverride {
    /// The column's name, after its table's and perhaps its schema's.
    pub path: Vec<Word>,
    pub stored_as: Type,
}

impl TypeOverride {
    pub fn parse(argument: &str) -> Result<Self> {
        let usage = || format!("--store takes TABLE.COLUMN=text or TABLE.COLUMN=binary, not \"{argument}\"");
        let (column, type_name) = argument.rsplit_once('=').with_context(usage)?;
        let path = word::words(column, '.');
        match &*type_name.trim().to_ascii_lowercase() {
            "text" if path.len() > 1 => Ok(Self { path, stored_as: Type::Text }),
            "binary" if path.len() > 1 => Ok(Self { path, stored_as: Type::Binary }),
            _ => bail!(usage()),
        }
    }
}
