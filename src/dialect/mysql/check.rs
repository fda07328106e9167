//! What must hold before triggers are made. One whose definer lacks a right fails the application's writes.

use anyhow::Result;

use super::catalog::EngineMetadata;
use super::{MySql, ident};
use crate::dialect::role::trigger_health::verdict;
use crate::model::Table;

/// Rights can come through roles and patterns, so the server is asked, with statements on a table that does not
/// exist. It checks the right before it looks for the table.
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

const DENIED: [u16; 2] = [1044, 1142];
const UNTRUSTED_WITH_BINLOG: u16 = 1419;

pub(super) fn check(source: &mut MySql, tables: &[&Table]) -> Result<Vec<String>> {
    let db = &mut source.db;
    let user = db.value("SELECT current_user()")?;
    let mut findings = Vec::new();
    if !matches!(&*db.value("SELECT @@read_only")?, "0" | "OFF") {
        findings.push((true, "the server is read-only, as a replica is; install on the primary".to_owned()));
    }
    let (mut denied, mut untrusted) = (Vec::new(), false);
    for (right, probe) in PROBES {
        let number = db
            .failure(probe)
            .and_then(|error| Some(error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>()?.number()));
        denied.extend(number.filter(|number| DENIED.contains(number)).map(|_| right));
        untrusted |= number == Some(UNTRUSTED_WITH_BINLOG);
    }
    if !denied.is_empty() {
        let (rights, database) = (denied.join(", "), ident(&source.database));
        findings.push((
            true,
            format!("{user} lacks rights that install needs; GRANT {rights} ON {database}.* to that user"),
        ));
    } else if untrusted {
        let remedy = "SET GLOBAL log_bin_trust_function_creators = 1, or install as a user with SUPER";
        findings.push((true, format!("with the binary log on, {user} may not create triggers; {remedy}")));
    }

    let mut risk = |applies: bool, text: String| findings.extend(applies.then_some((false, text)));
    risk(
        true,
        format!("the triggers run as {user}; dropping that user or its rights makes writes to these tables fail"),
    );
    risk(true, "gh-ost refuses a table that has triggers; uninstall that table around it".into());
    risk(
        tables.iter().any(|table| EngineMetadata::of(&table.metadata).is_ok_and(|metadata| !metadata.foreign_keys.is_empty())),
        "a cascade will lock its rows before it runs, and above READ COMMITTED also the gaps beside them; a transaction \
         that writes there can wait for it, or deadlock with it"
            .into(),
    );
    risk(
        tables.iter().any(|table| table.needs_count),
        "rowtap cannot read InnoDB's table ids, which takes PROCESS, so each drain counts rows to notice a TRUNCATE"
            .into(),
    );
    risk(
        db.query("SHOW REPLICA STATUS").is_ok_and(|rows| !rows.is_empty()),
        "this server is a replica, and rows that arrive by row-based replication fire no triggers".into(),
    );
    risk(
        db.value("SELECT @@log_bin AND @@global.binlog_format = 'STATEMENT'")? == "1",
        "with binlog_format = STATEMENT, replicas may number changes differently; use ROW or MIXED".into(),
    );
    verdict(findings.into_iter())
}
