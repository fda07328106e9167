use crate::database::Database;
use crate::replay::Replay;
use crate::server::{ALL, Engine, MYSQL, POSTGRES, SQLITE};
use crate::session::Session;

crate::tests! {
    ALL => [a_restored_backup_works_and_capture_goes_on],
    [SQLITE, POSTGRES, MYSQL].concat() => [a_schema_without_rows_can_be_uninstalled, a_schema_without_rows_is_captured_as_before],
}

pub fn restore_elsewhere(db: &Database) -> Database {
    let mut restored = Database::new(&db.server);
    restored.asked = db.asked.lock().unwrap().clone().into();
    let program = match db.engine {
        Engine::Sqlite => {
            std::fs::copy(&db.url, &restored.url).unwrap();
            restored.app = restored.session();
            return restored;
        }
        Engine::SqlServer => {
            let (from, to, file) = (&db.name, &restored.name, format!("'{}.bak'", db.name));
            let mut server = Session::open(db.engine, db.server.url.as_ref().unwrap().as_str());
            let folder =
                server.column("select cast(serverproperty('InstanceDefaultDataPath') as nvarchar(500))").remove(0);
            restored.app = Session::open(db.engine, db.server.url.as_ref().unwrap().as_str());
            server.sql(&format!(
                "backup database {from} to disk = {file}; drop database {to}; restore database {to} from disk = {file} \
                 with move '{from}' to '{folder}{to}.mdf', move '{from}_log' to '{folder}{to}.ldf'"
            ));
            restored.app = restored.session();
            return restored;
        }
        Engine::Postgres => "pg_dump",
        Engine::MySql | Engine::MariaDb => "mysqldump",
    };
    let dump = db.client(program).expect("set the server's _BIN variable").output().unwrap();
    assert!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));
    restored.pipe(&dump.stdout);
    restored
}

fn a_restored_backup_works_and_capture_goes_on(db: &mut Database) {
    db.sql("create table p(id int primary key); insert into p values (1), (2)");
    db.sql(
        "create table t(id int primary key, gone int, secret varchar(9), p int, \
         foreign key (p) references p(id) on delete cascade)",
    );
    // A dump numbers the columns anew.
    db.sql("alter table t drop column gone; insert into t values (1, 'hunter1', 1)");
    let mut replay = db.install("p t --exclude-column t.secret");
    db.sql("insert into t values (2, 'hunter2', 2)");

    let mut restored = restore_elsewhere(db);
    restored.sql("insert into t values (3, 'hunter3', 1); update t set p = 1; delete from p where id = 2");
    let outcome = restored.rowtap("drain --to -");
    replay.apply_all(&outcome.events());
    if db.engine == Engine::Postgres {
        outcome.exits(3).says("restored from a dump; run `rowtap install`");
        restored.rowtap("install").exits(0);
    } else {
        outcome.exits(0);
    }
    restored.conclude(&mut replay);
    assert!(replay.rows("t").all(|row| !row.contains_key("secret")));
    assert_eq!(db.status()["tables"][1]["pending"], 1, "the copy's triggers wrote to the original");
}

/// Installs on a table, and restores the schema alone in another database.
fn restore_schema(db: &mut Database) -> Database {
    db.sql("create table t(id int primary key, secret int, v int); create table plain(id int primary key)");
    db.install("t plain --exclude-column t.secret --where 'plain=id > 1'");
    let mut restored = Database::new(&db.server);
    restored.asked = db.asked.lock().unwrap().clone().into();
    let (program, schema_only) = match db.engine {
        Engine::Postgres => ("pg_dump", "--schema-only"),
        Engine::MySql | Engine::MariaDb => ("mysqldump", "--no-data"),
        _ => {
            restored.sql(&db.app.column("select sql from sqlite_master where sql is not null").join(";"));
            return restored;
        }
    };
    restored.pipe(&db.client(program).unwrap().arg(schema_only).output().unwrap().stdout);
    restored
}

fn a_schema_without_rows_can_be_uninstalled(db: &mut Database) {
    let mut restored = restore_schema(db);
    restored.sql("insert into t values (1, 2, 3)");
    restored.rowtap("drain --to -").exits(1).says("restore of the schema alone");
    restored.rowtap("uninstall --all").exits(1).says("--force");
    restored.rowtap("uninstall --all --force").exits(0).says("plain");
    assert_eq!(restored.traces(), [""; 0]);
}

fn a_schema_without_rows_is_captured_as_before(db: &mut Database) {
    let (mut restored, mut replay) = (restore_schema(db), Replay::default());
    restored.sql("insert into t values (1, 2, 3); insert into plain values (1), (2)");
    if db.engine == Engine::Postgres {
        restored.rowtap("install").exits(0);
    } else {
        restored.rowtap("install").exits(3).says("withholds secret").says("--where again");
        restored.rowtap("install --exclude-column t.secret --where 'plain=id > 1'").exits(0);
    }
    assert_eq!(restored.drain(&mut replay).len(), 2);
    assert!(replay.rows("t").all(|row| !row.contains_key("secret")));
    restored.sql("delete from plain where id = 1; update t set v = 4");
    restored.conclude(&mut replay);
}
