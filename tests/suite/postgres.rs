//! Postgres's own types, tools and replication.

use std::time::Duration;

use serde_json::{Value, json};

use crate::database::Database;
use crate::relay::Relay;
use crate::replay::{Image, Replay};
use crate::rowtap::{Outcome, until};
use crate::server::POSTGRES;

crate::tests! {
    POSTGRES => [
        every_other_built_in_type_arrives_in_its_text_form,
        numbers_keep_every_digit,
        a_change_has_the_type_that_its_column_had,
        text_in_a_database_without_an_encoding_arrives_as_bytes,
        large_rows_after_small_ones_are_fetched_once,
        pgbench_replays_to_the_sources_rows,
        logical_replications_writes_are_captured,
        a_replica_is_refused_in_favour_of_the_primary,
        a_role_without_rights_on_rowtaps_objects_is_told_to_get_a_grant,
    ],
}

/// The last row to arrive by a typed change, by a self-describing one, and by a snapshot.
fn by_every_path(db: &mut Database, insert: &str) -> [Image; 3] {
    db.sql("alter table t add extra int");
    let mut replay = db.install("t");
    [insert.to_owned(), format!("delete from t; alter table t drop extra; {insert}"), String::new()].map(|sql| {
        if sql.is_empty() {
            db.rowtap("resend t").exits(0);
        } else {
            db.sql(&sql);
        }
        db.drain(&mut replay).pop().unwrap().after.unwrap()
    })
}

fn every_other_built_in_type_arrives_in_its_text_form(db: &mut Database) {
    let samples = [
        ("aclitem", "=r/postgres"),
        ("bit(3)", "101"),
        ("box", "(1.1,2),(0,0)"),
        ("char(3)", "a  "),
        ("\"char\"", "x"),
        ("cid", "7"),
        ("cidr", "10.1.0.0/16"),
        ("circle", "<(0,0),0.30000000000000004>"),
        ("datemultirange", "{[2024-01-01,2024-02-01)}"),
        ("daterange", "[2024-01-01,)"),
        ("inet", "10.0.0.1"),
        ("int2vector", "1 2"),
        ("int4multirange", "{[1,2),[4,5)}"),
        ("int4range", "empty"),
        ("int8multirange", "{}"),
        ("int8range", "[1,9007199254740993)"),
        ("interval", "1 mon -1 days +00:00:00.000001"),
        ("jsonpath", "$.\"a\""),
        ("line", "{1,2,3}"),
        ("lseg", "[(0,0),(1,1)]"),
        ("macaddr", "08:00:2b:01:02:03"),
        ("macaddr8", "08:00:2b:01:02:03:04:05"),
        ("name", "a name"),
        ("nummultirange", "{[1.0,2.50]}"),
        ("numrange", "(1.0,2.50]"),
        ("oidvector", "1 2"),
        ("path", "[(0,0),(1,1)]"),
        ("pg_lsn", "16/B374D848"),
        ("pg_snapshot", "10:20:10,14"),
        ("point", "(0.1,2)"),
        ("polygon", "((0,0),(1,1),(1,0))"),
        ("refcursor", "a cursor"),
        ("regclass", "public.t"),
        ("regcollation", "\"C\""),
        ("regconfig", "english"),
        ("regdictionary", "simple"),
        ("regnamespace", "public"),
        ("regoper", "||/"),
        ("regoperator", "+(integer,integer)"),
        ("regproc", "now"),
        ("regprocedure", "abs(integer)"),
        ("regrole", "postgres"),
        ("regtype", "integer"),
        ("tid", "(1,2)"),
        ("timetz", "01:02:03+04"),
        ("tsmultirange", "{[\"2024-01-01 00:00:00\",)}"),
        ("tsquery", "'a' & !'b'"),
        ("tsrange", "[\"2024-01-01 00:00:00\",)"),
        ("tstzmultirange", "{[\"2024-01-01 00:00:00+00\",)}"),
        ("tstzrange", "[\"2024-01-01 00:00:00+00\",)"),
        ("tsvector", "'a':1 'b':2"),
        ("txid_snapshot", "10:20:"),
        ("varbit", "10"),
        ("varchar", "a "),
        ("xid", "7"),
        ("xid8", "18446744073709551615"),
        ("xml", "<a>b</a>c"),
    ];
    let columns = samples.iter().enumerate().map(|(index, (name, _))| format!("c{index} {name}, a{index} {name}[]"));
    db.sql(&format!("create table t({})", columns.collect::<Vec<_>>().join(", ")));
    let values = samples.map(|(name, text)| format!("$v${text}$v$, array[$v${text}$v$::{name}]"));
    db.sql("set datestyle = 'German'; set timezone = 'Asia/Tokyo'; set extra_float_digits = -3");
    for (path, row) in by_every_path(db, &format!("insert into t values ({})", values.join(", "))).iter().enumerate() {
        for (index, (name, text)) in
            samples.iter().enumerate().filter(|(_, (name, _))| !name.ends_with("vector") || *name == "tsvector")
        {
            let found = (&row[&format!("c{index}")], &row[&format!("a{index}")]);
            assert_eq!(found, (&serde_json::json!(text), &serde_json::json!([text])), "{name} by path {path}");
        }
    }
}

