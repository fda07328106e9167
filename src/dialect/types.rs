//! What the dialects share in giving a column its logical type.

use crate::model::{Kind, Type};

/// The numbers in a type such as `decimal(9, 2)`. Empty unless all are numbers.
pub(super) fn sizes(declared: &str) -> Vec<i32> {
    let sizes = declared.split(['(', ')']).nth(1).into_iter().flat_map(|sizes| sizes.split(','));
    sizes.map(|size| size.trim().parse().ok()).collect::<Option<_>>().unwrap_or_default()
}

/// The length in a type such as `varchar(9)`.
pub(super) fn length(sizes: &[i32]) -> Option<u32> {
    sizes.first().and_then(|length| u32::try_from(*length).ok()).filter(|length| *length > 0)
}

/// The type of a column of that `kind` and those `sizes`. A time without a size has `default_digits` of a second.
pub(super) fn sized(kind: Kind, sizes: &[i32], default_digits: u8) -> Type {
    let digits = sizes.first().map_or(default_digits, |digits| *digits as u8);
    match kind {
        Kind::Boolean => Type::Boolean,
        Kind::Integer => Type::Integer,
        Kind::Unsigned => Type::Unsigned,
        Kind::Real => Type::Real,
        Kind::Double => Type::Double,
        Kind::Decimal => Type::Decimal(match *sizes {
            // Postgres allows a scale that is negative, or above the precision.
            [precision, scale] => Some(((precision - scale.min(0)).max(scale) as u16, scale.max(0) as u16)),
            _ => None,
        }),
        Kind::Text => Type::Text,
        Kind::Json => Type::Json(false),
        Kind::Uuid => Type::Uuid,
        Kind::Binary => Type::Binary,
        Kind::Date => Type::Date,
        Kind::Time => Type::Time(digits),
        Kind::Timestamp => Type::Timestamp(digits),
        Kind::Instant => Type::Instant(digits),
        Kind::Any => Type::Any,
    }
}

/// Holds the money types of Postgres, whose scale is the locale's and at most three, and of SQL Server.
pub(super) const MONEY: Type = Type::Decimal(Some((21, 4)));
