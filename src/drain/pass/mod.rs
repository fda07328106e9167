//! Decides what each table needs, and reads it in rounds.
//!
//! A round opens a view, surveys its tables, cuts their change tables, and closes the view before it delivers.
//! A round over all tables delivers changes, and finds the tables that need a scan. Those get rounds of their
//! own, until one over all tables finds nothing more to do: that cut is the state on which the drain ends.

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::Result;
use chrono::DateTime;

use crate::bookkeeping::{Gap, INSTALL_LOCK, Position};
use crate::capture::{CaptureHealth, Restrictions};
use crate::dialect::sql::Sql;
use crate::dialect::{CHANGE_PAGE_BYTES, Chunk, Cut, Source};
use crate::drain::Progress;
use crate::drain::commit::pipeline::Closed;
use crate::drain::read::change_reader::{ChangeReader, Treatment};
use crate::drain::read::rows::Rows;
use crate::drain::read::scan_progress::ScanProgress;
use crate::drain::read::table_state::{HealthCheck, TableState};
use crate::drain::read::watch::Watch;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::fault::Passing;
use crate::model::{ResendReason, TableName};

/// How many small tables share a round, and so a survey.
const TABLES_A_ROUND: usize = 25;

/// A table that must be sent again more often than this in one drain is left for the next.
pub(crate) const MOST_RESENDS: u32 = 3;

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

pub(crate) struct Pass<'a> {
    source: &'a mut dyn Source,
    builder: BatchBuilder<'a>,
    consumer: &'a str,
    wanted: &'a [i64],
    restrictions: &'a Restrictions,
    /// Those that have moved in this pass, and may not be stored yet.
    positions: BTreeMap<i64, Position>,
    progress: &'a mut dyn FnMut(Progress<'_>),
    scan_progress: HashMap<i64, ScanProgress>,
    attention: Reasons,
    unfinished: Reasons,
    /// Of the resends that have just ended.
    gaps: Vec<Gap>,
    /// By change table, what its latest cut asked for.
    upkeep: BTreeMap<i64, Vec<Sql>>,
}

