//! What a drain says of changes that cannot be had.

use chrono::{DateTime, Utc};
use serde_json::Value;

use crate::database::Database;
use crate::server::ALL;

crate::tests! {
    ALL => [a_resend_names_the_span_that_it_replaces],
}

fn logged_gaps(db: &Database) -> Vec<Value> {
    let status: Value = serde_json::from_str(&db.rowtap("status --format json --runs 50").stdout).unwrap();
    let runs = status["consumers"][0]["runs"].as_array().unwrap();
    runs.iter().filter_map(|run| run["gaps"].as_array()).flatten().cloned().collect()
}

fn a_resend_names_the_span_that_it_replaces(db: &mut Database) {
    db.sql("create table t(id int primary key, v int); create table sound(id int primary key)");
    let mut replay = db.install("t sound");
    db.sql("insert into t values (1, 0), (2, 0), (3, 0)");
    let last_delivered = db.drain(&mut replay)[2].ts;
    db.rowtap("resend t").exits(0);
    let resent = db.drain(&mut replay)[0].ts;
    assert!(resent > last_delivered && logged_gaps(db).is_empty(), "a resend that was asked for loses nothing");

    db.sql("update t set v = 1 where id = 1");
    let last_delivered = db.drain(&mut replay)[0].ts;
    let migrated = Utc::now();
    db.sql("alter table t rename to old; create table t(id int primary key, v int)");
    db.sql("insert into t values (1, 2), (2, 2), (3, 2)");
    db.rowtap("install").exits(0);
    // The gap outlives a drain that is killed in the middle of the resend.
    let mut killed = db.command("drain --to - --batch-size 1");
    assert!(!killed.env("ROWTAP_CRASH_AT", "committed:2").output().unwrap().status.success());
    let outcome = db.rowtap("drain --to -").exits(0).says("may be missing");

    let [gap] = &logged_gaps(db)[..] else { panic!("not one gap: {}", outcome.stderr) };
    let time = |field: &str| gap[field].as_str().unwrap().parse::<DateTime<Utc>>().unwrap();
    assert_eq!(gap["table"]["name"], "t");
    assert!((last_delivered..migrated).contains(&time("from")), "{gap}");
    assert_eq!(time("until"), outcome.events().last().unwrap().ts);
    db.rowtap("status").exits(0).says("may be missing");
}
