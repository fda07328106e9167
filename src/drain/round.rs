//! Decides what each table needs, and reads it in rounds.
//!
//! A round opens a view, surveys its tables, cuts their change tables, and closes the view before it delivers.
//! A round over all tables delivers changes, and finds the tables that need a scan. Those get rounds of their
//! own, until one over all tables finds nothing more to do: that cut is the state on which the drain ends.

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::Result;
use chrono::DateTime;

use super::Progress;
use super::change::Doubt;
use super::course::Course;
use super::feed::{Feed, Treatment};
use super::parcel::Packer;
use super::pipeline::Closed;
use super::scan::Rows;
use super::tap::{Cut, Surveyor, Tap};
use super::watch::Watch;
use crate::bookkeeping::{Gap, INSTALL_LOCK, Position};
use crate::capture::{Restrictions, Survey};
use crate::dialect::{SLAB_BYTES, Source};
use crate::fault::Passing;
use crate::model::TableName;

/// How many small tables share a round, and so a survey.
const TABLES_A_ROUND: usize = 25;

/// A table that must be sent again more often than this in one drain is left for the next.
pub(super) const MOST_RESENDS: u32 = 3;

/// Any scan that began after the drain did has seen what the drain must deliver. The second is for what
/// happened during the first.
const MOST_SCANS_BEFORE_NO_AUDIT: u32 = 2;

/// The one reason for a resend that leaves no change undelivered.
const REQUESTED: &str = "a resend was asked for";

type Reasons = BTreeMap<TableName, String>;

/// A table that is waiting for a scan.
struct Due {
    id: i64,
    name: TableName,
    /// It needs a round to itself.
    alone: bool,
}

pub(super) struct Drain<'a> {
    source: &'a mut dyn Source,
    packer: Packer<'a>,
    consumer: &'a str,
    wanted: &'a [i64],
    restrictions: &'a Restrictions,
    /// Those that have moved in this pass, and may not be stored yet.
    positions: BTreeMap<i64, Position>,
    progress: &'a mut dyn FnMut(Progress<'_>),
    courses: HashMap<i64, Course>,
    attention: Reasons,
    unfinished: Reasons,
    /// Of the resends that have just ended.
    gaps: Vec<Gap>,
}

