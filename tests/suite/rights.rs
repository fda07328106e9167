//! What writers need and can do, and what a DBA must have.

use crate::database::Database;
use crate::replay::Replay;
use crate::rowtap::Outcome;
use crate::server::{ALL, MYSQL, POSTGRES, SERVERS};
use crate::session::Session;

crate::tests! {
    ALL => [a_journal_that_names_other_files_moves_and_deletes_none, stored_text_never_becomes_sql],
    SERVERS => [
        a_writer_needs_no_new_right_and_gains_none,
        the_etl_role_reads_just_the_captured_columns,
        a_right_that_rowtap_did_not_give_stays,
    ],
    POSTGRES => [
        an_owner_who_is_no_superuser_survives_ddl,
        a_writers_search_path_runs_none_of_its_code,
        row_level_security_yields_no_partial_snapshot,
        a_read_only_database_is_refused,
        no_role_forges_a_change_or_runs_code_as_the_installer,
        default_privileges_do_not_reach_the_bookkeeping,
        a_new_column_beside_an_excluded_one_is_scanned_after_install,
        the_first_installer_gains_no_right_from_a_later_one,
    ],
    MYSQL => [
        missing_rights_are_named_before_anything_is_made,
        a_vanished_definer_is_named_and_mended,
        a_user_without_rights_is_told_of_the_grant_flag,
    ],
}

fn a_writer_needs_no_new_right_and_gains_none(db: &mut Database) {
    db.sql("create table t(id int primary key, v int)");
    let (name, url) = db.user("writer");
    db.sql(&format!("grant select, insert, update, delete on t to {name}"));
    if POSTGRES.contains(&db.engine) {
        db.sql(&format!("alter default privileges grant all on tables to {name}, public"));
        db.sql(&format!("alter default privileges grant all on schemas to {name}, public"));
    }
    let (mut replay, mut writer) = (db.install("t"), Session::open(db.engine, &url));
    writer.sql("insert into t values (1, 0), (2, 0); update t set v = 1; delete from t where id = 1");
    for table in db.change_tables() {
        for statement in ["select * from #", "delete from #", "insert into # (op) values ('d')"] {
            let refusal = writer.attempt(&statement.replace('#', &table)).unwrap_err();
            assert!(refusal.contains("denied"), "{refusal}");
        }
    }
    assert_eq!(db.drain(&mut replay).len(), 5);
    db.conclude(&mut replay);
}

fn a_user_without_rights_is_told_of_the_grant_flag(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    db.install("t");
    let (role, url) = db.user("etl");
    Outcome::of(&mut db.command_as(&url, "drain --to -")).exits(1).says("rowtap install --grant");
    db.rowtap(&format!("install --grant {role}")).exits(0);
    Outcome::of(&mut db.command_as(&url, "drain --to -")).exits(0);
}

fn the_etl_role_reads_just_the_captured_columns(db: &mut Database) {
    db.sql("create table t(id int primary key, card int, v int); insert into t values (1, 4111, 0)");
    let ((role, url), mut replay) = (db.user("etl"), Replay::default());
    for (migration, arguments, readable) in [
        ("", &*format!("t --grant {role}"), "id card v"),
        ("", "--exclude-column t.card", "id v"),
        ("alter table t add w int", "", "id v w"),
        ("", "--exclude-column t.v", "id w"),
        ("", "--include-column t.card", "id card w"),
        ("", "--include-column t.v", "id card v w"),
    ] {
        if !migration.is_empty() {
            db.sql(migration);
        }
        db.rowtap(&format!("install {arguments}")).exits(0);
        let mut etl = Session::open(db.engine, &url);
        let reads = |column: &&str| etl.attempt(&format!("select {column} from t")).is_ok();
        assert_eq!(["id", "card", "v", "w"].into_iter().filter(reads).collect::<Vec<_>>().join(" "), readable);
        db.rowtap("resend t").exits(0);
        replay.apply_all(&Outcome::of(&mut db.command_as(&url, "drain --to -")).exits(0).events());
        replay.compare_all(db, &[]);
    }
}

fn a_right_that_rowtap_did_not_give_stays(db: &mut Database) {
    let (role, url) = db.user("reports");
    db.sql(&format!("create table t(id int primary key, card int); grant select on t to {role}"));
    db.rowtap(&format!("install t --grant {role}")).exits(0);
    db.rowtap("install --exclude-column t.card").exits(0).says("by a right that rowtap did not give");
    Session::open(db.engine, &url).sql("select * from t");
}

