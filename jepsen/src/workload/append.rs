//! Unique appends. They have no guard, so nothing but its request id keeps a retry from applying twice.

use std::collections::BTreeMap;

use anyhow::Result;
use loam_statestore::{Key, Partition, Span, Table, Txn};

use super::client::{Client, decode, outcome_of, unique};
use crate::{
    check::{
        log::Op,
        watch::{APPEND_PREFIX, writes_of},
    },
    history,
    tool::eventually,
};

const TABLE: Table = Table::new(41);

pub async fn write(client: &mut Client<'_>) -> Result<()> {
    while client.turn().await {
        let id = unique();
        let txn = writes_of(id).into_iter().fold(Txn::new(&client.partition), |txn, (name, value)| {
            let key = Key::new(TABLE, &client.partition, name);
            match value {
                Some(value) => txn.put(&key, value.to_string()),
                None => txn.delete(&key),
            }
        });
        let called = client.now();
        let answer = client.site.store.commit(txn).await;
        let outcome = outcome_of(&answer);
        client.record(&client.partition, called, outcome, history::Op::Log(Op::Append { id, revision: answer.ok() }));
    }
    Ok(())
}

pub async fn read(client: &mut Client<'_>) -> Result<()> {
    let partition = Partition::from(&client.partition);
    while client.turn().await {
        let called = client.now();
        let revision = client.site.store.revision(&partition).await.ok();
        client.record_read(&client.partition, called, revision.map(Op::Revision).map(history::Op::Log));
    }
    Ok(())
}

pub async fn read_back(client: &mut Client<'_>) -> Result<()> {
    let (store, called) = (&client.site.store, client.now());
    let all = Span::prefixed(&Key::new(TABLE, &client.partition, APPEND_PREFIX));
    let op = eventually("a last scan", async || {
        let revision = store.revision(&Partition::from(&client.partition)).await?;
        let (mut appends, mut span) = (BTreeMap::new(), all.clone());
        loop {
            let page = store.scan(span.clone(), 200).await?;
            // An unanswered append may still land while the pages are read.
            for (_, record) in page.rows.iter().filter(|(_, record)| record.revision <= revision) {
                appends.insert(decode(&record.value)?, record.revision);
            }
            match page.rows.last() {
                Some((last, _)) if page.more => span = span.after(last),
                _ => return Ok(Op::Final { revision, appends }),
            }
        }
    });
    client.record_read(&client.partition, called, Some(history::Op::Log(op.await?)));
    Ok(())
}
