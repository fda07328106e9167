//! How tables are made, widened and guarded at a destination. The database of each test keeps the copy.

use crate::database::Database;
use crate::rowtap::Outcome;
use crate::server::{ALL, Engine, POSTGRES, SQLITE};

crate::tests! {
    ALL => [
        text_keys_compare_exactly,
        columns_are_added_and_widened,
        a_table_without_a_key_keeps_its_duplicates,
        a_new_key_replaces_a_mirror,
        readers_never_see_a_resend_half_done,
        a_table_of_someone_elses_is_refused_or_adopted,
        a_value_that_does_not_fit_stops_its_table_alone,
        a_dropped_copy_is_sent_again,
        the_sources_own_tables_are_no_destination,
        random_writes_leave_a_mirror_equal,
    ],
    POSTGRES => [schemas_prefixes_and_long_names, a_rejected_change_can_be_passed_over, a_null_key_is_not_given_a_number],
    SQLITE => [either_side_restored_is_noticed],
}

/// A SQLite source with that schema, captured.
pub fn source(schema: &str) -> Database {
    let mut source = Database::sqlite();
    source.sql(schema);
    source.rowtap("install --all").exits(0);
    source
}

fn text_keys_compare_exactly(copy: &mut Database) {
    let mut db = source(
        "create table t(k text primary key, v int); insert into t values ('a', 1), ('A', 2), ('a ', 3), ('á', 4)",
    );
    db.copy_to(copy, "").exits(0);
    db.sql("update t set v = 5 where k = 'A'; delete from t where k = 'a '; insert into t values ('a  ', 6)");
    db.copy_to(copy, "").exits(0);
    assert_eq!(copy.rows("select k, v from t"), db.rows("select k, v from t"));
}

fn columns_are_added_and_widened(copy: &mut Database) {
    let mut db =
        source("create table t(id integer primary key, v int); create table bare(id int); insert into t values (1, 7)");
    db.copy_to(copy, "").exits(0);
    assert_eq!(copy.rows("select id from bare"), [""; 0]);
    for change in [
        "alter table t add extra text; insert into t values (2, 8, 'new')",
        "create table n(id integer primary key, v text, extra text); insert into n select * from t; drop table t; \
         alter table n rename to t; insert into t values (3, '007', null)",
    ] {
        db.sql(change);
        db.rowtap("install").exits(0);
        db.copy_to(copy, "").exits(0);
        assert_eq!(copy.rows("select id, v, extra from t"), db.rows("select * from t"));
    }
}

fn a_table_without_a_key_keeps_its_duplicates(copy: &mut Database) {
    let mut db =
        source("create table t(a int, b text); insert into t values (1, 'x'), (1, 'x'), (1, 'x'), (null, null)");
    for (change, query) in [
        ("select 1", "select a, b from t"),
        ("delete from t where rowid in (1, 2); insert into t values (null, null)", "select a, b from t"),
        ("update t set a = 2 where a is null; insert into t values (1, 'x')", "select a, b from t"),
        ("alter table t add c int", "select a, b from t"),
        ("delete from t where rowid = 3", "select a, b from t"),
        ("--exclude-column t.b", "select a from t"),
        ("delete from t where a = 1", "select a from t"),
    ] {
        db.sql(change);
        db.rowtap(&format!("install {}", if change.starts_with("--") { change } else { "" })).exits(0);
        db.copy_to(copy, "").exits(0);
        assert_eq!(copy.rows(query), db.rows(query), "{change}");
    }
}

fn a_new_key_replaces_a_mirror(copy: &mut Database) {
    let mut db =
        source("create table t(id int primary key, code text not null); insert into t values (1, 'a'), (2, 'b')");
    db.copy_to(copy, "").exits(0);
    db.rowtap("install --key t=code").exits(0);
    let killed = format!("drain --to {}", copy.as_destination());
    assert_eq!(Outcome::of(db.command(&killed).env("ROWTAP_CRASH_AT", "published-file")).exit, None);
    db.sql("update t set id = 3 where code = 'a'");
    db.copy_to(copy, "").exits(0).says("delivered 1 event");
    assert_eq!(copy.rows("select id, code from t"), ["2 b", "3 a"]);
}

