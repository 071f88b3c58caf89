use anyhow::Result;
use clap::Subcommand;
use loam_proto::{Name, loam::Range};

use super::{
    Common,
    backup::{Backup, Restore},
};
use crate::{
    Client, manifest,
    output::{Format, print, table},
};

/// Look after the servers
#[derive(Subcommand)]
pub(super) enum Cluster {
    /// Show the servers, and which one leads each range of atespaces
    Status,
    /// Make an atespace's name the start of a range; ranges also split by themselves as they grow
    Split {
        atespace: Name,
    },
    /// Move a server's replicas to the others and retire it; refused if that would cost a majority
    RemoveMember {
        /// As `loam cluster status` shows it
        name: String,
    },
    /// Have the replicas of every range hash it, and compare
    Check,
    Backup(Backup),
    Restore(Box<Restore>),
}

impl Cluster {
    pub async fn run(self, common: &Common) -> Result<()> {
        let store = async || common.client()?.store().await;
        let done = match self {
            Self::Status => return status(&common.client()?, common.output).await,
            Self::Backup(backup) => return backup.run(common).await,
            Self::Restore(restore) => return restore.run().await,
            Self::Split { atespace } => {
                store().await?.split(&atespace).await.map(|()| format!("a range starts at {atespace}"))
            }
            Self::RemoveMember { name } => {
                store().await?.remove_member(&name).await.map(|()| format!("{name} is retired"))
            }
            Self::Check => store().await?.audit().await.map(|()| "the reachable replicas of every range agree".into()),
        };
        print(&done?)
    }
}

async fn status(client: &Client, format: Format) -> Result<()> {
    let status = client.status().await?;
    if format != Format::Table {
        return format.document(&manifest::to_json(&status, true)?);
    }
    let members = status.members.into_iter().map(|member| vec![member.name, member.id, member.healthy.to_string()]);
    table(&["MEMBER", "ID", "HEALTHY"], members)?;
    print("")?;
    let row = |name: String, range: Range| {
        vec![name, if range.leader.is_empty() { "<none>".into() } else { range.leader }, range.replicas.join(",")]
    };
    let ranges = status.ranges.into_iter().map(|range| row(format!("{}..{}", range.start, range.end), range));
    table(
        &["RANGE", "LEADER", "REPLICAS"],
        status.system.map(|range| row("system".into(), range)).into_iter().chain(ranges),
    )
}
