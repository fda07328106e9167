//! `verify`. The database of each test keeps the copy.

use crate::copies::source;
use crate::database::Database;
use crate::rowtap::Outcome;
use crate::server::ALL;

crate::tests! {
    ALL => [differences_are_listed_and_repaired_but_not_pending_changes, a_table_with_no_triggers_is_loaded_and_merged],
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
