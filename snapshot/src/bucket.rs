use std::{fs::DirBuilder, io, os::unix::fs::DirBuilderExt, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt, local::LocalFileSystem, path::Path, prefix::PrefixStore};
use url::Url;

/// For one object of at most a few MiB, with its retries. An actor is paused, and its callers wait, all this time.
const OBJECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The cluster's snapshot location. All paths are relative to it.
#[derive(Clone)]
pub struct Bucket {
    pub(crate) store: Arc<dyn ObjectStore>,
    url: String,
}

#[derive(Debug, thiserror::Error)]
pub enum BucketError {
    #[error("{0:?} is not a snapshot location; use a directory, or a file://, s3://, gs:// or az:// URL")]
    Location(String),
    #[error(transparent)]
    Store(#[from] object_store::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0} is damaged, or is not the object that was stored there")]
    Damaged(Path),
    #[error("{path} has format {found}, which needs a newer Loam")]
    NewerFormat { path: Path, found: u8 },
    #[error("the snapshot location did not answer within {OBJECT_TIMEOUT:?}")]
    Silent,
    #[error("the data does not match its digest {0}")]
    WrongDigest(loam_proto::Digest),
}

impl BucketError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Store(object_store::Error::NotFound { .. }))
    }
}

pub(crate) async fn in_time<T>(call: impl Future<Output = object_store::Result<T>>) -> Result<T, BucketError> {
    Ok(tokio::time::timeout(OBJECT_TIMEOUT, call).await.map_err(|_| BucketError::Silent)??)
}

fn parse(location: &str) -> Result<Url, BucketError> {
    let url = if location.contains("://") {
        Url::parse(location).ok()
    } else {
        Url::from_file_path(std::path::absolute(location)?).ok()
    };
    url.ok_or_else(|| BucketError::Location(location.to_owned()))
}

impl Bucket {
    /// The one way to write `location` as a URL.
    pub fn url_for(location: &str) -> Result<String, BucketError> {
        Ok(parse(location)?.as_str().trim_end_matches('/').to_owned())
    }

    /// Opens a directory or URL. A cloud's credentials and endpoint come from its usual environment variables.
    pub fn open(location: &str) -> Result<Self, BucketError> {
        let bad = || BucketError::Location(location.to_owned());
        let url = parse(location)?;
        let store: Arc<dyn ObjectStore> = match url.scheme() {
            "file" => {
                let dir = url.to_file_path().map_err(|()| bad())?;
                // Imported images lie there in clear.
                let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
                made.map_err(|error| io::Error::new(error.kind(), format!("cannot make {}: {error}", dir.display())))?;
                // Without fsync, an acknowledged suspend would not survive a power cut.
                Arc::new(LocalFileSystem::new_with_prefix(dir)?.with_fsync(true).with_automatic_cleanup(true))
            }
            scheme @ ("s3" | "gs" | "az") => {
                let family = match scheme {
                    "s3" => "aws_",
                    "gs" => "google_",
                    _ => "azure_",
                };
                let variables = std::env::vars().map(|(name, value)| (name.to_ascii_lowercase(), value));
                let (store, prefix) =
                    object_store::parse_url_opts(&url, variables.filter(|v| v.0.starts_with(family)))?;
                Arc::new(PrefixStore::new(store, prefix))
            }
            _ => return Err(bad()),
        };
        Ok(Self { store, url: Self::url_for(location)? })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The path of `url` within this location, if it lies there.
    pub fn path_of<'u>(&self, url: &'u str) -> Option<&'u str> {
        let rest = url.trim_end_matches('/').strip_prefix(&self.url)?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    /// Writes and deletes an object, so that a wrong bucket or credential shows before an actor depends on it.
    pub async fn check(&self) -> Result<(), BucketError> {
        let path = Path::from(format!("check-{:016x}", rand::random::<u64>()));
        in_time(self.store.put(&path, "".into())).await?;
        in_time(self.store.delete(&path)).await
    }

    /// Deletes every object under `prefix`.
    pub async fn delete(&self, prefix: &str) -> Result<(), BucketError> {
        let objects = self.store.list(Some(&prefix.into())).map_ok(|object| object.location).boxed();
        let mut deleted = self.store.delete_stream(objects);
        while let Some(outcome) = deleted.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_inside_only_at_a_whole_segment() {
        let dir = tempfile::tempdir().unwrap();
        let bucket = Bucket::open(dir.path().to_str().unwrap()).unwrap();
        let url = |tail| format!("{}{tail}", bucket.url());
        assert_eq!(bucket.path_of(&url("/")), Some(""));
        assert_eq!(bucket.path_of(&url("/team/a/")), Some("team/a"));
        assert_eq!(bucket.path_of(&url("-other")), None);
    }

    #[test]
    fn a_store_that_would_forget_is_refused() {
        assert!(matches!(Bucket::open("memory:///"), Err(BucketError::Location(_))));
    }
}
