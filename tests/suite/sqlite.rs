//! What is particular to SQLite.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;

use crate::database::Database;
use crate::replay::Replay;
use crate::rowtap::{Outcome, Running, load, until};
use crate::server::SQLITE;
use crate::session::Session;

crate::tests! {
    SQLITE => [
        a_connection_without_the_applications_functions_writes_as_before,
        replace_through_a_default_that_only_the_application_can_compute_is_noticed,
        double_quoted_strings_in_an_index_work_where_they_are_switched_off,
        the_systems_sqlite_replaces_through_computed_indexes,
        install_refuses_what_only_the_application_can_read,
        install_refuses_triggers_that_cannot_run,
        the_printed_sql_stops_at_triggers_that_cannot_run,
        old_triggers_are_drained_after_an_upgrade_that_adds_triggers,
        a_drain_writes_once_a_batch_and_three_times_more,
        a_drain_that_follows_writes_only_to_deliver,
        a_drain_that_follows_lets_changes_gather,
        other_users_leave_files_that_the_application_can_write,
        other_users_are_refused_where_the_application_could_not_write,
    ],
}

fn connection(session: &Session) -> &rusqlite::Connection {
    let Session::Sqlite(connection) = session else { unreachable!() };
    connection
}

/// Gives the application a function `fold`, a function `tenant` and a collation `folded` that nobody else has.
fn extend(db: &Database) {
    let (app, flags) = (connection(&db.app), FunctionFlags::SQLITE_DETERMINISTIC);
    app.create_scalar_function("fold", 1, flags, |call| Ok(call.get::<String>(0)?.to_lowercase())).unwrap();
    app.create_scalar_function("tenant", 0, flags, |_| Ok(7)).unwrap();
    app.create_collation("folded", |a, b| a.to_lowercase().cmp(&b.to_lowercase())).unwrap();
}

fn ops(db: &Database, replay: &mut Replay) -> String {
    db.drain(replay).iter().map(|event| &*event.op).collect::<Vec<_>>().join(" ")
}

fn a_connection_without_the_applications_functions_writes_as_before(db: &mut Database) {
    extend(db);
    db.sql(
        "create table t(code text collate folded not null primary key, name text, nick text, visits int);
         create unique index by_name on t(fold(name));
         create unique index by_nick on t(nick) where fold(nick) <> 'none';
         insert into t values ('a', 'a', 'a', 0), ('b', 'b', 'b', 0), ('c', 'c', 'c', 0), ('d', 'd', 'd', 0);
         create table u(id integer primary key, tenant int not null default (tenant()), name text collate folded, live);
         create unique index by_tenant on u(tenant, lower(name)) where live = 1",
    );
    let script = db.rowtap("install t u --dry-run").exits(0).stdout;
    db.pipe(script.as_bytes());
    let mut replay = Replay::default();
    db.drain(&mut replay);
    db.session().sql(
        "update t set visits = 1 where rowid = 1;
         insert into u values (1, 1, 'a', 1); update u set name = 'b'; delete from u where id = 1",
    );
    db.sql("insert into u values (1, 1, 'b', 1); replace into u values (2, 1, 'B', 1)");
    assert_eq!(ops(db, &mut replay), "update insert update delete insert delete insert");
    for set in ["code = 'B'", "name = 'C'", "nick = 'd'"] {
        db.sql(&format!("update or replace t set {set} where rowid = 1"));
    }
    db.drain(&mut replay);
    assert_eq!((replay.rows("t").count(), replay.resent.len()), (1, 0));
    db.conclude(&mut replay);
}

fn replace_through_a_default_that_only_the_application_can_compute_is_noticed(db: &mut Database) {
    extend(db);
    db.sql("create table t(id integer primary key, tenant int not null unique default (tenant()))");
    db.sql("insert into t(id) values (1)");
    let mut replay = db.install("t");
    db.sql("replace into t values (2, null)");
    db.drain(&mut replay);
    assert_eq!(replay.rows("t").count(), 1);
    db.conclude(&mut replay);
}

