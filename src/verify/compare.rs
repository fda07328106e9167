//! Compares a copy with its source.
//!
//! Two engines need not sort keys alike, so no ranges are compared. The source's rows are loaded into a scratch table
//! beside the copy, and the destination's server joins the two. Drains wait meanwhile, so every change that the copy
//! lacks is still pending in the source, and the rows that pending changes touch are left out.

use anyhow::{Context, Result, bail, ensure};

use crate::destination::database::evolution::Incoming;
use crate::destination::database::layout::{self, GONE, KeyExtension, Layout};
use crate::destination::database::merge::{LACKING, MarkedRows, Merge, StageContents};
use crate::destination::database::names::same_name;
use crate::destination::database::record::{CopyRecord, Waiting};
use crate::destination::database::reduce::NewRows;
use crate::destination::database::session::{Access, Session};
use crate::destination::database::{columns, linked};
use crate::destination::{CopyOptions, Database, Mode, Origin};
use crate::dialect::row::{FromRow, row};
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
    /// The first few keys that differ, each with the word `missing`, `extra` or `different`.
    pub keys: Vec<(String, &'static str)>,
}

impl Differences {
    pub fn total(&self) -> u64 {
        self.missing + self.extra + self.different
    }
}

/// How one attempt to compare a table ended.
enum Comparison {
    Finished(Differences),
    /// A value is longer than its column is declared to be. This stream has room for the value.
    Outgrown(Stream),
}

/// The number of rows that were compared, and of those that were left out because a change to them is pending.
struct RowCounts {
    compared: u64,
    pending: u64,
}

/// Loads the source's rows into the scratch table, and then marks the rows that pending changes touch.
pub(crate) struct Check<'a> {
    options: &'a CopyOptions,
    session: &'a mut Session,
    copy: CopyRecord,
    table: TableName,
    rows: u64,
    has_pending: bool,
    /// Set when the load has failed because a column is too narrow: the stream that has room for the value.
    outgrown: Option<Stream>,
}

impl Check<'_> {
    /// Loads rows of the source. `unique` promises that no key comes twice.
    pub fn rows(&mut self, batch: &Batch, unique: bool) -> Result<()> {
        self.rows += batch.events();
        let new_rows = if unique { NewRows::Direct } else { NewRows::Staged };
        batch.parts.iter().try_for_each(|part| {
            self.ensure_room(batch, part)?;
            let layout = &Layout::new(&*self.session.db, &self.copy, &part.stream);
            Merge::new(&mut *self.session.db, layout, &self.copy, new_rows)
                .onto(Some(self.table.clone()))
                .events(&batch.images, &part.events)
        })
    }

    /// Fails, and sets `outgrown`, if a value needs a wider column. The scratch table cannot be widened in the open
    /// transaction, so the comparison has to start again.
    fn ensure_room(&mut self, batch: &Batch, part: &Part) -> Result<()> {
        let db = &*self.session.db;
        let Some(stream) = columns::widened_stream(db, part, &batch.images) else { return Ok(()) };
        let mut copy = self.copy.clone();
        columns::widen(db, &mut copy, &stream, &self.options.store)?;
        let fits = copy
            .target_columns
            .iter()
            .zip(&self.copy.target_columns)
            .all(|(new, old)| db.type_name(new) == db.type_name(old));
        if !fits {
            self.outgrown = Some(stream);
            bail!("a value of table \"{}\" is longer than its column", part.stream.table);
        }
        Ok(())
    }

    pub fn pending(&mut self, batch: &Batch) -> Result<()> {
        self.has_pending |= batch.events() > 0;
        for part in &batch.parts {
            let truncates = part.events.iter().any(|event| event.op == Op::Truncate);
            ensure!(!truncates, Passing::Busy("a truncate is pending; drain, and verify again".into()));
            self.session.evolution(self.options, Access::ReadOnly).widen(&mut self.copy, &part.stream)?;
            let layout = &Layout::new(&*self.session.db, &self.copy, &part.stream);
            Merge::new(&mut *self.session.db, layout, &self.copy, NewRows::Staged)
                .onto(Some(self.table.clone()))
                .mark(&batch.images, &part.events)?;
        }
        Ok(())
    }
}

fn access(repair: bool) -> Access {
    if repair { Access::Write } else { Access::ReadOnly }
}

