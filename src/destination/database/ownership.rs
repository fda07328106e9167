//! Decides what happens when another source or consumer already writes a table's copy.

use anyhow::Result;

use super::evolution::SchemaEvolution;
use super::names::folded;
use super::record::CopyRecord;
use super::session::Session;
use crate::destination::Contested;
use crate::model::TableName;

impl SchemaEvolution<'_> {
    /// Takes over the copies of `tables` that `--adopt` allows. Returns the tables whose copies another consumer still
    /// writes.
    pub(super) fn contested(&mut self, tables: &[TableName]) -> Result<Vec<Contested>> {
        let mut contested = Vec::new();
        for table in tables {
            let Session { db, registry, .. } = &*self.session;
            let copy = registry.copies.get(&folded(&**db, &self.copy_name(table)));
            let Some(copy) = copy.filter(|copy| copy.consumer_token != registry.consumer_token).cloned() else {
                continue;
            };
            let present = self.is_present(&copy.table);
            if present && !self.may_take_over(&copy) {
                let by_consumer = self.session.origin.consumer_with(&copy.consumer_token).is_some();
                contested.push(Contested { table: table.clone(), reason: self.refusal(&copy), by_consumer });
            } else if (present || self.has_lost(&copy)) && self.options.mode.is_none_or(|mode| mode == copy.mode) {
                // Even if no change is pending, the rows there must be replaced by this source's.
                let adopted = self.taken_over(&copy, table.clone());
                self.session.registry.save(&mut *self.session.db, &adopted)?;
            }
        }
        Ok(contested)
    }

    /// Whether another consumer has adopted `copy` from this consumer.
    fn has_lost(&self, copy: &CopyRecord) -> bool {
        copy.earlier_tokens.contains(&self.session.registry.consumer_token)
    }

    /// If the files of two jobs both set `adopt`, the jobs would take the copy from each other for ever. So only
    /// `--adopt` on the command line takes a lost copy back.
    pub fn may_take_over(&self, copy: &CopyRecord) -> bool {
        self.options.adopt && !self.session.is_source && (self.session.origin.adopt || !self.has_lost(copy))
    }

    /// The record of `copy` once this consumer fills it from the table `source`.
    pub fn taken_over(&self, copy: &CopyRecord, source: TableName) -> CopyRecord {
        let consumer_token = self.session.registry.consumer_token.clone();
        let earlier_tokens =
            copy.earlier_tokens.iter().chain([&copy.consumer_token]).filter(|other| **other != consumer_token).cloned();
        CopyRecord { earlier_tokens: earlier_tokens.collect(), consumer_token, source, stale: true, ..copy.clone() }
    }

    /// A message that says who writes `copy` instead of this consumer, and gives the remedy.
    pub fn refusal(&self, copy: &CopyRecord) -> String {
        let origin = &self.session.origin;
        let table = &copy.table;
        let give_up =
            format!("run `rowtap drop-consumer {}`, with --table to give up only this table", origin.consumer);
        let other = self
            .session
            .registry
            .owners
            .get(&copy.consumer_token)
            .map_or("another source or consumer".into(), |owner| {
                format!("the consumer \"{}\" of {}", owner.consumer, owner.source.place)
            });
        match (origin.consumer_with(&copy.consumer_token), self.has_lost(copy)) {
            (Some(name), true) => {
                format!(
                    "the consumer \"{name}\" has adopted table \"{table}\"; drain with `--consumer {name}`, and \
                     {give_up}"
                )
            }
            (Some(name), false) => format!(
                "the consumer \"{name}\" of this source writes to table \"{table}\"; drain with \
                 `--consumer {name}`, or keep a second copy apart with --prefix or --schema"
            ),
            (None, true) => format!(
                "table \"{table}\" was adopted by {other}, and takes no more changes from this source; {give_up}, or \
                 take it back with --adopt"
            ),
            (None, false) => format!("{other} writes to table \"{table}\"; {}", self.remedy()),
        }
    }

    /// The remedy for an existing table that is in the way of a copy.
    pub fn remedy(&self) -> &'static str {
        if self.session.is_source {
            "use --prefix or --schema"
        } else {
            "use --prefix or --schema, or take it over with --adopt"
        }
    }
}
