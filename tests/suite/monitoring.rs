//! What `status` and the logs tell a machine, and what the binary generates.

use serde_json::{Value, json};

use crate::database::Database;
use crate::server::{ALL, SQLITE};

crate::tests! {
    ALL => [limits_raise_alerts],
    SQLITE => [
        prometheus_labels_stay_plain,
        the_run_log_is_bounded_and_records_failures,
        every_message_can_be_json,
        a_large_backlog_is_estimated,
        completions_and_manual_pages_name_the_flags,
    ],
}

fn limits_raise_alerts(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    db.install("t");
    db.rowtap("status --max-lag 0s --max-backlog 0").exits(0);
    db.sql("insert into t values (1), (2)");
    db.rowtap("status --max-lag 1h --max-backlog 2").exits(0);
    db.rowtap("status --max-lag 0s").exits(3).says("has had a change pending");
    db.rowtap("status --max-backlog 1").exits(3).says("the backlog is 2 changes");
}

fn prometheus_labels_stay_plain(db: &mut Database) {
    db.sql("create table \"a\"\"\\\n\"(id int)");
    db.install("--all");
    db.sql("insert into \"a\"\"\\\n\" values (1)");
    let text = db
        .rowtap("status --format prometheus")
        .exits(0)
        .says(r#"rowtap_table_backlog_rows{schema="",table="a\"\\\\n"} 1"#);
    let line = regex_lite::Regex::new(r#"^(# (HELP|TYPE) .*|rowtap_\w+\{(\w+="([^"\\]|\\.)*",?)+\} \d+)$"#).unwrap();
    assert!(
        text.says(r#"rowtap_consumer_lag_rows{consumer="default"} 1"#).stdout.lines().all(|text| line.is_match(text))
    );
}

fn the_run_log_is_bounded_and_records_failures(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    db.rowtap("install t").exits(0);
    (0..51).for_each(|_| drop(db.rowtap("drain --exec cat").exits(0)));
    db.sql("insert into t values (1), (2); delete from t where id = 1");
    db.rowtap("drain --exec 'cat; false'").exits(1);
    db.rowtap("status").exits(0).says("the last drain of \"default\" failed");
    db.rowtap("drain --exec cat").exits(0);
    let status: Value = serde_json::from_str(&db.rowtap("status --format json --runs 99").stdout).unwrap();
    let runs = status["consumers"][0]["runs"].as_array().unwrap();
    assert_eq!((runs.len(), &runs[0]["outcome"], &runs[1]["outcome"]), (50, &json!("complete"), &json!("failed")));
    assert_eq!(runs[0]["tables"], json!({"t": {"insert": 2, "delete": 1}}));
    assert!(["reading", "writing", "purging"].iter().all(|part| runs[0]["seconds"][part].as_f64() > Some(0.0)));
}

fn every_message_can_be_json(db: &mut Database) {
    db.sql("create table t(id int); insert into t values (1)");
    let log = |arguments: &str| -> Vec<Value> {
        db.rowtap(&format!("{arguments} --log-format json"))
            .stderr
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    assert_eq!(log("status")[0]["level"], "ERROR");
    assert_eq!(log("install t")[0]["message"], "installed t (no key)");
    assert!(log("drain --to out").iter().any(|line| line["table"] == "t" && line["snapshot"] == 1));
}

fn a_large_backlog_is_estimated(db: &mut Database) {
    db.sql("create table t(id integer primary key)");
    db.install("t");
    db.sql("with n(i) as (select 1 union all select i + 1 from n where i < 400000) insert into t select i from n");
    let table = &db.status()["tables"][0];
    assert!(table["estimated"] == true && table["pending"].as_u64().unwrap().abs_diff(400_000) < 10, "{table}");
}

fn completions_and_manual_pages_name_the_flags(db: &mut Database) {
    db.rowtap("completions bash").exits(0).says("--exclude-column");
    db.rowtap("man pages").exits(0);
    assert!(std::fs::read_to_string(db.path("pages/rowtap-drain.1")).unwrap().contains("follow"));
    db.rowtap("drain --help").exits(0).says("Examples:");
}
