//! Tells Postgres's transient errors from the rest, and adds the remedy to those that a user can mend.

use anyhow::anyhow;
use sqlx::error::DatabaseError;

use crate::dialect::driver::Server;
use crate::fault::Passing;

const READ_ONLY_TRANSACTION: &str = "25006";
const INSUFFICIENT_PRIVILEGE: &str = "42501";

const USE_THE_PRIMARY: &str = "the server is a read-only replica, or the database is read-only; rowtap writes to it, \
                               so connect to the primary";
const GRANT_THE_ROLE: &str =
    "to let this role drain, run `rowtap install --grant ROLE` as the role that installed rowtap";

impl Server for sqlx::Postgres {
    const TLS: &str = "add sslrootcert=FILE to the URL to name the server's authority, or sslmode=require to trust any \
                       certificate, or sslmode=disable to do without TLS";

    fn passing(error: &dyn DatabaseError) -> Option<fn(String) -> Passing> {
        match &*error.code()? {
            // A lock timeout, a cancelled statement, a serialization failure, and a deadlock.
            "55P03" | "57014" | "40001" | "40P01" => Some(Passing::Busy),
            // A failed connection, a server that is stopping or starting, and too many connections.
            code if code.starts_with("08") || code.starts_with("57P") || code == "53300" => Some(Passing::Unreachable),
            _ => None,
        }
    }

    fn remedy(error: &dyn DatabaseError) -> Option<&'static str> {
        match &*error.code()? {
            READ_ONLY_TRANSACTION => Some(USE_THE_PRIMARY),
            INSUFFICIENT_PRIVILEGE if denies_own_object(error.message()) => Some(GRANT_THE_ROLE),
            _ => None,
        }
    }
}

/// Whether `message` denies a right on rowtap's schema, or on a part of a change table.
fn denies_own_object(message: &str) -> bool {
    let Some(object) = message.strip_prefix("permission denied for ") else { return false };
    let is_numbered = |prefix| object.strip_prefix(prefix).is_some_and(|rest: &str| rest.starts_with(char::is_numeric));
    object == "schema rowtap" || ["table changes_", "table spill_", "sequence switch_"].into_iter().any(is_numbered)
}

/// Adds the remedy to an error of a statement on the state store. Postgres names a denied table without its schema, and
/// an application may have its own `runs` or `positions`, so only the caller knows that the table is rowtap's.
pub(super) fn on_state_table(error: anyhow::Error) -> anyhow::Error {
    match error.to_string().strip_prefix("permission denied for table ") {
        Some(table) => anyhow!("permission denied for table \"rowtap.{table}\"; {GRANT_THE_ROLE}"),
        None => error,
    }
}

/// Adds the remedy to an error of a scan of a captured table.
pub(super) fn on_captured_table(error: anyhow::Error) -> anyhow::Error {
    let message = error.to_string();
    if message.starts_with("permission denied") && !message.ends_with(GRANT_THE_ROLE) {
        anyhow!("{message}; run `rowtap install`, which grants the columns that were added since it last ran")
    } else {
        error
    }
}
