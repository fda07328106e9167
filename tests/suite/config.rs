//! `rowtap.toml`, and row filters.

use crate::database::Database;
use crate::replay::Replay;
use crate::rowtap::{Outcome, load};
use crate::server::{ALL, SQLITE};

crate::tests! {
    ALL => [a_row_that_leaves_its_filter_is_deleted, no_command_delivers_what_the_file_excludes],
    SQLITE => [a_pipeline_lives_in_a_file, a_wrong_file_names_its_line, a_mistyped_destination_makes_nothing, an_unknown_scheme_lists_every_kind_of_destination, a_tilde_is_the_home_folder, endless_input_is_refused, a_filter_that_cannot_work_is_refused],
}

const FILE: &str = r#"
source = "../app.db"

[tables.orders]
exclude = ["card"]
where = "total > 10"

[tables.log]
key = ["code"]

[consumers.lake]
to = "lake"
tables = ["orders"]

[consumers.dwh]
to = "sqlite:dwh.db"
mode = "history"
"#;

fn with_file(db: &Database, text: &str, arguments: &str) -> Outcome {
    std::fs::create_dir_all(db.path("conf")).and_then(|()| std::fs::write(db.path("conf/rowtap.toml"), text)).unwrap();
    Outcome::of(db.command(arguments).env_remove("ROWTAP_SOURCE").env("ROWTAP_CONFIG", "conf/rowtap.toml"))
}

