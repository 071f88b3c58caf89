//! Lays an image's layers over each other in a directory.
//!
//! A layer is untrusted, and this runs as root. Every path is resolved as the image's own programs would see it, with
//! the directory as `/`, so no link and no `..` leads out.

use std::{
    ffi::OsStr,
    fs::Permissions,
    io::{self, BufReader, ErrorKind, Read},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Component, Path, PathBuf},
};

use fs_err::File;
use tar::{Archive, EntryType};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &str = ".wh..wh..opq";
const MAX_LINKS: usize = 40;

pub(super) fn open(blob: &Path, media_type: &str) -> io::Result<Box<dyn Read>> {
    let file = File::open(blob)?;
    Ok(match media_type.rsplit(['+', '.']).next() {
        Some("tar") => Box::new(BufReader::new(file)),
        Some("gzip") => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Some("zstd") => Box::new(zstd::Decoder::new(file)?),
        _ => return Err(io::Error::other(format!("a layer has the unknown type {media_type}"))),
    })
}

/// Applies the layer that `open` reads. Its deletions go first, as they concern only the layers below.
pub(super) fn apply<R: Read>(open: impl Fn() -> io::Result<R>, root: &Path) -> io::Result<()> {
    if fs_err::read_dir(root)?.next().is_some() {
        for entry in Archive::new(open()?).entries()? {
            delete(root, &entry?.path()?)?;
        }
    }

    let mut archive = Archive::new(open()?);
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(true);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        // The sandbox has a /dev of its own.
        let special = matches!(kind, EntryType::Char | EntryType::Block | EntryType::Fifo | EntryType::XGlobalHeader);
        let Some(target) = locate(root, &path)?.filter(|_| !special && hidden_name(&path).is_none()) else { continue };
        fs_err::create_dir_all(target.parent().unwrap_or(root))?;
        if !(kind.is_dir() && target.symlink_metadata().is_ok_and(|old| old.is_dir())) {
            remove(&target)?;
        }
        match entry.link_name()?.filter(|_| kind.is_hard_link()) {
            Some(original) => fs_err::hard_link(locate(root, &original)?.unwrap_or_default(), &target)?,
            None => drop(entry.unpack(&target)?),
        }
    }
    Ok(())
}

fn hidden_name(path: &Path) -> Option<&OsStr> {
    path.file_name()?.as_bytes().strip_prefix(WHITEOUT).map(OsStr::from_bytes)
}

