//! Random writes, rollbacks, DDL and drains. `ROWTAP_TEST_SEEDS=FROM..TO` tries other seeds.
//!
//! Every story replays JSON Lines. With DDL, every third seed also feeds the typed consumers, which lag by turns.

mod column;
mod consumers;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::Value;

use self::column::{Column, Type, canonical};
use self::consumers::CONSUMERS;
use crate::database::Database;
use crate::replay::{Event, Image, Replay};
use crate::server::{ALL, Engine};

crate::tests! {
    ALL => [the_replay_equals_the_source_whatever_is_written, the_replay_equals_the_source_whatever_is_altered],
}

fn the_replay_equals_the_source_whatever_is_written(db: &mut Database) {
    each_seed(db, false);
}

fn the_replay_equals_the_source_whatever_is_altered(db: &mut Database) {
    each_seed(db, true);
}

fn each_seed(db: &Database, alters: bool) {
    for seed in crate::seeds(0..3) {
        let (db, rng, replay) = (Database::new(&db.server), Rng::with_seed(seed), Replay::default());
        let first = [
            ("a", Type::Integer),
            ("b", Type::Integer),
            ("m", Type::Decimal(5, 2)),
            ("w", Type::Timestamp(3)),
            ("s", Type::Text(4)),
        ];
        let columns = TABLES.map(|_| first.map(|(name, of)| Column { name: name.into(), of }).to_vec());
        let copy = (alters && seed % 3 == 0).then(|| Database::new(&db.server));
        Story { db, copy, rng, replay, columns, names: 0, told: vec![format!("-- seed {seed}")] }.tell(alters);
    }
}

/// A parent, its child by a cascading key, and a table with no key.
const TABLES: [&str; 3] = ["p", "c", "h"];

struct Story {
    db: Database,
    /// Where the copies are, if the story has typed consumers.
    copy: Option<Database>,
    rng: Rng,
    replay: Replay,
    /// Of each table, those that DDL may touch.
    columns: [Vec<Column>; 3],
    names: u32,
    told: Vec<String>,
}

impl Drop for Story {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.told.join("\n"));
        }
    }
}

impl Story {
    fn tell(&mut self, alters: bool) {
        let rest = self.columns[0]
            .iter()
            .map(|Column { name, of }| format!("{name} {}", of.declared(self.db.engine)))
            .join(", ");
        self.sql(&format!("create table p(id int primary key, u int unique, {rest})"));
        self.sql(&format!(
            "create table c(id int primary key, u int, {rest}, \
             foreign key (u) references p(id) on delete cascade on update cascade)"
        ));
        self.sql(&format!("create table h(id int, u int, {rest})"));
        if self.db.engine == Engine::Sqlite {
            self.sql("pragma foreign_keys = on");
        }
        (0..20).for_each(|_| self.write());
        self.rowtap("install --all");
        self.drain_typed(&CONSUMERS);
        for _ in 0..100 {
            match self.rng.u8(..100) {
                0..8 => {
                    self.drain();
                    let consumer = self.rng.choice(CONSUMERS).unwrap();
                    self.drain_typed(&[consumer]);
                }
                8..18 if alters => self.alter(),
                18..20 if alters => self.rowtap("install"),
                20..35 => self.transaction(),
                _ => self.write(),
            }
        }
        self.drain();
        self.drain_typed(&CONSUMERS);
        self.drain();
        assert!(alters || self.replay.resent.is_empty(), "sent again: {:?}", self.replay.resent);
        for consumer in CONSUMERS.iter().filter(|_| self.copy.is_some()) {
            self.db.rowtap(&format!("drop-consumer {consumer}"));
        }
        self.db.remove_rowtap();
    }

    fn sql(&mut self, sql: &str) {
        self.told.push(format!("{sql};"));
        self.db.sql(sql);
    }

