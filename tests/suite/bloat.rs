//! Postgres's change tables while an old snapshot keeps their dead rows, and while they are rewritten.

use std::process::Stdio;
use std::time::Duration;

use crate::database::Database;
use crate::replay::Replay;
use crate::rowtap::Outcome;
use crate::server::POSTGRES;
use crate::session::Session;

crate::tests! {
    POSTGRES => [
        dead_rows_are_shed_and_pending_ones_kept,
        a_view_from_before_a_rewrite_is_not_trusted,
        a_drain_finds_rows_that_move_while_it_reads,
    ],
}

const CHANGES: &str = "rowtap.changes_1_t";

fn dead_rows_are_shed_and_pending_ones_kept(db: &mut Database) {
    db.sql("create table t(id int primary key, v text)");
    let ((role, url), mut holder) = (db.user("etl"), db.session());
    db.rowtap(&format!("install t --grant {role}")).exits(0);
    db.sql(&format!("alter table {CHANGES} set (autovacuum_enabled = off)"));
    holder.sql("begin isolation level repeatable read");
    holder.sql("select 1");
    let (mut replays, mut session) = ([Replay::default(), Replay::default()], db.session());
    let mut drain = |consumer: usize| {
        let command = &mut db.command_as(&url, &format!("drain --to - --consumer c{consumer}"));
        replays[consumer].apply_all(&Outcome::of(command).exits(0).events());
    };
    let is_large =
        |session: &mut Session| session.column(&format!("select (pg_relation_size('{CHANGES}') > 1e6)::int")) == ["1"];
    [0, 1].into_iter().for_each(&mut drain);
    session.sql("begin");
    session.sql("insert into t select g, repeat('x', 1900) from generate_series(1, 20000) g");
    session.sql("rollback");
    session.sql(
        "insert into t values (1, 'a'), (2, (select string_agg(md5(g::text), '') from generate_series(1, 999) g))",
    );

    // Neither a reader nor a writer is waited for.
    for lock in [format!("select from {CHANGES} limit 0"), "insert into t values (3, 'late')".into()] {
        let mut other = db.session();
        other.sql("begin");
        other.sql(&lock);
        drain(0);
        assert!(is_large(&mut session), "{lock}");
        other.sql("commit");
    }
    session.sql("update t set v = v || '!'");
    drain(0);
    assert!(!is_large(&mut session));
    [1, 0].into_iter().for_each(&mut drain);
    replays.iter().for_each(|replay| replay.compare_all(db, &[]));
    assert_eq!(session.column(&format!("select count(*) from {CHANGES}")), ["0"]);
}

fn a_view_from_before_a_rewrite_is_not_trusted(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    let (mut replay, mut shedder) = (db.install("t"), db.session());
    db.sql("insert into t values (1)");
    shedder.sql("begin");
    shedder.sql(&format!(
        "create temp table kept as table {CHANGES}; truncate {CHANGES}; insert into {CHANGES} table kept"
    ));
    let drain = db.command("drain --to -").stdout(Stdio::piped()).spawn().unwrap();
    while shedder
        .column(&format!("select 1 from pg_locks where relation = '{CHANGES}'::regclass and not granted"))
        .is_empty()
    {
        std::thread::sleep(Duration::from_millis(10));
    }
    shedder.sql("commit");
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
    while db.rows("select 1 from rowtap.journal").is_empty() {
        std::thread::sleep(Duration::from_millis(10));
    }
    db.sql(&format!("create index backwards on {CHANGES} (pos desc); cluster {CHANGES} using backwards"));
    replay.apply_all(&Outcome::from(drain.wait_with_output().unwrap()).exits(0).events());
    replay.compare_all(db, &[]);
    db.remove_rowtap();
}