fn readers_never_see_a_resend_half_done(copy: &mut Database) {
    let mut db = source("create table t(id integer primary key, v int)");
    db.fill("t", 0..30, "0");
    db.copy_to(copy, "").exits(0);
    copy.sql("update t set v = 1; insert into t values (99, 1)");
    db.rowtap("resend t").exits(0);
    let (before, arguments) =
        (copy.rows("select * from t"), format!("drain --to {} --batch-size 8", copy.as_destination()));
    for step in 0.. {
        assert!(step < 50, "the resend never ends");
        let outcome = Outcome::of(db.command(&arguments).env("ROWTAP_CRASH_AT", "published-file"));
        if outcome.exit.is_some() {
            assert!(step > 3 && outcome.exit == Some(0), "{outcome:?}");
            break;
        } else if step == 1 {
            db.sql("delete from t where id in (0, 29); update t set v = 2 where id = 1");
        }
        assert!([&before, &db.rows("select * from t")].contains(&&copy.rows("select * from t")));
    }
    assert_eq!(copy.rows("select * from t"), db.rows("select * from t"));
    assert!(!copy.traces().concat().contains("shadow"));
}

fn a_table_of_someone_elses_is_refused_or_adopted(copy: &mut Database) {
    let (identity, generated) = match copy.engine {
        Engine::Sqlite => ("integer primary key autoincrement", "int as (v * 2)"),
        Engine::Postgres => ("int generated always as identity primary key", "int generated always as (v * 2) stored"),
        Engine::MySql | Engine::MariaDb => ("int auto_increment primary key", "int as (v * 2)"),
        Engine::SqlServer => ("int identity primary key", "as v * 2"),
    };
    copy.sql(&format!("create table t(id {identity}, v int, twice {generated}, note varchar(9) default 'none')"));
    copy.sql(
        "insert into t(v, note) values (0, 'kept'), (0, 'stray'); create table names(k varchar(9) primary key, v int)",
    );
    let schema = "create table t(id integer primary key, v int, twice int, more text); create table names(k text primary key, v int);
                  insert into t values (0, 4, 8, 'x'), (1, 5, 10, 'y'); insert into names values ('a', 1)";
    let mut db = source(schema);
    db.copy_to(copy, "").exits(3).says("rowtap did not create it").says("--adopt");
    assert_eq!(copy.rows("select id, v from t"), ["1 0", "2 0"]);
    db.copy_to(copy, "--adopt").exits(0);
    db.sql("update t set v = 6, twice = 12 where id = 1; insert into t values (7, 1, 2, null); update names set v = 2");
    db.copy_to(copy, "").exits(0);
    assert_eq!(copy.rows("select id, twice, more, note from t"), ["0 8 x none", "1 12 y kept", "7 2 null none"]);
    assert_eq!(copy.rows("select k, v from names"), ["a 2"]);
    db.rowtap(&format!("verify --to {}", copy.as_destination())).exits(0);

    let other = source(schema);
    other.copy_to(copy, "").exits(3).says("writes to table");
    other.copy_to(copy, "--adopt").exits(0);
    assert_eq!(copy.rows("select id, v from t"), ["0 4", "1 5"]);
}

