//! Reads a source's tables, and their pending changes, for a copy to be compared with.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::feed::{Feed, Pace, Treatment};
use super::parcel::{Outlet, Packer, Parcel};
use super::scan::Rows;
use super::tap::Tap;
use super::{DEFAULT_BATCH_SIZE, Progress, enrol};
use crate::bookkeeping::{Capture, Consumer, Format, Subscription};
use crate::capture::{self, Declared, Restrictions, Survey};
use crate::destination::database::{Check, Differences};
use crate::destination::{Database, Origin};
use crate::dialect::{Address, Source};
use crate::fault::{Passing, usage};
use crate::model::{Batch, TableName};

pub struct VerifyRequest {
    pub consumer: String,
    /// Names or patterns. With none, the consumer's tables.
    pub tables: Vec<String>,
    pub repair: bool,
    /// As [`Options::adopt`](super::Options::adopt).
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
    let surveys = Survey::take(source, captures)?.into_iter();
    let found: HashMap<_, _> =
        surveys.map(|survey| (survey.capture.name().clone(), (survey.capture.id, survey.attention()))).collect();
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

impl<F: FnMut(&Batch) -> Result<()>> Outlet for F {
    fn send(&mut self, parcel: Parcel) -> Result<()> {
        self(&parcel.batch)
    }
}

impl Verifier<'_> {
    fn verify(&mut self, copy: &mut Database, repair: bool) -> Result<Differences> {
        let mut tap = self.settled_tap()?;
        tap.start_over(false);
        let (stream, now) = (tap.stream(), self.source.now()?);
        copy.check(&stream, repair, now, &mut |check| {
            tap.start_over(false);
            self.rows(&mut tap, check)?;
            if self.capture.is_none() {
                return Ok(());
            }
            self.source.open_view(&[])?;
            let mut tap = self.settled_tap()?;
            ensure!(tap.stream() == stream, Passing::Busy("its columns changed meanwhile; verify again".into()));
            let cut = tap.cut(self.source)?;
            self.source.close_view()?;
            let mut outlet = |batch: &Batch| check.pending(batch);
            let packer = &mut Packer::new(&mut outlet, DEFAULT_BATCH_SIZE);
            let doubt = Feed { source: self.source, packer, tap: &mut tap, audit: None, treatment: Treatment::Deliver }
                .cut(&cut)?;
            ensure!(doubt.is_none(), unsettled());
            packer.flush()
        })
    }

    /// Fails if the next drain would do more than deliver the table's changes.
    fn settled_tap(&mut self) -> Result<Tap> {
        let Some(id) = self.capture else {
            let survey = Survey::uncaptured(self.source, self.name, self.restrictions)?;
            return Ok(Tap::new(self.source, survey, None, None));
        };
        let taps = Tap::load(self.source, self.consumer, &[id], Survey::retake, &BTreeMap::new())?;
        let Some(tap) = taps.into_iter().next() else { bail!("it was uninstalled meanwhile") };
        if let Some(reason) = self.restrictions.breach(&tap.survey).or(tap.survey.attention()) {
            bail!(reason);
        }
        let due = tap.position.scan.is_some() || tap.resend_requested() || tap.break_with_the_past().is_some();
        ensure!(!due, unsettled());
        Ok(tap)
    }

    fn rows(&mut self, tap: &mut Tap, check: &mut Check<'_>) -> Result<()> {
        // Where the engine numbers its rows, a key that moves may be met again.
        let unique = tap.walk.as_ref().is_none_or(|walk| !walk.is_empty());
        let mut outlet = |batch: &Batch| check.rows(batch, unique);
        let (packer, estimate) =
            (&mut Packer::new(&mut outlet, DEFAULT_BATCH_SIZE), self.source.estimate(tap.table())?);
        let (survey, mut pace, mut read) = (tap.survey.clone(), Pace::FIRST, 0);
        let mut take = |tap: &mut Tap, rows: &Rows| {
            read += rows.chunk.rows.len() as u64;
            let estimate = if rows.last { read } else { estimate.max(read + 1) };
            (self.progress)(Progress::Scanning { table: self.name, sending: false, rows: read, estimate });
            rows.send(tap, packer, true)
        };
        while let Some(after) = tap.position.scan.as_ref().map(|scan| scan.after.clone()) {
            self.source.open_view(std::slice::from_ref(self.name))?;
            let Some(walk) = &tap.walk else {
                let first = Rows::empty(self.source, tap)?;
                Rows::all(self.source, &survey, None, first, &mut |rows| take(tap, rows))?;
                self.source.close_view()?;
                break;
            };
            let rows = Rows::next(self.source, tap, None, (walk, pace.0), after.as_ref())?;
            self.source.close_view()?;
            pace = rows.next_pace(pace);
            take(tap, &rows)?;
        }
        packer.flush()
    }
}

fn unsettled() -> Passing {
    Passing::Busy("the next drain sends it whole; drain, and verify again".into())
}
