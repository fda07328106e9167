//! A source goes back in time under a directory.

use std::collections::BTreeSet;

use crate::database::Database;
use crate::replay::Replay;
use crate::rowtap::{Outcome, Running, load, until};
use crate::server::{Engine, MYSQL, POSTGRES, SQLITE};
use crate::session::Session;

crate::tests! {
    [SQLITE, POSTGRES, MYSQL].concat() => [a_directory_whose_files_were_moved_away_gets_the_tables_again],
    SQLITE => [
        daily_directories_notice_a_restore_and_nothing_else,
        a_kill_at_any_step_forgets_no_restore,
        a_kill_at_any_step_invents_no_restore,
        a_lost_purge_does_not_repeat_a_batch_unnoticed,
        a_drain_that_follows_notices_a_restore_in_place,
        batch_numbers_rise_though_the_clock_fell_back,
    ],
}

/// A database as it was, down to its transaction ids on Postgres.
pub struct Backup(Vec<u8>, Option<Database>);

impl Backup {
    pub fn of(db: &mut Database) -> Self {
        match db.engine {
            Engine::Sqlite => Self(std::fs::read(&db.url).unwrap(), None),
            Engine::Postgres => Self(Vec::new(), Some(clone(db))),
            _ => Self(db.client("mysqldump").unwrap().output().unwrap().stdout, None),
        }
    }

    pub fn restore(&mut self, db: &mut Database) {
        match &mut self.1 {
            Some(template) => copy_database(template, db),
            None if db.engine == Engine::Sqlite => std::fs::write(&db.url, &self.0).unwrap(),
            None => db.pipe(&self.0),
        }
        db.app = db.session();
    }
}

/// Another database with the same contents, which a drain can read with no further `install`.
pub fn clone(db: &mut Database) -> Database {
    if db.engine != Engine::Postgres {
        return crate::backups::restore_elsewhere(db);
    }
    let mut clone = Database::new(&db.server);
    copy_database(db, &mut clone);
    clone
}

fn copy_database(from: &mut Database, to: &mut Database) {
    // Postgres copies no database that has a session.
    from.app = Session::open(from.engine, from.server.url.as_ref().unwrap().as_str());
    from.sql(&format!("drop database {} with (force)", to.name));
    from.sql(&format!("create database {} template {}", to.name, from.name));
    (from.app, to.app) = (from.session(), to.session());
}

fn install(db: &mut Database) -> Replay {
    db.sql("create table t(id int primary key, v int); insert into t values (1, 0)");
    db.rowtap("install t").exits(0);
    Replay::default()
}

/// Drains, loads and removes the files, and compares. Returns whether the table was sent again.
#[track_caller]
fn drain(db: &Database, directory: &str, replay: &mut Replay) -> bool {
    db.rowtap(&format!("drain --to {directory}")).exits(0);
    let events = load(&db.path(directory));
    let resent = events.iter().any(|event| event.op == "truncate");
    // The changes since a restore do not follow from the rows that it lost.
    replay.lenient = resent;
    replay.apply_all(&events);
    replay.compare_all(db, &[]);
    resent
}

fn a_directory_whose_files_were_moved_away_gets_the_tables_again(db: &mut Database) {
    let mut replay = install(db);
    let before_the_consumer = Backup::of(db);
    assert!(!drain(db, "out", &mut replay));
    db.sql("insert into t values (2, 0)");
    for mut backup in [Backup::of(db), before_the_consumer] {
        db.sql("insert into t values (3, 0); update t set v = v + 1");
        assert!(!drain(db, "out", &mut replay));
        std::fs::remove_dir(db.path("out/_manifests")).unwrap();
        backup.restore(db);
        db.sql("insert into t values (4, 0)");
        assert!(drain(db, "out", &mut replay));
    }
    assert!(!drain(db, "out", &mut replay));
}

fn daily_directories_notice_a_restore_and_nothing_else(db: &mut Database) {
    let mut replay = install(db);
    assert!(!drain(db, "monday", &mut replay));
    let mut backup = Backup::of(db);
    assert!(!drain(db, "tuesday", &mut replay));
    backup.restore(db);
    assert!(!drain(db, "wednesday", &mut replay), "nothing had been delivered since the backup");
    for day in ["thursday", "monday", "friday"] {
        db.sql("update t set v = v + 1");
        assert!(!drain(db, day, &mut replay), "{day}");
    }
    backup.restore(db);
    assert!(drain(db, "saturday", &mut replay));
    db.rowtap("status").exits(0).says("the destination was ahead of the source");
    std::fs::remove_dir_all(db.path("saturday")).unwrap();
    db.sql("update t set v = 9");
    assert!(!drain(db, "sunday", &mut replay));
}

