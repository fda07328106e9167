//! Reads a source's tables, and their pending changes, for a copy to be compared with.

pub(crate) mod compare;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;

use self::compare::Check;
pub use self::compare::Differences;
use crate::bookkeeping::{Capture, Consumer, Format, Subscription};
use crate::capture::{self, CaptureHealth, Declared, Restrictions};
use crate::destination::{Database, Origin};
use crate::dialect::{Address, Source};
use crate::drain::read::change_reader::{ChangeReader, Treatment};
use crate::drain::read::fetch_size::FetchSize;
use crate::drain::read::rows::Rows;
use crate::drain::read::table_state::TableState;
use crate::drain::start::enrol;
use crate::drain::transform::batch_builder::{BatchBuilder, BatchSink, PendingBatch};
use crate::drain::{DEFAULT_BATCH_SIZE, Progress};
use crate::fault::{Passing, usage};
use crate::model::{Batch, TableName};

pub struct VerifyRequest {
    pub consumer: String,
    /// Names or patterns. With none, the consumer's tables.
    pub tables: Vec<String>,
    pub repair: bool,
    /// As [`Options::adopt`](crate::drain::Options::adopt).
    pub adopt: bool,
    /// The tables of `rowtap.toml`.
    pub declared: BTreeMap<String, Declared>,
}

/// A table that cannot be compared does not stop the others.
pub fn verify(
    address: &Address,
    copy: &mut Database,
    request: &VerifyRequest,
    progress: &mut dyn FnMut(Progress<'_>),
    report: &mut dyn FnMut(&TableName, Result<Differences>),
) -> Result<()> {
    let (source, consumer) = (&mut *address.connect()?, &Consumer::parse_name(&request.consumer)?);
    let format = Format::load(source)?;
    let (mut captures, mut own) = (Vec::new(), BTreeMap::new());
    let source_id = format.as_ref().map_or(String::new(), |format| format.source_id.clone());
    let mut origin = Origin { adopt: request.adopt, ..Origin::new(address, source, source_id, consumer)? };
    if format.is_some() {
        let consumers = Consumer::load(source, None)?;
        origin.consumers = consumers.iter().map(|stored| stored.name.clone()).collect();
        let stored = consumers.iter().find(|stored| stored.name == *consumer);
        stored.map_or(Ok(()), |stored| enrol::check_tie(stored, copy, &origin))?;
        (captures, own) = (Capture::load(source, None)?, Subscription::of(source, consumer)?);
    }
    let restrictions = &Restrictions::resolve(source, &request.declared)?;
    let mut names = capture::named(source, &request.tables)?;
    copy.open_to_check(&origin, request.repair)?;
    if request.tables.is_empty() {
        let is_own = |capture: &&Capture| own.is_empty() || own.contains_key(&capture.id);
        let captured = captures.iter().filter(is_own).map(|capture| capture.name().clone());
        let present: HashSet<_> = capture::named(source, &["*".into()])?.into_iter().collect();
        names =
            captured.chain(copy.sources().into_iter().filter(|name| present.contains(name))).sorted().dedup().collect();
        ensure!(
            !names.is_empty(),
            usage("no table is captured or copied yet; name the tables to verify, or '*' for all")
        );
    }
    let healths = CaptureHealth::check(source, captures)?.into_iter();
    let found: HashMap<_, _> =
        healths.map(|health| (health.capture.name().clone(), (health.capture.id, health.attention()))).collect();
    for name in &names {
        let result = match found.get(name) {
            Some((_, Some(reason))) => Err(anyhow!("{reason}")),
            found => Verifier { source, name, capture: found.map(|(id, _)| *id), consumer, restrictions, progress }
                .verify(copy, request.repair),
        };
        // If both fail, the comparison's error is the cause.
        let closed = source.close_view();
        match result {
            Err(error) if Passing::is_unreachable(&error) => return Err(error),
            result => report(name, result),
        }
        closed?;
    }
    if request.repair {
        copy.finish_repair()?.into_iter().for_each(|rejected| report(&rejected.table, Err(anyhow!(rejected.reason))));
    }
    Ok(())
}

struct Verifier<'a> {
    source: &'a mut dyn Source,
    name: &'a TableName,
    capture: Option<i64>,
    consumer: &'a str,
    restrictions: &'a Restrictions,
    progress: &'a mut dyn FnMut(Progress<'_>),
}

