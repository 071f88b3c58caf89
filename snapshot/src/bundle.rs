//! A bundle is a flat directory of files, stored as packs and then a manifest.
//!
//! It exists once its manifest does, and never changes: of several uploads to one prefix, the first to finish wins.

use std::{io, path::Path as LocalPath, sync::Arc};

use bytes::Bytes;
use fs_err::{File, os::unix::fs::FileExt};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, PutMode, path::Path};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::{Bucket, BucketError, BundleKey, bucket::in_time};

/// With `PACKS_IN_FLIGHT`, this bounds the memory of a transfer.
const PACK_BYTES: usize = 2 << 20;
const PACKS_IN_FLIGHT: usize = 8;

/// Where a bundle lies, and what opens it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub prefix: String,
    pub key: BundleKey,
}

#[derive(Debug, PartialEq)]
pub enum Uploaded {
    First,
    /// Another upload's files are the ones stored.
    Second,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    /// Keeps the packs of rival uploads apart.
    upload: String,
    files: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    name: String,
    size: u64,
}

struct Pack {
    path: Path,
    file: Arc<File>,
    offset: u64,
    length: usize,
}

impl Bundle {
    fn path(&self, name: &str) -> Path {
        format!("{}/{name}", self.prefix).into()
    }

    fn packs(&self, manifest: &Manifest, open: impl Fn(&str) -> io::Result<File>) -> io::Result<Vec<Pack>> {
        let mut packs = Vec::new();
        for Listed { name, size } in &manifest.files {
            let file = Arc::new(open(name)?);
            for offset in (0..*size).step_by(PACK_BYTES) {
                let length = usize::try_from(size - offset).unwrap_or(PACK_BYTES).min(PACK_BYTES);
                let path = self.path(&format!("{}/{}", manifest.upload, packs.len()));
                packs.push(Pack { path, file: file.clone(), offset, length });
            }
        }
        Ok(packs)
    }
}

impl Bucket {
    /// Stores the files in `dir`. They are durable when this returns.
    pub async fn upload(&self, bundle: &Bundle, dir: &LocalPath) -> Result<Uploaded, BucketError> {
        let list = |entry: io::Result<fs_err::DirEntry>| {
            let entry = entry?;
            Ok(Listed { name: entry.file_name().to_string_lossy().into_owned(), size: entry.metadata()?.len() })
        };
        let files = fs_err::read_dir(dir)?.map(list).collect::<io::Result<_>>()?;
        let manifest = Manifest { upload: format!("{:016x}", rand::random::<u64>()), files };

        let key = bundle.key;
        let put = |pack: Pack| async move {
            let path = pack.path.clone();
            let sealed = spawn_blocking(move || {
                let mut data = vec![0; pack.length];
                pack.file.read_exact_at(&mut data, pack.offset)?;
                key.seal(&pack.path, &data)
            });
            in_time(self.store.put(&path, sealed.await.map_err(io::Error::from)??.into())).await.map(drop)
        };
        let packs = bundle.packs(&manifest, |name| File::open(dir.join(name)))?;
        stream::iter(packs).map(Ok).try_for_each_concurrent(PACKS_IN_FLIGHT, put).await?;

        let path = bundle.path("manifest");
        let sealed = key.seal(&path, &serde_json::to_vec(&manifest).map_err(io::Error::from)?)?;
        match in_time(self.store.put_opts(&path, sealed.into(), PutMode::Create.into())).await {
            Err(BucketError::Store(object_store::Error::AlreadyExists { .. })) => {}
            stored => return stored.map(|_| Uploaded::First),
        }
        // The client repeats a put whose answer was lost, so the manifest that is there may be ours.
        if self.manifest(bundle).await?.upload == manifest.upload {
            return Ok(Uploaded::First);
        }
        self.delete(bundle.path(&manifest.upload).as_ref()).await.map(|()| Uploaded::Second)
    }

