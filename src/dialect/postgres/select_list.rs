//! Which columns a drain selects from a change table, and how it turns each row into entries.

use anyhow::Result;

use super::layouts::Group;
use super::metadata::has_versions;
use super::types::{self, Fields};
use crate::dialect::sql::{Sql, sql};
use crate::dialect::{ChangePage, ReadRequest};
use crate::model::{ChangeTable, Column, Entry, Layout, Mark, RowVersion, Span};

/// The select list for the rows of one layout.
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
    /// A null costs the server nothing to send, so the commonest `op` and `depth` are sent as null.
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

    /// The expressions for one row image: whether the scan has passed the row, if the request has a cursor, and then
    /// the row's values.
    fn image(&self, prefix: &'static str) -> Result<Vec<Sql>> {
        let Self { request, layout, .. } = self;
        let captured_schema = &request.cut.change_table.captured_schema;
        let has_typed = self.group.has_typed_values() && types::fit_a_page(captured_schema.captured());
        let typed_columns = if has_typed { captured_schema.captured().count() } else { 0 };
        // The columns past the typed ones are held as text, in the array `vals`.
        let stored = |(index, column): &(usize, Column)| match index.checked_sub(typed_columns) {
            None => sql!("{prefix}{}", Sql::trusted(ChangeTable::column_name(*index, column))),
            Some(place) => sql!("vals[{}]::{}", place + 1, types::storage(column)),
        };
        let mut values = Vec::new();
        if let Some((chunk_key, cursor)) = request.cursor {
            let key_value = |key_column: &Column| {
                let logged = layout.columns.iter().find(|(_, column)| column.name == key_column.name)?;
                let collation = key_column.storage.collation.as_ref();
                let collate = collation.map(|name| sql!(" COLLATE {}", Sql::trusted(name))).unwrap_or_default();
                Some(sql!("{}::{}{collate}", stored(logged), types::storage(key_column)))
            };
            values.push(match chunk_key.iter().map(key_value).collect::<Option<Vec<_>>>() {
                Some(key) => sql!("({}) <= ({})", Sql::list(key), types::cursor_values(chunk_key, cursor)?),
                // Rows without the key are never delivered.
                None => sql!("NULL"),
            });
        }
        let readable = |logged @ (_, column): &(usize, Column)| types::readable(column, &sql!("({})", stored(logged)));
        values.extend(layout.columns.iter().map(readable));
        Ok(values)
    }

    #[inline]
    pub fn decode(&self, mut fields: Fields<'_>, page: &mut ChangePage) -> Result<()> {
        let at = fields.integer()?;
        let writer = fields.integer()?;
        let ts = fields.timestamp()?;
        let letter = fields.next()?;
        let is_whole_update = self.paired && letter.is_none();
        let mark = letter.map_or(if is_whole_update { Mark::New } else { Mark::Insert }, Mark::from_letter);
        let mut entry = Entry::new(at.cast_unsigned(), mark, ts, Span::default());
        entry.writer = writer.cast_unsigned();
        entry.layout = self.index;
        if has_versions(&self.request.cut.change_table) {
            let file = fields.integer()? as u32;
            let command = fields.integer()? as u32;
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
