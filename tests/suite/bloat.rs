//! Postgres's change tables while rows cannot leave them, and while they are rewritten.

use std::process::Stdio;
use std::time::Duration;

use crate::database::Database;
use crate::replay::Replay;
use crate::rowtap::{Outcome, until};
use crate::server::POSTGRES;

crate::tests! {
    POSTGRES => [
        writes_spill_while_an_old_snapshot_keeps_dead_rows,
        a_fast_consumer_passes_over_what_a_slow_one_holds,
        a_dropped_spill_or_switch_is_mended,
        a_view_from_before_a_rewrite_is_not_trusted,
        a_drain_finds_rows_that_move_while_it_reads,
    ],
}

const CHANGES: &str = "rowtap.changes_1_t";

/// Over 32 MB of changes.
const BULK: &str = "insert into t select g, repeat('x', 1900) from generate_series(1001, 19000) g";

fn number(db: &mut Database, expression: &str) -> u64 {
    db.session().column(&format!("select ({expression})::int8"))[0].parse().unwrap()
}

fn spills(db: &mut Database) -> bool {
    number(db, "select is_called::int from rowtap.switch_1_t") == 1
}

/// How many pages of the spill `act` reads.
fn pages_read(db: &mut Database, act: impl FnOnce(&mut Database)) -> u64 {
    // A backend reports as it ends.
    let count = |db: &mut Database| {
        let drains =
            "select count(*) from pg_stat_activity where datname = current_database() and application_name = 'rowtap'";
        until("the drain's sessions have ended", || number(db, drains) == 0);
        std::thread::sleep(Duration::from_millis(1200));
        number(db, "pg_stat_get_blocks_fetched('rowtap.spill_1_t'::regclass)")
    };
    let before = count(db);
    act(db);
    count(db) - before
}

fn writes_spill_while_an_old_snapshot_keeps_dead_rows(db: &mut Database) {
    db.sql("create table t(id int primary key, v text)");
    let ((role, url), mut holder, mut late) = (db.user("etl"), db.session(), db.session());
    db.rowtap(&format!("install t --grant {role}")).exits(0);
    db.sql(&format!("alter table {CHANGES} set (autovacuum_enabled = off)"));
    db.sql("alter table rowtap.spill_1_t set (autovacuum_enabled = off)");
    let mut replay = Replay::default();
    let mut drain = |db: &mut Database| {
        let events = Outcome::of(&mut db.command_as(&url, "drain --to -")).exits(0).events();
        replay.apply_all(&events);
        events.len()
    };
    drain(db);
    // As pg_dump's, but with a transaction id too.
    holder.sql("begin isolation level repeatable read");
    holder.sql(&format!("select pg_current_xact_id(), (select count(*) from {CHANGES})"));
    late.sql("begin isolation level repeatable read");
    late.sql("insert into t values (1, 'before the switch')");

    db.sql(BULK);
    assert_eq!((drain(db), spills(db)), (18000, false));
    assert_eq!((drain(db), spills(db)), (0, true));
    let size = format!("pg_relation_size('{CHANGES}')");
    let bytes = number(db, &size);
    late.sql("update t set v = 'after it' where id = 1");
    db.session().sql("update t set v = v || '!' where id > 1000");
    assert_eq!((drain(db), number(db, &size)), (18000, bytes));

    late.sql("commit");
    db.session().sql("delete from t where id = 1001");
    let pages = pages_read(db, |db| assert_eq!(drain(db), 3));
    assert!((1..1000).contains(&pages), "{pages} pages, of about 9000");

    holder.sql("commit");
    // Other tests' transactions may hold the horizon for a while.
    until("VACUUM has emptied the change table", || {
        db.sql(&format!("vacuum {CHANGES}, rowtap.spill_1_t"));
        number(db, &size) == 0
    });
    assert_eq!((drain(db), spills(db)), (0, false));
    db.sql("insert into t values (2, 'back')");
    assert_eq!(number(db, &format!("select count(*) from only {CHANGES}")), 1);
    assert_eq!(drain(db), 1);
    db.conclude(&mut replay);
}

fn a_fast_consumer_passes_over_what_a_slow_one_holds(db: &mut Database) {
    db.sql("create table t(id int primary key, v text)");
    db.rowtap("install t").exits(0);
    let mut replays = [Replay::default(), Replay::default()];
    let mut drain = |db: &mut Database, consumer: usize| {
        let events = db.rowtap(&format!("drain --to - --consumer c{consumer} --batch-size 3000")).exits(0).events();
        replays[consumer].apply_all(&events);
        events.len()
    };
    assert_eq!([drain(db, 0), drain(db, 1)], [0, 0]);
    db.sql(BULK);
    assert_eq!(([drain(db, 0), drain(db, 0)], spills(db)), ([18000, 0], true));
    db.session().sql("update t set v = v || '!'");
    assert_eq!(drain(db, 0), 18000);
    db.session().sql("insert into t values (1, 'a')");
    assert_eq!([drain(db, 0), drain(db, 0), drain(db, 1), drain(db, 1)], [1, 0, 36001, 0]);
    replays.iter().for_each(|replay| replay.compare_all(db, &[]));
    assert_eq!(number(db, &format!("select count(*) from {CHANGES}")), 0);
}

fn a_dropped_spill_or_switch_is_mended(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    let mut replay = db.install("t");
    for (id, companion) in [(1, "table rowtap.spill"), (2, "sequence rowtap.switch")] {
        let name = &db.change_tables()[0];
        db.sql(&format!("insert into t values ({id}); drop {companion}{}", name.split_once("changes").unwrap().1));
        db.rowtap("drain --to -").exits(3).says("rowtap install");
        db.rowtap("install").exits(0);
        db.drain(&mut replay);
        replay.compare_all(db, &[]);
    }
    db.conclude(&mut replay);
}

fn a_view_from_before_a_rewrite_is_not_trusted(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    let (mut replay, mut rewriter) = (db.install("t"), db.session());
    db.sql("insert into t values (1)");
    rewriter.sql("begin");
    rewriter.sql(&format!(
        "create temp table kept as table {CHANGES}; truncate {CHANGES}; insert into {CHANGES} table kept"
    ));
    let drain = db.command("drain --to -").stdout(Stdio::piped()).spawn().unwrap();
    let waiters = format!("select 1 from pg_locks where relation = '{CHANGES}'::regclass and not granted");
    until("the drain waits for the rewrite", || !rewriter.column(&waiters).is_empty());
    rewriter.sql("commit");
    Outcome::from(drain.wait_with_output().unwrap()).exits(75).says("rewritten");
    assert_eq!(db.drain(&mut replay).len(), 1);
    db.conclude(&mut replay);
}

fn a_drain_finds_rows_that_move_while_it_reads(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    let mut replay = db.install("t");
    db.sql("insert into t select generate_series(1, 50000)");
    // The drain stops at the full pipe, with rows yet to read.
    let drain = db.command("drain --to - --batch-size 2000").stdout(Stdio::piped()).spawn().unwrap();
    until("the drain has journalled a batch", || !db.rows("select 1 from rowtap.journal").is_empty());
    db.sql(&format!("create index backwards on {CHANGES} (pos desc); cluster {CHANGES} using backwards"));
    replay.apply_all(&Outcome::from(drain.wait_with_output().unwrap()).exits(0).events());
    replay.compare_all(db, &[]);
    db.remove_rowtap();
}
