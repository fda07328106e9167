//! CSV, Parquet, Debezium's envelope, compression, and `--exec`.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::crash::torment;
use crate::database::Database;
use crate::rowtap::Outcome;
use crate::server::{ALL, POSTGRES, SQLITE};

crate::tests! {
    ALL => [the_documented_sql_gives_the_current_rows_in_duckdb],
    POSTGRES => [parquet_has_real_types_in_duckdb, debeziums_envelope_and_values, parquet_survives_kills_in_duckdb],
    SQLITE => [
        csv_alters_no_value,
        compressed_files_hold_the_same,
        parquet_gathers_large_files_of_one_shape_in_duckdb,
        a_command_that_fails_keeps_the_batch,
        flags_that_do_not_go_together_are_refused,
    ],
}

/// Each row as its values with spaces between, sorted.
pub fn duckdb(db: &Database, query: &str) -> Vec<String> {
    let mut command = Command::new(crate::variable("duckdb").unwrap());
    let mut child = command.current_dir(db.path("")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(query.as_bytes()).unwrap();
    let mut rows: Vec<_> =
        Outcome::from(child.wait_with_output().unwrap()).exits(0).stdout.lines().map(str::to_owned).collect();
    rows.sort();
    rows
}

fn files(db: &Database, folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = db.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn the_documented_sql_gives_the_current_rows_in_duckdb(db: &mut Database) {
    let page = include_str!("../../docs/files.md");
    let documented = page.split("```sql").nth(1).unwrap().split("```").next().unwrap();
    db.sql("create table orders(id int primary key, note varchar(20))");
    db.sql("insert into orders values (1, 'a,\"b\"'), (2, ''), (3, null), (4, 'x'), (5, 'y')");
    db.rowtap("install orders").exits(0);
    for change in [
        "delete from orders where id = 5",
        "update orders set id = 6, note = 'z' where id = 4",
        "alter table orders add extra int",
        "update orders set extra = id",
    ] {
        db.sql(change);
        db.rowtap(if change.starts_with("alter") { "resend orders" } else { "install" }).exits(0);
        db.rowtap("install").exits(0);
        db.rowtap("drain --to parquet --format parquet --consumer parquet").exits(0);
        db.rowtap("drain --to csv --format csv --compression gzip --consumer csv").exits(0);
    }
    let files = "read_parquet('changes/public.orders/*.parquet', union_by_name = true)";
    assert!(documented.contains(files));
    for reader in [
        "read_parquet('parquet/*/*.parquet', union_by_name = true)",
        "read_csv('csv/*/*.csv.gz', union_by_name = true, allow_quoted_nulls = false)",
    ] {
        let current =
            format!("select id, note, extra from ({})", documented.replace(files, reader).trim().trim_end_matches(';'));
        assert_eq!(duckdb(db, &current), db.rows("select id, note, extra from orders"));
    }
}

const TYPES: &str = "create table t(id int primary key, o oid, r real, d numeric(20, 2), n numeric, b bytea, u uuid, day date,
    at timestamp, ms timestamp(3), tz timestamptz, clock time, list int[], yes boolean, far date, grid int[]);
  insert into t values (1, 4294967295, 0.5, -123456789012345678.91, 1e-30, '\\x41', '00112233-4455-6677-8899-aabbccddeeff',
    '1969-12-31', '2024-01-02 03:04:05.000006', '1970-01-01 00:00:01.002', '2024-01-02 03:04:05+02', '00:00:01.5', '{1,null}', true,
    'infinity', '{{1},{2}}')";

fn parquet_has_real_types_in_duckdb(db: &mut Database) {
    db.sql(TYPES);
    db.rowtap("install t").exits(0);
    db.rowtap("drain --to out --format parquet").exits(0);
    let query = "set timezone = 'UTC'; select typeof(columns(* exclude (_batch, _ts))) || ':' || columns(* exclude (_batch, _ts))::text \
                 || ';' from 'out/*/*.parquet'";
    let expected = "BIGINT:1; UBIGINT:4294967295; FLOAT:0.5; DECIMAL(20,2):-123456789012345678.91; \
        VARCHAR:0.000000000000000000000000000001; BLOB:A; UUID:00112233-4455-6677-8899-aabbccddeeff; DATE:1969-12-31; \
        TIMESTAMP:2024-01-02 03:04:05.000006; TIMESTAMP:1970-01-01 00:00:01.002; TIMESTAMP WITH TIME ZONE:2024-01-02 01:04:05+00; \
        VARCHAR:00:00:01.500000; BIGINT[]:[1, NULL]; BOOLEAN:true; VARCHAR:infinity; VARCHAR:[[1],[2]]; VARCHAR:snapshot; BIGINT:1;";
    assert_eq!(duckdb(db, query), [expected]);
    assert_eq!(duckdb(db, "select distinct compression from parquet_metadata('out/*/*.parquet')"), ["ZSTD"]);
}

fn parquet_survives_kills_in_duckdb(db: &mut Database) {
    torment(db, "lake --format parquet", 22, |_, _| {});
    let versions = "select id, arg_max(cash, version), max(version) from 'lake/public.accounts/*.parquet' group by id \
                    having count(*) = max(version) - min(version) + 1 and count(*) = count(distinct version)";
    assert_eq!(duckdb(db, versions), db.rows("select * from accounts"));
}

fn parquet_gathers_large_files_of_one_shape_in_duckdb(db: &mut Database) {
    db.sql("create table t(id integer primary key, v int, loose)");
    db.rowtap("install t").exits(0);
    db.rowtap("drain --to out --format parquet").exits(0);
    db.sql(
        "with n(i) as (select 1 union all select i + 1 from n where i < 160000) insert into t select i, i, i from n",
    );
    db.sql("update t set v = 'many', loose = x'00' where id = 1");
    assert_eq!(
        Outcome::of(db.command("drain --to lost --format parquet").env("ROWTAP_CRASH_AT", "journalled")).exit,
        None
    );
    let number = files(db, "lost").last().unwrap().to_str().unwrap().rsplit('-').next().unwrap().to_owned();
    std::fs::remove_dir_all(db.path("lost")).unwrap();
    db.rowtap("drain --to out --format parquet").exits(0);
    let summary = |path: &PathBuf| {
        duckdb(db, &format!("select count(*), max(_seq), any_value(typeof(v)), max(loose) from '{}'", path.display()))
    };
    let paths = files(db, "out/t");
    assert_eq!(
        paths.iter().flat_map(summary).collect::<Vec<_>>(),
        ["150000 150000 BIGINT 99999", r#"10001 10001 VARCHAR {"blob":"AA=="}"#]
    );
    assert!(paths[0].to_str().unwrap().contains(&number), "the batch was not repeated under its number");
}

fn debeziums_envelope_and_values(db: &mut Database) {
    db.sql(TYPES);
    db.rowtap("install t").exits(0);
    let mut lines = db.rowtap("drain --to - --format debezium").exits(0).stdout;
    db.sql("update t set r = 1; delete from t; insert into t(id) values (2); truncate t");
    lines += &db.rowtap("drain --to - --format debezium").exits(0).stdout;
    let events: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let outline =
        |event: &Value| json!([event["op"], event["before"]["id"], event["after"]["id"], event["source"]["snapshot"]]);
    let expected = json!([
        ["r", null, 1, "true"],
        ["u", 1, 1, "false"],
        ["d", 1, null, "false"],
        ["c", null, 2, "false"],
        ["t", null, null, "false"]
    ]);
    assert_eq!(events.iter().map(outline).collect::<Value>(), expected);
    let (source, row) = (&events[1]["source"], &events[0]["after"]);
    assert_eq!(json!([source["db"], source["schema"], source["table"]]), json!([db.name, "public", "t"]));
    assert!(source["txId"].is_u64() && source["ts_ms"].is_u64() && events[1]["ts_ms"].is_u64());
    let values = json!([row["d"], row["b"], row["day"], row["at"], row["ms"], row["tz"], row["clock"]]);
    assert_eq!(
        values,
        json!([
            "-123456789012345678.91",
            "QQ==",
            -1,
            1_704_164_645_000_006_i64,
            1002,
            "2024-01-02T01:04:05Z",
            1_500_000
        ])
    );
}

fn csv_alters_no_value(db: &mut Database) {
    db.sql(r#"create table t(id integer primary key, "a,b" text, c blob); create table u(_op text); insert into u values (1)"#);
    db.sql("insert into t values (1, null, x''), (2, '', x'00'), (3, '=1+\"2\"' || char(13, 10), null), (4, ' \\N', 'text')");
    db.rowtap("install --all").exits(0);
    let outcome = db.rowtap("drain --to out --format csv").exits(3).says(r#"add a column "_op""#);
    let text = std::fs::read_to_string(&files(db, "out/t")[0]).unwrap();
    let rows = regex_lite::Regex::new(r",snapshot,\d+,\d,[-\d]+T[:.\d]+Z\n").unwrap().replace_all(&text, "|");
    let expected = "id,\"a,b\",c,_op,_batch,_seq,_ts\n1,,\"\"|2,\"\",AA==|3,\"=1+\"\"2\"\"\r\n\",|4, \\N,\"{\"\"text\"\":\"\"text\"\"}\"|";
    assert_eq!(rows, expected, "{outcome:?}");
    let piped = db.rowtap("drain --to - --format csv --consumer piped --batch-size 1").exits(3).says("holds one table");
    assert_eq!(piped.stdout.matches("_batch").count(), 1);
}

fn compressed_files_hold_the_same(db: &mut Database) {
    db.sql("create table t(id integer primary key); insert into t values (1), (2)");
    db.rowtap("install t").exits(0);
    for (compression, ending) in [("gzip", "gz"), ("zstd", "zst")] {
        db.rowtap(&format!("drain --to {compression} --consumer {compression} --compression {compression}")).exits(0);
        let (path, mut text) = (&files(db, &format!("{compression}/t"))[0], String::new());
        assert!(path.to_str().unwrap().ends_with(&format!(".jsonl.{ending}")));
        let file = std::fs::File::open(path).unwrap();
        match ending {
            "gz" => flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap(),
            _ => zstd::Decoder::new(file).unwrap().read_to_string(&mut text).unwrap(),
        };
        assert_eq!(text.matches(r#""op":"snapshot""#).count(), 2);
    }
}

fn a_command_that_fails_keeps_the_batch(db: &mut Database) {
    db.sql(r#"create table "$(touch x)"(id integer primary key, v text)"#);
    db.rowtap("install --all").exits(0);
    db.rowtap("drain --exec false").exits(0);
    db.fill(r#""$(touch x)""#, 0..2000, "'`touch x`'");
    let failed = db.rowtap("drain --exec 'cat; exit 7'").exits(1).says("exit status: 7").says("stays in the source");
    db.rowtap("drain --exec 'head -1'").exits(1).says("did not read all");
    assert_eq!(db.rowtap("drain --exec 'cat; echo $ROWTAP_SOURCE >&2'").exits(0).stdout, failed.stdout);
    let flat = db.rowtap("drain --exec 'echo \"$ROWTAP_TABLE\"; wc -l' --format csv --consumer flat").exits(0);
    assert!(flat.stdout == "$(touch x)\n2001\n" && !db.path("x").exists(), "{flat:?}");
}

fn flags_that_do_not_go_together_are_refused(db: &mut Database) {
    db.sql("create table t(id int)");
    db.rowtap("install t").exits(0);
    for (arguments, exit, remedy) in [
        ("--to - --format parquet", 2, "drain to a directory"),
        ("--to out --mode history", 2, "are for a database"),
        ("--to sqlite:copy.db --format csv", 2, "not for a database"),
        ("--to sqlite:copy.db --store t=text", 2, "TABLE.COLUMN=text"),
        ("--to sqlite:copy.db --schema raw", 2, "has no schemas"),
        ("--to copy.db", 2, "write sqlite:PATH"),
        ("--to ftp://127.0.0.1/x", 2, "a scheme that rowtap does not know"),
        ("--to s3://key:test-password@bucket", 2, "s3://BUCKET/PREFIX"),
    ] {
        db.rowtap(&format!("drain {arguments}")).exits(exit).says(remedy);
    }
    db.rowtap("drain").exits(2).says("give --to");
    assert_eq!(db.status()["consumers"], json!([]));
}
