//! Decides what each table needs, and reads it in rounds.
//!
//! A round opens a view, checks the health of its tables, cuts their change tables, and closes the view before it
//! delivers. A round over all tables delivers changes, and finds the tables that need a scan. Those get rounds of their
//! own, until a round over all tables finds nothing more to do. That round's cuts are the state on which the pass ends.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::RangeInclusive;

use chrono::DateTime;

use super::watch::Watch;
use crate::bookkeeping::{Gap, INSTALL_LOCK, Position};
use crate::capture::{CaptureHealth, Restrictions};
use crate::dialect::sql::Sql;
use crate::dialect::{CHANGE_PAGE_BYTES, Chunk, Cut, Source};
use crate::drain::Progress;
use crate::drain::read::change_reader::ChangeReader;
use crate::drain::read::table_scan::{Output, Purpose, ScanStatus, TableScan};
use crate::drain::table_state::{HealthCheck, TableState};
use crate::drain::transform::audit::Audit;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::sink::{Flow, Halt};
use crate::fault::Passing;
use crate::model::{ResendReason, TableName};

/// How many small tables share a round of scans, and so one look at the catalog.
const TABLES_A_ROUND: usize = 25;

/// A table that must be sent again more often than this in one pass is left for the next.
pub(crate) const MOST_RESENDS: u32 = 3;

/// After this many scans of a table, a pass starts no further audit. Any scan that began after the pass did has seen all
/// that the pass must deliver. The second is for what happened during the first.
const MOST_SCANS_BEFORE_NO_AUDIT: u32 = 2;

/// What a pass is to deliver.
#[derive(Default)]
pub(crate) struct Scope {
    pub consumer: String,
    /// The ids of the captures to drain.
    pub captures: Vec<i64>,
    pub restrictions: Restrictions,
    /// By capture, why this drain has itself requested a resend.
    pub resend_reasons: BTreeMap<i64, ResendReason>,
}

/// What a pass has found, even one that was cut short.
#[derive(Default)]
pub(crate) struct PassReport {
    pub attention: BTreeMap<TableName, String>,
    pub unfinished: BTreeMap<TableName, String>,
    pub gaps: Vec<Gap>,
    /// By change table, the upkeep that a cut last asked for.
    pub upkeep: BTreeMap<i64, Vec<Sql>>,
}

/// What one table has been through in this pass.
#[derive(Default)]
struct TableProgress {
    /// The scan that is under way.
    scan: Option<TableScan>,
    scans_begun: u32,
    resends: u32,
    given_up: bool,
}

/// A table that is waiting for a scan.
struct DueScan {
    id: i64,
    name: TableName,
    needs_own_round: bool,
}

impl DueScan {
    fn of(state: &TableState) -> Self {
        Self { id: state.id(), name: state.name().clone(), needs_own_round: state.chunk_key.is_none() }
    }
}

/// A table whose changes have been cut, and are delivered once the view has closed.
struct CutTable {
    state: TableState,
    cuts: Vec<Cut>,
    /// How many rows it had, if only a count can show a TRUNCATE.
    rows: Option<RangeInclusive<i64>>,
}

pub(crate) struct Pass<'a> {
    source: &'a mut dyn Source,
    builder: BatchBuilder<'a>,
    scope: &'a Scope,
    progress: &'a mut dyn FnMut(Progress<'_>),
    report: &'a mut PassReport,
    /// The positions that have moved in this pass, and may not be stored yet.
    positions: BTreeMap<i64, Position>,
    tables: HashMap<i64, TableProgress>,
}

