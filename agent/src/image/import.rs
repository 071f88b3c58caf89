//! Turns what a user has on disk into the blobs of one OCI image.

use std::{
    fs::Permissions,
    io::{self, BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{Context, SHA256};
use fs_err::File;
use itertools::Itertools;
use loam_proto::Digest;
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use super::oci::{Descriptor, Index, Manifest, architecture, read_json};

const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const MAX_INDEX_DEPTH: usize = 4;

pub struct Blob {
    pub digest: Digest,
    pub file: PathBuf,
}

pub struct Packed {
    /// The layers and the configuration. They must be stored before the manifest that names them.
    pub parts: Vec<Blob>,
    pub manifest: Blob,
    _scratch: TempDir,
}

/// Reads a root directory, an OCI layout, or the archive of one that `docker save` writes.
pub fn pack(source: &Path) -> io::Result<Packed> {
    // The image may hold files that only their owner can read.
    let scratch = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let work = scratch.path();
    let (parts, manifest) = if !fs_err::metadata(source)?.is_dir() {
        from_archive(source, work)?
    } else if source.join("oci-layout").try_exists()? {
        from_layout(source)?
    } else {
        from_root(source, work)?
    };
    Ok(Packed { parts, manifest, _scratch: scratch })
}

fn from_root(root: &Path, work: &Path) -> io::Result<(Vec<Blob>, Blob)> {
    let (plain, layer, config) = (work.join("layer.tar"), work.join("layer.tar.zst"), work.join("config.json"));
    let mut tar = tar::Builder::new(io::BufWriter::new(File::create(&plain)?));
    tar.follow_symlinks(false);
    tar.sparse(false);
    // In name order, so that the same files give the same digest.
    for entry in walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        let kind = entry.file_type();
        if kind.is_file() || kind.is_dir() || kind.is_symlink() {
            let appended =
                tar.append_path_with_name(entry.path(), entry.path().strip_prefix(root).map_err(io::Error::other)?);
            appended.map_err(|error| io::Error::other(format!("cannot read {}: {error}", entry.path().display())))?;
        }
    }
    io::Write::flush(&mut tar.into_inner()?)?;
    zstd::stream::copy_encode(File::open(&plain)?, File::create(&layer)?, 1)?;

    let rootfs = json!({"type": "layers", "diff_ids": [hash(plain)?.digest]});
    fs_err::write(&config, json!({"os": "linux", "architecture": architecture(), "rootfs": rootfs}).to_string())?;
    assemble(config, vec![layer], work)
}

fn from_archive(archive: &Path, work: &Path) -> io::Result<(Vec<Blob>, Blob)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Saved {
        config: PathBuf,
        layers: Vec<PathBuf>,
    }

    let not_an_image = || {
        let forms = "a directory, an OCI layout, or an uncompressed archive from `docker save`";
        io::Error::other(format!("{} is not {forms}", archive.display()))
    };
    let dir = work.join("archive");
    tar::Archive::new(BufReader::new(File::open(archive)?)).unpack(&dir).map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull => error,
        _ => not_an_image(),
    })?;
    if dir.join("oci-layout").try_exists()? {
        return from_layout(&dir);
    }
    // Docker before version 25.
    let listing = within(&dir, "manifest.json").map_err(|_| not_an_image())?;
    let saved = only(read_json::<Vec<Saved>>(&listing)?)?;
    let layers = saved.layers.iter().map(|layer| within(&dir, layer)).try_collect()?;
    assemble(within(&dir, saved.config)?, layers, work)
}

fn from_layout(dir: &Path) -> io::Result<(Vec<Blob>, Blob)> {
    let blob = |digest: Digest| within(dir, format!("blobs/sha256/{}", digest.hex())).map(|file| Blob { digest, file });
    let mut index = within(dir, "index.json")?;
    for _ in 0..MAX_INDEX_DEPTH {
        let runs_here = |entry: &Descriptor| {
            entry
                .platform
                .as_ref()
                .is_none_or(|platform| platform.os == "linux" && platform.architecture == architecture())
        };
        let entries = read_json::<Index>(&index)?.manifests.into_iter().filter(runs_here);
        let chosen = only(entries.unique_by(|entry| entry.digest).collect())?;
        let found = blob(chosen.digest)?;
        if !chosen.media_type.contains("index") && !chosen.media_type.contains("list") {
            let Manifest { config, layers } = read_json(&found.file)?;
            return Ok((layers.iter().chain([&config]).map(|part| blob(part.digest)).try_collect()?, found));
        }
        index = found.file;
    }
    Err(io::Error::other("its indexes are nested too deeply"))
}

fn only<T>(images: Vec<T>) -> io::Result<T> {
    let count = images.len();
    let problem = || format!("it holds {count} images for linux/{}, and must hold exactly one", architecture());
    images.into_iter().exactly_one().map_err(|_| io::Error::other(problem()))
}

/// An image must not be able to name the user's other files, and so have them uploaded.
fn within(dir: &Path, name: impl AsRef<Path>) -> io::Result<PathBuf> {
    let file = fs_err::canonicalize(dir.join(&name))?;
    if file.starts_with(fs_err::canonicalize(dir)?) {
        return Ok(file);
    }
    Err(io::Error::other(format!("{} leads out of the image", name.as_ref().display())))
}