fn double_quoted_strings_in_an_index_work_where_they_are_switched_off(db: &mut Database) {
    db.sql(r#"create table t(id integer primary key, name text, state text not null default "live")"#);
    db.sql(r#"create unique index by_name on t("name" || "!", state) where "state" = "live""#);
    let (mut replay, mut strict) = (db.install("t"), db.session());
    connection(&strict).set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false).unwrap();
    strict
        .sql("insert into t(id, name) values (1, 'a'); replace into t values (2, 'a', null); update t set name = 'b'");
    assert_eq!(ops(db, &mut replay), "insert delete insert update");
    db.conclude(&mut replay);
}

/// The application's SQLite is seldom as new as rowtap's, and the versions differ in what a trigger sees.
fn the_systems_sqlite_replaces_through_computed_indexes(db: &mut Database) {
    db.sql(
        "create table t(id integer primary key, a text, b text, pair text as (a || b) unique, flag text);
         create unique index by_flagged on t(lower(b)) where flag = 1;
         insert into t values (1, 'a', 'x', 0), (2, 'b', 'x', 1)",
    );
    let mut replay = db.install("t");
    db.pipe(b"update or replace t set a = 'a' where id = 2; replace into t values (3, 'c', 'X', 1);");
    assert_eq!(ops(db, &mut replay), "delete update delete insert");
    db.conclude(&mut replay);
}

fn install_refuses_what_only_the_application_can_read(db: &mut Database) {
    extend(db);
    db.sql("create table t(id integer primary key, name text, folded as (fold(name))); insert into t values (1, 'a')");
    db.sql("create table u(name text collate folded primary key) without rowid");
    db.rowtap("install t").exits(1).says("--exclude-column t.folded");
    db.rowtap("install u").exits(1).says("only the application can read it");
    assert_eq!(db.traces(), [""; 0]);
    let mut replay = db.install("t --exclude-column t.folded");
    db.session().sql("delete from t where id = 1");
    assert_eq!(ops(db, &mut replay), "delete");
}

fn install_refuses_triggers_that_cannot_run(db: &mut Database) {
    db.sql("create table t(id integer primary key, n int); create table u(id integer primary key)");
    // SQLite allows a depth of 1,000. It adds up those of subqueries only when it compiles a trigger for a write.
    db.sql(&format!("create unique index deep on t(n{})", " + 1".repeat(600)));
    for command in ["install u t", "install u t --dry-run"] {
        let refusal = db.rowtap(command).exits(1).says("cannot capture table \"t\"").says("would make writes fail");
        assert_eq!(refusal.says("too large").stdout, "");
    }
    assert_eq!(db.traces(), [""; 0]);
    db.sql("insert into t values (1, 1); update t set n = 2; delete from t");
}

fn the_printed_sql_stops_at_triggers_that_cannot_run(db: &mut Database) {
    db.sql("create table t(id integer primary key autoincrement, n int); create table fired(n int)");
    db.sql("create trigger own before insert on t begin insert into fired values (1); end");
    let script = db.rowtap("install t --dry-run").exits(0).stdout;
    db.sql("alter table t rename column n to m");
    assert!(db.session().attempt(&script).unwrap_err().contains("no such column"));
    assert_eq!(db.traces(), [""; 0]);

    db.install("t");
    assert_eq!(db.rows("select n from fired union all select seq from sqlite_sequence"), [""; 0]);
    db.sql("insert into t(m) values (1)");
}

fn old_triggers_are_drained_after_an_upgrade_that_adds_triggers(db: &mut Database) {
    db.sql("create table t(id integer primary key, name text, twice as (id * 2))");
    db.sql("create unique index by_name on t(lower(name))");
    let today = std::mem::replace(&mut db.binary, crate::variable("released").unwrap().into());
    let mut replay = db.install("t");
    db.binary = today;
    for (id, command) in [(1, "status"), (3, "install")] {
        db.sql(&format!("replace into t values ({id}, 'a'); replace into t values ({id} + 1, 'A'); delete from t"));
        assert!(!db.rowtap(command).exits(0).stderr.contains("fault"));
        assert_eq!(ops(db, &mut replay), "insert delete insert delete");
    }
    db.conclude(&mut replay);
}

/// Without WAL, the file's header counts the transactions that wrote.
fn write_transactions(db: &Database) -> u32 {
    u32::from_be_bytes(fs::read(&db.url).unwrap()[24..28].try_into().unwrap())
}

fn a_drain_writes_once_a_batch_and_three_times_more(db: &mut Database) {
    db.sql("create table t(id integer primary key, v int)");
    db.rowtap("install t").exits(0).says("BEGIN IMMEDIATE");
    let mut replay = Replay::default();
    db.drain(&mut replay);
    // It takes the consumer over, journals each batch, purges the last, and logs its run.
    for (rows, writes) in [(0..0, 2), (0..10, 1 + 3), (10..60, 5 + 3)] {
        db.fill("t", rows, "0");
        let before = write_transactions(db);
        replay.apply_all(&db.rowtap("drain --to - --batch-size 10").exits(0).events());
        assert_eq!(write_transactions(db) - before, writes);
    }
    db.conclude(&mut replay);
}

fn a_drain_that_follows_writes_only_to_deliver(db: &mut Database) {
    db.sql("create table t(id integer primary key); create table uncaptured(id int)");
    db.rowtap("install t").exits(0);
    let running = Running::start(db.command("drain --to out --follow --interval 1ms"));
    until("the first pass is logged", || !db.rows("select number from _rowtap_runs").is_empty());
    let before = write_transactions(db);
    for _ in 0..10 {
        db.sql("insert into uncaptured values (1)");
        std::thread::sleep(std::time::Duration::from_millis(30));
    }
    db.sql("insert into t values (1)");
    until("the change is purged", || db.rows(&format!("select seq from {}", db.change_tables()[0])).is_empty());
    assert_eq!((write_transactions(db) - before, load(&db.path("out")).len()), (11 + 2, 1));
    running.terminate().exits(0);
}

fn a_drain_that_follows_lets_changes_gather(db: &mut Database) {
    db.sql("create table t(id integer primary key)");
    db.install("t");
    let (before, mut inserts) = (write_transactions(db), 0);
    let mut drain = db.command("drain --to - --follow --max-time 1s").spawn().unwrap();
    until("the drain ends", || {
        db.sql("insert into t values (null)");
        inserts += 1;
        drain.try_wait().unwrap().is_some()
    });
    // It has time for one pass, and logs that and its end.
    assert!(write_transactions(db) - before - inserts <= 1 + 2 + 2);
}

/// A user whose own group has its number.
#[derive(Clone, Copy)]
struct User {
    id: u32,
    other_group: Option<u32>,
}

const APP: u32 = 61001;
const ETL: u32 = 61002;
const SHARED: u32 = 61003;

impl User {
    fn new(id: u32, other_group: Option<u32>) -> Self {
        Self { id, other_group }
    }

    /// Runs a line of shell in the database's folder, where `./rowtap` is the binary.
    fn command(self, db: &Database, line: &str) -> Command {
        let groups = self.other_group.map_or("--clear-groups".into(), |group| format!("--groups={group}"));
        let mut command = Command::new("setpriv");
        command.args([format!("--reuid={}", self.id), format!("--regid={}", self.id), groups]);
        command.args(["sh", "-c", &format!("umask 077; exec {line}")]);
        command.current_dir(db.path("")).env("ROWTAP_SOURCE", &db.url);
        command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped());
        command
    }

    #[track_caller]
    fn run(self, db: &Database, line: &str) -> Outcome {
        Outcome::of(&mut self.command(db, line))
    }

    #[track_caller]
    fn write(self, db: &Database) {
        let sqlite = db.server.bin.as_ref().unwrap().join("sqlite3");
        self.run(db, &format!("{} app.db 'insert into t values (null)'", sqlite.display())).exits(0);
    }
}

