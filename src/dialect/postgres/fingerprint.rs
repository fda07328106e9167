//! A physical replica or backup has its original's system identifier, so only its start time tells it apart.

use anyhow::Result;

use super::micros;
use crate::dialect::Fingerprint;
use crate::dialect::driver::Driver;
use crate::fault::Passing;

pub(super) fn read(db: &mut Driver<sqlx::Postgres>) -> Result<Fingerprint> {
    let started = micros("pg_catalog.pg_postmaster_start_time()");
    let query = |cluster: &str| {
        format!(
            "SELECT {started}, oid, datname, {cluster} FROM pg_catalog.pg_database \
             WHERE datname = pg_catalog.current_database()"
        )
    };
    let mut rows = match db.texts(&query("(SELECT system_identifier FROM pg_catalog.pg_control_system())")) {
        // A host may withhold that function.
        Err(error) if Passing::of(&error).is_none() => db.texts(&query("0"))?,
        rows => rows?,
    };
    let [started, oid, name, cluster] = rows.pop().unwrap_or_default();
    Ok(Fingerprint { instance: format!("{started} {oid}"), lineage: format!("{cluster} {name}") })
}
