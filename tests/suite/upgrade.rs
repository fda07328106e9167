//! Today's binary takes over what the released one wrote. `ROWTAP_TEST_RELEASED` names the released binary.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use crate::crash::StopOnDrop;
use crate::database::Database;
use crate::replay::{Event, Replay};
use crate::rowtap::{Outcome, load, rounds, until};
use crate::server::{ALL, Engine, MYSQL, SQLITE};
use crate::session::Session;

crate::tests! {
    ALL => [
        an_old_source_is_drained_with_no_dba_and_uninstalled,
        install_upgrades_under_a_backlog_and_a_writer,
        the_printed_sql_upgrades,
    ],
    SQLITE => [old_triggers_that_fail_on_a_bare_default_are_named_and_mended],
}

/// Runs `act` with the released binary in place of today's.
pub fn released<T>(db: &mut Database, act: impl FnOnce(&mut Database) -> T) -> T {
    let today = std::mem::replace(&mut db.binary, crate::variable("released").unwrap().into());
    let result = act(db);
    db.binary = today;
    result
}

fn create_tables(db: &mut Database) {
    db.sql("create table customers(id int primary key, visits int, card varchar(20))");
    db.sql(
        "create table orders(id int primary key, customer int, touched int, \
         foreign key (customer) references customers(id) on delete cascade on update cascade)",
    );
    db.sql("create table notes(customer int, line varchar(20))");
    let readings = "create table readings(id int primary key, v int)";
    if db.engine == Engine::Postgres {
        db.sql(&format!(
            "{readings} partition by hash (id);
            create table readings_0 partition of readings for values with (modulus 2, remainder 0);
            create table readings_1 partition of readings for values with (modulus 2, remainder 1);
            create function touch() returns trigger language plpgsql as $$ begin
              update orders set touched = touched + 1 where id = new.id; return null;
            end $$;
            create trigger \"A touch\" after insert or update of customer on orders for each row execute function touch()"
        ));
    } else {
        db.sql(readings);
    }
    db.sql("insert into customers values (0, 0, 'secret')");
}

/// Makes every kind of change. `number` must be new.
fn trade(session: &mut Session, number: u32) {
    let [kept, gone, moved] = [1, 2, 3].map(|offset| number * 10 + offset);
    for statement in [
        "update customers set visits = visits + 1 where id = 0".into(),
        format!("insert into customers values ({kept}, 0, 'secret'), ({gone}, 0, 'secret')"),
        format!("insert into orders values ({kept}, {kept}, 0), ({gone}, {gone}, 0)"),
        format!("update customers set id = {moved} where id = {kept}"),
        format!("delete from customers where id = {gone}"),
        format!("insert into notes values ({kept}, 'twice'), ({kept}, 'twice'), ({gone}, 'once')"),
        format!("update notes set line = 'changed' where customer = {gone}"),
        format!("insert into readings values ({kept}, 0), ({gone}, 0)"),
        format!("update readings set v = 1 where id = {kept}"),
        format!("update readings set id = {moved} where id = {gone}"),
    ] {
        session.sql(&statement);
    }
}

/// A source as the released binary left it. Each of its three consumers has a batch in doubt, and a backlog behind it.
struct Inherited<'a> {
    db: &'a mut Database,
    copy: Database,
    piped: Replay,
    loaded: Replay,
    /// What the pipe got from the drain that was killed.
    in_doubt: Vec<Event>,
    /// The batch of which the directory has one file.
    half_published: u64,
    trades: u32,
}