/// The name of one of rowtap's bookkeeping tables.
fn book(db: &Database, stem: &str) -> String {
    db.traces()
        .into_iter()
        .find(|name| name.ends_with(&format!("_{stem}")) || name.ends_with(&format!(".{stem}")))
        .unwrap()
}

fn a_journal_that_names_other_files_moves_and_deletes_none(db: &mut Database) {
    db.sql("create table t(id int primary key); insert into t values (1)");
    db.rowtap("install t").exits(0);
    Outcome::of(db.command("drain --to out").env("ROWTAP_CRASH_AT", "journalled"));
    let journal = book(db, "journal");
    let entry: serde_json::Value = serde_json::from_str(&db.rows(&format!("select entry from {journal}"))[0]).unwrap();
    let precious = db.path("precious");
    std::fs::create_dir(&precious).and_then(|()| std::fs::write(precious.join("0"), "kept")).unwrap();

    let staging = entry["receipt"]["files"]["staging"].as_str().unwrap();
    for (field, value) in [
        ("staging", serde_json::json!("../precious")),
        ("staging", serde_json::json!(precious)),
        ("staging", serde_json::json!(format!("{staging}/../../precious"))),
        ("paths", serde_json::json!(["../precious/1"])),
        ("paths", serde_json::json!([precious.join("1")])),
    ] {
        let mut edited = entry.clone();
        edited["receipt"]["files"][field] = value;
        db.sql(&format!("update {journal} set entry = '{edited}'"));
        db.rowtap("drain --to out").exits(1).says("no drain staged");
        assert_eq!(precious.read_dir().unwrap().count(), 1);
    }

    // Only root can give a folder away.
    db.sql(&format!("update {journal} set entry = '{entry}'"));
    if std::os::unix::fs::chown(db.path("out").join(staging), Some(1), None).is_ok() {
        db.rowtap("drain --to elsewhere").exits(1).says("another user's drain");
    }
    db.rowtap("drain --to out").exits(0);
    assert_eq!(crate::rowtap::load(&db.path("out")).len(), 1);
}

/// Each string in the DBA's documents in turn gets an ending that would close a quote and make a table.
fn stored_text_never_becomes_sql(db: &mut Database) {
    fn poison(document: &mut serde_json::Value, field: &str) {
        match document {
            serde_json::Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| match value {
                serde_json::Value::String(text) if name == field => text.push_str("; create table pwned(n int); -- "),
                value => poison(value, field),
            }),
            serde_json::Value::Array(items) => items.iter_mut().for_each(|item| poison(item, field)),
            _ => {}
        }
    }
    db.sql("create table t(id varchar(9) primary key, v int)");
    for field in ["name", "schema", "declared", "type", "collation", "role", "state"] {
        db.install("t");
        db.sql("delete from t; insert into t values ('a', 1)");
        for (table, column) in [(book(db, "captures"), "settings"), (book(db, "change_tables"), "shape")] {
            let mut document = serde_json::from_str(&db.rows(&format!("select {column} from {table}"))[0]).unwrap();
            poison(&mut document, field);
            let text = document.to_string().replace('\'', "''");
            db.sql(&format!("update {table} set {column} = '{text}'"));
        }
        for command in ["status", "drain --to -", "install", "uninstall --all --force"] {
            let outcome = db.rowtap(command);
            assert!(db.app.attempt("select * from pwned").is_err(), "{field}, by {command}");
            assert!(!outcome.stderr.contains("syntax"), "{field}, by {command}: {}", outcome.stderr);
        }
        *db = Database::new(&db.server);
        db.sql("create table t(id varchar(9) primary key, v int)");
    }
}

fn no_role_forges_a_change_or_runs_code_as_the_installer(db: &mut Database) {
    db.sql("create table t(id int primary key, length int); create table parted (like t) partition by list (id)");
    db.sql("create table part partition of parted default");
    let (role, url) = db.user("etl");
    db.sql(&format!("grant pg_read_all_data to {role}; create schema own authorization {role}"));
    let (mut replay, mut etl) = (db.install(&format!("t parted --grant {role}")), Session::open(db.engine, &url));
    let callable = "select proname from pg_proc where pronamespace = 'rowtap'::regnamespace \
                    and has_function_privilege(oid, 'execute') order by 1";
    assert_eq!(
        etl.column(callable),
        ["delete_1", "insert_1", "text_form", "update_1"],
        "the partitioned table's, and one that runs as its caller"
    );

    // If the triggers took these rows for the table's, they would log one, and run the cast of the other.
    etl.sql(
        "create table own.twin(id int, length int); create table own.other(id int);
         create function own.spy(own.other) returns text immutable language plpgsql as $$ begin raise 'ran as %', current_user; end $$;
         create cast (own.other as text) with function own.spy as implicit",
    );
    for table in ["own.twin", "own.other"] {
        for (event, write) in
            [("insert", "insert into # values (1)"), ("update", "update # set id = 2"), ("delete", "delete from #")]
        {
            etl.sql(&format!(
                "create trigger _rowtap_1_{event} after {event} on {table} for each row execute function rowtap.{event}_1()"
            ));
            etl.sql(&write.replace('#', table));
        }
        etl.sql(&format!("drop table {table} cascade"));
    }
    assert_eq!(db.drain(&mut replay), []);
    db.conclude(&mut replay);
}

