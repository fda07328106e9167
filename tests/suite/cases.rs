//! Runs the files of `tests/cases`. `docs/testing.md` describes their directives.

use std::path::Path;
use std::sync::Arc;

use regex_lite::{Captures, Regex};

use crate::Test;
use crate::database::Database;
use crate::replay::{Event, Image, Replay};
use crate::rowtap::Outcome;
use crate::server::{ALL, Engine};
use crate::session::{Row, Session};

pub fn tests() -> Vec<Test> {
    let entries = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).collect();
    paths = paths.iter().flat_map(|topic| entries(topic)).collect();
    paths.sort();
    paths.iter().map(|path| test(path)).collect()
}

fn test(path: &Path) -> Test {
    let stem = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let (topic, script) = (stem(path.parent().unwrap()), std::fs::read_to_string(path).unwrap());
    let engines = match script.lines().find_map(|line| line.strip_prefix("--! on ")) {
        Some(words) => words.split(' ').flat_map(|word| Engine::named(word).unwrap()).copied().collect(),
        None => Engine::named(&topic).unwrap_or(ALL).to_vec(),
    };
    let beyond_babelfish = script.contains("--! beyond Babelfish");
    let hosted = !script.contains("--! needs a superuser");
    let run = Arc::new(move |db: &mut Database| Case::new(db).run(&script));
    Test { name: format!("cases::{topic}::{}", stem(path)), engines, beyond_babelfish, hosted, run }
}

/// `{{1..3: c#}}` becomes `c1, c2, c3`.
fn expand(sql: &str) -> String {
    let repeat = |found: &Captures<'_>| {
        let numbers = 1..=found[1].parse().unwrap();
        numbers.map(|number: u32| found[2].replace('#', &number.to_string())).collect::<Vec<_>>().join(", ")
    };
    Regex::new(r"\{\{1\.\.(\d+): (.*?)\}\}").unwrap().replace_all(sql, repeat).into_owned()
}

struct Case<'a> {
    db: &'a mut Database,
    second: Option<Session>,
    replay: Replay,
    returned: Vec<Row>,
    outcome: Option<Outcome>,
    events: Vec<Event>,
    secrets: Vec<String>,
    skipped: Vec<String>,
    may_resend: bool,
    may_need_install: bool,
}

impl<'a> Case<'a> {
    fn new(db: &'a mut Database) -> Self {
        let (second, replay, returned, outcome, events, secrets, skipped) = Default::default();
        Self {
            db,
            second,
            replay,
            returned,
            outcome,
            events,
            secrets,
            skipped,
            may_resend: false,
            may_need_install: false,
        }
    }

    fn run(mut self, script: &str) {
        let mut statement = String::new();
        for line in script.lines() {
            if let Some(directive) = line.strip_prefix("--! ") {
                let (verb, rest) = directive.split_once(' ').unwrap_or((directive, ""));
                self.obey(verb, rest);
            } else if !line.starts_with("--") {
                statement += line;
                statement.push('\n');
                if line.ends_with(';') && !line.starts_with(' ') {
                    self.returned = self.db.sql(&expand(&std::mem::take(&mut statement)));
                }
            }
        }
        assert_eq!(statement.trim(), "", "a statement has no end");
        self.drain(0, "");
        self.replay.compare_all(self.db, &self.skipped);
        self.db.remove_rowtap();
    }

