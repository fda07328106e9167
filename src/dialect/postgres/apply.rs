//! Postgres as the keeper of a copy. Rows arrive by binary COPY.

use anyhow::Result;
use askama::Template;
use futures_util::TryFutureExt;
use sea_query::PostgresQueryBuilder;

use super::types::EPOCH;
use super::{Postgres, ident, literal, qualified};
use crate::dialect::driver::translate;
use crate::dialect::role::target::{self, Filled, ForeignKey, STAGE, TargetColumn, ValueOutOfRange};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{Connection, SqlTarget, TargetSchema};
use crate::format::typed::{self, Digits, NANOS_A_DAY, Typed};
use crate::model::{TableName, Type, Value, Values};

/// The server works on one piece while the next is encoded.
const PIECE_BYTES: usize = 128 << 10;

const LONGEST_VARCHAR: u32 = 10 << 20;

#[derive(Template)]
#[template(path = "postgres/views_on.sql")]
struct ViewsOn {
    table: Sql,
    column: Sql,
}

/// The name and the OID of a type.
fn spelled(of: Type) -> (&'static str, u32) {
    match of {
        Type::Boolean => ("boolean", 16),
        Type::Integer => ("bigint", 20),
        Type::Unsigned | Type::Decimal(_) => ("numeric", 1700),
        Type::Real => ("real", 700),
        Type::Double => ("double precision", 701),
        Type::Text | Type::Any => ("text", 25),
        Type::Json(false) => ("json", 114),
        Type::Json(true) => ("jsonb", 3802),
        Type::Uuid => ("uuid", 2950),
        Type::Binary => ("bytea", 17),
        Type::Date => ("date", 1082),
        Type::Time(_) => ("time", 1083),
        Type::Timestamp(_) => ("timestamp", 1114),
        Type::Instant(_) => ("timestamptz", 1184),
    }
}

fn held_as(slot: &TargetColumn) -> Type {
    match slot.of {
        Type::Unsigned => Type::Decimal(Some((20, 0))),
        Type::Decimal(Some((1001.., _))) => Type::Decimal(None),
        Type::Json(false) if slot.key.is_some() => Type::Text,
        other => other,
    }
}

impl TargetSchema for Postgres {
    /// The stage has no statistics, and a join that scans the copy for each batch would make a drain quadratic.
    /// An adopted table's triggers and defaults get the search path that they are used to.
    fn start_copying(&mut self) -> Result<Option<String>> {
        self.db.prelude += "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_seqscan = off; \
                            SET LOCAL enable_memoize = off; SET LOCAL search_path TO DEFAULT; ";
        Ok(Some(self.db.value("SELECT coalesce(current_schema(), 'public')")?))
    }

    fn name_fits(&self, name: &str) -> bool {
        name.len() <= 63
    }

    fn folds_case(&self) -> bool {
        false
    }

    fn limit_lengths(&self, slots: &mut [TargetColumn]) {
        for slot in slots {
            slot.length.take_if(|length| self.raw_text || slot.of != Type::Text || *length > LONGEST_VARCHAR);
        }
    }

    fn type_name(&self, slot: &TargetColumn) -> Sql {
        let (name, brackets) = (spelled(held_as(slot)).0, if slot.array { "[]" } else { "" });
        match held_as(slot) {
            Type::Decimal(Some((precision, scale))) => sql!("{name}({precision}, {scale}){brackets}"),
            Type::Text if let Some(length) = slot.length => sql!("varchar({length}){brackets}"),
            _ => sql!("{name}{brackets}"),
        }
    }

    /// IF NOT EXISTS would take the right to create one even if it does.
    fn create_schema(&mut self, name: &str) -> Result<()> {
        if self.db.query(&format!("SELECT 1 FROM pg_namespace WHERE nspname = {}", literal(name)))?.is_empty() {
            self.db.execute(&format!("CREATE SCHEMA {}", ident(name)))?;
        }
        Ok(())
    }

    fn create_table(&self, table: &TableName, slots: &[TargetColumn]) -> String {
        target::create_table(self, table, slots, PostgresQueryBuilder)
    }

    fn add_column(&self, table: &TableName, slot: &TargetColumn) -> String {
        target::add_column(self, table, slot, PostgresQueryBuilder)
    }

    fn retype_column(&mut self, table: &TableName, slot: &TargetColumn) -> Result<()> {
        let (column, name) = (ident(&slot.name), self.type_name(slot));
        let value = match slot.of {
            Type::Binary => sql!("convert_to({column}::text, 'UTF8')"),
            _ => sql!("{column}::{name}"),
        };
        let alter = format!("ALTER TABLE {} ALTER COLUMN {column} TYPE {name} USING {value}", qualified(table));
        self.db.execute(&format!("SET LOCAL timezone = 'UTC'; {alter}")).map(drop)
    }