fn a_pipeline_lives_in_a_file(db: &mut Database) {
    db.sql("create table orders(id int primary key, total int, card text); create table log(code text); create table other(id int)");
    db.sql("insert into orders values (1, 5, 'secret'), (2, 20, 'secret')");
    with_file(db, FILE, "install --check").exits(3).says("table \"orders\" is not captured");
    assert_eq!(db.traces(), [""; 0]);
    with_file(db, FILE, "install orders").exits(0).says("without: card");
    with_file(db, &format!("\u{feff}{}", FILE.replace('\n', "\r\n")), "install").exits(0).says("log (key: code)");
    with_file(db, FILE, "install --check").exits(0);
    with_file(db, FILE, "drain --consumer lake").exits(0);
    assert_eq!(
        load(&db.path("conf/lake")).iter().map(|event| event.after.as_ref().unwrap().len()).collect::<Vec<_>>(),
        [2]
    );
    with_file(db, FILE, "drain --consumer dwh").exits(0);
    with_file(db, FILE, "verify --consumer dwh").exits(0).says("orders: 1 row alike");
    with_file(db, FILE, "drain").exits(2).says("--consumer");

    with_file(db, FILE, "status --source absent.db").exits(1).says("absent.db");
    Outcome::of(db.command("status --config conf/rowtap.toml").env("ROWTAP_SOURCE", "unset.db"))
        .exits(1)
        .says("unset.db");

    let looser = FILE.replace(r#"exclude = ["card"]"#, "");
    with_file(db, &looser, "install").exits(0).says("without: card");
    with_file(db, &looser, "install --check").exits(3).says("excludes column \"card\", but rowtap.toml does not");
    db.rowtap("install other").exits(0);
    db.sql("alter table log add extra int");
    with_file(db, FILE, "install --check").exits(3).says("\"other\" is captured").says("log: its columns have changed");
}

fn no_command_delivers_what_the_file_excludes(db: &mut Database) {
    for table in ["t", "other", "uncaptured"] {
        db.sql(&format!("create table {table}(id int primary key, secret varchar(9))"));
    }
    let mut replay = db.install("t other");
    db.sql("insert into t values (1, 'hush'), (2, 'hush'); insert into other values (1, 'open')");
    db.sql("insert into uncaptured values (1, 'hush'), (2, 'hush')");
    Outcome::of(db.command("drain --to -").env("ROWTAP_CRASH_AT", "journalled"));

    let copy = Database::sqlite();
    let repair = format!("verify --repair --consumer copy --to {}", copy.as_destination());
    for (lines, cause) in [
        ("exclude = ['secrt']", "did you mean \"secret\"?"),
        ("exclude = ['SEC*']", "excludes its column \"secret\""),
        ("where = 'id > 1'", "has a filter"),
    ] {
        std::fs::write(db.path("rowtap.toml"), format!("[tables.t]\n{lines}")).unwrap();
        for (command, exit) in [("drain --to -", 3), ("peek", 1), (&format!("{repair} t"), 3)] {
            let outcome = db.rowtap(command).exits(exit).says(cause);
            assert!(!outcome.stdout.contains("hush"), "{command}");
            replay.apply_all(&outcome.events());
        }
    }
    assert_eq!(replay.rows("other").count(), 1);

    let file = "[tables.t]\nexclude = ['secret']\n[tables.'unc*']\nexclude = ['secret']\nwhere = 'id > 1'";
    std::fs::write(db.path("rowtap.toml"), file).unwrap();
    db.rowtap(&format!("{repair} uncaptured")).exits(0);
    assert_eq!(copy.rows("select * from uncaptured"), ["2"]);
    db.rowtap("install t").exits(0);
    db.asked.lock().unwrap().exclude("t.secret");
    db.conclude(&mut replay);
    assert!(replay.rows("t").all(|row| !row.contains_key("secret")));
}

fn a_mistyped_destination_makes_nothing(db: &mut Database) {
    db.sql("create table t(id int primary key); insert into t values (1)");
    db.rowtap("install t").exits(0);
    for typed in [
        "postgres:/etl:test-password@127.0.0.1:9/dwh",
        "postgres//etl:test-password@127.0.0.1:9/dwh",
        "mysql:etl:test-password@127.0.0.1:9/dwh",
        "etl:test-password@127.0.0.1:9/dwh",
        "host=127.0.0.1 port=9 password=test-password",
        "s3:/lake/shop",
        "sqlite3:copy",
        "copy.DB",
        "out.parquet",
        "lake/out.csv.gz",
    ] {
        db.rowtap(&format!("drain --to '{typed}'")).exits(2).says("the destination looks like");
    }
    assert_eq!(db.path("").read_dir().unwrap().count(), 1);
    assert_eq!(db.status()["consumers"], serde_json::json!([]));
    for meant in ["out.parquet/", "lake/day=2027-01-05/host=a", "runs/2027-01-05T09:30:00", "me@work"] {
        db.rowtap(&format!("drain --to {meant}")).exits(0);
        assert!(db.path(meant).is_dir());
    }
}

fn an_unknown_scheme_lists_every_kind_of_destination(db: &mut Database) {
    for flags in ["", "--format csv"] {
        let mut refusal = db.rowtap(&format!("drain --to ftp://app:test-password@127.0.0.1/x {flags}")).exits(2);
        let databases = ["postgres://", "mysql://", "mariadb://", "sqlserver://", "sqlite:"];
        for kind in ["a directory", "s3://", "kafka://", "standard output", "--exec"].into_iter().chain(databases) {
            refusal = refusal.says(kind);
        }
        assert!(!refusal.stderr.contains("test-password"));
    }
}

fn a_tilde_is_the_home_folder(db: &mut Database) {
    db.sql("create table t(id int primary key); insert into t values (1)");
    db.environment.push(("HOME", db.path("").display().to_string()));
    let file = "source = '~/app.db'\n[consumers.lake]\nto = '~/lake'\n[consumers.dwh]\nto = 'sqlite:~/dwh.db'";
    for command in ["install t", "drain --consumer lake", "drain --consumer dwh"] {
        with_file(db, file, command).exits(0);
    }
    assert_eq!((load(&db.path("lake")).len(), db.path("dwh.db").is_file()), (1, true));
}

fn endless_input_is_refused(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    db.install("t");
    for flag in ["--config", "--password-file"] {
        db.rowtap(&format!("status {flag} /dev/zero")).exits(1).says("larger than 16 MiB");
    }
    db.rowtap("drain --to - --follow --interval 500000000000years --timeout 500000000000years --max-time 1s").exits(0);
}

fn a_wrong_file_names_its_line(db: &mut Database) {
    for (text, cause) in [
        ("source = 'app.db'\n\n[tables.t]\nexlude = ['a']", "line 4: unknown field `exlude`"),
        ("[consumers.a]\nmode = 'mirorr'", "line 2: unknown variant"),
        ("source = postgres://app:test-password@127.0.0.1/shop", "line 1"),
        ("password = 'test-password'", "line 1: unknown field `password`"),
        ("grant = 'postgres://app:test-password@127.0.0.1/shop'", "line 1"),
    ] {
        with_file(db, text, "status").exits(2).says(cause);
    }
    db.rowtap("status --config absent.toml").exits(1).says("absent.toml");
}

fn a_row_that_leaves_its_filter_is_deleted(db: &mut Database) {
    db.sql("create table t(id int primary key, region varchar(5), total decimal(9, 2), day date)");
    db.sql(
        "insert into t values (1, 'EU', 10.5, '2024-01-01'), (2, 'US', 99, '2024-01-01'), (3, null, 99, '2024-01-01')",
    );
    let mut replay: Replay =
        db.install(r#"t --where "t=region in ('EU', 'UK') and total >= 10.50 and day > '2023-12-31'""#);
    db.sql("update t set region = 'UK' where id = 2; update t set total = 10.49 where id = 1; update t set total = 50 where id > 1");
    let ops: Vec<_> = db.drain(&mut replay).into_iter().map(|event| event.op).collect();
    assert_eq!((ops.join(" "), replay.rows("t").count()), ("insert delete update".into(), 1));
    db.rowtap("install --where t=").exits(0);
    db.drain(&mut replay);
    assert_eq!(replay.rows("t").count(), 3);
}

fn a_filter_that_cannot_work_is_refused(db: &mut Database) {
    db.sql("create table t(id int primary key, v int, secret int)");
    for (filter, exit, cause) in [
        ("1 / v > 0", 2, "compares columns with constants"),
        ("secret = 1", 1, "no captured column"),
        ("v = 'x'", 1, "cannot be compared"),
        ("v = 1; drop", 2, "goes on"),
    ] {
        db.rowtap(&format!("install t --exclude-column t.secret --where \"t={filter}\"")).exits(exit).says(cause);
    }
    db.install("t --where t=v=1");
    db.sql("alter table t rename column v to w; insert into t values (1, 2, 0)");
    assert_eq!(db.rowtap("drain --to -").exits(3).says("rowtap install --where").stdout, "");
}
