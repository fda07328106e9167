//! MySQL's cascades beside other sessions. Each race is staged with row locks, so that it always happens.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::database::Database;
use crate::server::MYSQL;
use crate::session::Session;

crate::tests! {
    MYSQL => [
        a_row_added_while_a_cascade_waits_is_deleted_with_it,
        an_update_that_waits_for_a_cascade_does_not_deadlock,
        a_cascade_holds_up_no_unrelated_row,
        a_waiting_cascade_holds_no_row_that_it_has_yet_to_reach,
        a_locking_read_of_children_keeps_others_from_the_gap_before_them,
        no_row_joins_a_cascade_that_has_been_logged,
        a_cascade_that_times_out_sends_nothing,
        a_key_changes_through_a_chain_as_it_does_without_capture,
    ],
}

const LEVELS: [&str; 2] = ["read committed", "repeatable read"];

fn session(db: &Database, level: &str) -> Session {
    let mut session = db.session();
    session.sql(&format!("set session transaction isolation level {level}"));
    session
}

/// A session that has run `statement` and has not committed.
fn holding(db: &Database, level: &str, statement: &str) -> Session {
    let mut session = session(db, level);
    session.sql(&format!("begin; {statement}"));
    session
}

/// Starts `statement`, and returns once it waits for a row lock.
fn blocked(db: &mut Database, level: &str, statement: &'static str) -> JoinHandle<Result<(), String>> {
    let mut session = session(db, level);
    let id = session.column("select connection_id()").remove(0);
    let thread = std::thread::spawn(move || session.attempt(statement).map(drop));
    let waits = format!(
        "select 1 from information_schema.innodb_trx where trx_mysql_thread_id = {id} and trx_state = 'LOCK WAIT'"
    );
    let deadline = Instant::now() + Duration::from_secs(30);
    while db.sql(&waits).is_empty() {
        assert!(Instant::now() < deadline && !thread.is_finished(), "it did not wait: {statement}");
        // The server refreshes that table only after a tenth of a second in which nobody has read it.
        std::thread::sleep(Duration::from_millis(fastrand::u64(110..400)));
    }
    thread
}

fn child(db: &mut Database, name: &str, parent: &str) {
    db.sql(&format!(
        "create table {name}(id int primary key, code int unique, up int, v int, \
         foreign key (up) references {parent} on delete cascade)"
    ));
}

fn a_row_added_while_a_cascade_waits_is_deleted_with_it(db: &mut Database) {
    db.sql("create table p(id int primary key)");
    child(db, "c", "p(id)");
    for (name, parent) in [("by_id", "c(id)"), ("by_code", "c(code)"), ("other", "c(id)"), ("other_by_code", "c(code)")]
    {
        child(db, name, parent);
    }
    let mut replay = db.install("by_id by_code");
    for level in LEVELS {
        for (first, second) in [("other", "by_id"), ("other_by_code", "by_code")] {
            db.sql("insert into p values (1); insert into c values (1, 1, 1, 0)");
            let mut inserter = holding(db, level, &format!("insert into {first} values (1, 1, 1, 0)"));
            let deleter = blocked(db, level, "delete from p");
            inserter.sql(&format!("insert into {second} values (7, 7, 1, 0); commit"));
            deleter.join().unwrap().unwrap();
            assert!(db.drain(&mut replay).iter().map(|event| &event.op).eq(["insert", "delete"]), "{level}, {second}");
        }
    }
    db.conclude(&mut replay);
}

fn an_update_that_waits_for_a_cascade_does_not_deadlock(db: &mut Database) {
    db.sql("create table p(id int primary key)");
    child(db, "t", "p(id)");
    let mut replay = db.install("t");
    for (level, update) in
        LEVELS.into_iter().cartesian_product(["update t set v = 1 where id = 1", "update t set v = 1 where code = 1"])
    {
        db.sql("insert into p values (1); insert into t values (1, 1, 1, 0), (2, 2, 1, 0)");
        let mut holder = holding(db, level, "update t set v = 1 where id = 2");
        let deleter = blocked(db, level, "delete from p");
        let updater = blocked(db, level, update);
        holder.sql("commit");
        deleter.join().unwrap().unwrap();
        updater.join().unwrap().unwrap();
        assert_eq!(db.drain(&mut replay).len(), 5);
    }
    db.conclude(&mut replay);
}

/// Both with and without capture, `early` holds up the cascade and then writes rows that the cascade reaches later.
fn a_waiting_cascade_holds_no_row_that_it_has_yet_to_reach(db: &mut Database) {
    db.sql("create table p(id int primary key, code int unique)");
    for (name, parent) in [("c", "p(id)"), ("early", "c(id)"), ("late", "c(id)"), ("then_by_code", "p(code)")] {
        child(db, name, parent);
    }
    let race = |db: &mut Database| {
        for level in LEVELS {
            db.sql("delete from p; insert into p values (1, 1); insert into c values (1, 1, 1, 0), (2, 2, 1, 0)");
            db.sql("insert into early values (1, 1, 1, 0); insert into late values (1, 1, 1, 0)");
            let mut holder = holding(db, level, "update early set v = 1 where id = 1");
            let deleter = blocked(db, level, "delete from p where id = 1");
            holder.sql("update late set v = 1 where id = 1; insert into late values (2, 2, 2, 0)");
            holder.sql("update c set v = 1 where id = 2; commit");
            deleter.join().unwrap().unwrap();
        }
    };
    race(db);
    let mut replay = db.install("early late c then_by_code");
    race(db);
    db.drain(&mut replay);

    // The trigger that orders the locks is shared, so it stays until the last table that needs it goes.
    let ordering = |db: &Database| db.traces().iter().filter(|name| name.contains("lock_order")).count();
    assert!(!db.rowtap("install --dry-run").exits(0).stdout.contains("LOCK TABLES"));
    db.rowtap("uninstall c then_by_code").exits(0);
    race(db);
    assert_eq!(ordering(db), 2);
    db.drain(&mut replay);
    db.rowtap("uninstall early late").exits(0);
    assert_eq!(ordering(db), 0);
}