    fn views_on(&mut self, table: &TableName, column: &str) -> Result<Vec<String>> {
        self.db.column(&ViewsOn { table: literal(qualified(table).as_str()), column: literal(column) }.render()?)
    }

    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>> {
        let query = format!(
            "SELECT attname FROM pg_attribute WHERE attrelid = {}::regclass AND NOT attnotnull AND NOT attisdropped",
            literal(qualified(table).as_str())
        );
        Ok(self.query(&query)?.into_iter().flatten().flatten().collect())
    }

    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        Ok(ForeignKey::parse(self.query(include_str!("../../../dialects/postgres/copy_foreign_keys.sql"))?))
    }

    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()> {
        let (old, new, name) = (qualified(table), qualified(other), ident(&table.name));
        self.db.execute(&format!("DROP TABLE {old}; ALTER TABLE {new} RENAME TO {name}")).map(drop)
    }

    fn filled(&mut self, table: &TableName) -> Result<Filled> {
        Ok(Filled::parse(self.db.query(&format!(
            "SELECT attname, (attgenerated <> '')::int FROM pg_attribute \
             WHERE attrelid = {}::regclass AND (attgenerated <> '' OR attidentity <> '')",
            literal(qualified(table).as_str())
        ))?))
    }
}

impl SqlTarget for Postgres {
    /// Only a deferrable key can wait, so any other is made one until the second statement.
    fn suspend(&self, key: &ForeignKey) -> [String; 2] {
        let alter = |to: &str| match key.deferrable {
            true => String::new(),
            false => format!("ALTER TABLE {} ALTER CONSTRAINT {} {to}; ", qualified(&key.table), ident(&key.name)),
        };
        [
            alter("DEFERRABLE") + "SET CONSTRAINTS ALL DEFERRED",
            format!("SET CONSTRAINTS ALL IMMEDIATE; {}", alter("NOT DEFERRABLE")),
        ]
    }

    fn stage(&self) -> TableName {
        TableName { schema: Some("pg_temp".into()), name: STAGE.into() }
    }

    fn create_stage(&mut self, slots: &[TargetColumn]) -> Result<()> {
        let (stage, columns) = (qualified(&self.stage()), target::definitions(self, slots));
        let create = format!("DROP TABLE IF EXISTS {stage}; CREATE TEMPORARY TABLE {stage} ({columns}) ON COMMIT DROP");
        self.db.execute(&create).map(drop)
    }