const STEPS: [&str; 8] =
    ["enrolled", "marked", "linked", "staged", "journalled", "published-marker", "published-file", "committed"];

/// Returns whether it got as far as `step`.
fn kill(db: &Database, directory: &str, step: &str) -> bool {
    Outcome::of(db.command(&format!("drain --to {directory}")).env("ROWTAP_CRASH_AT", step)).exit.is_none()
}

fn a_kill_at_any_step_forgets_no_restore(db: &mut Database) {
    let mut replay = install(db);
    let (mut before_the_consumer, mut reached) = (Backup::of(db), BTreeSet::new());
    drain(db, "day0", &mut replay);
    for (day, step) in STEPS.into_iter().chain(["resend-recorded"]).enumerate() {
        let (yesterday, today) = (format!("day{day}"), format!("day{}", day + 1));
        let mut recent = Backup::of(db);
        for (backup, directory) in [(&mut recent, &today), (&mut before_the_consumer, &today)] {
            db.sql("insert into t select max(id) + 1, 0 from t");
            drain(db, if db.path(&today).exists() { &today } else { &yesterday }, &mut replay);
            backup.restore(db);
            reached.extend(kill(db, directory, step).then_some(step));
            assert!(drain(db, directory, &mut replay), "{step}");
        }
    }
    assert_eq!(reached.len(), STEPS.len() + 1, "{reached:?}");

    // The source is restored before a killed drain's batch has been settled.
    for step in ["published-marker", "committed"] {
        let mut backup = Backup::of(db);
        db.sql("insert into t select max(id) + 1, 0 from t");
        assert!(kill(db, "day9", step));
        backup.restore(db);
        assert!(drain(db, "day9", &mut replay), "{step}");
    }
}

fn a_kill_at_any_step_invents_no_restore(db: &mut Database) {
    let mut replay = install(db);
    drain(db, "first", &mut replay);
    for step in STEPS.into_iter().chain(["purged"]) {
        db.sql("update t set v = v + 1");
        assert!(kill(db, step, step));
        db.rowtap(&format!("drain --to after-{step}")).exits(0);
        let events = [step.to_owned(), format!("after-{step}")].map(|directory| load(&db.path(&directory))).concat();
        assert_eq!(events.iter().map(|event| &event.op).collect::<Vec<_>>(), ["update"], "{step}");
        replay.apply_all(&events);
    }
}

/// A server that does not flush each commit can lose the purge of a batch, and keep its entry in the journal.
fn a_lost_purge_does_not_repeat_a_batch_unnoticed(db: &mut Database) {
    let mut replay = install(db);
    drain(db, "out", &mut replay);
    db.sql("insert into t values (2, 0)");
    assert!(kill(db, "out", "journalled"));
    let mut backup = Backup::of(db);
    assert!(!drain(db, "out", &mut replay));
    backup.restore(db);
    assert!(drain(db, "out", &mut replay));
}

fn batch_numbers_rise_though_the_clock_fell_back(db: &mut Database) {
    let mut replay = install(db);
    drain(db, "out", &mut replay);
    let mut backup = Backup::of(db);
    db.sql("update _rowtap_consumers set last_batch = last_batch + 86400000; insert into t values (2, 0)");
    drain(db, "out", &mut replay);
    backup.restore(db);
    assert!(drain(db, "out", &mut replay));
}

/// The drain keeps its connections, and the backup has its own mark.
fn a_drain_that_follows_notices_a_restore_in_place(db: &mut Database) {
    let mut replay = install(db);
    replay.lenient = true;
    let follower = Running::start(db.command("drain --to out --follow --interval 0s"));
    let mut await_ids = |db: &mut Database, ids: &[i64]| {
        until("the directory has the source's rows", || {
            replay.apply_all(&load(&db.path("out")));
            let held = itertools::sorted(replay.rows("t").map(|row| row["id"].as_i64().unwrap()));
            held.eq(ids.iter().copied()) && db.rows("select 1 from _rowtap_journal").is_empty()
        });
    };
    await_ids(db, &[1]);
    db.sql(&format!("vacuum into '{}'", db.path("backup.db").display()));
    db.sql("insert into t values (2, 0)");
    await_ids(db, &[1, 2]);
    db.sql(&format!("attach '{}' as backup", db.path("backup.db").display()));
    let tables = ["t", "_rowtap_changes_1_t", "_rowtap_consumers", "_rowtap_positions", "_rowtap_runs"];
    let restore =
        tables.map(|table| format!("delete from main.{table}; insert into main.{table} select * from backup.{table};"));
    db.sql(&format!("begin immediate; {} insert into t values (3, 0); commit", restore.concat()));
    await_ids(db, &[1, 3]);
    follower.terminate().exits(0).says("restored during the drain");
}
