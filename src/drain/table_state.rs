//! One table as a drain sees it in one view.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Result, bail};

use crate::bookkeeping::{Capture, Checksum, Consumer, Position, Scan, Subscription};
use crate::capture::{CaptureHealth, Verdict};
use crate::dialect::{ChangeLog, Chunk, Cut, CutAt, Inspector, Source, TableScanner};
use crate::filter::Filter;
use crate::model::{
    Acknowledged, CapturedSchema, ChangeTable, Column, Images, Layout, MAX_VALUE_BYTES, Span, Stream, Table, TableName,
};

pub(crate) struct TableState {
    pub health: CaptureHealth,
    pub position: Position,
    /// The columns in whose order the table is read in chunks. Without them, it is read whole.
    pub chunk_key: Option<Vec<Column>>,
    /// Two rows can have the same key for a while.
    pub loose_key: bool,
    /// When the newest of the changes that have been packed was captured.
    pub newest_change: Option<i64>,
    subscription: Subscription,
    implicit_schema: Option<String>,
    database: Option<String>,
}

/// [`CaptureHealth::check`] or [`CaptureHealth::recheck`].
pub(crate) type HealthCheck = fn(&mut dyn Inspector, Vec<Capture>) -> Result<Vec<CaptureHealth>>;

impl TableState {
    /// The state of each of the captures `ids` that still exists. A position that has `moved` overrides the stored one.
    pub fn load(
        source: &mut dyn Source,
        consumer: &str,
        ids: &[i64],
        check: HealthCheck,
        moved: &BTreeMap<i64, Position>,
    ) -> Result<Vec<Self>> {
        let (captures, subscriptions) = (Capture::load(source, Some(ids))?, Subscription::to(source, Some(ids))?);
        let mut own: HashMap<_, _> =
            subscriptions.into_iter().filter(|s| s.consumer == consumer).map(|own| (own.capture, own)).collect();
        let mut stored = Consumer::positions(source, consumer, Some(ids))?;
        let checked = check(source, captures)?;
        let state = |health: CaptureHealth| {
            let id = health.capture.id;
            Self::new(source, health, moved.get(&id).cloned().or(stored.remove(&id)), own.remove(&id))
        };
        Ok(checked.into_iter().map(state).collect())
    }

    /// Without a `position`, the consumer has nothing of the table yet.
    pub fn new(
        source: &dyn TableScanner,
        mut health: CaptureHealth,
        position: Option<Position>,
        subscription: Option<Subscription>,
    ) -> Self {
        let (subscription, database) = (subscription.unwrap_or_default(), source.database());
        subscription.adjust(&mut health.capture);
        let mut state = Self {
            health,
            position: Position::default(),
            chunk_key: None,
            loose_key: false,
            newest_change: None,
            subscription,
            implicit_schema: source.implicit_schema(),
            database,
        };
        match position {
            Some(position) => state.position = position,
            None => {
                let capture = &state.health.capture;
                let skips = capture.settings.no_snapshot && (capture.resends, capture.sound_from) == (0, 0);
                let truncate = capture.settings.no_snapshot || capture.resends > 0;
                state.start_over(truncate);
                if skips {
                    (state.position.scan, state.position.checksum) = (None, None);
                }
            }
        }
        if let Some(table) = &state.health.table {
            let key = &state.captured_schema().key;
            // Pending changes are delivered under the key that the consumer knows.
            let known = &state.position.key;
            let enforced =
                table.keys.iter().any(|index| index.immediate && index.columns.iter().all(|c| known.contains(c)));
            let chunk_key = source
                .chunk_key(table, key)
                .and_then(|chunk_key| chunk_key.iter().map(|name| table.column(name).cloned()).collect());
            (state.chunk_key, state.loose_key) = (chunk_key, !known.is_empty() && !enforced && state.is_working());
        }
        state
    }

    pub fn id(&self) -> i64 {
        self.health.capture.id
    }

    pub fn name(&self) -> &TableName {
        self.health.capture.name()
    }

    /// The triggers capture every change of the table as it is now.
    pub fn is_working(&self) -> bool {
        !matches!(self.health.verdict, Verdict::Broken(_))
    }

    /// Panics unless the capture [is working](Self::is_working).
    pub fn table(&self) -> &Table {
        self.health.table.as_ref().expect("a working capture has a table")
    }

    /// As the table is now if the triggers follow it, and else as it was when they were made.
    pub fn captured_schema(&self) -> &CapturedSchema {
        self.health
            .wanted
            .as_ref()
            .filter(|_| self.is_working())
            .unwrap_or(&self.health.capture.current().captured_schema)
    }

    /// Forgets what the consumer has, so that a snapshot follows.
    pub fn start_over(&mut self, truncate: bool) {
        self.position = Position {
            table: self.name().clone(),
            key: self.captured_schema().key.clone(),
            filter: self.health.settings.filter.clone(),
            resends: self.health.capture.resends,
            sound_from: self.health.capture.sound_from,
            scan: Some(Scan { truncate, ..Scan::default() }),
            fingerprint: self.health.table.as_ref().map(|table| table.fingerprint.clone()).unwrap_or_default(),
            suspect: false,
            checksum: Some(Checksum::default()),
            complete_until: self.position.complete_until,
            gap_reason: self.position.gap_reason.take(),
        };
    }

    /// Whether a new snapshot must begin with a `truncate`, because the consumer may have rows already.
    pub fn needs_truncate(&self) -> bool {
        self.resend_requested() || self.position.scan.as_ref().is_none_or(|scan| scan.truncate || scan.after.is_some())
    }