impl<'a> Inherited<'a> {
    /// The drain into the copy is killed at `copy_step`.
    fn new(db: &'a mut Database, copy_step: &str) -> Self {
        create_tables(db);
        let copy = Database::new(&db.server);
        let mut state = Self {
            db,
            copy,
            piped: Replay::default(),
            loaded: Replay::default(),
            in_doubt: Vec::new(),
            half_published: 0,
            trades: 0,
        };
        if state.db.engine == Engine::Sqlite {
            state.db.sql("pragma foreign_keys = on");
        }
        state.trade();
        let drains = state.drains();
        released(state.db, |db| {
            db.rowtap("install customers orders notes readings --exclude-column customers.card").exits(0);
            if MYSQL.contains(&db.engine) {
                // While the catalog's times are under two seconds old, each table gets a batch of its own.
                std::thread::sleep(Duration::from_millis(2100));
            }
            let [pipe, ..] = drains.each_ref().map(|drain| db.rowtap(drain).exits(0));
            state.piped.apply_all(&pipe.events());
            state.loaded.apply_all(&load(&db.path("files")));
        });
        state.trade();
        released(state.db, |db| {
            let killed = drains.iter().zip(["committed", "published-file", copy_step]).map(|(drain, step)| {
                let outcome = Outcome::of(db.command(drain).env("ROWTAP_CRASH_AT", step));
                assert_eq!(outcome.exit, None, "it was not killed: {}", outcome.stderr);
                outcome
            });
            state.in_doubt = killed.flat_map(|outcome| outcome.events()).collect();
        });
        let tables = ["customers", "orders", "notes", "readings"];
        assert!(tables.iter().all(|table| state.in_doubt.iter().any(|event| event.table == *table)));
        state.half_published = only_published_batch(state.db);
        state.trade();
        state
    }

    fn trade(&mut self) {
        self.trades += 1;
        trade(&mut self.db.app, self.trades);
    }

    fn drains(&self) -> [String; 3] {
        [("pipe", "-"), ("files", "files"), ("copy", &self.copy.as_destination())]
            .map(|(consumer, to)| format!("drain --consumer {consumer} --to {to}"))
    }

    /// Drains each consumer, and shows that each is right and was sent no table again. Returns the three outcomes.
    fn drain(&mut self) -> [Outcome; 3] {
        let outcomes = self.drains().map(|drain| self.db.rowtap(&drain).exits(0));
        for outcome in &outcomes {
            assert!(!outcome.stderr.contains("again:") && !outcome.stdout.contains("secret"), "{outcome:?}");
        }
        let (piped, loaded) = (outcomes[0].events(), load(&self.db.path("files")));
        let in_doubt = std::mem::take(&mut self.in_doubt);
        if let Some(first) = in_doubt.first() {
            let repeated: Vec<_> = piped.iter().filter(|event| event.batch == first.batch).cloned().collect();
            assert_eq!(repeated, in_doubt, "the pipe's batch in doubt must come again under its numbers");
            let finished = loaded.iter().filter(|event| event.batch == self.half_published).count();
            assert_eq!(finished, in_doubt.len(), "the directory's batch in doubt must be finished under its number");
        }
        for (replay, events) in [(&mut self.piped, piped), (&mut self.loaded, loaded)] {
            assert!(events.iter().all(|event| !matches!(&*event.op, "snapshot" | "truncate")), "a table was resent");
            replay.apply_all(&events);
            replay.compare_all(self.db, &[]);
        }
        for query in [
            "select id, visits from customers",
            "select id, customer, touched from orders",
            "select customer, line from notes",
            "select id, v from readings",
        ] {
            assert_eq!(self.copy.rows(query), self.db.rows(query), "{query}");
        }
        outcomes
    }

    /// Whether the ETL role can read the excluded column. Only a hosted server has that role.
    fn etl_reads_the_card(&self) -> Option<bool> {
        let mut url: url::Url = self.db.etl.as_ref()?.1.parse().unwrap();
        // The test's driver cannot go through a pooler.
        url.set_port(self.db.server.url.as_ref()?.port()).unwrap();
        let refusal = Session::open(self.db.engine, url.as_str()).attempt("select card from customers").err();
        Some(refusal.inspect(|refusal| assert!(refusal.contains("denied"), "{refusal}")).is_none())
    }

    /// Shows all that must hold after an upgrade, and uninstalls.
    fn conclude_upgrade(mut self) {
        self.trade();
        for outcome in self.drain().into_iter().chain([self.db.rowtap("status").exits(0)]) {
            assert!(!asks_for_install(&outcome), "{outcome:?}");
        }
        assert_ne!(self.etl_reads_the_card(), Some(true), "the ETL role still reads the excluded column");
        as_dba(self.db, "install --check").exits(0);

        self.trade();
        released(self.db, |db| {
            for command in ["drain --consumer pipe --to -", "status", "install", "uninstall --all --force"] {
                assert_eq!(db.rowtap(command).exits(1).says("format 2").stdout, "");
            }
        });
        self.drain();
        self.uninstall();
    }

