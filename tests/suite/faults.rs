//! Bad input and faults get a clear error, and nothing is lost.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::process::Command;

use url::Url;

use crate::database::Database;
use crate::relay::Relay;
use crate::replay::Replay;
use crate::rowtap::{Outcome, load};
use crate::server::{ALL, SERVERS, SQLITE};

crate::tests! {
    ALL => [
        a_wrong_name_gets_the_near_match,
        a_full_disk_keeps_the_batch,
        a_closed_pipe_keeps_the_batch,
        a_second_drain_is_turned_away,
        commands_before_install_say_what_to_run,
    ],
    SERVERS => [a_wrong_login_is_refused_without_showing_it, a_server_that_goes_away_loses_nothing],
    SQLITE => [a_wrong_source_is_explained, wrong_usage_exits_2_and_leaves_no_trace, a_value_past_the_limit_stops_its_table_alone, a_newer_format_is_refused],
}

/// A backlog that no pipe can hold.
fn backlog(db: &mut Database) -> Replay {
    db.sql("create table t(id int primary key, v varchar(200))");
    let replay = db.install("t");
    db.fill("t", 0..3000, &format!("'{}'", "x".repeat(200)));
    replay
}

fn a_wrong_name_gets_the_near_match(db: &mut Database) {
    db.sql("create table orders(id int primary key, total int)");
    db.sql("create view recent as select * from orders");
    db.rowtap("install ordres").exits(1).says("did you mean").says("orders\"?");
    db.rowtap("install orders --exclude-column orders.totl").exits(1).says("did you mean \"total\"?");
    db.rowtap("install orders --exclude-column orders.id").exits(1).says("--key");
    db.rowtap("install orders recent").exits(1).says("is a view");
    db.rowtap("install 'x*'").exits(1).says("no table matches");
    db.rowtap("install").exits(2).says("--all");
    assert_eq!(db.traces(), [""; 0]);
    db.rowtap("install ORDERS").exits(0);
    db.rowtap("resend order").exits(1).says("did you mean");
}

fn a_full_disk_keeps_the_batch(db: &mut Database) {
    db.to = "out";
    let mut replay = backlog(db);
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let mut piped = db.command("drain --to - --consumer piped");
    Outcome::of(piped.stdout(full)).exits(1).says("No space left").says("stays in the source");
    db.rowtap("drop-consumer piped").exits(0);
    // A limit on the size of files fails a write halfway, as a full disk does.
    let mut limited = Command::new("bash");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 100; exec \"$@\"", "-", env!("CARGO_BIN_EXE_rowtap"), "drain"]);
    limited.args(["--source", &db.url, "--to"]).arg(db.path("out"));
    Outcome::of(&mut limited).exits(1).says("cannot write to").says("stays in the source");
    assert_eq!(
        db.path("out").read_dir().unwrap().map(|file| file.unwrap().file_name()).collect::<Vec<_>>(),
        [".rowtap"]
    );
    db.rowtap("drain --to out").exits(0);
    replay.apply_all(&load(&db.path("out")));
    db.conclude(&mut replay);
}

fn a_closed_pipe_keeps_the_batch(db: &mut Database) {
    let mut replay = backlog(db);
    let mut child = db.command("drain --to -").spawn().unwrap();
    let mut first = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut first).unwrap();
    Outcome::from(child.wait_with_output().unwrap()).exits(1).says("stays in the source");
    let again = db.rowtap("drain --to -").exits(0);
    assert!(again.stdout.starts_with(&first));
    replay.apply_all(&again.events());
    db.conclude(&mut replay);
}

fn a_second_drain_is_turned_away(db: &mut Database) {
    let mut replay = backlog(db);
    let mut first = db.command("drain --to -").spawn().unwrap();
    first.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    db.rowtap("drain --to -").exits(75).says("another drain is running");
    db.rowtap("uninstall --all --force").exits(75);
    db.sql("insert into t values (-1, 'not held up')");
    first.kill().unwrap();
    first.wait().unwrap();
    db.conclude(&mut replay);
}

fn commands_before_install_say_what_to_run(db: &mut Database) {
    db.sql("create table t(id int)");
    for command in ["drain --to out", "status", "peek", "resend t"] {
        db.rowtap(command).exits(1).says("rowtap install");
    }
    db.rowtap("uninstall --all").exits(0);
    assert!(!db.path("out").exists());
}

fn a_wrong_login_is_refused_without_showing_it(db: &mut Database) {
    let with = |change: &dyn Fn(&mut Url)| {
        let mut url = Url::parse(&db.url).unwrap();
        change(&mut url);
        Outcome::of(&mut db.command_as(url.as_str(), "status"))
    };
    with(&|url| url.set_password(Some("wrong-test-password")).unwrap()).exits(1).says("user and password");
    with(&|url| url.set_path("absent")).exits(1).says("absent");
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    with(&|url| url.set_port(Some(closed)).unwrap()).exits(75).says(&closed.to_string());
    db.rowtap(&format!("status {}", db.url)).exits(2);
    db.rowtap(&format!("install {}", db.url)).exits(1);
}