impl<'a> Drain<'a> {
    pub fn new(
        source: &'a mut dyn Source,
        packer: Packer<'a>,
        consumer: &'a str,
        wanted: &'a [i64],
        restrictions: &'a Restrictions,
        progress: &'a mut dyn FnMut(Progress<'_>),
    ) -> Self {
        Self {
            source,
            packer,
            consumer,
            wanted,
            restrictions,
            progress,
            positions: BTreeMap::new(),
            courses: HashMap::new(),
            attention: Reasons::new(),
            unfinished: Reasons::new(),
            gaps: Vec::new(),
        }
    }

    /// Returns the tables that need attention, and those that were left unfinished.
    /// With a `watch`, the first round leaves out the tables that have no changes.
    /// Adds to `gaps` even if it fails.
    pub fn run(mut self, mut watch: Option<&Watch>, gaps: &mut Vec<Gap>) -> Result<(Reasons, Reasons)> {
        loop {
            let due = self.round_of_all(watch).inspect_err(|_| _ = self.source.close_view())?;
            if due.is_empty() {
                break;
            }
            let scanned = self.scan_all(due);
            gaps.append(&mut self.gaps);
            scanned?;
            watch = None;
        }
        let whole = watch.is_none_or(|watch| watch.whole);
        self.packer.finish(whole && self.attention.is_empty() && self.unfinished.is_empty())?;
        Ok((self.attention, self.unfinished))
    }

    fn round_of_all(&mut self, watch: Option<&Watch>) -> Result<VecDeque<Due>> {
        self.open_round(&[])?;
        let occupied = watch.map(|watch| watch.occupied(self.source)).transpose()?.flatten();
        let mut taps = match occupied {
            Some(occupied) => self.taps(&occupied, Survey::retake)?,
            None => self.taps(self.wanted, Survey::take)?,
        };
        if taps.iter().any(|tap| !tap.is_working()) {
            // An install that is halfway looks like a fault, so look again with installs kept out.
            self.source.close_view()?;
            if !self.source.lock(INSTALL_LOCK)? {
                return Err(Passing::Busy("an install is running; try again when it has finished".into()).into());
            }
            taps = self.open_round(&[]).and_then(|()| self.taps(self.wanted, Survey::take))?;
            self.source.unlock(INSTALL_LOCK)?;
        }
        let (mut due, mut cuts) = (VecDeque::new(), Vec::new());
        for mut tap in taps {
            if self.course(&tap).stopped {
                continue;
            }
            self.attention.remove(tap.name());
            self.attention.extend(tap.survey.attention().map(|reason| (tap.name().clone(), reason)));
            let changes_first = tap.can_deliver_changes() && tap.break_with_the_past().is_some();
            if tap.is_working() && !changes_first && self.needs_scan(&mut tap) {
                due.push_back(Due::of(&tap));
            } else if tap.can_deliver_changes() {
                let (cut, counted) =
                    (tap.cut(self.source)?, tap.is_working() && tap.table().needs_count && watch.is_none());
                match counted.then(|| self.source.count(tap.name(), tap.survey.capture.current())).transpose() {
                    Ok(count) => cuts.push((cut, count, tap)),
                    // The failure may have ended the view.
                    Err(error) => {
                        let error = self.abandon_view(error);
                        self.stop(tap.id(), tap.name(), error)?;
                        return self.round_of_all(None);
                    }
                }
            }
        }
        self.source.close_view()?;

        for (cut, count, mut tap) in cuts {
            let doubt = match self.feed(&mut tap, &cut) {
                // The resend replaces whatever it was that could not be read.
                Err(error) if tap.resend_requested() && is_of_one_table(&error) => Some("a change could not be read"),
                Err(error) => {
                    self.stop(tap.id(), tap.name(), error)?;
                    continue;
                }
                Ok(doubt) => doubt,
            };
            if tap.is_working() {
                let rows = count.zip(tap.position.tally.as_ref());
                tap.position.suspect |= rows.is_some_and(|(count, tally)| !count.contains(&tally.rows));
                match tap.break_with_the_past().or(doubt).or(tap.resend_requested().then_some(REQUESTED)) {
                    Some(reason) => self.resend(&mut tap, reason),
                    None if !tap.audit_due() => self.record_complete(&mut tap),
                    None => {}
                }
                due.extend(self.needs_scan(&mut tap).then(|| Due::of(&tap)));
            }
            self.positions.insert(tap.id(), tap.position);
        }
        Ok(due)
    }

    fn scan_all(&mut self, mut due: VecDeque<Due>) -> Result<()> {
        while !due.is_empty() {
            let size = due.iter().take(TABLES_A_ROUND).take_while(|table| !table.alone).count().max(1);
            let mut group: Vec<_> = due.drain(..size).collect();
            let again = match self.round_of_scans(&group) {
                Ok(again) => again,
                Err(error) => {
                    let error = self.abandon_view(error);
                    if let [only] = &group[..] {
                        self.stop(only.id, &only.name, error)?;
                        continue;
                    } else if !is_of_one_table(&error) {
                        return Err(error);
                    }
                    group.iter_mut().for_each(|table| table.alone = true);
                    group
                }
            };
            again.into_iter().rev().for_each(|table| due.push_front(table));
        }
        Ok(())
    }

    /// Reads the next chunk of each table. Returns those that have more.
    fn round_of_scans(&mut self, group: &[Due]) -> Result<Vec<Due>> {
        let (ids, names): (Vec<_>, Vec<_>) = group.iter().map(|table| (table.id, table.name.clone())).unzip();
        let (mut again, mut chunks, mut bytes) = (Vec::new(), Vec::new(), 0);
        self.open_round(&names)?;
        for mut tap in self.taps(&ids, Survey::retake)? {
            if !tap.is_working() || !self.needs_scan(&mut tap) {
                continue;
            } else if bytes >= SLAB_BYTES || (tap.walk.is_none() && group.len() > 1) {
                again.push(Due::of(&tap));
                continue;
            }
            let pace = self.courses.entry(tap.id()).or_default().begin_scan(self.source, &mut tap)?;
            let Some(walk) = &tap.walk else {
                let cut = tap.cut(self.source)?;
                self.scan_whole(&mut tap, &cut)?;
                self.source.close_view()?;
                return Ok(self.end_round(tap).into_iter().collect());
            };
            let scan = tap.position.scan.as_ref().map(|scan| &scan.after);
            let after =
                scan.or(self.courses[&tap.id()].audit.as_ref().map(|audit| &audit.after)).and_then(Option::as_ref);
            let rows = Rows::next(self.source, &tap, Some(tap.survey.capture.current()), (walk, pace.0), after)?;
            bytes += rows.chunk.images.bytes();
            chunks.push((tap.cut(self.source)?, rows, tap));
        }
        self.source.close_view()?;

        for (cut, rows, mut tap) in chunks {
            let taken = self.feed(&mut tap, &cut).and_then(|doubt| match doubt {
                Some(reason) => {
                    self.resend(&mut tap, reason);
                    Ok(())
                }
                None => self.take(&mut tap, &rows, false),
            });
            match taken {
                Ok(()) => again.extend(self.end_round(tap).map(|table| Due { alone: true, ..table })),
                Err(error) => self.stop(tap.id(), tap.name(), error)?,
            }
        }
        Ok(again)
    }

    fn scan_whole(&mut self, tap: &mut Tap, cut: &Cut) -> Result<()> {
        if let Some(reason) = self.feed(tap, cut)? {
            self.resend(tap, reason);
            return Ok(());
        }
        let (survey, first, mut begun) = (tap.survey.clone(), Rows::empty(self.source, tap)?, false);
        let course = self.courses.entry(tap.id()).or_default();
        let (mut verdict, sending, ts) = (None, course.audit.is_none(), first.ts);
        Rows::all(self.source, &survey, Some(survey.capture.current()), first, &mut |rows| {
            verdict = course.take(tap, rows, &mut self.packer, std::mem::replace(&mut begun, true), self.progress)?;
            Ok(())
        })?;
        if sending {
            self.record_snapshot(tap, ts);
        }
        verdict.into_iter().for_each(|reason| self.resend(tap, reason));
        Ok(())
    }

    fn take(&mut self, tap: &mut Tap, rows: &Rows, begun: bool) -> Result<()> {
        let course = self.courses.entry(tap.id()).or_default();
        let sending = course.audit.is_none();
        let verdict = course.take(tap, rows, &mut self.packer, begun, self.progress)?;
        if sending && rows.last {
            self.record_snapshot(tap, rows.ts);
        }
        verdict.into_iter().for_each(|reason| self.resend(tap, reason));
        Ok(())
    }

    fn open_round(&mut self, pinned: &[TableName]) -> Result<()> {
        self.packer.await_purge()?;
        if !self.courses.is_empty() {
            self.packer.outlet.check()?;
        }
        self.source.open_view(pinned)
    }

    /// Closes the view after `error`, and returns the true cause: a view that gave way looks like a lost connection.
    fn abandon_view(&mut self, error: anyhow::Error) -> anyhow::Error {
        self.source.close_view().err().filter(Passing::is_busy).unwrap_or(error)
    }

    fn taps(&mut self, ids: &[i64], survey: Surveyor) -> Result<Vec<Tap>> {
        let ids: Vec<_> = ids.iter().copied().filter(|id| !self.packer.outlet.rejects(*id)).collect();
        let mut taps = Tap::load(self.source, self.consumer, &ids, survey, &self.positions)?;
        taps.iter_mut().for_each(|tap| self.restrictions.enforce(&mut tap.survey));
        Ok(taps)
    }

    fn end_round(&mut self, mut tap: Tap) -> Option<Due> {
        let due = self.needs_scan(&mut tap).then(|| Due::of(&tap));
        self.positions.insert(tap.id(), tap.position);
        due
    }

    fn course(&mut self, tap: &Tap) -> &mut Course {
        self.courses.entry(tap.id()).or_default()
    }

    fn needs_scan(&mut self, tap: &mut Tap) -> bool {
        // A table whose snapshot is done has its pending changes delivered ahead of a resend.
        let asked = (tap.resend_requested() && tap.position.scan.is_some()).then_some(REQUESTED);
        if let Some(reason) = tap.break_with_the_past().or(asked) {
            self.resend(tap, reason);
        }
        let course = self.course(tap);
        let audits = course.audit.is_some() || (tap.audit_due() && course.scans < MOST_SCANS_BEFORE_NO_AUDIT);
        !course.stopped && (tap.position.scan.is_some() || (audits && !tap.resend_requested()))
    }

    fn feed(&mut self, tap: &mut Tap, cut: &Cut) -> Result<Option<Doubt>> {
        let (audit, treatment) =
            (self.courses.entry(tap.id()).or_default().audit.as_mut(), Treatment::of(&tap.position));
        Feed { source: self.source, packer: &mut self.packer, tap, audit, treatment }.cut(cut)
    }

    /// Stores how far the consumer is known to have every change, and the facts that have appeared, such as a new
    /// column's, so that a change to them is noticed.
    fn record_complete(&mut self, tap: &mut Tap) {
        if tap.newest_change.is_some() || tap.table().facts.keys().any(|name| !tap.position.facts.contains_key(name)) {
            let facts = tap.table().facts.clone();
            tap.position.facts.extend(facts);
            tap.position.complete_until = tap.position.complete_until.max(tap.newest_change);
            self.packer.advance(tap.id(), &tap.position);
        }
    }

    /// Must follow the last rows of a snapshot, which were read at `ts`.
    fn record_snapshot(&mut self, tap: &mut Tap, ts: i64) {
        let from = tap.position.complete_until.replace(ts).and_then(DateTime::from_timestamp_micros);
        if let Some((reason, until)) = tap.position.gap_reason.take().zip(DateTime::from_timestamp_micros(ts)) {
            self.gaps.push(Gap { table: tap.name().clone(), from, until, reason });
        }
        self.packer.advance(tap.id(), &tap.position);
    }

    fn resend(&mut self, tap: &mut Tap, reason: &'static str) {
        let truncate = tap.consumer_has_rows() || tap.resend_requested();
        if truncate && reason != REQUESTED {
            tap.position.gap_reason.get_or_insert_with(|| reason.to_owned());
        }
        tap.start_over(truncate);
        self.packer.advance(tap.id(), &tap.position);
        self.positions.insert(tap.id(), tap.position.clone());
        let course = self.course(tap);
        (course.audit, course.reading, course.resends) = (None, None, course.resends + 1);
        if course.resends > MOST_RESENDS {
            course.stopped = true;
            self.unfinished.insert(tap.name().clone(), format!("{reason}, again and again while it was being sent"));
        } else if truncate {
            (self.progress)(Progress::Resending { table: tap.name(), reason });
        }
    }

    /// Gives up on one table, unless `error` concerns them all.
    fn stop(&mut self, id: i64, name: &TableName, error: anyhow::Error) -> Result<()> {
        if !is_of_one_table(&error) {
            return Err(error);
        }
        self.courses.entry(id).or_default().stopped = true;
        let reasons = if Passing::is_busy(&error) { &mut self.unfinished } else { &mut self.attention };
        reasons.insert(name.clone(), format!("{error:#}"));
        Ok(())
    }
}

fn is_of_one_table(error: &anyhow::Error) -> bool {
    !error.is::<Closed>() && !Passing::is_unreachable(error)
}

impl Due {
    fn of(tap: &Tap) -> Self {
        Self { id: tap.id(), name: tap.name().clone(), alone: tap.walk.is_none() }
    }
}
