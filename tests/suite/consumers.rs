//! Several readers of one source.

use crate::database::Database;
use crate::replay::{Event, Replay};
use crate::rowtap::Outcome;
use crate::server::{ALL, Engine, SQLITE};

crate::tests! {
    ALL => [
        each_gets_every_change_in_any_interleaving,
        a_change_stays_until_all_have_it_or_are_dropped,
        two_drain_at_once_beside_a_writer,
        each_has_its_own_tables_and_resends,
    ],
    SQLITE => [
        a_stray_drain_takes_nothing,
        an_unknown_consumer_is_refused_with_a_list_of_the_known_ones,
        one_that_holds_the_backlog_is_named,
    ],
}

#[track_caller]
fn drain(db: &Database, arguments: &str) -> Vec<Event> {
    db.rowtap(&format!("drain --to - --consumer {arguments}")).exits(0).events()
}

fn stored(db: &Database) -> usize {
    db.change_tables().iter().map(|table| db.session().sql(&format!("select op from {table}")).len()).sum()
}

fn each_gets_every_change_in_any_interleaving(db: &mut Database) {
    db.sql("create table t(id int primary key, v int)");
    db.rowtap("install t").exits(0);
    let (mut rng, mut replays) = (fastrand::Rng::with_seed(11), ["a", "b", "c"].map(|name| (name, Replay::default())));
    let (mut holder, mut holding) = (db.session(), false);
    for step in 0..70 {
        if step % 3 == 0 {
            db.flip_switches();
        }
        match rng.u8(..6) {
            // Its rows lie among others' and commit later. A snapshot without isolation would wait for them.
            0 if db.engine != Engine::Sqlite && step > 20 => {
                holding = !holding;
                holder.sql(if holding { "begin" } else { "commit" });
                holder.sql(&format!("insert into t values (-{step}, 0)"));
            }
            0..3 => {
                db.fill("t", step * 10..step * 10 + 3, "0");
                db.sql(&format!("update t set v = {step} where id = {}", step * 10));
            }
            _ => {
                let (name, replay) = &mut replays[if step > 20 { rng.usize(..3) } else { step as usize % 3 }];
                replay.apply_all(&drain(db, &format!("{name} --batch-size {}", rng.usize(1..9))));
            }
        }
    }
    holder.attempt("commit").ok();
    for (name, replay) in &mut replays {
        replay.apply_all(&drain(db, name));
        replay.compare_all(db, &[]);
        assert!(replay.resent.is_empty());
    }
    assert_eq!(stored(db), 0);
}

