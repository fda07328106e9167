//! SQL Server as the keeper of a copy. Rows arrive in the stage by bulk insert.

use anyhow::Result;
use askama::Template;
use tiberius::numeric::Numeric;
use tiberius::time::{Date, DateTime2, DateTimeOffset, Time};
use tiberius::{ColumnData, TokenRow};

use super::types::{TICKS_A_DAY, YEAR_1};
use super::{SqlServer, ident, literal, qualified, with_texts};
use crate::dialect::role::target::{self, Filled, ForeignKey, STAGE, TargetColumn};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{Connection, SqlTarget, TargetSchema};
use crate::format::typed::{NANOS_A_DAY, Typed};
use crate::model::{TableName, Type, Values};

/// The limit on a clustered key, less room for its other columns.
const KEY_BYTES: usize = 800;

/// A column that may be longer is declared with `max`.
const COLUMN_BYTES: u32 = 8000;

const EXACT: &str = "Latin1_General_BIN2";

/// From the year 1 to the end of 9999.
const DAYS: i64 = 3_652_059;

#[derive(Template)]
#[template(path = "sqlserver/copy_table.sql")]
struct CreateTable {
    table: Sql,
    columns: Sql,
    key: Sql,
}

impl SqlServer {
    /// Babelfish misreads a decimal in a bulk insert unless it takes 16 bytes, so there decimals are kept as text.
    fn held_as(&self, slot: &TargetColumn) -> Type {
        let of = if slot.of == Type::Unsigned { Type::Decimal(Some((20, 0))) } else { slot.of };
        TargetColumn { array: slot.array, ..TargetColumn::new("", of) }.plain_type(if self.genuine {
            (38, 38)
        } else {
            (0, 0)
        })
    }

    fn is_binary(&mut self, table: &TableName, column: &str) -> Result<bool> {
        let (table, column) = (literal(qualified(table).as_str()), literal(column));
        let query = format!(
            "SELECT TYPE_NAME(system_type_id) FROM sys.columns WHERE object_id = OBJECT_ID({table}) AND name = {column}"
        );
        Ok(self.db.value(&query)? == "varbinary")
    }

    fn definition(&self, slot: &TargetColumn) -> Sql {
        sql!("{} {} {}NULL", ident(&slot.name), self.type_name(slot), if slot.key.is_some() { "NOT " } else { "" })
    }
}

impl TargetSchema for SqlServer {
    fn start_copying(&mut self) -> Result<Option<String>> {
        Ok(Some(self.default_schema.clone()))
    }

    fn name_fits(&self, name: &str) -> bool {
        name.encode_utf16().count() <= 128
    }

    fn text_length(&self, text: &str) -> usize {
        text.encode_utf16().count()
    }

    fn limit_lengths(&self, slots: &mut [TargetColumn]) {
        for slot in slots {
            slot.length.take_if(|length| *length > COLUMN_BYTES / if slot.of == Type::Text { 2 } else { 1 });
        }
    }

    /// A column of the primary key has all the room that it may, since it cannot be widened later.
    fn type_name(&self, slot: &TargetColumn) -> Sql {
        let length = |unit: usize| match (slot.key, slot.length) {
            (Some(shares), _) => (KEY_BYTES / unit / shares).to_string(),
            (None, length) => length.map_or("max".into(), |length| length.to_string()),
        };
        Sql::trusted(match self.held_as(slot) {
            Type::Decimal(Some((precision, scale))) => return sql!("decimal({precision}, {scale})"),
            Type::Binary => return sql!("varbinary({})", Sql::trusted(length(1))),
            Type::Text | Type::Json(_) | Type::Any | Type::Decimal(None) | Type::Unsigned => {
                return sql!(
                    "nvarchar({}) COLLATE {}",
                    Sql::trusted(length(2)),
                    Sql::trusted(slot.collation.as_deref().unwrap_or(EXACT))
                );
            }
            Type::Boolean => "bit",
            Type::Integer => "bigint",
            Type::Real => "real",
            Type::Double => "float",
            Type::Uuid => "uniqueidentifier",
            Type::Date => "date",
            Type::Time(digits) => return sql!("time({})", digits.max(6)),
            Type::Timestamp(digits) => return sql!("datetime2({})", digits.max(6)),
            Type::Instant(digits) => return sql!("datetimeoffset({})", digits.max(6)),
        })
    }

    fn create_schema(&mut self, name: &str) -> Result<()> {
        if self.db.value(&format!("SELECT SCHEMA_ID({})", literal(name)))?.is_empty() {
            self.db.execute(&format!("CREATE SCHEMA {}", ident(name)))?;
        }
        Ok(())
    }

