//! The columns of a copy, and of the tables beside it.

use super::Mode;
use super::registry::Copy;
use crate::dialect::{Retired, Target, TargetColumn};
use crate::format::flat;
use crate::model::{Stream, Type};

/// Without a key: a hash of the row, and its number among the rows that are equal to it.
pub(super) const ROW: &str = "_row";
pub(super) const NUMBER: &str = "_copy";
/// Where strings compare as if padded: what tells apart the keys that differ only in that.
pub(super) const LENGTHS: &str = "_key_lengths";
pub(super) const DELETED_AT: &str = "_deleted_at";
pub(super) const VERSION: &str = "_version";
pub(super) const VALID_FROM: &str = "_valid_from";
pub(super) const VALID_TO: &str = "_valid_to";
pub(super) const IS_CURRENT: &str = "_is_current";

/// These are in the stage alone. `GONE` is 1 for a row that is deleted.
pub(super) const GONE: &str = "_rowtap_gone";
pub(super) const LEADS: &str = "_rowtap_leads";
pub(super) const BASE: &str = "_rowtap_base";
pub(super) const FLOOR: &str = "_rowtap_floor";

/// What rowtap adds to a row so that an index can find it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Handle {
    None,
    Hash,
    Lengths,
}

/// How the rows of one stream lie in a copy.
pub(super) struct Layout<'a> {
    pub stream: &'a Stream,
    /// The stream's columns, and then the handle's.
    pub row: Vec<TargetColumn>,
    pub handle: Handle,
    /// The columns that the source no longer sends, which become null in a row that changes.
    pub cleared: Vec<String>,
}

impl<'a> Layout<'a> {
    /// `copy` has been fitted to `stream`.
    pub fn new(db: &dyn Target, copy: &Copy, stream: &'a Stream) -> Self {
        let slot = |name: &str| copy.slots.iter().find(|slot| is_named(db, &slot.name, name)).cloned();
        let data = stream.columns.iter().filter_map(|column| slot(&column.name)).collect();
        let (row, handle) = keyed(db, copy, data, &stream.key_names());
        let is_cleared = |slot: &&TargetColumn| {
            matches!(slot.retired, Some(Retired::Dropped | Retired::Excluded)) && !copy.key.contains(&slot.name)
        };
        let cleared = copy.slots.iter().filter(is_cleared).map(|slot| slot.name.clone()).collect();
        Self { stream, row, handle, cleared }
    }

    /// The slots that tell rows apart, but for the number of a row without a key.
    pub fn identity(&self) -> impl Iterator<Item = &TargetColumn> {
        self.key().filter(|slot| self.handle != Handle::Hash || slot.name != NUMBER)
    }

    pub fn key(&self) -> impl Iterator<Item = &TargetColumn> {
        self.row.iter().filter(|slot| slot.key.is_some())
    }
}

pub(super) fn is_named(db: &dyn Target, a: &str, b: &str) -> bool {
    a == b || (db.folds_case() && a.to_lowercase() == b.to_lowercase())
}

/// Whether the server computes the column, in a table that was adopted.
pub(super) fn is_generated(db: &dyn Target, copy: &Copy, slot: &TargetColumn) -> bool {
    copy.adopted.iter().flat_map(|filled| &filled.generated).any(|name| is_named(db, name, &slot.name))
}

/// Marks the `key` among the `slots`, and adds the handle's.
pub(super) fn keyed(
    db: &dyn Target,
    copy: &Copy,
    mut slots: Vec<TargetColumn>,
    key: &[String],
) -> (Vec<TargetColumn>, Handle) {
    if copy.mode == Mode::Append {
        return (slots, Handle::None);
    }
    let in_key = |slot: &TargetColumn| key.iter().any(|name| is_named(db, name, &slot.name));
    let strings = slots.iter().filter(|slot| in_key(slot) && slot.is_string()).count();
    slots.iter_mut().filter(|slot| in_key(slot)).for_each(|slot| slot.key = Some(strings.max(1)));
    if key.is_empty() {
        slots.extend([key_slot(ROW, Type::Uuid), key_slot(NUMBER, Type::Integer)]);
        (slots, Handle::Hash)
    } else if strings > 0 && db.pads_strings() && copy.adopted.is_none() {
        slots.push(key_slot(LENGTHS, Type::Integer));
        (slots, Handle::Lengths)
    } else {
        (slots, Handle::None)
    }
}

fn key_slot(name: &str, of: Type) -> TargetColumn {
    TargetColumn { key: Some(1), ..TargetColumn::new(name, of) }
}

/// What a copy has besides its rows.
pub(super) fn of_mode(mode: Mode, stream: &Stream) -> Vec<TargetColumn> {
    let instant = |name| TargetColumn::new(name, Type::Instant(6));
    match mode {
        Mode::Mirror => Vec::new(),
        Mode::SoftDelete => vec![instant(DELETED_AT)],
        Mode::History => {
            vec![
                key_slot(VERSION, Type::Integer),
                instant(VALID_FROM),
                instant(VALID_TO),
                TargetColumn::new(IS_CURRENT, Type::Boolean),
            ]
        }
        Mode::Append => {
            let slot = |(name, of): &(&str, Type)| {
                if *of == Type::Integer { key_slot(name, *of) } else { TargetColumn::new(name, *of) }
            };
            flat::extra_columns(stream).iter().map(slot).collect()
        }
    }
}

/// What the stage has besides its rows.
pub(super) fn of_stage(mode: Mode) -> Vec<TargetColumn> {
    let (number, instant) =
        (|name| TargetColumn::new(name, Type::Integer), |name| TargetColumn::new(name, Type::Instant(6)));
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