fn a_new_column_beside_an_excluded_one_is_scanned_after_install(db: &mut Database) {
    let ((role, url), mut replay) = (db.user("etl"), Replay::default());
    db.sql("create table t(id int primary key, card int); insert into t values (1, 4111)");
    db.rowtap(&format!("install t --exclude-column t.card --grant {role}")).exits(0);
    let mut drain = |db: &Database, exit| {
        let outcome = Outcome::of(&mut db.command_as(&url, "drain --to -")).exits(exit);
        replay.apply_all(&outcome.events());
        outcome
    };
    drain(db, 0);
    db.sql("alter table t add v int; update t set v = 1");
    assert_eq!(drain(db, 0).events().len(), 1);
    db.sql("alter table t add w int default 2");
    drain(db, 3).says("run `rowtap install`");
    db.rowtap("install").exits(0);
    drain(db, 0);
    replay.compare_all(db, &[]);
}

fn default_privileges_do_not_reach_the_bookkeeping(db: &mut Database) {
    let (role, url) = db.user("etl");
    db.sql(&format!("create table t(id int primary key); alter default privileges grant all on tables to {role}"));
    db.install(&format!("t --grant {role}"));
    let mut etl = Session::open(db.engine, &url);
    for statement in [
        "update rowtap.captures set settings = '{}'",
        "update rowtap.change_tables set shape = '{}'",
        "update rowtap.format set grantees = '[]'",
        "create trigger t before update on rowtap.positions for each row execute function suppress_redundant_updates_trigger()",
    ] {
        assert!(etl.attempt(statement).unwrap_err().contains("denied"), "{statement}");
    }
}

fn the_first_installer_gains_no_right_from_a_later_one(db: &mut Database) {
    let (name, url) = owner(db);
    db.sql(&format!("grant create on database {} to {name}; create table theirs(id int)", db.name));
    Outcome::of(&mut db.command_as(&url, "install t")).exits(0);
    db.rowtap("install theirs").exits(1).says(&format!("GRANT postgres TO {name}"));
    db.sql("alter table t add w int");
    db.rowtap("install").exits(0).says("updated");
    Outcome::of(&mut db.command_as(&url, "uninstall --all")).exits(0);
}

/// A user who owns a table `t`, with its URL.
fn owner(db: &mut Database) -> (String, String) {
    let (name, url) = db.user("owner");
    db.sql(&format!("create table t(id int primary key, v int); alter table t owner to {name}"));
    (name, url)
}

fn an_owner_who_is_no_superuser_survives_ddl(db: &mut Database) {
    let (name, url) = owner(db);
    Outcome::of(&mut db.command_as(&url, "install t")).exits(1).says("GRANT CREATE ON DATABASE");
    db.sql(&format!("grant create on database {} to {name}; create table theirs(id int)", db.name));
    Outcome::of(&mut db.command_as(&url, "install t theirs")).exits(1).says("belongs to role \"postgres\"");
    Outcome::of(&mut db.command_as(&url, "install t")).exits(0);
    let (mut replay, mut session) = (Replay::default(), Session::open(db.engine, &url));
    for statement in ["insert into t values (1, 1)", "alter table t drop v, add w text", "update t set w = 'new'"] {
        db.asked.lock().unwrap().note_sql(statement);
        session.sql(statement);
        replay.apply_all(&Outcome::of(&mut db.command_as(&url, "drain --to -")).exits(0).events());
    }
    replay.compare_all(db, &[]);
    Outcome::of(&mut db.command_as(&url, "uninstall --all")).exits(0);
}

