//! Object storage, in the layout of a directory. An interrupted batch is written again under the same names.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::HttpError;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::marker::{FileStore, MARKER, Marker};
use super::staging::{Durability, MANIFESTS, Staging};
use super::{Destination, Origin, Receipt};
use crate::fault::{Passing, crash_point};
use crate::format::Encoding;
use crate::model::Batch;

/// A larger file is uploaded in parts of this size, which is the least that S3 accepts.
const PART_BYTES: usize = 5 << 20;

/// A prefix in an S3 bucket. The `AWS_` variables of the environment say how to reach it.
pub struct Bucket {
    url: String,
    prefix: String,
    store: AmazonS3,
    runtime: Runtime,
    encoding: Encoding,
    staged: Option<(Staging, TempDir)>,
    sealed: Option<(Vec<String>, TempDir)>,
    marker: Option<Marker>,
}

impl Bucket {
    /// From `s3://BUCKET/PREFIX`.
    pub fn new(url: &str, encoding: Encoding) -> Result<Self> {
        let rest = url.split_once("://").map_or("", |(_, rest)| rest).trim_end_matches('/');
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let named =
            !bucket.is_empty() && bucket.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'));
        ensure!(named, "give s3://BUCKET/PREFIX, with the keys and any endpoint in the AWS_ variables");
        object_store::path::Path::parse(prefix).context("the prefix after s3://BUCKET/ is not valid")?;
        let retry = RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        if endpoints.iter().find_map(|key| builder.get_config_value(key)).is_some_and(|url| url.starts_with("http://"))
        {
            builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true");
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            url: format!("s3://{rest}"),
            prefix: prefix.to_owned(),
            store: builder.build()?,
            runtime,
            encoding,
            staged: None,
            sealed: None,
            marker: None,
        })
    }

    fn object(&self, path: &str) -> Result<object_store::path::Path> {
        Ok(object_store::path::Path::parse(format!("{}/{path}", self.prefix))?)
    }

    /// A location may come from the source's bookkeeping, so a location in another bucket is never followed.
    fn object_in(&self, location: &str, path: &str) -> Result<object_store::path::Path> {
        let bucket = self.url.strip_suffix(&self.prefix).unwrap_or_default().trim_end_matches('/');
        let prefix = location.strip_prefix(bucket).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let prefix = prefix.with_context(|| format!("\"{location}\" is not in the bucket \"{bucket}\""))?;
        Ok(object_store::path::Path::parse(format!("{}/{path}", prefix.trim_start_matches('/')))?)
    }

    async fn upload(&self, from: &Path, to: &str) -> Result<()> {
        let mut file = std::fs::File::open(from)?;
        let object = self.object(to)?;
        if file.metadata()?.len() <= PART_BYTES as u64 {
            return Ok(self.store.put(&object, std::fs::read(from)?.into()).await.map(drop)?);
        }
        let mut upload = WriteMultipart::new_with_chunk_size(self.store.put_multipart(&object).await?, PART_BYTES);
        loop {
            let mut part = Vec::with_capacity(PART_BYTES);
            if (&mut file).take(PART_BYTES as u64).read_to_end(&mut part)? == 0 {
                return Ok(upload.finish().await.map(drop)?);
            }
            upload.put(part.into());
            upload.wait_for_capacity(3).await?;
            crash_point("uploaded-part");
        }
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let message = format!("cannot write to \"{}\", so nothing was purged ({error})", self.url);
        match error.chain().any(|cause| cause.is::<HttpError>()) || message.contains("status code: 5") {
            true => Passing::Unreachable(message).into(),
            false => anyhow!("{message}; check the bucket, and the AWS_ variables"),
        }
    }
}

impl Destination for Bucket {
    fn place(&self) -> String {
        "object storage".into()
    }

    /// Writes and deletes a probe on the first drain. A user who may only write has no other way to tell that the
    /// bucket exists.
    fn open(&mut self, origin: &Origin) -> Result<Option<i64>> {
        if origin.first {
            let probe = self.object(&format!("{MANIFESTS}/.{}", origin.token))?;
            self.runtime.block_on(self.store.put(&probe, "".into())).map_err(|error| self.explain(error.into()))?;
            self.runtime.block_on(self.store.delete(&probe)).ok();
        }
        Ok(None)
    }

    fn stage(&mut self, batch: &Batch) -> Result<()> {
        let folder = tempfile::tempdir().context("cannot make a temporary directory; set TMPDIR")?;
        self.staged = Some((Staging::new(self.encoding, folder.path().into(), Durability::Temporary), folder));
        self.extend(batch).map(drop)
    }

    fn gathers(&self) -> bool {
        self.encoding.gathers()
    }

    fn extend(&mut self, piece: &Batch) -> Result<bool> {
        self.encoding.check(piece)?;
        let (staging, _) = self.staged.as_mut().context("no batch is staged")?;
        staging.add(piece).context("cannot write to the temporary directory; set TMPDIR")
    }

    fn seal(&mut self, batch: &Batch) -> Result<Receipt> {
        let (staging, folder) = self.staged.take().context("no batch is staged")?;
        self.sealed = Some((staging.seal(batch)?, folder));
        Ok(Receipt::None)
    }

    fn commit(&mut self, batch: &Batch, _receipt: &Receipt) -> Result<()> {
        let (paths, folder) = self.sealed.take().context("no batch is staged")?;
        if let Some(marker) = &self.marker {
            ensure!(marker.still_owns(self)?, "\"{}\" was taken over during the drain; drain again", self.url);
            self.write_marker(&self.url, &marker.for_batch(batch.number, self.encoding).text())?;
            crash_point("published-marker");
        }
        for (index, path) in paths.iter().enumerate() {
            let from = folder.path().join(index.to_string());
            self.runtime.block_on(self.upload(&from, path)).map_err(|error| self.explain(error))?;
            crash_point("published-file");
        }
        Ok(())
    }

    fn file_store(&mut self) -> Option<&mut dyn FileStore> {
        Some(self)
    }

    fn encoding(&mut self) -> Option<&mut Encoding> {
        Some(&mut self.encoding)
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(if self.gathers() { 60 } else { 5 })
    }
}

impl FileStore for Bucket {
    fn location(&self) -> String {
        self.url.clone()
    }

    fn read(&self, location: &str, path: &str, bytes: u64) -> Result<Option<Vec<u8>>> {
        let object = self.object_in(location, path)?;
        match self.runtime.block_on(self.store.get_range(&object, 0..bytes)) {
            Ok(text) => Ok(Some(text.into())),
            // S3 refuses the read of a missing object to a user who may not list the bucket.
            Err(object_store::Error::NotFound { .. } | object_store::Error::PermissionDenied { .. }) => Ok(None),
            Err(error) => Err(self.explain(error.into())),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listed = self.runtime.block_on(self.store.list_with_delimiter(Some(&self.object(folder)?)));
        match listed.map_err(|error| self.explain(error.into())) {
            Ok(listed) => Ok(listed.objects.iter().filter_map(|file| Some(file.location.filename()?.into())).collect()),
            Err(error) if Passing::of(&error).is_some() => Err(error),
            // A drain needs no right to list.
            Err(_) => Ok(Vec::new()),
        }
    }

    fn write_marker(&self, location: &str, text: &[u8]) -> Result<()> {
        let object = self.object_in(location, MARKER)?;
        let written = self.runtime.block_on(self.store.put(&object, text.to_vec().into()));
        written.map(drop).map_err(|error| self.explain(error.into()))
    }

    fn mark_batches(&mut self, marker: Marker) {
        self.marker = Some(marker);
    }
}