fn numbers_keep_every_digit(db: &mut Database) {
    db.sql("create table t(id int primary key, n numeric); select setseed(0.5)");
    let mut replay = db.install("t");
    db.sql(
        "insert into t select g, round((random() - 0.5)::numeric * power(10::numeric, (random() * 60 - 20)::int), \
         (random() * 45 - 10)::int) from generate_series(1, 2000) g",
    );
    db.conclude(&mut replay);
}

fn pgbench_replays_to_the_sources_rows(db: &mut Database) {
    let pgbench = |arguments: &[&str]| {
        let mut command = std::process::Command::new(db.server.bin.as_ref().unwrap().join("pgbench"));
        command.args(arguments).arg(&db.url).stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null());
        command.spawn().unwrap()
    };
    assert!(pgbench(&["--initialize"]).wait().unwrap().success());
    let mut running = pgbench(&["--client=3", "--transactions=700", "--rate=400"]);
    db.session().sql("alter table pgbench_history alter mtime type text");
    db.rowtap("install --all").exits(0);
    let mut replay = Replay::default();
    until("pgbench ends", || {
        db.drain(&mut replay);
        let sum = |table, column: &str| replay.rows(table).map(|row| row[column].as_i64().unwrap()).sum::<i64>();
        let others = [("pgbench_branches", "bbalance"), ("pgbench_tellers", "tbalance"), ("pgbench_history", "delta")];
        assert_eq!(others.map(|(table, column)| sum(table, column)), [sum("pgbench_accounts", "abalance"); 3]);
        running.try_wait().unwrap().is_some()
    });
    assert!(running.wait().unwrap().success());
    db.conclude(&mut replay);
    assert_eq!(replay.rows("pgbench_history").count(), 2100);
}

