//! Reads, delivers and purges.
//!
//! A drain connects and enrols its consumer (`shift`, `enrol`), and then makes passes. In a pass, one thread
//! reads the source in rounds (`round`), turning cuts into changes (`feed`) and tables into snapshots (`scan`),
//! and packs both into parcels. Another, on a connection of its own, journals, delivers and purges each parcel
//! (`committer`) while the next is being read. A drain that follows waits for more between passes (`watch`).

pub(crate) mod commit;
mod pass;
mod peek;
pub(crate) mod read;
mod session;
pub(crate) mod start;
pub(crate) mod transform;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use self::session::DrainSession;
use crate::bookkeeping::{Consumer, Seconds};
use crate::capture::Declared;
use crate::destination::Destination;
use crate::dialect::Address;
use crate::fault::Passing;
use crate::model::{Op, TableName};
use crate::retry::Backoff;

#[doc(hidden)]
pub use peek::peek;
#[doc(hidden)]
pub use start::encoding::Unchosen;

#[doc(inline)]
pub use crate::bookkeeping::Gap;

/// The most events that are in memory as one batch, unless the user says.
pub(crate) const DEFAULT_BATCH_SIZE: usize = 50_000;

#[derive(Clone, Debug)]
pub struct Options {
    pub consumer: String,
    /// Names or patterns. With none, the consumer's own tables, which for a new one are all.
    pub tables: Vec<String>,
    /// The most events in one batch.
    pub batch_size: Option<usize>,
    /// Go on until told to stop, and try again after passing faults.
    pub follow: bool,
    /// The least time between passes, when following.
    pub interval: Option<Duration>,
    /// How long the source may say nothing.
    pub timeout: Option<Duration>,
    /// When this has come, or `stop` is set, the drain finishes the batch that is on its way and returns.
    pub deadline: Option<Instant>,
    pub stop: Arc<AtomicBool>,
    /// Take over a directory, a bucket's prefix or a copy from the source that feeds it, such as the one that this
    /// source was cloned from.
    pub adopt: bool,
    #[doc(hidden)]
    pub unchosen: Unchosen,
    /// The tables of `rowtap.toml`, whose exclusions and filters a drain must not go against.
    #[doc(hidden)]
    pub declared: BTreeMap<String, Declared>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            consumer: Consumer::DEFAULT.into(),
            tables: Vec::new(),
            batch_size: None,
            follow: false,
            interval: None,
            timeout: Some(Duration::from_secs(300)),
            deadline: None,
            stop: Arc::default(),
            adopt: false,
            unchosen: Unchosen::default(),
            declared: BTreeMap::new(),
        }
    }
}

impl Options {
    fn must_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Returns false if the drain must stop.
    fn sleep(&self, time: Duration) -> bool {
        let started = Instant::now();
        while !self.must_stop()
            && let Some(left) = time.checked_sub(started.elapsed())
        {
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
        !self.must_stop()
    }
}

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
    /// A drain that follows has logged what it did since it last said so.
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
    /// The changes for which a table was sent again instead.
    pub gaps: Vec<Gap>,
    /// It had to stop with work left.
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

    /// Adds what came `later`, whose troubles replace these.
    fn absorb(&mut self, later: &Summary) {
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

/// Delivers every pending change to `destination`, and purges it.
///
/// A table that cannot be drained is named in the summary and does not stop the others. An error that is
/// [`Passing`] may be gone when this is called again.
pub fn drain(
    source: &Address,
    destination: &mut dyn Destination,
    options: &Options,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Summary> {
    let options = &Options { consumer: Consumer::parse_name(&options.consumer)?, ..options.clone() };
    let (mut total, mut backoff, mut retried) = (Summary::default(), Backoff::endless(), false);
    loop {
        let (started, batches) = (Instant::now(), total.batches);
        let Err(error) = DrainSession::work(source, destination, options, &mut total, progress) else {
            return Ok(total);
        };
        // Once this drain has lost a connection, the lock that it finds taken may be its own.
        match Passing::of(&error) {
            Some(passing) if options.follow && (retried || !matches!(passing, Passing::Running(_))) => retried = true,
            // Ctrl-C reaches a destination's command too.
            None if options.stop.load(Ordering::Relaxed) => return Ok(Summary { cut_short: true, ..total }),
            _ => return Err(error),
        }
        let worked = total.batches > batches
            || started.elapsed() > options.timeout.unwrap_or_default().saturating_add(backoff.longest_pause());
        if worked {
            backoff = Backoff::endless();
        }
        let pause = backoff.next_pause();
        progress(Progress::Retrying { error: &error, pause });
        if !options.sleep(pause) {
            return Ok(Summary { cut_short: true, ..total });
        }
    }
}
