//! What a drain does on one set of connections.

use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{DateTime, Utc};

use crate::bookkeeping::{Capture, Consumer, Format, Outcome, Run};
use crate::capture::{self, Restrictions};
use crate::destination::{Destination, Origin};
use crate::dialect::{Address, Source};
use crate::drain::commit::committer::BatchCommitter;
use crate::drain::commit::pipeline::{Closed, Pipeline};
use crate::drain::pass::{MOST_RESENDS, Pass};
use crate::drain::read::watch::{Wake, Watch};
use crate::drain::start::{enrol, recovery};
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::{Options, Progress, Summary};
use crate::fault::{self, Passing};

/// How often a drain that follows looks at every table's health, and how often it logs what it has delivered.
const FULL_PASS_EVERY: Duration = Duration::from_secs(30);
const LOG_EVERY: Duration = Duration::from_secs(60);

/// After a pass of this many events, a drain that follows lets changes gather, as a pass costs the source too.
const BUSY_PASS: u64 = 20;

/// The least time between passes where the source has one writer at a time. There each of a pass's two write
/// transactions fails any transaction of the application's that has read, and writes next.
const ONE_WRITER_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct DrainSession<'a> {
    source: &'a mut dyn Source,
    committer: BatchCommitter<'a>,
    options: &'a Options,
    progress: &'a mut dyn FnMut(Progress<'_>),
    /// The captures to drain.
    wanted: Vec<i64>,
    restrictions: Restrictions,
    /// What has happened since the last run was logged, and when that began.
    unlogged: Summary,
    since: DateTime<Utc>,
}