impl Database {
    /// Connects for a comparison, and keeps any other `verify` of this consumer out.
    pub(crate) fn open_to_check(&mut self, origin: &Origin, repair: bool) -> Result<()> {
        let mut session = self.connect(origin, access(repair))?;
        session.registry.recognise(&mut *session.db, origin)?;
        let free = session.db.lock(&format!("verify-{}", session.registry.consumer_token))?;
        ensure!(free, Passing::Busy("another verify is running; try again when it has finished".into()));
        session.registry.load(&mut *session.db)?;
        if repair {
            session.db.transact(|db| session.registry.admit(db, origin, &self.place))?;
        } else {
            session.registry.read_copies(&mut *session.db, None)?;
        }
        self.session = Some(session);
        Ok(())
    }

    /// The source's tables of which this consumer has copies here.
    pub(crate) fn sources(&self) -> Vec<TableName> {
        self.session.iter().flat_map(|session| session.registry.own()).map(|copy| copy.source.clone()).collect()
    }

    /// Compares one table, and with `repair` corrects its copy. `now` is the source's clock. `fill` hands the source's
    /// rows and pending changes to the [`Check`], and is called again if the columns had to be widened.
    pub(crate) fn check(
        &mut self,
        stream: &Stream,
        repair: bool,
        now: i64,
        fill: &mut dyn FnMut(&mut Check<'_>) -> Result<()>,
    ) -> Result<Differences> {
        let mut stream = stream.clone();
        loop {
            let wider = match self.compare(&stream, repair, now, fill)? {
                Comparison::Finished(differences) => return Ok(differences),
                Comparison::Outgrown(wider) => wider,
            };
            for (column, wider) in stream.columns.iter_mut().zip(wider.columns) {
                column.logical = column.logical.join(wider.logical);
                column.length = column.length.max(wider.length);
            }
        }
    }

    /// Writes the repairs of tables with foreign keys, which had to wait for one another.
    pub(crate) fn finish_repair(&mut self) -> Result<Vec<Rejected>> {
        let session = self.session.as_mut().context("the destination is not open")?;
        if session.registry.own().any(|copy| copy.waiting().is_some()) {
            session.registry.take_over(&mut *session.db, &session.origin, &self.place)?;
        }
        session.apply_waiting(&self.options)
    }

    fn compare(
        &mut self,
        stream: &Stream,
        repair: bool,
        now: i64,
        fill: &mut dyn FnMut(&mut Check<'_>) -> Result<()>,
    ) -> Result<Comparison> {
        let session = self.session.as_mut().context("the destination is not open")?;
        session.registry.read_copies(&mut *session.db, Some(&stream.table.name))?;
        let mut evolution = session.evolution(&self.options, access(repair));
        let unsettled = || Passing::Busy("the table is being sent again; drain, and verify again".into());
        let is_settled =
            |copy: &CopyRecord| copy.shadow.is_none() || (repair && copy.waiting() == Some(Waiting::Changes));
        let mut copy = evolution.evolve(stream, Incoming::MoreRows)?.filter(is_settled).ok_or_else(unsettled)?;
        if repair {
            evolution.make_repair_wait(&mut copy, stream, &self.place)?;
        }
        ensure!(copy.mode != Mode::Append, "a table of events cannot be compared with the source's rows");
        let described = evolution.describe(&copy.table)?;
        let table = copy.beside("check");
        let drop_table = sql!("DROP TABLE IF EXISTS {}", evolution.session.db.qualified(&table));
        evolution.session.db.execute(&drop_table)?;
        evolution.create(&table, &copy, &copy.key, vec![TargetColumn::new(GONE, Type::Integer)])?;

        let mut compare = |session: &mut Session| {
            session.db.begin()?;
            session.registry.hold(&mut *session.db)?;
            let mut check = Check {
                options: &self.options,
                session,
                copy: copy.clone(),
                table: table.clone(),
                rows: 0,
                has_pending: false,
                outgrown: None,
            };
            let filled = fill(&mut check);
            if let Some(wider) = check.outgrown {
                return Ok(Comparison::Outgrown(wider));
            }
            filled?;
            let Check { rows, has_pending, .. } = check;
            let layout = &Layout::new(&*session.db, &copy, stream);
            let lacks = |target_column: &&TargetColumn| {
                !described.columns.iter().any(|column| same_name(&*session.db, &column.name, &target_column.name))
            };
            let absent = layout.row.iter().filter(lacks).map(|target_column| target_column.name.clone()).collect();
            let mut merge = Merge::new(&mut *session.db, layout, &copy, NewRows::Staged);
            merge.absent = absent;
            merge.stage_differences(Some(&table), now, MarkedRows::LeftOut)?;
            let counts = if has_pending {
                compared_and_pending(&mut merge, &table)?
            } else {
                RowCounts { compared: rows, pending: 0 }
            };
            let found = Differences { rows: counts.compared, pending: counts.pending, ..differences(&mut merge)? };
            if copy.waiting().is_some() {
                linked::keep_differences(&mut merge, &copy, now)?;
            } else if repair && found.total() > 0 {
                merge.apply_stage(StageContents::Differences)?;
            }
            // Commits even without a repair, when only the scratch table was written. A rollback would cost InnoDB as
            // much again, and would make SQLite read its whole schema again.
            session.db.end(true)?;
            anyhow::Ok(Comparison::Finished(found))
        };
        let found = compare(session);
        let cleared = session.db.end(false).and_then(|()| session.db.execute(&drop_table));
        let found = found?;
        cleared?;
        Ok(found)
    }
}

/// Counts the rows of the scratch `table`.
fn compared_and_pending(merge: &mut Merge<'_>, table: &TableName) -> Result<RowCounts> {
    let identity = Sql::list(merge.layout.identity().map(|target_column| merge.in_stage(target_column)));
    // Without a key, equal rows form one group, and one pending change leaves all of them out.
    let groups = sql!(
        "SELECT COUNT({GONE}) AS marks, COUNT(*) - COUNT({GONE}) AS others FROM {} AS s GROUP BY {identity}",
        merge.db.qualified(table)
    );
    let sums = sql!(
        "SELECT SUM(CASE WHEN marks = 0 THEN others ELSE 0 END), \
         SUM(CASE WHEN marks = 0 THEN 0 WHEN others = 0 THEN 1 ELSE others END) FROM ({groups}) AS g"
    );
    row! {
        /// The sums over an empty table are null.
        #[derive(Default)]
        struct Sums {
            compared: Option<u64>,
            pending: Option<u64>,
        }
    }
    let sums = Sums::all(merge.db.query(&sums)?)?.pop().unwrap_or_default();
    Ok(RowCounts { compared: sums.compared.unwrap_or(0), pending: sums.pending.unwrap_or(0) })
}

/// How a staged row differs, from its value of `GONE`.
fn kind_of_difference(gone: Option<&str>) -> &'static str {
    match gone.and_then(|gone| gone.parse().ok()) {
        Some(LACKING) => "missing",
        Some(1) => "extra",
        _ => "different",
    }
}

/// Counts the differences that are staged, and lists the keys of the first few.
fn differences(merge: &mut Merge<'_>) -> Result<Differences> {
    row! {
        struct Group {
            gone: Option<String>,
            rows: u64,
        }
    }
    let stage = merge.stage();
    let mut found = Differences::default();
    for group in Group::all(merge.db.query(&sql!("SELECT {GONE}, COUNT(*) FROM {stage} GROUP BY {GONE}"))?)? {
        match kind_of_difference(group.gone.as_deref()) {
            "missing" => found.missing = group.rows,
            "extra" => found.extra = group.rows,
            _ => found.different = group.rows,
        }
    }
    let shown = |target_column: &&TargetColumn| {
        merge.layout.key_extension != KeyExtension::Lengths || target_column.name != layout::LENGTHS
    };
    let key: Vec<_> = merge.layout.identity().filter(shown).collect();
    let order = Sql::list(key.iter().map(|target_column| merge.in_stage(target_column)));
    let texts =
        Sql::list(key.iter().map(|target_column| merge.db.as_text(target_column, &merge.in_stage(target_column))));
    let numbered =
        sql!("SELECT {order}, s.{GONE}, ROW_NUMBER() OVER (ORDER BY {order}) AS _rowtap_place FROM {stage} AS s");
    let first =
        sql!("SELECT s.{GONE}, {texts} FROM ({numbered}) AS s WHERE _rowtap_place <= {LISTED} ORDER BY _rowtap_place");
    for row in merge.db.query(&first)? {
        let (gone, values) = row.split_first().context("the server sent an empty row")?;
        let pairs = key
            .iter()
            .zip(values)
            .map(|(target_column, text)| format!("{}={}", target_column.name, text.as_deref().unwrap_or("null")));
        found.keys.push((pairs.collect::<Vec<_>>().join(", "), kind_of_difference(gone.as_deref())));
    }
    Ok(found)
}

/// Sends the statements that count and list differences, whatever the answers.
#[cfg(test)]
pub(crate) fn exercise(merge: &mut Merge<'_>, scratch: &TableName) {
    differences(merge).unwrap();
    compared_and_pending(merge, scratch).unwrap();
}
