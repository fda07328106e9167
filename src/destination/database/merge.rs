//! Applies rows to a copy as a set, through the stage. The copy is `t` in every statement, and the stage is `s`.

use anyhow::Result;
use itertools::Itertools;

use super::Mode;
use super::layout::{
    self, BASE, DELETED_AT, FLOOR, GONE, Handle, IS_CURRENT, LEADS, Layout, NUMBER, VALID_FROM, VALID_TO, VERSION,
};
use super::reduce::{self, Reducer, Rows};
use super::registry::Copy;
use crate::dialect::sql::{Sql, shallow, sql};
use crate::dialect::{Filled, Target, TargetColumn, ValueOutOfRange};
use crate::fault::Rejected;
use crate::model::{Batch, Event, Images, Part, TableName, Type, Value};

/// In the stage of differences, `GONE` has this for a row that the copy lacks.
pub(super) const LACKING: u8 = 2;

pub(super) struct Merge<'a> {
    pub db: &'a mut dyn Target,
    pub layout: &'a Layout<'a>,
    pub table: TableName,
    pub mode: Mode,
    adopted: Option<Filled>,
    /// Rows that must be new go straight into the table.
    direct: bool,
    /// Columns of the source that the table does not have.
    pub absent: Vec<String>,
}

impl<'a> Merge<'a> {
    pub fn new(db: &'a mut dyn Target, layout: &'a Layout<'a>, copy: &Copy, direct: bool) -> Self {
        let (table, mode, adopted) = (copy.table.clone(), copy.mode, copy.adopted.clone());
        Self { direct: direct && db.loads_anywhere(), db, layout, table, mode, adopted, absent: Vec::new() }
    }

