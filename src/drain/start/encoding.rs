//! The format and compression of a consumer's output, which it keeps from one drain to the next.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::destination::{Destination, Findings};
use crate::drain::Options;
use crate::fault::usage;
use crate::format::{Compression, Encoding, Format};

/// As the command line spells it, such as `csv with gzip`.
impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let compression = self.compression.to_possible_value().filter(|_| self.compression != Compression::None);
        let words: Vec<_> = self.format.to_possible_value().into_iter().chain(compression).collect();
        f.write_str(&words.iter().map(|word| word.get_name()).collect::<Vec<_>>().join(" with "))
    }
}

/// Completes the destination's encoding from the files that it has, or else from what the consumer `remembered`.
/// Fails rather than mix two encodings in one directory.
pub(crate) fn settle_encoding(
    destination: &mut dyn Destination,
    findings: Option<&mut Findings>,
    remembered: Option<Encoding>,
    options: &Options,
) -> Result<Option<Encoding>> {
    let location = destination.file_store().map(|store| store.location()).unwrap_or_default();
    let Some(encoding) = destination.encoding() else { return Ok(None) };
    let before = findings.as_ref().and_then(|findings| findings.encoding).or(remembered).unwrap_or(*encoding);
    let format = if options.unchosen.format { before.format } else { encoding.format };
    let compression = match options.unchosen.compression {
        false => encoding.compression,
        true if format == Format::Parquet => Compression::None,
        true => before.compression,
    };
    *encoding = Encoding::new(format, compression).map_err(usage)?;
    if let Some(findings) = findings {
        ensure!(
            options.adopt || findings.marked_encoding().is_none_or(|marked| marked == *encoding),
            "nothing was delivered: {location} holds {before}, not {encoding}; leave --format and --compression out, \
             or name a new directory, or give --adopt once to change them here"
        );
        findings.encoding = findings.encoding.and(Some(*encoding));
    }
    Ok(Some(*encoding))
}
