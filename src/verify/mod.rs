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
use crate::drain::read::change_reader::ChangeReader;
use crate::drain::read::table_scan::{Output, Purpose, TableScan};
use crate::drain::start::enrol;
use crate::drain::table_state::TableState;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::sink::{Flow, until_closed};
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
        stored.map_or(Ok(()), |stored| enrol::ensure_own_destination(stored, copy, &origin))?;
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
    let checked = CaptureHealth::check(source, captures)?.into_iter();
    let found: HashMap<_, _> =
        checked.map(|health| (health.capture.name().clone(), (health.capture.id, health.attention()))).collect();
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

impl Verifier<'_> {
    fn verify(&mut self, copy: &mut Database, repair: bool) -> Result<Differences> {
        let mut state = self.settled_state()?;
        state.start_over(false);
        let (stream, now) = (state.stream(), self.source.now()?);
        copy.check(&stream, repair, now, &mut |check| {
            state.start_over(false);
            until_closed(self.read_rows(&mut state, check))?;
            if self.capture.is_none() {
                return Ok(());
            }
            self.source.open_view(&[])?;
            let mut state = self.settled_state()?;
            ensure!(state.stream() == stream, Passing::Busy("its columns changed meanwhile; verify again".into()));
            let cut = state.cut(self.source, None)?;
            self.source.close_view()?;
            let mut sink = |batch: &Batch| check.pending(batch);
            let builder = &mut BatchBuilder::new(&mut sink, DEFAULT_BATCH_SIZE);
            let mut reader = ChangeReader { source: self.source, builder, state: &mut state, audit: None };
            until_closed(reader.read(&cut).and_then(|resend_reason| match resend_reason {
                Some(_) => Err(unsettled().into()),
                None => builder.flush(),
            }))
        })
    }

    /// Fails if the next drain would do more than deliver the table's changes.
    fn settled_state(&mut self) -> Result<TableState> {
        let Some(id) = self.capture else {
            let health = CaptureHealth::uncaptured(self.source, self.name, self.restrictions)?;
            return Ok(TableState::new(self.source, health, None, None));
        };
        let states = TableState::load(self.source, self.consumer, &[id], CaptureHealth::recheck, &BTreeMap::new())?;
        let Some(state) = states.into_iter().next() else { bail!("it was uninstalled meanwhile") };
        if let Some(reason) = self.restrictions.breach(&state.health).or(state.health.attention()) {
            bail!(reason);
        }
        let due = state.position.scan.is_some() || state.resend_requested() || state.reason_to_start_over().is_some();
        // Every table is due for a consumer that does not exist, as when --consumer was forgotten or mistyped.
        if due && !Consumer::load(self.source, None)?.is_empty() {
            Consumer::require(self.source, self.consumer).map_err(|error| Passing::Busy(error.to_string()))?;
        }
        ensure!(!due, unsettled());
        Ok(state)
    }

    /// Hands all rows of the table to `check`, as a snapshot would send them.
    fn read_rows(&mut self, state: &mut TableState, check: &mut Check<'_>) -> Flow<()> {
        // Where the engine numbers its rows, a key that moves may be met again.
        let unique = state.chunk_key.as_ref().is_none_or(|chunk_key| !chunk_key.is_empty());
        let mut sink = |batch: &Batch| check.rows(batch, unique);
        let output =
            &mut Output { builder: &mut BatchBuilder::new(&mut sink, DEFAULT_BATCH_SIZE), progress: self.progress };
        let mut scan = TableScan::begin(self.source, state, Purpose::Verify)?;
        while state.position.scan.is_some() {
            self.source.open_view(std::slice::from_ref(self.name))?;
            let chunk = scan.read_chunk(self.source, state)?;
            if chunk.is_none() {
                scan.read_whole(self.source, state, None, output)?;
            }
            self.source.close_view()?;
            if let Some(rows) = chunk {
                scan.process(&rows, state, output)?;
            }
        }
        output.builder.flush()
    }
}

fn unsettled() -> Passing {
    Passing::Busy("the next drain sends it whole; drain, and verify again".into())
}
