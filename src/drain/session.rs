//! The main loop of a drain, on one set of connections.

use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{DateTime, Utc};

use super::commit::committer::BatchCommitter;
use super::commit::pipeline::Pipeline;
use super::pass::rounds::{MOST_RESENDS, Pass, PassReport, Scope};
use super::pass::watch::{Wake, Watch};
use super::start::{enrol, recovery};
use super::transform::batch_builder::BatchBuilder;
use super::transform::sink::Halt;
use super::{Options, Progress, Summary};
use crate::bookkeeping::{Capture, Consumer, Format, Outcome, Run};
use crate::capture::{self, Restrictions};
use crate::destination::{Destination, Origin};
use crate::dialect::{Address, Source};
use crate::fault::{self, Passing};

/// How often a drain that follows checks the health of every table, unless that is slow.
const FULL_PASS_EVERY: Duration = Duration::from_secs(30);

/// How often a drain that follows logs a run, if it has delivered anything.
const LOG_EVERY: Duration = Duration::from_secs(60);

/// After a pass of this many events, a drain that follows lets changes gather, since each pass costs the source too.
const BUSY_PASS: u64 = 20;

/// The least time between passes where the source has one writer at a time. A pass writes twice, and each write fails
/// any transaction of the application's that has read and is about to write.
const ONE_WRITER_INTERVAL: Duration = Duration::from_secs(5);

/// Connects and drains, until the work is done or a failure ends the session. Adds what it delivers to `total`.
pub(super) fn run(
    address: &Address,
    destination: &mut dyn Destination,
    options: &Options,
    total: &mut Summary,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<()> {
    let connect = || {
        let mut source = address.connect()?;
        source.limit_silence(options.timeout);
        anyhow::Ok(source)
    };
    let unlogged_since = Utc::now();
    let state_store = &mut *connect()?;
    let format = Format::require(state_store)?;
    Consumer::exclude_drains(state_store, &options.consumer)?;
    let captures = Capture::load(state_store, None)?;
    for warning in capture::outdated::warnings(state_store, &format, &captures) {
        progress(Progress::Warning(warning));
    }
    let source = &mut *connect()?;
    let restrictions = Restrictions::resolve(source, &options.declared)?;
    let origin = Origin::new(address, state_store, format.source_id, &options.consumer)?;
    let (consumer, enrolment) = enrol::consumer(state_store, destination, origin, options, progress)?;
    let is_new = enrolment.origin.first;
    let mut committer =
        BatchCommitter::new(state_store, destination, consumer, options.batch_size, address.has_one_writer())?;
    let mut scope = Scope { consumer: options.consumer.clone(), restrictions, ..Scope::default() };

    let recovered = recovery::recover(source, &mut committer, enrolment, options, &mut scope, progress);
    let mut session = DrainSession {
        source,
        committer,
        options,
        progress,
        scope,
        total,
        unlogged: Summary::default(),
        unlogged_since,
    };
    let result = recovered.and_then(|()| session.make_passes());
    session.end(result, is_new)
}

struct DrainSession<'a> {
    /// The connection that reads. The committer has the one that writes.
    source: &'a mut dyn Source,
    committer: BatchCommitter<'a>,
    options: &'a Options,
    progress: &'a mut dyn FnMut(Progress<'_>),
    scope: Scope,
    total: &'a mut Summary,
    /// What has happened since the last run was logged.
    unlogged: Summary,
    unlogged_since: DateTime<Utc>,
}