fn assemble(config: PathBuf, layers: Vec<PathBuf>, work: &Path) -> io::Result<(Vec<Blob>, Blob)> {
    let describe = |blob: &Blob, media_type: &str| {
        let size = fs_err::metadata(&blob.file)?.len();
        Ok::<_, io::Error>(Descriptor { media_type: media_type.into(), digest: blob.digest, size, platform: None })
    };
    let (config, mut parts): (_, Vec<_>) = (hash(config)?, layers.into_iter().map(hash).try_collect()?);
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": describe(&config, CONFIG)?,
        "layers": parts.iter().map(|layer| describe(layer, &layer_type(&layer.file)?)).collect::<io::Result<Vec<_>>>()?,
    });
    let file = work.join("manifest.json");
    fs_err::write(&file, manifest.to_string())?;
    parts.push(config);
    Ok((parts, hash(file)?))
}

/// Docker's older archives name no type, and other tools write them with compressed layers.
fn layer_type(file: &Path) -> io::Result<String> {
    let mut magic = Vec::new();
    File::open(file)?.take(4).read_to_end(&mut magic)?;
    let compression = match magic[..] {
        [0x1f, 0x8b, ..] => "+gzip",
        [0x28, 0xb5, 0x2f, 0xfd] => "+zstd",
        _ => "",
    };
    Ok(format!("{LAYER}{compression}"))
}

fn hash(file: PathBuf) -> io::Result<Blob> {
    let (mut reader, mut hash, mut chunk) = (File::open(&file)?, Context::new(&SHA256), vec![0; 1 << 20]);
    while let length @ 1.. = reader.read(&mut chunk)? {
        hash.update(&chunk[..length]);
    }
    Ok(Blob { digest: Digest(hash.finish().as_ref().try_into().map_err(io::Error::other)?), file })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (TempDir, Packed) {
        let root = tempfile::tempdir().unwrap();
        fs_err::write(root.path().join("app"), "program").unwrap();
        let packed = pack(root.path()).unwrap();
        (root, packed)
    }

    fn archive(dir: &Path) -> tempfile::NamedTempFile {
        let mut tar = tar::Builder::new(tempfile::NamedTempFile::new().unwrap());
        tar.append_dir_all(".", dir).unwrap();
        tar.into_inner().unwrap()
    }

    #[test]
    fn the_same_directory_gives_the_same_digest() {
        let (root, packed) = sample();
        assert_eq!(pack(root.path()).unwrap().manifest.digest, packed.manifest.digest);
    }

    #[test]
    fn a_layout_and_its_archive_keep_the_digest_of_the_image_for_this_machine() {
        let ((_root, image), layout) = (sample(), tempfile::tempdir().unwrap());
        let blobs = layout.path().join("blobs/sha256");
        fs_err::create_dir_all(&blobs).unwrap();
        for blob in image.parts.iter().chain([&image.manifest]) {
            fs_err::copy(&blob.file, blobs.join(blob.digest.hex())).unwrap();
        }
        let entry = |digest: Digest, architecture: &str| {
            let platform = json!({"os": "linux", "architecture": architecture});
            json!({"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": digest, "size": 1, "platform": platform})
        };
        let index =
            json!({"manifests": [entry(Digest([0; 32]), "s390x"), entry(image.manifest.digest, architecture())]});
        fs_err::write(layout.path().join("index.json"), index.to_string()).unwrap();
        fs_err::write(layout.path().join("oci-layout"), "{}").unwrap();

        for source in [layout.path(), archive(layout.path()).path()] {
            let packed = pack(source).unwrap();
            assert_eq!((packed.manifest.digest, packed.parts.len()), (image.manifest.digest, 2));
        }
    }

    #[test]
    fn an_older_docker_archive_is_read_but_cannot_name_files_outside_itself() {
        let dir = tempfile::tempdir().unwrap();
        fs_err::write(dir.path().join("config.json"), "{}").unwrap();
        fs_err::write(dir.path().join("layer.tar"), "").unwrap();
        let with_layer = |layer: &str| {
            let listing = json!([{"Config": "config.json", "Layers": [layer]}]);
            fs_err::write(dir.path().join("manifest.json"), listing.to_string()).unwrap();
            pack(archive(dir.path()).path()).map(|packed| packed.parts.len()).map_err(|error| error.to_string())
        };
        assert_eq!(with_layer("layer.tar"), Ok(2));
        fs_err::write(
            dir.path().join("layer.tar"),
            flate2::write::GzEncoder::new(Vec::new(), Default::default()).finish().unwrap(),
        )
        .unwrap();
        let packed = pack(archive(dir.path()).path()).unwrap();
        assert!(read_json::<Manifest>(&packed.manifest.file).unwrap().layers[0].media_type.ends_with("+gzip"));
        assert_eq!(with_layer("/etc/passwd"), Err("/etc/passwd leads out of the image".into()));
    }
}
