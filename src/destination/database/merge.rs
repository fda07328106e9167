//! Applies rows to a copy as a set, through the stage. The copy is `t` in every statement, and the stage is `s`.

use anyhow::Result;
use itertools::Itertools;

use super::layout::{
    self, BASE, DELETED_AT, FLOOR, GONE, IS_CURRENT, KeyExtension, LEADS, Layout, NUMBER, VALID_FROM, VALID_TO, VERSION,
};
use super::names::same_name;
use super::options::Mode;
use super::record::CopyRecord;
use super::reduce::{self, NewRows, Reducer, Rows};
use crate::dialect::sql::{Sql, shallow, sql};
use crate::dialect::{Filled, Loaded, Target, TargetColumn, try_load};
use crate::fault::Rejected;
use crate::model::{Batch, Event, Images, Part, TableName, Type, Value};

/// In the stage of differences, `GONE` has this for a row that the copy lacks.
pub(crate) const LACKING: u8 = 2;

/// What the rows in the stage are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StageContents {
    /// Rows made from events: so many that stay, and so many that are deleted.
    Changes { staying: u64, gone: u64 },
    /// The result of [`Merge::stage_differences`].
    Differences,
}

/// Whether the table that a copy is compared with has rows that [`Merge::mark`] has marked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MarkedRows {
    None,
    /// It may have some, and the comparison leaves them out on both sides.
    LeftOut,
}

/// Writes the rows of one stream to one table.
pub(crate) struct Merge<'a> {
    pub db: &'a mut dyn Target,
    pub layout: &'a Layout<'a>,
    pub table: TableName,
    pub mode: Mode,
    adopted: Option<Filled>,
    new_rows: NewRows,
    /// The columns of the source that the table does not have.
    pub absent: Vec<String>,
}

impl<'a> Merge<'a> {
    pub fn new(db: &'a mut dyn Target, layout: &'a Layout<'a>, copy: &CopyRecord, new_rows: NewRows) -> Self {
        Self {
            new_rows: if db.loads_anywhere() { new_rows } else { NewRows::Staged },
            db,
            layout,
            table: copy.table.clone(),
            mode: copy.mode,
            adopted: copy.adopted.clone(),
            absent: Vec::new(),
        }
    }

