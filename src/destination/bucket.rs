//! Object storage, in the layout of a directory. A batch that was cut short is written again under its name.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::HttpError;
use object_store::{ClientConfigKey, ObjectStoreExt, RetryConfig, WriteMultipart};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::staging::{MANIFESTS, Staging};
use super::{Destination, Origin, Receipt};
use crate::fault::{Passing, crash_point};
use crate::format::Encoding;
use crate::model::Batch;

/// A larger file goes up in parts of this size, which is the least that S3 takes.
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
        let (url, prefix, store) = (format!("s3://{rest}"), prefix.to_owned(), builder.build()?);
        Ok(Self { url, prefix, store, runtime, encoding, staged: None, sealed: None })
    }

    fn object(&self, path: &str) -> Result<object_store::path::Path> {
        Ok(object_store::path::Path::parse(format!("{}/{path}", self.prefix))?)
    }

    async fn upload(&self, from: &Path, to: &str) -> Result<()> {
        let (mut file, object) = (std::fs::File::open(from)?, self.object(to)?);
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
        let message = format!("cannot write to {}, so nothing was purged ({error})", self.url);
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

    /// A user who may only write can tell that the bucket is there in no other way.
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
        self.staged = Some((Staging::new(self.encoding, folder.path().into(), false), folder));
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

    fn commit(&mut self, _batch: &Batch, _receipt: &Receipt) -> Result<()> {
        let (paths, folder) = self.sealed.take().context("no batch is staged")?;
        for (index, path) in paths.iter().enumerate() {
            let from = folder.path().join(index.to_string());
            self.runtime.block_on(self.upload(&from, path)).map_err(|error| self.explain(error))?;
            crash_point("published-file");
        }
        Ok(())
    }

    fn interval(&self) -> Duration {
        Duration::from_secs(if self.gathers() { 60 } else { 5 })
    }
}