fn delete(root: &Path, marker: &Path) -> io::Result<()> {
    let Some(hidden) = hidden_name(marker) else { return Ok(()) };
    let dir = resolve(root, marker.parent().unwrap_or(marker))?;
    if marker.ends_with(OPAQUE) && dir.is_dir() {
        fs_err::read_dir(dir)?.try_for_each(|child| remove(&child?.path()))
    } else if Path::new(hidden).file_name() == Some(hidden) {
        remove(&dir.join(hidden))
    } else {
        Ok(())
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs_err::remove_dir_all(path),
        Ok(_) => fs_err::remove_file(path),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Where the entry `path` is, without following it if it is a link. `None` if it names no entry, like `./`.
fn locate(root: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(None) };
    Ok(Some(resolve(root, parent)?.join(name)))
}

/// Where `path` leads. No part of the result below `root` is a link.
fn resolve(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let (mut inside, mut rest) = (PathBuf::new(), path.to_owned());
    let mut links = 0;
    loop {
        let mut parts = rest.components();
        let (part, after) = (parts.next(), parts.as_path());
        let mut next = after.to_owned();
        match part {
            None => return Ok(root.join(inside)),
            Some(Component::RootDir) => inside.clear(),
            Some(Component::ParentDir) => drop(inside.pop()),
            Some(Component::CurDir | Component::Prefix(_)) => {}
            Some(Component::Normal(name)) => match std::fs::read_link(root.join(&inside).join(name)) {
                Ok(_) if links == MAX_LINKS => return Err(io::Error::other(format!("{} is a loop", path.display()))),
                Ok(target) => (next, links) = (target.join(after), links + 1),
                Err(_) => inside.push(name),
            },
        }
        rest = next;
    }
}

/// A text file of the image, or nothing if it has none there.
pub(super) fn read_within(root: &Path, path: &str) -> String {
    resolve(root, Path::new(path)).and_then(std::fs::read_to_string).unwrap_or_default()
}

/// Adds what programs expect of any root and images often leave to the runtime.
pub(super) fn add_essentials(root: &Path, cwd: &Path) -> io::Result<()> {
    fs_err::set_permissions(root, Permissions::from_mode(0o755))?;
    for dir in ["proc", "sys", "dev", "tmp", "etc"].map(Path::new).into_iter().chain([cwd]) {
        let dir = resolve(root, dir)?;
        if !dir.try_exists()? {
            fs_err::create_dir_all(&dir)?;
            fs_err::set_permissions(dir, Permissions::from_mode(0o755))?;
        }
    }
    let hosts = resolve(root, Path::new("etc"))?.join("hosts");
    if !read_within(root, "etc/hosts").contains("localhost") {
        remove(&hosts)?;
        fs_err::write(&hosts, "127.0.0.1\tlocalhost actor\n")?;
        fs_err::set_permissions(hosts, Permissions::from_mode(0o644))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Entries are `name` (a file), `name/`, `name -> link` or `name => hard link`.
    fn lay(root: &Path, entries: &[&str]) {
        let mut layer = tar::Builder::new(Vec::new());
        for entry in entries {
            let (kind, name, link) = match (entry.split_once(" -> "), entry.split_once(" => ")) {
                (Some((name, link)), _) => (EntryType::Symlink, name, link),
                (_, Some((name, link))) => (EntryType::Link, name, link),
                _ => (if entry.ends_with('/') { EntryType::Directory } else { EntryType::Regular }, *entry, ""),
            };
            let mut header = tar::Header::new_gnu();
            let owner = root.metadata().unwrap();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(kind);
            header.set_size(0);
            header.set_mode(0o755);
            header.set_uid(std::os::unix::fs::MetadataExt::uid(&owner).into());
            header.set_gid(std::os::unix::fs::MetadataExt::gid(&owner).into());
            header.set_cksum();
            layer.append(&header, io::empty()).unwrap();
        }
        let layer = layer.into_inner().unwrap();
        apply(|| Ok(&layer[..]), root).unwrap();
    }

    fn listing(dir: &Path) -> String {
        let entries = walkdir::WalkDir::new(dir).min_depth(1).sort_by_file_name().into_iter();
        let names: Vec<_> =
            entries.map(|e| e.unwrap().path().strip_prefix(dir).unwrap().display().to_string()).collect();
        names.join(" ")
    }

    #[test]
    fn whiteouts_hide_only_what_is_below() {
        let root = tempfile::tempdir().unwrap();
        lay(root.path(), &["./", "a/", "a/old", "b/", "b/gone", "b/kept", "c/", "c/x"]);
        lay(root.path(), &["a/new", "a/.wh..wh..opq", "b/.wh.gone", "c", "d => b/kept"]);
        assert_eq!(listing(root.path()), "a a/new b b/kept c d");
    }

    #[test]
    fn nothing_leads_out_of_the_root() {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().join("root");
        fs_err::create_dir(&root).unwrap();
        fs_err::write(outer.path().join("victim"), "unharmed").unwrap();
        lay(&root, &["up -> ..", "top -> /", "link -> ../victim", "../dots", "up/through", "top/absolute"]);
        lay(&root, &["link", "up/.wh.victim", ".wh...", "../.wh.victim"]);
        assert_eq!(
            listing(outer.path()),
            "root root/absolute root/dots root/link root/through root/top root/up victim"
        );
        assert_eq!(fs_err::read_to_string(outer.path().join("victim")).unwrap(), "unharmed");
    }
}
