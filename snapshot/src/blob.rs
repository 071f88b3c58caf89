//! The blobs of imported images, stored as they are under their digests.

use std::{io, path::Path as LocalPath, pin::pin};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use loam_proto::Digest;
use object_store::{ObjectStoreExt, buffered::BufWriter, path::Path};
use tokio::io::AsyncWriteExt;

use crate::{Bucket, BucketError};

fn path(digest: Digest) -> Path {
    format!("images/blobs/sha256/{}", digest.hex()).into()
}

/// Copies the chunks, and fails at the end unless they add up to `digest`.
async fn copy_checked(
    digest: Digest,
    chunks: impl Stream<Item = Result<Bytes, BucketError>>,
    to: &mut (impl AsyncWriteExt + Unpin),
) -> Result<(), BucketError> {
    let (mut chunks, mut hash) = (pin!(chunks), Context::new(&SHA256));
    while let Some(chunk) = chunks.try_next().await? {
        hash.update(&chunk);
        to.write_all(&chunk).await?;
    }
    if hash.finish().as_ref() == digest.0 { Ok(()) } else { Err(BucketError::WrongDigest(digest)) }
}

impl Bucket {
    /// Stores a blob, unless it is cut short or does not match `digest`.
    pub async fn put_blob(
        &self,
        digest: Digest,
        chunks: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<(), BucketError> {
        let mut object = BufWriter::new(self.store.clone(), path(digest));
        match copy_checked(digest, chunks.err_into(), &mut object).await {
            Ok(()) => Ok(object.shutdown().await?),
            Err(error) => {
                object.abort().await?;
                Err(error)
            }
        }
    }

    pub async fn has_blob(&self, digest: Digest) -> Result<bool, BucketError> {
        match self.store.head(&path(digest)).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn get_blob(&self, digest: Digest, file: &LocalPath) -> Result<(), BucketError> {
        let chunks = self.store.get(&path(digest)).await?.into_stream();
        let mut file = tokio::io::BufWriter::with_capacity(1 << 20, fs_err::tokio::File::create(file).await?);
        copy_checked(digest, chunks.err_into(), &mut file).await?;
        Ok(file.flush().await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_blob_is_stored_only_under_its_own_digest() {
        let dir = tempfile::tempdir().unwrap();
        let bucket = Bucket::open(dir.path().to_str().unwrap()).unwrap();
        let digest: Digest = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad".parse().unwrap();
        let put = |text: &'static str| bucket.put_blob(digest, futures::stream::iter([Ok(text.into())]));
        assert!(matches!(put("abd").await, Err(BucketError::WrongDigest(_))));
        assert!(!bucket.has_blob(digest).await.unwrap());
        put("abc").await.unwrap();
        assert!(bucket.has_blob(digest).await.unwrap());
    }
}
