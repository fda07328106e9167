//! Learns from the manifests of a directory or bucket what its marker would say, where there is no marker.

use std::io::Read;

use anyhow::Result;
use clap::ValueEnum;
use itertools::{Itertools, iproduct};

use super::marker::FileStore;
use super::staging::{MANIFESTS, manifest_path};
use crate::format::{Compression, Encoding, Format};

const LARGEST_MANIFEST_BYTES: u64 = 16 << 20;

/// Enough to hold the first block of a compressed file.
const SAMPLE_BYTES: u64 = 256 << 10;

/// How a line in Debezium's envelope begins. Files in that format are named like files of plain JSON Lines.
const DEBEZIUM_START: &[u8] = br#"{"before":"#;

/// How many manifests are tried. A batch that only marks a consistent state has no files, and so shows no encoding.
const TRIED: usize = 10;

/// The batches whose manifests are still there, oldest first.
pub(super) fn batches(store: &dyn FileStore) -> Result<Vec<i64>> {
    let number = |name: &String| name.strip_suffix(".json")?.parse().ok();
    Ok(store.list(MANIFESTS)?.iter().filter_map(number).sorted().collect())
}

/// How the newest file of `batches` was written.
pub(super) fn encoding(store: &dyn FileStore, batches: &[i64]) -> Result<Option<Encoding>> {
    let location = store.location();
    for batch in batches.iter().rev().take(TRIED) {
        let text = store.read(&location, &manifest_path(*batch), LARGEST_MANIFEST_BYTES)?.unwrap_or_default();
        let manifest: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        let Some(path) = manifest["files"][0]["path"].as_str() else { continue };
        let named = iproduct!(Format::value_variants(), Compression::value_variants())
            .filter_map(|(format, compression)| Encoding::new(*format, *compression).ok())
            .find(|encoding| path.ends_with(&format!(".{}", encoding.extension())));
        let Some(Encoding { format: Format::Jsonl, compression }) = named else { return Ok(named) };
        let sample = store.read(&location, path, SAMPLE_BYTES)?.unwrap_or_default();
        let format = if is_debezium(&sample, compression) { Format::Debezium } else { Format::Jsonl };
        return Encoding::new(format, compression).map(Some);
    }
    Ok(None)
}

fn is_debezium(mut sample: &[u8], compression: Compression) -> bool {
    let mut start = [0; DEBEZIUM_START.len()];
    let read = match compression {
        Compression::None => sample.read_exact(&mut start),
        Compression::Gzip => flate2::read::GzDecoder::new(sample).read_exact(&mut start),
        Compression::Zstd => zstd::Decoder::new(sample).and_then(|mut text| text.read_exact(&mut start)),
    };
    read.is_ok() && start == DEBEZIUM_START
}
