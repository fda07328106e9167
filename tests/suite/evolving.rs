//! How a copy's columns follow the source's. The database of each test is the source, unless it is named `copy`.

use itertools::Itertools;

use crate::copies::source;
use crate::database::Database;
use crate::server::{ALL, Engine, MYSQL, POSTGRES, SERVERS};

crate::tests! {
    ALL => [
        a_renamed_column_is_renamed_in_the_copy,
        a_dropped_column_is_null_in_rows_that_change,
        an_excluded_column_is_erased_or_named,
    ],
    SERVERS => [declared_lengths_are_kept_and_grow_with_the_values, long_values_arrive_beside_short_ones_and_nulls],
    MYSQL => [wide_tables_fit_the_limits_on_a_row],
    POSTGRES => [types_widen_with_the_sources_unless_a_view_prevents_it, a_widened_decimal_is_the_same_number_in_text],
}

impl Database {
    /// Each column of `table`, as its name and its type without spaces, in the order of their names.
    pub fn column_types(&mut self, table: &str) -> Vec<String> {
        let rows = self.app.sql(&match self.engine {
            Engine::Sqlite => format!("select name, lower(type) from pragma_table_info('{table}')"),
            Engine::Postgres => format!(
                "select attname, replace(format_type(atttypid, atttypmod), ' ', '') from pg_attribute \
                 where attrelid = '{table}'::regclass and attnum > 0 and not attisdropped"
            ),
            Engine::MySql | Engine::MariaDb => format!(
                "select column_name, replace(column_type, 'bigint(20)', 'bigint') from information_schema.columns \
                 where table_schema = database() and table_name = '{table}'"
            ),
            Engine::SqlServer => format!(
                "select column_name, concat(data_type, '(' + cast(character_maximum_length as varchar) + ')') \
                 from information_schema.columns where table_name = '{table}'"
            ),
        });
        rows.iter().map(|row| row.iter().flat_map(|(_, text)| text).join(" ")).sorted().collect()
    }

    fn migrate_and_copy(&mut self, change: &str, copy: &Database) {
        self.sql(change);
        if self.engine != Engine::Postgres {
            self.rowtap("install").exits(0);
        }
        self.copy_to(copy, "").exits(0);
    }
}

fn a_renamed_column_is_renamed_in_the_copy(db: &mut Database) {
    let mut copy = Database::new(&db.server);
    db.sql("create table t(id int primary key, surname varchar(9)); insert into t values (1, 'old'), (2, 'same')");
    db.rowtap("install t").exits(0);
    db.copy_to(&copy, "--mode history").exits(0);
    for (old, new) in [("surname", "family"), ("id", "code")] {
        let rename = match db.engine {
            Engine::SqlServer => format!("exec sp_rename 't.{old}', '{new}', 'COLUMN'"),
            _ => format!("alter table t rename column {old} to {new}"),
        };
        db.migrate_and_copy(&rename, &copy);
    }
    db.migrate_and_copy("update t set family = 'new' where code = 1", &copy);
    assert_eq!(copy.rows("select code, _version, family from t"), ["1 1 old", "1 2 new", "2 1 same"]);
    assert!(!copy.column_types("t").concat().contains("surname"));
}

fn a_dropped_column_is_null_in_rows_that_change(copy: &mut Database) {
    let mut db =
        source("create table t(id integer primary key, v int, gone int); insert into t values (1, 0, 7), (2, 0, 7)");
    db.copy_to(copy, "").exits(0);
    let rebuild = "create table n(id integer primary key, v int); insert into n select id, v from t; drop table t; \
                   alter table n rename to t";
    db.migrate_and_copy(rebuild, copy);
    db.migrate_and_copy("update t set v = 1 where id = 1", copy);
    assert_eq!(copy.rows("select id, v, gone from t"), ["1 1 null", "2 0 7"]);
    copy.sql("alter table t drop column gone");
    db.migrate_and_copy("update t set v = 2", copy);
    assert_eq!(copy.rows("select * from t"), ["1 2", "2 2"]);
}

fn an_excluded_column_is_erased_or_named(copy: &mut Database) {
    let db = source("create table t(id integer primary key, secret text); insert into t values (1, 'hush')");
    let (mirror, history) = ("", "--mode history --consumer history --prefix history_");
    let to_both = |copy: &Database| [mirror, history].map(|arguments| db.copy_to(copy, arguments).exits(0).stderr);
    to_both(copy);
    db.rowtap("install --exclude-column t.secret").exits(0);
    let [quiet, warned] = to_both(copy);
    assert!(!quiet.contains("remain") && warned.contains("old values remain"), "{quiet}{warned}");
    assert_eq!(copy.rows("select t.secret, h.secret from t, history_t h"), ["null hush"]);

    let [_, again] = to_both(copy);
    copy.sql(again.split_once("in the destination: ").unwrap().1.lines().next().unwrap());
    assert!(!to_both(copy).concat().contains("remain"));
    assert_eq!(copy.rows("select secret from history_t"), ["null"]);

    db.rowtap("install --include-column t.secret").exits(0);
    db.copy_to(copy, mirror).exits(0);
    assert_eq!(copy.rows("select secret from t"), ["hush"]);
}

