//! Steps the same sessions through two databases, one of them captured, and compares every answer.
//!
//! Sessions that run freely never meet in the same way twice, so their answers cannot be compared. Here a seed picks
//! the next session and its statement. That is sent to both databases, and the next is picked only once it has ended
//! or the server says that it is blocked. One blocked statement may stay so while other sessions go on, which is how
//! cascades meet the rows that others are writing.
//!
//! With two blocked statements, the server chooses which goes first, or which is the victim of a deadlock. So a round
//! is given up there, and only its errors are judged. Each round has keys of its own, and the next starts afresh.

use std::sync::LazyLock;

use itertools::Itertools;
use regex_lite::Regex;

use super::shop::{Role, Shop, TABLES};
use super::workload::Workload;
use super::world::{Answer, Progress, World};
use crate::server::{Engine, MYSQL, Server};
use crate::session::Session;

/// Few enough for each Postgres table to stay on one page. Beyond that, where a row lands depends on the drain's
/// snapshots, and with it the order of scans and the reach of predicate locks.
const ROUNDS: usize = 10;
const STEPS: usize = 40;

const ROLES: [Role; 4] = [Role::Owner, Role::Writer, Role::Writer, Role::Dba];
const OWNER: usize = 0;

/// Gives its session a last generated id.
const TAKE_A_TICKET: &str = "insert into tickets(v) values (0)";

/// The errors that the workload can cause by itself, apart from deadlocks.
static OWN_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = "duplicate|unique constraint|foreign key|could not serialize|no partition|moved to another partition|\
                 definition has changed";
    Regex::new(&format!("(?i){kinds}")).unwrap()
});

pub fn run(server: &Server, level: &str, seed: u64) -> String {
    let (plain, mut captured) = (Shop::new(server, level), Shop::new(server, level));
    let follower = captured.capture();
    let mut lockstep = Lockstep {
        engine: server.engine,
        gap_locks: (MYSQL.contains(&server.engine) && !level.starts_with("read "))
            .then(|| (captured.db.session(), captured.db.name.clone())),
        reads_dirty_rows: level == "read uncommitted",
        worlds: [&plain, &captured].map(|shop| World::new(shop, &ROLES)),
        workload: Workload::new(server, seed ^ xxhash_rust::xxh3::xxh3_64(level.as_bytes())),
        holds: [Holds::Nothing; ROLES.len()],
        blocked: None,
        counts: Counts::default(),
        transcript: Transcript(vec![format!("-- seed {seed}, {level}")]),
    };
    (0..ROUNDS).for_each(|_| lockstep.round());
    let Lockstep { worlds, counts, transcript: _transcript, .. } = lockstep;
    drop(worlds);
    follower.conclude(&captured.db);
    assert!(counts.waits > 0 || server.engine == Engine::Sqlite, "the sessions never met: {counts:?}");
    format!("{counts:?}")
}

/// What a session holds between its statements.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Nothing,
    Transaction,
    /// By MySQL's LOCK TABLES.
    Table(&'static str),
}

#[derive(Debug, Default)]
struct Counts {
    statements: u32,
    /// Statements that failed alike in both databases.
    errors: u32,
    waits: u32,
    /// Statements that were blocked in the captured database alone.
    added_waits: u32,
    /// Deadlocks of the one kind that capture cannot avoid.
    added_gap_deadlocks: u32,
    rounds_given_up: u32,
}

/// Printed if the test fails.
struct Transcript(Vec<String>);

impl Drop for Transcript {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0.join("\n"));
        }
    }
}

struct GivenUp;

struct Lockstep {
    engine: Engine,
    /// Where InnoDB locks gaps: an administrator's session, and the name of the captured database.
    gap_locks: Option<(Session, String)>,
    reads_dirty_rows: bool,
    /// Without capture, and with it.
    worlds: [World; 2],
    workload: Workload,
    holds: [Holds; ROLES.len()],
    /// The session whose statement is blocked in both databases.
    blocked: Option<usize>,
    counts: Counts,
    transcript: Transcript,
}

impl Lockstep {
    fn round(&mut self) {
        self.note("-- a new round".into());
        for statement in self.workload.next_round() {
            self.run_to_end(OWNER, &statement);
        }
        for session in 0..ROLES.len() {
            self.run_to_end(session, TAKE_A_TICKET);
        }
        if (0..STEPS).try_for_each(|_| self.step()).and_then(|()| self.commit_all()).is_ok() {
            for table in TABLES {
                self.run_to_end(OWNER, &self.workload.rows(table));
            }
        }
    }

