//! Postgres as a destination. Rows arrive by binary COPY.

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

/// Rows are sent in pieces of this size, so that the server works on one piece while the next is encoded.
const PIECE_BYTES: usize = 128 << 10;

const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

const LONGEST_VARCHAR: u32 = 10 << 20;

#[derive(Template)]
#[template(path = "postgres/views_on.sql")]
struct ViewsOn {
    table: Sql,
    column: Sql,
}

#[derive(Template)]
#[template(path = "postgres/copy_nullable.sql")]
struct NullableColumns {
    table: Sql,
}

#[derive(Template)]
#[template(path = "postgres/copy_filled.sql")]
struct FilledColumns {
    table: Sql,
}

struct PostgresType {
    name: &'static str,
    oid: u32,
}

/// How binary COPY encodes the values of a column.
#[derive(Clone, Copy)]
struct FieldType {
    of: Type,
    array: bool,
}

fn postgres_type(of: Type) -> PostgresType {
    let (name, oid) = match of {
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
    };
    PostgresType { name, oid }
}

/// The type in which the copy holds the column's values.
fn held_as(target_column: &TargetColumn) -> Type {
    match target_column.of {
        Type::Unsigned => Type::Decimal(Some((20, 0))),
        Type::Decimal(Some((1001.., _))) => Type::Decimal(None),
        Type::Json(false) if target_column.key.is_some() => Type::Text,
        other => other,
    }
}

impl TargetSchema for Postgres {
    /// The staging table has no statistics, and a join that scanned the copy for each batch would make a drain
    /// quadratic. The search path is reset because the triggers and defaults of an adopted table expect the user's own.
    fn start_copying(&mut self) -> Result<Option<String>> {
        self.db.prelude += include_str!("../../../dialects/postgres/copy_session.sql");
        Ok(Some(self.db.value("SELECT coalesce(current_schema(), 'public')")?))
    }

    fn name_fits(&self, name: &str) -> bool {
        name.len() <= 63
    }

    fn folds_case(&self) -> bool {
        false
    }

    fn limit_lengths(&self, target_columns: &mut [TargetColumn]) {
        for target_column in target_columns {
            target_column
                .length
                .take_if(|length| self.raw_text || target_column.of != Type::Text || *length > LONGEST_VARCHAR);
        }
    }

    fn type_name(&self, target_column: &TargetColumn) -> Sql {
        let name = postgres_type(held_as(target_column)).name;
        let brackets = if target_column.array { "[]" } else { "" };
        match held_as(target_column) {
            Type::Decimal(Some((precision, scale))) => sql!("{name}({precision}, {scale}){brackets}"),
            Type::Text if let Some(length) = target_column.length => sql!("varchar({length}){brackets}"),
            _ => sql!("{name}{brackets}"),
        }
    }

    /// `CREATE SCHEMA IF NOT EXISTS` needs the right to create a schema even when the schema exists.
    fn create_schema(&mut self, name: &str) -> Result<()> {
        if self.db.query(&sql!("SELECT 1 FROM pg_namespace WHERE nspname = {}", literal(name)))?.is_empty() {
            self.db.execute(&sql!("CREATE SCHEMA {}", ident(name)))?;
        }
        Ok(())
    }

    fn create_table(&self, table: &TableName, target_columns: &[TargetColumn]) -> String {
        target::create_table(self, table, target_columns, PostgresQueryBuilder)
    }

    fn add_column(&self, table: &TableName, target_column: &TargetColumn) -> String {
        target::add_column(self, table, target_column, PostgresQueryBuilder)
    }

    fn retype_column(&mut self, table: &TableName, target_column: &TargetColumn) -> Result<()> {
        let column = ident(&target_column.name);
        let name = self.type_name(target_column);
        let value = match target_column.of {
            Type::Binary => sql!("convert_to({column}::text, 'UTF8')"),
            _ => sql!("{column}::{name}"),
        };
        let alter = sql!("ALTER TABLE {} ALTER COLUMN {column} TYPE {name} USING {value}", qualified(table));
        self.db.execute(&sql!("SET LOCAL timezone = 'UTC'; {alter}")).map(drop)
    }

    fn views_on(&mut self, table: &TableName, column: &str) -> Result<Vec<String>> {
        self.db.column(&ViewsOn { table: literal(&qualified(table)), column: literal(column) }.render()?)
    }

    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>> {
        self.db.column(&NullableColumns { table: literal(&qualified(table)) }.render()?)
    }

    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        Ok(ForeignKey::parse(self.query(include_str!("../../../dialects/postgres/copy_foreign_keys.sql"))?))
    }

    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()> {
        let [old, new] = [table, other].map(qualified);
        let name = ident(&table.name);
        self.db.execute(&sql!("DROP TABLE {old}; ALTER TABLE {new} RENAME TO {name}")).map(drop)
    }

    fn filled(&mut self, table: &TableName) -> Result<Filled> {
        let query = FilledColumns { table: literal(&qualified(table)) }.render()?;
        Ok(Filled::parse(self.db.query(&query)?))
    }
}

