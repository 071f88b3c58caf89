//! Readers of a partition's changes, which now and then drop their watch, fall behind, and resume.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use itertools::Itertools;
use loam_statestore::{Change, Partition, StoreError};
use rand::RngExt;
use tokio::time::{sleep, timeout};

use super::client::{Client, decode};
use crate::{
    check::watch::Op,
    history,
    tool::{PATIENCE, eventually},
};

pub async fn follow(client: &mut Client<'_>) -> Result<()> {
    let (site, mut position) = (client.site, 0);
    let stop = &site.shared.stop;
    while client.turn().await {
        let until = position + client.dice.random_range(1..200);
        stop.run_until_cancelled(read_until(client, &mut position, until)).await.transpose()?;
        stop.run_until_cancelled(sleep(Duration::from_millis(client.dice.random_range(0..3000)))).await;
    }

    // A watch that has silently stopped delivering breaks no rule of order, so each must also reach the end.
    let partition = Partition::from(&client.partition);
    let end = eventually("the last revision", async || Ok(site.store.revision(&partition).await?)).await?;
    let catch_up = async {
        while position < end {
            read_until(client, &mut position, end).await?;
        }
        Ok(())
    };
    let caught_up = timeout(PATIENCE, catch_up).await;
    caught_up.with_context(|| format!("a watch of {} is stuck at revision {position} of {end}", client.partition))?
}

/// Reads one watch, until it fails or has delivered the revision `until`.
async fn read_until(client: &Client<'_>, position: &mut u64, until: u64) -> Result<()> {
    let (store, partition) = (&client.site.store, Partition::from(&client.partition));
    let record = |op| client.record_read(&client.partition, client.now(), Some(history::Op::Watch(op)));
    let mut changes = pin!(store.watch(partition.clone(), *position));
    while *position < until {
        match changes.next().await {
            Some(Ok(Change { revision, writes })) => {
                let writes = writes
                    .into_iter()
                    .map(|(key, value)| anyhow::Ok((key.name, value.map(|value| decode(&value)).transpose()?)));
                let writes = writes.process_results(|writes| writes.sorted().collect())?;
                record(Op::Change { revision, writes });
                *position = revision;
            }
            Some(Err(StoreError::Compacted)) => {
                if let Ok(revision) = store.revision(&partition).await {
                    record(Op::Relisted(revision));
                    *position = revision;
                }
                break;
            }
            Some(Err(_)) | None => {
                client.record_read(&client.partition, client.now(), None);
                break;
            }
        }
    }
    Ok(())
}
