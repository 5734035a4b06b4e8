//! A scheduler's object store, as its workers and drivers access it.

use std::{fs::File, ops::Range, sync::Arc, time::Duration};

use blockx_common::{Result, api::Fleet, bail};
use blockx_platform::http;
use blockx_storage::store::{FileMetadata, PendingRead, S3Store, Store, coalesce_ranges};
use bytes::Bytes;
use tempfile::TempPath;

use super::SchedulerClient;

const MIN_UPLOAD_BYTES_PER_SECOND: u64 = 100_000;

/// Reads and uploads table files. Only the scheduler can list or delete them.
pub struct RemoteStore {
    pub client: Arc<SchedulerClient>,
    /// If set, reads go directly to S3, and uploads go to URLs that the scheduler presigns, so the credentials need no
    /// write permission. If `None`, the scheduler proxies all bytes.
    pub s3_store: Option<S3Store>,
}

impl Store for RemoteStore {
    fn put(&self, key: &str, file: TempPath) -> Result<()> {
        let client = &*self.client;
        // A stalled upload must time out, because heartbeats keep renewing its task's lease.
        let timeout = Duration::from_secs(30 + std::fs::metadata(&file)?.len() / MIN_UPLOAD_BYTES_PER_SECOND);
        let build_request = |url: &str| client.agent.put(url).config().timeout_global(Some(timeout)).build();
        let presigned_url =
            if self.s3_store.is_some() { Fleet::sign_upload_url(client, key.to_owned())? } else { None };
        let Some(presigned_url) = presigned_url else {
            let url = format!("{}/files/{key}", client.base_url);
            client.send_with_retries(|| client.add_authorization(build_request(&url)).send(File::open(&file)?))?;
            return Ok(());
        };
        // `presigned_url` is a credential. S3's error bodies contain it, so no message includes a body.
        match build_request(&presigned_url).send(File::open(&file)?).and_then(http::read_response) {
            Ok((..300, _)) => Ok(()),
            Ok((status, _)) => bail!(Unavailable, "S3 returned HTTP {status} for the upload of {key}"),
            Err(error) => {
                let message = error.to_string().replace(&presigned_url, "[presigned URL]");
                bail!(Unavailable, "cannot upload {key} to S3: {message}")
            }
        }
    }

    fn read(&self, key: &str, ranges: Vec<Range<u64>>) -> PendingRead {
        if let Some(s3_store) = &self.s3_store {
            return s3_store.read(key, ranges);
        }
        let client = self.client.clone();
        let key = key.to_owned();
        let (merged_ranges, split_responses) = coalesce_ranges(ranges);
        let download_thread = std::thread::spawn(move || {
            merged_ranges.into_iter().map(|range| download_range(&client, &key, range)).collect::<Result<_>>()
        });
        Box::new(move || {
            let responses = download_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(split_responses(responses))
        })
    }

    fn list(&self, _prefix: &str) -> Result<Vec<FileMetadata>> {
        bail!("only the scheduler can list table files")
    }

    fn delete(&self, _key: &str) -> Result<()> {
        bail!("only the scheduler can delete table files")
    }
}

fn download_range(client: &SchedulerClient, key: &str, range: Range<u64>) -> Result<Bytes> {
    let url = format!("{}/files/{key}?start={}&end={}", client.base_url, range.start, range.end);
    let body = client.send_with_retries(|| client.add_authorization(client.agent.get(&url)).call())?;
    Ok(Bytes::from(body))
}
