//! Every engine copied into every other.

use std::process::{Command, Stdio};

use libtest_mimic::Trial;
use serde_json::Value;

use crate::crash::torment;
use crate::database::Database;
use crate::replay::Image;
use crate::rowtap::until;
use crate::server::{Engine, Server};

type Body = fn(&mut Database, &mut Database);

pub fn trials(servers: &[Server]) -> Vec<Trial> {
    let is_paired = |server: &&Server| !server.hosted && !server.triggers_only && server.name != "postgres_oldest";
    let servers: Vec<_> = servers.iter().filter(is_paired).collect();
    let mut trials = Vec::new();
    for (from, to) in itertools::iproduct!(&servers, &servers) {
        let mut tests: Vec<(&str, Body)> = vec![
            (
                "a_copy_gets_every_change_once_whenever_it_is_killed",
                a_copy_gets_every_change_once_whenever_it_is_killed,
            ),
            ("every_type_arrives_exactly", every_type_arrives_exactly),
        ];
        if (from.engine, to.engine) == (Engine::MySql, Engine::Postgres) {
            tests.push(("sysbench_verifies_clean", sysbench_verifies_clean));
        }
        for (name, body) in tests {
            let (from, to) = ((*from).clone(), (*to).clone());
            trials.push(Trial::test(format!("{}::pairs::to_{}::{name}", from.name, to.name), move || {
                body(&mut Database::new(&from), &mut Database::new(&to));
                Ok(())
            }));
        }
    }
    trials
}

/// A change that came twice would add a second note, and one that was lost would upset the sums.
fn a_copy_gets_every_change_once_whenever_it_is_killed(db: &mut Database, copy: &mut Database) {
    let notes = torment(db, &copy.as_destination(), 22, |_, outcome| {
        assert!(
            !outcome.stderr.contains("accounts again") && !outcome.stderr.contains("restored"),
            "{}",
            outcome.stderr
        );
        if outcome.exit == Some(0) {
            let transfers = copy.rows("select id from notes where writer <> 0").len();
            assert_eq!(copy.rows("select sum(cash), sum(version) from accounts"), [format!("0 {}", 2 * transfers)]);
        }
    });
    assert_eq!(copy.rows("select id from notes").len(), notes.len() + 60);
    for query in ["select id, cash, version from accounts", "select id, writer from notes"] {
        assert_eq!(copy.rows(query), db.rows(query));
    }
}

