//! Files in a directory, exactly once.
//!
//! The obvious way to recover from a crash is to look for the batch's files, but users move files away once
//! they have loaded them. So a batch is written whole into a staging folder, the renames that publish it are
//! journalled, and recovery finishes those renames: a staged file that is gone was published. The folder
//! itself stays until the batch is purged. If it is gone too, the directory was lost and the batch is sent
//! again.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::marker::{FileStore, MARKER, Marker};
use super::staging::{Durability, Staging};
use super::{Destination, Origin, Receipt};
use crate::fault::crash_point;
use crate::format::Encoding;
use crate::model::Batch;

/// A local directory, with a folder for each table and a manifest for each batch.
pub struct Directory {
    root: PathBuf,
    encoding: Encoding,
    /// How the names of this consumer's staging folders begin.
    staging_prefix: String,
    open: Option<(Staged, Staging)>,
    marker: Option<Marker>,
}

impl Directory {
    pub fn new(root: PathBuf, encoding: Encoding) -> Result<Self> {
        Ok(Self { root: std::path::absolute(root)?, encoding, staging_prefix: String::new(), open: None, marker: None })
    }

    /// Uses `root` for the directory's own location, because a location is UTF-8 and the real path need not be.
    fn path_in(&self, location: &str, path: &str) -> PathBuf {
        if location == self.location() { self.root.join(path) } else { Path::new(location).join(path) }
    }

    fn clear_staging(&self) -> io::Result<()> {
        fs::create_dir_all(&self.root)?;
        for entry in fs::read_dir(&self.root)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().starts_with(self.staging_prefix.as_bytes()) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    fn explain<T>(&self, staged: &Staged, result: io::Result<T>) -> Result<T> {
        // On a full disk, discarding the batch gives the space back. The next drain clears whatever is left.
        let result = result.inspect_err(|_| _ = staged.discard());
        result.with_context(|| format!("cannot write to \"{}\", so the batch stays in the source", self.root.display()))
    }
}

impl Destination for Directory {
    fn place(&self) -> String {
        "a directory".into()
    }

    fn open(&mut self, origin: &Origin) -> Result<Option<i64>> {
        self.staging_prefix = staging_prefix(origin);
        self.open = None;
        self.clear_staging().with_context(|| format!("cannot use \"{}\" as a directory", self.root.display()))?;
        Ok(None)
    }

    fn stage(&mut self, batch: &Batch) -> Result<()> {
        if let Some((abandoned, _)) = self.open.take() {
            abandoned.discard()?;
        }
        self.encoding.check(batch)?;
        let staging = format!("{}{}", self.staging_prefix, batch.number);
        let staged = Staged { root: self.root.clone(), staging, paths: Vec::new() };
        self.explain(&staged, fs::create_dir_all(staged.folder()))?;
        self.open = Some((staged.clone(), Staging::new(self.encoding, staged.folder(), Durability::Synced)));
        self.extend(batch).map(drop)
    }

    fn gathers(&self) -> bool {
        self.encoding.gathers()
    }

    fn extend(&mut self, piece: &Batch) -> Result<bool> {
        self.encoding.check(piece)?;
        let (staged, staging) = self.open.as_mut().context("no batch is staged")?;
        let added = staging.add(piece);
        let staged = staged.clone();
        self.explain(&staged, added)
    }

    fn seal(&mut self, batch: &Batch) -> Result<Receipt> {
        let (staged, staging) = self.open.take().context("no batch is staged")?;
        let synced = |paths| {
            if let Some(marker) = &self.marker {
                create_file(&staged.folder().join(MARKER), &marker.for_batch(batch.number, self.encoding).text())?;
            }
            sync_folder(&staged.folder())?;
            sync_folder(&self.root)?;
            Ok(paths)
        };
        let paths = self.explain(&staged, staging.seal(batch).and_then(synced))?;
        Ok(Receipt::Files(Staged { paths, ..staged }))
    }

    fn commit(&mut self, _batch: &Batch, receipt: &Receipt) -> Result<()> {
        ensure!(
            receipt.finish()?,
            "\"{}\" was moved, removed or taken over during the drain; drain again",
            self.root.display()
        );
        Ok(())
    }

    fn directory(&self) -> Option<&Path> {
        Some(&self.root)
    }

    fn file_store(&mut self) -> Option<&mut dyn FileStore> {
        Some(self)
    }

    fn encoding(&mut self) -> Option<&mut Encoding> {
        Some(&mut self.encoding)
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(if self.gathers() { 60 } else { 0 })
    }
}

impl FileStore for Directory {
    fn location(&self) -> String {
        // One directory gets one name, however its path was written.
        let root = self.root.canonicalize().unwrap_or_else(|_| self.root.components().collect());
        root.display().to_string()
    }

