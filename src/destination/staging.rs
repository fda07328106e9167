//! Writes a batch's files and its manifest into a local folder, for a directory or a bucket to publish.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64;

use crate::format::{Encoding, parquet};
use crate::model::{Batch, Stream, TableName};

pub(super) const MANIFESTS: &str = "_manifests";

/// A batch accepts no further piece once its rows have this many bytes, which keeps the batch's purge brief.
const GATHERED_BYTES: usize = 128 << 20;

pub(super) fn manifest_path(batch: i64) -> String {
    format!("{MANIFESTS}/{batch:020}.json")
}

/// Whether staged files have to survive a crash.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// Each file is synced to disk, as a later drain may have to publish it.
    Synced,
    /// The files are only kept until they have been uploaded.
    Temporary,
}

struct OpenParquet {
    writer: parquet::Writer<Checksummed>,
    stream: Arc<Stream>,
    rows: usize,
}

/// The files of one batch, in a local folder. Each file there is named by its index in `paths`.
pub(super) struct Staging {
    encoding: Encoding,
    folder: PathBuf,
    durability: Durability,
    /// Where each file is to be published.
    paths: Vec<String>,
    /// The manifest's entries for the files that are finished.
    files: Vec<serde_json::Value>,
    /// The last Parquet file, while more rows can be added to it.
    open: Option<OpenParquet>,
    bytes: usize,
}

impl Staging {
    pub fn new(encoding: Encoding, folder: PathBuf, durability: Durability) -> Self {
        Self { encoding, folder, durability, paths: Vec::new(), files: Vec::new(), open: None, bytes: 0 }
    }

    /// Returns false, having added nothing, if a table would need a second file.
    pub fn add(&mut self, batch: &Batch) -> io::Result<bool> {
        let path = |stream: &Stream| {
            format!("{}/{:020}.{}", folder_name(&stream.table), batch.number, self.encoding.extension())
        };
        let paths: Vec<_> = batch.parts.iter().map(|part| path(&part.stream)).collect();
        let continues =
            self.open.as_ref().zip(batch.parts.first()).is_some_and(|(open, part)| open.stream == part.stream);
        if self.bytes >= GATHERED_BYTES || paths.iter().skip(continues.into()).any(|path| self.paths.contains(path)) {
            return Ok(false);
        }
        for (index, ((first, part), path)) in batch.numbered_parts().zip(paths).enumerate() {
            if !self.encoding.gathers() {
                let mut file = self.create(path)?;
                self.encoding.write(batch, part, first, &mut file)?;
                self.finish(file, &part.stream, part.events.len())?;
                continue;
            }
            let rows = parquet::rows(batch, part, first)?;
            match self.open.as_mut().filter(|_| continues && index == 0) {
                Some(open) if !open.writer.takes(&rows) => return Ok(false),
                Some(open) => {
                    open.writer.write(&rows)?;
                    open.rows += part.events.len();
                }
                None => {
                    self.close()?;
                    let writer = parquet::Writer::begin(&rows, self.create(path)?)?;
                    self.open = Some(OpenParquet { writer, stream: part.stream.clone(), rows: part.events.len() });
                }
            }
        }
        self.bytes += batch.images.bytes();
        Ok(true)
    }

    /// Returns where each file goes. The manifest is last.
    pub fn seal(mut self, batch: &Batch) -> io::Result<Vec<String>> {
        self.close()?;
        let manifest = json!({"batch": batch.number, "consistent": batch.consistent, "files": self.files});
        let mut file = self.create(manifest_path(batch.number))?.file;
        file.write_all(format!("{manifest}\n").as_bytes())?;
        self.sync(&file)?;
        Ok(self.paths)
    }

    fn create(&mut self, path: String) -> io::Result<Checksummed> {
        let file = File::create(self.folder.join(self.paths.len().to_string()))?;
        self.paths.push(path);
        Ok(Checksummed { file, sha256: Sha256::new() })
    }

    fn close(&mut self) -> io::Result<()> {
        let Some(OpenParquet { writer, stream, rows }) = self.open.take() else { return Ok(()) };
        self.finish(writer.finish()?, &stream, rows)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        if self.durability == Durability::Synced { file.sync_data() } else { Ok(()) }
    }

    fn finish(&mut self, Checksummed { file, sha256 }: Checksummed, stream: &Stream, rows: usize) -> io::Result<()> {
        self.sync(&file)?;
        let columns = stream.columns.iter().map(
            |column| json!({"name": column.name, "type": column.kind, "array": column.array, "source_type": column.declared}),
        );
        self.files.push(json!({
            "path": self.paths[self.files.len()],
            "schema": stream.table.schema,
            "table": stream.table.name,
            "rows": rows,
            "bytes": file.metadata()?.len(),
            "sha256": hex::encode(sha256.finalize()),
            "key": stream.key_names(),
            "columns": columns.collect::<Vec<_>>(),
        }));
        Ok(())
    }
}

struct Checksummed {
    file: File,
    sha256: Sha256,
}

impl Write for Checksummed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.sha256.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// `schema.table`, with `%XX` for each byte that could leave the directory, hide a folder or confuse a shell.
fn folder_name(table: &TableName) -> String {
    const LONGEST: usize = 200;
    let mut name = String::new();
    for part in table.schema.iter().chain([&table.name]) {
        if !name.is_empty() {
            name.push('.');
        }
        for c in part.chars() {
            // Loaders skip folders that start with an underscore.
            if c.is_alphanumeric() || (matches!(c, '_' | '-') && !name.is_empty()) {
                name.push(c);
            } else {
                name.extend(c.to_string().bytes().map(percent_encoding::percent_encode_byte));
            }
        }
    }
    match name.len() {
        1..=LONGEST => name,
        _ => format!("{}%~{:016x}", &name[..name.floor_char_boundary(LONGEST)], xxh3_64(name.as_bytes())),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_table_gets_one_plain_folder_of_its_own() {
        let mut rng = fastrand::Rng::with_seed(3);
        let pieces = ["..", "/", ".", "_manifests", "a", "%2E", "\\", "\n", "é", "-", &"x".repeat(150)];
        let mut part = || (0..rng.usize(1..4)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
        let mut seen = HashMap::new();
        for round in 0..5000 {
            let table = TableName { schema: (round % 2 == 0).then(&mut part), name: part() };
            let folder = folder_name(&table);
            assert!(!folder.contains(['/', '\\', '\n']) && !folder.starts_with(['.', '_', '-']), "{folder}");
            assert!(folder.len() <= 255);
            assert_eq!(*seen.entry(folder).or_insert(table.clone()), table);
        }
    }
}