/// Installs, leaves no connection open, and opens the folder to everyone.
fn share(db: &mut Database) {
    db.sql("create table t(id integer primary key)");
    db.install("t");
    db.app = Session::open(db.engine, ":memory:");
    fs::set_permissions(db.path(""), Permissions::from_mode(0o777)).unwrap();
    if fs::hard_link(&db.binary, db.path("rowtap")).is_err() {
        Outcome::of(Command::new("cp").arg(&db.binary).arg(db.path("rowtap"))).exits(0);
    }
}

fn give(db: &Database, (owner, group): (u32, u32), mode: u32) {
    chown(&db.url, Some(owner), Some(group)).unwrap();
    fs::set_permissions(&db.url, Permissions::from_mode(mode)).unwrap();
}

fn files(db: &Database) -> Vec<PathBuf> {
    itertools::sorted(db.path("").read_dir().unwrap().map(|entry| entry.unwrap().path())).collect()
}

fn other_users_leave_files_that_the_application_can_write(db: &mut Database) {
    share(db);
    let (alone, stranger) = (files(db), User::new(ETL + 10, Some(ETL)));
    for (ownership, app, etl) in [
        ((APP, SHARED), User::new(APP, Some(SHARED)), User::new(ETL, Some(SHARED))),
        ((0, SHARED), User::new(APP, Some(SHARED)), User::new(ETL, Some(SHARED))),
        ((APP, SHARED), User::new(APP, None), User::new(ETL, Some(SHARED))),
        ((ETL, APP), User::new(APP, None), User::new(ETL, None)),
        ((APP, APP), User::new(APP, None), User::new(0, None)),
    ] {
        give(db, ownership, 0o660);
        db.session().sql("pragma journal_mode = wal");
        app.write(db);
        assert_eq!(etl.run(db, "env ROWTAP_CRASH_AT=journalled ./rowtap drain --to -").exit, None);
        assert_eq!(files(db).len(), alone.len() + 3, "-wal, -shm and the lock are left");
        stranger.run(db, "test -r app.db-wal").exits(1);
        app.write(db);
        app.run(db, "./rowtap drain --to -").exits(0);

        // A reader keeps the drain from committing, so its journal stays for a while.
        let mut reader = db.session();
        reader.sql("pragma journal_mode = delete; begin; select * from t");
        let running = Running::start(etl.command(db, "./rowtap drain --to -"));
        until("the application can write the journal", || app.run(db, "test -w app.db-journal").exit == Some(0));
        drop(reader);
        running.terminate();
        assert_eq!(files(db), alone);
    }
}

fn other_users_are_refused_where_the_application_could_not_write(db: &mut Database) {
    share(db);
    db.session().sql("pragma journal_mode = wal");
    let (alone, app, etl) = (files(db), User::new(APP, Some(SHARED)), User::new(ETL, Some(SHARED)));
    for (file, folder, cause) in [(0o644, 0o777, "may only read"), (0o664, 0o1777, "sticky bit")] {
        give(db, (APP, SHARED), file);
        fs::set_permissions(db.path(""), Permissions::from_mode(folder)).unwrap();
        etl.run(db, "./rowtap status").exits(1).says(cause).says("run rowtap as the database's owner");
        assert_eq!(files(db), alone);
        app.write(db);
    }
}
