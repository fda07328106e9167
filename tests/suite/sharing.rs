//! One destination takes one consumer of one source, in one format.

use std::path::Path;

use serde_json::json;

use crate::copies::source;
use crate::database::Database;
use crate::restores::clone;
use crate::rowtap::{Outcome, Running, load, until};
use crate::server::{ALL, Engine, SQLITE};
use crate::upgrade::released;

crate::tests! {
    ALL => [
        a_clone_is_refused_until_it_adopts,
        a_source_whose_copy_was_adopted_is_told_so,
        a_forgotten_consumer_is_named_and_none_is_left_behind,
    ],
    SQLITE => [
        a_directory_takes_one_consumer_of_one_source,
        a_drain_that_follows_stops_when_its_destination_is_adopted,
        a_reinstalled_source_keeps_its_directory,
        a_consumer_keeps_its_format_and_compression,
        the_format_is_learned_after_an_upgrade,
        a_remembered_path_has_nothing_written_to_it,
    ],
}

const TABLE: &str = "create table t(id int primary key, v int); insert into t values (1, 0)";

fn consumers(db: &Database) -> Vec<String> {
    let name = |consumer: &serde_json::Value| consumer["name"].as_str().unwrap().to_owned();
    db.status()["consumers"].as_array().unwrap().iter().map(name).collect()
}

fn ops(directory: &Path) -> String {
    load(directory).into_iter().map(|event| event.op).collect::<Vec<_>>().join(" ")
}

/// Another address of the same database: another host name, a pooler, or the path to which its file is moved.
pub fn readdress(db: &mut Database) {
    if db.engine == Engine::Sqlite {
        let moved = db.path("moved.db").to_str().unwrap().to_owned();
        std::fs::rename(&db.url, &moved).unwrap();
        db.url = moved;
        db.app = db.session();
    } else {
        db.url = db.url.replace("@127.0.0.1", "@localhost");
    }
}

fn a_clone_is_refused_until_it_adopts(db: &mut Database) {
    db.sql(TABLE);
    db.rowtap("install t").exits(0);
    let (copy, out) = (Database::sqlite(), db.path("out"));
    let to_copy = format!("--to {} --consumer copy", copy.as_destination());
    let drains = [format!("drain {to_copy}"), format!("drain --to {}", out.display())];
    let drain = |db: &Database, flag, exit, message| {
        drains.iter().for_each(|drain| _ = db.rowtap(&format!("{drain} {flag}")).exits(exit).says(message));
    };
    drain(db, "", 0, "delivered 1 event");
    readdress(db);
    db.sql("update t set v = 1");
    drain(db, "", 0, "delivered 1 event");
    assert_eq!(ops(&out), "snapshot update");

    let mut clone = clone(db);
    clone.sql("update t set v = 2");
    std::fs::write(clone.path("rowtap.toml"), "[consumers.copy]\nadopt = true\n[consumers.default]").unwrap();
    drain(&clone, "", 1, "is a clone or a replica");
    clone.rowtap(&format!("verify --repair {to_copy}")).exits(1).says("is a clone or a replica");
    assert_eq!((copy.rows("select v from t"), ops(&out)), (vec!["1".into()], "".into()));

    // It has all that was delivered, as a replica would, so nothing is sent again.
    drain(&clone, "--adopt", 0, "delivered 1 event");
    drain(&clone, "", 0, "no changes");
    drain(db, "", 1, "was adopted by");
    assert_eq!((copy.rows("select v from t"), ops(&out)), (vec!["2".into()], "update".into()));
    drain(db, "--adopt", 0, "every table is sent again");
    assert_eq!((copy.rows("select v from t"), ops(&out)), (vec!["1".into()], "truncate snapshot".into()));
}

fn a_source_whose_copy_was_adopted_is_told_so(copy: &mut Database) {
    let (db, other) = (source(TABLE), source("create table t(id int primary key, v int); insert into t values (2, 0)"));
    db.copy_to(copy, "").exits(0);
    other.copy_to(copy, "").exits(3).says(&db.url).says("--adopt");
    assert_eq!(consumers(&other), [""; 0]);
    other.copy_to(copy, "--adopt").exits(0);
    std::fs::write(db.path("rowtap.toml"), "[consumers.default]\nadopt = true").unwrap();
    db.copy_to(copy, "").exits(3).says("was adopted by").says(&other.url);
    db.rowtap("status").exits(3).says("was adopted by");
    assert_eq!(copy.rows("select id from t"), ["2"]);
    db.copy_to(copy, "--adopt").exits(0);
    db.rowtap("status").exits(0);
    assert_eq!(copy.rows("select id from t"), ["1"]);
}