fn a_server_that_goes_away_loses_nothing(db: &mut Database) {
    db.to = "out";
    let mut replay = backlog(db);
    for bytes in [400_000, 100_000, 6000, 3000] {
        Outcome::of(&mut db.command_as(&Relay::new(&db.url, bytes).url, "drain --to out --batch-size 500")).exits(75);
    }
    db.rowtap("drain --to out").exits(0);
    replay.apply_all(&load(&db.path("out")));
    db.conclude(&mut replay);
}

fn a_wrong_source_is_explained(db: &mut Database) {
    std::fs::write(db.path("notes.txt"), "not a database, though long enough to have a header").unwrap();
    for (source, remedy) in [
        ("typo.db", "check the path"),
        ("sqlite:typo.db", "check the path"),
        ("notes.txt", "as a SQLite database"),
        (".", "not a file"),
    ] {
        Outcome::of(&mut db.command_as(source, "install --all")).exits(1).says(remedy);
    }
    assert!(!db.path("typo.db").exists());
}

fn wrong_usage_exits_2_and_leaves_no_trace(db: &mut Database) {
    db.sql("create table t(id int primary key, v int)");
    db.rowtap("install t").exits(0);
    for (source, remedy) in [
        ("oracle://app:test-password@127.0.0.1/shop", "postgres://"),
        ("postgres://app:test-password/x@127.0.0.1/shop", "%2F"),
        ("postgres://app:test-password@127.0.0.1:port/shop", "not valid"),
        ("app:test-password@127.0.0.1/shop", "neither a URL nor a file"),
        ("mysql://app:test-password@127.0.0.1:1", "names no database"),
        ("postgres://app@127.0.0.1:1/shop?sslmode=sometimes", "sometimes"),
    ] {
        Outcome::of(&mut db.command_as(source, "install --all")).exits(2).says(remedy);
    }
    for (command, remedy) in [
        ("drain --to - --format parquet", "Parquet needs files"),
        ("drain --to out --format parquet --compression gzip", "leave --compression out"),
        ("drain --to - --adopt", "--adopt is for"),
        ("drain --exec ' '", "the command is empty"),
        ("drain --to s3://", "s3://BUCKET/PREFIX"),
        ("drain --to s3://key:test-password@lake/shop", "s3://BUCKET/PREFIX"),
        ("drain --to s3://lake/a/../b", "prefix"),
        ("drain --to kafka:// --format csv", "Kafka"),
        ("drain --to out --kafka-config kafka.properties", "kafka://"),
        ("drain --to out --to-password-file secret", "for a database"),
        ("drain --to sqlite:copy.db --store t.v=date", "--store takes"),
        ("drain --to sqlite:copy.db --schema raw", "no schemas"),
        ("drain --to postgres://etl@127.0.0.1:1/dwh --schema ''", "--schema is empty"),
        ("drain --to mysql://etl@127.0.0.1:1", "names no database"),
        ("verify --to mysql://etl@127.0.0.1:1/dwh --schema raw", "no schemas"),
        ("verify --to sqlite:copy.db --repair --store v", "--store takes"),
        ("verify --to out", "must be a database"),
        ("install --exclude-column v", "takes TABLE.COLUMN"),
        ("install --exclude-column '*.v'", "not the pattern"),
        ("install --exclude-column t.v --include-column t.v", "choose one"),
        ("install --key t", "takes TABLE=COLUMN"),
        ("install --where t", "takes TABLE=CONDITION"),
        ("install --where 't=v >'", "where a constant belongs"),
        ("resend t --consumer 'a b'", "letters, digits"),
        ("drop-consumer 'a b'", "letters, digits"),
    ] {
        db.rowtap(command).exits(2).says(remedy);
    }
    assert_eq!(db.path("").read_dir().unwrap().count(), 1);
    assert_eq!(db.status()["consumers"], serde_json::json!([]));
}

fn a_value_past_the_limit_stops_its_table_alone(db: &mut Database) {
    db.sql("create table t(id integer primary key, huge blob); create table u(id integer primary key)");
    let mut replay = db.install("t u");
    db.sql("insert into t values (1, zeroblob((256 << 20) + 1)); insert into u values (1)");
    let outcome = db.rowtap("drain --to -").exits(3).says("256 MiB").says("--exclude-column t.huge");
    replay.apply_all(&outcome.events());
    assert_eq!(replay.rows("u").count(), 1);
    db.rowtap("install --exclude-column t.huge").exits(0);
    assert_eq!(db.drain(&mut replay)[0].op, "insert");
}

fn a_newer_format_is_refused(db: &mut Database) {
    db.sql("create table t(id int)");
    db.install("t");
    db.sql("update _rowtap_format set version = version + 1");
    for command in ["install", "drain --to -", "status", "uninstall --all"] {
        db.rowtap(command).exits(1).says("a newer rowtap");
    }
}
