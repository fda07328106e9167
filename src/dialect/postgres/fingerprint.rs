//! Tells a database from its clones.
//!
//! A physical replica or backup has the system identifier of its original, so only the server's start time differs.

use anyhow::Result;
use askama::Template;

use super::micros;
use crate::dialect::Fingerprint;
use crate::dialect::driver::Driver;
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{Sql, sql};
use crate::fault::Passing;

#[derive(Template)]
#[template(path = "postgres/fingerprint.sql")]
struct FingerprintQuery {
    started: Sql,
    system_identifier: Sql,
}

row! {
    struct FingerprintRow {
        started: String,
        database_oid: String,
        database: String,
        system_identifier: String,
    }
}

pub(super) fn read(db: &mut Driver<sqlx::Postgres>) -> Result<Fingerprint> {
    let query = |system_identifier| {
        FingerprintQuery { started: micros("pg_catalog.pg_postmaster_start_time()"), system_identifier }.render()
    };
    let rows = match db.query(&query(sql!("(SELECT system_identifier FROM pg_catalog.pg_control_system())"))?) {
        // A hosted service may withhold `pg_control_system`.
        Err(error) if Passing::of(&error).is_none() => db.query(&query(sql!("0"))?)?,
        rows => rows?,
    };
    let FingerprintRow { started, database_oid, database, system_identifier } = FingerprintRow::one(rows)?;
    Ok(Fingerprint {
        instance: format!("{started} {database_oid}"),
        lineage: format!("{system_identifier} {database}"),
    })
}
