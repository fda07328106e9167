//! A copy in a database, exactly once: a batch's number commits together with its rows.
//!
//! `registry` remembers what was copied where, and `fitting` makes the tables fit the source's, outside the
//! transaction, since MySQL's DDL would commit it. Then `reduce` turns events into rows, and `merge` applies
//! those as a set. A table that is sent again fills a shadow, whose differences are merged when it is whole. Adopted
//! tables with foreign keys take their rows later, as `linked` explains.

mod altering;
mod check;
mod columns;
mod fitting;
mod layout;
mod linked;
mod merge;
mod ordering;
mod ownership;
mod reduce;
mod registry;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::fitting::SchemaEvolution;
use self::layout::Layout;
use self::linked::Waiting;
use self::merge::Merge;
use self::registry::{Copy, Registry, Shadow};
use super::{Destination, Origin, Receipt, Remarks};
use crate::dialect::{Address, ForeignKey, Target};
use crate::fault::{Passing, Rejected, crash_point};
use crate::model::{Batch, Op, Part, TableName};

pub(crate) use check::Check;
pub use check::Differences;

#[cfg(test)]
pub(crate) use self::merge::exercise;

/// What a copy holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// The source's rows
    #[default]
    Mirror,
    /// Those, and deleted rows marked with _deleted_at
    SoftDelete,
    /// Every version, with _valid_from, _valid_to and _is_current
    History,
    /// Every event, flat, as in CSV
    Append,
}

/// How tables are copied.
#[derive(Clone, Debug, Default)]
pub struct CopyOptions {
    /// Without it, that of the consumer's other tables, or else `Mirror`.
    pub mode: Option<Mode>,
    pub schema: Option<String>,
    pub prefix: String,
    /// Write to tables that rowtap did not create, or that another consumer or source feeds.
    pub adopt: bool,
    /// `TABLE.COLUMN=text` or `TABLE.COLUMN=binary`.
    pub store: Vec<String>,
    /// How long the server may say nothing.
    pub timeout: Option<Duration>,
}

/// A database that keeps a copy.
pub struct Database {
    address: Address,
    place: String,
    options: CopyOptions,
    link: Option<Link>,
}

/// One connection, and what is known through it.
struct Link {
    db: Box<dyn Target>,
    registry: Registry,
    origin: Origin,
    /// It is the source itself.
    is_source: bool,
    /// Its tables and views, by their folded names.
    present: HashMap<TableName, TableName>,
    /// Tables that turned out to have rows which were thought to be new.
    careful: BTreeSet<TableName>,
    /// The copies whose records the open transaction has changed.
    changed: Vec<Copy>,
    /// The copies whose retired columns have been looked at.
    reviewed: BTreeSet<TableName>,
    /// The destination's, once they have been needed.
    foreign_keys: Option<Vec<ForeignKey>>,
    /// For the user, at the end of the pass.
    warnings: Vec<String>,
}

impl Database {
    pub fn new(address: Address, options: CopyOptions) -> Result<Self> {
        options.store.iter().try_for_each(|argument| fitting::stored_as(argument).map(drop))?;
        Ok(Self { place: address.place()?, address, options, link: None })
    }

    fn connect(&self, origin: &Origin, create: bool) -> Result<Link> {
        let own_file = self.address.has_one_writer() && origin.identity.place == self.place;
        ensure!(!own_file, "a SQLite file cannot keep a copy of itself; name another file");
        let (mut db, source_id) = self.address.connect_as_target(create, self.options.timeout)?;
        let is_source = origin.identity.place == self.place || source_id.as_ref() == Some(&origin.source_id);
        let schema = db.start_copying()?;
        ensure!(
            schema.is_some() || self.options.schema.is_none(),
            "this engine has no schemas, so leave --schema out; name another database in the URL, or use --prefix"
        );
        let registry = Registry::new(self.options.schema.clone().or(schema), origin.token.clone());
        let present = db.list()?.into_iter().map(|listed| (fitting::folded(&*db, &listed.name), listed.name)).collect();
        Ok(Link {
            db,
            registry,
            origin: origin.clone(),
            is_source,
            present,
            careful: BTreeSet::new(),
            changed: Vec::new(),
            reviewed: BTreeSet::new(),
            foreign_keys: None,
            warnings: Vec::new(),
        })
    }
}

