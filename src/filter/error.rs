//! Why a filter is refused.

use std::fmt;

use anyhow::anyhow;

use crate::fault::usage;

#[derive(Debug)]
pub enum FilterError {
    /// The text is not a filter, whatever the table.
    Syntax(String),
    /// The filter does not suit the table's columns.
    Mismatch(String),
}

impl FilterError {
    /// An error with this `message`. A syntax error counts as wrong usage, which has an exit status of its own.
    pub fn reported_as(&self, message: String) -> anyhow::Error {
        match self {
            Self::Syntax(_) => usage(message),
            Self::Mismatch(_) => anyhow!(message),
        }
    }
}

impl fmt::Display for FilterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Syntax(reason) | Self::Mismatch(reason)) = self;
        f.write_str(reason)
    }
}
