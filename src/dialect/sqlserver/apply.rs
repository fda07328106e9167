//! SQL Server as a destination. Rows arrive in the staging table by bulk insert.

use anyhow::Result;
use askama::Template;
use tiberius::numeric::Numeric;
use tiberius::time::{Date, DateTime2, DateTimeOffset, Time};
use tiberius::{ColumnData, TokenRow};

use super::types::{TICKS_A_DAY, YEAR_1};
use super::{SqlServer, ident, literal, qualified, with_texts};
use crate::dialect::role::target::{self, Filled, ForeignKey, STAGE, TargetColumn};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{SqlTarget, TargetSchema};
use crate::format::typed::{NANOS_A_DAY, Typed};
use crate::model::{TableName, Type, Values};

/// The bytes that a clustered key's text and binary columns share: the key's limit, less room for its other columns.
const KEY_BYTES: usize = 800;

/// A column that may be longer is declared with `max`.
const COLUMN_BYTES: u32 = 8000;

/// A collation under which only identical text is equal, apart from trailing spaces.
const EXACT: &str = "Latin1_General_BIN2";

/// The number of days from the year 1 to the end of 9999.
const DAYS: i64 = 3_652_059;

#[derive(Template)]
#[template(path = "sqlserver/copy_table.sql")]
struct CreateTable {
    table: Sql,
    columns: Sql,
    key: Sql,
}

#[derive(Template)]
#[template(path = "sqlserver/copy_column_type.sql")]
struct ColumnType {
    table: Sql,
    column: Sql,
}

#[derive(Template)]
#[template(path = "sqlserver/copy_nullable.sql")]
struct NullableColumns {
    table: Sql,
}

#[derive(Template)]
#[template(path = "sqlserver/copy_filled.sql")]
struct FilledColumns {
    table: Sql,
}

impl SqlServer {
    /// The type in which the copy holds the column's values. Babelfish misreads a decimal in a bulk insert unless it
    /// takes 16 bytes, so on Babelfish decimals are held as text.
    fn held_as(&self, target_column: &TargetColumn) -> Type {
        let of = if target_column.of == Type::Unsigned { Type::Decimal(Some((20, 0))) } else { target_column.of };
        let largest_decimal = if self.product.is_sql_server() { (38, 38) } else { (0, 0) };
        TargetColumn { array: target_column.array, ..TargetColumn::new("", of) }.plain_type(largest_decimal)
    }

    fn is_binary(&mut self, table: &TableName, column: &str) -> Result<bool> {
        let query = ColumnType { table: literal(&qualified(table)), column: literal(column) }.render()?;
        Ok(self.db.value(&query)? == "varbinary")
    }

    fn definition(&self, target_column: &TargetColumn) -> Sql {
        sql!(
            "{} {} {}NULL",
            ident(&target_column.name),
            self.type_name(target_column),
            if target_column.key.is_some() { "NOT " } else { "" }
        )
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

    fn limit_lengths(&self, target_columns: &mut [TargetColumn]) {
        for target_column in target_columns {
            let unit_bytes = if target_column.of == Type::Text { 2 } else { 1 };
            target_column.length.take_if(|length| *length > COLUMN_BYTES / unit_bytes);
        }
    }

    /// A column of the primary key gets its whole share of the key's bytes, since it cannot be widened later.
    fn type_name(&self, target_column: &TargetColumn) -> Sql {
        let length = |unit_bytes: usize| match (target_column.key, target_column.length) {
            (Some(shares), _) => sql!("{}", KEY_BYTES / unit_bytes / shares),
            (None, Some(length)) => sql!("{length}"),
            (None, None) => sql!("max"),
        };
        match self.held_as(target_column) {
            Type::Decimal(Some((precision, scale))) => sql!("decimal({precision}, {scale})"),
            Type::Binary => sql!("varbinary({})", length(1)),
            Type::Text | Type::Json(_) | Type::Any | Type::Decimal(None) | Type::Unsigned => {
                let collation = Sql::trusted(target_column.collation.as_deref().unwrap_or(EXACT));
                sql!("nvarchar({}) COLLATE {collation}", length(2))
            }
            Type::Boolean => sql!("bit"),
            Type::Integer => sql!("bigint"),
            Type::Real => sql!("real"),
            Type::Double => sql!("float"),
            Type::Uuid => sql!("uniqueidentifier"),
            Type::Date => sql!("date"),
            Type::Time(digits) => sql!("time({})", digits.max(6)),
            Type::Timestamp(digits) => sql!("datetime2({})", digits.max(6)),
            Type::Instant(digits) => sql!("datetimeoffset({})", digits.max(6)),
        }
    }

    fn create_schema(&mut self, name: &str) -> Result<()> {
        if self.db.value(&sql!("SELECT SCHEMA_ID({})", literal(name)))?.is_empty() {
            self.db.execute(&sql!("CREATE SCHEMA {}", ident(name)))?;
        }
        Ok(())
    }

    fn create_table(&self, table: &TableName, target_columns: &[TargetColumn]) -> String {
        let key = Sql::list(
            target_columns
                .iter()
                .filter(|target_column| target_column.key.is_some())
                .map(|target_column| ident(&target_column.name)),
        );
        let columns = Sql::list(target_columns.iter().map(|target_column| self.definition(target_column)));
        CreateTable { table: qualified(table), columns, key }.to_string()
    }

    fn add_column(&self, table: &TableName, target_column: &TargetColumn) -> String {
        sql!("ALTER TABLE {} ADD {}", qualified(table), self.definition(target_column)).to_string()
    }

    fn retype_column(&mut self, table: &TableName, target_column: &TargetColumn) -> Result<()> {
        let column = ident(&target_column.name);
        let of = self.type_name(target_column);
        if target_column.of == Type::Binary && !self.is_binary(table, &target_column.name)? {
            // SQL Server cannot alter a column from text to bytes, so a new column replaces it.
            let table = qualified(table);
            let replacement = sql!("{table}._rowtap_new");
            let steps = [
                sql!("ALTER TABLE {table} ADD _rowtap_new {of} NULL"),
                sql!("UPDATE {table} SET _rowtap_new = CAST(CAST({column} AS nvarchar(max)) AS {of})"),
                sql!("ALTER TABLE {table} DROP COLUMN {column}"),
                rename(&replacement, &target_column.name, "COLUMN"),
            ];
            return self.db.transaction(|db| steps.iter().try_for_each(|step| db.execute(step)));
        }
        // Babelfish cannot alter a collation.
        let of = match of.split_once(" COLLATE") {
            Some((bare, _)) if !self.product.is_sql_server() => Sql::trusted(bare),
            _ => of,
        };
        let null = if target_column.key.is_some() { " NOT NULL" } else { "" };
        self.db.execute(&sql!("ALTER TABLE {} ALTER COLUMN {column} {of}{null}", qualified(table)))
    }

    fn rename_column(&self, table: &TableName, old: &str, new: &str) -> String {
        rename(&sql!("{}.{}", qualified(table), ident(old)), new, "COLUMN").to_string()
    }

    fn nullable(&mut self, table: &TableName) -> Result<Vec<String>> {
        self.db.column(&NullableColumns { table: literal(&qualified(table)) }.render()?)
    }

    fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        Ok(ForeignKey::parse(self.db.query(include_str!("../../../dialects/sqlserver/copy_foreign_keys.sql"))?))
    }

