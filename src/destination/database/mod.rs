//! A copy in a database, exactly once: a batch's number commits together with its rows.
//!
//! `registry` stores what was copied where. `evolution` creates and alters the tables to match the source's, outside
//! the batch's transaction, since MySQL's DDL would commit that. Then `reduce` turns events into rows, and `merge`
//! applies those rows as a set, through a temporary table called the stage.
//!
//! A table that is sent again fills a second table, its shadow, so that readers keep seeing the earlier rows. When the
//! shadow is complete, its differences from the copy are merged. Adopted tables with foreign keys take their rows
//! later, as `linked` explains.

mod altering;
mod apply;
pub(crate) mod columns;
pub(crate) mod evolution;
#[cfg(test)]
mod exercise;
pub(crate) mod layout;
pub(crate) mod linked;
pub(crate) mod merge;
pub(crate) mod names;
mod options;
mod ordering;
mod ownership;
pub(crate) mod record;
pub(crate) mod reduce;
mod registry;
pub(crate) mod session;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

use self::evolution::Incoming;
#[cfg(test)]
pub(crate) use self::exercise::exercise;
use self::options::TypeOverride;
pub use self::options::{CopyOptions, Mode};
use self::record::CopyRecord;
use self::session::{Access, Session};
use super::{Contested, Destination, Origin, Receipt, Remarks};
use crate::dialect::Address;
use crate::fault::{Passing, Rejected, crash_point};
use crate::model::{Batch, Part, TableName};

/// A database that keeps a copy.
pub struct Database {
    address: Address,
    pub(crate) place: String,
    pub(crate) options: CopyOptions,
    /// `None` until the destination has been opened.
    pub(crate) session: Option<Session>,
}

impl Database {
    pub fn new(address: Address, options: CopyOptions) -> Result<Self> {
        for argument in &options.store {
            TypeOverride::parse(argument)?;
        }
        Ok(Self { place: address.place()?, address, options, session: None })
    }

    pub(crate) fn connect(&self, origin: &Origin, access: Access) -> Result<Session> {
        Session::connect(&self.address, &self.place, &self.options, origin, access)
    }
}

/// Runs the DDL that `part` needs, and returns the record of its copy. `None` if the part is to be skipped.
fn prepare(session: &mut Session, options: &CopyOptions, batch: &Batch, part: &Part) -> Result<Option<CopyRecord>> {
    let widened = columns::widened_stream(&*session.db, part, &batch.images);
    let incoming = if part.begins { Incoming::SnapshotStart } else { Incoming::MoreRows };
    let mut evolution = session.evolution(options, Access::Write);
    let Some(mut copy) = evolution.evolve(widened.as_ref().unwrap_or(&part.stream), incoming)? else { return Ok(None) };
    evolution.make_rows_wait(&mut copy, part)?;
    Ok(Some(copy))
}

/// Turns a permanent error into a rejection of `table` alone, so that the other tables go on.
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
        let mut session = match self.connect(origin, Access::ReadOnly) {
            Err(error) if Passing::of(&error).is_none() => return Ok(false),
            session => session?,
        };
        session.registry.has_batches(&mut *session.db)
    }

    fn open(&mut self, origin: &Origin) -> Result<Option<i64>> {
        self.session = None;
        let mut session = self.connect(origin, Access::Write)?;
        session.registry.load(&mut *session.db).with_context(|| format!("cannot keep a copy in {}", self.place))?;
        let last = session.registry.take_over(&mut *session.db, origin, &self.place)?;
        session.evolution(&self.options, Access::Write).review()?;
        self.session = Some(session);
        Ok(Some(last))
    }

    fn claim_tables(&mut self, tables: &[TableName]) -> Result<Vec<Contested>> {
        let Some(session) = &mut self.session else { return Ok(Vec::new()) };
        session.evolution(&self.options, Access::Write).contested(tables)
    }

    fn wanted_again(&self) -> Vec<TableName> {
        self.session
            .iter()
            .flat_map(|session| session.registry.own())
            .filter(|copy| copy.stale)
            .map(|copy| copy.source.clone())
            .collect()
    }

    fn stage(&mut self, batch: &Batch) -> Result<()> {
        let session = self.session.as_mut().context("the destination is not open")?;
        session.db.end(false)?;
        let mut copies = Vec::new();
        for part in &batch.parts {
            let prepared = prepare(session, &self.options, batch, part);
            copies.push(prepared.map_err(|error| rejection(&part.stream.table, error))?);
        }
        session.changed.clear();
        session.db.begin()?;
        session.registry.advance(&mut *session.db, batch.number)?;
        for (copy, (first, part)) in copies.iter().zip(batch.numbered_parts()) {
            let Some(copy) = copy else { continue };
            let error = match session.apply(copy, batch, first, part, self.options.timeout) {
                Ok(changed) => {
                    session.changed.extend(changed);
                    continue;
                }
                Err(error) if Passing::of(&error).is_some() => return Err(error),
                Err(error) => error,
            };
            session.db.end(false)?;
            let gone = session.db.describe(std::slice::from_ref(&copy.table))?.is_empty();
            ensure!(
                !gone,
                Passing::Busy(format!("table \"{}\" was dropped during the drain; drain again", copy.table))
            );
            // Someone may have dropped a retired column, or added a foreign key.
            session.reviewed.remove(&copy.table);
            session.foreign_keys = None;
            if session.always_staged.insert(part.stream.table.clone()) {
                return self.stage(batch);
            }
            if error.is::<Rejected>() {
                return Err(error);
            }
            let refusal = anyhow!(
                "table \"{}\" at the destination refused the rows ({error:#}); fix that, and drain again",
                copy.table
            );
            return Err(rejection(&part.stream.table, refusal));
        }
        Ok(())
    }

    fn commit(&mut self, batch: &Batch, _receipt: &Receipt) -> Result<()> {
        let session = self.session.as_mut().context("the destination is not open")?;
        session.db.end(true)?;
        session.registry.batch = batch.number;
        crash_point("published-file");
        for copy in std::mem::take(&mut session.changed) {
            let mut evolution = session.evolution(&self.options, Access::Write);
            if copy.waiting().is_none() { evolution.finish_shadow(copy)? } else { evolution.save(&copy)? }
        }
        Ok(())
    }

    fn end_pass(&mut self) -> Result<Remarks> {
        let session = self.session.as_mut().context("the destination is not open")?;
        session.evolution(&self.options, Access::Write).clean_excluded_columns()?;
        let rejected = session.apply_waiting(&self.options)?;
        Ok(Remarks { warnings: std::mem::take(&mut session.warnings).into_iter().unique().collect(), rejected })
    }
}