impl Link {
    fn fitter<'a>(&'a mut self, options: &'a CopyOptions, alter: bool) -> SchemaEvolution<'a> {
        SchemaEvolution { link: self, options, alter }
    }

    /// Returns the copy, if the part has changed the state of its shadow.
    fn apply(
        &mut self,
        copy: &Copy,
        batch: &Batch,
        (first, part): (u64, &Part),
        patience: Option<Duration>,
    ) -> Result<Option<Copy>> {
        let layout = &Layout::new(&*self.db, copy, &part.stream);
        let direct = !self.careful.contains(&part.stream.table);
        let mut merge = Merge::new(&mut *self.db, layout, copy, direct);
        if copy.mode == Mode::Append {
            return merge.append(batch, part, first).map(|()| None);
        }
        let shadow = copy.shadow.as_ref().map(|_| copy.shadow_name());
        let mut filling = merge.onto(shadow.clone());
        // The truncate that opens a snapshot is dealt with by the shadow.
        let events = &part.events[part.restarts().into()..];
        let mut waiting = copy.waiting();
        for run in events.chunk_by(|a, b| a.op != Op::Truncate && b.op != Op::Truncate) {
            if waiting == Some(Waiting::Changes) && run[0].op == Op::Truncate {
                waiting = Some(Waiting::AllRows);
            }
            if let Some(waiting) = waiting {
                filling.mode = if waiting == Waiting::Changes { Mode::SoftDelete } else { Mode::Mirror };
            }
            match run[0].op {
                Op::Truncate => filling.clear(run[0].ts)?,
                _ => filling.events(&batch.images, run)?,
            }
        }
        if waiting.is_some() {
            let waiting =
                if part.ends && waiting == Some(Waiting::SomeRows) { Some(Waiting::AllRows) } else { waiting };
            return (waiting != copy.waiting())
                .then(|| self.record(copy, |shadow| shadow.waiting = waiting))
                .transpose();
        }
        let Some(shadow) = shadow.filter(|_| part.ends) else { return Ok(None) };
        if copy.shadow.as_ref().is_some_and(|shadow| shadow.key == copy.key) {
            merge.db.limit_silence(None);
            let at = part.events.last().map_or(batch.number * 1000, |event| event.ts);
            let merged = merge.stage_differences(Some(&shadow), at, false).and_then(|()| merge.apply_stage(None));
            merge.db.limit_silence(patience);
            merged?;
        }
        self.record(copy, |shadow| shadow.complete = true).map(Some)
    }

    /// Stores a change to the copy's shadow in the open transaction.
    fn record(&mut self, copy: &Copy, change: impl FnMut(&mut Shadow)) -> Result<Copy> {
        let mut copy = copy.clone();
        copy.shadow.iter_mut().for_each(change);
        self.registry.write(&mut *self.db, &copy).map(|()| copy)
    }
}

/// Makes an error that is not passing one of `table` alone.
fn rejection(table: &TableName, error: anyhow::Error) -> anyhow::Error {
    if Passing::of(&error).is_some() || error.is::<Rejected>() {
        return error;
    }
    Rejected { table: table.clone(), reason: format!("{error:#}") }.into()
}

impl Destination for Database {
    fn place(&self) -> String {
        let schema = self.options.schema.iter().map(|schema| format!(" --schema {schema}"));
        let prefix = (!self.options.prefix.is_empty()).then(|| format!(" --prefix {}", self.options.prefix));
        [self.place.clone()].into_iter().chain(schema).chain(prefix).collect()
    }