    /// Why the table must be sent again because of how it or its settings have changed, if it must.
    pub fn reason_to_start_over(&self) -> Option<&'static str> {
        let cursor_is_void =
            |scan: &Scan| scan.after.is_some() && Some(&scan.chunk_key) != self.chunk_key_signature().as_ref();
        if let Some(reason) = self.reason_to_discard_changes() {
            Some(reason)
        } else if self.position.table != *self.name() {
            Some("it was renamed")
        } else if self.position.key != self.captured_schema().key
            || self.position.scan.as_ref().is_some_and(cursor_is_void)
        {
            Some("its key has changed")
        } else {
            None
        }
    }

    /// Whether its pending changes can be delivered as they are, ahead of any resend.
    pub fn can_deliver_changes(&self) -> bool {
        self.health.sound && self.position.scan.is_none() && self.reason_to_discard_changes().is_none()
    }

    fn reason_to_discard_changes(&self) -> Option<&'static str> {
        if self.position.sound_from != self.health.capture.sound_from {
            Some("`rowtap install` found that its pending changes could not be trusted")
        } else if self.position.filter != self.health.settings.filter {
            Some("its filter has changed")
        } else if self.resend_requested() && !self.subscription.rejected.is_empty() {
            Some("the destination rejected its pending changes, and `rowtap resend` asked to pass them over")
        } else {
            None
        }
    }

    pub fn resend_requested(&self) -> bool {
        self.position.resends != self.health.capture.resends
    }

    /// Whether its rows may have changed without firing a trigger.
    pub fn audit_due(&self) -> bool {
        let changed = |(name, now)| self.position.fingerprint.get(name).is_some_and(|then| then != now);
        self.position.suspect || self.position.checksum.is_none() || self.table().fingerprint.iter().any(changed)
    }

    /// All that the meaning of a cursor depends on: the chunk key's columns, types and collations.
    pub fn chunk_key_signature(&self) -> Option<Vec<String>> {
        let describe = |column: &Column| format!("{} {} {:?}", column.name, column.declared, column.storage.collation);
        Some(self.chunk_key.as_ref()?.iter().map(describe).collect())
    }

    pub fn acknowledged(&self, change_table: &ChangeTable) -> &Acknowledged {
        self.subscription.acknowledged(change_table)
    }

    /// Cuts each of its change tables, oldest first. With a `chunk`, the cut has just the changes that its rows reflect.
    pub fn cut(&self, source: &mut dyn ChangeLog, chunk: Option<&Chunk>) -> Result<Vec<Cut>> {
        let capture = &self.health.capture;
        let cut = |change_table: &ChangeTable| {
            let chunk = chunk.filter(|_| change_table.id == capture.current().id);
            source.cut(change_table, self.acknowledged(change_table), chunk.map_or(CutAt::View, CutAt::Chunk))
        };
        capture.trusted().map(cut).collect()
    }

    /// The stream of the table's rows as they are now.
    pub fn stream(&self) -> Arc<Stream> {
        self.stream_of(self.captured_schema().captured().cloned().collect())
            .expect("a captured schema has the columns of its key")
    }

    /// The columns to read of rows that were captured with `columns`. Columns that have been excluded since stay out.
    pub fn layout<'a>(&self, label: Option<&String>, columns: impl Iterator<Item = (usize, &'a Column)>) -> Layout {
        let names = self.health.settings.hidden();
        let hidden_now = self.captured_schema().columns.iter().filter(|column| names.contains(&column.name));
        let ids: Vec<_> = hidden_now.filter_map(|column| column.id).collect();
        let visible = |column: &Column| !names.contains(&column.name) && column.id.is_none_or(|id| !ids.contains(&id));
        Layout {
            label: label.cloned(),
            columns: columns
                .filter(|(_, column)| visible(column))
                .map(|(index, column)| (index, column.clone()))
                .collect(),
        }
    }

    /// `None` if the columns lack the key that the consumer knows the rows by, or what its filter looks at.
    pub fn stream_of(&self, columns: Vec<Column>) -> Option<Arc<Stream>> {
        let key = self.position.key.iter().map(|name| columns.iter().position(|column| column.name == *name));
        let TableName { schema, name } = self.position.table.clone();
        let table = TableName { schema: schema.or(self.implicit_schema.clone()), name };
        let stream = Stream {
            capture: self.id(),
            database: self.database.clone(),
            table,
            key: key.collect::<Option<_>>()?,
            columns,
            excluded: self.captured_schema().with_ids(&self.health.settings.excluded),
        };
        self.filter(&stream).is_ok().then(|| Arc::new(stream))
    }

    pub fn filter(&self, stream: &Stream) -> Result<Option<Filter>> {
        self.position.filter.as_ref().map(|text| Filter::new(text, &stream.columns)).transpose()
    }

    pub fn check_size(&self, stream: &Stream, images: &Images, image: Span) -> Result<()> {
        if image.bytes() > MAX_VALUE_BYTES {
            // The packed form adds five bytes to a value.
            let sizes = images.get(image).each().map(|value| value.packed().len().saturating_sub(5));
            if let Some((column, size)) = stream.columns.iter().zip(sizes).find(|(_, size)| *size > MAX_VALUE_BYTES) {
                bail!(
                    "column \"{}\" has a value of {size} bytes, past the limit of {} MiB; run \
                     `rowtap install --exclude-column {}`, or shrink the value and run `rowtap resend {}`",
                    column.name,
                    MAX_VALUE_BYTES >> 20,
                    self.name().column_argument(&column.name),
                    self.name().argument(),
                );
            }
        }
        Ok(())
    }
}
