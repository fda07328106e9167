//! The model's columns: their types, their values, and the types that consumers must give them.

use crate::server::Engine;

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub of: Type,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Integer,
    Decimal(usize, usize),
    /// With the digits of a second's fraction.
    Timestamp(usize),
    Text(usize),
}

impl Type {
    pub fn declared(self, engine: Engine) -> String {
        match (self, engine) {
            (Self::Integer, _) => "int".into(),
            (Self::Decimal(precision, scale), _) => format!("decimal({precision}, {scale})"),
            (Self::Timestamp(digits), Engine::Postgres) => format!("timestamp({digits})"),
            (Self::Timestamp(digits), Engine::SqlServer) => format!("datetime2({digits})"),
            (Self::Timestamp(digits), _) => format!("datetime({digits})"),
            (Self::Text(length), _) => format!("varchar({length})"),
        }
    }

    pub fn wider(self) -> Self {
        match self {
            // A copy's integers have 19 digits.
            Self::Integer => Self::Decimal(21, 1),
            Self::Decimal(precision, scale) => Self::Decimal(precision + 2, scale + usize::from(precision > 5)),
            Self::Timestamp(_) => Self::Timestamp(6),
            Self::Text(length) => Self::Text(length + 3),
        }
    }

    /// A constant that takes all the room which the type has.
    pub fn value(self, digit: u8) -> String {
        let digits = |count| digit.to_string().repeat(count);
        match self {
            Self::Integer => digits(1),
            Self::Decimal(precision, scale) => format!("{}.{}", digits(precision - scale), digits(scale)),
            Self::Timestamp(count) => format!("'2027-01-02 09:30:01.{}'", digits(count)),
            Self::Text(length) => format!("'x{}'", digits(length - 1)),
        }
    }

    /// In a copy on the source's own engine, as `Database::column_types` writes it.
    pub fn in_copy(self, engine: Engine) -> String {
        match (self, engine) {
            (Self::Integer, Engine::Sqlite) => "integer".into(),
            (Self::Text(_), Engine::Sqlite) => "text".into(),
            (_, Engine::Sqlite) => String::new(),
            (Self::Integer, _) => "bigint".into(),
            (Self::Decimal(precision, scale), Engine::Postgres) => format!("numeric({precision},{scale})"),
            (Self::Timestamp(_), Engine::Postgres) => "timestampwithouttimezone".into(),
            (Self::Text(length), Engine::Postgres) => format!("charactervarying({length})"),
            (Self::Decimal(..), Engine::SqlServer) => "decimal".into(),
            (Self::Timestamp(_), Engine::SqlServer) => "datetime2".into(),
            (Self::Text(length), Engine::SqlServer) => format!("nvarchar({length})"),
            (Self::Decimal(precision, scale), _) => format!("decimal({precision},{scale})"),
            (Self::Timestamp(_), _) => "datetime(6)".into(),
            (Self::Text(length), _) => format!("varchar({length})"),
        }
    }

    /// As DuckDB names it.
    pub fn in_parquet(self, engine: Engine) -> String {
        match (self, engine) {
            (Self::Integer, _) => "BIGINT".into(),
            (Self::Text(_), _) | (_, Engine::Sqlite) => "VARCHAR".into(),
            (Self::Decimal(precision, scale), _) => format!("DECIMAL({precision},{scale})"),
            (Self::Timestamp(_), _) => "TIMESTAMP".into(),
        }
    }
}

/// One text for each of the model's values, whoever wrote it and with however many zeros.
pub fn canonical(value: &str) -> String {
    let trimmed = if value.contains('.') { value.trim_end_matches('0').trim_end_matches('.') } else { value };
    trimmed.replace(' ', "T")
}