    fn read(&self, location: &str, path: &str, bytes: u64) -> Result<Option<Vec<u8>>> {
        let path = self.path_in(location, path);
        let mut text = Vec::new();
        // A location may come from the source's bookkeeping, and a pipe or a device might never answer.
        if !path.is_file() {
            return Ok(None);
        }
        match File::open(&path).and_then(|file| file.take(bytes).read_to_end(&mut text)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(|_| Some(text)).with_context(|| format!("cannot read \"{}\"", path.display())),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        Ok(entries.filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    fn write_marker(&self, location: &str, text: &[u8]) -> Result<()> {
        let path = self.path_in(location, MARKER);
        // Any role that drains can change the location that the source remembers, so another location's marker is
        // written only if it belongs to this user.
        ensure!(
            location == self.location() || path.symlink_metadata().is_ok_and(|file| belongs_to_this_user(&file)),
            "\"{}\" belongs to another user",
            path.display()
        );
        let new = path.with_added_extension("new");
        let folder = self.path_in(location, "");
        fs::remove_file(&new).ok();
        create_file(&new, text)
            .and_then(|()| fs::rename(&new, &path))
            .and_then(|()| sync_folder(&folder))
            .with_context(|| format!("cannot write to \"{location}\", so the changes stay in the source"))
    }

    fn mark_batches(&mut self, marker: Marker) {
        self.marker = Some(marker);
    }
}

fn staging_prefix(origin: &Origin) -> String {
    format!(".staging-{}-", origin.token)
}

/// A batch's files and its marker, in their staging folder. Each file there is named by its index in `paths`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    root: PathBuf,
    staging: String,
    /// Where each file goes, under `root`. The manifest is last.
    paths: Vec<String>,
}

impl Staged {
    fn folder(&self) -> PathBuf {
        self.root.join(&self.staging)
    }

    /// Fails unless the receipt names a staging folder of this consumer and plain destinations for its files. The
    /// folder must be in the drain's `own` directory, or belong to this user. Returns `None` if the folder is gone.
    pub(super) fn vetted(self, origin: &Origin, own: Option<&Path>) -> Result<Option<Self>> {
        let is_staging =
            self.staging.strip_prefix(&staging_prefix(origin)).is_some_and(|batch| batch.parse::<u64>().is_ok());
        let is_file_in_folder = |path: &String| {
            matches!(Path::new(path).components().collect_array(), Some([Component::Normal(_), Component::Normal(_)]))
        };
        ensure!(
            is_staging && self.paths.iter().all(is_file_in_folder),
            "the journal names files that no drain staged, so none was touched; start over with `rowtap drop-consumer`"
        );
        let found = self.root.canonicalize().and_then(|root| Ok((root.join(&self.staging).symlink_metadata()?, root)));
        let (folder, root) = match found {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found.with_context(|| format!("cannot look for the last batch in \"{}\"", self.root.display()))?,
        };
        let is_own = own.and_then(|own| own.canonicalize().ok()).is_some_and(|own| own == root);
        ensure!(
            folder.is_dir() && (is_own || belongs_to_this_user(&folder)),
            "another user's drain left a batch staged in \"{}\"; drain once as that user, or into that directory",
            root.display()
        );
        Ok(Some(Self { root, ..self }))
    }

    /// Publishes the marker, which precedes the files. Returns false, and leaves the marker staged, if the directory
    /// has been taken over.
    fn publish_marker(&self) -> Result<bool> {
        let directory = Directory::new(self.root.clone(), Encoding::default())?;
        let Some(marker) = Marker::load(&directory, &self.folder().display().to_string())? else { return Ok(true) };
        if !marker.still_owns(&directory)? {
            return Ok(false);
        }
        fs::rename(self.folder().join(MARKER), self.root.join(MARKER))
            .and_then(|()| sync_folder(&self.root))
            .with_context(|| format!("cannot publish \"{}\"", self.root.join(MARKER).display()))?;
        crash_point("published-marker");
        Ok(true)
    }

    pub(super) fn publish(&self) -> Result<bool> {
        if !self.publish_marker()? {
            return Ok(false);
        }
        for (index, path) in self.paths.iter().enumerate() {
            let from = self.folder().join(index.to_string());
            let to = self.root.join(path);
            publish_file(&from, &to).with_context(|| format!("cannot publish \"{}\"", to.display()))?;
            crash_point("published-file");
        }
        // Checked last, so that a staging folder which vanishes midway does not pass for a folder whose files were
        // published.
        let kept = self.folder().try_exists()?;
        if kept {
            sync_folder(&self.root)?;
        }
        Ok(kept)
    }

    pub(super) fn discard(&self) -> Result<()> {
        match fs::remove_dir_all(self.folder()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn publish_file(from: &Path, to: &Path) -> Result<()> {
    if from.try_exists()? {
        ensure!(!to.try_exists()?, "another source wrote a file of that name; move it away and drain again");
        let folder = to.parent().context("the path has no folder")?;
        fs::create_dir_all(folder)?;
        fs::rename(from, to)?;
        sync_folder(folder)?;
    }
    Ok(())
}

fn belongs_to_this_user(file: &fs::Metadata) -> bool {
    file.uid() == rustix::process::geteuid().as_raw()
}

fn create_file(path: &Path, text: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(text)?;
    file.sync_data()
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