    fn create_table(&self, table: &TableName, slots: &[TargetColumn]) -> String {
        let key = Sql::list(slots.iter().filter(|slot| slot.key.is_some()).map(|slot| ident(&slot.name)));
        let columns = Sql::list(slots.iter().map(|slot| self.definition(slot)));
        CreateTable { table: qualified(table), columns, key }.to_string()
    }

    fn add_column(&self, table: &TableName, slot: &TargetColumn) -> String {
        format!("ALTER TABLE {} ADD {}", qualified(table), self.definition(slot))
    }

    fn retype_column(&mut self, table: &TableName, slot: &TargetColumn) -> Result<()> {
        let (column, of) = (ident(&slot.name), self.type_name(slot));
        if slot.of == Type::Binary && !self.is_binary(table, &slot.name)? {
            // No column can be altered from text to bytes, so another takes its place.
            let table = qualified(table);
            let renaming = [&format!("{table}._rowtap_new"), &*slot.name];
            let steps = [
                format!("ALTER TABLE {table} ADD _rowtap_new {of} NULL"),
                format!("UPDATE {table} SET _rowtap_new = CAST(CAST({column} AS nvarchar(max)) AS {of})"),
                format!("ALTER TABLE {table} DROP COLUMN {column}"),
                with_texts(&renaming, "EXEC sp_rename @text0, @text1, 'COLUMN'"),
            ];
            return self.db.transaction(|db| steps.iter().try_for_each(|step| db.execute(step)));
        }
        // Babelfish cannot alter a collation.
        let of = of.as_str().split(" COLLATE").next().filter(|_| !self.genuine).unwrap_or(of.as_str());
        let null = if slot.key.is_some() { " NOT NULL" } else { "" };
        self.db.execute(&format!("ALTER TABLE {} ALTER COLUMN {column} {of}{null}", qualified(table)))
    }

    fn rename_column(&self, table: &TableName, old: &str, new: &str) -> String {
        with_texts(&[&format!("{}.{}", qualified(table), ident(old)), new], "EXEC sp_rename @text0, @text1, 'COLUMN'")
    }

    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>> {
        let query = format!(
            "SELECT name FROM sys.columns WHERE object_id = OBJECT_ID({}) AND is_nullable = 1",
            literal(qualified(table).as_str())
        );
        Ok(self.query(&query)?.into_iter().flatten().flatten().collect())
    }

    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        Ok(ForeignKey::parse(self.query(include_str!("../../../dialects/sqlserver/copy_foreign_keys.sql"))?))
    }

    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()> {
        let rename = with_texts(&[qualified(other).as_str(), &table.name], "EXEC sp_rename @text0, @text1, 'OBJECT'");
        self.db.transaction(|db| {
            db.execute(&format!("DROP TABLE {}", qualified(table))).and_then(|()| db.execute(&rename))
        })
    }

    fn filled(&mut self, table: &TableName) -> Result<Filled> {
        Ok(Filled::parse(self.db.query(&format!(
            "SELECT name, 1 - CAST(is_identity AS int) FROM sys.columns WHERE object_id = OBJECT_ID({}) \
             AND (is_identity = 1 OR is_computed = 1 OR TYPE_NAME(system_type_id) = N'timestamp')",
            literal(qualified(table).as_str())
        ))?))
    }
}

impl SqlTarget for SqlServer {
    fn pads_strings(&self) -> bool {
        true
    }

    fn loads_anywhere(&self) -> bool {
        false
    }

    fn suspend(&self, key: &ForeignKey) -> [String; 2] {
        ["NOCHECK", "WITH CHECK CHECK"]
            .map(|checks| format!("ALTER TABLE {} {checks} CONSTRAINT {}", qualified(&key.table), ident(&key.name)))
    }

    fn stage(&self) -> TableName {
        TableName::bare(format!("#{STAGE}"))
    }

    fn create_stage(&mut self, slots: &[TargetColumn]) -> Result<()> {
        self.db.execute(&format!("DROP TABLE IF EXISTS #{STAGE}"))?;
        self.db.execute(&format!("CREATE TABLE #{STAGE} ({})", target::definitions(self, slots)))
    }