impl<F: FnMut(&Batch) -> Result<()>> BatchSink for F {
    fn send(&mut self, pending: PendingBatch) -> Result<()> {
        self(&pending.batch)
    }
}

impl Verifier<'_> {
    fn verify(&mut self, copy: &mut Database, repair: bool) -> Result<Differences> {
        let mut state = self.settled_tap()?;
        state.start_over(false);
        let (stream, now) = (state.stream(), self.source.now()?);
        copy.check(&stream, repair, now, &mut |check| {
            state.start_over(false);
            self.rows(&mut state, check)?;
            if self.capture.is_none() {
                return Ok(());
            }
            self.source.open_view(&[])?;
            let mut state = self.settled_tap()?;
            ensure!(state.stream() == stream, Passing::Busy("its columns changed meanwhile; verify again".into()));
            let cut = state.cut(self.source, None)?;
            self.source.close_view()?;
            let mut sink = |batch: &Batch| check.pending(batch);
            let builder = &mut BatchBuilder::new(&mut sink, DEFAULT_BATCH_SIZE);
            let resend_reason = ChangeReader {
                source: self.source,
                builder,
                state: &mut state,
                audit: None,
                treatment: Treatment::Deliver,
            }
            .cuts(&cut)?;
            ensure!(resend_reason.is_none(), unsettled());
            builder.flush()
        })
    }

    /// Fails if the next drain would do more than deliver the table's changes.
    fn settled_tap(&mut self) -> Result<TableState> {
        let Some(id) = self.capture else {
            let health = CaptureHealth::uncaptured(self.source, self.name, self.restrictions)?;
            return Ok(TableState::new(self.source, health, None, None));
        };
        let states = TableState::load(self.source, self.consumer, &[id], CaptureHealth::recheck, &BTreeMap::new())?;
        let Some(state) = states.into_iter().next() else { bail!("it was uninstalled meanwhile") };
        if let Some(reason) = self.restrictions.breach(&state.health).or(state.health.attention()) {
            bail!(reason);
        }
        let due = state.position.scan.is_some() || state.resend_requested() || state.break_with_the_past().is_some();
        ensure!(!due, unsettled());
        Ok(state)
    }

    fn rows(&mut self, state: &mut TableState, check: &mut Check<'_>) -> Result<()> {
        // Where the engine numbers its rows, a key that moves may be met again.
        let unique = state.chunk_key.as_ref().is_none_or(|chunk_key| !chunk_key.is_empty());
        let mut sink = |batch: &Batch| check.rows(batch, unique);
        let (builder, estimate) =
            (&mut BatchBuilder::new(&mut sink, DEFAULT_BATCH_SIZE), self.source.estimate(state.table())?);
        let (health, mut fetch_size, mut read) = (state.health.clone(), FetchSize::FIRST, 0);
        let mut take = |state: &mut TableState, rows: &Rows| {
            read += rows.chunk.rows.len() as u64;
            let estimate = if rows.last { read } else { estimate.max(read + 1) };
            (self.progress)(Progress::Scanning { table: self.name, sending: false, rows: read, estimate });
            rows.send(state, builder, true)
        };
        while let Some(after) = state.position.scan.as_ref().map(|scan| scan.after.clone()) {
            self.source.open_view(std::slice::from_ref(self.name))?;
            let Some(chunk_key) = &state.chunk_key else {
                let first = Rows::empty(self.source, state)?;
                Rows::all(self.source, &health, None, first, &mut |rows| take(state, rows))?;
                self.source.close_view()?;
                break;
            };
            let rows = Rows::next(self.source, state, None, (chunk_key, fetch_size.0), after.as_ref())?;
            self.source.close_view()?;
            fetch_size = rows.next_pace(fetch_size);
            take(state, &rows)?;
        }
        builder.flush()
    }
}

fn unsettled() -> Passing {
    Passing::Busy("the next drain sends it whole; drain, and verify again".into())
}