    fn step(&mut self) -> Result<(), GivenUp> {
        let session = self.pick_session();
        let (table, kind) = (self.workload.table(), self.workload.rng.u8(..100));
        let (workload, engine, quiet) = (&mut self.workload, self.engine, self.blocked.is_none());
        let (sql, holds) = match (self.holds[session], kind) {
            (Holds::Table(_), ..30) => ("unlock tables".into(), Holds::Nothing),
            (holds @ Holds::Table(table), _) => (workload.write(table), holds),
            (Holds::Transaction, 24..50) if !quiet => ("commit".into(), Holds::Nothing),
            (holds, 50..70) if !quiet => (workload.add_child(), holds),
            (Holds::Transaction, ..14) => ("commit".into(), Holds::Nothing),
            (Holds::Transaction, 14..20) => ("rollback".into(), Holds::Nothing),
            (holds @ Holds::Transaction, 20..24) if engine == Engine::Postgres => (workload.lock(table), holds),
            (Holds::Nothing, ..50) => (workload.begin().into(), Holds::Transaction),
            (Holds::Nothing, 50..54) if quiet && MYSQL.contains(&engine) => {
                let lock = workload.lock(table);
                self.run_ahead_of_others(session, &lock);
                self.holds[session] = Holds::Table(table);
                return Ok(());
            }
            (Holds::Nothing, 54..80) if quiet && session == OWNER => {
                let upkeep = workload.upkeep();
                self.run_ahead_of_others(session, &upkeep);
                self.redefine_last_rowid(session);
                return Ok(());
            }
            // How far a blocked cascade has come is no promise.
            (holds, 88..) if quiet || !self.reads_dirty_rows => (workload.read(table), holds),
            (holds, _) => (workload.write(table), holds),
        };
        self.holds[session] = holds;
        self.advance(session, &sql)
    }

    fn pick_session(&mut self) -> usize {
        let busy = self.holds.iter().position(|holds| *holds != Holds::Nothing);
        let free = (0..ROLES.len()).filter(|session| Some(*session) != self.blocked).collect_vec();
        // SQLite has one writer at a time.
        busy.filter(|_| self.engine == Engine::Sqlite).unwrap_or_else(|| self.workload.rng.choice(free).unwrap())
    }

    /// Runs a statement that locks a whole table, and that must end alike in both databases. The other sessions roll
    /// back if they block it. On MySQL they always do: it may be the drain that blocks it, which no seed decides.
    fn run_ahead_of_others(&mut self, session: usize, sql: &str) {
        self.send(session, sql);
        if self.progress(session) != [Progress::Done; 2] || MYSQL.contains(&self.engine) {
            self.roll_back_all_but(&[session]);
        }
        self.compare(session);
    }

    /// Sends a statement, and deals with it and with the blocked one, which it may have released.
    fn advance(&mut self, session: usize, sql: &str) -> Result<(), GivenUp> {
        self.send(session, sql);
        let running = [session].into_iter().chain(self.blocked).collect_vec();
        let progress = running.iter().map(|session| self.progress(*session)).collect_vec();
        let added = |[plain, captured]: &[Progress; 2]| *plain == Progress::Done && *captured == Progress::Waits;
        if progress.iter().any(added) {
            // On MySQL, the triggers of a cascade must lock rows that the cascade may never reach.
            assert!(self.engine != Engine::Postgres, "a statement is blocked only under capture");
            self.counts.added_waits += 1;
        }
        let deadlock = |world: &World| running.iter().filter_map(|session| world.answer(*session)).any(is_deadlock);
        if running.len() == 2 && (progress[0] != [Progress::Done; 2] || self.worlds.iter().any(deadlock)) {
            let waits_plainly = progress.iter().all(|[plain, _]| *plain != Progress::Done);
            self.give_up(&running, waits_plainly);
            return Err(GivenUp);
        }
        for (session, progress) in running.into_iter().zip(progress) {
            self.settle(session, progress);
        }
        Ok(())
    }

    /// Goes on with a statement that is the only one still running, if it is running.
    fn settle(&mut self, session: usize, progress: [Progress; 2]) {
        // MySQL would not detect a deadlock between a row lock and LOCK TABLES.
        if progress == [Progress::Waits; 2] && !matches!(self.holds[session], Holds::Table(_)) {
            if self.blocked.replace(session).is_none() {
                self.note(format!("-- {session} is blocked"));
                self.counts.waits += 1;
            }
            return;
        }
        self.blocked.take_if(|blocked| *blocked == session);
        if progress == [Progress::Done; 2] {
            return self.compare(session);
        }
        // Once the others have rolled back, the answer is the same whether or not the statement waited for them.
        self.note(format!("-- {session}, without and with capture: {progress:?}"));
        self.roll_back_all_but(&[session]);
        self.compare(session);
        self.end(session, "commit");
    }