    /// Writes the bundle's files into `dir`.
    pub async fn download(&self, bundle: &Bundle, dir: &LocalPath) -> Result<(), BucketError> {
        let manifest = self.manifest(bundle).await?;
        if manifest.files.iter().any(|file| file.name.contains('/')) {
            return Err(BucketError::Damaged(bundle.path("manifest")));
        }
        let key = bundle.key;
        let get = |pack: Pack| async move {
            let object = self.object(&pack.path).await?;
            let written = spawn_blocking(move || {
                let data = key.unseal(&pack.path, object, pack.length)?;
                Ok::<_, BucketError>(pack.file.write_all_at(&data, pack.offset)?)
            });
            written.await.map_err(io::Error::from)?
        };
        let packs = bundle.packs(&manifest, |name| File::create(dir.join(name)))?;
        stream::iter(packs).map(Ok).try_for_each_concurrent(PACKS_IN_FLIGHT, get).await
    }

    async fn object(&self, path: &Path) -> Result<Bytes, BucketError> {
        in_time(async { self.store.get(path).await?.bytes().await }).await
    }

    async fn manifest(&self, bundle: &Bundle) -> Result<Manifest, BucketError> {
        let path = bundle.path("manifest");
        let json = bundle.key.unseal(&path, self.object(&path).await?, PACK_BYTES)?;
        serde_json::from_slice(&json).map_err(|_| BucketError::Damaged(path))
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use tempfile::{TempDir, tempdir};

    use super::*;

    const CANARY: &[u8] = b"a secret of the actor's";

    struct Stored {
        bucket: Bucket,
        bundle: Bundle,
        location: TempDir,
        source: TempDir,
    }

    impl Stored {
        async fn new() -> Self {
            let (location, source) = (tempdir().unwrap(), tempdir().unwrap());
            fs_err::write(source.path().join("pages"), CANARY.repeat(PACK_BYTES / 10)).unwrap();
            fs_err::write(source.path().join("empty"), "").unwrap();
            let bucket = Bucket::open(location.path().to_str().unwrap()).unwrap();
            let bundle = Bundle { prefix: "a/b".into(), key: BundleKey::generate() };
            assert_eq!(bucket.upload(&bundle, source.path()).await.unwrap(), Uploaded::First);
            Self { bucket, bundle, location, source }
        }

        async fn objects(&self) -> Vec<PathBuf> {
            let paths =
                self.bucket.store.list(None).map_ok(|object| self.location.path().join(object.location.as_ref()));
            let mut paths: Vec<_> = paths.try_collect().await.unwrap();
            paths.sort();
            paths
        }

        async fn pages(&self) -> Result<Vec<u8>, BucketError> {
            let dir = tempdir().unwrap();
            self.bucket.download(&self.bundle, dir.path()).await?;
            assert_eq!(fs_err::read(dir.path().join("empty")).unwrap(), b"");
            Ok(fs_err::read(dir.path().join("pages")).unwrap())
        }
    }

    #[tokio::test]
    async fn files_come_back_whole_and_are_never_stored_in_clear() {
        let stored = Stored::new().await;
        assert_eq!(stored.pages().await.unwrap(), CANARY.repeat(PACK_BYTES / 10));
        for object in stored.objects().await {
            assert!(!fs_err::read(object).unwrap().windows(CANARY.len()).any(|window| window == CANARY));
        }
        stored.bucket.delete(&stored.bundle.prefix).await.unwrap();
        assert_eq!(fs_err::read_dir(stored.location.path()).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn a_swapped_pack_is_refused() {
        let stored = Stored::new().await;
        let objects = stored.objects().await;
        fs_err::copy(&objects[0], &objects[1]).unwrap();
        assert!(matches!(stored.pages().await, Err(BucketError::Damaged(_))));
    }

    #[tokio::test]
    async fn a_second_upload_changes_nothing_and_leaves_nothing() {
        let stored = Stored::new().await;
        let before = stored.objects().await;
        fs_err::write(stored.source.path().join("pages"), "other").unwrap();
        assert_eq!(stored.bucket.upload(&stored.bundle, stored.source.path()).await.unwrap(), Uploaded::Second);
        assert_eq!(stored.objects().await, before);
        assert!(stored.pages().await.unwrap().starts_with(CANARY));
    }
}
