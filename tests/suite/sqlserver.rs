//! What is particular to SQL Server.

use crate::database::Database;
use crate::rowtap::{Outcome, command};
use crate::server::SQLSERVER;
use crate::session::Session;

/// The tests that need what only a real SQL Server has.
pub const BEYOND_BABELFISH: [&str; 6] = [
    "keys_that_form_a_cycle_are_kept",
    "install_refuses_triggers_whose_user_cannot_log_a_change",
    "a_restored_backup_works_and_capture_goes_on",
    "a_writer_needs_no_new_right_and_gains_none",
    "a_writer_in_another_owners_schema_needs_no_right",
    "a_drain_passes_open_transactions_under_every_isolation",
];

crate::tests! {
    SQLSERVER => [
        install_names_bare_output_and_waits_for_a_yes,
        a_connection_string_is_a_source,
        install_fires_none_of_the_applications_triggers,
        the_printed_sql_stops_at_triggers_that_cannot_run,
        install_refuses_triggers_whose_user_cannot_log_a_change,
        a_writer_in_another_owners_schema_needs_no_right,
        a_drain_passes_open_transactions_under_every_isolation,
    ],
}

fn install_names_bare_output_and_waits_for_a_yes(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    db.sql("create procedure add_one as insert into t output inserted.id values (1)");
    Outcome::of(&mut command(&db.url, "install t")).exits(1).says("HasTrigger").says("dbo.add_one").says("--yes");
    assert_eq!(db.traces(), [""; 0]);
    db.install("t");
    Outcome::of(&mut command(&db.url, "install")).exits(0);
}

fn a_connection_string_is_a_source(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    let url = url::Url::parse(&db.url).unwrap();
    let (host, port, user, password) =
        (url.host_str().unwrap(), url.port().unwrap(), url.username(), url.password().unwrap());
    let source = format!("Server={host},{port};Database={};User Id={user};Password={password}", db.name);
    Outcome::of(&mut db.command_as(&source, "install t")).exits(0).says("installed dbo.t");
}

fn install_fires_none_of_the_applications_triggers(db: &mut Database) {
    db.sql("create table t(id int primary key); create table fired(id int); insert into t values (1)");
    db.sql("create trigger own on t after insert, update, delete as insert into fired values (1)");
    let mut replay = db.install("t");
    assert_eq!((db.rows("select id from fired").len(), db.rows("select id from t").len()), (0, 1));
    db.conclude(&mut replay);
}

fn the_printed_sql_stops_at_triggers_that_cannot_run(db: &mut Database) {
    db.sql("create table t(id int primary key, v int)");
    let script = db.rowtap("install t --dry-run").exits(0).stdout;
    db.sql("alter table t drop column v");
    let mut client = db.session();
    assert!(script.split_terminator("\nGO\n").any(|batch| client.attempt(batch).is_err()));
    drop(client);
    db.sql("insert into t values (1); update t set id = 2; delete from t");
    assert_eq!(db.change_tables(), [""; 0]);
}

fn install_refuses_triggers_whose_user_cannot_log_a_change(db: &mut Database) {
    let (owner, _) = db.user("owner");
    db.sql(&format!("create schema sales authorization {owner}"));
    db.sql("create table sales.t(id int primary key); create table first(id int primary key)");
    db.install("first");
    db.sql("deny insert on schema::rowtap to rowtap");
    db.rowtap("install sales.t").exits(1).says("no table was added").says("INSERT permission");
    db.sql("insert into sales.t values (1)");
}

fn a_writer_in_another_owners_schema_needs_no_right(db: &mut Database) {
    let ((owner, _), (writer, url)) = (db.user("owner"), db.user("writer"));
    db.sql(&format!("create schema sales authorization {owner}"));
    db.sql(&format!("create table sales.t(id int primary key); grant insert, delete on sales.t to {writer}"));
    let mut replay = db.install("sales.t");
    Session::open(db.engine, &url).sql("insert into sales.t values (1); delete from sales.t");
    assert_eq!(db.drain(&mut replay).len(), 2);
    db.conclude(&mut replay);
}

fn a_drain_passes_open_transactions_under_every_isolation(db: &mut Database) {
    db.sql("create table t(id int primary key, v int)");
    let mut replay = db.install("t");
    let options = ["read_committed_snapshot off", "read_committed_snapshot on", "allow_snapshot_isolation on"];
    for (option, first) in options.into_iter().zip((0..).step_by(10_000)) {
        db.sql(&format!("alter database current set {option}"));
        let mut holder = db.session();
        db.sql(&format!("insert into t values ({first}, 0)"));
        holder.sql("begin");
        holder.sql(&format!("insert into t values ({first} + 1, 0)"));
        db.fill("t", first + 2..first + 7002, "0");
        assert_eq!(db.drain(&mut replay).len(), 7001);
        holder.sql("commit");
        assert_eq!(db.drain(&mut replay).len(), 1);
    }
    db.conclude(&mut replay);
}
