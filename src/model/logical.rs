//! The one type system that stands between a source's columns and a typed destination's.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Boolean,
    Integer,
    Unsigned,
    Real,
    Double,
    /// With its precision and scale, if it has them.
    Decimal(Option<(u16, u16)>),
    #[default]
    Text,
    /// `true` if the source has normalised the document, as jsonb does.
    Json(bool),
    Uuid,
    Binary,
    Date,
    /// This and the next two variants hold the number of digits in a second's fraction.
    Time(u8),
    Timestamp(u8),
    Instant(u8),
    /// SQLite: a column whose declared type promises nothing.
    Any,
}

impl Type {
    /// The narrowest type that holds the values of both.
    pub fn join(self, other: Self) -> Self {
        let as_decimal = |of| match of {
            Self::Integer => Some(Some((19, 0))),
            Self::Unsigned => Some(Some((20, 0))),
            Self::Decimal(size) => Some(size),
            _ => None,
        };
        match (self, other) {
            _ if self == other => self,
            (Self::Binary, _) | (_, Self::Binary) => Self::Binary,
            (Self::Real | Self::Double, Self::Real | Self::Double) => Self::Double,
            (Self::Json(_), Self::Json(_)) => Self::Json(false),
            (Self::Time(a), Self::Time(b)) => Self::Time(a.max(b)),
            (Self::Timestamp(a), Self::Timestamp(b)) => Self::Timestamp(a.max(b)),
            // A time without a zone is taken to be in UTC.
            (Self::Timestamp(a) | Self::Instant(a), Self::Timestamp(b) | Self::Instant(b)) => Self::Instant(a.max(b)),
            (Self::Date, wider @ (Self::Timestamp(_) | Self::Instant(_)))
            | (wider @ (Self::Timestamp(_) | Self::Instant(_)), Self::Date) => wider,
            _ => as_decimal(self).zip(as_decimal(other)).map_or(Self::Text, |(a, b)| {
                Self::Decimal(a.zip(b).map(|(a, b)| ((a.0 - a.1).max(b.0 - b.1) + a.1.max(b.1), a.1.max(b.1))))
            }),
        }
    }
}
