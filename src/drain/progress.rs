//! What a drain reports, while it runs and when it ends.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::bookkeeping::{Gap, Seconds};
use crate::model::{Op, TableName};

/// What a drain is doing, for a person who is watching.
#[derive(Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// `rows` of about `estimate` have been read, to send them or only to check them.
    Scanning {
        table: &'a TableName,
        sending: bool,
        rows: u64,
        estimate: u64,
    },
    /// The table is being sent again.
    Resending {
        table: &'a TableName,
        reason: &'static str,
    },
    /// What a drain that follows has done since its last such report.
    Followed(&'a Summary),
    /// A drain that follows will try again.
    Retrying {
        error: &'a anyhow::Error,
        pause: Duration,
    },
    Note(String),
    /// Something is amiss that a person should mend, though the drain goes on.
    Warning(String),
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub delivered: BTreeMap<TableName, BTreeMap<Op, u64>>,
    pub batches: u64,
    pub seconds: Seconds,
    /// Tables that need a person, with the command to run.
    pub attention: BTreeMap<TableName, String>,
    /// Tables that could not be finished this time.
    pub unfinished: BTreeMap<TableName, String>,
    /// The spans of changes that may be missing, because their table was sent again in their place.
    pub gaps: Vec<Gap>,
    /// The drain had to stop with work left.
    pub cut_short: bool,
}

impl Summary {
    pub fn events(&self) -> u64 {
        self.delivered.values().flat_map(BTreeMap::values).sum()
    }

    /// Every change that was committed before the last pass began has been delivered.
    pub fn is_complete(&self) -> bool {
        self.attention.is_empty() && self.unfinished.is_empty() && !self.cut_short
    }

    /// Adds the counts of a `later` summary, and takes over its lists of tables in trouble.
    pub(crate) fn absorb(&mut self, later: &Summary) {
        for (table, counts) in &later.delivered {
            let sums = self.delivered.entry(table.clone()).or_default();
            counts.iter().for_each(|(op, count)| *sums.entry(*op).or_default() += count);
        }
        self.batches += later.batches;
        self.gaps.extend_from_slice(&later.gaps);
        self.seconds.reading += later.seconds.reading;
        self.seconds.writing += later.seconds.writing;
        self.seconds.purging += later.seconds.purging;
        (self.attention, self.unfinished, self.cut_short) =
            (later.attention.clone(), later.unfinished.clone(), later.cut_short);
    }
}