impl DrainSession<'_> {
    /// A *full* pass looks at every table. Between those, a drain that follows looks only at the tables with changes.
    fn make_passes(&mut self) -> Result<()> {
        let mut watch: Option<Watch> = None;
        let mut full_pass_due = Instant::now();
        let mut last_logged = Instant::now();
        let mut is_first = true;
        loop {
            let started = Instant::now();
            if watch.is_none() {
                self.refresh_scope(is_first)?;
            }
            let mut pass = self.pass_and_resends(watch.as_ref())?;
            if watch.is_some() {
                // The tables in trouble were left out, and are in trouble still.
                pass.attention.extend(self.total.attention.clone());
                pass.unfinished.extend(self.total.unfinished.clone());
            }
            let troubles_changed = pass.attention != self.total.attention || pass.unfinished != self.total.unfinished;
            self.count(&pass);

            let has_news = is_first || troubles_changed || !pass.gaps.is_empty();
            let is_log_due = self.unlogged.batches > 0 && last_logged.elapsed() >= LOG_EVERY;
            let logs = self.options.follow && (has_news || is_log_due);
            if is_first || logs {
                self.name_stragglers();
            }
            if !self.options.follow || pass.cut_short {
                return Ok(());
            }
            if logs {
                (self.progress)(Progress::Followed(&self.unlogged));
                self.log(None)?;
                last_logged = Instant::now();
            }

            if watch.is_none() {
                // Full passes take at most a hundredth of the time, but come at least every five minutes.
                let cost = started.elapsed().min(Duration::from_secs(3));
                full_pass_due = Instant::now() + FULL_PASS_EVERY.max(cost * 100);
            }
            let mut watching = match watch.take() {
                Some(watch) if !troubles_changed => watch,
                _ => Watch::new(self.source, &self.options.consumer, &self.scope.captures, &pass)?,
            };
            self.options.sleep(self.interval(&pass, started.elapsed(), &watching).saturating_sub(started.elapsed()));
            match watching.wait(self.source, self.options, full_pass_due)? {
                Wake::Changes => watch = Some(watching),
                Wake::FullPass => {}
                Wake::Stop => return Ok(()),
            }
            is_first = false;
        }
    }

    /// Finds the tables to drain, which may have been installed or uninstalled since the last full pass.
    fn refresh_scope(&mut self, is_first: bool) -> Result<()> {
        if !is_first {
            // With no change to deliver, nothing else would notice that the source was restored in place.
            self.committer.consumer.ensure_held(self.committer.state_store)?;
        }
        self.scope.captures = enrol::tables(&mut self.committer, self.options, is_first.then_some(self.progress))?;
        // Read after the tables, so that it covers any that was installed meanwhile.
        self.scope.restrictions = Restrictions::resolve(self.source, &self.options.declared)?;
        Ok(())
    }

    /// Makes a pass, and then further ones for the tables that the destination wants sent again.
    fn pass_and_resends(&mut self, watch: Option<&Watch>) -> Result<Summary> {
        let mut summary = self.pass(watch)?;
        let mut may_go_on = !summary.cut_short && watch.is_none_or(|watch| watch.covers_every_table);
        // A copy's columns may change again while it is being sent.
        for _ in 0..MOST_RESENDS {
            if !may_go_on || !enrol::request_wanted_resends(&mut self.committer, &mut self.scope)? {
                break;
            }
            summary.absorb(&self.pass(None)?);
            may_go_on = summary.is_complete();
        }
        Ok(summary)
    }

    /// If it fails, the committer's summary keeps what was delivered.
    fn pass(&mut self, watch: Option<&Watch>) -> Result<Summary> {
        let Self { source, committer, options, progress, scope, .. } = self;
        let piece_size = committer.piece_size();
        let mut report = PassReport::default();
        committer.begin_pass();
        let (read, reading) = Pipeline::run(committer, options, |pipeline| {
            Pass::new(*source, BatchBuilder::new(pipeline, piece_size), scope, *progress, &mut report).run(watch)
        })?;
        let summary = &mut committer.summary;
        summary.gaps = report.gaps;
        summary.seconds.reading = reading.as_secs_f64();
        match read {
            Ok(()) => {
                summary.attention.extend(report.attention);
                summary.unfinished = report.unfinished;
                let remarks = committer.destination.end_pass()?;
                remarks.warnings.into_iter().for_each(|warning| progress(Progress::Warning(warning)));
                summary
                    .attention
                    .extend(remarks.rejected.into_iter().map(|rejected| (rejected.table, rejected.reason)));
                source.maintain(&report.upkeep.into_values().flatten().collect::<Vec<_>>())?;
                scope.resend_reasons.clear();
            }
            Err(Halt::SinkClosed) => summary.cut_short = true,
            Err(Halt::Failed(error)) => return Err(error),
        }
        Ok(std::mem::take(summary))
    }

    /// The least time from the start of a `pass`, which `took` so long, to the start of the next.
    fn interval(&self, pass: &Summary, took: Duration, watch: &Watch) -> Duration {
        let gathering = if self.committer.one_writer {
            ONE_WRITER_INTERVAL
        } else if pass.events() >= BUSY_PASS {
            (took * 4).min(Duration::from_secs(1))
        } else {
            Duration::ZERO
        };
        self.options.interval.unwrap_or(self.committer.destination.interval().max(gathering).max(watch.least_interval))
    }

    /// Tells of other consumers that have long held the backlog.
    fn name_stragglers(&mut self) {
        for note in capture::stragglers(self.source, &self.options.consumer).unwrap_or_default() {
            (self.progress)(Progress::Note(note));
        }
    }

    fn count(&mut self, pass: &Summary) {
        self.unlogged.absorb(pass);
        self.total.absorb(pass);
    }

    /// Logs the last run. A new consumer that was refused before it received anything is removed instead, so that it
    /// holds no backlog.
    fn end(mut self, result: Result<()>, is_new: bool) -> Result<()> {
        if result.is_err() {
            let rest = std::mem::take(&mut self.committer.summary);
            self.count(&rest);
        }
        let was_refused = match &result {
            Ok(()) => !self.total.attention.is_empty(),
            Err(error) => Passing::of(error).is_none(),
        };
        // If the removal fails, the run is logged as usual, so that `status` shows the consumer.
        if is_new
            && was_refused
            && self.total.batches == 0
            && capture::withdraw(self.committer.state_store, &self.committer.consumer).unwrap_or(false)
        {
            let name = &self.options.consumer;
            (self.progress)(Progress::Note(format!(
                "nothing was delivered, so the new consumer \"{name}\" was not kept"
            )));
            return result;
        }
        match self.log(result.as_ref().err()) {
            Err(error) if result.is_ok() && !Passing::is_busy(&error) => Err(error),
            _ => result,
        }
    }

    fn log(&mut self, error: Option<&anyhow::Error>) -> Result<()> {
        let summary = std::mem::take(&mut self.unlogged);
        self.unlogged.attention = summary.attention.clone();
        self.unlogged.unfinished = summary.unfinished.clone();
        let outcome = match error {
            Some(_) => Outcome::Failed,
            None if summary.cut_short || !summary.unfinished.is_empty() => Outcome::Unfinished,
            None if summary.attention.is_empty() => Outcome::Complete,
            None => Outcome::Attention,
        };
        let ended = Utc::now();
        let run = Run {
            started: std::mem::replace(&mut self.unlogged_since, ended),
            ended,
            outcome,
            error: error.map(|error| format!("{:.500}", fault::masked(&format!("{error:#}")))),
            events: summary.events(),
            tables: summary.delivered.into_iter().map(|(table, counts)| (table.to_string(), counts)).collect(),
            seconds: summary.seconds,
            gaps: summary.gaps,
        };
        // The source may be what failed, and is not waited for again.
        if error.is_some() {
            self.committer.state_store.limit_silence(Some(Duration::from_secs(2)));
        }
        run.log(self.committer.state_store, &mut self.committer.consumer)
    }
}