impl<'a> Pass<'a> {
    pub fn new(
        source: &'a mut dyn Source,
        builder: BatchBuilder<'a>,
        consumer: &'a str,
        wanted: &'a [i64],
        restrictions: &'a Restrictions,
        progress: &'a mut dyn FnMut(Progress<'_>),
    ) -> Self {
        Self {
            source,
            builder,
            consumer,
            wanted,
            restrictions,
            progress,
            positions: BTreeMap::new(),
            scan_progress: HashMap::new(),
            attention: Reasons::new(),
            unfinished: Reasons::new(),
            gaps: Vec::new(),
            upkeep: BTreeMap::new(),
        }
    }

    /// Returns the tables that need attention, and those that were left unfinished.
    /// With a `watch`, the first round leaves out the tables that have no changes.
    /// Adds to `gaps` even if it fails.
    pub fn run(mut self, mut watch: Option<&Watch>, gaps: &mut Vec<Gap>) -> Result<(Reasons, Reasons, Vec<Sql>)> {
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
        self.builder.finish(whole && self.attention.is_empty() && self.unfinished.is_empty())?;
        Ok((self.attention, self.unfinished, self.upkeep.into_values().flatten().collect()))
    }

    fn round_of_all(&mut self, watch: Option<&Watch>) -> Result<VecDeque<Due>> {
        self.open_round(&[])?;
        let occupied = watch.map(|watch| watch.occupied(self.source)).transpose()?.flatten();
        let mut states = match occupied {
            Some(occupied) => self.states(&occupied, CaptureHealth::recheck)?,
            None => self.states(self.wanted, CaptureHealth::check)?,
        };
        if states.iter().any(|state| !state.is_working()) {
            // An install that is halfway looks like a fault, so look again with installs kept out.
            self.source.close_view()?;
            if !self.source.lock(INSTALL_LOCK)? {
                return Err(Passing::Busy("an install is running; try again when it has finished".into()).into());
            }
            states = self.open_round(&[]).and_then(|()| self.states(self.wanted, CaptureHealth::check))?;
            self.source.unlock(INSTALL_LOCK)?;
        }
        let (mut due, mut cuts) = (VecDeque::new(), Vec::new());
        for mut state in states {
            if self.course(&state).stopped {
                continue;
            }
            self.attention.remove(state.name());
            self.attention.extend(state.health.attention().map(|reason| (state.name().clone(), reason)));
            let changes_first = state.can_deliver_changes() && state.break_with_the_past().is_some();
            if state.is_working() && !changes_first && self.needs_scan(&mut state) {
                due.push_back(Due::of(&state));
            } else if state.can_deliver_changes() {
                let (cut, counted) =
                    (self.cut(&state, None)?, state.is_working() && state.table().needs_count && watch.is_none());
                match cut.last().filter(|_| counted).map(|cut| self.source.count(state.name(), cut)).transpose() {
                    Ok(count) => cuts.push((cut, count, state)),
                    // The failure may have ended the view.
                    Err(error) => {
                        let error = self.abandon_view(error);
                        self.stop(state.id(), state.name(), error)?;
                        return self.round_of_all(None);
                    }
                }
            }
        }
        self.source.close_view()?;

        for (cut, count, mut state) in cuts {
            let resend_reason = match self.feed(&mut state, &cut) {
                // The resend replaces whatever it was that could not be read.
                Err(error) if state.resend_requested() && is_of_one_table(&error) => Some("a change could not be read"),
                Err(error) => {
                    self.stop(state.id(), state.name(), error)?;
                    continue;
                }
                Ok(resend_reason) => resend_reason,
            };
            if state.is_working() {
                let rows = count.zip(state.position.checksum.as_ref());
                state.position.suspect |= rows.is_some_and(|(count, checksum)| !count.contains(&checksum.rows));
                match state.break_with_the_past().or(resend_reason).or(state.resend_requested().then_some(REQUESTED)) {
                    Some(reason) => self.resend(&mut state, reason),
                    None if !state.audit_due() => self.record_complete(&mut state),
                    None => {}
                }
                due.extend(self.needs_scan(&mut state).then(|| Due::of(&state)));
            }
            self.positions.insert(state.id(), state.position);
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
        for mut state in self.states(&ids, CaptureHealth::recheck)? {
            if !state.is_working() || !self.needs_scan(&mut state) {
                continue;
            } else if bytes >= CHANGE_PAGE_BYTES || (state.chunk_key.is_none() && group.len() > 1) {
                again.push(Due::of(&state));
                continue;
            }
            let fetch_size = self.scan_progress.entry(state.id()).or_default().begin_scan(self.source, &mut state)?;
            let Some(chunk_key) = &state.chunk_key else {
                let cut = self.cut(&state, None)?;
                self.scan_whole(&mut state, &cut)?;
                self.source.close_view()?;
                return Ok(self.end_round(state).into_iter().collect());
            };
            let scan = state.position.scan.as_ref().map(|scan| &scan.after);
            let after = scan
                .or(self.scan_progress[&state.id()].audit.as_ref().map(|audit| &audit.after))
                .and_then(Option::as_ref);
            let rows = Rows::next(
                self.source,
                &state,
                Some(state.health.capture.current()),
                (chunk_key, fetch_size.0),
                after,
            )?;
            bytes += rows.chunk.images.bytes();
            chunks.push((self.cut(&state, Some(&rows.chunk))?, rows, state));
        }
        self.source.close_view()?;

        for (cut, rows, mut state) in chunks {
            let taken = self.feed(&mut state, &cut).and_then(|resend_reason| match resend_reason {
                Some(reason) => {
                    self.resend(&mut state, reason);
                    Ok(())
                }
                None => self.take(&mut state, &rows, false),
            });
            match taken {
                Ok(()) => again.extend(self.end_round(state).map(|table| Due { alone: true, ..table })),
                Err(error) => self.stop(state.id(), state.name(), error)?,
            }
        }
        Ok(again)
    }

    fn scan_whole(&mut self, state: &mut TableState, cut: &[Cut]) -> Result<()> {
        if let Some(reason) = self.feed(state, cut)? {
            self.resend(state, reason);
            return Ok(());
        }
        let (health, first, mut begun) = (state.health.clone(), Rows::empty(self.source, state)?, false);
        let course = self.scan_progress.entry(state.id()).or_default();
        let (mut verdict, sending, ts) = (None, course.audit.is_none(), first.ts);
        Rows::all(self.source, &health, cut.last(), first, &mut |rows| {
            verdict =
                course.take(state, rows, &mut self.builder, std::mem::replace(&mut begun, true), self.progress)?;
            Ok(())
        })?;
        if sending {
            self.record_snapshot(state, ts);
        }
        verdict.into_iter().for_each(|reason| self.resend(state, reason));
        Ok(())
    }

    fn take(&mut self, state: &mut TableState, rows: &Rows, begun: bool) -> Result<()> {
        let course = self.scan_progress.entry(state.id()).or_default();
        let sending = course.audit.is_none();
        let verdict = course.take(state, rows, &mut self.builder, begun, self.progress)?;
        if sending && rows.last {
            self.record_snapshot(state, rows.ts);
        }
        verdict.into_iter().for_each(|reason| self.resend(state, reason));
        Ok(())
    }

    fn cut(&mut self, state: &TableState, chunk: Option<&Chunk>) -> Result<Vec<Cut>> {
        let cuts = state.cut(self.source, chunk)?;
        self.upkeep.extend(cuts.iter().map(|cut| (cut.change_table.id, cut.upkeep.clone())));
        Ok(cuts)
    }

    fn open_round(&mut self, pinned: &[TableName]) -> Result<()> {
        self.builder.await_purge()?;
        if !self.scan_progress.is_empty() {
            self.builder.sink.check()?;
        }
        self.source.open_view(pinned)
    }

    /// Closes the view after `error`, and returns the true cause: a view that gave way looks like a lost connection.
    fn abandon_view(&mut self, error: anyhow::Error) -> anyhow::Error {
        self.source.close_view().err().filter(Passing::is_busy).unwrap_or(error)
    }

    fn states(&mut self, ids: &[i64], check: HealthCheck) -> Result<Vec<TableState>> {
        let ids: Vec<_> = ids.iter().copied().filter(|id| !self.builder.sink.rejects(*id)).collect();
        let mut states = TableState::load(self.source, self.consumer, &ids, check, &self.positions)?;
        states.iter_mut().for_each(|state| self.restrictions.enforce(&mut state.health));
        Ok(states)
    }

    fn end_round(&mut self, mut state: TableState) -> Option<Due> {
        let due = self.needs_scan(&mut state).then(|| Due::of(&state));
        self.positions.insert(state.id(), state.position);
        due
    }

    fn course(&mut self, state: &TableState) -> &mut ScanProgress {
        self.scan_progress.entry(state.id()).or_default()
    }

    fn needs_scan(&mut self, state: &mut TableState) -> bool {
        // A table whose snapshot is done has its pending changes delivered ahead of a resend.
        let asked = (state.resend_requested() && state.position.scan.is_some()).then_some(REQUESTED);
        if let Some(reason) = state.break_with_the_past().or(asked) {
            self.resend(state, reason);
        }
        let course = self.course(state);
        let audits = course.audit.is_some() || (state.audit_due() && course.scans < MOST_SCANS_BEFORE_NO_AUDIT);
        !course.stopped && (state.position.scan.is_some() || (audits && !state.resend_requested()))
    }

    fn feed(&mut self, state: &mut TableState, cut: &[Cut]) -> Result<Option<ResendReason>> {
        let (audit, treatment) =
            (self.scan_progress.entry(state.id()).or_default().audit.as_mut(), Treatment::of(&state.position));
        ChangeReader { source: self.source, builder: &mut self.builder, state, audit, treatment }.cuts(cut)
    }

    /// Stores how far the consumer is known to have every change, and the facts that have appeared, such as a new
    /// column's, so that a change to them is noticed.
    fn record_complete(&mut self, state: &mut TableState) {
        if state.newest_change.is_some()
            || state.table().fingerprint.keys().any(|name| !state.position.fingerprint.contains_key(name))
        {
            let fingerprint = state.table().fingerprint.clone();
            state.position.fingerprint.extend(fingerprint);
            state.position.complete_until = state.position.complete_until.max(state.newest_change);
            self.builder.advance(state.id(), &state.position);
        }
    }

    /// Must follow the last rows of a snapshot, which were read at `ts`.
    fn record_snapshot(&mut self, state: &mut TableState, ts: i64) {
        let from = state.position.complete_until.replace(ts).and_then(DateTime::from_timestamp_micros);
        if let Some((reason, until)) = state.position.gap_reason.take().zip(DateTime::from_timestamp_micros(ts)) {
            self.gaps.push(Gap { table: state.name().clone(), from, until, reason });
        }
        self.builder.advance(state.id(), &state.position);
    }

    fn resend(&mut self, state: &mut TableState, reason: &'static str) {
        let truncate = state.consumer_has_rows() || state.resend_requested();
        if truncate && reason != REQUESTED {
            state.position.gap_reason.get_or_insert_with(|| reason.to_owned());
        }
        state.start_over(truncate);
        self.builder.advance(state.id(), &state.position);
        self.positions.insert(state.id(), state.position.clone());
        let course = self.course(state);
        (course.audit, course.reading, course.resends) = (None, None, course.resends + 1);
        if course.resends > MOST_RESENDS {
            course.stopped = true;
            self.unfinished.insert(state.name().clone(), format!("{reason}, again and again while it was being sent"));
        } else if truncate {
            (self.progress)(Progress::Resending { table: state.name(), reason });
        }
    }

    /// Gives up on one table, unless `error` concerns them all.
    fn stop(&mut self, id: i64, name: &TableName, error: anyhow::Error) -> Result<()> {
        if !is_of_one_table(&error) {
            return Err(error);
        }
        self.scan_progress.entry(id).or_default().stopped = true;
        let reasons = if Passing::is_busy(&error) { &mut self.unfinished } else { &mut self.attention };
        reasons.insert(name.clone(), format!("{error:#}"));
        Ok(())
    }
}

fn is_of_one_table(error: &anyhow::Error) -> bool {
    !error.is::<Closed>() && !Passing::is_unreachable(error)
}

impl Due {
    fn of(state: &TableState) -> Self {
        Self { id: state.id(), name: state.name().clone(), alone: state.chunk_key.is_none() }
    }
}