    /// For the mirror that stands `beside` the copy, or else for the copy itself.
    pub fn onto(&mut self, beside: Option<TableName>) -> Merge<'_> {
        let (table, mode, adopted) = match beside {
            Some(table) => (table, Mode::Mirror, None),
            None => (self.table.clone(), self.mode, self.adopted.clone()),
        };
        Merge { db: self.db, layout: self.layout, table, mode, adopted, direct: self.direct, absent: Vec::new() }
    }

    pub fn append(&mut self, batch: &Batch, part: &Part, first: u64) -> Result<()> {
        let (rows, extra) = (reduce::flat_rows(batch, part, first), layout::of_mode(Mode::Append, &part.stream));
        let slots = [&self.layout.row[..], &extra].concat();
        if self.direct && self.adopted.is_none() {
            return self.load(&self.table.clone(), &slots, &rows, &batch.images);
        }
        self.db.create_stage(&slots)?;
        self.load(&self.db.stage(), &slots, &rows, &batch.images)?;
        self.insert(extra.iter().map(|slot| (&*slot.name, self.of("s", slot))).collect(), sql!("1 = 1"))
    }

    /// None of `events` is a truncate.
    pub fn events(&mut self, images: &Images, events: &[Event]) -> Result<()> {
        let direct = self.direct && self.adopted.is_none();
        let reduced = Reducer::new(self.layout, images).reduce(events, self.mode, direct)?;
        if reduced.staged.count() > 0 {
            self.fill_stage(&reduced.staged, images)?;
            if self.layout.handle == Handle::Hash {
                self.update_stage(
                    NUMBER,
                    &sql!("{NUMBER} + COALESCE({}, 0)", self.lookup(&sql!("MAX(t.{NUMBER})"), "")),
                    "1 = 1",
                )?;
            }
            self.apply_stage(Some((reduced.staged.count() - reduced.gone, reduced.gone)))?;
        }
        self.load(&self.table.clone(), &self.layout.row, &reduced.fresh, images)
    }

    /// The source's table was emptied at that time.
    pub fn clear(&mut self, at: i64) -> Result<()> {
        if self.mode == Mode::Mirror {
            return self.run(format!("DELETE FROM {}", self.db.qualified(&self.table)));
        }
        self.stage_differences(None, at, false)?;
        self.apply_stage(None)
    }

    /// Marks the rows that `events` touch, in a table that has the column `GONE`.
    pub fn mark(&mut self, images: &Images, events: &[Event]) -> Result<()> {
        self.fill_stage(&Reducer::new(self.layout, images).identities(events)?, images)?;
        let (table, stage, on) =
            (self.db.qualified(&self.table), self.stage(), self.joined("t", "s", self.layout.key()));
        self.run(self.db.update_joined(&table, &stage, &[(sql!("{GONE}"), sql!("1"))], &on))?;
        let key = Sql::list(self.layout.key().map(|slot| self.db.ident(&slot.name)));
        self.run(format!(
            "INSERT INTO {table} ({key}, {GONE}) SELECT {key}, 1 FROM {stage} AS s WHERE {}",
            self.lacks(&table, &on)
        ))
    }

    /// Stages what would make the copy's rows those of `other`, or none. With `marked`, rows that are marked there
    /// are left out.
    pub fn stage_differences(&mut self, other: Option<&TableName>, at: i64, marked: bool) -> Result<()> {
        let slots = self.stage_slots();
        self.db.create_stage(&slots)?;
        let (at, table) = (self.instant(at)?, self.db.qualified(&self.table));
        let (live, other) = (self.live(), other.map(|other| self.db.qualified(other)));
        let on = self.joined("t", "s", self.layout.key());
        let unmarked = |alias| match &other {
            Some(other) if marked => {
                sql!(
                    "NOT EXISTS (SELECT 1 FROM {other} AS p WHERE {} AND p.{GONE} = 1)",
                    self.joined("p", alias, self.layout.identity())
                )
            }
            _ => sql!("1 = 1"),
        };
        let into = |alias, slots: Vec<&TargetColumn>, gone: Sql| {
            let mut values = slots.iter().map(|slot| (self.db.ident(&slot.name), self.of(alias, slot))).collect_vec();
            values.extend(match self.mode {
                Mode::SoftDelete if alias == "t" => vec![(sql!("{DELETED_AT}"), at.clone())],
                Mode::History => vec![
                    (sql!("{VALID_FROM}"), at.clone()),
                    (sql!("{VERSION}"), sql!("1")),
                    (sql!("{LEADS}"), sql!("1")),
                ],
                _ => Vec::new(),
            });
            let (columns, values): (Vec<_>, Vec<_>) = values.into_iter().unzip();
            sql!("INSERT INTO {} ({}, {GONE}) SELECT {}, {gone}", self.stage(), Sql::list(columns), Sql::list(values))
        };
        let kept =
            other.as_ref().map_or(sql!("1 = 1"), |other| sql!("NOT EXISTS (SELECT 1 FROM {other} AS s WHERE {on})"));
        let mut statements = vec![format!(
            "{} FROM {table} AS t WHERE {live} AND {kept} AND {}",
            into("t", self.layout.key().collect(), sql!("1")),
            unmarked("t")
        )];
        if let Some(other) = &other {
            let lacking =
                sql!("{} IS NULL", self.layout.key().next().map(|slot| self.of("t", slot)).unwrap_or_default());
            let same =
                self.written().filter(|slot| slot.key.is_none()).map(|slot| match self.absent.contains(&slot.name) {
                    true => sql!("{} IS NULL", self.of("s", slot)),
                    false => sql!("({})", self.db.same(slot, &self.of("t", slot), &self.of("s", slot))),
                });
            statements.push(format!(
                "{} FROM {other} AS s LEFT JOIN {table} AS t ON {on} AND {live} WHERE ({lacking} OR NOT ({})) AND {}",
                into("s", self.layout.row.iter().collect(), sql!("CASE WHEN {lacking} THEN {LACKING} ELSE 0 END")),
                shallow(same.chain([sql!("1 = 1")]), " AND "),
                unmarked("s")
            ));
        }
        statements.into_iter().try_for_each(|statement| self.run(statement))
    }

    /// `counts` are the rows that stay and those that are gone. Without them, the stage has differences.
    pub fn apply_stage(&mut self, counts: Option<(u64, u64)>) -> Result<()> {
        if self.mode == Mode::History {
            return self.add_versions();
        }
        let (table, stage, on) =
            (self.db.qualified(&self.table), self.stage(), self.joined("t", "s", self.layout.key()));
        let (soft, (staying, gone)) = (self.mode == Mode::SoftDelete, counts.unzip());
        let extra = soft.then(|| (DELETED_AT, sql!("s.{DELETED_AT}"))).into_iter().collect_vec();
        let set_extra = extra.iter().map(|(name, value)| (sql!("{name}"), value.clone())).collect_vec();
        // A deleted row keeps its last values. Among differences, those are the copy's.
        let whole = soft && counts.is_some();
        let chosen = if whole { sql!("1 = 1") } else { sql!("s.{GONE} <> 1") };
        if gone != Some(0) && !whole {
            let (key, on) =
                (self.layout.key().map(|slot| self.db.ident(&slot.name)).collect_vec(), sql!("{on} AND s.{GONE} = 1"));
            self.run(if soft {
                self.db.update_joined(&table, &stage, &set_extra, &on)
            } else {
                self.db.delete_joined(&table, &stage, &key, &on)
            })?;
        }
        let wanted = if whole { staying.zip(gone).map(|(staying, gone)| staying + gone) } else { staying };
        let identity = self.adopted.as_ref().map_or(&[][..], |filled| &filled.identity);
        let is_partial = |slot: &TargetColumn| {
            self.layout.stream.columns.iter().any(|column| column.partial && column.name == slot.name)
        };
        let set = |slot: &TargetColumn| match is_partial(slot) {
            true => sql!("CASE WHEN s.{GONE} = 1 THEN {} ELSE {} END", self.of("t", slot), self.of("s", slot)),
            false => self.of("s", slot),
        };
        let changing = self.written().filter(|slot| slot.key.is_none() && !identity.contains(&slot.name));
        let cleared = self.layout.cleared.iter().map(|name| (self.db.ident(name), sql!("NULL")));
        let values =
            changing.map(|slot| (self.db.ident(&slot.name), set(slot))).chain(cleared).chain(set_extra).collect_vec();
        let updates =
            wanted != Some(0) && !values.is_empty() && (self.layout.handle != Handle::Hash || counts.is_none());
        let update = self.db.update_joined(&table, &stage, &values, &sql!("{on} AND {chosen}"));
        let matched = if updates { self.db.execute(&update)? } else { Some(0) };
        if matched.is_none() || matched != wanted {
            self.insert(extra, sql!("{chosen} AND {}", self.lacks(&table, &on)))?;
        }
        Ok(())
    }

    /// No version begins before the last of its key ended or began, whatever the source's clock did.
    fn add_versions(&mut self) -> Result<()> {
        let stage = self.db.ident(&self.db.stage().name);
        self.update_stage(BASE, &sql!("COALESCE({}, 0)", self.lookup(&sql!("MAX(t.{VERSION})"), "")), "1 = 1")?;
        let last =
            self.lookup(&sql!("COALESCE(t.{VALID_TO}, t.{VALID_FROM})"), &format!(" AND t.{VERSION} = {stage}.{BASE}"));
        self.update_stage(FLOOR, &last, &format!("{BASE} > 0"))?;
        for bound in [VALID_FROM, VALID_TO] {
            self.update_stage(bound, &sql!("{FLOOR}"), &format!("{bound} < {FLOOR}"))?;
        }
        let [yes, no] = [true, false].map(|truth| self.db.truth(truth));
        let on = sql!(
            "{} AND t.{VERSION} = s.{BASE} AND s.{LEADS} = 1 AND {}",
            self.joined("t", "s", self.layout.key()),
            self.live()
        );
        let closed = [(sql!("{VALID_TO}"), sql!("s.{VALID_FROM}")), (sql!("{IS_CURRENT}"), no.clone())];
        self.run(self.db.update_joined(&self.db.qualified(&self.table), &self.stage(), &closed, &on))?;
        let extra = vec![
            (VERSION, sql!("s.{BASE} + s.{VERSION}")),
            (VALID_FROM, sql!("s.{VALID_FROM}")),
            (VALID_TO, sql!("s.{VALID_TO}")),
            (IS_CURRENT, sql!("CASE WHEN s.{VALID_TO} IS NULL THEN {yes} ELSE {no} END")),
        ];
        self.insert(extra, sql!("s.{GONE} <> 1"))
    }

    fn insert(&mut self, extra: Vec<(&str, Sql)>, filter: Sql) -> Result<()> {
        let row = self.written().map(|slot| (self.db.ident(&slot.name), self.of("s", slot)));
        let (columns, values): (Vec<_>, Vec<_>) =
            row.chain(extra.into_iter().map(|(name, value)| (self.db.ident(name), value))).unzip();
        let select = sql!("SELECT {} FROM {} AS s WHERE {filter}", Sql::list(values), self.stage());
        let overriding = self.adopted.iter().flat_map(|filled| &filled.identity).any(|name| self.has(name));
        self.run(self.db.insert(&self.db.qualified(&self.table), &Sql::list(columns), &select, overriding))
    }

    fn fill_stage(&mut self, rows: &Rows, images: &Images) -> Result<()> {
        let slots = self.stage_slots();
        self.db.create_stage(&slots)?;
        self.load(&self.db.stage(), &slots, rows, images)
    }

    fn load(&mut self, table: &TableName, slots: &[TargetColumn], rows: &Rows, images: &Images) -> Result<()> {
        if rows.count() == 0 {
            return Ok(());
        }
        let Err(error) = self.db.load(table, slots, &rows.values()) else { return Ok(()) };
        let (ValueOutOfRange { row, slot }, stream) = (error.downcast()?, self.layout.stream);
        let (row, place, slot) = (images.get(rows.origins[row].unwrap_or_default()), slot, &slots[slot]);
        let is_bytes = match { row }.nth(place) {
            Some(Value::Text(text)) => text.contains(&0) || str::from_utf8(text).is_err() || slot.of == Type::Text,
            value => matches!(value, Some(Value::Binary(_))),
        };
        let remedy = match (slot.of, slot.array) {
            (Type::Binary, false) => format!("shorten the value, and run `rowtap resend {}`", stream.table.argument()),
            _ => format!(
                "add --store {}={}",
                stream.table.column_argument(&slot.name),
                if is_bytes { "binary" } else { "text" }
            ),
        };
        let (row, held) = (reduce::describe(stream, row), self.db.type_name(slot));
        let reason =
            format!("{row} has a value in column {} that the destination cannot hold as {held}; {remedy}", slot.name);
        Err(Rejected { table: stream.table.clone(), reason }.into())
    }

    pub fn run(&mut self, statement: String) -> Result<()> {
        self.db.execute(&statement).map(drop)
    }

    pub fn update_stage(&mut self, column: &str, value: &Sql, filter: &str) -> Result<()> {
        self.run(format!("UPDATE {} SET {column} = {value} WHERE {filter}", self.stage()))
    }

    /// A value from the copy's rows that have the identity of the stage's row.
    pub fn lookup(&self, value: &Sql, filter: &str) -> Sql {
        let on = self.joined("t", self.db.ident(&self.db.stage().name).as_str(), self.layout.identity());
        sql!("(SELECT {value} FROM {} AS t WHERE {on}{})", self.db.qualified(&self.table), Sql::trusted(filter))
    }

    /// An adopted table's index may take two keys for one, so those are also compared exactly.
    pub fn joined<'s>(&self, left: &str, right: &str, slots: impl Iterator<Item = &'s TargetColumn>) -> Sql {
        let equal = |slot: &TargetColumn| {
            let (left, right) = (self.of(left, slot), self.of(right, slot));
            if slot.collation.is_some() {
                sql!("{left} = {right} AND {}", self.db.same(slot, &left, &right))
            } else {
                sql!("{left} = {right}")
            }
        };
        Sql::join(slots.map(equal), " AND ")
    }

    fn lacks(&self, table: &Sql, on: &Sql) -> Sql {
        sql!("NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {on})")
    }

    /// True of the copy's rows that the source should have.
    fn live(&self) -> Sql {
        match self.mode {
            Mode::SoftDelete => sql!("t.{DELETED_AT} IS NULL"),
            Mode::History => sql!("t.{IS_CURRENT} = {}", self.db.truth(true)),
            Mode::Mirror | Mode::Append => sql!("1 = 1"),
        }
    }

    fn has(&self, name: &str) -> bool {
        self.layout.row.iter().any(|slot| layout::is_named(self.db, &slot.name, name))
    }

    /// The slots of a row that the server does not compute.
    fn written(&self) -> impl Iterator<Item = &TargetColumn> {
        let generated = self.adopted.as_ref().map_or(&[][..], |filled| &filled.generated);
        self.layout
            .row
            .iter()
            .filter(move |slot| !generated.iter().any(|name| layout::is_named(self.db, name, &slot.name)))
    }

    pub fn stage_slots(&self) -> Vec<TargetColumn> {
        [self.layout.row.clone(), layout::of_stage(self.mode)].concat()
    }

    /// As a constant, from microseconds since 1970.
    pub fn instant(&self, micros: i64) -> Result<Sql> {
        let mut text = Vec::new();
        reduce::instant_text(&mut text, micros);
        Ok(self.db.instant(str::from_utf8(&text)?))
    }

    pub fn stage(&self) -> Sql {
        self.db.qualified(&self.db.stage())
    }

    pub fn of(&self, alias: &str, slot: &TargetColumn) -> Sql {
        sql!("{}.{}", Sql::trusted(alias), self.db.ident(&slot.name))
    }
}

