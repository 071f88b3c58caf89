//! Images, as the read-only EROFS files that sandboxes map.
//!
//! Saved memory refers to that file by offset, so every node must have the very same bytes. The first node to need an
//! image builds its root and publishes it in the bucket, and all others take that one.

mod import;
mod layer;
mod oci;
mod user;

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use fs_err::File;
use loam_proto::{Digest, ImageRef};
use loam_snapshot::{Bucket, BucketError, Bundle, BundleKey};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::OnceCell, task::spawn_blocking};

pub use self::import::{Blob, Packed, pack};
use self::{oci::read_json, user::User};

/// The program that builds roots, and the Debian package that has it.
pub const MKFS: (&str, &str) = ("mkfs.erofs", "erofs-utils");

/// Names the layout of a root: `ROOT_FILE` and `PROCESS_FILE`.
const FORMAT: &str = "v1";
const ROOT_FILE: &str = "root.erofs";
const PROCESS_FILE: &str = "process.json";

pub(crate) struct Image {
    pub root: PathBuf,
    pub process: Process,
}

/// How the image asks to be run.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Process {
    pub entrypoint: Vec<String>,
    pub arguments: Vec<String>,
    pub env: Vec<String>,
    pub cwd: String,
    pub user: User,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ImageError {
    #[error("{0} is not in this cluster; bring it in with `loam image import`")]
    NotImported(ImageRef),
    #[error("the image cannot be unpacked")]
    Unusable(#[source] io::Error),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Blames the image for a failure to unpack it, unless the node is plainly at fault.
fn unusable(error: io::Error) -> ImageError {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::OutOfMemory => error.into(),
        _ => ImageError::Unusable(error),
    }
}

pub(crate) struct Images {
    bucket: Bucket,
    dir: PathBuf,
    scratch: PathBuf,
    ready: Mutex<HashMap<Digest, Arc<OnceCell<Arc<Image>>>>>,
}

impl Images {
    pub fn new(bucket: Bucket, dir: PathBuf, scratch: PathBuf) -> io::Result<Self> {
        let dir = dir.join(FORMAT);
        fs_err::create_dir_all(&dir)?;
        Ok(Self { bucket, dir, scratch, ready: Mutex::default() })
    }

    pub async fn get(&self, reference: &ImageRef) -> Result<Arc<Image>, ImageError> {
        let cell = self.ready.lock().entry(reference.digest).or_default().clone();
        let load = || async {
            let dir = self.dir.join(reference.digest.hex());
            if !dir.try_exists()? {
                self.install(reference, dir.clone()).await?;
            }
            Ok(Arc::new(Image { root: dir.join(ROOT_FILE), process: read_json(&dir.join(PROCESS_FILE))? }))
        };
        cell.get_or_try_init(load).await.cloned()
    }

    async fn install(&self, reference: &ImageRef, dir: PathBuf) -> Result<(), ImageError> {
        let digest = reference.digest;
        // The layers are stored in clear, so this key need not be secret. It still detects damage.
        let published = Bundle { prefix: format!("images/roots/{FORMAT}/{}", digest.hex()), key: BundleKey(digest.0) };
        let staged = tempfile::tempdir_in(&self.scratch)?;
        match self.bucket.download(&published, staged.path()).await {
            Err(error) if error.is_not_found() => {
                self.build(reference, staged.path()).await?;
                if self.bucket.upload(&published, staged.path()).await? == loam_snapshot::Uploaded::Second {
                    self.bucket.download(&published, staged.path()).await?;
                }
            }
            downloaded => downloaded?,
        }
        let keep = move || {
            for name in [ROOT_FILE, PROCESS_FILE, "."] {
                File::open(staged.path().join(name))?.sync_all()?;
            }
            fs_err::rename(staged.keep(), dir)
        };
        Ok(spawn_blocking(keep).await.map_err(io::Error::from)??)
    }

    async fn build(&self, reference: &ImageRef, into: &Path) -> Result<(), ImageError> {
        if !self.bucket.has_blob(reference.digest).await? {
            return Err(ImageError::NotImported(reference.clone()));
        }
        let work = tempfile::tempdir_in(&self.scratch)?;
        let (blob, tree) = (work.path().join("blob"), work.path().join("tree"));
        self.bucket.get_blob(reference.digest, &blob).await?;
        let manifest: oci::Manifest = read_json(&blob).map_err(unusable)?;
        self.bucket.get_blob(manifest.config.digest, &blob).await?;
        let config = read_json::<oci::ImageConfig>(&blob).map_err(unusable)?.config.unwrap_or_default();

        fs_err::create_dir(&tree)?;
        for layer in manifest.layers {
            self.bucket.get_blob(layer.digest, &blob).await?;
            let (blob, tree) = (blob.clone(), tree.clone());
            let apply = move || layer::apply(|| layer::open(&blob, &layer.media_type), &tree);
            spawn_blocking(apply).await.map_err(io::Error::from)?.map_err(unusable)?;
        }
        let into = into.to_owned();
        let finish = move || make_root(&tree, config, &into).and_then(|()| work.close());
        spawn_blocking(finish).await.map_err(io::Error::from)?.map_err(unusable)
    }
}

fn make_root(tree: &Path, config: oci::RunConfig, into: &Path) -> io::Result<()> {
    let database = |name| layer::read_within(tree, name);
    let user = User::resolve(&config.user.unwrap_or_default(), &database("etc/passwd"), &database("etc/group"))?;
    let cwd = Path::new("/").join(config.working_dir.unwrap_or_default());
    layer::add_essentials(tree, &cwd)?;
    let process = Process {
        entrypoint: config.entrypoint.unwrap_or_default(),
        arguments: config.cmd.unwrap_or_default(),
        env: config.env.unwrap_or_default(),
        cwd: cwd.to_string_lossy().into_owned(),
        user,
    };
    fs_err::write(into.join(PROCESS_FILE), serde_json::to_vec(&process)?)?;
    make_erofs(tree, &into.join(ROOT_FILE))
}

pub fn make_erofs(tree: &Path, file: &Path) -> io::Result<()> {
    // gVisor reads neither compressed files nor tails that are packed with their inodes.
    let mkfs = Command::new(MKFS.0).args(["--quiet", "-E", "noinline_data"]).arg(file).arg(tree).output();
    let mkfs = mkfs.map_err(|error| io::Error::other(format!("cannot run {}: {error}", MKFS.0)))?;
    if mkfs.status.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("{} failed: {}", MKFS.0, String::from_utf8_lossy(&mkfs.stderr).trim())))
}