    fn load(&mut self, table: &TableName, slots: &[TargetColumn], rows: &[Values<'_>]) -> Result<()> {
        let (types, mut scratch) = (slots.iter().map(|slot| self.held_as(slot)).collect::<Vec<_>>(), Vec::new());
        let mut rows = rows.iter().enumerate().map(|row| {
            let mut cells = TokenRow::with_capacity(slots.len());
            target::each_value(row, &types, &mut scratch, |index, _, typed| {
                let room = slots[index].key.map_or(usize::MAX, |shares| KEY_BYTES / shares.max(1));
                cell(typed?, types[index], room).map(|cell| cells.push(cell))
            })?;
            Ok(cells)
        });
        self.db.bulk_insert(&table.name, &mut rows)
    }

    fn insert(&self, table: &Sql, columns: &Sql, select: &Sql, overriding: bool) -> String {
        let insert = format!("INSERT INTO {table} ({columns}) {select}");
        if overriding {
            format!("SET IDENTITY_INSERT {table} ON; {insert}; SET IDENTITY_INSERT {table} OFF")
        } else {
            insert
        }
    }

    fn update_joined(&self, table: &Sql, other: &Sql, values: &[(Sql, Sql)], on: &Sql) -> String {
        format!("UPDATE t SET {} FROM {table} AS t JOIN {other} AS s ON {on}", target::assignments("", values))
    }

    fn same(&self, slot: &TargetColumn, left: &Sql, right: &Sql) -> Sql {
        let equal = match self.held_as(slot) {
            // Without `max`, the dot would be cut from a value of 4,000 characters.
            Type::Text => {
                sql!("{left} + CAST(N'.' AS nvarchar(max)) = {right} + CAST(N'.' AS nvarchar(max)) COLLATE {EXACT}")
            }
            Type::Binary => sql!("{left} = {right} AND DATALENGTH({left}) = DATALENGTH({right})"),
            _ => sql!("{left} = {right}"),
        };
        sql!("CASE WHEN {equal} OR {left} IS NULL AND {right} IS NULL THEN 1 ELSE 0 END = 1")
    }

    fn instant(&self, text: &str) -> Sql {
        sql!("CAST({} AS datetimeoffset(6))", literal(&text.replace('Z', "+00:00")))
    }

    fn as_text(&self, slot: &TargetColumn, value: &Sql) -> Sql {
        if self.held_as(slot) == Type::Binary {
            sql!("CONVERT(nvarchar(max), {value}, 1)")
        } else {
            sql!("CAST({value} AS nvarchar(max))")
        }
    }
}

/// `room` is the bytes that a key has for it.
fn cell(value: Typed<'_>, of: Type, room: usize) -> Option<ColumnData<'static>> {
    let digits =
        if let Type::Time(digits) | Type::Timestamp(digits) | Type::Instant(digits) = of { digits.max(6) } else { 7 };
    let time = |ticks: i64| {
        let unit = 10_i64.pow(7 - u32::from(digits));
        (ticks % unit == 0).then(|| Time::new((ticks / unit).cast_unsigned(), digits))
    };
    Some(match value {
        Typed::Null => match of {
            Type::Boolean => ColumnData::Bit(None),
            Type::Integer => ColumnData::I64(None),
            Type::Real => ColumnData::F32(None),
            Type::Double => ColumnData::F64(None),
            Type::Decimal(_) => ColumnData::Numeric(None),
            Type::Uuid => ColumnData::Guid(None),
            Type::Binary => ColumnData::Binary(None),
            Type::Date => ColumnData::Date(None),
            Type::Time(_) => ColumnData::Time(None),
            Type::Timestamp(_) => ColumnData::DateTime2(None),
            Type::Instant(_) => ColumnData::DateTimeOffset(None),
            _ => ColumnData::String(None),
        },
        Typed::Boolean(truth) => ColumnData::Bit(Some(truth)),
        Typed::Integer(number) => ColumnData::I64(Some(number)),
        Typed::Real(number) if number.is_normal() || number == 0.0 => ColumnData::F32(Some(number)),
        Typed::Double(number) if number.is_normal() || number == 0.0 => ColumnData::F64(Some(number)),
        Typed::Decimal(digits) if let Type::Decimal(Some((_, scale))) = of => {
            ColumnData::Numeric(Some(Numeric::new_with_scale(digits.scaled(scale)?, scale as u8)))
        }
        Typed::Text(text) if text.len() <= room / 2 || text.encode_utf16().count() <= room / 2 => {
            ColumnData::String(Some(text.to_owned().into()))
        }
        Typed::Binary(bytes) if bytes.len() <= room => ColumnData::Binary(Some(bytes.to_vec().into())),
        Typed::Uuid(uuid) => ColumnData::Guid(Some(uuid)),
        Typed::Time(nanos @ 0..NANOS_A_DAY) => ColumnData::Time(Some(time(nanos / 100)?)),
        Typed::Moment(moment) => {
            let ticks = moment.count(100, YEAR_1).filter(|ticks| (0..DAYS * TICKS_A_DAY).contains(ticks))?;
            let date = Date::new((ticks / TICKS_A_DAY) as u32);
            let at = DateTime2::new(date, time(ticks % TICKS_A_DAY)?);
            match of {
                Type::Date => ColumnData::Date(Some(date)),
                Type::Instant(_) => ColumnData::DateTimeOffset(Some(DateTimeOffset::new(at, moment.offset))),
                _ => ColumnData::DateTime2(Some(at)),
            }
        }
        _ => return None,
    })
}
