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
        f.write_str(self.format.to_possible_value().ok_or(fmt::Error)?.get_name())?;
        match self.compression {
            Compression::None => Ok(()),
            compression => write!(f, " with {}", compression.to_possible_value().ok_or(fmt::Error)?.get_name()),
        }
    }
}

/// Where the user chose no format or compression, takes that of the destination's files, or else the `remembered` one.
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
            "nothing was delivered: {location} holds {before}, not {encoding}; leave out --format and --compression, \
             or name a new directory, or add --adopt once to switch this one to {encoding}"
        );
        findings.encoding = findings.encoding.and(Some(*encoding));
    }
    Ok(Some(*encoding))
}
