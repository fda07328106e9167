//! Compares a copy with its source.
//!
//! Two engines need not sort keys alike, so no ranges are compared. The source's rows are loaded into a table
//! beside the copy, and the server joins the two. Drains wait meanwhile, so whatever the copy lacks of the
//! source's changes is still pending there, and the keys of those are left out.

use std::fmt;

use anyhow::{Context, Result, ensure};

use super::layout::{self, GONE, Handle, Layout};
use super::linked::{self, Waiting};
use super::merge::{LACKING, Merge};
use super::registry::Copy;
use super::{Database, Link, Mode, columns};
use crate::destination::Origin;
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{TargetColumn, Transact};
use crate::fault::{Passing, Rejected};
use crate::model::{Batch, Op, Part, Stream, TableName, Type};

/// How many differing keys are listed for a table.
const LISTED: usize = 20;

/// How a copy differs from its source.
#[derive(Debug, Default)]
pub struct Differences {
    /// The source's rows that were compared.
    pub rows: u64,
    /// The rows that were left out, because a change to them has yet to be delivered.
    pub pending: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// The first few, each with `missing`, `extra` or `different`.
    pub keys: Vec<(String, &'static str)>,
}

impl Differences {
    pub fn total(&self) -> u64 {
        self.missing + self.extra + self.different
    }
}

/// A value is longer than its column is declared to be. This stream has room for it.
#[derive(Debug)]
struct Outgrown(Stream);

impl fmt::Display for Outgrown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a value of {} is longer than its column", self.0.table)
    }
}

/// Takes the source's rows, and then its pending changes.
pub(crate) struct Check<'a> {
    options: &'a super::CopyOptions,
    link: &'a mut Link,
    copy: Copy,
    table: TableName,
    rows: u64,
    has_pending: bool,
}

impl Check<'_> {
    /// `unique` says that no key comes twice.
    pub fn rows(&mut self, batch: &Batch, unique: bool) -> Result<()> {
        self.rows += batch.events();
        batch.parts.iter().try_for_each(|part| {
            self.ensure_room(batch, part)?;
            let layout = &Layout::new(&*self.link.db, &self.copy, &part.stream);
            Merge::new(&mut *self.link.db, layout, &self.copy, unique)
                .onto(Some(self.table.clone()))
                .events(&batch.images, &part.events)
        })
    }

    /// The scratch table cannot be widened in the open transaction.
    fn ensure_room(&mut self, batch: &Batch, part: &Part) -> Result<()> {
        let (db, mut copy) = (&*self.link.db, self.copy.clone());
        let Some(stream) = columns::stretched(db, part, &batch.images) else { return Ok(()) };
        columns::widen(db, &mut copy, &stream, &self.options.store)?;
        let fits = copy.slots.iter().zip(&self.copy.slots).all(|(new, old)| db.type_name(new) == db.type_name(old));
        ensure!(fits, Outgrown(stream));
        Ok(())
    }

    pub fn pending(&mut self, batch: &Batch) -> Result<()> {
        self.has_pending |= batch.events() > 0;
        for part in &batch.parts {
            let truncates = part.events.iter().any(|event| event.op == Op::Truncate);
            ensure!(!truncates, Passing::Busy("a truncate is pending; drain, and verify again".into()));
            self.link.fitter(self.options, false).widen(&mut self.copy, &part.stream)?;
            let layout = &Layout::new(&*self.link.db, &self.copy, &part.stream);
            Merge::new(&mut *self.link.db, layout, &self.copy, false)
                .onto(Some(self.table.clone()))
                .mark(&batch.images, &part.events)?;
        }
        Ok(())
    }
}

impl Database {
    pub(crate) fn open_to_check(&mut self, origin: &Origin, repair: bool) -> Result<()> {
        let mut link = self.connect(origin, repair)?;
        link.registry.recognise(&mut *link.db, origin)?;
        let free = link.db.lock(&format!("verify-{}", link.registry.feed))?;
        ensure!(free, Passing::Busy("another verify is running; try again when it has finished".into()));
        link.registry.load(&mut *link.db)?;
        if repair {
            link.db.transact(|db| link.registry.admit(db, origin, &self.place))?;
        } else {
            link.registry.read_copies(&mut *link.db, None)?;
        }
        self.link = Some(link);
        Ok(())
    }

    /// The source's tables that it has copies of.
    pub(crate) fn sources(&self) -> Vec<TableName> {
        self.link.iter().flat_map(|link| link.registry.own()).map(|copy| copy.source.clone()).collect()
    }