fn logical_replications_writes_are_captured(db: &mut Database) {
    let mut publisher = Database::new(&db.server);
    publisher.sql("create table t(id int primary key, v int); insert into t values (1, 0), (2, 0)");
    publisher.sql("create publication shop for table t");
    // Within one server, the slot must be made apart.
    publisher.sql(&format!("select pg_create_logical_replication_slot('{}', 'pgoutput')", db.name));
    db.sql("create table t(id int primary key, v int)");
    let mut replay = db.install("t");
    let (name, url) = (db.name.clone(), &publisher.url);
    db.sql(&format!("create subscription {name} connection '{url}' publication shop with (create_slot = false)"));
    let mut follow = |statement: &str, sum: &str| {
        publisher.sql(statement);
        for _ in 0..600 {
            if db.app.column("select sum(id + v) from t") != [sum] {
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        db.drain(&mut replay).into_iter().map(|event| event.op).collect::<Vec<_>>()
    };
    assert_eq!(follow("select", "3"), ["insert", "insert"]);
    assert_eq!(follow("update t set v = 5 where id = 1; delete from t where id = 2", "6"), ["update", "delete"]);
    assert_eq!(follow("truncate t; insert into t values (9, 0)", "9"), ["truncate", "insert"]);
    db.sql(&format!("drop subscription {name}"));
    db.conclude(&mut replay);
}

fn a_change_has_the_type_that_its_column_had(db: &mut Database) {
    db.sql("create table t(id serial primary key, at timestamp(3), later int)");
    db.install("t");
    let insert = "insert into t(at) values ('1970-01-01 00:00:01.002003')";
    let (millis, micros) = (1002, 1_002_003);
    for (change, expected) in [
        ("alter table t add note text", [millis, millis]),
        ("alter table t drop later", [millis, millis]),
        ("alter table t alter at type timestamp(6)", [millis * 1000, micros]),
        ("install", [micros, micros]),
        ("alter table t alter at type timestamp(3)", [micros, millis]),
    ] {
        db.sql(insert);
        if change == "install" {
            db.rowtap(change).exits(0);
        } else {
            db.sql(change);
        }
        db.sql(insert);
        let lines = db.rowtap("drain --to - --format debezium").exits(0).stdout;
        let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let times: Value =
            events.filter(|event| event["op"] == "c").map(|event| event["after"]["at"].clone()).collect();
        assert_eq!(times, json!(expected), "{change}");
    }
}

fn text_in_a_database_without_an_encoding_arrives_as_bytes(db: &mut Database) {
    let name = format!("{}_ascii", db.name);
    db.sql(&format!("create database {name} encoding 'SQL_ASCII' locale 'C' template template0"));
    db.clean_up.push(format!("drop database {name} with (force)"));
    db.url = db.url.replace(&db.name, &name);
    db.app = db.session();
    db.sql(r"create type mood as enum (E'\351'); create table t(k text primary key, m mood, list text[], gone int)");
    // More rows than the first chunk holds, so that a key is given back to the server.
    db.sql(r"insert into t(k) select E'\351' || n from generate_series(1, 1100) n");
    db.rowtap("install t").exits(0);
    let rows = |db: &Database| -> Vec<Value> {
        let lines = db.rowtap("drain --to -").exits(0).stdout;
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["after"].take()).collect()
    };
    assert_eq!(rows(db).len(), 1100);
    for (change, key) in [("select", "a"), ("alter table t drop gone", "é")] {
        db.sql(&format!(r"{change}; insert into t values ('{key}', E'\351', array[E'caf\351'])"));
        let row = &rows(db)[0];
        assert_eq!(json!([row["k"], row["m"], row["list"]]), json!([key, {"bytes": "6Q=="}, [{"bytes": "Y2Fm6Q=="}]]));
    }
}

fn large_rows_after_small_ones_are_fetched_once(db: &mut Database) {
    const LARGE_BYTES: u64 = 48 << 20;
    db.sql("create table t(id int primary key, v text, j jsonb)");
    db.install("t");
    db.sql("insert into t select n, 'x' from generate_series(1, 5000) n");
    db.sql("insert into t select n, repeat('ab', 1 << 20) from generate_series(5001, 5012) n");
    db.sql("insert into t(id, j) select n, to_jsonb(repeat('ab', 1 << 20)) from generate_series(5013, 5024) n");
    let relay = Relay::new(&db.url, u64::MAX);
    for consumer in ["default", "snapshot"] {
        let drain = format!("drain --to - --consumer {consumer}");
        let events = Outcome::of(&mut db.command_as(&relay.url, &drain)).exits(0).stdout.lines().count();
        // The end of each read of changes is read again with the next, to put nested writes in order.
        let fetched = relay.take_count();
        assert!(
            events == 5024 && (LARGE_BYTES..LARGE_BYTES * 3 / 2).contains(&fetched),
            "{consumer}: {events} {fetched}"
        );
    }
}

/// A read-only database refuses writes with the same SQLSTATE as a replica does.
fn a_replica_is_refused_in_favour_of_the_primary(db: &mut Database) {
    db.sql("create table t(id int primary key); create table u(id int primary key); insert into t values (1)");
    let mut replay = db.install("t");
    db.drain(&mut replay);
    db.sql("insert into t values (2)");
    db.sql(&format!("alter database {} set default_transaction_read_only = on", db.name));
    for command in ["install u", "drain --to -"] {
        let outcome = db.rowtap(command).exits(1).says("read-only replica").says("the primary");
        assert_eq!(outcome.stdout, "");
    }
    db.sql(&format!("alter database {} reset default_transaction_read_only", db.name));
    assert_eq!(db.drain(&mut replay).len(), 1);
    db.conclude(&mut replay);
}

fn a_role_without_rights_on_rowtaps_objects_is_told_to_get_a_grant(db: &mut Database) {
    const REMEDY: &str = "rowtap install --grant ROLE";
    db.sql("create table t(id int primary key)");
    db.install("t");
    db.sql("insert into t values (1)");
    let (role, url) = db.user("etl");
    let drain = |db: &Database| Outcome::of(&mut db.command_as(&url, "drain --to -"));
    drain(db).exits(1).says("permission denied for schema rowtap").says(REMEDY);

    db.sql(&format!("grant usage on schema rowtap to {role}"));
    drain(db).exits(1).says("permission denied for table \"rowtap.").says(REMEDY);

    db.rowtap(&format!("install --grant {role}")).exits(0);
    assert_eq!(drain(db).exits(0).events().len(), 1);

    db.sql(&format!("insert into t values (2); revoke all on rowtap.changes_1_t from {role}"));
    drain(db).says("permission denied for table changes_1_t").says(REMEDY);
}
