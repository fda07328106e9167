//! Tables, columns and keys, as the catalog describes them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{TableName, Type};

/// How a column's values are read and written out. Its [`Type`] adds precision and scale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Boolean,
    Integer,
    Unsigned,
    Real,
    Double,
    Decimal,
    #[default]
    Text,
    Json,
    Uuid,
    Binary,
    Date,
    Time,
    Timestamp,
    Instant,
    /// SQLite: each value has a type of its own.
    Any,
}

/// How a change table holds a column. Only the dialect reads these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Storage {
    #[serde(rename = "type")]
    pub type_name: String,
    /// The expression that turns a value into that type, with `%s` for the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversion: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// The engine's own number for the declared type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub type_id: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// A number that survives a rename, on engines that have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<i16>,
    /// The type as the engine writes it.
    pub declared: String,
    pub kind: Kind,
    /// The dialect sets this and `length` from the other fields. Neither is stored, so a schema that any release stored
    /// gets the same types as a table that is described today.
    #[serde(skip)]
    pub logical: Type,
    /// The declared limit on text in characters, or on binary values in bytes. SQLite does not enforce it.
    #[serde(skip)]
    pub length: Option<u32>,
    /// Values are arrays of `kind`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub array: bool,
    /// Some changes lack this column's value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    pub storage: Storage,
}

impl Type {
    /// The type of the column's values, or of their elements if they are arrays.
    pub fn of(column: &Column) -> Self {
        column.logical
    }
}

impl Column {
    /// Whether the column's values need not be of its declared type, as in SQLite.
    pub fn is_loose(&self) -> bool {
        self.storage.type_name.is_empty()
    }

    /// Whether this column's type has room for every value of `other`.
    pub(crate) fn holds(&self, other: &Column) -> bool {
        let long_enough = self.length.is_none_or(|length| other.length.is_some_and(|needed| needed <= length));
        self.logical.join(other.logical) == self.logical && long_enough
    }
}

/// A unique index over whole columns and all rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UniqueKey {
    pub columns: Vec<String>,
    pub primary: bool,
    pub not_null: bool,
    /// Holds after every row that is written, not only at the end of a statement or a transaction.
    pub immediate: bool,
    /// The table can be read in chunks, in the order of this index.
    #[serde(rename = "walkable")]
    pub chunkable: bool,
}

/// A trigger that capturing a table needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TriggerSpec {
    /// The last part of the trigger's name.
    pub role: String,
    /// The table that the trigger is on, which need not be the captured table.
    pub on: TableName,
    /// The state that the catalog must report for the trigger, such as `always enabled`.
    pub state: String,
}

/// Values from the catalog that would differ if rows had changed without firing the triggers.
///
/// An entry whose value has changed is a reason to audit the table. An entry that appears or disappears is not.
pub type CatalogFingerprint = BTreeMap<String, String>;

/// A table as the catalog has it now.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The primary key first.
    pub keys: Vec<UniqueKey>,
    pub trigger_specs: Vec<TriggerSpec>,
    /// Whatever else the dialect builds triggers from.
    pub metadata: serde_json::Value,
    pub fingerprint: CatalogFingerprint,
    /// When the table was created or last altered, in microseconds since 1970, if the catalog says.
    pub altered: Option<i64>,
    /// The fingerprint cannot show a TRUNCATE, so each drain must count the rows.
    pub needs_count: bool,
    /// Why the table cannot be captured, and the remedy.
    pub refusal: Option<String>,
    /// What a DBA should know before capturing it.
    pub risks: Vec<String>,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The unique index that has exactly these columns, in any order.
    pub fn index_on(&self, columns: &[String]) -> Option<&UniqueKey> {
        self.keys
            .iter()
            .find(|key| key.columns.len() == columns.len() && key.columns.iter().all(|c| columns.contains(c)))
    }
}