fn a_forgotten_consumer_is_named_and_none_is_left_behind(db: &mut Database) {
    db.sql(TABLE);
    db.sql("create table u(id int primary key); insert into u values (1)");
    db.rowtap("install t u --no-snapshot").exits(0);
    db.sql("insert into t values (2, 0)");
    let (mut occupied, copy) = (Database::sqlite(), Database::sqlite());
    occupied.sql("create table t(id int)");
    db.copy_to(&occupied, "--table t").exits(3).says("was not kept");
    // The next consumer is still the first, and gets the changes since install and no snapshot.
    db.copy_to(&copy, "--consumer dwh --table t").exits(0);
    assert_eq!(copy.rows("select id from t"), ["2"]);

    for (command, exit) in [("drain", 1), ("verify --repair t", 3)] {
        let refusal = db.rowtap(&format!("{command} --to {}", copy.as_destination())).exits(exit);
        assert!(!refusal.says("--consumer dwh").stderr.contains("--adopt"));
    }
    assert_eq!(copy.rows("select name from sqlite_master where name = 'u'"), [""; 0]);
    assert_eq!(consumers(db), ["dwh"]);
}

fn a_directory_takes_one_consumer_of_one_source(db: &mut Database) {
    db.sql(TABLE);
    db.rowtap("install t").exits(0);
    let (other, out) = (source(TABLE), db.path("out"));
    let drain = |db: &Database, flags| db.rowtap(&format!("drain --to {} {flags}", out.display()));
    drain(db, "--consumer lake").exits(0);
    assert_eq!(ops(&out), "snapshot");
    assert!(!drain(db, "").exits(1).says("--consumer lake").stderr.contains("--adopt"));
    drain(&other, "--consumer lake").exits(1).says("another source").says(&db.url);
    assert_eq!((consumers(db), consumers(&other), ops(&out)), (vec!["lake".into()], vec![], "".into()));

    other.rowtap("drain --to own").exits(0);
    assert_eq!(
        Outcome::of(other.command(&format!("drain --adopt --to {}", out.display())).env("ROWTAP_CRASH_AT", "marked"))
            .exit,
        None
    );
    drain(&other, "").exits(0);
    drain(db, "--consumer lake").exits(1).says("was adopted by").says(&other.url);
    assert_eq!(ops(&out), "truncate snapshot");
}

fn a_drain_that_follows_stops_when_its_destination_is_adopted(db: &mut Database) {
    db.sql(TABLE);
    db.rowtap("install t").exits(0);
    let (other, copy, out) = (source(TABLE), Database::sqlite(), db.path("out"));
    let destinations = [format!("--to {} --consumer copy", copy.as_destination()), format!("--to {}", out.display())];
    let followers =
        destinations.each_ref().map(|to| Running::start(db.command(&format!("drain --follow --interval 0s {to}"))));
    let last_runs = |db: &Database, outcome: &str| {
        let status = db.status();
        status["consumers"].as_array().unwrap().iter().filter(|own| own["runs"][0]["outcome"] == outcome).count()
    };
    until("both have drained", || last_runs(db, "complete") == 2);
    destinations.iter().for_each(|to| _ = other.rowtap(&format!("drain --adopt {to}")).exits(0));
    load(&out);
    db.sql("update t set v = 1");
    until("both have noticed", || (last_runs(db, "attention"), last_runs(db, "failed")) == (1, 1));
    let [to_copy, to_directory] = followers.map(Running::terminate);
    to_copy.says("was adopted by");
    to_directory.says("taken over");
    assert_eq!((copy.rows("select v from t"), ops(&out)), (vec!["0".into()], "".into()));
}

