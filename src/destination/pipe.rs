//! Standard output, and a command's standard input. Delivery is at least once.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Destination, Receipt};
use crate::fault::Rejected;
use crate::format::{Encoding, Format, Header};
use crate::model::{Batch, Part, Stream};

const STAYS: &str = "so the batch stays in the source for the next drain";

/// Standard output. A batch counts as delivered when all of it has been written.
pub struct Stdout {
    encoding: Encoding,
    /// The stream whose columns the last CSV header named.
    last_header: Option<Arc<Stream>>,
}

impl Stdout {
    pub fn new(encoding: Encoding) -> Result<Self> {
        ensure!(encoding.format != Format::Parquet, "Parquet needs files; drain to a directory, or use --exec");
        Ok(Self { encoding, last_header: None })
    }

    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        for (first, part) in batch.numbered_parts() {
            let previous = self.last_header.replace(part.stream.clone());
            let header = if previous.as_ref() == Some(&part.stream) { Header::Omit } else { Header::Write };
            self.encoding.write_on(batch, part, first, header, &mut out)?;
        }
        if out.metadata()?.is_file() { out.sync_data() } else { out.flush() }
    }
}

impl Destination for Stdout {
    fn place(&self) -> String {
        "standard output".into()
    }

    fn encoding(&mut self) -> Option<&mut Encoding> {
        Some(&mut self.encoding)
    }

    fn stage(&mut self, batch: &Batch) -> Result<()> {
        let mut streams = self.last_header.iter().chain(batch.parts.iter().map(|part| &part.stream));
        let only = streams.next().filter(|_| self.encoding.is_flat());
        if let Some(other) = only.and_then(|only| streams.find(|stream| stream.table != only.table)) {
            let reason =
                "CSV on standard output holds one table; drain this table by itself with --table, or use a directory"
                    .into();
            return Err(Rejected { table: other.table.clone(), reason }.into());
        }
        self.encoding.check(batch)
    }

    fn commit(&mut self, batch: &Batch, _receipt: &Receipt) -> Result<()> {
        self.write(batch).with_context(|| format!("cannot write to standard output, {STAYS}"))
    }
}

/// A shell command that is run for each batch, or for each of its tables if the format is flat.
pub struct Exec {
    command: String,
    encoding: Encoding,
}

impl Exec {
    pub fn new(command: String, encoding: Encoding) -> Result<Self> {
        ensure!(!command.trim().is_empty(), "the command is empty; give one that reads events from its standard input");
        Ok(Self { command, encoding })
    }

    fn run(&self, batch: &Batch, parts: &[(u64, &Part)]) -> Result<()> {
        let mut command = Command::new("sh");
        command.args(["-c", &self.command]).env("ROWTAP_BATCH", batch.number.to_string()).stdin(Stdio::piped());
        for secret in ["ROWTAP_SOURCE", "ROWTAP_PASSWORD"] {
            command.env_remove(secret);
        }
        if self.encoding.is_flat() {
            let table = &parts[0].1.stream.table;
            command.env("ROWTAP_SCHEMA", table.schema.as_deref().unwrap_or_default()).env("ROWTAP_TABLE", &table.name);
        }
        let mut child = command.spawn().context("cannot start sh")?;
        let mut stdin = child.stdin.take().context("the command has no input")?;
        let written = parts.iter().try_for_each(|(first, part)| self.encoding.write(batch, part, *first, &mut stdin));
        drop(stdin);
        let status = child.wait()?;
        ensure!(status.success(), "the command failed ({status}), {STAYS}");
        written.with_context(|| format!("the command did not read all of its input, {STAYS}"))
    }
}

impl Destination for Exec {
    fn place(&self) -> String {
        "a command".into()
    }

    fn encoding(&mut self) -> Option<&mut Encoding> {
        Some(&mut self.encoding)
    }

    fn stage(&mut self, batch: &Batch) -> Result<()> {
        self.encoding.check(batch)
    }

    fn commit(&mut self, batch: &Batch, _receipt: &Receipt) -> Result<()> {
        let parts: Vec<_> = batch.numbered_parts().collect();
        parts.chunks(if self.encoding.is_flat() { 1 } else { usize::MAX }).try_for_each(|parts| self.run(batch, parts))
    }
}