fn a_change_stays_until_all_have_it_or_are_dropped(db: &mut Database) {
    db.sql("create table t(id int primary key); insert into t values (1)");
    db.rowtap("install t --no-snapshot").exits(0);
    db.sql("insert into t values (2)");
    let ops = |events: Vec<Event>| events.into_iter().map(|event| event.op).collect::<Vec<_>>();
    assert_eq!(
        ops(db.rowtap("drain --to - --consumer first").exits(0).says(r#"the new consumer "first""#).events()),
        ["insert"]
    );
    assert_eq!(ops(drain(db, "later")), ["snapshot", "snapshot"]);
    db.sql("insert into t values (3), (4)");
    assert_eq!((drain(db, "first").len(), drain(db, "First").len(), stored(db)), (2, 0, 2));
    db.sql("insert into t values (5)");
    let lags: Vec<_> = db.status()["consumers"].as_array().unwrap().iter().map(|own| own["pending"].clone()).collect();
    assert_eq!(lags, [1, 3]);
    db.rowtap("drop-consumer later").exits(0);
    assert_eq!((stored(db), drain(db, "first").len(), stored(db)), (1, 1, 0));
    assert_eq!(drain(db, "later").len(), 5);
}

fn an_unknown_consumer_is_refused_with_a_list_of_the_known_ones(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    db.rowtap("install t").exits(0);
    db.rowtap("drop-consumer latr").exits(1).says("no drain has run yet");
    drain(db, "first");
    drain(db, "later");
    for command in ["drop-consumer latr", "drop-consumer latr --table t", "resend t --consumer latr"] {
        db.rowtap(command).exits(1).says(r#"no consumer named "latr"; the consumers are "first", "later""#);
    }
}

fn two_drain_at_once_beside_a_writer(db: &mut Database) {
    db.sql("create table t(id int primary key, v int); insert into t values (1, 0)");
    db.rowtap("install t").exits(0);
    let (mut writer, db) = (db.session(), &*db);
    let replays = std::thread::scope(|scope| {
        let reader = |name| {
            let mut command = db.command(&format!("drain --to - --consumer {name} --batch-size 7"));
            scope.spawn(move || {
                let mut replay = Replay::default();
                (0..6).for_each(|_| replay.apply_all(&Outcome::of(&mut command).exits(0).events()));
                (name, replay)
            })
        };
        let readers = ["a", "b"].map(reader);
        for _ in (0..300).take_while(|_| readers.iter().any(|reader| !reader.is_finished())) {
            writer.sql("update t set v = v + 1");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        readers.map(|reader| reader.join().unwrap())
    });
    for (name, mut replay) in replays {
        replay.apply_all(&drain(db, name));
        replay.compare_all(db, &[]);
    }
    assert_eq!(stored(db), 0);
}

fn each_has_its_own_tables_and_resends(db: &mut Database) {
    db.sql("create table t(id int primary key); create table u(id int primary key)");
    db.rowtap("install t u").exits(0);
    db.rowtap("drain --to - --consumer part --table v").exits(1).says("no captured table named \"v\"");
    assert_eq!((drain(db, "all").len(), drain(db, "part --table t").len()), (0, 0));
    db.sql("insert into t values (1); insert into u values (1)");
    assert_eq!((drain(db, "all").len(), stored(db), drain(db, "part").len(), stored(db)), (2, 1, 1, 0));
    db.rowtap("resend u --consumer part").exits(1).says("does not subscribe to");
    db.rowtap("resend t --consumer part").exits(0);
    assert_eq!((drain(db, "all").len(), drain(db, "part").len()), (0, 2));

    db.sql("insert into u values (2)");
    db.rowtap("drain --to - --consumer all --table t").exits(0).says("--table leaves out");
    assert_eq!(drain(db, "all").len(), 1);
    db.rowtap("drop-consumer all --table t").exits(0);
    db.sql("insert into t values (2)");
    assert_eq!((drain(db, "all").len(), drain(db, "part").len(), stored(db)), (0, 1, 0));
}

fn a_stray_drain_takes_nothing(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    db.rowtap("install t").exits(0);
    db.rowtap("drain --to sqlite:absent/copy.db").exits(1);
    assert_eq!(db.status()["consumers"], serde_json::json!([]));
    db.rowtap("drain --to sqlite:copy.db").exits(0);
    db.sql("insert into t values (1)");
    for stray in ["--to -", "--to out", "--exec cat", "--to sqlite:other.db"] {
        db.rowtap(&format!("drain {stray}")).exits(1).says("copy.db, and each consumer has one destination");
    }
    assert!(stored(db) == 1 && !db.path("other.db").exists() && !db.path("out").exists());
    db.rowtap("drain --to - --consumer ../x").exits(2).says("letters, digits");
    std::fs::rename(db.path("copy.db"), db.path("moved.db")).unwrap();
    db.rowtap("drain --to sqlite:moved.db").exits(0).says("delivered 1 event");
}

fn one_that_holds_the_backlog_is_named(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    db.rowtap("install t").exits(0);
    drain(db, "forgotten");
    db.sql("insert into t values (1)");
    assert!(!db.rowtap("drain --to -").exits(0).stderr.contains("forgotten"));
    db.sql("update _rowtap_changes_1_t set ts = ts - 2");
    for command in ["drain --to -", "status"] {
        db.rowtap(command).exits(0).says("the consumer forgotten has held the backlog").says("drop-consumer forgotten");
    }
}