    fn recognises(&mut self, origin: &Origin) -> Result<bool> {
        let mut link = match self.connect(origin, false) {
            Err(error) if Passing::of(&error).is_none() => return Ok(false),
            link => link?,
        };
        link.registry.has_feed(&mut *link.db)
    }

    fn open(&mut self, origin: &Origin) -> Result<Option<i64>> {
        self.link = None;
        let mut link = self.connect(origin, true)?;
        link.registry.load(&mut *link.db).with_context(|| format!("cannot keep a copy in {}", self.place))?;
        let last = link.registry.take_over(&mut *link.db, origin, &self.place)?;
        link.fitter(&self.options, true).review()?;
        self.link = Some(link);
        Ok(Some(last))
    }

    fn claim_tables(&mut self, tables: &[TableName]) -> Result<Vec<super::Contested>> {
        self.contested(tables)
    }

    fn wanted_again(&self) -> Vec<TableName> {
        self.link
            .iter()
            .flat_map(|link| link.registry.own())
            .filter(|copy| copy.stale)
            .map(|copy| copy.source.clone())
            .collect()
    }

    fn stage(&mut self, batch: &Batch) -> Result<()> {
        let link = self.link.as_mut().context("the destination is not open")?;
        link.db.end(false)?;
        let mut copies = Vec::new();
        for part in &batch.parts {
            let stretched = columns::stretched(&*link.db, part, &batch.images);
            let mut fitter = link.fitter(&self.options, true);
            let fitted = fitter.fit(stretched.as_ref().unwrap_or(&part.stream), part.begins).and_then(|mut copy| {
                copy.iter_mut().try_for_each(|copy| fitter.make_rows_wait(copy, part)).map(|()| copy)
            });
            copies.push(fitted.map_err(|error| rejection(&part.stream.table, error))?);
        }
        link.changed.clear();
        link.db.begin()?;
        link.registry.advance(&mut *link.db, batch.number)?;
        for (copy, (first, part)) in copies.iter().zip(batch.numbered_parts()) {
            let Some(copy) = copy else { continue };
            let error = match link.apply(copy, batch, (first, part), self.options.timeout) {
                Ok(changed) => {
                    link.changed.extend(changed);
                    continue;
                }
                Err(error) if Passing::of(&error).is_some() => return Err(error),
                Err(error) => error,
            };
            link.db.end(false)?;
            let gone = link.db.describe(std::slice::from_ref(&copy.table))?.is_empty();
            ensure!(!gone, Passing::Busy(format!("{} was dropped during the drain; drain again", copy.table)));
            // Someone may have dropped a retired column, or added a foreign key.
            link.reviewed.remove(&copy.table);
            link.foreign_keys = None;
            if link.careful.insert(part.stream.table.clone()) {
                return self.stage(batch);
            }
            let remedy = || format!("{} refused its rows ({error:#}); mend that, and drain again", copy.table);
            return Err(if error.is::<Rejected>() {
                error
            } else {
                rejection(&part.stream.table, anyhow::anyhow!(remedy()))
            });
        }
        Ok(())
    }

    fn commit(&mut self, batch: &Batch, _receipt: &Receipt) -> Result<()> {
        let link = self.link.as_mut().context("the destination is not open")?;
        link.db.end(true)?;
        link.registry.batch = batch.number;
        crash_point("published-file");
        for copy in std::mem::take(&mut link.changed) {
            let (mut fitter, complete) = (link.fitter(&self.options, true), copy.waiting().is_none());
            if complete { fitter.retire_shadow(copy)? } else { fitter.save(&copy)? }
        }
        Ok(())
    }

    fn end_pass(&mut self) -> Result<Remarks> {
        let link = self.link.as_mut().context("the destination is not open")?;
        link.fitter(&self.options, true).tend_excluded()?;
        let rejected = link.apply_waiting(&self.options)?;
        Ok(Remarks { warnings: std::mem::take(&mut link.warnings).into_iter().unique().collect(), rejected })
    }
}