impl SqlTarget for Postgres {
    /// Only a deferrable foreign key can be checked late, so any other is made deferrable until the second statement.
    fn suspend(&self, key: &ForeignKey) -> [String; 2] {
        let alter = |to: &'static str| match key.deferrable {
            true => Sql::default(),
            false => sql!("ALTER TABLE {} ALTER CONSTRAINT {} {to}; ", qualified(&key.table), ident(&key.name)),
        };
        [
            sql!("{}SET CONSTRAINTS ALL DEFERRED", alter("DEFERRABLE")).to_string(),
            sql!("SET CONSTRAINTS ALL IMMEDIATE; {}", alter("NOT DEFERRABLE")).to_string(),
        ]
    }

    fn stage(&self) -> TableName {
        TableName { schema: Some("pg_temp".into()), name: STAGE.into() }
    }

    fn create_stage(&mut self, target_columns: &[TargetColumn]) -> Result<()> {
        let stage = qualified(&self.stage());
        let columns = target::definitions(self, target_columns);
        let create = sql!("DROP TABLE IF EXISTS {stage}; CREATE TEMPORARY TABLE {stage} ({columns}) ON COMMIT DROP");
        self.db.execute(&create).map(drop)
    }

    fn load(&mut self, table: &TableName, target_columns: &[TargetColumn], rows: &[Values<'_>]) -> Result<()> {
        let columns = Sql::list(target_columns.iter().map(|target_column| ident(&target_column.name)));
        let statement = sql!("COPY {} ({columns}) FROM STDIN (FORMAT binary)", qualified(table));
        let types: Vec<_> = target_columns
            .iter()
            .map(|target_column| FieldType { of: held_as(target_column), array: target_column.array })
            .collect();
        let transport = &self.db.transport;
        let failed = translate::<sqlx::Postgres>;
        transport.run(async {
            let mut copy = transport.in_time(self.db.connection.copy_in_raw(&statement).map_err(failed)).await?;
            let mut out = COPY_HEADER.to_vec();
            let mut scratch = Vec::new();
            for (row, values) in rows.iter().enumerate() {
                out.extend_from_slice(&(target_columns.len() as i16).to_be_bytes());
                let mut fields = values.zip(&types);
                if let Some(column) = fields.position(|(value, of)| field(&mut out, value, *of, &mut scratch).is_none())
                {
                    transport.in_time(copy.abort("a value does not fit").map_err(failed)).await?;
                    return Err(ValueOutOfRange { row, column }.into());
                } else if out.len() >= PIECE_BYTES {
                    transport.in_time(copy.send(&out[..]).map_err(failed)).await?;
                    out.clear();
                }
            }
            out.extend_from_slice(&[0xff, 0xff]);
            transport.in_time(copy.send(out).map_err(failed)).await?;
            transport.in_time(copy.finish().map_err(failed)).await.map(drop)
        })
    }

    fn insert(&self, table: &Sql, columns: &Sql, select: &Sql, _overriding: bool) -> String {
        sql!("INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE {select}").to_string()
    }

    fn delete_joined(&self, table: &Sql, other: &Sql, _key: &[Sql], on: &Sql) -> String {
        sql!("DELETE FROM {table} AS t USING {other} AS s WHERE {on}").to_string()
    }

    /// Plain equality does not do: json has none, 1.0 equals 1.00, and a cast to a length would cut text short.
    fn same(&self, target_column: &TargetColumn, left: &Sql, right: &Sql) -> Sql {
        let name = self.type_name(&TargetColumn { length: None, ..target_column.clone() });
        let by_text = matches!(target_column.of, Type::Json(_) | Type::Decimal(None));
        let cast = if by_text { "::text" } else { "" };
        sql!("{left}::{name}{cast} IS NOT DISTINCT FROM {right}{cast}")
    }

    fn truth(&self, truth: bool) -> Sql {
        sql!("{truth}")
    }
}

/// Appends the value's length, and then the value. Returns `None` if the value does not fit the type.
#[inline]
fn field<'a>(
    out: &mut Vec<u8>,
    value: Value<'a>,
    FieldType { of, array }: FieldType,
    scratch: &mut Vec<u8>,
) -> Option<()> {
    out.extend_from_slice(&[0xff; 4]);
    let start = out.len();
    match value {
        Value::Null | Value::Missing => return Some(()),
        Value::Array(elements) if array => {
            let first_subarray = |outer: &Values<'a>| match { *outer }.next() {
                Some(Value::Array(inner)) => Some(inner),
                _ => None,
            };
            let mut lengths: Vec<_> =
                std::iter::successors(Some(elements), first_subarray).map(Iterator::count).collect();
            lengths.retain(|length| *length > 0);
            let bounds = lengths.iter().flat_map(|length| [*length as u32, 1]);
            out.extend(
                [lengths.len() as u32, 0, postgres_type(of).oid].into_iter().chain(bounds).flat_map(u32::to_be_bytes),
            );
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
        leaf => field(out, leaf, FieldType { of, array: false }, scratch),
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

/// Appends a numeric: a header, and then groups of four digits, counted outwards from the decimal point.
fn numeric(out: &mut Vec<u8>, Digits { negative, whole, fraction }: Digits<'_>) {
    let wholes = whole.as_bytes().rchunks(4).rev();
    let fractions = fraction.as_bytes().chunks(4);
    let groups = (wholes.len() + fractions.len()) as u16;
    let weight = (wholes.len() as u16).wrapping_sub(1);
    let sign = if negative { 0x4000 } else { 0 };
    let scale = fraction.len() as u16;
    for word in [groups, weight, sign, scale] {
        out.extend(word.to_be_bytes());
    }
    let group = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
    wholes.for_each(|digits| out.extend(group(digits).to_be_bytes()));
    fractions.for_each(|digits| out.extend((group(digits) * 10_u16.pow(4 - digits.len() as u32)).to_be_bytes()));
}
