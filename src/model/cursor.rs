//! How far a scan of a table has got.

use serde::{Deserialize, Serialize};

use super::Value;

/// One value of a cursor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scalar {
    Integer(i64),
    Unsigned(u64),
    /// By its bits, which JSON keeps exactly.
    Double(u64),
    Text(Vec<u8>),
    Binary(Vec<u8>),
}

impl Scalar {
    /// `None` for the values that no cursor holds.
    pub fn of(value: Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Boolean(truth) => Self::Integer(truth.into()),
            Value::Integer(number) => Self::Integer(number),
            Value::Unsigned(number) => Self::Unsigned(number),
            Value::Double(number) => Self::Double(number.to_bits()),
            Value::Text(text) => Self::Text(text.to_vec()),
            Value::Binary(bytes) => Self::Binary(bytes.to_vec()),
            Value::Null | Value::Missing | Value::Real(_) | Value::Array(_) => return None,
        })
    }
}

/// The chunk key of the last row that a scan has read.
pub type Cursor = Vec<Scalar>;
