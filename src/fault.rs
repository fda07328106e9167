//! The failures that callers tell apart. Any other error is not worth retrying, and loses no data.

use std::fmt;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::model::TableName;

/// A transient failure: running the command again may succeed.
#[derive(Debug)]
pub enum Passing {
    /// The server cannot be reached, or went away.
    Unreachable(String),
    /// Something holds a lock, or changed while it was being read.
    Busy(String),
    /// Another drain is running for the consumer.
    Running(String),
}

impl Passing {
    pub fn of(error: &anyhow::Error) -> Option<&Passing> {
        error.downcast_ref()
    }

    pub fn is_busy(error: &anyhow::Error) -> bool {
        matches!(Self::of(error), Some(Passing::Busy(_)))
    }

    pub fn is_unreachable(error: &anyhow::Error) -> bool {
        matches!(Self::of(error), Some(Passing::Unreachable(_)))
    }
}

impl fmt::Display for Passing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Passing::Unreachable(message) | Passing::Busy(message) | Passing::Running(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Passing {}

/// A destination cannot take one table. Its changes stay in the source, and the other tables go on.
#[derive(Debug)]
pub struct Rejected {
    pub table: TableName,
    /// The cause, and the remedy.
    pub reason: String,
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.table, self.reason)
    }
}

impl std::error::Error for Rejected {}

/// An argument or a setting is missing, mistyped, or does not go with the others.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Turns any error into a [`Usage`] error with the same message.
pub fn usage(error: impl fmt::Display) -> anyhow::Error {
    Usage(format!("{error:#}")).into()
}

/// Masks anything in a message that looks like a password.
pub fn masked(text: &str) -> String {
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(:/+[^:/@\s]*:).*(@)|((?:password|pwd)\s*=).+").expect("the pattern is valid")
    });
    PASSWORD.replace_all(text, "${1}${3}***${2}").into_owned()
}

/// A named step of a protocol. A debug build dies here, as under `kill -9`, when `ROWTAP_CRASH_AT` is
/// `NAME` or `NAME:N` and the step is reached for the Nth time.
pub(crate) fn crash_point(name: &str) {
    use std::sync::atomic::{AtomicU32, Ordering};
    static REACHED: AtomicU32 = AtomicU32::new(0);

    if cfg!(debug_assertions)
        && let Ok(wanted) = std::env::var("ROWTAP_CRASH_AT")
    {
        let (step, times) = wanted.split_once(':').unwrap_or((&wanted, "1"));
        if step == name && times.parse() == Ok(REACHED.fetch_add(1, Ordering::Relaxed) + 1) {
            std::process::abort();
        }
    }
}
