//! Which columns a drain selects from a change table, and how it turns each row into entries.

use anyhow::Result;

use super::layouts::Group;
use super::types::{self, Fields};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{ChangePage, ReadRequest};
use crate::model::{ChangeTable, Column, Entry, Layout, Mark, RowVersion};

/// Revision 1 logged a count of written rows and the trigger's depth instead.
pub(super) fn has_versions(change_table: &ChangeTable) -> bool {
    change_table.captured_schema.revision > 1
}

/// For the rows of one layout.
pub(super) struct SelectList<'a> {
    pub request: &'a ReadRequest<'a>,
    pub layout: &'a Layout,
    pub group: &'a Group,
    /// The layout's place in the request.
    pub index: usize,
    /// Some rows hold both halves of an update.
    pub paired: bool,
}

impl SelectList<'_> {
    /// A null is the one value that costs the server nothing to send, so it stands for the commonest.
    pub fn sql(&self) -> Result<Sql> {
        let mut values = vec![sql!("pos, tx, ts, nullif(op, '{}')", if self.paired { 'u' } else { 'i' })];
        values.push(match has_versions(&self.request.cut.change_table) {
            true => sql!("file, command, version"),
            false => sql!("writes, nullif(depth, 1)"),
        });
        values.extend(self.image("")?);
        if self.paired {
            values.push(sql!("old_version"));
            values.extend(self.image("old_")?);
        }
        Ok(Sql::list(values))
    }

    /// Whether the row has been scanned, if that is asked, and then its values.
    fn image(&self, prefix: &'static str) -> Result<Vec<Sql>> {
        let Self { request, layout, .. } = self;
        let captured_schema = &request.cut.change_table.captured_schema;
        let has_slots = self.group.has_slots();
        let slots = if has_slots && types::fit_a_page(captured_schema.captured()) {
            captured_schema.captured().count()
        } else {
            0
        };
        let stored = |(index, column): &(usize, Column)| match index.checked_sub(slots) {
            None => sql!("{prefix}{}", Sql::trusted(ChangeTable::slot(*index, column))),
            Some(place) => sql!("vals[{}]::{}", place + 1, types::storage(column)),
        };
        let mut values = Vec::new();
        if let Some((chunk_key, cursor)) = request.cursor {
            let slot = |key_column: &Column| {
                let slot = layout.columns.iter().find(|(_, column)| column.name == key_column.name)?;
                let collate = key_column
                    .storage
                    .collation
                    .as_ref()
                    .map(|name| sql!(" COLLATE {}", Sql::trusted(name)))
                    .unwrap_or_default();
                Some(sql!("{}::{}{collate}", stored(slot), types::storage(key_column)))
            };
            values.push(match chunk_key.iter().map(slot).collect::<Option<Vec<_>>>() {
                Some(slots) => sql!("({}) <= ({})", Sql::list(slots), types::cursor_values(chunk_key, cursor)?),
                // Rows without the key are never delivered.
                None => sql!("NULL"),
            });
        }
        values.extend(layout.columns.iter().map(|slot| types::readable(&slot.1, &sql!("({})", stored(slot)))));
        Ok(values)
    }

    #[inline]
    pub fn decode(&self, mut fields: Fields<'_>, page: &mut ChangePage) -> Result<()> {
        let (at, writer, ts) = (fields.integer()?, fields.integer()?, fields.timestamp()?);
        let letter = fields.next()?;
        let is_whole_update = self.paired && letter.is_none();
        let mark = letter.map_or(if is_whole_update { Mark::New } else { Mark::Insert }, Mark::from_letter);
        let mut entry = Entry::new(at.cast_unsigned(), mark, ts, Default::default());
        (entry.writer, entry.layout) = (writer.cast_unsigned(), self.index);
        if has_versions(&self.request.cut.change_table) {
            let (file, command) = (fields.integer()? as u32, fields.integer()? as u32);
            entry.version = RowVersion { file, command, place: fields.tid()? };
        } else {
            entry.writes = fields.integer()?.cast_unsigned();
            entry.depth = (fields.integer()? as u16).max(1);
        }
        self.decode_image(&mut fields, &mut entry, page)?;
        if is_whole_update {
            let mut old =
                Entry { mark: Mark::Old, version: RowVersion { place: fields.tid()?, ..entry.version }, ..entry };
            self.decode_image(&mut fields, &mut old, page)?;
            page.entries.push(old);
            page.paired += 1;
        }
        page.entries.push(entry);
        Ok(())
    }

    #[inline]
    fn decode_image(&self, fields: &mut Fields<'_>, entry: &mut Entry, page: &mut ChangePage) -> Result<()> {
        entry.scanned = self.request.cursor.is_none() || fields.integer()? == 1;
        let start = page.images.bytes();
        for (_, column) in &self.layout.columns {
            types::decode(column, fields.next()?, &mut page.images)?;
        }
        entry.image = page.images.since(start);
        Ok(())
    }
}
