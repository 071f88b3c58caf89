use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt};

use super::{Common, up::Up};
use crate::{backups, output::print, progress::Progress};

/// Write all the cluster's records to one encrypted file, while it serves
///
/// Each atespace is as it was at one instant. The actors' snapshots are not copied: they stay in the snapshot location.
#[derive(Args)]
pub(super) struct Backup {
    /// A file, or an object's URL
    to: String,
    /// The file with the key; it is made if it is missing
    #[arg(long, value_name = "FILE")]
    backup_key: PathBuf,
    /// Read the directories of stopped servers instead: the way back when most servers are lost for good
    #[arg(long, value_name = "DIR", num_args = 1..)]
    from_disk: Vec<PathBuf>,
}

/// Found a new cluster from a backup, and run it as `loam up` does
///
/// It can run beside the original, whose snapshots it reads and never deletes. Its actors are CRASHED, since they may
/// have moved on; `loam revert actor --all-crashed -A` accepts them as the backup has them.
#[derive(Args)]
#[command(mut_arg("backup_key", |key| key.required(true)), mut_arg("dir", |dir| dir.required(true).help("A new directory for the new cluster")))]
pub(super) struct Restore {
    /// A file, or an object's URL
    from: String,
    #[command(flatten)]
    up: Up,
}

impl Backup {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (snapshots, rows) = if self.from_disk.is_empty() {
            let client = common.client()?;
            (Some(client.status().await?.snapshot_location), client.store().await?.export().left_stream())
        } else {
            (None, loam_statestore::salvage(&self.from_disk)?.right_stream())
        };
        backups::make_key_if_missing(&self.backup_key)?;
        let backup = backups::at(&self.to, &self.backup_key)?;
        ensure!(
            !backup.bucket.names().await?.contains(&backup.name),
            "{} exists already; choose another name",
            self.to
        );
        let written = Progress::new(format!("Writing {}", self.to)).during(backup.write(snapshots, rows)).await;
        written.with_context(|| format!("cannot write the backup {}", self.to))?;
        print(&format!("wrote {}", self.to))
    }
}

impl Restore {
    pub async fn run(mut self) -> Result<()> {
        let key = self.up.backups.backup_key.clone().unwrap_or_default();
        // All of it, before anything is made.
        let check = async {
            let (header, seed) = backups::at(&self.from, &key)?.read().await?;
            seed.chunks.try_for_each(async |_| Ok(())).await?;
            anyhow::Ok(header)
        };
        let header = Progress::new(format!("Checking {}", self.from)).during(check).await;
        let header = header.with_context(|| format!("cannot read the backup {}", self.from))?;
        let unknown = "this backup does not say where its snapshots are; name the original's location with --snapshots";
        self.up.snapshots = Some(self.up.snapshots.or(header.snapshots).context(unknown)?);
        self.up.run(Some(&self.from)).await
    }
}
