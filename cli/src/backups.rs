//! The options that name backups and their key.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use loam_apiserver::{Backup, Schedule};
use loam_snapshot::{Bucket, BundleKey};
use serde::{Deserialize, Serialize};

#[derive(Args, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleOptions {
    /// Take backups on a schedule, into this directory or bucket URL
    #[arg(long, value_name = "URL", requires = "backup_key")]
    pub backup_to: Option<String>,
    /// The file with the key of backups; `loam up` makes it if it is missing
    #[arg(long, value_name = "FILE")]
    pub backup_key: Option<PathBuf>,
    /// The time between scheduled backups
    #[arg(long, default_value_t = 3600, value_name = "SECONDS", requires = "backup_to", value_parser = value_parser!(u64).range(1..))]
    pub backup_every: u64,
    /// How many scheduled backups stay
    #[arg(long, default_value_t = 48, value_name = "N", requires = "backup_to", value_parser = value_parser!(u16).range(1..))]
    pub backup_keep: u16,
}

impl ScheduleOptions {
    pub fn schedule(&self) -> Result<Option<Schedule>> {
        let Some((location, key)) = self.backup_to.as_ref().zip(self.backup_key.as_ref()) else { return Ok(None) };
        let (every, keep) = (Duration::from_secs(self.backup_every), self.backup_keep.into());
        Ok(Some(Schedule { bucket: Bucket::open(location)?, key: read_key(key)?, every, keep }))
    }
}

fn read_key(file: &Path) -> Result<BundleKey> {
    let digits = fs_err::read_to_string(file)?;
    hex::FromHex::from_hex(digits.trim())
        .map(BundleKey)
        .with_context(|| format!("{} is not a backup key", file.display()))
}

pub fn make_key_if_missing(file: &Path) -> Result<()> {
    if !file.try_exists()? {
        let mut new = tempfile::NamedTempFile::new_in(std::path::absolute(file)?.with_file_name(""))?;
        writeln!(new, "{}", hex::encode(BundleKey::generate().0))?;
        new.as_file().sync_all()?;
        new.persist_noclobber(file)?;
        eprintln!(
            "Made the key {}. Keep a copy apart from the backups: without it none can be restored.",
            file.display()
        );
    }
    Ok(())
}

/// The backup at a path or URL.
pub fn at(location: &str, key: &Path) -> Result<Backup> {
    let (parent, name) = location.rsplit_once('/').unwrap_or((".", location));
    anyhow::ensure!(
        !name.is_empty() && !parent.ends_with(":/") && !Path::new(location).is_dir(),
        "{location} must name a file, and not a directory"
    );
    Ok(Backup { key: read_key(key)?, bucket: Bucket::open(&format!("{parent}/"))?, name: name.into() })
}
