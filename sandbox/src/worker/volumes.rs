//! Durable directories in a snapshot: one tar archive, with owners, modes, links, holes and exact times.

use std::{io, path::Path};

use crate::{Tool, tool::stdout_of};

const ARCHIVE: &str = "volumes.tar";

/// The sandbox must be paused. tar stores a symbolic link and never follows it.
pub(super) async fn pack(volumes: &Path, into: &Path) -> io::Result<()> {
    tar(&["--create", "--format=posix", "--sparse", "."], volumes, into).await
}

/// The volumes must be empty, so that no link that is already there can lead the files elsewhere.
pub(super) async fn unpack(from: &Path, volumes: &Path) -> io::Result<()> {
    tar(&["--extract", "--same-permissions", "--same-owner"], volumes, from).await
}

async fn tar(operation: &[&str], volumes: &Path, saved: &Path) -> io::Result<()> {
    let mut tar = Tool::TAR.command();
    tar.env_remove("TAR_OPTIONS").args([
        "--numeric-owner",
        "--xattrs",
        "--xattrs-include=user.*",
        "--blocking-factor=256",
    ]);
    tar.arg("--file").arg(saved.join(ARCHIVE)).current_dir(volumes).args(operation);
    stdout_of("tar", tar.output().await).map(drop)
}
