//! InnoDB's limits on a row, and MySQL's rights and metadata locks.

use std::io::Read;

use itertools::Itertools;

use crate::database::Database;
use crate::replay::Replay;
use crate::rowtap::Outcome;
use crate::server::{Engine, MYSQL};
use crate::session::Session;

crate::tests! {
    MYSQL => [
        the_fullest_rows_of_any_width_are_updated,
        triggers_that_could_not_run_are_not_made,
        ids_with_gaps_are_purged_in_bulk_and_remembered_briefly,
        status_shows_the_size_of_a_backlog_that_has_just_grown,
        the_widest_tables_are_captured,
        a_slow_destination_holds_up_no_write,
        the_etl_role_reads_no_excluded_column,
    ],
}

/// Narrow tables log an update as one row and wide ones as two, and these lie on both sides of that line.
fn the_fullest_rows_of_any_width_are_updated(db: &mut Database) {
    let types = [
        ("bigint", "-1"),
        ("decimal(65, 30)", "1 / 3"),
        ("date", "'2027-01-02'"),
        ("char(63)", "repeat('😀', 63)"),
        ("varchar(63)", "repeat('😀', 63)"),
        ("varchar(500)", "repeat('😀', 500)"),
        ("varchar(255) character set latin1", "repeat('x', 255)"),
        ("tinytext", "repeat('x', 255)"),
        ("text", "repeat('x', 40)"),
    ];
    let mut rng = fastrand::Rng::with_seed(8);
    for table in 0..12 {
        let columns = (0..1 + table * 8).map(|_| types[rng.usize(..types.len())]).collect_vec();
        let declared = columns.iter().enumerate().map(|(index, (of, _))| format!("c{index} {of}")).join(", ");
        db.sql(&format!("create table t{table}(id int primary key, {declared}) character set utf8mb4"));
        db.sql(&format!("insert into t{table} values (1, {})", columns.iter().map(|(_, value)| value).join(", ")));
    }
    let mut replay = db.install("--all");
    (0..12).for_each(|table| drop(db.sql(&format!("update t{table} set id = 2"))));
    let logged = db.change_tables().into_iter().flat_map(|changes| db.rows(&format!("select count(*) from {changes}")));
    assert_eq!(logged.filter(|rows| rows != "0").unique().count(), 2);
    assert_eq!(db.drain(&mut replay).iter().map(|event| &*event.op).join(" "), ["delete insert"; 12].join(" "));
    db.conclude(&mut replay);
}

/// One has too many columns for the forms that outlast a widening, and one has just few enough.
fn the_widest_tables_are_captured(db: &mut Database) {
    for (table, width) in [("wide", 185), ("wider", 900)] {
        db.sql(&format!(
            "create table {table}({})",
            (0..width).map(|n| format!("c{n} bigint default {}", i64::MIN)).join(", ")
        ));
    }
    let mut replay = db.install("--all");
    db.sql("insert into wide values (); insert into wider values (); update wide set c0 = 1; update wider set c0 = 1");
    assert_eq!(db.drain(&mut replay).len(), 6);
    db.conclude(&mut replay);
}

/// Galera and Group Replication step their ids, and another node's transaction may hold those between.
fn ids_with_gaps_are_purged_in_bulk_and_remembered_briefly(db: &mut Database) {
    db.sql("create table t(id int primary key, v int)");
    let mut replay = db.install("t");
    db.rowtap("drain --to lagging --consumer lagging").exits(0);
    let mut open = db.session();
    open.sql("set auto_increment_increment = 3, auto_increment_offset = 2; begin");
    db.sql("set auto_increment_increment = 3");
    for round in 0..3 {
        db.fill("t", round * 3000..(round + 1) * 3000, "0");
        open.sql(&format!("insert into t values (-1 - {round}, 0)"));
    }
    assert_eq!(db.drain(&mut replay).len(), 9000);
    assert!(db.rows("select max(length(taken)) from _rowtap_positions")[0].parse::<u32>().unwrap() < 500);

    // This drain purges, and must not wait for the open transaction.
    db.rowtap("drain --to lagging --consumer lagging").exits(0);
    open.sql("commit");
    assert_eq!(db.rows(&format!("select count(*) from {}", db.change_tables()[0])), ["3"]);
    assert_eq!(db.drain(&mut replay).len(), 3);
    db.rowtap("drop-consumer lagging").exits(0);
    db.conclude(&mut replay);
}

fn status_shows_the_size_of_a_backlog_that_has_just_grown(db: &mut Database) {
    db.sql("create table t(id int primary key, v text)");
    db.install("t");
    let bytes = |db: &Database| db.status()["tables"][0]["bytes"].as_u64().unwrap();
    assert!(bytes(db) < 100_000);
    db.fill("t", 0..3000, "repeat('x', 1000)");
    assert!((3_000_000..6_000_000).contains(&bytes(db)), "{}", bytes(db));
}

