//! Three members in one process, over real TLS on loopback and real disks.
#![allow(clippy::unwrap_used)]

mod cluster;

use itertools::Itertools;
use loam_proto::Name;
use loam_statestore::{Bounds, Key, OpenError, Partition, Span, Store, StoreError, Table, Txn};

use crate::cluster::{Cluster, eventually};

const TABLE: Table = Table::new(0);

fn key(atespace: &str, name: &str) -> Key {
    Key::new(TABLE, &atespace.parse::<Name>().unwrap(), name)
}

async fn put(store: &Store, key: &Key, value: impl ToString) -> u64 {
    store.commit(Txn::new(key.partition.clone()).put(key, value.to_string())).await.unwrap()
}

async fn number(store: &Store, key: &Key) -> (u64, u64) {
    let record = store.get(key).await.unwrap().unwrap();
    (str::from_utf8(&record.value).unwrap().parse().unwrap(), record.revision)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_member_reads_what_any_member_wrote_and_a_failed_guard_writes_nothing() {
    let cluster = Cluster::start().await;
    let (a, b) = (key("demo", "a"), key("demo", "b"));
    for writer in 0..3 {
        let revision = put(&cluster.store(writer), &a, writer).await;
        for reader in 0..3 {
            assert_eq!(number(&cluster.store(reader), &a).await, (writer as u64, revision));
        }
    }
    let stale = Txn::new(a.partition.clone()).if_absent(&b).if_unchanged(&a, 1).put(&b, "1");
    assert_eq!(cluster.store(0).commit(stale).await, Err(StoreError::Conflict(1)));
    assert_eq!(cluster.store(1).get(&b).await, Ok(None));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_pages_across_ranges_in_order() {
    let cluster = Cluster::start().await;
    let store = cluster.store(0);
    let keys =
        ["0", "a", "a-b", "z"].into_iter().cartesian_product(["x", "y", "z"]).map(|(a, n)| key(a, n)).collect_vec();
    for key in keys.iter().rev().chain([&Key::new(TABLE, Partition::SYSTEM, "apart")]) {
        put(&store, key, 0).await;
    }
    let (mut span, mut seen) = (Span::within(TABLE, &Bounds::atespaces()), Vec::new());
    loop {
        let page = store.scan(span.clone(), 2).await.unwrap();
        assert!(page.rows.len() <= 2);
        seen.extend(page.rows.into_iter().map(|(key, _)| key));
        if !page.more {
            break;
        }
        span = span.after(seen.last().unwrap());
    }
    assert_eq!(seen, keys);
    assert_eq!(store.scan(Span::prefixed(&key("a", "")), 100).await.unwrap().rows.len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn increments_count_once_each_while_leaders_stop_and_return() {
    let mut cluster = Cluster::start().await;
    let counter = key("demo", "counter");
    put(&cluster.store(0), &counter, 0).await;
    for round in 1..=3 {
        let leader = cluster.leader(&counter.partition).await;
        let callers = [1, 1, 2, 2].map(|offset| {
            let (store, counter) = (cluster.store((leader + offset) % 3), counter.clone());
            tokio::spawn(async move {
                let mut done = 0;
                while done < 10 {
                    let (seen, revision) = number(&store, &counter).await;
                    let txn = Txn::new(counter.partition.clone()).if_unchanged(&counter, revision);
                    match store.commit(txn.put(&counter, (seen + 1).to_string())).await {
                        Ok(_) => done += 1,
                        Err(error) => assert_eq!(error, StoreError::Conflict(0)),
                    }
                }
            })
        });
        eventually("an increment", async || number(&cluster.store(leader), &counter).await.0 > (round - 1) * 40).await;
        cluster.stop(leader).await;
        futures::future::try_join_all(callers).await.unwrap();
        cluster.restart(leader).await.unwrap();
        assert_eq!(number(&cluster.store(leader), &counter).await.0, round * 40);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_behind_the_purged_log_catches_up_by_snapshot_and_leads_again() {
    let mut cluster = Cluster::start().await;
    let keys = ["a", "j", "s"].into_iter().cartesian_product(0..100).map(|(a, n)| key(a, &n.to_string())).collect_vec();
    cluster.leader(&keys[0].partition).await;
    put(&cluster.store(0), &key("a", "deleted"), 0).await;
    cluster.stop(2).await;
    for key in &keys {
        put(&cluster.store(0), key, 7).await;
    }
    cluster.store(0).commit(Txn::new(keys[0].partition.clone()).delete(&key("a", "deleted"))).await.unwrap();

    cluster.restart(2).await.unwrap();
    // A leader reads its own disk, so these reads check what the snapshot installed.
    eventually("one range for each member", async || (0..3).all(|n| cluster.store(n).led().len() == 1)).await;
    for key in &keys {
        assert_eq!(number(&cluster.store(2), key).await.0, 7);
    }
    assert_eq!(cluster.store(2).get(&key("a", "deleted")).await, Ok(None));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minority_answers_nothing_and_a_restart_of_all_loses_nothing() {
    let mut cluster = Cluster::start().await;
    let kept = key("demo", "kept");
    put(&cluster.store(0), &kept, 1).await;
    let leader = cluster.leader(&kept.partition).await;
    for offset in 1..3 {
        cluster.stop((leader + offset) % 3).await;
    }
    assert_eq!(cluster.store(leader).get(&kept).await, Err(StoreError::Unavailable));

    cluster.stop(leader).await;
    for member in 0..3 {
        cluster.restart(member).await.unwrap();
    }
    assert_eq!(number(&cluster.store(0), &kept).await.0, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_lost_its_log_or_its_disk_does_not_rejoin() {
    let mut cluster = Cluster::start().await;
    cluster.stop(1).await;
    std::fs::remove_file(cluster.dir(1).join("raft.log")).unwrap();
    assert!(matches!(cluster.restart(1).await, Err(OpenError::Damaged { .. })));
    std::fs::remove_dir_all(cluster.dir(1)).unwrap();
    assert!(matches!(cluster.restart(1).await, Err(OpenError::NotAFounder(_))));
}