fn a_value_that_does_not_fit_stops_its_table_alone(copy: &mut Database) {
    let mut db = source(
        "create table t(id integer primary key, n int, s text); create table u(id int primary key); insert into t values (1, 1, 'a')",
    );
    db.copy_to(copy, "").exits(0);
    db.sql("insert into t values (2, 'many', 'b'); insert into u values (1)");
    if copy.engine != Engine::Sqlite {
        db.copy_to(copy, "").exits(3).says(r#"the row {"id":2} has a value in column "n""#).says("--store t.n=text");
        assert_eq!(
            (copy.rows("select id from t"), copy.rows("select id from u")),
            (vec!["1".to_owned()], vec!["1".to_owned()])
        );
        db.rowtap("status").exits(3).says("--store t.n=text");
        db.copy_to(copy, "--store t.n=text").exits(0);
        db.sql("insert into t values (3, 'more', x'ff')");
        db.copy_to(copy, "").exits(3).says("--store t.s=binary");
        db.copy_to(copy, "--store t.s=binary").exits(0);
    }
    db.copy_to(copy, "").exits(0);
    assert_eq!(copy.rows("select id, n from t"), db.rows("select id, n from t"));
    db.rowtap("status").exits(0);
    db.rowtap(&format!("verify --to {}", copy.as_destination())).exits(0);
}

fn a_rejected_change_can_be_passed_over(copy: &mut Database) {
    let mut db = source("create table t(id integer primary key, n int)");
    db.copy_to(copy, "").exits(0);
    db.sql("insert into t values (1, 'many')");
    db.copy_to(copy, "").exits(3);
    db.sql("update t set n = 9");
    db.rowtap("resend t").exits(0);
    db.copy_to(copy, "").exits(0);
    assert_eq!(copy.rows("select * from t"), ["1 9"]);
}

fn a_dropped_copy_is_sent_again(copy: &mut Database) {
    let db = source(
        "create table t(id int primary key); create table u(id int primary key); insert into t values (1); insert into u values (2)",
    );
    db.copy_to(copy, "").exits(0);
    copy.sql("drop table t");
    assert!(!db.copy_to(copy, "").exits(0).says("sending t again").stderr.contains("sending u"));
    copy.sql("drop table t; drop table u; drop table _rowtap_copy_feeds; drop table _rowtap_copy_tables");
    db.copy_to(copy, "").exits(0).says("every table is sent again");
    assert_eq!(copy.rows("select t.id, u.id from t, u"), ["1 2"]);
}

fn either_side_restored_is_noticed(copy: &mut Database) {
    let mut db = Database::sqlite();
    db.sql("create table t(id int primary key)");
    db.rowtap("install t --no-snapshot").exits(0);
    db.sql("insert into t values (1)");
    for restores_source in [true, false, true] {
        let restored = if restores_source { db.url.clone() } else { copy.url.clone() };
        let backup = std::fs::read(&restored).unwrap();
        db.sql("insert into t select max(id) + 1 from t");
        db.copy_to(copy, "").exits(0);
        std::fs::write(restored, backup).unwrap();
        (db.app, copy.app) = (db.session(), copy.session());
        db.sql("insert into t select min(id) - 1 from t");
        db.copy_to(copy, "").exits(0);
        assert_eq!(copy.rows("select id from t"), db.rows("select id from t"));
    }
}

fn the_sources_own_tables_are_no_destination(db: &mut Database) {
    db.sql("create table t(id int primary key); insert into t values (1)");
    db.rowtap("install t").exits(0);
    if db.engine == Engine::Sqlite {
        return drop(db.copy_to(db, "--prefix copy_").exits(1).says("name another file"));
    }
    db.copy_to(db, "--adopt").exits(3).says("use --prefix");
    db.copy_to(db, "--prefix copy_ --consumer own").exits(0);
    assert_eq!(db.rows("select id from copy_t"), ["1"]);
}

fn schemas_prefixes_and_long_names(db: &mut Database) {
    db.sql("create schema sales; create table sales.t(id int primary key); create table t(id int primary key)");
    db.sql(r#"create table cased(id int primary key, "a" int, "A" int); insert into sales.t values (1); insert into t values (2)"#);
    db.rowtap("install --all").exits(0);
    let copy = Database::new(&db.server);
    db.copy_to(&copy, "").exits(0);
    assert_eq!(copy.rows("select a.id, b.id from sales.t a, public.t b"), ["1 2"]);
    db.copy_to(&copy, "--consumer b --schema raw --prefix shop_")
        .exits(3)
        .says(r#"would both be copied to "raw.shop_t""#);
    assert_eq!(copy.rows("select id from raw.shop_t").len(), 1);
    db.copy_to(&copy, &format!("--consumer c --prefix {}", "x".repeat(60))).exits(3).says("too long");
    db.copy_to(&Database::sqlite(), "--consumer d").exits(3).says(r#"column "A" would collide"#);
}

fn random_writes_leave_a_mirror_equal(copy: &mut Database) {
    let mut db =
        source("create table t(a int, k text, v int, primary key (k, a)); create table u(a int, k text, v int)");
    let mut rng = fastrand::Rng::with_seed(12);
    for _ in 0..8 {
        for _ in 0..25 {
            let (table, [a, b], k) =
                (rng.choice(["t", "u"]).unwrap(), [(); 2].map(|()| rng.u8(..3)), rng.choice(["x", "X", "x "]).unwrap());
            db.sql(&match rng.u8(..5) {
                0..2 => format!("replace into {table} values ({a}, '{k}', {b})"),
                2 => format!("update {table} set v = {b} where a = {a}"),
                3 => format!("update or replace {table} set a = {b} where a = {a} and k = '{k}'"),
                _ => format!("delete from {table} where k = '{k}' and v = {b}"),
            });
        }
        db.copy_to(copy, &format!("--batch-size {}", rng.choice([7, 1000]).unwrap())).exits(0);
        for query in ["select a, k, v from t", "select a, k, v from u"] {
            assert_eq!(copy.rows(query), db.rows(query));
        }
    }
}

/// SQLite would take the null for a request to number the row.
fn a_null_key_is_not_given_a_number(db: &mut Database) {
    let copy = Database::sqlite();
    db.sql("create table t(id int, v int); insert into t values (null, 1)");
    db.rowtap("install t --key t=id").exits(0);
    db.copy_to(&copy, "").exits(3).says("null in its key");
    assert_eq!(copy.rows("select v from t"), [""; 0]);
}