    /// `now` is the source's clock. `fill` is called again if the columns had to be widened.
    pub(crate) fn check(
        &mut self,
        stream: &Stream,
        repair: bool,
        now: i64,
        fill: &mut dyn FnMut(&mut Check<'_>) -> Result<()>,
    ) -> Result<Differences> {
        let mut stream = stream.clone();
        loop {
            let Outgrown(wider) = match self.compare(&stream, repair, now, fill) {
                Err(error) => error.downcast()?,
                found => return found,
            };
            for (column, wider) in stream.columns.iter_mut().zip(wider.columns) {
                (column.logical, column.length) = (column.logical.join(wider.logical), column.length.max(wider.length));
            }
        }
    }

    /// Writes the repairs of tables with foreign keys, which had to wait for one another.
    pub(crate) fn finish_repair(&mut self) -> Result<Vec<Rejected>> {
        let link = self.link.as_mut().context("the destination is not open")?;
        if link.registry.own().any(|copy| copy.waiting().is_some()) {
            link.registry.take_over(&mut *link.db, &link.origin, &self.place)?;
        }
        link.apply_waiting(&self.options)
    }

    fn compare(
        &mut self,
        stream: &Stream,
        repair: bool,
        now: i64,
        fill: &mut dyn FnMut(&mut Check<'_>) -> Result<()>,
    ) -> Result<Differences> {
        let link = self.link.as_mut().context("the destination is not open")?;
        link.registry.read_copies(&mut *link.db, Some(&stream.table.name))?;
        let mut fitter = link.fitter(&self.options, repair);
        let unsettled = || Passing::Busy("it is being sent again; drain, and verify again".into());
        let is_settled = |copy: &Copy| copy.shadow.is_none() || (repair && copy.waiting() == Some(Waiting::Changes));
        let mut copy = fitter.fit(stream, false)?.filter(is_settled).ok_or_else(unsettled)?;
        if repair {
            fitter.make_repair_wait(&mut copy, stream, &self.place)?;
        }
        ensure!(copy.mode != Mode::Append, "a table of events cannot be compared with the source's rows");
        let (described, table) = (fitter.describe(&copy.table)?, copy.beside("check"));
        let drop_table = format!("DROP TABLE IF EXISTS {}", fitter.link.db.qualified(&table));
        fitter.link.db.execute(&drop_table)?;
        fitter.create(&table, &copy, &copy.key, vec![TargetColumn::new(GONE, Type::Integer)])?;

        let mut compare = |link: &mut Link| {
            link.db.begin()?;
            link.registry.hold(&mut *link.db)?;
            let mut check = Check {
                options: &self.options,
                link,
                copy: copy.clone(),
                table: table.clone(),
                rows: 0,
                has_pending: false,
            };
            fill(&mut check)?;
            let Check { rows, has_pending, .. } = check;
            let layout = &Layout::new(&*link.db, &copy, stream);
            let lacks = |slot: &&TargetColumn| {
                !described.columns.iter().any(|column| layout::is_named(&*link.db, &column.name, &slot.name))
            };
            let absent = layout.row.iter().filter(lacks).map(|slot| slot.name.clone()).collect();
            let mut merge = Merge::new(&mut *link.db, layout, &copy, false);
            merge.absent = absent;
            merge.stage_differences(Some(&table), now, true)?;
            let (rows, pending) = if has_pending { compared_and_pending(&mut merge, &table)? } else { (rows, 0) };
            let found = Differences { rows, pending, ..differences(&mut merge)? };
            if copy.waiting().is_some() {
                linked::keep_differences(&mut merge, &copy, now)?;
            } else if repair && found.total() > 0 {
                merge.apply_stage(None)?;
            }
            // Without a repair, only the scratch table was written. A rollback would cost InnoDB as much again, and would
            // have SQLite read its whole schema again.
            link.db.end(true).map(|()| found)
        };
        let found = compare(link);
        let cleared = link.db.end(false).and_then(|()| link.db.execute(&drop_table));
        found.and_then(|found| cleared.map(|_| found))
    }
}

/// Counts the rows of the scratch `table` that were compared, and those that pending changes touch.
pub(super) fn compared_and_pending(merge: &mut Merge<'_>, table: &TableName) -> Result<(u64, u64)> {
    let identity = Sql::list(merge.layout.identity().map(|slot| merge.of("s", slot)));
    // Without a key, equal rows form one group, and one pending change leaves all of them out.
    let groups = sql!(
        "SELECT COUNT({GONE}) AS marks, COUNT(*) - COUNT({GONE}) AS others FROM {} AS s GROUP BY {identity}",
        merge.db.qualified(table)
    );
    let sums = format!(
        "SELECT SUM(CASE WHEN marks = 0 THEN others ELSE 0 END), \
         SUM(CASE WHEN marks = 0 THEN 0 WHEN others = 0 THEN 1 ELSE others END) FROM ({groups}) AS g"
    );
    let sums = merge.db.query(&sums)?.concat();
    let number = |index: usize| sums.get(index).and_then(Option::as_deref).unwrap_or("0").parse();
    Ok((number(0)?, number(1)?))
}

pub(super) fn differences(merge: &mut Merge<'_>) -> Result<Differences> {
    let (stage, mut found) = (merge.stage(), Differences::default());
    let word = |gone: &Option<String>| match gone.as_deref().and_then(|gone| gone.parse().ok()) {
        Some(LACKING) => "missing",
        Some(1) => "extra",
        _ => "different",
    };
    for row in merge.db.query(&format!("SELECT {GONE}, COUNT(*) FROM {stage} GROUP BY {GONE}"))? {
        *match word(&row[0]) {
            "missing" => &mut found.missing,
            "extra" => &mut found.extra,
            _ => &mut found.different,
        } = row[1].as_deref().unwrap_or("0").parse()?;
    }
    let shown = |slot: &&TargetColumn| merge.layout.handle != Handle::Lengths || slot.name != layout::LENGTHS;
    let key: Vec<_> = merge.layout.identity().filter(shown).collect();
    let order = Sql::list(key.iter().map(|slot| merge.of("s", slot)));
    let texts = Sql::list(key.iter().map(|slot| merge.db.as_text(slot, &merge.of("s", slot))));
    let numbered =
        sql!("SELECT {order}, s.{GONE}, ROW_NUMBER() OVER (ORDER BY {order}) AS _rowtap_place FROM {stage} AS s");
    let first = format!(
        "SELECT s.{GONE}, {texts} FROM ({numbered}) AS s WHERE _rowtap_place <= {LISTED} ORDER BY _rowtap_place"
    );
    for row in merge.db.query(&first)? {
        let pairs = key
            .iter()
            .zip(&row[1..])
            .map(|(slot, text)| format!("{}={}", slot.name, text.as_deref().unwrap_or("null")));
        found.keys.push((pairs.collect::<Vec<_>>().join(", "), word(&row[0])));
    }
    Ok(found)
}
