//! `verify`.

use crate::copies::source;
use crate::database::Database;
use crate::rowtap::Outcome;
use crate::server::{ALL, SQLITE};

crate::tests! {
    ALL => [differences_are_listed_and_repaired_but_not_pending_changes, a_table_with_no_triggers_is_loaded_and_merged, a_source_with_no_install_is_known_at_another_address],
    SQLITE => [a_repair_goes_on_after_an_upgrade],
}

fn verify(db: &Database, copy: &Database, arguments: &str) -> Outcome {
    db.rowtap(&format!("verify --to {} {arguments}", copy.as_destination()))
}

fn differences_are_listed_and_repaired_but_not_pending_changes(copy: &mut Database) {
    let mut db = source(
        "create table t(id integer primary key, v text); create table u(a int); insert into u values (1), (1), (2)",
    );
    db.fill("t", 0..1500, "'a'");
    verify(&db, copy, "").exits(75).says("drain, and verify again");
    db.copy_to(copy, "").exits(0);
    verify(&db, copy, "--consumer mistyped").exits(75).says(r#"the consumers are "default""#);
    db.sql("update t set v = 'b' where id < 3; delete from t where id = 5; insert into t values (-1, 'c'); delete from u where a = 2");
    db.sql("alter table t add extra int");
    db.rowtap("install").exits(0);
    db.copy_to(copy, "").exits(0);
    db.sql("update t set v = 'd' where id < 2; delete from t where id = 6; insert into t values (-2, 'e', 1); insert into u values (3)");
    verify(&db, copy, "")
        .exits(0)
        .says("t: 1,496 rows alike; 5 rows left out as pending")
        .says("u: 2 rows alike; 1 row left out as pending");

    copy.sql("update t set v = 'A' where id = 1200; update t set v = 'a ' where id = 9; delete from t where id = 7");
    copy.sql("insert into t(id) values (5000); delete from u where _copy = 2");
    let outcome =
        verify(&db, copy, "t").exits(3).says("1 missing and 2 different; 1 extra; 5 rows left out as pending");
    assert_eq!(outcome.stdout, "t: missing: id=7\nt: different: id=9\nt: different: id=1200\nt: extra: id=5000\n");
    verify(&db, copy, "--repair").exits(0).says("repaired: u");
    verify(&db, copy, "").exits(0);
    db.copy_to(copy, "").exits(0);
    for query in ["select id, v, extra from t", "select a from u"] {
        assert_eq!(copy.rows(query), db.rows(query));
    }
    assert!(!copy.traces().concat().contains("check"));
}

fn a_table_with_no_triggers_is_loaded_and_merged(copy: &mut Database) {
    let mut db = Database::sqlite();
    db.sql("create table t(k text primary key, v int); insert into t values ('a', 1), ('B', 2)");
    verify(&db, copy, "").exits(2).says("name the tables");
    verify(&db, copy, "t").exits(3).says("--repair loads it");
    verify(&db, copy, "t --repair --mode history").exits(0);
    db.sql("update t set v = 3 where k = 'a'; delete from t where k = 'B'");
    verify(&db, copy, "").exits(3);
    verify(&db, copy, "--repair").exits(0);
    assert_eq!(
        copy.rows("select k, v, case when _valid_to is null then 1 else 0 end from t"),
        ["B 2 0", "a 1 0", "a 3 1"]
    );
    assert_eq!(db.traces(), [""; 0]);
}

/// As [`verify`], under a host name of its own where this user may set one.
fn verify_from_another_host(db: &Database, copy: &Database, arguments: &str) -> Outcome {
    let as_host = || {
        let mut command = std::process::Command::new("unshare");
        command.args(["--uts", "sh", "-c", "hostname another-host && exec \"$@\"", "-"]);
        command
    };
    if !as_host().arg("true").output().is_ok_and(|output| output.status.success()) {
        return verify(db, copy, arguments);
    }
    let to = copy.as_destination();
    Outcome::of(as_host().arg(&db.binary).args(["verify", "--source", &db.url, "--to", &to]).args(arguments.split(' ')))
}

fn a_source_with_no_install_is_known_at_another_address(db: &mut Database) {
    let (copy, mut other) = (Database::sqlite(), Database::new(&db.server));
    for db in [&mut *db, &mut other] {
        db.sql("create table t(id int primary key); insert into t values (1)");
    }
    verify(db, &copy, "--repair t").exits(0);
    db.sql("insert into t values (2)");
    verify_from_another_host(db, &copy, "--repair t").exits(0);
    crate::sharing::readdress(db);
    db.sql("insert into t values (3)");
    verify(db, &copy, "--repair").exits(0);
    verify(&other, &copy, "--repair t").exits(3).says("--adopt");
    assert_eq!(copy.rows("select id from t"), ["1", "2", "3"]);
}

fn a_repair_goes_on_after_an_upgrade(db: &mut Database) {
    let copy = Database::sqlite();
    db.sql("create table t(id int primary key); insert into t values (1)");
    crate::upgrade::released(db, |db| verify(db, &copy, "--repair t").exits(0));
    verify(db, &copy, "--repair t").exits(0);
    db.sql("insert into t values (2)");
    verify_from_another_host(db, &copy, "--repair t").exits(0);
    assert_eq!(copy.rows("select id from t"), ["1", "2"]);
}
