//! What must hold before triggers are made. A trigger whose definer lacks a right fails the application's writes.

use anyhow::{Result, ensure};
use sqlx::mysql::MySqlDatabaseError;

use super::metadata::EngineMetadata;
use super::{Db, MySql, ident};
use crate::model::Table;

/// Rights can come through roles and patterns, so the server is asked, with statements on a table that does not
/// exist. The server checks the right before it looks for the table.
const PROBES: [(&str, &str); 8] = [
    ("SELECT", "SELECT 1 FROM _rowtap_probe"),
    ("INSERT", "INSERT INTO _rowtap_probe VALUES ()"),
    ("UPDATE", "UPDATE _rowtap_probe SET a = 1"),
    ("DELETE", "DELETE FROM _rowtap_probe"),
    ("CREATE", "CREATE TABLE _rowtap_probe LIKE _rowtap_absent"),
    ("DROP", "DROP TABLE _rowtap_probe"),
    ("LOCK TABLES", "LOCK TABLES _rowtap_probe WRITE"),
    ("TRIGGER", "CREATE TRIGGER _rowtap_probe AFTER INSERT ON _rowtap_probe FOR EACH ROW DO 0"),
];

/// The server's numbers for access denied to a database, and to a table.
const DENIED: [u16; 2] = [1044, 1142];
const UNTRUSTED_WITH_BINLOG: u16 = 1419;

/// Fails if `install` must not go on. Otherwise returns the risks to warn of.
pub(super) fn check(source: &mut MySql, tables: &[&Table]) -> Result<Vec<String>> {
    let user = source.db.value("SELECT current_user()")?;
    ensure!(
        matches!(&*source.db.value("SELECT @@read_only")?, "0" | "OFF"),
        "the server is read-only, as a replica is; install on the primary"
    );
    check_rights(source, &user)?;
    risks(&mut source.db, &user, tables)
}

fn check_rights(source: &mut MySql, user: &str) -> Result<()> {
    let mut denied = Vec::new();
    let mut untrusted = false;
    for (right, probe) in PROBES {
        let failure = source.db.failure(probe);
        match failure.and_then(|error| Some(error.try_downcast_ref::<MySqlDatabaseError>()?.number())) {
            Some(number) if DENIED.contains(&number) => denied.push(right),
            Some(UNTRUSTED_WITH_BINLOG) => untrusted = true,
            _ => {}
        }
    }
    ensure!(
        denied.is_empty(),
        "user \"{user}\" lacks rights that install needs; GRANT {} ON {}.* to that user, or install as another user \
         and add `--grant {user}`, which gives only the rights to drain",
        denied.join(", "),
        ident(&source.database)
    );
    ensure!(
        !untrusted,
        "with the binary log on, user \"{user}\" may not create triggers; \
         SET GLOBAL log_bin_trust_function_creators = 1, or install as a user with SUPER"
    );
    Ok(())
}

fn risks(db: &mut Db, user: &str, tables: &[&Table]) -> Result<Vec<String>> {
    let mut risks = vec![
        format!("the triggers run as \"{user}\"; dropping that user or its rights makes writes to these tables fail"),
        "gh-ost refuses a table that has triggers; uninstall the table before gh-ost runs, and install it again after"
            .into(),
    ];
    let mut warn = |risk: &str| risks.push(risk.to_owned());
    if tables.iter().any(|table| EngineMetadata::of(&table.metadata).is_ok_and(|metadata| metadata.has_cascades())) {
        warn(
            "a cascade will lock its rows before it runs, and above READ COMMITTED also the gaps beside them; a \
             transaction that writes there can wait for the cascade, or deadlock with it",
        );
    }
    if tables.iter().any(|table| table.needs_count) {
        warn(
            "rowtap cannot read InnoDB's table ids without the PROCESS privilege, so each drain counts rows to notice \
             a TRUNCATE",
        );
    }
    if db.query("SHOW REPLICA STATUS").is_ok_and(|rows| !rows.is_empty()) {
        warn(
            "this server is a replica, and rows that arrive by row-based replication fire no triggers; install on the \
             primary to capture them",
        );
    }
    if db.value("SELECT @@log_bin AND @@global.binlog_format = 'STATEMENT'")? == "1" {
        warn("with binlog_format = STATEMENT, replicas may number changes differently; use ROW or MIXED");
    }
    Ok(risks)
}
