use anyhow::Result;
use clap::Subcommand;
use loam_proto::loam::Range;

use crate::{
    Client, manifest,
    output::{Format, print, table},
};

/// Look after the servers
#[derive(Subcommand)]
pub(super) enum Cluster {
    /// Show the servers, and which one leads each range of atespaces
    Status,
}

impl Cluster {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let Self::Status = self;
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
}