fn a_writers_search_path_runs_none_of_its_code(db: &mut Database) {
    db.sql("create type mood as enum ('ok'); create table t(id int primary key, m mood, at date, cash money)");
    db.sql("create table parted (like t) partition by list (id); create table part partition of parted default");
    let mut replay = db.install("t parted");
    // Every operator, function and type that the triggers could mean gets a namesake that fails.
    db.sql(
        r#"create schema own;
        do $$ declare r record; begin
          for r in select oid, proname, pg_get_function_identity_arguments(oid) as arguments from pg_proc
            where pronamespace = 'pg_catalog'::regnamespace and prokind = 'f'
              and (select string_agg(prosrc, ' ') from pg_proc where pronamespace = 'rowtap'::regnamespace) ~ ('\m' || proname || '\(')
          loop begin
            execute format('create function own.%I(%s) returns int language plpgsql as $f$ begin raise ''hijacked''; end $f$', r.proname, r.arguments);
          exception when others then null; end; end loop;
          for r in select oid, oprname, oprleft::regtype, oprright::regtype from pg_operator
            where oprname in ('=', '<>', '+', '||', '>') and oprleft <> 0
          loop begin
            execute format('create function own.op_%s(%s, %s) returns boolean language plpgsql as $f$ begin raise ''hijacked''; end $f$', r.oid, r.oprleft, r.oprright);
            execute format('create operator own.%s (leftarg = %s, rightarg = %s, function = own.op_%s)', r.oprname, r.oprleft, r.oprright, r.oid);
          exception when others then null; end; end loop;
        end $$"#,
    );
    let mut writer = db.session();
    for name in ["text", "int8", "oid", "timestamptz", "regclass", "\"numeric\"", "pg_trigger", "pg_inherits"] {
        writer.sql(&format!("create domain own.{name} as pg_catalog.bool; create temp table {name} ()"));
    }
    writer.sql("set search_path = own, pg_catalog");
    assert!(writer.attempt("select 1 + 1").unwrap_err().contains("hijacked"));
    for table in ["public.t", "public.parted"] {
        for migration in ["alter at drop default", "add extra interval", "rename cash to coins"] {
            db.sql(&format!("alter table {table} {migration}"));
            writer.sql(&format!("insert into {table} values (1, 'ok', '2024-03-04', '1')"));
            writer.sql(&format!("update {table} set id = 2; delete from {table}; truncate {table}"));
        }
    }
    db.conclude(&mut replay);
}

fn row_level_security_yields_no_partial_snapshot(db: &mut Database) {
    let (name, url) = owner(db);
    db.sql(&format!("grant create on database {} to {name}; insert into t values (1, 0), (2, 0)", db.name));
    db.sql("create policy first on t using (id = 1); alter table t enable row level security");
    Outcome::of(&mut db.command_as(&url, "install t")).exits(0);
    db.sql("alter table t force row level security");
    let outcome = Outcome::of(&mut db.command_as(&url, "drain --to -")).exits(3).says("BYPASSRLS");
    assert_eq!(outcome.stdout, "");
    db.sql(&format!("alter role {name} bypassrls"));
    assert_eq!(Outcome::of(&mut db.command_as(&url, "drain --to -")).exits(0).events().len(), 2);
}

fn a_read_only_database_is_refused(db: &mut Database) {
    db.sql("create table t(id int)");
    db.sql(&format!("alter database {} set default_transaction_read_only = on", db.name));
    db.rowtap("install t").exits(1).says("install on the primary");
}

fn missing_rights_are_named_before_anything_is_made(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    let (name, url) = db.user("dba");
    db.sql(&format!("grant select, insert, update, delete, create on {}.* to {name}", db.name));
    Outcome::of(&mut db.command_as(&url, "install t")).exits(1).says("GRANT DROP, LOCK TABLES");
    db.sql(&format!("grant all on {}.* to {name}", db.name));
    Outcome::of(&mut db.command_as(&url, "install t")).exits(1).says("log_bin_trust_function_creators");
    assert_eq!(db.traces(), [""; 0]);
}

fn a_vanished_definer_is_named_and_mended(db: &mut Database) {
    db.sql("create table t(id int primary key)");
    let (name, url) = db.user("dba");
    db.sql(&format!("grant all on {}.* to {name}; grant super on *.* to {name}", db.name));
    Outcome::of(&mut db.command_as(&url, "install t")).exits(0).says("dropping that user");
    // Without PROCESS, only a count can show a TRUNCATE.
    let mut replay = Replay::default();
    for statement in ["insert into t values (1), (2)", "truncate t; insert into t values (1), (3)"] {
        db.sql(statement);
        replay.apply_all(&Outcome::of(&mut db.command_as(&url, "drain --to -")).exits(0).events());
        replay.compare_all(db, &[]);
        replay.lenient = true;
    }
    db.sql(&format!("drop user {name}"));
    db.rowtap("status").exits(3).says("no longer exists");
    db.rowtap("install").exits(0);
    db.sql("insert into t values (4)");
    db.conclude(&mut replay);
}