/// The installer has its rights through a role, which a trigger does not get.
fn triggers_that_could_not_run_are_not_made(db: &mut Database) {
    db.sql("create table t(id int auto_increment primary key); create table seen(id int)");
    db.sql("create trigger own before insert on t for each row insert into seen values (1)");
    let ((name, url), role) = (db.user("dba"), format!("{}_role", db.name));
    db.sql(&format!("create role {role}; grant all on {}.* to {role}; grant {role} to {name}", db.name));
    db.clean_up.push(format!("drop role {role}"));
    db.sql(&format!("grant super on *.* to {name}"));
    if db.engine == Engine::MariaDb {
        db.sql(&format!("set default role {role} for {name}"));
        Outcome::of(&mut db.command_as(&url, "install t")).exits(1).says("a trial of the triggers").says("denied");
        assert_eq!(db.traces(), [""; 0]);
    } else {
        // MySQL gives a trigger the default roles. Its trial must fail for another reason.
        db.sql(&format!("set default role {role} to {name}"));
        let script = db.rowtap("install t --dry-run").exits(0).stdout;
        let script = script.replace("CREATE TRIGGER", &format!("CREATE DEFINER = {name}_gone TRIGGER"));
        let (tried, _) = script.split_once("LOCK TABLES").unwrap();
        let refusal = db.app.attempt(&tried.replace("DELIMITER ;;", "").replace(";\nDELIMITER ;", "")).unwrap_err();
        assert!(refusal.contains("does not exist"), "{refusal}");
    }
    db.sql("insert into t values ()");
    db.sql(&format!("grant all on {}.* to {name}", db.name));
    Outcome::of(&mut db.command_as(&url, "install t")).exits(0);
    db.sql("insert into t values ()");
    assert_eq!(
        (db.rows("select id from t"), db.rows("select count(*) from seen")),
        (vec!["1".into(), "2".into()], vec!["2".into()])
    );
    db.conclude(&mut Replay::default());
}

/// The drain cannot end until its output is read, and nothing reads it until the statement has run.
fn a_slow_destination_holds_up_no_write(db: &mut Database) {
    db.sql("create table t(id int, v text)");
    db.fill("t", 0..8000, "repeat('x', 4000)");
    let (name, url) = db.user("etl");
    db.rowtap(&format!("install t --grant {name}")).exits(0);
    for statement in ["lock tables t write; unlock tables", "truncate t"] {
        let mut drain = db.command_as(&url, "drain --to - --batch-size 100").spawn().unwrap();
        drain.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        db.sql(&format!("set lock_wait_timeout = 3; {statement}; insert into t values (0, '')"));
        Outcome::from(drain.wait_with_output().unwrap()).exits(75).says("another session was waiting");
    }
    db.conclude(&mut Replay::default());
}

fn the_etl_role_reads_no_excluded_column(db: &mut Database) {
    db.sql("create table p(id int primary key); insert into p values (1)");
    db.sql("create table t(id int primary key, p int, card int, pin int, foreign key (p) references p(id) on delete cascade)");
    db.sql("insert into t values (1, 1, 4111, 1234)");
    let ((name, url), copy) = (db.user("etl"), Database::sqlite());
    let steps: [(&str, &str, &[&str]); 5] = [
        ("do 0", &format!("t --grant {name}"), &["card", "id", "p", "pin"]),
        ("do 0", "--exclude-column t.card", &["id", "p", "pin"]),
        ("alter table t add note int", "", &["id", "note", "p", "pin"]),
        ("do 0", "--exclude-column t.pin", &["id", "note", "p"]),
        ("do 0", "--include-column t.card", &["card", "id", "note", "p"]),
    ];
    for (migration, arguments, expected) in steps {
        db.sql(migration);
        db.rowtap(&format!("install {arguments}")).exits(0);
        db.sql("insert into p values (2); insert into t(id, p) values (2, 2); delete from p where id = 2");
        let to = format!("--to {}", copy.as_destination());
        for command in [format!("drain {to}"), "resend t".into(), format!("drain {to}"), format!("verify {to}")] {
            Outcome::of(&mut db.command_as(&url, &command)).exits(0);
        }
        let mut etl = Session::open(db.engine, &url);
        let readable = |column: &&str| etl.attempt(&format!("select {column} from t")).is_ok();
        assert_eq!(["card", "id", "note", "p", "pin"].into_iter().filter(readable).collect_vec(), expected);
    }
}