impl<'a> Pass<'a> {
    pub fn new(
        source: &'a mut dyn Source,
        builder: BatchBuilder<'a>,
        scope: &'a Scope,
        progress: &'a mut dyn FnMut(Progress<'_>),
        report: &'a mut PassReport,
    ) -> Self {
        Self { source, builder, scope, progress, report, positions: BTreeMap::new(), tables: HashMap::new() }
    }

    /// With a `watch`, the first round leaves out the tables that have no changes.
    pub fn run(mut self, mut watch: Option<&Watch>) -> Flow<()> {
        loop {
            let due = self.round_of_changes(watch).inspect_err(|_| _ = self.source.close_view())?;
            if due.is_empty() {
                break;
            }
            self.scan_all(due)?;
            watch = None;
        }
        let saw_every_table = watch.is_none_or(|watch| watch.covers_every_table);
        self.builder.finish(saw_every_table && self.report.attention.is_empty() && self.report.unfinished.is_empty())
    }

    /// Delivers the changes of all tables. Returns the tables that need a scan.
    fn round_of_changes(&mut self, watch: Option<&Watch>) -> Flow<VecDeque<DueScan>> {
        let mut due = VecDeque::new();
        let mut cut_tables = Vec::new();
        for mut state in self.open_round_of_changes(watch)? {
            if self.table(&state).given_up {
                continue;
            }
            self.report.attention.remove(state.name());
            self.report.attention.extend(state.health.attention().map(|reason| (state.name().clone(), reason)));
            // After a rename or a change of key, the pending changes go ahead of the resend.
            let changes_first = state.can_deliver_changes() && state.reason_to_start_over().is_some();
            if state.is_working() && !changes_first && self.needs_scan(&mut state) {
                due.push_back(DueScan::of(&state));
            } else if state.can_deliver_changes() {
                let cuts = self.cut(&state, None)?;
                let counts = state.is_working() && state.table().needs_count && watch.is_none();
                match cuts.last().filter(|_| counts).map(|cut| self.source.count(state.name(), cut)).transpose() {
                    Ok(rows) => cut_tables.push(CutTable { state, cuts, rows }),
                    // The failure may have ended the view, so the round starts again without this table.
                    Err(error) => {
                        let halt = self.abandon_view(error.into());
                        self.give_up(state.id(), state.name(), halt)?;
                        return self.round_of_changes(None);
                    }
                }
            }
        }
        self.source.close_view()?;
        for table in cut_tables {
            due.extend(self.deliver_changes(table)?);
        }
        Ok(due)
    }

    fn open_round_of_changes(&mut self, watch: Option<&Watch>) -> Flow<Vec<TableState>> {
        self.open_view(&[])?;
        let states = match watch.map(|watch| watch.occupied(self.source)).transpose()?.flatten() {
            Some(occupied) => self.load_states(&occupied, CaptureHealth::recheck)?,
            None => self.load_states(&self.scope.captures, CaptureHealth::check)?,
        };
        if states.iter().all(TableState::is_working) {
            return Ok(states);
        }
        // An install that is halfway looks like a fault, so look again with installs kept out.
        self.source.close_view()?;
        if !self.source.lock(INSTALL_LOCK)? {
            return Err(Passing::Busy("an install is running; try again when it has finished".into()).into());
        }
        self.open_view(&[])?;
        let states = self.load_states(&self.scope.captures, CaptureHealth::check)?;
        self.source.unlock(INSTALL_LOCK)?;
        Ok(states)
    }

    fn deliver_changes(&mut self, CutTable { mut state, cuts, rows }: CutTable) -> Flow<Option<DueScan>> {
        let undeliverable = match self.read_changes(&mut state, &cuts) {
            Ok(reason) => reason,
            // The resend replaces whatever it was that could not be read.
            Err(halt) if state.resend_requested() && concerns_one_table(&halt) => Some("a change could not be read"),
            Err(halt) => {
                self.give_up(state.id(), state.name(), halt)?;
                return Ok(None);
            }
        };
        if !state.is_working() {
            self.positions.insert(state.id(), state.position);
            return Ok(None);
        }
        if let (Some(rows), Some(checksum)) = (rows, &state.position.checksum) {
            state.position.suspect |= !rows.contains(&checksum.rows);
        }
        if let Some(reason) = state.reason_to_start_over().or(undeliverable) {
            self.resend_in_place_of_changes(&mut state, reason);
        } else if state.resend_requested() {
            self.resend_as_requested(&mut state);
        } else if !state.audit_due() {
            self.record_complete(&mut state);
        }
        Ok(self.end_round(state))
    }

    fn scan_all(&mut self, mut due: VecDeque<DueScan>) -> Flow<()> {
        while !due.is_empty() {
            let size = due.iter().take(TABLES_A_ROUND).take_while(|table| !table.needs_own_round).count().max(1);
            let mut group: Vec<_> = due.drain(..size).collect();
            let unfinished = match self.round_of_scans(&group) {
                Ok(unfinished) => unfinished,
                Err(halt) => {
                    let halt = self.abandon_view(halt);
                    if let [only] = &group[..] {
                        self.give_up(only.id, &only.name, halt)?;
                        continue;
                    } else if !concerns_one_table(&halt) {
                        return Err(halt);
                    }
                    // A round for each table shows which one is at fault.
                    group.iter_mut().for_each(|table| table.needs_own_round = true);
                    group
                }
            };
            unfinished.into_iter().rev().for_each(|table| due.push_front(table));
        }
        Ok(())
    }

    /// Reads the next chunk of each table. Returns the tables that have more.
    fn round_of_scans(&mut self, group: &[DueScan]) -> Flow<Vec<DueScan>> {
        let (ids, names): (Vec<_>, Vec<_>) = group.iter().map(|table| (table.id, table.name.clone())).unzip();
        let mut unfinished = Vec::new();
        let mut chunks = Vec::new();
        let mut bytes = 0;
        self.open_view(&names)?;
        for mut state in self.load_states(&ids, CaptureHealth::recheck)? {
            if !state.is_working() || !self.needs_scan(&mut state) {
                continue;
            } else if bytes >= CHANGE_PAGE_BYTES || (state.chunk_key.is_none() && group.len() > 1) {
                unfinished.push(DueScan::of(&state));
                continue;
            }
            let scan = self.tables.entry(state.id()).or_default().scan(self.source, &mut state)?;
            let Some(rows) = scan.read_chunk(self.source, &state)? else {
                let cuts = self.cut(&state, None)?;
                self.deliver_rows(&mut state, &cuts, |scan, source, state, output| {
                    scan.read_whole(source, state, cuts.last(), output)
                })?;
                self.source.close_view()?;
                return Ok(self.end_round(state).into_iter().collect());
            };
            bytes += rows.chunk.images.bytes();
            chunks.push((self.cut(&state, Some(&rows.chunk))?, rows, state));
        }
        self.source.close_view()?;

        for (cuts, rows, mut state) in chunks {
            match self.deliver_rows(&mut state, &cuts, |scan, _, state, output| scan.process(&rows, state, output)) {
                // It has more than one chunk, so it is no small table.
                Ok(()) => unfinished.extend(self.end_round(state).map(|due| DueScan { needs_own_round: true, ..due })),
                Err(halt) => self.give_up(state.id(), state.name(), halt)?,
            }
        }
        Ok(unfinished)
    }

    /// Delivers the changes of `cuts`, and then has the table's scan take a `step`.
    fn deliver_rows(
        &mut self,
        state: &mut TableState,
        cuts: &[Cut],
        step: impl FnOnce(&mut TableScan, &mut dyn Source, &mut TableState, &mut Output<'_, '_>) -> Flow<ScanStatus>,
    ) -> Flow<()> {
        if let Some(reason) = self.read_changes(state, cuts)? {
            self.resend_in_place_of_changes(state, reason);
            return Ok(());
        }
        let table = self.tables.entry(state.id()).or_default();
        let scan = table.scan.as_mut().expect("the round has begun the scan");
        let status =
            step(scan, self.source, state, &mut Output { builder: &mut self.builder, progress: self.progress })?;
        if !matches!(status, ScanStatus::Unfinished) {
            table.scan = None;
        }
        match status {
            ScanStatus::Sent(ts) => self.record_snapshot(state, ts),
            ScanStatus::Audited(Some(reason)) => self.resend_in_place_of_changes(state, reason),
            ScanStatus::Audited(None) | ScanStatus::Unfinished => {}
        }
        Ok(())
    }

    fn open_view(&mut self, pinned: &[TableName]) -> Flow<()> {
        self.builder.await_purge()?;
        // Even a drain that is short of time makes its first round.
        if !self.tables.is_empty() {
            self.builder.sink.check()?;
        }
        Ok(self.source.open_view(pinned)?)
    }

    /// Closes the view after `halt`, and returns the true cause. A view that gave way to DDL looks like a lost connection.
    fn abandon_view(&mut self, halt: Halt) -> Halt {
        self.source.close_view().err().filter(Passing::is_busy).map_or(halt, Halt::Failed)
    }

    fn load_states(&mut self, ids: &[i64], check: HealthCheck) -> Flow<Vec<TableState>> {
        let ids: Vec<_> = ids.iter().copied().filter(|id| !self.builder.sink.rejects(*id)).collect();
        let mut states = TableState::load(self.source, &self.scope.consumer, &ids, check, &self.positions)?;
        for state in &mut states {
            self.scope.restrictions.enforce(&mut state.health);
        }
        Ok(states)
    }

    fn cut(&mut self, state: &TableState, chunk: Option<&Chunk>) -> Flow<Vec<Cut>> {
        let cuts = state.cut(self.source, chunk)?;
        let asking = cuts.iter().filter(|cut| !cut.upkeep.is_empty());
        self.report.upkeep.extend(asking.map(|cut| (cut.change_table.id, cut.upkeep.clone())));
        Ok(cuts)
    }

    fn read_changes(&mut self, state: &mut TableState, cuts: &[Cut]) -> Flow<Option<ResendReason>> {
        let audit = self.tables.entry(state.id()).or_default().audit();
        ChangeReader { source: self.source, builder: &mut self.builder, state, audit }.read(cuts)
    }

    /// Keeps the table's position for later rounds, and says whether it needs a scan.
    fn end_round(&mut self, mut state: TableState) -> Option<DueScan> {
        let due = self.needs_scan(&mut state).then(|| DueScan::of(&state));
        self.positions.insert(state.id(), state.position);
        due
    }

    fn table(&mut self, state: &TableState) -> &mut TableProgress {
        self.tables.entry(state.id()).or_default()
    }

    /// It first starts a resend, if one is due and need not wait for pending changes.
    fn needs_scan(&mut self, state: &mut TableState) -> bool {
        if let Some(reason) = state.reason_to_start_over() {
            self.resend_in_place_of_changes(state, reason);
        } else if state.resend_requested() && state.position.scan.is_some() {
            self.resend_as_requested(state);
        }
        let table = self.table(state);
        let audits = table.audit().is_some() || (state.audit_due() && table.scans_begun < MOST_SCANS_BEFORE_NO_AUDIT);
        !table.given_up && (state.position.scan.is_some() || (audits && !state.resend_requested()))
    }

    /// Stores how far the consumer is known to have every change. Also stores the parts of the table's fingerprint that
    /// are new, such as a new column's, so that a later change to them is noticed.
    fn record_complete(&mut self, state: &mut TableState) {
        let fingerprint = state.table().fingerprint.clone();
        let has_new_part = fingerprint.keys().any(|name| !state.position.fingerprint.contains_key(name));
        if state.newest_change.is_some() || has_new_part {
            state.position.fingerprint.extend(fingerprint);
            state.position.complete_until = state.position.complete_until.max(state.newest_change);
            self.builder.advance(state.id(), &state.position);
        }
    }

    /// Must follow the last rows of a snapshot, which were read at `ts`.
    fn record_snapshot(&mut self, state: &mut TableState, ts: i64) {
        let from = state.position.complete_until.replace(ts).and_then(DateTime::from_timestamp_micros);
        if let Some((reason, until)) = state.position.gap_reason.take().zip(DateTime::from_timestamp_micros(ts)) {
            self.report.gaps.push(Gap { table: state.name().clone(), from, until, reason });
        }
        self.builder.advance(state.id(), &state.position);
    }

    fn resend_as_requested(&mut self, state: &mut TableState) {
        let own_reason = self.scope.resend_reasons.get(&state.id()).copied();
        self.resend(state, own_reason.unwrap_or("`rowtap resend` or an earlier drain asked for that"));
    }

    /// The drain will report the span of changes that the resend replaces.
    fn resend_in_place_of_changes(&mut self, state: &mut TableState, reason: ResendReason) {
        if state.needs_truncate() {
            state.position.gap_reason.get_or_insert_with(|| reason.to_owned());
        }
        self.resend(state, reason);
    }

    fn resend(&mut self, state: &mut TableState, reason: ResendReason) {
        let truncate = state.needs_truncate();
        state.start_over(truncate);
        self.builder.advance(state.id(), &state.position);
        self.positions.insert(state.id(), state.position.clone());
        let table = self.table(state);
        table.scan = None;
        table.resends += 1;
        if table.resends > MOST_RESENDS {
            table.given_up = true;
            self.report
                .unfinished
                .insert(state.name().clone(), format!("{reason}, again and again while it was being sent"));
        } else if truncate {
            (self.progress)(Progress::Resending { table: state.name(), reason });
        }
    }

    /// Gives up on one table and goes on with the others, unless `halt` concerns them all.
    fn give_up(&mut self, id: i64, name: &TableName, halt: Halt) -> Flow<()> {
        match halt {
            Halt::Failed(error) if !Passing::is_unreachable(&error) => {
                self.tables.entry(id).or_default().given_up = true;
                let PassReport { attention, unfinished, .. } = self.report;
                let tables = if Passing::is_busy(&error) { unfinished } else { attention };
                tables.insert(name.clone(), format!("{error:#}"));
                Ok(())
            }
            halt => Err(halt),
        }
    }
}

fn concerns_one_table(halt: &Halt) -> bool {
    matches!(halt, Halt::Failed(error) if !Passing::is_unreachable(error))
}

impl TableProgress {
    fn audit(&mut self) -> Option<&mut Audit> {
        self.scan.as_mut()?.audit()
    }

    /// The scan that is under way, or else a new one.
    fn scan(&mut self, source: &mut dyn Source, state: &mut TableState) -> Flow<&mut TableScan> {
        // An audit cannot go on if the meaning of its cursor has changed.
        if self.audit().is_some_and(|audit| audit.chunk_key != state.chunk_key_signature()) {
            self.scan = None;
        }
        if let Some(scan) = self.scan.take() {
            return Ok(self.scan.insert(scan));
        }
        let purpose = match &state.position.scan {
            Some(scan) if scan.after.is_some() => Purpose::Snapshot,
            Some(scan) => {
                // The position then has the table's fingerprint as it is when the snapshot begins.
                state.start_over(scan.truncate);
                self.scans_begun += 1;
                Purpose::Snapshot
            }
            None => {
                self.scans_begun += 1;
                Purpose::Audit(Box::new(Audit::new(state)))
            }
        };
        Ok(self.scan.insert(TableScan::begin(source, state, purpose)?))
    }
}