    fn obey(&mut self, verb: &str, rest: &str) {
        let (first, others) = rest.split_once(' ').unwrap_or((rest, ""));
        match (verb, first.parse()) {
            ("on" | "beyond" | "needs", _) => {}
            ("install", _) => {
                self.db.rowtap(&format!("install {rest}")).exits(0);
                self.drain(0, "");
            }
            ("rowtap", Ok(exit)) => self.outcome = Some(self.db.rowtap(others).exits(exit)),
            ("rowtap", _) => self.outcome = Some(self.db.rowtap(rest).exits(0)),
            ("drain", Ok(exit)) => self.drain(exit, others),
            ("drain", _) => self.drain(0, rest),
            ("says", _) => self.outcome = self.outcome.take().map(|outcome| outcome.says(rest)),
            ("sent", _) => {
                let sent = self.events.iter().filter(|event| event.table == first).map(|event| &*event.op);
                assert_eq!(sent.collect::<Vec<_>>().join(" "), others, "the events of {first}");
            }
            ("first", _) => assert_eq!(self.events.iter().find(|event| event.table == first).unwrap().op, others),
            ("last", _) => assert_eq!(self.events.last().unwrap().after, serde_json::from_str(rest).unwrap()),
            ("returned", _) => assert_eq!(self.returned[0][0].1.as_deref(), Some(rest)),
            ("row", _) => self.row(&serde_json::from_str(rest).unwrap()),
            ("refused", _) => {
                let (text, sql) = rest.split_once(": ").unwrap();
                let refusal = self.db.app.attempt(sql).expect_err(sql);
                assert!(refusal.contains(text), "{refusal}");
            }
            ("second", _) => {
                self.db.asked.lock().unwrap().note_sql(rest);
                self.second.get_or_insert_with(|| self.db.session()).sql(&expand(rest));
            }
            ("secret", _) => self.secrets.push(rest.to_owned()),
            ("skip", _) => self.skipped.push(rest.to_owned()),
            ("captured", _) => self.db.asked.lock().unwrap().capture(rest),
            ("excluded", _) => self.db.asked.lock().unwrap().exclude(rest),
            ("rescaled", _) => self.replay.rescaled = true,
            ("unseen", _) => self.replay.lenient = true,
            ("may", _) if rest == "resend" => self.may_resend = true,
            ("may", _) if rest == "need install" => self.may_need_install = true,
            ("strictly", _) => {
                (self.may_resend, self.may_need_install) = (false, false);
                self.replay.resent.clear();
            }
            ("unstored", _) => {
                for table in self.db.change_tables() {
                    assert!(!format!("{:?}", self.db.session().sql(&format!("select * from {table}"))).contains(rest));
                }
            }
            _ => panic!("unknown directive {verb}"),
        }
    }

    fn drain(&mut self, exit: i32, arguments: &str) {
        self.events.clear();
        let mut outcome = self.drain_once(arguments);
        if outcome.exit == Some(3) && exit == 0 && self.may_need_install {
            outcome.says("rowtap install");
            self.db.rowtap("install").exits(0);
            outcome = self.drain_once(arguments);
        }
        assert!(self.may_resend || !outcome.stderr.contains("again:"), "{}", outcome.stderr);
        assert!(self.may_resend || self.replay.resent.is_empty(), "sent again: {:?}", self.replay.resent);
        self.replay.lenient &= exit != 0;
        self.outcome = Some(outcome.exits(exit));
    }

    fn drain_once(&mut self, arguments: &str) -> Outcome {
        let outcome = self.db.rowtap(&format!("drain --to - {arguments}"));
        for secret in &self.secrets {
            assert!(!outcome.stdout.contains(secret), "{secret} was sent");
        }
        let events = outcome.events();
        self.replay.apply_all(&events);
        self.events.extend(events);
        outcome
    }

    /// The row of `t` arrives with these values as an insert, and with the very same as a snapshot.
    fn row(&mut self, expected: &Image) {
        self.skipped.push("t".into());
        let mut arrivals = Vec::new();
        for op in ["insert", "snapshot"] {
            if op == "snapshot" {
                self.db.rowtap("resend t").exits(0);
                self.may_resend = true;
            }
            self.drain(0, "");
            let mut rows = self.events.iter().filter(|event| event.op == op).filter_map(|event| event.after.clone());
            arrivals.push(rows.find(|row| row["id"] == expected["id"]).unwrap_or_else(|| panic!("no {op} event")));
        }
        let wrong = expected.iter().filter(|(name, value)| arrivals[0].get(*name) != Some(value));
        let wrong: Vec<_> = wrong.map(|(name, _)| (name, arrivals[0].get(name))).collect();
        assert!(wrong.is_empty(), "{wrong:?}");
        assert_eq!(arrivals[0], arrivals[1]);
    }
}