/// Sends every kind of statement that a copy of `table` can need, whatever the answers.
#[cfg(test)]
pub(crate) fn exercise(db: &mut dyn Target, table: &crate::model::Table) {
    use crate::dialect::ForeignKey;
    use crate::model::{Op, Stream};
    let key = table.keys.first().map(|key| key.columns.clone()).unwrap_or_default();
    let (name, columns) = (&table.name, table.columns.clone());
    let stream = Stream { table: name.clone(), columns, key: (0..key.len()).collect(), ..Stream::default() };
    let slots = stream
        .columns
        .iter()
        .map(|column| TargetColumn { length: column.length, ..TargetColumn::new(&column.name, Type::of(column)) })
        .collect_vec();
    let columns = vec![(slots[0].name.clone(), slots[0].name.clone())];
    let foreign_key =
        ForeignKey { name: "k".into(), table: name.clone(), parent: name.clone(), columns, deferrable: false };
    _ = (db.nullable(name), db.foreign_keys(), db.execute(&db.rename_column(name, "a", "b")));
    db.suspend(&foreign_key).iter().for_each(|statement| _ = db.execute(statement));
    let mut registry = super::Registry::new(name.schema.clone(), "feed".into());
    _ = (
        registry.load(db),
        registry.take_over(db, &Default::default(), ""),
        registry.advance(db, 1),
        registry.hold(db),
    );
    _ = (
        db.filled(name),
        db.replace_table(name, name),
        db.retype_column(name, &slots[0]),
        db.execute(&db.add_column(name, &slots[0])),
    );
    _ = db.retype_column(name, &TargetColumn::new("bytes", Type::Binary));
    let mut batch = Batch::default();
    slots.iter().for_each(|_| batch.images.push(Value::Null));
    let event = Event { op: Op::Insert, ts: 0, tx: None, before: None, after: Some(batch.images.since(0)) };
    let adopted = Filled { generated: Vec::new(), identity: key.clone() };
    for (mode, adopted) in
        itertools::iproduct!([Mode::Mirror, Mode::SoftDelete, Mode::History, Mode::Append], [None, Some(adopted)])
    {
        let copy =
            Copy { table: name.clone(), mode, slots: slots.clone(), key: key.clone(), adopted, ..Copy::default() };
        let layout = &Layout::new(db, &copy, &stream);
        _ = (registry.write(db, &copy), db.execute(&db.create_table(name, &layout.row)));
        let mut merge = Merge::new(db, layout, &copy, true);
        if mode == Mode::Append {
            merge.insert(Vec::new(), sql!("1 = 1")).unwrap();
            continue;
        }
        _ = (merge.events(&batch.images, &[event]), merge.mark(&batch.images, &[event]), merge.clear(0));
        merge
            .stage_differences(Some(name), 0, true)
            .and(merge.apply_stage(Some((1, 1))))
            .and(merge.apply_stage(None))
            .unwrap();
        super::linked::exercise(&mut merge, &copy, &foreign_key);
        super::check::differences(&mut merge).unwrap();
        super::check::compared_and_pending(&mut merge, name).unwrap();
    }
}