    /// Ends all transactions, while the two statements of `running` may end differently in the two databases.
    fn give_up(&mut self, running: &[usize], both_blocked_without_capture: bool) {
        self.note("-- the round is given up".into());
        self.counts.rounds_given_up += 1;
        // Each ends its transaction as soon as it can, since the other may be waiting for that.
        let endings =
            running.iter().filter_map(|session| Some((*session, self.ending(*session, "rollback")?))).collect_vec();
        endings.iter().for_each(|(session, sql)| self.send(*session, sql));
        self.roll_back_all_but(running);
        let [plain, captured] =
            self.worlds.each_mut().map(|world| running.iter().map(|session| world.take_answer(*session)).collect_vec());
        let mut may_deadlock = both_blocked_without_capture || plain.iter().any(is_deadlock);
        if !may_deadlock && captured.iter().any(is_deadlock) && self.last_deadlock_was_over_a_gap() {
            may_deadlock = true;
            self.counts.added_gap_deadlocks += 1;
        }
        for answer in &captured {
            assert!(
                is_expected(answer) || (may_deadlock && is_deadlock(answer)),
                "capture added an error to sessions {running:?}\nwithout: {plain:?}\nwith: {captured:?}"
            );
        }
        endings.into_iter().for_each(|(session, _)| self.compare(session));
        self.blocked = None;
    }

    /// A trigger that reads a cascade's rows must lock the gap before each, as a test in `cascades.rs` shows.
    fn last_deadlock_was_over_a_gap(&mut self) -> bool {
        let Some((session, database)) = &mut self.gap_locks else { return false };
        let status = session.sql("show engine innodb status").remove(0).remove(2).1.unwrap();
        let deadlock =
            status.split("LATEST DETECTED DEADLOCK").nth(1).and_then(|rest| rest.split("WE ROLL BACK").next());
        let is_wait_for_gap = |line: &str| line.contains(&**database) && line.contains("insert intention waiting");
        deadlock.is_some_and(|deadlock| deadlock.lines().any(is_wait_for_gap))
    }

    fn commit_all(&mut self) -> Result<(), GivenUp> {
        // The blocked session comes last, by when nothing can block it.
        for session in (0..ROLES.len()).sorted_by_key(|session| Some(*session) == self.blocked) {
            if let Some(sql) = self.ending(session, "commit") {
                self.advance(session, sql)?;
            }
        }
        Ok(())
    }

    fn roll_back_all_but(&mut self, running: &[usize]) {
        let others = (0..ROLES.len()).filter(|session| !running.contains(session));
        for session in others.sorted_by_key(|session| self.holds[*session] != Holds::Transaction) {
            self.end(session, "rollback");
        }
    }

    fn end(&mut self, session: usize, how: &'static str) {
        if let Some(sql) = self.ending(session, how) {
            self.run_to_end(session, sql);
        }
    }

    /// The statement that releases what the session holds, which the caller must send.
    fn ending(&mut self, session: usize, how: &'static str) -> Option<&'static str> {
        match std::mem::replace(&mut self.holds[session], Holds::Nothing) {
            Holds::Nothing => None,
            Holds::Transaction => Some(how),
            Holds::Table(_) => Some("unlock tables"),
        }
    }

    fn run_to_end(&mut self, session: usize, sql: &str) {
        self.send(session, sql);
        self.compare(session);
    }

    fn send(&mut self, session: usize, sql: &str) {
        self.note(format!("{session}> {sql};"));
        self.counts.statements += 1;
        self.worlds.iter_mut().for_each(|world| world.send(session, sql));
    }

    fn progress(&mut self, session: usize) -> [Progress; 2] {
        self.worlds.each_mut().map(|world| world.progress(session))
    }

    fn compare(&mut self, session: usize) {
        let [plain, captured] = self.worlds.each_mut().map(|world| world.take_answer(session));
        assert_eq!(plain, captured, "the answers to session {session}, without and with capture");
        assert!(is_expected(&plain), "the workload itself is at fault: {plain:?}");
        if let Err(error) = plain {
            self.note(format!("-- {session} failed: {error:.100}"));
            self.counts.errors += 1;
            if self.engine == Engine::Postgres {
                self.holds[session] = Holds::Nothing;
            }
            self.redefine_last_rowid(session);
        }
    }

    /// What SQLite gives as the last rowid after a failed insert or a VACUUM depends on whether any trigger exists.
    fn redefine_last_rowid(&mut self, session: usize) {
        if self.engine == Engine::Sqlite {
            self.run_to_end(session, TAKE_A_TICKET);
        }
    }

    fn note(&mut self, line: String) {
        self.transcript.0.push(line);
    }
}

fn is_expected(answer: &Answer) -> bool {
    answer.as_ref().err().is_none_or(|error| OWN_ERROR.is_match(error))
}

fn is_deadlock(answer: &Answer) -> bool {
    answer.as_ref().is_err_and(|error| error.to_lowercase().contains("deadlock"))
}