impl DrainSession<'_> {
    pub fn work(
        address: &Address,
        destination: &mut dyn Destination,
        options: &Options,
        total: &mut Summary,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<()> {
        let connect = || address.connect().map(|mut source| (source.limit_silence(options.timeout), source).1);
        let (since, mut state_store) = (Utc::now(), connect()?);
        let format = Format::require(&mut *state_store)?;
        Consumer::exclude_drains(&mut *state_store, &options.consumer)?;
        let captures = Capture::load(&mut *state_store, None)?;
        for warning in capture::outdated::warnings(&*state_store, &format, &captures) {
            progress(Progress::Warning(warning));
        }
        let mut source = connect()?;
        let restrictions = Restrictions::resolve(&mut *source, &options.declared)?;
        let origin = Origin::new(address, &mut *state_store, format.source_id, &options.consumer)?;
        let (consumer, enrolment) = enrol::consumer(&mut *state_store, destination, origin, options, progress)?;
        let committer = BatchCommitter::new(
            &mut *state_store,
            destination,
            consumer,
            options.batch_size,
            address.has_one_writer(),
        )?;
        let (wanted, unlogged, is_new) = (Vec::new(), Summary::default(), enrolment.origin.first);
        let mut shift =
            DrainSession { source: &mut *source, committer, options, progress, wanted, restrictions, unlogged, since };

        let worked = recovery::recover(
            shift.source,
            &mut shift.committer,
            enrolment,
            options,
            &shift.restrictions,
            shift.progress,
        )
        .and_then(|()| shift.passes(total));
        if worked.is_err() {
            let rest = std::mem::take(&mut shift.committer.summary);
            shift.count(&rest, total);
        }
        let refused = match &worked {
            Ok(()) => !total.attention.is_empty(),
            Err(error) => Passing::of(error).is_none(),
        };
        // A consumer that cannot be removed is logged like any other, so that `status` shows it.
        if is_new && refused && total.batches == 0 && shift.withdraw().unwrap_or(false) {
            return worked;
        }
        match shift.log(worked.as_ref().err()) {
            Err(error) if worked.is_ok() && !Passing::is_busy(&error) => Err(error),
            _ => worked,
        }
    }

    fn passes(&mut self, total: &mut Summary) -> Result<()> {
        let (mut watch, mut full_pass_due, mut logged) = (None::<Watch>, Instant::now(), Instant::now());
        for number in 0_u64.. {
            let (started, troubles) = (Instant::now(), (total.attention.clone(), total.unfinished.clone()));
            if watch.is_none() {
                if number > 0 {
                    // With no change to deliver, nothing else would notice that the source was restored in place.
                    self.committer.consumer.ensure_held(self.committer.state_store)?;
                }
                self.wanted = enrol::tables(&mut self.committer, self.options, (number == 0).then_some(self.progress))?;
                // Read after the tables, so that it covers any that was installed meanwhile.
                self.restrictions = Restrictions::resolve(self.source, &self.options.declared)?;
            }
            let mut pass = self.pass(watch.as_ref())?;
            let mut whole = !pass.cut_short && watch.as_ref().is_none_or(|watch| watch.whole);
            // A copy's columns may change again while it is being sent.
            for _ in 0..MOST_RESENDS {
                if !whole || !enrol::resend_what_is_wanted(&mut self.committer, &self.wanted, self.progress)? {
                    break;
                }
                pass.absorb(&self.pass(None)?);
                whole = pass.is_complete();
            }
            if watch.is_some() {
                pass.attention.extend(troubles.0.clone());
                pass.unfinished.extend(troubles.1.clone());
            }
            self.count(&pass, total);
            let troubled = (&pass.attention, &pass.unfinished) != (&troubles.0, &troubles.1);
            let is_news = number == 0 || troubled || !pass.gaps.is_empty();
            let logs = self.options.follow && (is_news || (self.unlogged.batches > 0 && logged.elapsed() >= LOG_EVERY));
            if number == 0 || logs {
                let stragglers = capture::stragglers(self.source, &self.options.consumer).unwrap_or_default();
                stragglers.into_iter().for_each(|note| (self.progress)(Progress::Note(note)));
            }
            if !self.options.follow || pass.cut_short {
                break;
            } else if logs {
                (self.progress)(Progress::Followed(&self.unlogged));
                logged = self.log(None).map(|()| Instant::now())?;
            }

            if watch.is_none() {
                full_pass_due =
                    Instant::now() + FULL_PASS_EVERY.max(started.elapsed().min(Duration::from_secs(3)) * 100);
            }
            let mut watching = match watch.take() {
                Some(watch) if !troubled => watch,
                _ => Watch::new(self.source, &self.options.consumer, &self.wanted, &pass)?,
            };
            let gathering = if self.committer.one_writer {
                ONE_WRITER_INTERVAL
            } else if pass.events() >= BUSY_PASS {
                (started.elapsed() * 4).min(Duration::from_secs(1))
            } else {
                Duration::ZERO
            };
            let interval = self
                .options
                .interval
                .unwrap_or(self.committer.destination.interval().max(gathering).max(watching.rest));
            self.options.sleep(interval.saturating_sub(started.elapsed()));
            match watching.wait(self.source, self.options, full_pass_due)? {
                Wake::Changes => watch = Some(watching),
                Wake::FullPass => {}
                Wake::Stop => break,
            }
        }
        Ok(())
    }

    /// With a `watch`, it begins with only the tables that have changes.
    fn pass(&mut self, watch: Option<&Watch>) -> Result<Summary> {
        let Self { source, committer, options, progress, wanted, restrictions, .. } = self;
        let (started, piece_size) = (Instant::now(), committer.piece_size());
        committer.begin_pass();
        let mut gaps = Vec::new();
        let (read, waited) = Pipeline::run(committer, options, |pipeline| {
            Pass::new(
                *source,
                BatchBuilder::new(pipeline, piece_size),
                &options.consumer,
                wanted,
                restrictions,
                *progress,
            )
            .run(watch, &mut gaps)
        })?;
        let mut summary = std::mem::take(&mut committer.summary);
        summary.gaps = gaps;
        summary.seconds.reading = started.elapsed().saturating_sub(waited).as_secs_f64();
        match read {
            Ok((attention, unfinished, upkeep)) => {
                source.maintain(&upkeep).inspect_err(|_| committer.summary = summary.clone())?;
                summary.attention.extend(attention);
                summary.unfinished = unfinished;
            }
            Err(error) if error.is::<Closed>() => summary.cut_short = true,
            Err(error) => {
                committer.summary = summary;
                return Err(error);
            }
        }
        if !summary.cut_short {
            let remarks = committer.destination.end_pass().inspect_err(|_| committer.summary = summary.clone())?;
            remarks.warnings.into_iter().for_each(|warning| progress(Progress::Warning(warning)));
            summary.attention.extend(remarks.rejected.into_iter().map(|rejected| (rejected.table, rejected.reason)));
        }
        Ok(summary)
    }

    /// Removes a new consumer that has received nothing, so that it holds no backlog.
    fn withdraw(&mut self) -> Result<bool> {
        let withdrawn = capture::withdraw(self.committer.state_store, &self.committer.consumer)?;
        if withdrawn {
            let name = &self.options.consumer;
            (self.progress)(Progress::Note(format!("nothing was delivered, so the new consumer {name} was not kept")));
        }
        Ok(withdrawn)
    }

    fn count(&mut self, pass: &Summary, total: &mut Summary) {
        self.unlogged.absorb(pass);
        total.absorb(pass);
    }

    fn log(&mut self, error: Option<&anyhow::Error>) -> Result<()> {
        let (summary, ended) = (std::mem::take(&mut self.unlogged), Utc::now());
        (self.unlogged.attention, self.unlogged.unfinished) = (summary.attention.clone(), summary.unfinished.clone());
        let outcome = match error {
            Some(_) => Outcome::Failed,
            None if summary.cut_short || !summary.unfinished.is_empty() => Outcome::Unfinished,
            None if summary.attention.is_empty() => Outcome::Complete,
            None => Outcome::Attention,
        };
        let run = Run {
            started: std::mem::replace(&mut self.since, ended),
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