    fn uninstall(mut self) {
        self.db.rowtap("uninstall --all").exits(0);
        assert_eq!(self.db.traces(), [""; 0]);
        self.trade();
    }
}

/// With no `--grant`, so rowtap must remember the role.
fn as_dba(db: &Database, arguments: &str) -> Outcome {
    Outcome::of(&mut db.command_as(&db.url, arguments))
}

fn asks_for_install(outcome: &Outcome) -> bool {
    outcome.stdout.contains("rowtap install") || outcome.stderr.contains("rowtap install")
}

/// The number in the name of the one data file that a killed drain published.
fn only_published_batch(db: &Database) -> u64 {
    let entries =
        |folder: std::path::PathBuf| folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let tables = entries(db.path("files")).filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('.'));
    let [file] = &tables.flat_map(entries).collect::<Vec<_>>()[..] else { panic!("there is not just one file") };
    file.file_stem().unwrap().to_str().unwrap().parse().unwrap()
}

fn an_old_source_is_drained_with_no_dba_and_uninstalled(db: &mut Database) {
    let mut state = Inherited::new(db, "committed");
    // On these tables, the released triggers of the other engines have no known fault.
    let faulty = matches!(state.db.engine, Engine::Postgres | Engine::MySql | Engine::MariaDb);
    for outcome in [state.db.rowtap("status").exits(0)].into_iter().chain(state.drain()) {
        assert_eq!(asks_for_install(&outcome), faulty, "{outcome:?}");
    }
    state.trade();
    state.drain();
    state.uninstall();
}

fn install_upgrades_under_a_backlog_and_a_writer(db: &mut Database) {
    let mut state = Inherited::new(db, "journalled");
    assert_ne!(state.etl_reads_the_card(), Some(false), "the released binary granted the whole table");
    let (stop, trades, mut session) = (&AtomicBool::new(false), &AtomicU32::new(state.trades), state.db.session());
    if state.db.engine == Engine::Sqlite {
        session.sql("pragma foreign_keys = on");
    }
    std::thread::scope(|scope| {
        let _stopper = StopOnDrop(stop);
        let writer = scope.spawn(move || {
            for _ in rounds(0).take_while(|_| !stop.load(Ordering::Relaxed)) {
                trade(&mut session, trades.fetch_add(1, Ordering::Relaxed) + 1);
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        let await_a_trade = || {
            let before = trades.load(Ordering::Relaxed);
            until("the writer goes on", || trades.load(Ordering::Relaxed) > before + 1 || writer.is_finished());
        };
        await_a_trade();
        as_dba(state.db, "install").exits(0).says("updated");
        await_a_trade();
    });
    state.trades = trades.load(Ordering::Relaxed);
    state.conclude_upgrade();
}

fn the_printed_sql_upgrades(db: &mut Database) {
    let state = Inherited::new(db, "committed");
    let script = as_dba(state.db, "install --dry-run").exits(0).stdout;
    released(state.db, |db| db.rowtap("status").exits(0));
    state.db.pipe(script.as_bytes());
    state.conclude_upgrade();
}

fn old_triggers_that_fail_on_a_bare_default_are_named_and_mended(db: &mut Database) {
    db.sql("create table t(id integer primary key, state text not null default active, n int, unique (state, n))");
    let mut replay = released(db, |db| db.install("t"));
    let insert = "insert into t(n) values (1)";
    assert!(db.session().attempt(insert).is_err_and(|error| error.contains("no such column")));
    let advice =
        |db: &Database| ["status", "drain --to -"].map(|command| asks_for_install(&db.rowtap(command).exits(0)));
    assert_eq!(advice(db), [true; 2]);
    db.rowtap("install").exits(0);
    assert_eq!(advice(db), [false; 2]);
    db.sql(insert);
    db.conclude(&mut replay);
}
