//! Drains are killed while the application writes.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use crate::database::Database;
use crate::replay::{Event, Replay};
use crate::rowtap::{Outcome, load};
use crate::server::{ALL, Engine, SQLITE};
use crate::session::Session;

crate::tests! {
    ALL => [a_directory_gets_every_change_once_and_in_order, a_pipe_gets_every_change_under_stable_numbers],
    SQLITE => [a_command_gets_every_change_under_stable_numbers],
}

const STEPS: [&str; 5] = ["staged", "journalled", "published-file", "committed", "purged"];
const ACCOUNTS: u32 = 200;
/// For each writer: about what it does while a drain runs on an idle machine.
const TRANSACTIONS_PER_ROUND: u32 = 25;

/// Moves money, so that the sum is zero in every state that the source has. Each write raises the row's version.
/// Returns the ids of the notes that it committed.
///
/// It waits once it has made `allowed` transactions. On a busy machine it would otherwise outrun the drains.
fn write(mut session: Session, engine: Engine, writer: u32, allowed: &AtomicU32, stop: &AtomicBool) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(writer.into());
    let mut notes = Vec::new();
    for note in crate::rowtap::rounds(writer * 1_000_000).take_while(|_| !stop.load(Ordering::Relaxed)) {
        while note % 1_000_000 >= allowed.load(Ordering::Relaxed) && !stop.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(5));
        }
        let (low, amount) = (rng.u32(..ACCOUNTS - 1), rng.i32(-9..9));
        session.sql(if engine == Engine::Sqlite { "begin immediate" } else { "begin" });
        for (id, amount) in [(low, amount), (rng.u32(low + 1..ACCOUNTS), -amount)] {
            session.sql(&format!("update accounts set cash = cash + {amount}, version = version + 1 where id = {id}"));
        }
        session.sql(&format!("insert into notes values ({note}, {writer})"));
        // The first writer commits late, long after its changes were numbered.
        std::thread::sleep(Duration::from_millis(if writer == 1 && engine != Engine::Sqlite {
            rng.u64(..150)
        } else {
            0
        }));
        let commits = rng.u8(..10) > 0;
        session.sql(if commits { "commit" } else { "rollback" });
        notes.extend(commits.then_some(note));
        std::thread::sleep(Duration::from_millis(rng.u64(2..12)));
    }
    notes
}

/// Kills drains at each step and at random, first in the snapshot and then among changes. Hands each outcome to
/// `take`, and returns the notes that were committed.
pub fn torment(db: &mut Database, to: &str, rounds: usize, mut take: impl FnMut(&Database, &Outcome)) -> Vec<u32> {
    db.sql("create table accounts(id int primary key, cash int, version int)");
    db.sql("create table notes(id int, writer int)");
    db.fill("accounts", 0..ACCOUNTS, "0, 0");
    db.fill("notes", 0..60, "0");
    db.rowtap("install accounts notes").exits(0);
    let drain = if to.starts_with("--exec") { format!("drain {to}") } else { format!("drain --to {to}") };
    let (stop, mut rng, db) = (&AtomicBool::new(false), fastrand::Rng::with_seed(7), &*db);
    let allowed = &AtomicU32::new(0);
    let notes = std::thread::scope(|scope| {
        let writer = |writer| {
            let (session, engine) = (db.session(), db.engine);
            scope.spawn(move || write(session, engine, writer, allowed, stop))
        };
        let writers = [1, 2, 3].map(writer);
        let _stopper = StopOnDrop(stop);
        let mut killed = HashSet::<&&str>::new();
        for round in 0..rounds {
            db.flip_switches();
            allowed.fetch_add(TRANSACTIONS_PER_ROUND, Ordering::Relaxed);
            let mut command = db.command(&format!(
                "{drain} --batch-size {}",
                rng.usize(5..25) * if rounds < 45 && round > 7 { 8 } else { 1 }
            ));
            let step = STEPS.get(round % 7).filter(|_| round % 15 != 14);
            if let Some(step) = step {
                command.env("ROWTAP_CRASH_AT", format!("{step}:{}", if round < 7 { 1 } else { rng.u8(1..3) }));
            }
            let mut child = command.stdout(std::fs::File::create(db.path("out")).unwrap()).spawn().unwrap();
            if step.is_none() && round % 15 != 14 {
                std::thread::sleep(Duration::from_millis(rng.u64(10..200)));
                child.kill().unwrap();
            }
            let mut outcome = Outcome::from(child.wait_with_output().unwrap());
            outcome.stdout = std::fs::read_to_string(db.path("out")).unwrap();
            assert!(matches!(outcome.exit, None | Some(0)), "{}", outcome.stderr);
            killed.extend(step.filter(|_| outcome.exit.is_none()));
            take(db, &outcome);
        }
        assert!(killed.len() >= STEPS.len() - 1, "drains died only at {killed:?}");
        stop.store(true, Ordering::Relaxed);
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    take(db, &db.rowtap(&drain).exits(0));
    notes
}

pub struct StopOnDrop<'a>(pub &'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn assert_balanced(replay: &Replay) {
    let sum = |column: &str| replay.rows("accounts").map(|row| row[column].as_i64().unwrap()).sum::<i64>();
    let transfers = replay.rows("notes").filter(|row| row["writer"] != 0).count() as i64;
    assert_eq!((sum("cash"), sum("version")), (0, 2 * transfers), "the source never had this state");
}

fn a_directory_gets_every_change_once_and_in_order(db: &mut Database) {
    let mut replay = Replay::default();
    db.to = "changes";
    let notes = torment(db, "changes", 45, |db, outcome| {
        replay.apply_all(&load(&db.path("changes")));
        if outcome.exit == Some(0) {
            assert_balanced(&replay);
        }
    });
    assert_eq!(replay.rows("notes").count(), notes.len() + 60);
    assert!(!replay.resent.contains("accounts"), "a table with a key started over");
    let left = db.path("changes").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(
        left.filter(|name| name.as_encoded_bytes().starts_with(b".staging")).count(),
        0,
        "staging was left behind"
    );
    db.conclude(&mut replay);
}

/// The oracle for a destination that may get a batch twice.
#[derive(Default)]
pub struct AtLeastOnce {
    replay: Replay,
    seen: BTreeMap<(u64, u64), Event>,
    settled: bool,
    repeats: u32,
}

impl AtLeastOnce {
    pub fn take(&mut self, events: Vec<Event>, outcome: &Outcome) {
        // Rows of a snapshot may come twice. Changes come again only under the same numbers.
        self.replay.lenient = !self.settled;
        for event in events {
            match self.seen.insert((event.batch, event.seq), event.clone()) {
                Some(earlier) => {
                    assert_eq!(event, earlier);
                    self.repeats += 1;
                }
                None => self.replay.apply_all(&[event]),
            }
        }
        if outcome.exit == Some(0) {
            self.settled = true;
            assert_balanced(&self.replay);
        }
    }

    pub fn conclude(self, db: &Database) {
        assert!(self.repeats > 0, "no batch was repeated");
        self.replay.compare_all(db, &[]);
        db.rowtap("uninstall --all").exits(0);
    }
}

fn a_pipe_gets_every_change_under_stable_numbers(db: &mut Database) {
    let mut oracle = AtLeastOnce::default();
    torment(db, "-", 45, |_, outcome| oracle.take(outcome.events(), outcome));
    oracle.conclude(db);
}

fn a_command_gets_every_change_under_stable_numbers(db: &mut Database) {
    let mut oracle = AtLeastOnce::default();
    torment(db, "--exec cat", 45, |_, outcome| oracle.take(outcome.events(), outcome));
    oracle.conclude(db);
}
