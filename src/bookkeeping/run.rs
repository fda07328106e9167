//! The log of each consumer's recent drains.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

use super::Consumer;
use super::rows::{from_json, named, read, to_json};
use crate::dialect::{StateStore, StateTable, Write};
use crate::model::{Op, TableName};

/// How many runs of each consumer are kept.
const KEPT: i64 = 50;

/// One drain, or one period of a drain that runs with `--follow`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub started: DateTime<Utc>,
    pub ended: DateTime<Utc>,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub events: u64,
    pub tables: BTreeMap<String, BTreeMap<Op, u64>>,
    pub seconds: Seconds,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

/// A span of time whose changes to a table may not have been delivered. The table's rows were sent again in their place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub table: TableName,
    /// By the source's clock. `None` if the table was last delivered by a release that did not record the time, or
    /// never.
    pub from: Option<DateTime<Utc>>,
    pub until: DateTime<Utc>,
    pub reason: String,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { table, from, until, reason } = self;
        let time = |time: &DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let from = from.as_ref().map_or("an earlier drain".into(), time);
        write!(
            f,
            "changes to table \"{table}\" between {from} and {} may be missing, because {reason}; ",
            time(until)
        )?;
        write!(f, "its rows were sent again in their place")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Complete,
    /// A table needs a person.
    Attention,
    /// Work is left for the next drain.
    Unfinished,
    Failed,
}

/// Where a drain's time went. The three overlap.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Seconds {
    pub reading: f64,
    pub writing: f64,
    pub purging: f64,
}

impl Run {
    /// The newest first.
    pub fn load(source: &mut dyn StateStore, consumer: &str) -> Result<Vec<Self>> {
        let mut rows = read(source, StateTable::Runs, ["number", "run"], named("consumer", consumer))?;
        rows.sort_by_key(|[number, _]| std::cmp::Reverse(number.parse::<i64>().ok()));
        rows.iter().map(|[_, run]| from_json(StateTable::Runs, run)).collect()
    }

    /// Stores this run, deletes the oldest beyond those that are kept, and counts the run in `consumer`.
    pub fn log(&self, state_store: &mut dyn StateStore, consumer: &mut Consumer) -> Result<()> {
        let logged = Consumer { runs: consumer.runs + 1, ..consumer.clone() };
        let name = logged.is("consumer");
        let number = logged.runs;
        let writes = [
            Write::delete(StateTable::Runs, [name.clone(), ("number", (number - KEPT).into())]),
            Write::insert(StateTable::Runs, [name, ("number", number.into()), ("run", to_json(self))]),
        ];
        logged.commit(state_store, &writes)?;
        *consumer = logged;
        Ok(())
    }
}