/// Each type, with a value near its limits that every destination can hold.
fn samples(db: &Database) -> Vec<(&'static str, &'static str)> {
    let common = [("bigint", "-9223372036854775808"), ("varchar(20)", "'it''s \"a\" '"), ("varchar(5)", "''")];
    let own: &[_] = match db.engine {
        Engine::Postgres => &[
            ("boolean", "true"),
            ("smallint", "-32768"),
            ("oid", "4294967295"),
            ("real", "0.1"),
            ("double precision", "1.7976931348623157e308"),
            ("numeric(30, 10)", "-12345678901234567890.0000000001"),
            ("numeric(5, 5)", "0.00001"),
            ("numeric", "1e-50"),
            ("money", "12.34"),
            ("text", r"E'é😀\\\n'"),
            ("char(3)", "'a'"),
            ("json", r#"'{"b": 1,  "a": null}'"#),
            ("jsonb", r#"'{"a": [1.10]}'"#),
            ("uuid", "'00112233-4455-6677-8899-aabbccddeeff'"),
            ("bytea", r"'\x00ff00'"),
            ("date", "'1000-02-28'"),
            ("time", "'23:59:59.999999'"),
            ("timestamp", "'9999-12-31 23:59:59.999999'"),
            ("timestamptz", "'1969-12-31 23:59:59.000001+00'"),
            ("interval", "'1 mon 2 days'"),
            ("inet", "'10.0.0.1/8'"),
            ("int[]", "'{{1,2},{3,null}}'"),
            ("text[]", r#"'{"a,b",""}'"#),
            ("numeric[]", "'{}'"),
        ],
        Engine::MySql | Engine::MariaDb => &[
            ("tinyint", "-128"),
            ("bigint unsigned", "9223372036854775807"),
            ("bit(9)", "b'100000001'"),
            ("year", "2155"),
            ("float", "0.1"),
            ("double", "2.2250738585072014e-308"),
            ("decimal(65, 30)", "'-12345678901234567890123456789012345.000000000000000000000000000001'"),
            ("text character set utf8mb4", r"'é😀\\\n'"),
            ("enum('a', 'b')", "'b'"),
            ("set('a', 'b')", "'a,b'"),
            ("json", r#"'{"a": [1, null]}'"#),
            ("varbinary(5)", "x'00ff00'"),
            ("date", "'1000-02-28'"),
            ("time(3)", "'23:59:59.999'"),
            ("datetime(6)", "'9999-12-31 23:59:59.999999'"),
            ("timestamp(6) null", "'2038-01-19 03:14:07.000001'"),
            ("point", "point(1, 2)"),
        ],
        Engine::Sqlite => &[
            ("integer", "9223372036854775807"),
            ("real", "0.1"),
            ("text", "'é😀\\' || char(10)"),
            ("blob", "x'00ff00'"),
            ("numeric", "1.5"),
            ("datetime", "'2024-01-01 10:00'"),
            ("boolean", "1"),
            ("", "'007'"),
        ],
        Engine::SqlServer => &[
            ("bit", "1"),
            ("tinyint", "255"),
            ("real", "0.1"),
            ("float", "1.7976931348623157e308"),
            ("decimal(38, 10)", "-1234567890123456789012345678.0000000001"),
            ("money", "-922337203685477.5807"),
            ("nvarchar(max)", "N'é😀'"),
            ("uniqueidentifier", "'00112233-4455-6677-8899-aabbccddeeff'"),
            ("varbinary(5)", "0x00ff00"),
            ("date", "'1000-02-28'"),
            ("time(6)", "'23:59:59.999999'"),
            ("datetime", "'1753-01-01 00:00:00.997'"),
            ("datetime2(6)", "'9999-12-31 23:59:59.999999'"),
            ("datetimeoffset(6)", "'1969-12-31 23:59:59.000001 +00:00'"),
            ("xml", "'<a>b</a>'"),
        ],
    };
    common.iter().chain(own).copied().collect()
}

/// Alike but for what the destination's types explain: a truth as a number, a number or an array as its text, and
/// an instant with no zone.
fn alike(source: &Value, copy: &Value) -> bool {
    let text = |value: &Value| match value {
        Value::String(text) => text.trim_end_matches('Z').trim_end_matches("+00:00").to_owned(),
        Value::Bool(truth) => u8::from(*truth).to_string(),
        other => other.to_string(),
    };
    let padded = |a: &str, b: &str| {
        a.contains('.') && b.strip_prefix(a).is_some_and(|rest| rest.bytes().all(|digit| digit == b'0'))
    };
    let widened = source.as_f64().filter(|_| source.is_f64()).map(|real| f64::from(real as f32));
    text(source) == text(copy)
        || padded(&text(source), &text(copy))
        || widened.is_some_and(|real| Some(real) == copy.as_f64())
}

/// The rows of `t`, as rowtap reads them.
fn images(db: &Database) -> Vec<Image> {
    db.rowtap("install t").exits(0);
    let rows = db
        .rowtap("drain --to - --consumer reader")
        .exits(0)
        .events()
        .into_iter()
        .filter_map(|event| event.after)
        .collect();
    db.rowtap("drop-consumer reader").exits(0);
    rows
}

fn every_type_arrives_exactly(db: &mut Database, copy: &mut Database) {
    let samples = samples(db);
    let list = |item: fn(usize, &str, &str) -> String| {
        samples.iter().enumerate().map(|(index, (name, value))| item(index, name, value)).collect::<Vec<_>>().join(", ")
    };
    db.sql(&format!("create table t(id int primary key, {})", list(|index, name, _| format!("c{index} {name}"))));
    let (values, sets) = (list(|_, _, value| value.into()), list(|index, _, value| format!("c{index} = {value}")));
    db.sql(&format!("insert into t values (1, {values}); insert into t(id) values (2), (3), (4)"));
    db.rowtap("install t").exits(0);
    db.copy_to(copy, "").exits(0);
    db.sql(&format!(
        "update t set {sets} where id = 2; delete from t where id = 3; insert into t values (5, {values})"
    ));
    db.copy_to(copy, "").exits(0);
    db.rowtap(&format!("verify --to {}", copy.as_destination())).exits(0).says("4 rows alike");
    let (sent, held) = (images(db), images(copy));
    assert_eq!(sent.len(), held.len());
    for row in &sent {
        let other = held.iter().find(|other| other["id"] == row["id"]).unwrap();
        let wrong: Vec<_> = row
            .iter()
            .filter(|(name, value)| !alike(value, &other[*name]))
            .map(|(name, value)| (value, &other[name]))
            .collect();
        assert!(wrong.is_empty(), "{wrong:?}");
    }
}

fn sysbench_verifies_clean(db: &mut Database, copy: &mut Database) {
    let url = url::Url::parse(&db.url).unwrap();
    let sysbench = |step: &str| {
        let mut command = Command::new(crate::variable("sysbench").unwrap());
        command.args([
            "oltp_write_only",
            "--tables=2",
            "--table-size=2000",
            "--threads=2",
            "--time=6",
            "--rate=150",
            "--mysql-host=127.0.0.1",
        ]);
        command.args([format!("--mysql-port={}", url.port().unwrap()), format!("--mysql-user={}", url.username())]);
        command.args([format!("--mysql-password={}", url.password().unwrap()), format!("--mysql-db={}", db.name)]);
        command.arg(step).stdout(Stdio::null()).spawn().unwrap()
    };
    assert!(sysbench("prepare").wait().unwrap().success());
    let mut running = sysbench("run");
    db.rowtap("install --all").exits(0);
    let verify = format!("verify --to {}", copy.as_destination());
    until("sysbench ends", || {
        db.copy_to(copy, "").exits(0);
        db.rowtap(&verify).exits(0);
        running.try_wait().unwrap().is_some()
    });
    assert!(running.wait().unwrap().success());
    db.copy_to(copy, "").exits(0);
    db.rowtap(&verify).exits(0).says("2,000 rows alike");
    assert_eq!(copy.rows("select id, k, c, pad from sbtest1"), db.rows("select id, k, c, pad from sbtest1"));
}
