//! JSON Lines: one event a line.

use std::io::{self, Write};

use super::events::Events;
use super::json::{self, Rows, number, quoted};
use super::{Format, debezium, in_pieces, iso};
use crate::model::{Batch, Event, Part};

pub fn events<'a>(format: Format, batch: &'a Batch, part: &'a Part) -> Box<dyn Events + 'a> {
    if format == Format::Debezium {
        return Box::new(debezium::Envelopes::new(batch, part));
    }
    let table = &part.stream.table;
    Box::new(Plain {
        batch,
        head: format!(r#"{{"batch":{},"seq":"#, batch.number),
        names: format!(r#","schema":{},"table":{},"op":""#, quoted(&table.schema), quoted(&table.name)),
        rows: Rows::new(&part.stream),
        clock: iso::Clock::default(),
        tail: Vec::new(),
    })
}

pub fn write_part(format: Format, batch: &Batch, part: &Part, first: u64, sink: &mut dyn Write) -> io::Result<()> {
    let mut events = events(format, batch, part);
    in_pieces(part, first, sink, |out, seq, event| {
        events.write(out, seq, event);
        out.push(b'\n');
    })
}

struct Plain<'a> {
    batch: &'a Batch,
    head: String,
    names: String,
    rows: Rows<'a>,
    clock: iso::Clock,
    /// The rows of the current event. The key precedes them but is copied from them, so they are written here first.
    tail: Vec<u8>,
}

impl Events for Plain<'_> {
    fn write(&mut self, out: &mut Vec<u8>, seq: u64, event: &Event) {
        out.extend_from_slice(self.head.as_bytes());
        number(out, seq);
        out.extend_from_slice(self.names.as_bytes());
        out.extend_from_slice(event.op.name().as_bytes());
        out.extend_from_slice(br#"","ts":""#);
        out.extend_from_slice(self.clock.text(event.ts));
        out.push(b'"');
        if let Some(tx) = event.tx {
            out.extend_from_slice(br#","tx":"#);
            number(out, tx);
        }
        self.tail.clear();
        self.rows
            .write_both(&mut self.tail, event, &self.batch.images, |out, _, kind, item| json::value(out, kind, item));
        out.extend_from_slice(br#","key":"#);
        if !self.key(out) {
            out.extend_from_slice(b"null");
        }
        out.push(b',');
        out.extend_from_slice(&self.tail);
        out.push(b'}');
    }

    fn key(&self, out: &mut Vec<u8>) -> bool {
        self.rows.key(out, &self.tail)
    }
}