    fn load(&mut self, table: &TableName, slots: &[TargetColumn], rows: &[Values<'_>]) -> Result<()> {
        let columns = Sql::list(slots.iter().map(|slot| ident(&slot.name)));
        let statement = format!("COPY {} ({columns}) FROM STDIN (FORMAT binary)", qualified(table));
        let types: Vec<_> = slots.iter().map(|slot| (held_as(slot), slot.array)).collect();
        let (line, failed) = (&self.db.transport, translate::<sqlx::Postgres>);
        line.run(async {
            let mut copy = line.in_time(self.db.connection.copy_in_raw(&statement).map_err(failed)).await?;
            let (mut out, mut scratch) = (b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec(), Vec::new());
            for (row, values) in rows.iter().enumerate() {
                out.extend_from_slice(&(slots.len() as i16).to_be_bytes());
                let mut fields = values.zip(&types);
                if let Some(slot) = fields.position(|(value, of)| field(&mut out, value, *of, &mut scratch).is_none()) {
                    line.in_time(copy.abort("a value does not fit").map_err(failed)).await?;
                    return Err(ValueOutOfRange { row, column: slot }.into());
                } else if out.len() >= PIECE_BYTES {
                    line.in_time(copy.send(&out[..]).map_err(failed)).await?;
                    out.clear();
                }
            }
            out.extend_from_slice(&[0xff, 0xff]);
            line.in_time(copy.send(out).map_err(failed)).await?;
            line.in_time(copy.finish().map_err(failed)).await.map(drop)
        })
    }

    fn insert(&self, table: &Sql, columns: &Sql, select: &Sql, _overriding: bool) -> String {
        format!("INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE {select}")
    }

    fn delete_joined(&self, table: &Sql, other: &Sql, _key: &[Sql], on: &Sql) -> String {
        format!("DELETE FROM {table} AS t USING {other} AS s WHERE {on}")
    }

    /// json has no equality, 1.0 equals 1.00, and a cast to a length would cut text.
    fn same(&self, slot: &TargetColumn, left: &Sql, right: &Sql) -> Sql {
        let name = self.type_name(&TargetColumn { length: None, ..slot.clone() });
        let by_text = matches!(slot.of, Type::Json(_) | Type::Decimal(None));
        let cast = if by_text { "::text" } else { "" };
        sql!("{left}::{name}{cast} IS NOT DISTINCT FROM {right}{cast}")
    }

    fn truth(&self, truth: bool) -> Sql {
        sql!("{truth}")
    }
}

/// Appends a length and a value.
#[inline]
fn field(out: &mut Vec<u8>, value: Value<'_>, (of, array): (Type, bool), scratch: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(&[0xff; 4]);
    let start = out.len();
    match value {
        Value::Null | Value::Missing => return Some(()),
        Value::Array(elements) if array => {
            let mut lengths: Vec<_> = std::iter::successors(Some(elements), |outer| match { *outer }.next() {
                Some(Value::Array(inner)) => Some(inner),
                _ => None,
            })
            .map(Iterator::count)
            .collect();
            lengths.retain(|length| *length > 0);
            let bounds = lengths.iter().flat_map(|length| [*length as u32, 1]);
            out.extend([lengths.len() as u32, 0, spelled(of).1].into_iter().chain(bounds).flat_map(u32::to_be_bytes));
            leaves(out, elements, of, scratch)?;
        }
        _ if array => return None,
        _ => scalar(out, typed::convert(value, of, scratch)?, of)?,
    }
    let length = i32::try_from(out.len() - start).ok()?;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Some(())
}

fn leaves(out: &mut Vec<u8>, mut elements: Values<'_>, of: Type, scratch: &mut Vec<u8>) -> Option<()> {
    elements.try_for_each(|element| match element {
        Value::Array(inner) => leaves(out, inner, of, scratch),
        leaf => field(out, leaf, (of, false), scratch),
    })
}

#[inline]
fn scalar(out: &mut Vec<u8>, value: Typed<'_>, of: Type) -> Option<()> {
    let special = |sign: u16| [0, 0, sign, 0].into_iter().flat_map(u16::to_be_bytes);
    match (value, of) {
        (Typed::Boolean(truth), _) => out.push(truth.into()),
        (Typed::Integer(number), _) => out.extend(number.to_be_bytes()),
        (Typed::Real(number), _) => out.extend(number.to_be_bytes()),
        (Typed::Double(number), _) => out.extend(number.to_be_bytes()),
        (Typed::Decimal(digits), _) => numeric(out, digits),
        (Typed::NotANumber, _) => out.extend(special(0xC000)),
        (Typed::Infinite(positive), Type::Decimal(None)) => out.extend(special(if positive { 0xD000 } else { 0xF000 })),
        (Typed::Text(text), _) if !text.as_bytes().contains(&0) => {
            out.extend((of == Type::Json(true)).then_some(1));
            out.extend_from_slice(text.as_bytes());
        }
        (Typed::Uuid(uuid), _) => out.extend_from_slice(uuid.as_bytes()),
        (Typed::Binary(bytes), _) => out.extend_from_slice(bytes),
        (Typed::Time(nanos @ 0..=NANOS_A_DAY), _) if nanos % 1000 == 0 => out.extend((nanos / 1000).to_be_bytes()),
        (Typed::Moment(day), Type::Date) => {
            out.extend(i32::try_from(day.count(NANOS_A_DAY, EPOCH)?).ok()?.to_be_bytes())
        }
        (Typed::Moment(moment), _) => out.extend(moment.count(1000, EPOCH)?.to_be_bytes()),
        (Typed::Infinite(positive), Type::Date) => out.extend(if positive { i32::MAX } else { i32::MIN }.to_be_bytes()),
        (Typed::Infinite(positive), Type::Timestamp(_) | Type::Instant(_)) => {
            out.extend(if positive { i64::MAX } else { i64::MIN }.to_be_bytes());
        }
        _ => return None,
    }
    Some(())
}

/// Groups of four digits, counted outwards from the point.
fn numeric(out: &mut Vec<u8>, Digits { negative, whole, fraction }: Digits<'_>) {
    let (wholes, fractions) = (whole.as_bytes().rchunks(4).rev(), fraction.as_bytes().chunks(4));
    let weight = (wholes.len() as u16).wrapping_sub(1);
    for word in
        [(wholes.len() + fractions.len()) as u16, weight, if negative { 0x4000 } else { 0 }, fraction.len() as u16]
    {
        out.extend(word.to_be_bytes());
    }
    let group = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
    wholes.for_each(|digits| out.extend(group(digits).to_be_bytes()));
    fractions.for_each(|digits| out.extend((group(digits) * 10_u16.pow(4 - digits.len() as u32)).to_be_bytes()));
}