    fn rowtap(&mut self, arguments: &str) {
        self.told.push(format!("--! rowtap {arguments}"));
        self.db.rowtap(arguments).exits(0);
    }

    fn drain(&mut self) {
        let size = self.rng.choice([1, 3, 10, 1000]).unwrap();
        self.told.push(format!("--! drain --batch-size {size}"));
        let outcome = self.db.rowtap(&format!("drain --to - --batch-size {size}"));
        self.apply(outcome.events());
        if outcome.exit == Some(3) && self.replay.lenient && self.db.engine != Engine::Postgres {
            self.rowtap("install");
            self.apply(self.db.rowtap("drain --to -").exits(0).events());
        } else {
            outcome.exits(0);
        }
        for (table, columns) in TABLES.into_iter().zip(&self.columns) {
            let text = |row: &Image, name: &str| row.get(name).and_then(Value::as_str).unwrap_or("null").to_owned();
            let row = |row: &Image| consumers::names(columns).into_iter().map(|name| text(row, name)).collect_vec();
            let replayed = self.replay.rows(table).map(row).sorted().collect_vec();
            assert_eq!(replayed, consumers::source_rows(&mut self.db, table, columns), "{table}");
        }
        self.replay.lenient = false;
    }

    /// Values are replayed as text, which stays the same when their column is widened.
    fn apply(&mut self, mut events: Vec<Event>) {
        let images =
            events.iter_mut().flat_map(|event| [&mut event.key, &mut event.before, &mut event.after]).flatten();
        for value in images.flat_map(Image::values_mut).filter(|value| !value.is_null()) {
            *value = canonical(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).into();
        }
        self.replay.apply_all(&events);
    }

    fn drain_typed(&mut self, chosen: &[&str]) {
        for consumer in chosen.iter().filter(|consumer| **consumer != "parquet" || crate::variable("duckdb").is_some())
        {
            let Some(copy) = &mut self.copy else { return };
            // A consumer learns a column's type from a row.
            let touches =
                TABLES.map(|table| format!("delete from {table} where id = -1; insert into {table}(id) values (-1);"));
            self.told.push(format!("{}\n-- {consumer} is drained", touches.concat()));
            self.db.sql(&touches.concat());
            consumers::drain_and_compare(&mut self.db, copy, consumer, &self.columns);
        }
    }

    fn transaction(&mut self) {
        self.sql("begin");
        (0..self.rng.u8(1..6)).for_each(|_| self.write());
        let end = if self.rng.u8(..3) == 0 { "rollback" } else { "commit" };
        self.sql(end);
    }

    fn write(&mut self) {
        if self.db.engine == Engine::Postgres && self.rng.u8(..8) == 0 {
            self.told.push("-- the switches are flipped".into());
            self.db.flip_switches();
        }
        let which = self.rng.usize(..3);
        let (table, Column { name: column, of }) = (TABLES[which], self.rng.choice(&self.columns[which]).unwrap());
        let [id, u, digit] = [(); 3].map(|()| self.rng.u8(..8));
        let value = of.value(digit);
        let row = format!("into {table}(id, u, {column}) values ({id}, {u}, {value})");
        let sql = match (self.rng.u8(..12), self.db.engine) {
            (0..4, _) => format!("insert {row}"),
            (4, _) => format!("update {table} set {column} = {value} where id <= {id}"),
            (5, _) => format!("update {table} set {column} = null, u = {u} where id = {id}"),
            (6, _) => format!("update {table} set id = {u} where id = {id}"),
            (7, _) => format!("delete from {table} where id between {id} and {id} + 1"),
            (8, _) => format!("update {table} set id = id + 1"),
            (_, Engine::Postgres) if self.rng.bool() && table != "h" => {
                format!("insert {row} on conflict (id) do update set {column} = {value}")
            }
            (_, Engine::Postgres) => format!(
                "with gone as (delete from {table} where id <= {id} returning id, u) \
                 insert into {table}(id, u, {column}) select id, u, {value} from gone"
            ),
            (_, Engine::SqlServer) if self.db.server.babelfish => format!("update {table} set id = 7 - id"),
            (_, Engine::SqlServer) => format!(
                "merge {table} as t using (values ({id}, {u})) as s (id, u) on t.u = s.u \
                 when not matched then insert (id, u) values (s.id, s.u) \
                 when not matched by source and t.id <= {id} then delete;"
            ),
            (9, Engine::Sqlite) => format!("update or replace {table} set u = {u} where id >= {id}"),
            (10, Engine::Sqlite) => format!("insert or ignore {row}"),
            (9, Engine::MySql | Engine::MariaDb) => format!("update ignore {table} set id = id + 1 where id >= {id}"),
            (10, Engine::MySql | Engine::MariaDb) => format!("insert {row} on duplicate key update {column} = {value}"),
            _ => format!("replace {row}"),
        };
        self.told.push(format!("{sql};"));
        if let Err(error) = self.db.app.attempt(&sql) {
            let own_fault = ["constraint", "Duplicate", "duplicate", "FOREIGN KEY", "aborted"]
                .iter()
                .any(|word| error.contains(word));
            assert!(own_fault && !error.contains("rowtap"), "{error}");
            self.told.push("-- which failed".into());
        }
    }

