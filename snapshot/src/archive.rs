//! An archive is a stream of chunks as one object, such as a backup.
//!
//! ```text
//! "LOAM-ARC", id u64, then for each chunk: length u32, the chunk sealed under "<id>/<number>"
//! ```
//!
//! An empty chunk ends it. So no chunk can be dropped, moved, or taken from another archive unnoticed.

use std::{io, pin::pin};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use object_store::{ObjectStoreExt, buffered::BufWriter, path::Path};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::io::StreamReader;

use crate::{Bucket, BucketError, BundleKey};

const MAGIC: u64 = u64::from_be_bytes(*b"LOAM-ARC");
const MAX_CHUNK_BYTES: usize = 32 << 20;

fn place(id: u64, number: u64) -> Path {
    format!("{id:016x}/{number}").into()
}

impl Bucket {
    /// The object appears only if all `chunks` were written. None may be empty.
    pub async fn write_archive(
        &self,
        name: &str,
        key: BundleKey,
        chunks: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<(), BucketError> {
        let (mut object, id) = (BufWriter::new(self.store.clone(), name.into()), rand::random());
        let write = async {
            object.write_all(&[MAGIC.to_be_bytes(), u64::to_be_bytes(id)].concat()).await?;
            let mut chunks = pin!(chunks);
            for number in 0.. {
                let chunk = chunks.try_next().await?;
                let last = chunk.is_none();
                let sealed =
                    tokio::task::spawn_blocking(move || key.seal(&place(id, number), &chunk.unwrap_or_default()))
                        .await??;
                object.write_u32(sealed.len().try_into().map_err(io::Error::other)?).await?;
                object.write_all(&sealed).await?;
                if last {
                    break;
                }
            }
            io::Result::Ok(())
        };
        match write.await {
            Ok(()) => Ok(object.shutdown().await?),
            Err(error) => object.abort().await.map_err(Into::into).and(Err(error.into())),
        }
    }

    /// Returns the archive's id and its chunks. They end with an error unless the archive is whole.
    pub async fn read_archive(
        &self,
        name: &str,
        key: BundleKey,
    ) -> Result<(u64, impl Stream<Item = io::Result<Bytes>> + Send + use<>), BucketError> {
        let mut object = StreamReader::new(self.store.get(&name.into()).await?.into_stream());
        if object.read_u64().await.ok() != Some(MAGIC) {
            return Err(BucketError::Damaged(name.into()));
        }
        let id = object.read_u64().await?;
        let chunks = stream::try_unfold((object, 0), move |(mut object, number)| async move {
            let mut sealed = Vec::new();
            let length =
                object.read_u32().await.unwrap_or_default().min(MAX_CHUNK_BYTES.try_into().unwrap_or(u32::MAX));
            (&mut object).take(length.into()).read_to_end(&mut sealed).await?;
            let chunk =
                key.unseal(&place(id, number), sealed.into(), MAX_CHUNK_BYTES).map_err(|error| match error {
                    BucketError::Damaged(_) if number == 0 => io::Error::other("the key does not open it"),
                    BucketError::Damaged(_) => io::Error::other("it is damaged or cut short"),
                    other => io::Error::other(other),
                })?;
            Ok((!chunk.is_empty()).then(|| (chunk.into(), (object, number + 1))))
        });
        Ok((id, chunks))
    }

    /// The names of the objects that lie directly in the location, in order.
    pub async fn names(&self) -> Result<Vec<String>, BucketError> {
        let mut names: Vec<String> =
            self.store.list_with_delimiter(None).await?.objects.into_iter().map(|o| o.location.into()).collect();
        names.sort();
        Ok(names)
    }

    pub async fn delete_archive(&self, name: &str) -> Result<(), BucketError> {
        Ok(self.store.delete(&name.into()).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_archive_is_read_whole_or_not_at_all() {
        let dir = tempfile::tempdir().unwrap();
        let (bucket, key) = (Bucket::open(dir.path().to_str().unwrap()).unwrap(), BundleKey::generate());
        let chunks = |end: io::Result<&'static str>| stream::iter([Ok("one".into()), end.map(Bytes::from)]);
        assert!(bucket.write_archive("a", key, chunks(Err(io::ErrorKind::Other.into()))).await.is_err());
        assert!(bucket.names().await.unwrap().is_empty());

        bucket.write_archive("a", key, chunks(Ok("two"))).await.unwrap();
        let read = async |key| bucket.read_archive("a", key).await.ok()?.1.try_collect::<Vec<_>>().await.ok();
        assert_eq!(read(key).await.unwrap(), ["one", "two"]);
        assert_eq!(read(BundleKey::generate()).await, None);
        let whole = fs_err::read(dir.path().join("a")).unwrap();
        for cut in 0..whole.len() {
            fs_err::write(dir.path().join("a"), &whole[..cut]).unwrap();
            assert_eq!(read(key).await, None, "cut at {cut}");
        }
    }
}
