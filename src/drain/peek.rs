//! Shows pending changes without consuming them.

use std::io::{self, Write};

use anyhow::{Result, bail};

use crate::bookkeeping::{Capture, Format};
use crate::capture::{self, CaptureHealth, Restrictions};
use crate::dialect::Source;
use crate::drain::DEFAULT_BATCH_SIZE;
use crate::drain::read::change_reader::ChangeReader;
use crate::drain::table_state::TableState;
use crate::drain::transform::batch_builder::BatchBuilder;
use crate::drain::transform::sink::{BatchSink, Flow, Halt, PendingBatch, until_closed};
use crate::format::Format::Jsonl;
use crate::format::jsonl;

/// Writes up to `limit` pending changes of `tables`, or of all, as JSON Lines in batch 0. Changes nothing.
/// Returns how many it wrote.
pub fn peek(
    source: &mut dyn Source,
    tables: &[String],
    restrictions: &Restrictions,
    limit: usize,
    out: &mut dyn Write,
) -> Result<usize> {
    Format::require(source)?;
    source.open_view(&[])?;
    let mut captures = Capture::load(source, None)?;
    if !tables.is_empty() {
        captures = capture::installed(source, captures, tables)?;
    }
    let mut cuts = Vec::new();
    for health in CaptureHealth::check(source, captures)?.into_iter().filter(|health| health.sound) {
        if let Some(reason) = restrictions.breach(&health) {
            bail!("{}: {reason}", health.capture.name());
        }
        let state = TableState::new(source, health, None, None);
        cuts.push((state.cut(source, None)?, state));
    }
    source.close_view()?;

    let mut printer = Printer { out, written: 0, limit };
    let mut builder = BatchBuilder::new(&mut printer, limit.min(DEFAULT_BATCH_SIZE));
    let read = cuts.iter_mut().try_for_each(|(cuts, state)| {
        // Changes are shown even if a snapshot would replace them.
        state.position.scan = None;
        ChangeReader { source, builder: &mut builder, state, audit: None }.read(cuts).map(drop)
    });
    until_closed(read.and_then(|()| builder.flush()))?;
    Ok(printer.written)
}

struct Printer<'a> {
    out: &'a mut dyn Write,
    written: usize,
    limit: usize,
}

impl BatchSink for Printer<'_> {
    fn send(&mut self, mut pending: PendingBatch) -> Flow<()> {
        for mut part in std::mem::take(&mut pending.batch.parts) {
            part.events.truncate(self.limit - self.written);
            match jsonl::write_part(Jsonl, &pending.batch, &part, self.written as u64 + 1, self.out) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Err(Halt::SinkClosed),
                result => result?,
            }
            self.written += part.events.len();
        }
        if self.written < self.limit { Ok(()) } else { Err(Halt::SinkClosed) }
    }
}