fn a_reinstalled_source_keeps_its_directory(db: &mut Database) {
    db.sql(TABLE);
    for expected in ["snapshot", "truncate snapshot"] {
        db.rowtap("install t").exits(0);
        db.rowtap("drain --to out").exits(0);
        assert_eq!(ops(&db.path("out")), expected);
        db.rowtap("uninstall --all").exits(0);
    }
}

/// Changes the table, drains, and returns the extension of the newest file of `directory`.
#[track_caller]
fn extension(db: &mut Database, directory: &str, flags: &str) -> String {
    db.sql("update t set v = v + 1");
    db.rowtap(&format!("drain --to {directory} {flags}")).exits(0);
    let files = db.path(directory).join("t").read_dir().unwrap();
    let newest = files.map(|file| file.unwrap().file_name().into_string().unwrap()).max().unwrap();
    newest.split_once('.').unwrap().1.to_owned()
}

fn a_consumer_keeps_its_format_and_compression(db: &mut Database) {
    db.sql(TABLE);
    db.rowtap("install t").exits(0);
    assert_eq!(extension(db, "monday", "--format csv --compression gzip"), "csv.gz");
    assert_eq!(extension(db, "monday", ""), "csv.gz");
    assert_eq!(extension(db, "tuesday", ""), "csv.gz");
    assert_eq!(extension(db, "tuesday", "--format csv"), "csv.gz");
    let (own, path) = (&db.status()["consumers"][0], db.path("tuesday").canonicalize().unwrap());
    assert_eq!([&own["path"], &own["format"], &own["compression"]], [&json!(path), &json!("csv"), &json!("gzip")]);
    db.rowtap("status").exits(0).says(&format!("{}, as csv with gzip", path.display()));

    db.rowtap("drain --to tuesday --format parquet").exits(1).says("holds csv with gzip, not parquet");
    assert_eq!(extension(db, "wednesday", "--format parquet"), "parquet");
    assert_eq!(extension(db, "monday", ""), "csv.gz");
    assert_eq!(extension(db, "monday", "--compression none --adopt"), "csv");

    db.rowtap("drain --to - --consumer piped --format debezium").exits(0);
    db.sql("update t set v = 0");
    db.rowtap("drain --to - --consumer piped").exits(0).says(r#""op":"u""#);
    db.rowtap("drain --to - --consumer piped --format csv").exits(0).says("now writes csv, not debezium");
}

fn the_format_is_learned_after_an_upgrade(db: &mut Database) {
    db.sql(TABLE);
    released(db, |db| db.rowtap("install t").exits(0));
    for (format, compression) in [("parquet", "none"), ("csv", "gzip"), ("jsonl", "zstd"), ("debezium", "zstd")] {
        let drain = format!("drain --to {format} --consumer {format}");
        released(db, |db| db.rowtap(&format!("{drain} --format {format} --compression {compression}")).exits(0));
        db.rowtap(&format!("drain --to {format} --consumer new")).exits(1).says("did not write");
        db.rowtap(&drain).exits(0).says("no changes");
        let status = db.status();
        let own = status["consumers"].as_array().unwrap().iter().find(|own| own["name"] == format).unwrap();
        assert_eq!([&own["format"], &own["compression"]], [format, compression]);
        // Until the DBA upgrades the source, the job can go back to the earlier binary.
        released(db, |db| db.rowtap(&drain).exits(0));
    }
}

/// Any role that drains can change the path that the source remembers.
fn a_remembered_path_has_nothing_written_to_it(db: &mut Database) {
    db.sql(TABLE);
    db.rowtap("install t").exits(0);
    db.rowtap("drain --to out").exits(0);
    db.rowtap("drain --to theirs --consumer other").exits(0);
    std::fs::create_dir(db.path("empty")).unwrap();
    let theirs = std::fs::read(db.path("theirs/.rowtap")).unwrap();
    for planted in ["empty", "theirs"].map(|name| db.path(name)) {
        db.sql(&format!("update _rowtap_consumers set holder = '{}'", json!({"location": planted})));
        db.rowtap("drain --to out").exits(0).says("no changes");
    }
    assert_eq!(db.path("empty").read_dir().unwrap().count(), 0);
    assert_eq!(std::fs::read(db.path("theirs/.rowtap")).unwrap(), theirs);
}