    fn alter(&mut self) {
        let which = self.rng.usize(..3);
        let (table, place) = (TABLES[which], self.rng.usize(..self.columns[which].len()));
        self.names += 1;
        let (Column { name: old, of }, new) = (self.columns[which][place].clone(), format!("n{}", self.names));
        let twin = self.columns[which].iter().find(|other| other.of == of && other.name != old).cloned();
        let alter = |change: String| format!("alter table {table} {change}");
        self.replay.lenient = true;
        match (self.rng.u8(..11), self.db.engine) {
            (3 | 6, _) if self.db.server.babelfish => {}
            // A default is an object of its own, which would keep the column from being dropped.
            (0, Engine::SqlServer) => self.sql(&alter(format!("add {new} int not null default 3"))),
            (kind @ 0..2, engine) => {
                let default = if kind == 0 { format!("default {}", of.value(3)) } else { String::new() };
                self.sql(&alter(format!("add {new} {} {default}", of.declared(engine))));
                self.columns[which].push(Column { name: new, of });
            }
            (2, engine) if self.columns[which].len() > 1 => {
                if engine == Engine::Sqlite {
                    self.rowtap(&format!("install --exclude-column {table}.{old}"));
                }
                self.sql(&alter(format!("drop column {old}")));
                self.columns[which].remove(place);
                if engine == Engine::Sqlite {
                    // A column that is added later could otherwise be the excluded one, renamed.
                    self.rowtap("install");
                }
            }
            (3, _) => {
                self.sql(&alter(format!("rename column {old} to {new}")));
                self.columns[which][place].name = new;
            }
            (4, Engine::Postgres) if of == Type::Integer => {
                self.sql(&alter(format!("alter {old} type bigint using {old} + 1")))
            }
            (4 | 8.., engine) if engine != Engine::Sqlite => {
                let wider = of.wider().declared(engine);
                self.sql(&alter(match engine {
                    Engine::Postgres => format!("alter {old} type {wider}"),
                    Engine::SqlServer => format!("alter column {old} {wider}"),
                    _ => format!("modify {old} {wider}"),
                }));
                self.columns[which][place].of = of.wider();
            }
            (5, Engine::Sqlite) => self.sql("vacuum"),
            (5, _) => self.sql(&format!("truncate table {}", TABLES[which.max(1)])),
            (6, _) if let Some(Column { name: other, .. }) = twin => {
                for (from, to) in [(&old, &new), (&other, &old), (&new, &other)] {
                    self.sql(&alter(format!("rename column {from} to {to}")));
                }
            }
            _ => self.rowtap(&format!("resend {table}")),
        }
    }
}
