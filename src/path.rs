//! Paths as people write them, and the small files of settings that they name.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Far above the size of any real file of settings. There is a limit because a device or a pipe may never end.
const LARGEST_FILE: u64 = 16 << 20;

/// Resolves `path` against `folder`. `~/` is expanded here, since no shell has seen a path in a file or a URL.
pub fn within(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    let in_home = path.as_ref().strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| folder.join(path))
}

pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err(io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE >> 20)));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not text in UTF-8"))
}
