//! Writes one table's part of a batch into its copy, or into the copy's shadow.

use std::time::Duration;

use anyhow::Result;

use super::layout::Layout;
use super::merge::{MarkedRows, Merge, StageContents};
use super::options::Mode;
use super::record::{CopyRecord, Shadow, Waiting};
use super::reduce::NewRows;
use super::session::Session;
use crate::model::{Batch, Op, Part};

impl Session {
    /// Must run in the batch's transaction. `first` is the `seq` of the part's first event. Returns the copy's new
    /// record if the part has changed the state of its shadow.
    pub(super) fn apply(
        &mut self,
        copy: &CopyRecord,
        batch: &Batch,
        first: u64,
        part: &Part,
        timeout: Option<Duration>,
    ) -> Result<Option<CopyRecord>> {
        let layout = &Layout::new(&*self.db, copy, &part.stream);
        let new_rows = if self.always_staged.contains(&part.stream.table) { NewRows::Staged } else { NewRows::Direct };
        let mut merge = Merge::new(&mut *self.db, layout, copy, new_rows);
        if copy.mode == Mode::Append {
            merge.append(batch, part, first)?;
            return Ok(None);
        }
        let shadow = copy.shadow.as_ref().map(|_| copy.shadow_name());
        let mut filling = merge.onto(shadow.clone());
        // The truncate that opens a snapshot is skipped: the rows go to a new shadow, or to a copy that is empty.
        let events = &part.events[part.restarts().into()..];
        let mut waiting = copy.waiting();
        for run in events.chunk_by(|a, b| a.op != Op::Truncate && b.op != Op::Truncate) {
            if waiting == Some(Waiting::Changes) && run[0].op == Op::Truncate {
                waiting = Some(Waiting::AllRows);
            }
            if let Some(waiting) = waiting {
                filling.mode = if waiting == Waiting::Changes { Mode::SoftDelete } else { Mode::Mirror };
            }
            match run[0].op {
                Op::Truncate => filling.clear(run[0].ts)?,
                _ => filling.events(&batch.images, run)?,
            }
        }
        if waiting.is_some() {
            if part.ends && waiting == Some(Waiting::SomeRows) {
                waiting = Some(Waiting::AllRows);
            }
            if waiting == copy.waiting() {
                return Ok(None);
            }
            return self.update_shadow(copy, |shadow| shadow.waiting = waiting).map(Some);
        }
        let Some(shadow) = shadow.filter(|_| part.ends) else { return Ok(None) };
        if copy.shadow.as_ref().is_some_and(|shadow| shadow.key == copy.key) {
            merge.db.limit_silence(None);
            let at = part.events.last().map_or(batch.number * 1000, |event| event.ts);
            let merged = merge
                .stage_differences(Some(&shadow), at, MarkedRows::None)
                .and_then(|()| merge.apply_stage(StageContents::Differences));
            merge.db.limit_silence(timeout);
            merged?;
        }
        self.update_shadow(copy, |shadow| shadow.complete = true).map(Some)
    }

    /// Stores a change to the state of the copy's shadow in the open transaction, and returns the new record.
    fn update_shadow(&mut self, copy: &CopyRecord, change: impl FnOnce(&mut Shadow)) -> Result<CopyRecord> {
        let mut copy = copy.clone();
        if let Some(shadow) = &mut copy.shadow {
            change(shadow);
        }
        self.registry.write(&mut *self.db, &copy)?;
        Ok(copy)
    }
}