fn declared_lengths_are_kept_and_grow_with_the_values(copy: &mut Database) {
    let mut db = source("create table t(id integer primary key, v varchar(4)); insert into t values (1, 'éééé')");
    db.copy_to(copy, "").exits(0);
    assert!(copy.column_types("t")[1].ends_with("(4)"), "{:?}", copy.column_types("t"));
    // A server would cut the spaces without a word.
    db.migrate_and_copy("insert into t values (2, 'abcd  ')", copy);
    assert_eq!(copy.rows("select v from t"), ["abcd  ", "éééé"]);

    db.sql("drop trigger _rowtap_1_insert; insert into t values (3, 'far longer than it was declared')");
    db.rowtap("install").exits(0);
    db.rowtap(&format!("verify --to {}", copy.as_destination())).exits(3).says("missing");
    db.rowtap(&format!("verify --repair --to {}", copy.as_destination())).exits(0);
    assert_eq!(copy.rows("select v from t"), db.rows("select v from t"));
    db.migrate_and_copy("update t set v = hex(zeroblob(20000)) where id = 1", copy);
    assert_eq!(copy.rows("select v from t"), db.rows("select v from t"));
}

fn long_values_arrive_beside_short_ones_and_nulls(copy: &mut Database) {
    let mut db = source("create table t(id integer primary key, v text, b blob, n integer, r real, absent blob)");
    db.sql(
        "insert into t values (1, 'short', x'00', 1, 0.5, null), (2, 'é' || hex(zeroblob(40000)), x'', null, 1, null)",
    );
    db.sql("insert into t values (3, null, zeroblob(70000), 3, null, null), (4, '', zeroblob(65535), 4, 2, null)");
    db.copy_to(copy, "").exits(0);
    db.migrate_and_copy("update t set n = 5; update t set v = hex(zeroblob(16384)) where id = 1", copy);
    assert_eq!(copy.rows("select id, v, n from t"), db.rows("select id, v, n from t"));
    db.rowtap(&format!("verify --to {}", copy.as_destination())).exits(0);
}

fn wide_tables_fit_the_limits_on_a_row(copy: &mut Database) {
    let columns = |count: u32, length: u32| (0..count).map(|n| format!(", c{n} varchar({length})")).collect::<String>();
    let mut db = Database::sqlite();
    for (table, count, length) in [("short", 250, 4), ("middling", 150, 60), ("lengthy", 20, 4000), ("many", 300, 20)] {
        db.sql(&format!("create table {table}(id integer primary key{})", columns(count, length)));
        db.sql(&format!("insert into {table} values (1{})", ", 'abc'".repeat(count as usize)));
    }
    db.rowtap("install --all").exits(0);
    db.copy_to(copy, "").exits(0);
    db.migrate_and_copy("update short set c0 = 'x'; update middling set c0 = 'x'; update lengthy set c0 = 'x'; update many set c0 = 'x'", copy);
    db.rowtap(&format!("verify --to {}", copy.as_destination())).exits(0);
    assert_eq!(copy.column_types("short").iter().filter(|column| column.ends_with(" varchar(4)")).count(), 250);
}

fn types_widen_with_the_sources_unless_a_view_prevents_it(db: &mut Database) {
    let mut copy = Database::new(&db.server);
    db.sql("create table t(id int primary key, at timestamp, code varchar(2), total numeric(5, 2))");
    db.sql("insert into t values (1, '2027-01-02 09:30', 'a', 1)");
    db.rowtap("install t").exits(0);
    db.copy_to(&copy, "").exits(0);
    copy.sql("create view report as select total from t");
    db.sql("alter table t alter total type numeric(12, 2), alter at type timestamptz, alter code type varchar(9)");
    db.sql("insert into t values (2, '2027-01-02 09:30+02', 'abc', 1234567.89)");
    db.copy_to(&copy, "").exits(3).says(r#"widened to numeric(12, 2), which the view "public.report" prevents"#);
    copy.sql("drop view report");
    db.copy_to(&copy, "").exits(0);
    let types = ["at timestampwithtimezone", "code charactervarying(9)", "id bigint", "total numeric(12,2)"];
    assert_eq!(copy.column_types("t"), types);
    assert_eq!(copy.rows("select * from t"), db.rows("select * from t"));

    let there_and_back = "alter table t alter total type numeric(20, 2); update t set total = 1e15; \
                          update t set total = 1; alter table t alter total type numeric(12, 2)";
    db.copy_to(&copy, "--consumer log --mode append --prefix log_").exits(0);
    db.sql(there_and_back);
    db.copy_to(&copy, "--consumer log --prefix log_").exits(0);
    assert_eq!(copy.rows("select max(total), pg_typeof(max(total)) from log_t"), ["1000000000000000.00 numeric"]);
}

fn a_widened_decimal_is_the_same_number_in_text(db: &mut Database) {
    let copy = Database::sqlite();
    db.sql("create table t(id int primary key, total numeric(5, 2), day date); create table bare(total numeric(5, 2))");
    db.sql("insert into t values (1, 10, '2027-01-02'); insert into bare values (1.5), (2)");
    db.rowtap("install --all").exits(0);
    db.copy_to(&copy, "").exits(0);
    db.sql("alter table t alter total type numeric(9, 4), alter day type timestamp");
    db.migrate_and_copy("alter table bare alter total type numeric(9, 4); delete from bare where total = 2", &copy);
    db.rowtap(&format!("verify --to {}", copy.as_destination())).exits(0);
    assert_eq!(copy.rows("select total from bare"), ["1.5000"]);
}