/// This is why no trigger can capture a cascade without adding a lock. Under REPEATABLE READ only a locking read sees
/// the children that the cascade will delete, and that locks more than the cascade does. No trigger is installed here.
fn a_locking_read_of_children_keeps_others_from_the_gap_before_them(db: &mut Database) {
    db.sql("create table p(id int primary key); insert into p values (1), (2)");
    child(db, "t", "p(id)");
    db.sql("insert into t values (1, null, 1, 0), (2, null, 2, 0)");
    let sibling_of_another_parent = "insert into t values (3, null, 1, 0)";
    let mut reader = holding(db, "repeatable read", "select * from t force index (up) where up = 2 lock in share mode");
    let inserter = blocked(db, "repeatable read", sibling_of_another_parent);
    reader.sql("rollback");
    inserter.join().unwrap().unwrap();
    db.sql("delete from t where id = 3; set innodb_lock_wait_timeout = 1");

    let _deleter = holding(db, "repeatable read", "delete from p where id = 2");
    db.sql(sibling_of_another_parent);
}

/// Most rows have one parent, so the optimizer would rather scan the table.
fn a_cascade_holds_up_no_unrelated_row(db: &mut Database) {
    db.sql("create table p(id int primary key, v int); insert into p values (1, 0), (2, 0), (3, 0), (4, 0)");
    child(db, "t", "p(id)");
    db.fill("t", 0..300, "null, 1, 0");
    db.sql("insert into t values (300, null, 2, 0), (301, null, 3, 0), (302, null, 4, 0); analyze table t");
    let mut replay = db.install("t");
    let mut holder = holding(db, "repeatable read", "update p set v = 1 where id = 2");
    let deleter = blocked(db, "repeatable read", "delete from p where id <= 2 order by id limit 2");
    holder.sql("set innodb_lock_wait_timeout = 1; update t set v = 1 where id = 302");
    holder.sql("insert into t values (303, null, 4, 0); commit");
    deleter.join().unwrap().unwrap();
    assert_eq!(db.drain(&mut replay).len(), 303);
    db.conclude(&mut replay);
}

/// Each statement uses a table whose rows must be locked, where a trigger may not say FOR UPDATE. `z_brake` is not
/// captured and is reached last, so it holds up the cascade after the triggers have logged it.
fn no_row_joins_a_cascade_that_has_been_logged(db: &mut Database) {
    db.sql("create table p(id int primary key, code int unique)");
    child(db, "c", "p(id)");
    child(db, "by_code", "p(code)");
    child(db, "t", "c(id)");
    db.sql("alter table c add c int, add foreign key (c) references c(code) on delete cascade");
    db.sql(
        "create table z_brake(p int, c int, v int, foreign key (p) references p(code) on delete cascade, \
         foreign key (c) references c(code) on delete cascade)",
    );
    let mut replay = db.install("c by_code t");
    for (delete, brake, late) in [
        ("delete from p where id = 1", "1, null", "insert into by_code(id, up) values (9, 1)"),
        ("delete p from p join c on c.up = p.id where c.id = 1", "1, null", "insert into t(id, up) values (9, 2)"),
        ("delete from c where id = 1", "null, 1", "insert into c(id, c) values (9, 2)"),
    ] {
        db.sql(
            "delete from p; insert into p values (1, 1); insert into c values (1, 1, 1, 0, null), (2, 2, null, 0, 1)",
        );
        db.sql(&format!("insert into z_brake values ({brake}, 0)"));
        let mut holder = holding(db, "read committed", "update z_brake set v = 1");
        let deleter = blocked(db, "read committed", delete);
        let inserter = blocked(db, "read committed", late);
        holder.sql("commit");
        deleter.join().unwrap().unwrap();
        let refusal = inserter.join().unwrap().unwrap_err();
        assert!(refusal.contains("foreign key constraint fails"), "{late}: {refusal}");
    }
    db.conclude(&mut replay);
}

fn a_cascade_that_times_out_sends_nothing(db: &mut Database) {
    db.sql("create table p(id int primary key); insert into p values (1)");
    child(db, "t", "p(id)");
    db.sql("insert into t values (1, 1, 1, 0)");
    let mut replay = db.install("t");
    let mut holder = holding(db, "read committed", "select * from t for update");
    let refusal = db.app.attempt("set innodb_lock_wait_timeout = 1; delete from p").unwrap_err();
    assert!(refusal.contains("Lock wait timeout"), "{refusal}");
    holder.sql("commit");
    assert_eq!(db.drain(&mut replay), []);
    db.conclude(&mut replay);
}

/// MySQL 9.6 refuses the update, and other servers run it.
fn a_key_changes_through_a_chain_as_it_does_without_capture(db: &mut Database) {
    db.sql("create table g(id int primary key); insert into g values (1)");
    db.sql("create table p(g int, n int, primary key (g, n), foreign key (g) references g(id) on update cascade)");
    db.sql("create table t(g int, n int, primary key (g, n), foreign key (g, n) references p(g, n) on update cascade)");
    db.sql("insert into p values (1, 1), (1, 2); insert into t select * from p");
    let runs = db.app.attempt("update g set id = id + 1").is_ok();
    let mut replay = db.install("t");
    assert_eq!(db.app.attempt("update g set id = id + 1").is_ok(), runs);
    assert_eq!(db.drain(&mut replay).len(), if runs { 4 } else { 0 });
    db.conclude(&mut replay);
}
