//! Table names, and how they are written in messages and commands.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A table's exact name. Engines on which a source is a single schema leave `schema` empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn bare(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }

    /// The name as one argument of a shell command.
    pub fn argument(&self) -> String {
        shell_word(&self.to_string())
    }

    /// `table.column`, as one argument of a shell command.
    pub fn column_argument(&self, column: &str) -> String {
        shell_word(&format!("{self}.{}", spelled(column)))
    }
}

fn shell_word(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.to_owned(), Into::into)
}

fn spelled(part: &str) -> String {
    if !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_') {
        part.to_owned()
    } else {
        format!("\"{}\"", part.replace('"', "\"\""))
    }
}

/// Writes the name as the command line reads it.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", spelled(schema))?;
        }
        f.write_str(&spelled(&self.name))
    }
}
