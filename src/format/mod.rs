//! How batches and values are written.

pub(crate) mod csv;
mod debezium;
mod events;
pub(crate) mod flat;
pub(crate) mod iso;
pub(crate) mod json;
pub(crate) mod jsonl;
pub(crate) mod parquet;
pub(crate) mod typed;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::model::{Batch, Event, Part};

/// Output is handed on in pieces of about this size, so that a batch is never held twice.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// One JSON object a line
    #[default]
    Jsonl,
    /// One line for each event: the table's columns, followed by _op, _batch, _seq and _ts
    Csv,
    /// The same columns as csv, with their types
    Parquet,
    /// One JSON object a line, in Debezium's envelope
    Debezium,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Zstd,
}

/// Whether CSV output starts with a line of column names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Header {
    Write,
    Omit,
}

/// A format, and the compression around it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encoding {
    pub(crate) format: Format,
    pub(crate) compression: Compression,
}

impl Encoding {
    pub fn new(format: Format, compression: Compression) -> Result<Self> {
        let parquet = format == Format::Parquet;
        ensure!(
            !parquet || compression != Compression::Gzip,
            "Parquet is compressed with zstd; leave --compression out"
        );
        Ok(Self { format, compression: if parquet { Compression::None } else { compression } })
    }

    /// Writes one part of `batch` as a whole file. `first` is the `seq` of the part's first event.
    pub fn write(self, batch: &Batch, part: &Part, first: u64, sink: &mut (dyn Write + Send)) -> io::Result<()> {
        self.write_on(batch, part, first, Header::Write, sink)
    }

    /// As [`Self::write`]. With [`Header::Omit`], the output continues an earlier part that has the same columns.
    pub(crate) fn write_on(
        self,
        batch: &Batch,
        part: &Part,
        first: u64,
        header: Header,
        sink: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        let write = |sink: &mut (dyn Write + Send)| match self.format {
            Format::Jsonl | Format::Debezium => jsonl::write_part(self.format, batch, part, first, sink),
            Format::Csv => csv::write_part(batch, part, first, header, sink),
            Format::Parquet => parquet::Writer::begin(&parquet::rows(batch, part, first)?, sink)?.finish().map(drop),
        };
        match self.compression {
            Compression::None => write(sink),
            Compression::Gzip => {
                let mut gzip = flate2::write::GzEncoder::new(sink, flate2::Compression::new(2));
                write(&mut gzip)?;
                gzip.try_finish()
            }
            Compression::Zstd => {
                let mut zstd = zstd::Encoder::new(sink, 1)?;
                write(&mut zstd)?;
                zstd.do_finish()
            }
        }
    }

    /// Whether events are rows of a table, so that one file can hold only one table.
    pub(crate) fn is_flat(self) -> bool {
        matches!(self.format, Format::Csv | Format::Parquet)
    }

    /// Whether a file can be written piece by piece, and is better for being large.
    pub(crate) fn gathers(self) -> bool {
        self.format == Format::Parquet
    }

    pub(crate) fn extension(self) -> String {
        let format = match self.format {
            Format::Jsonl | Format::Debezium => "jsonl",
            Format::Csv => "csv",
            Format::Parquet => "parquet",
        };
        let compression = match self.compression {
            Compression::None => "",
            Compression::Gzip => ".gz",
            Compression::Zstd => ".zst",
        };
        [format, compression].concat()
    }

    /// Fails if a table of `batch` cannot be written in this format.
    pub(crate) fn check(self, batch: &Batch) -> Result<()> {
        batch.parts.iter().filter(|_| self.is_flat()).try_for_each(|part| flat::check(&part.stream))
    }
}

/// Has `write` append each event of `part`, with its `seq`, to a buffer, and writes the buffer to `sink` whenever it is
/// full.
fn in_pieces(
    part: &Part,
    first: u64,
    sink: &mut dyn Write,
    mut write: impl FnMut(&mut Vec<u8>, u64, &Event),
) -> io::Result<()> {
    let mut out = Vec::with_capacity(PIECE_BYTES + PIECE_BYTES / 8);
    for (seq, event) in (first..).zip(&part.events) {
        write(&mut out, seq, event);
        if out.len() >= PIECE_BYTES {
            sink.write_all(&out)?;
            out.clear();
        }
    }
    sink.write_all(&out)
}