    /// A merge into the working table `beside`, which is kept as a mirror. With `None`, a merge into the copy.
    pub fn onto(&mut self, beside: Option<TableName>) -> Merge<'_> {
        let (table, mode, adopted) = match beside {
            Some(table) => (table, Mode::Mirror, None),
            None => (self.table.clone(), self.mode, self.adopted.clone()),
        };
        Merge { db: self.db, layout: self.layout, table, mode, adopted, new_rows: self.new_rows, absent: Vec::new() }
    }

    pub fn append(&mut self, batch: &Batch, part: &Part, first: u64) -> Result<()> {
        let rows = reduce::flat_rows(batch, part, first);
        let extra = layout::of_mode(Mode::Append, &part.stream);
        let columns = [&self.layout.row[..], &extra].concat();
        if self.new_rows == NewRows::Direct && self.adopted.is_none() {
            return self.load(&self.table.clone(), &columns, &rows, &batch.images);
        }
        self.db.create_stage(&columns)?;
        self.load(&self.db.stage(), &columns, &rows, &batch.images)?;
        self.insert(extra.iter().map(|column| (&*column.name, self.in_stage(column))).collect(), &sql!("1 = 1"))
    }

    /// Applies `events`, which must not include a truncate.
    pub fn events(&mut self, images: &Images, events: &[Event]) -> Result<()> {
        let new_rows = if self.adopted.is_none() { self.new_rows } else { NewRows::Staged };
        let reduced = Reducer::new(self.layout, images).reduce(events, self.mode, new_rows)?;
        if reduced.staged.count() > 0 {
            self.fill_stage(&reduced.staged, images)?;
            if self.layout.key_extension == KeyExtension::Hash {
                let highest = self.lookup(&sql!("MAX(t.{NUMBER})"), &Sql::default());
                self.update_stage(&sql!("{NUMBER}"), &sql!("{NUMBER} + COALESCE({highest}, 0)"), &sql!("1 = 1"))?;
            }
            self.apply_stage(StageContents::Changes {
                staying: reduced.staged.count() - reduced.gone,
                gone: reduced.gone,
            })?;
        }
        self.load(&self.table.clone(), &self.layout.row, &reduced.fresh, images)
    }

    /// Applies a truncate, which emptied the source's table at the time `at`.
    pub fn clear(&mut self, at: i64) -> Result<()> {
        if self.mode == Mode::Mirror {
            return self.run(&sql!("DELETE FROM {}", self.db.qualified(&self.table)));
        }
        self.stage_differences(None, at, MarkedRows::None)?;
        self.apply_stage(StageContents::Differences)
    }

    /// Sets `GONE` in the rows that `events` touch, adding any that the table lacks. The table must have that column.
    pub fn mark(&mut self, images: &Images, events: &[Event]) -> Result<()> {
        self.fill_stage(&Reducer::new(self.layout, images).identities(events)?, images)?;
        let table = self.db.qualified(&self.table);
        let stage = self.stage();
        let on = self.same_key();
        self.run(&self.db.update_joined(&table, &stage, &[(sql!("{GONE}"), sql!("1"))], &on))?;
        let key = Sql::list(self.layout.key().map(|column| self.db.ident(&column.name)));
        self.run(&sql!(
            "INSERT INTO {table} ({key}, {GONE}) SELECT {key}, 1 FROM {stage} AS s WHERE {}",
            self.lacks(&table, &on)
        ))
    }

    /// Stages the changes that would make the copy's rows equal to those of `other`. With `None`, every row of the copy
    /// is staged as deleted. `at` is the source's time.
    pub fn stage_differences(&mut self, other: Option<&TableName>, at: i64, marked: MarkedRows) -> Result<()> {
        self.db.create_stage(&self.stage_columns())?;
        let at = self.instant(at)?;
        let table = self.db.qualified(&self.table);
        let other = other.map(|other| self.db.qualified(other));
        let live = self.live();
        let on = self.same_key();
        let unmarked = |alias: Sql| match &other {
            Some(other) if marked == MarkedRows::LeftOut => {
                let same_row = self.joined(&sql!("p"), &alias, self.layout.identity());
                sql!("NOT EXISTS (SELECT 1 FROM {other} AS p WHERE {same_row} AND p.{GONE} = 1)")
            }
            _ => sql!("1 = 1"),
        };
        // An INSERT into the stage, up to its FROM. `values` pairs each column with what is selected for it.
        let insert_head = |mut values: Vec<(Sql, Sql)>, gone: Sql| {
            if self.mode == Mode::History {
                values.extend([
                    (sql!("{VALID_FROM}"), at.clone()),
                    (sql!("{VERSION}"), sql!("1")),
                    (sql!("{LEADS}"), sql!("1")),
                ]);
            }
            let (columns, values): (Vec<_>, Vec<_>) = values.into_iter().unzip();
            sql!("INSERT INTO {} ({}, {GONE}) SELECT {}, {gone}", self.stage(), Sql::list(columns), Sql::list(values))
        };

        let mut key = self.layout.key().map(|column| (self.db.ident(&column.name), self.in_copy(column))).collect_vec();
        if self.mode == Mode::SoftDelete {
            key.push((sql!("{DELETED_AT}"), at.clone()));
        }
        let surplus =
            other.as_ref().map_or(sql!("1 = 1"), |other| sql!("NOT EXISTS (SELECT 1 FROM {other} AS s WHERE {on})"));
        let mut statements = vec![sql!(
            "{} FROM {table} AS t WHERE {live} AND {surplus} AND {}",
            insert_head(key, sql!("1")),
            unmarked(sql!("t"))
        )];
        if let Some(other) = &other {
            let row =
                self.layout.row.iter().map(|column| (self.db.ident(&column.name), self.in_stage(column))).collect();
            let lacking =
                sql!("{} IS NULL", self.layout.key().next().map(|column| self.in_copy(column)).unwrap_or_default());
            let same = self.written().filter(|column| column.key.is_none()).map(|column| {
                match self.absent.contains(&column.name) {
                    true => sql!("{} IS NULL", self.in_stage(column)),
                    false => sql!("({})", self.db.same(column, &self.in_copy(column), &self.in_stage(column))),
                }
            });
            statements.push(sql!(
                "{} FROM {other} AS s LEFT JOIN {table} AS t ON {on} AND {live} WHERE ({lacking} OR NOT ({})) AND {}",
                insert_head(row, sql!("CASE WHEN {lacking} THEN {LACKING} ELSE 0 END")),
                shallow(same.chain([sql!("1 = 1")]), " AND "),
                unmarked(sql!("s"))
            ));
        }
        statements.iter().try_for_each(|statement| self.run(statement))
    }

    /// Deletes, updates and inserts the staged rows, and skips each statement that the counts show to be needless.
    pub fn apply_stage(&mut self, contents: StageContents) -> Result<()> {
        if self.mode == Mode::History {
            return self.add_versions();
        }
        let table = self.db.qualified(&self.table);
        let stage = self.stage();
        let on = self.same_key();
        let soft = self.mode == Mode::SoftDelete;
        let (staying, gone) = match contents {
            StageContents::Changes { staying, gone } => (Some(staying), Some(gone)),
            StageContents::Differences => (None, None),
        };
        let extra = soft.then(|| (DELETED_AT, sql!("s.{DELETED_AT}"))).into_iter().collect_vec();
        let set_extra = extra.iter().map(|(name, value)| (sql!("{name}"), value.clone())).collect_vec();
        // A softly deleted row keeps its last values. A change brings those values along, so its row is written whole.
        // A difference has only the key, so the copy's values stay.
        let writes_deleted_rows = soft && contents != StageContents::Differences;
        let chosen = if writes_deleted_rows { sql!("1 = 1") } else { sql!("s.{GONE} <> 1") };
        if gone != Some(0) && !writes_deleted_rows {
            let key = self.layout.key().map(|column| self.db.ident(&column.name)).collect_vec();
            let on = sql!("{on} AND s.{GONE} = 1");
            self.run(&if soft {
                self.db.update_joined(&table, &stage, &set_extra, &on)
            } else {
                self.db.delete_joined(&table, &stage, &key, &on)
            })?;
        }
        let wanted =
            if writes_deleted_rows { staying.zip(gone).map(|(staying, gone)| staying + gone) } else { staying };
        let identity = self.adopted.as_ref().map_or(&[][..], |filled| &filled.identity);
        let is_partial = |column: &TargetColumn| {
            self.layout.stream.columns.iter().any(|sent| sent.partial && sent.name == column.name)
        };
        let set = |column: &TargetColumn| match is_partial(column) {
            true => sql!("CASE WHEN s.{GONE} = 1 THEN {} ELSE {} END", self.in_copy(column), self.in_stage(column)),
            false => self.in_stage(column),
        };
        let changing = self.written().filter(|column| column.key.is_none() && !identity.contains(&column.name));
        let cleared = self.layout.cleared.iter().map(|name| (self.db.ident(name), sql!("NULL")));
        let values = changing
            .map(|column| (self.db.ident(&column.name), set(column)))
            .chain(cleared)
            .chain(set_extra)
            .collect_vec();
        let updates = wanted != Some(0)
            && !values.is_empty()
            && (self.layout.key_extension != KeyExtension::Hash || contents == StageContents::Differences);
        let update = self.db.update_joined(&table, &stage, &values, &sql!("{on} AND {chosen}"));
        let matched = if updates { self.db.execute(&update)? } else { Some(0) };
        if matched.is_none() || matched != wanted {
            self.insert(extra, &sql!("{chosen} AND {}", self.lacks(&table, &on)))?;
        }
        Ok(())
    }

    /// Applies the stage to a history. A version never begins before the previous version of its key ended (or began,
    /// if that is still current), even if the source's clock went back.
    fn add_versions(&mut self) -> Result<()> {
        let stage = self.db.ident(&self.db.stage().name);
        let highest = self.lookup(&sql!("MAX(t.{VERSION})"), &Sql::default());
        self.update_stage(&sql!("{BASE}"), &sql!("COALESCE({highest}, 0)"), &sql!("1 = 1"))?;
        let last =
            self.lookup(&sql!("COALESCE(t.{VALID_TO}, t.{VALID_FROM})"), &sql!(" AND t.{VERSION} = {stage}.{BASE}"));
        self.update_stage(&sql!("{FLOOR}"), &last, &sql!("{BASE} > 0"))?;
        for bound in [VALID_FROM, VALID_TO] {
            self.update_stage(&sql!("{bound}"), &sql!("{FLOOR}"), &sql!("{bound} < {FLOOR}"))?;
        }
        let [yes, no] = [true, false].map(|truth| self.db.truth(truth));
        let on = sql!("{} AND t.{VERSION} = s.{BASE} AND s.{LEADS} = 1 AND {}", self.same_key(), self.live());
        let closed = [(sql!("{VALID_TO}"), sql!("s.{VALID_FROM}")), (sql!("{IS_CURRENT}"), no.clone())];
        self.run(&self.db.update_joined(&self.db.qualified(&self.table), &self.stage(), &closed, &on))?;
        let extra = vec![
            (VERSION, sql!("s.{BASE} + s.{VERSION}")),
            (VALID_FROM, sql!("s.{VALID_FROM}")),
            (VALID_TO, sql!("s.{VALID_TO}")),
            (IS_CURRENT, sql!("CASE WHEN s.{VALID_TO} IS NULL THEN {yes} ELSE {no} END")),
        ];
        self.insert(extra, &sql!("s.{GONE} <> 1"))
    }

    /// Inserts the staged rows that pass `filter`. `extra` pairs further columns of the table with their values.
    pub fn insert(&mut self, extra: Vec<(&str, Sql)>, filter: &Sql) -> Result<()> {
        let row = self.written().map(|column| (self.db.ident(&column.name), self.in_stage(column)));
        let (columns, values): (Vec<_>, Vec<_>) =
            row.chain(extra.into_iter().map(|(name, value)| (self.db.ident(name), value))).unzip();
        let select = sql!("SELECT {} FROM {} AS s WHERE {filter}", Sql::list(values), self.stage());
        let overriding = self.adopted.iter().flat_map(|filled| &filled.identity).any(|name| self.has_column(name));
        self.run(&self.db.insert(&self.db.qualified(&self.table), &Sql::list(columns), &select, overriding))
    }

    fn fill_stage(&mut self, rows: &Rows, images: &Images) -> Result<()> {
        let columns = self.stage_columns();
        self.db.create_stage(&columns)?;
        self.load(&self.db.stage(), &columns, rows, images)
    }

    fn load(&mut self, table: &TableName, columns: &[TargetColumn], rows: &Rows, images: &Images) -> Result<()> {
        if rows.count() == 0 {
            return Ok(());
        }
        let Loaded::OutOfRange(position) = try_load(self.db, table, columns, &rows.values())? else { return Ok(()) };
        let stream = self.layout.stream;
        let column = &columns[position.column];
        let row = images.get(rows.origins[position.row].unwrap_or_default());
        let is_bytes = match { row }.nth(position.column) {
            Some(Value::Text(text)) => text.contains(&0) || str::from_utf8(text).is_err() || column.of == Type::Text,
            value => matches!(value, Some(Value::Binary(_))),
        };
        let remedy = match (column.of, column.array) {
            (Type::Binary, false) => format!("shorten the value, and run `rowtap resend {}`", stream.table.argument()),
            _ => format!(
                "add --store {}={}",
                stream.table.column_argument(&column.name),
                if is_bytes { "binary" } else { "text" }
            ),
        };
        let row = reduce::describe(stream, row);
        let held = self.db.type_name(column);
        let reason = format!(
            "{row} has a value in column \"{}\" that the destination cannot hold as {held}; {remedy}",
            column.name
        );
        Err(Rejected { table: stream.table.clone(), reason }.into())
    }

    pub fn run(&mut self, statement: &str) -> Result<()> {
        self.db.execute(statement).map(drop)
    }

    pub fn update_stage(&mut self, column: &Sql, value: &Sql, filter: &Sql) -> Result<()> {
        self.run(&sql!("UPDATE {} SET {column} = {value} WHERE {filter}", self.stage()))
    }

    /// A subquery for `value` in the copy's rows that have the identity of the stage's row. `filter` is empty, or
    /// starts with ` AND `.
    pub fn lookup(&self, value: &Sql, filter: &Sql) -> Sql {
        let on = self.joined(&sql!("t"), &self.db.ident(&self.db.stage().name), self.layout.identity());
        sql!("(SELECT {value} FROM {} AS t WHERE {on}{filter})", self.db.qualified(&self.table))
    }

    /// The condition that joins the copy and the stage by their key.
    pub fn same_key(&self) -> Sql {
        self.joined(&sql!("t"), &sql!("s"), self.layout.key())
    }

    /// The condition that two aliases agree in `columns`. The collation of an adopted table's index may treat different
    /// keys as equal, so such columns are also compared exactly.
    fn joined<'s>(&self, left: &Sql, right: &Sql, columns: impl Iterator<Item = &'s TargetColumn>) -> Sql {
        let equal = |column: &TargetColumn| {
            let (left, right) = (self.qualified_column(left, column), self.qualified_column(right, column));
            if column.collation.is_some() {
                sql!("{left} = {right} AND {}", self.db.same(column, &left, &right))
            } else {
                sql!("{left} = {right}")
            }
        };
        Sql::join(columns.map(equal), " AND ")
    }

    fn lacks(&self, table: &Sql, on: &Sql) -> Sql {
        sql!("NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {on})")
    }

    /// The condition for the copy's rows that the source should still have: not deleted, and not superseded.
    fn live(&self) -> Sql {
        match self.mode {
            Mode::SoftDelete => sql!("t.{DELETED_AT} IS NULL"),
            Mode::History => sql!("t.{IS_CURRENT} = {}", self.db.truth(true)),
            Mode::Mirror | Mode::Append => sql!("1 = 1"),
        }
    }

    fn has_column(&self, name: &str) -> bool {
        self.layout.row.iter().any(|column| same_name(self.db, &column.name, name))
    }

    /// The columns of a row that the server does not compute.
    fn written(&self) -> impl Iterator<Item = &TargetColumn> {
        let generated = self.adopted.as_ref().map_or(&[][..], |filled| &filled.generated);
        self.layout
            .row
            .iter()
            .filter(move |column| !generated.iter().any(|name| same_name(self.db, name, &column.name)))
    }

    pub fn stage_columns(&self) -> Vec<TargetColumn> {
        [self.layout.row.clone(), layout::of_stage(self.mode)].concat()
    }

    /// A constant for the instant that many microseconds after 1970.
    pub fn instant(&self, micros: i64) -> Result<Sql> {
        let mut text = Vec::new();
        reduce::instant_text(&mut text, micros);
        Ok(self.db.instant(str::from_utf8(&text)?))
    }

    pub fn stage(&self) -> Sql {
        self.db.qualified(&self.db.stage())
    }

    pub fn in_copy(&self, column: &TargetColumn) -> Sql {
        self.qualified_column(&sql!("t"), column)
    }

    pub fn in_stage(&self, column: &TargetColumn) -> Sql {
        self.qualified_column(&sql!("s"), column)
    }

    fn qualified_column(&self, alias: &Sql, column: &TargetColumn) -> Sql {
        sql!("{alias}.{}", self.db.ident(&column.name))
    }
}
