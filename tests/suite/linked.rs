//! Adopted tables with foreign keys among them. The database of each test keeps the copy.

use crate::copies::source;
use crate::database::Database;
use crate::rowtap::Outcome;
use crate::server::{ALL, Engine};

crate::tests! {
    ALL => [parents_come_first_and_go_last, keys_that_form_a_cycle_are_kept, rows_wait_while_a_key_refuses_them, a_repair_takes_the_same_order],
}

/// A source with these tables, which `copy` has too.
fn twin(copy: &mut Database, schema: &str) -> Database {
    schema.split(';').for_each(|statement| drop(copy.sql(statement)));
    source(&schema.split(';').filter(|statement| !statement.contains("alter")).collect::<Vec<_>>().join(";"))
}

#[track_caller]
fn assert_alike(db: &Database, copy: &Database, tables: &[&str]) {
    for query in tables.iter().map(|table| format!("select * from {table}")) {
        assert_eq!(copy.rows(&query), db.rows(&query));
    }
    assert!(!copy.traces().concat().contains("shadow"));
}

fn parents_come_first_and_go_last(copy: &mut Database) {
    let mut db = twin(
        copy,
        "create table parent(id int primary key, name varchar(9) not null unique);
         create table child(id int primary key, up int not null, boss int,
           foreign key (up) references parent(id), foreign key (boss) references child(id))",
    );
    db.sql("insert into parent values (1, 'a'), (2, 'b'), (3, 'c'); insert into child values (1, 1, 2), (2, 2, null)");
    let killed = format!("drain --to {} --adopt --batch-size 2", copy.as_destination());
    assert_eq!(Outcome::of(db.command(&killed).env("ROWTAP_CRASH_AT", "committed:2")).exit, None);
    for (change, resend) in [
        ("select 1", false),
        (
            "delete from parent where id = 3; insert into parent values (4, 'c'); insert into child values (3, 4, 1)",
            false,
        ),
        (
            "insert into child values (4, 4, 3); update child set up = 4, boss = 4 where id = 1; delete from parent where id = 1",
            false,
        ),
        (
            "delete from child where id <> 2; delete from parent where id = 4; insert into parent values (5, 'e'); update child set up = 5",
            true,
        ),
        ("delete from child; delete from parent", false),
    ] {
        db.sql(change);
        if resend {
            db.rowtap("resend child parent").exits(0);
        }
        db.copy_to(copy, "--adopt --batch-size 2").exits(0);
        assert_alike(&db, copy, &["parent", "child"]);
    }
}

fn keys_that_form_a_cycle_are_kept(copy: &mut Database) {
    let schema = if copy.engine == Engine::Sqlite {
        "create table store(id int primary key, manager int not null references staff);
         create table staff(id int primary key, store int not null references store)"
    } else {
        "create table store(id int primary key, manager int not null);
         create table staff(id int primary key, store int not null, foreign key (store) references store(id));
         alter table store add foreign key (manager) references staff(id)"
    };
    let mut db = twin(copy, schema);
    for change in [
        "insert into store values (1, 1), (2, 2); insert into staff select * from store",
        "delete from store where id = 1; delete from staff where id = 1",
    ] {
        db.sql(change);
        db.copy_to(copy, "--adopt").exits(0);
        assert_alike(&db, copy, &["store", "staff"]);
    }
    db.sql("insert into store values (3, 9); insert into staff values (3, 3)");
    db.copy_to(copy, "").exits(3).says("its rows wait at the destination");
    assert_eq!(copy.rows("select id from store"), ["2"]);
}

fn rows_wait_while_a_key_refuses_them(copy: &mut Database) {
    let mut db = twin(
        copy,
        "create table parent(id int primary key); create table other(id int primary key);
         create table child(id int primary key, up int, foreign key (up) references parent(id))",
    );
    db.sql("insert into child values (1, 1); insert into other values (1)");
    db.copy_to(copy, "--adopt --mode soft-delete").exits(3).says("its rows wait at the destination");
    assert_eq!(copy.rows("select id from other"), ["1"]);
    db.sql("insert into parent values (1), (2); insert into child values (2, 2)");
    db.copy_to(copy, "").exits(0);
    db.sql("update child set up = 1 where id = 2; delete from child where id = 2; delete from parent where id = 2");
    db.copy_to(copy, "").exits(0);
    let marked = "select id, up, case when _deleted_at is null then 'here' else 'gone' end from child";
    assert_eq!(copy.rows(marked), ["1 1 here", "2 1 gone"]);
}

fn a_repair_takes_the_same_order(copy: &mut Database) {
    let schema = "create table parent(id int primary key);
                  create table child(id int primary key, up int not null, foreign key (up) references parent(id))";
    copy.sql(schema);
    let (mut db, repair) = (Database::sqlite(), format!("verify --repair '*' --adopt --to {}", copy.as_destination()));
    db.sql(&format!("{schema}; insert into child values (1, 1)"));
    db.rowtap(&repair).exits(3).says("its rows wait at the destination");
    for change in ["insert into parent values (1)", "update parent set id = 2; update child set id = 2, up = 2"] {
        db.sql(change);
        db.rowtap(&repair).exits(0);
        assert_alike(&db, copy, &["parent", "child"]);
    }
}
