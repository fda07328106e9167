//! Debezium's envelope, as its JSON converter writes it without schemas.
//!
//! Values are as under `decimal.handling.mode=string`, `time.precision.mode=adaptive_time_microseconds` and
//! `binary.handling.mode=bytes`.

use std::io::Write;

use super::events::Events;
use super::json::{self, Rows, number, quoted};
use super::typed::{self, NANOS_A_DAY, Typed};
use crate::model::{Batch, Event, Kind, Op, Part, Type, Value};

pub struct Envelopes<'a> {
    batch: &'a Batch,
    rows: Rows<'a>,
    types: Vec<Type>,
    /// The start of the envelope's `source` field, which is the same for every event.
    source: String,
    text: Vec<u8>,
}

impl<'a> Envelopes<'a> {
    pub fn new(batch: &'a Batch, part: &'a Part) -> Self {
        let stream = &*part.stream;
        let source = format!(
            r#","source":{{"version":"{}","connector":"rowtap","name":"rowtap","db":{},"schema":{},"table":{},"#,
            env!("CARGO_PKG_VERSION"),
            quoted(&stream.database),
            quoted(&stream.table.schema),
            quoted(&stream.table.name),
        );
        Self {
            batch,
            rows: Rows::new(stream),
            types: stream.columns.iter().map(Type::of).collect(),
            source,
            text: Vec::new(),
        }
    }
}

impl Events for Envelopes<'_> {
    fn write(&mut self, out: &mut Vec<u8>, seq: u64, event: &Event) {
        self.text.clear();
        let write = |out: &mut Vec<u8>, index: usize, kind, item: Value<'_>| value(out, self.types[index], kind, item);
        self.rows.write_both(&mut self.text, event, &self.batch.images, write);
        out.push(b'{');
        out.extend_from_slice(&self.text);
        out.extend_from_slice(self.source.as_bytes());
        let op = match event.op {
            Op::Snapshot => 'r',
            Op::Insert => 'c',
            Op::Update => 'u',
            Op::Delete => 'd',
            Op::Truncate => 't',
        };
        // A batch's number is the source's clock in milliseconds, which is when the event was processed.
        let batch = self.batch.number;
        let ts = event.ts;
        let snapshot = event.op == Op::Snapshot;
        let tx = quoted(event.tx);
        write!(
            out,
            r#""ts_ms":{},"ts_us":{ts},"snapshot":"{snapshot}","txId":{tx},"batch":{batch},"seq":{seq}}},"transaction":null,"op":"{op}","ts_ms":{batch}}}"#,
            ts.div_euclid(1000)
        )
        .expect("a vector takes any text");
    }

    fn key(&self, out: &mut Vec<u8>) -> bool {
        self.rows.key(out, &self.text)
    }
}

/// Writes dates and times as numbers. A time that has no number, such as infinity, stays text.
fn value(out: &mut Vec<u8>, of: Type, kind: Kind, item: Value<'_>) {
    let unit = match of {
        Type::Date => NANOS_A_DAY,
        Type::Timestamp(..=3) => 1_000_000,
        Type::Time(..=6) | Type::Timestamp(4..=6) => 1000,
        Type::Time(_) | Type::Timestamp(_) => 1,
        _ => return json::value(out, kind, item),
    };
    if let Value::Array(elements) = item {
        out.push(b'[');
        for (place, element) in elements.enumerate() {
            out.extend((place > 0).then_some(b','));
            value(out, of, kind, element);
        }
        return out.push(b']');
    }
    match typed::convert(item, of, &mut Vec::new()) {
        Some(Typed::Time(nanos)) => number(out, nanos / unit),
        Some(Typed::Moment(moment)) if let Some(count) = moment.count(unit, 0) => number(out, count),
        _ => json::value(out, kind, item),
    }
}