    fn replace_table(&mut self, table: &TableName, other: &TableName) -> Result<()> {
        self.db.transaction(|db| {
            db.execute(&sql!("DROP TABLE {}", qualified(table)))?;
            db.execute(&rename(&qualified(other), &table.name, "OBJECT"))
        })
    }

    fn filled(&mut self, table: &TableName) -> Result<Filled> {
        let query = FilledColumns { table: literal(&qualified(table)) }.render()?;
        Ok(Filled::parse(self.db.query(&query)?))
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
        ["NOCHECK", "WITH CHECK CHECK"].map(|checks| {
            sql!("ALTER TABLE {} {checks} CONSTRAINT {}", qualified(&key.table), ident(&key.name)).to_string()
        })
    }

    fn stage(&self) -> TableName {
        TableName::bare(format!("#{STAGE}"))
    }

    fn create_stage(&mut self, target_columns: &[TargetColumn]) -> Result<()> {
        self.db.execute(&sql!("DROP TABLE IF EXISTS #{STAGE}"))?;
        self.db.execute(&sql!("CREATE TABLE #{STAGE} ({})", target::definitions(self, target_columns)))
    }

    fn load(&mut self, table: &TableName, target_columns: &[TargetColumn], rows: &[Values<'_>]) -> Result<()> {
        let types: Vec<_> = target_columns.iter().map(|target_column| self.held_as(target_column)).collect();
        let mut scratch = Vec::new();
        let mut rows = rows.iter().enumerate().map(|row| {
            let mut cells = TokenRow::with_capacity(target_columns.len());
            target::each_value(row, &types, &mut scratch, |index, _, typed| {
                let room = target_columns[index].key.map_or(usize::MAX, |shares| KEY_BYTES / shares.max(1));
                cell(typed?, types[index], room).map(|cell| cells.push(cell))
            })?;
            Ok(cells)
        });
        self.db.bulk_insert(&table.name, &mut rows)
    }

    fn insert(&self, table: &Sql, columns: &Sql, select: &Sql, overriding: bool) -> String {
        let insert = sql!("INSERT INTO {table} ({columns}) {select}");
        if overriding {
            sql!("SET IDENTITY_INSERT {table} ON; {insert}; SET IDENTITY_INSERT {table} OFF").to_string()
        } else {
            insert.to_string()
        }
    }

    fn update_joined(&self, table: &Sql, other: &Sql, values: &[(Sql, Sql)], on: &Sql) -> String {
        sql!("UPDATE t SET {} FROM {table} AS t JOIN {other} AS s ON {on}", target::assignments("", values)).to_string()
    }

    fn same(&self, target_column: &TargetColumn, left: &Sql, right: &Sql) -> Sql {
        let equal = match self.held_as(target_column) {
            // The appended dot makes trailing spaces count. Without `max`, it would be cut from a value of 4,000
            // characters.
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

    fn as_text(&self, target_column: &TargetColumn, value: &Sql) -> Sql {
        if self.held_as(target_column) == Type::Binary {
            sql!("CONVERT(nvarchar(max), {value}, 1)")
        } else {
            sql!("CAST({value} AS nvarchar(max))")
        }
    }
}

/// `kind` is `COLUMN` or `OBJECT`.
fn rename(old: &Sql, new: &str, kind: &'static str) -> Sql {
    with_texts(&[old, new], &sql!("EXEC sp_rename @text0, @text1, '{kind}'"))
}

/// `None` if `value` does not fit the type `of`, or takes more than the `room` in bytes that its key column has.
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
