//! Decides what happens when a table's copy is fed by another source or consumer.

use anyhow::Result;

use super::Database;
use super::fitting::{SchemaEvolution, folded};
use super::registry::Copy;
use crate::destination::Contested;
use crate::model::TableName;

impl Database {
    /// Those of the source's `tables` whose copies another feeds, after taking over the ones that `--adopt` allows.
    pub(super) fn contested(&mut self, tables: &[TableName]) -> Result<Vec<Contested>> {
        let Some(link) = &mut self.link else { return Ok(Vec::new()) };
        let (fitter, mut contested) = (link.fitter(&self.options, true), Vec::new());
        for table in tables {
            let (db, registry) = (&*fitter.link.db, &fitter.link.registry);
            let copy = registry.copies.get(&folded(db, &fitter.copy_name(table)));
            let Some(copy) = copy.filter(|copy| copy.feed != registry.feed).cloned() else { continue };
            let present = fitter.is_present(&copy.table);
            if present && !fitter.may_take_over(&copy) {
                let by_consumer = fitter.link.origin.consumer_with(&copy.feed).is_some();
                contested.push(Contested { table: table.clone(), reason: fitter.refusal(&copy), by_consumer });
            } else if (present || fitter.has_lost(&copy)) && fitter.options.mode.is_none_or(|mode| mode == copy.mode) {
                // Even if no change is pending, the rows there must be replaced by this source's.
                let taken = fitter.taken_over(&copy, table.clone());
                fitter.link.registry.save(&mut *fitter.link.db, &taken)?;
            }
        }
        Ok(contested)
    }
}

impl SchemaEvolution<'_> {
    fn has_lost(&self, copy: &Copy) -> bool {
        copy.earlier_feeds.contains(&self.link.registry.feed)
    }

    /// `adopt` in two jobs' files would have them take the copy from each other for ever, so only the flag takes it back.
    pub fn may_take_over(&self, copy: &Copy) -> bool {
        self.options.adopt && !self.link.is_source && (self.link.origin.adopt || !self.has_lost(copy))
    }

    /// The record of `copy` once this consumer feeds it from the table `source`.
    pub fn taken_over(&self, copy: &Copy, source: TableName) -> Copy {
        let feed = self.link.registry.feed.clone();
        let earlier_feeds = copy.earlier_feeds.iter().chain([&copy.feed]).filter(|other| **other != feed).cloned();
        Copy { earlier_feeds: earlier_feeds.collect(), feed, source, stale: true, ..copy.clone() }
    }

    /// Who feeds `copy` instead of this consumer, and the remedy.
    pub fn refusal(&self, copy: &Copy) -> String {
        let (origin, table) = (&self.link.origin, &copy.table);
        let give_up = format!("run `rowtap drop-consumer {}`, or that with --table", origin.consumer);
        let other = self.link.registry.owners.get(&copy.feed).map_or("another source or consumer".into(), |owner| {
            format!("the consumer {} of {}", owner.consumer, owner.source.place)
        });
        match (origin.consumer_with(&copy.feed), self.has_lost(copy)) {
            (Some(name), true) => {
                format!("the consumer {name} has adopted {table}; drain with `--consumer {name}`, and {give_up}")
            }
            (Some(name), false) => format!(
                "the consumer {name} of this source feeds {table}; drain with `--consumer {name}`, or keep a second \
                 copy apart with --prefix or --schema"
            ),
            (None, true) => format!(
                "{table} was adopted by {other}, and takes no more changes from this source; {give_up}, or take it \
                 back with --adopt"
            ),
            (None, false) => format!("{other} feeds {table}; {}", self.remedy()),
        }
    }

    /// For a table that is in the way of a copy.
    pub fn remedy(&self) -> &'static str {
        if self.link.is_source {
            "use --prefix or --schema"
        } else {
            "use --prefix or --schema, or take it over with --adopt"
        }
    }
}
