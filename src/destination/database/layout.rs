//! The columns of a copy, and of rowtap's working tables for that copy.

use super::names::same_name;
use super::options::Mode;
use super::record::CopyRecord;
use crate::dialect::{Retired, Target, TargetColumn, TargetSchema};
use crate::format::flat;
use crate::model::{Stream, Type};

/// For a table without a key: `ROW` is a hash of the row, and `NUMBER` numbers the rows that are equal.
pub(crate) const ROW: &str = "_row";
pub(crate) const NUMBER: &str = "_copy";
/// On an engine that ignores trailing spaces when it compares strings: a digest of the lengths of the key's strings,
/// which tells apart keys that differ only in such spaces.
pub(crate) const LENGTHS: &str = "_key_lengths";
pub(crate) const DELETED_AT: &str = "_deleted_at";
pub(crate) const VERSION: &str = "_version";
pub(crate) const VALID_FROM: &str = "_valid_from";
pub(crate) const VALID_TO: &str = "_valid_to";
pub(crate) const IS_CURRENT: &str = "_is_current";

/// In the stage: 1 for a row that is deleted.
pub(crate) const GONE: &str = "_rowtap_gone";
/// In the stage of a history: 1 for the first new state of a key, which ends the copy's current version.
pub(crate) const LEADS: &str = "_rowtap_leads";
/// In the stage of a history: the highest version of the key that the copy has.
pub(crate) const BASE: &str = "_rowtap_base";
/// In the stage of a history: the earliest time at which a new version of the key may begin.
pub(crate) const FLOOR: &str = "_rowtap_floor";

/// The columns that rowtap adds to a row so that the primary key identifies it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyExtension {
    None,
    /// [`ROW`] and [`NUMBER`], for a table without a key.
    Hash,
    /// [`LENGTHS`].
    Lengths,
}

/// The columns in which a copy holds the rows of one stream.
pub(crate) struct Layout<'a> {
    pub stream: &'a Stream,
    /// The stream's columns, and then those of the key extension.
    pub row: Vec<TargetColumn>,
    pub key_extension: KeyExtension,
    /// The columns that the source no longer sends, which become null in a row that changes.
    pub cleared: Vec<String>,
}

impl<'a> Layout<'a> {
    /// `copy` must already have been evolved to match `stream`.
    pub fn new(db: &dyn Target, copy: &CopyRecord, stream: &'a Stream) -> Self {
        let find = |name: &str| copy.target_columns.iter().find(|column| same_name(db, &column.name, name)).cloned();
        let data = stream.columns.iter().filter_map(|column| find(&column.name)).collect();
        let KeyedColumns { columns: row, key_extension } = keyed(db, copy, data, &stream.key_names());
        let is_cleared = |column: &&TargetColumn| {
            matches!(column.retired, Some(Retired::Dropped | Retired::Excluded)) && !copy.key.contains(&column.name)
        };
        let cleared = copy.target_columns.iter().filter(is_cleared).map(|column| column.name.clone()).collect();
        Self { stream, row, key_extension, cleared }
    }

    /// The columns of the key, without [`NUMBER`]: equal rows of a table without a key share one identity.
    pub fn identity(&self) -> impl Iterator<Item = &TargetColumn> {
        self.key().filter(|column| self.key_extension != KeyExtension::Hash || column.name != NUMBER)
    }

    pub fn key(&self) -> impl Iterator<Item = &TargetColumn> {
        self.row.iter().filter(|column| column.key.is_some())
    }
}

/// Whether the server computes the column, in a table that was adopted.
pub(crate) fn is_generated(db: &dyn TargetSchema, copy: &CopyRecord, column: &TargetColumn) -> bool {
    copy.adopted.iter().flat_map(|filled| &filled.generated).any(|name| same_name(db, name, &column.name))
}

/// The columns of a row, with those of the primary key marked.
pub(crate) struct KeyedColumns {
    pub columns: Vec<TargetColumn>,
    pub key_extension: KeyExtension,
}

/// Marks the columns that are in `key`, and appends those of the key extension.
pub(crate) fn keyed(
    db: &dyn Target,
    copy: &CopyRecord,
    mut columns: Vec<TargetColumn>,
    key: &[String],
) -> KeyedColumns {
    if copy.mode == Mode::Append {
        return KeyedColumns { columns, key_extension: KeyExtension::None };
    }
    let in_key = |column: &TargetColumn| key.iter().any(|name| same_name(db, name, &column.name));
    let strings = columns.iter().filter(|column| in_key(column) && column.is_string()).count();
    columns.iter_mut().filter(|column| in_key(column)).for_each(|column| column.key = Some(strings.max(1)));
    let key_extension = if key.is_empty() {
        columns.extend([key_column(ROW, Type::Uuid), key_column(NUMBER, Type::Integer)]);
        KeyExtension::Hash
    } else if strings > 0 && db.pads_strings() && copy.adopted.is_none() {
        columns.push(key_column(LENGTHS, Type::Integer));
        KeyExtension::Lengths
    } else {
        KeyExtension::None
    };
    KeyedColumns { columns, key_extension }
}

fn key_column(name: &str, of: Type) -> TargetColumn {
    TargetColumn { key: Some(1), ..TargetColumn::new(name, of) }
}

/// The columns that `mode` adds to a copy.
pub(crate) fn of_mode(mode: Mode, stream: &Stream) -> Vec<TargetColumn> {
    let instant = |name| TargetColumn::new(name, Type::Instant(6));
    match mode {
        Mode::Mirror => Vec::new(),
        Mode::SoftDelete => vec![instant(DELETED_AT)],
        Mode::History => {
            vec![
                key_column(VERSION, Type::Integer),
                instant(VALID_FROM),
                instant(VALID_TO),
                TargetColumn::new(IS_CURRENT, Type::Boolean),
            ]
        }
        Mode::Append => {
            let column = |(name, of): &(&str, Type)| {
                if *of == Type::Integer { key_column(name, *of) } else { TargetColumn::new(name, *of) }
            };
            flat::extra_columns(stream).iter().map(column).collect()
        }
    }
}

/// The columns that the stage has after those of the row.
pub(crate) fn of_stage(mode: Mode) -> Vec<TargetColumn> {
    let number = |name| TargetColumn::new(name, Type::Integer);
    let instant = |name| TargetColumn::new(name, Type::Instant(6));
    match mode {
        Mode::Mirror | Mode::Append => vec![number(GONE)],
        Mode::SoftDelete => vec![number(GONE), instant(DELETED_AT)],
        Mode::History => {
            vec![
                number(GONE),
                instant(VALID_FROM),
                instant(VALID_TO),
                number(VERSION),
                number(LEADS),
                number(BASE),
                instant(FLOOR),
            ]
        }
    }
}
