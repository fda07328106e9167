//! What `install` and `uninstall` do, and print.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::crash::StopOnDrop;
use crate::database::Database;
use crate::replay::Replay;
use crate::rowtap::{Outcome, rounds};
use crate::server::{ALL, Engine, MYSQL, POSTGRES, SQLITE};

crate::tests! {
    [SQLITE, POSTGRES, MYSQL].concat() => [the_printed_sql_is_pinned],
    ALL => [
        the_printed_sql_installs_updates_and_uninstalls,
        all_and_patterns_list_what_they_skip,
        a_killed_install_or_uninstall_leaves_tables_writable,
        no_write_falls_between_old_and_new_triggers,
        force_discards_a_backlog,
    ],
}

fn shop(db: &mut Database) {
    db.sql("create table customers(id int primary key, email varchar(50) not null unique, card varchar(20))");
    db.sql(
        "create table orders(id int primary key, customer int, note varchar(50), \
         foreign key (customer) references customers(id) on delete cascade)",
    );
}

/// SQL Server's is pinned beside its dialect, where no server is needed.
fn the_printed_sql_is_pinned(db: &mut Database) {
    shop(db);
    let install = db.rowtap("install --all --exclude-column customers.card --dry-run").exits(0).stdout;
    assert_eq!(db.traces(), [""; 0]);
    db.rowtap("install --all").exits(0);
    let uninstall = db.rowtap("uninstall --all --dry-run").exits(0).stdout;
    let name = format!("{:?}", db.engine).to_lowercase();
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::allow_duplicates! {
            insta::assert_snapshot!(name, format!("{install}\n{uninstall}"));
        }
    });
}

fn the_printed_sql_installs_updates_and_uninstalls(db: &mut Database) {
    shop(db);
    db.sql(r#"create table "it's ""odd"" $$ \;"("a`b;--" int primary key, "é:x" int)"#);
    let mut replay = Replay::default();
    for (step, migration) in [(1, "insert into customers values (0, '', '')"), (2, "alter table orders add extra int")]
    {
        db.sql(migration);
        let script = db.rowtap("install --all --dry-run").exits(0).stdout;
        db.pipe(script.as_bytes());
        db.asked.lock().unwrap().capture("*");
        assert!(!db.rowtap("install --all --dry-run").exits(0).stdout.contains("CREATE"), "something is missing");
        db.drain(&mut replay);
        db.sql(&format!("insert into orders(id, customer) values ({step}, 0)"));
        db.sql(&format!(r#"insert into "it's ""odd"" $$ \;" values ({step}, 0)"#));
        assert_eq!(db.drain(&mut replay).len(), 2);
    }
    replay.compare_all(db, &[]);
    let script = db.rowtap("uninstall --all --dry-run").exits(0).stdout;
    db.pipe(script.as_bytes());
    assert_eq!(db.traces(), [""; 0]);
}

fn all_and_patterns_list_what_they_skip(db: &mut Database) {
    shop(db);
    db.sql("create view order_counts as select count(*) as n from orders");
    let captured = |db: &Database| db.status()["tables"].as_array().unwrap().len();
    db.rowtap("install 'ord*'").exits(0).says("order_counts: it is a view");
    assert_eq!(captured(db), 1);
    db.rowtap("install --all").exits(0).says("order_counts: it is a view").says("unchanged");
    assert_eq!(captured(db), 2);
    db.rowtap("uninstall 'cust*'").exits(0);
    assert_eq!(captured(db), 1);
    db.remove_rowtap();
}

fn a_killed_install_or_uninstall_leaves_tables_writable(db: &mut Database) {
    shop(db);
    let step = if matches!(db.engine, Engine::MySql | Engine::MariaDb) { "ddl-statement" } else { "ddl-step" };
    let mut id = 0;
    let mut write = |db: &mut Database| {
        id += 1;
        db.sql(&format!("insert into customers values ({id}, '{id}', null)"));
        db.sql(&format!("insert into orders(id, customer) values ({id}, {id}); update orders set note = '{id}'"));
        db.sql(&format!("delete from customers where id = {id} - 1"));
    };
    for command in ["install --all", "install --exclude-column orders.note", "uninstall --all --force"] {
        for times in rounds(1) {
            let mut replay = if command == "install --all" { Replay::default() } else { db.install("--all") };
            write(db);
            let outcome = Outcome::of(db.command(command).env("ROWTAP_CRASH_AT", format!("{step}:{times}")));
            write(db);
            db.rowtap(command).exits(0);
            if command.starts_with("install") {
                write(db);
                replay.lenient = true;
                db.conclude(&mut replay);
            }
            assert_eq!(db.traces(), [""; 0]);
            if outcome.exit.is_some() {
                assert!(times > 1 && outcome.exit == Some(0), "{outcome:?}");
                break;
            }
        }
    }
}

fn no_write_falls_between_old_and_new_triggers(db: &mut Database) {
    db.sql("create table t(id int primary key, v int); insert into t values (1, 0)");
    let (mut replay, stop, mut session) = (db.install("t"), &AtomicBool::new(false), db.session());
    let writes = std::thread::scope(|scope| {
        let writer = scope.spawn(move || {
            let write = |_| {
                session.sql("update t set v = v + 1");
                std::thread::sleep(std::time::Duration::from_millis(1));
            };
            rounds(0).take_while(|_| !stop.load(Ordering::Relaxed)).map(write).count()
        });
        let stopper = StopOnDrop(stop);
        for column in 0..5 {
            db.sql(&format!("alter table t add c{column} int"));
            db.rowtap("install").exits(0).says("updated");
        }
        drop(stopper);
        writer.join().unwrap()
    });
    assert_eq!(db.drain(&mut replay).len(), writes);
    db.conclude(&mut replay);
}

fn force_discards_a_backlog(db: &mut Database) {
    shop(db);
    db.install("--all");
    db.sql("insert into customers values (1, '', '')");
    db.rowtap("uninstall --all").exits(1).says("--force");
    db.rowtap("uninstall --all --force").exits(0).says("discarding 1 pending change");
    assert_eq!(db.traces(), [""; 0]);
}
