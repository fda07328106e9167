//! Reads the rows of a result into structs with named fields.

use anyhow::{Context, Result, ensure};

/// Rows of a result, as text.
pub type TextRows = Vec<Vec<Option<String>>>;

/// A value that can be read from a field of a result.
pub(crate) trait FromField: Sized {
    fn from_field(field: Option<String>) -> Result<Self>;
}

/// Null is the empty string.
impl FromField for String {
    fn from_field(field: Option<String>) -> Result<Self> {
        Ok(field.unwrap_or_default())
    }
}

/// Null is false.
impl FromField for bool {
    fn from_field(field: Option<String>) -> Result<Self> {
        Ok(matches!(field.as_deref(), Some("1" | "t")))
    }
}

impl<T: FromField> FromField for Option<T> {
    fn from_field(field: Option<String>) -> Result<Self> {
        field.map(|text| T::from_field(Some(text))).transpose()
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl FromField for $type {
            fn from_field(field: Option<String>) -> Result<Self> {
                Ok(field.context("it is null")?.parse()?)
            }
        }
    )*};
}
numbers!(i16, i32, i64, u32, u64, usize);

/// A struct whose fields are the columns of a result, in order. [`row!`] declares one.
pub(crate) trait FromRow: Sized {
    const WIDTH: usize;

    fn from_fields(fields: impl Iterator<Item = Option<String>>) -> Result<Self>;

    fn all(rows: TextRows) -> Result<Vec<Self>> {
        let parse = |row: Vec<Option<String>>| {
            ensure!(row.len() == Self::WIDTH, "the server sent {} columns, not {}", row.len(), Self::WIDTH);
            Self::from_fields(row.into_iter())
        };
        rows.into_iter().map(parse).collect()
    }

    /// The last row, which is the only one of most results.
    fn one(rows: TextRows) -> Result<Self> {
        Self::all(rows)?.pop().context("the server sent no row")
    }
}

/// Declares a struct, and implements [`FromRow`] for it.
macro_rules! row {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $type:ty),* $(,)?
    }) => {
        $(#[$meta])*
        $visibility struct $name {
            $($(#[$field_meta])* $field_visibility $field: $type),*
        }

        impl $crate::dialect::row::FromRow for $name {
            const WIDTH: usize = [$(stringify!($field)),*].len();

            fn from_fields(mut fields: impl Iterator<Item = Option<String>>) -> anyhow::Result<Self> {
                Ok(Self {$(
                    $field: anyhow::Context::context(
                        $crate::dialect::row::FromField::from_field(fields.next().flatten()),
                        concat!("cannot read the field ", stringify!($field), " that the server sent"),
                    )?
                ),*})
            }
        }
    };
}
pub(crate) use row;

#[cfg(test)]
mod tests {
    use super::*;

    row! {
        #[derive(Debug, PartialEq)]
        struct Sample {
            name: String,
            bytes: Option<u64>,
            unique: bool,
        }
    }

    #[test]
    fn fields_are_read_in_order_and_a_wrong_one_is_named() {
        let read =
            |fields: &[Option<&str>]| Sample::one(vec![fields.iter().map(|field| field.map(String::from)).collect()]);
        assert_eq!(
            read(&[None, Some("7"), Some("t")]).unwrap(),
            Sample { name: String::new(), bytes: Some(7), unique: true }
        );
        assert!(read(&[None, Some("x"), None]).unwrap_err().to_string().contains("bytes"));
        assert!(read(&[None, None]).is_err());
    }
}
