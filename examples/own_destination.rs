//! Implements a custom destination, which prints one line for each event.
//!
//! `cargo run --example own_destination -- SOURCE`

use std::io::Write;

use anyhow::{Context, Result, ensure};
use rowtap::Address;
use rowtap::destination::{Destination, Receipt};
use rowtap::drain::{Options, drain};
use rowtap::model::{Batch, Value};

struct Printer;

impl Destination for Printer {
    fn place(&self) -> String {
        "the example's printer".into()
    }

    /// The batch is purged once this returns. After a crash, the batch may come again with the same numbers.
    fn commit(&mut self, batch: &Batch, _receipt: &Receipt) -> Result<()> {
        let mut out = std::io::stdout().lock();
        for (first, part) in batch.numbered_parts() {
            for (seq, event) in (first..).zip(&part.events) {
                write!(out, "{}/{seq} {} {}", batch.number, event.op.name(), part.stream.table)?;
                let values = event.row().into_iter().flat_map(|row| batch.images.get(row));
                for (column, value) in part.stream.columns.iter().zip(values) {
                    match value {
                        Value::Text(text) => write!(out, " {}={:?}", column.name, String::from_utf8_lossy(text))?,
                        other => write!(out, " {}={other:?}", column.name)?,
                    }
                }
                writeln!(out)?;
            }
        }
        Ok(out.flush()?)
    }
}

fn main() -> Result<()> {
    let source = Address::parse(&std::env::args().nth(1).context("give the source")?)?;
    let options = Options { consumer: "example".into(), ..Options::default() };
    let summary = drain(&source, &mut Printer, &options, &mut |_| {})?;
    ensure!(summary.is_complete(), "not every table was drained: {summary:?}");
    Ok(())
}
