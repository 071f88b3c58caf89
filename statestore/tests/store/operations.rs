//! Reads, writes and watches, while members stop and return.

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use loam_statestore::{Bounds, Change, EngineKind, Key, Partition, Span, StoreError, Table, Txn};

use crate::{
    cluster::{Cluster, eventually},
    data::{TABLE, Writers, key, number, put},
};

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
    for engine in [EngineKind::Fjall, EngineKind::Sled] {
        catch_up_by_snapshot(Cluster::found(3, |cluster| cluster.engine = engine).await).await;
    }
}

async fn catch_up_by_snapshot(mut cluster: Cluster) {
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
async fn a_watch_has_every_change_once_across_an_election_and_a_split() {
    let mut cluster = Cluster::start().await;
    let (client, watched) = (cluster.client().await, key("demo", "counter"));
    let changes = tokio::spawn(client.watch(watched.partition.clone(), 0).take(30).try_collect::<Vec<_>>());
    for value in 1..=30 {
        put(&client, &watched, value).await;
        match value {
            10 => cluster.stop(cluster.leader(&watched.partition).await).await,
            20 => client.split(&"demo".parse().unwrap()).await.unwrap(),
            _ => {}
        }
    }
    let change =
        |revision: u64| Change { revision, writes: vec![(watched.clone(), Some(revision.to_string().into()))] };
    assert_eq!(changes.await.unwrap().unwrap(), (1..=30).map(change).collect_vec());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_is_too_far_behind_is_told_to_list_again() {
    let cluster = Cluster::found(1, |_| {}).await;
    let (store, big) = (cluster.store(0), key("demo", "big"));
    for _ in 0..10 {
        put(&store, &big, "x".repeat(4 << 20)).await;
    }
    let first = async |after| {
        Box::pin(store.watch(big.partition.clone(), after)).next().await.unwrap().map(|change| change.revision)
    };
    assert_eq!([first(0).await, first(9).await], [Err(StoreError::Compacted), Ok(10)]);
    assert_eq!(store.revision(&big.partition).await, Ok(10));
    assert_eq!(
        store.commit(Txn::new(big.partition.clone()).put(&big, vec![0; 8 << 20])).await,
        Err(StoreError::Malformed)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_hands_over_leads_nothing_and_no_write_fails() {
    let cluster = Cluster::start().await;
    let client = cluster.client().await;
    let writers = Writers::start(&client, &["a", "j", "s"]).await;
    let leader = cluster.leader(&key("a", "").partition).await;
    cluster.store(leader).hand_over().await;
    eventually("all to be handed over", async || cluster.store(leader).led().is_empty()).await;
    writers.verify(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_room_on_the_disk_writes_are_refused_and_reads_go_on() {
    let mut cluster = Cluster::found(1, |_| {}).await;
    let kept = key("demo", "kept");
    put(&cluster.store(0), &kept, 1).await;
    cluster.stop(0).await;
    cluster.tuning.min_free_bytes = u64::MAX;
    cluster.restart(0).await.unwrap();
    assert_eq!(number(&cluster.store(0), &kept).await.0, 1);
    assert_eq!(
        cluster.store(0).commit(Txn::new(kept.partition.clone()).delete(&kept)).await,
        Err(StoreError::DiskFull)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_too_long_for_the_engine_is_refused_in_every_operation() {
    let cluster = Cluster::found(1, |_| {}).await;
    let (client, long) = (cluster.client().await, key("demo", &"x".repeat(70_000)));
    assert_eq!(client.get(&long).await, Err(StoreError::Malformed));
    assert_eq!(client.scan(Span::prefixed(&long), 1).await.unwrap_err(), StoreError::Malformed);
    assert_eq!(client.commit(Txn::new(long.partition.clone()).if_absent(&long)).await, Err(StoreError::Malformed));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_large_writes_do_not_stay_in_the_log() {
    let mut cluster = Cluster::found(1, |cluster| cluster.tuning.snapshot_every = 20_000).await;
    for _ in 0..20 {
        put(&cluster.store(0), &key("demo", "big"), "x".repeat(4 << 20)).await;
    }
    // A restart writes a new file, three times the size of the live entries.
    for attempt in 0.. {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        cluster.stop(0).await;
        cluster.restart(0).await.unwrap();
        if cluster.dir(0).join("raft.log").metadata().unwrap().len() <= 3 * (64 << 20) {
            break;
        }
        assert!(attempt < 20, "the log is never trimmed");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_past_the_limit_are_refused_and_the_rest_are_served() {
    let cluster = Cluster::start().await;
    let key = Key::new(Table::new(0), Partition::SYSTEM, "any");
    let store = cluster.store(cluster.leader(&key.partition).await);
    // All begin before any is polled again, and so before any can end.
    let answers: Vec<_> = (0..9000).map(|_| store.get(&key)).collect::<stream::FuturesUnordered<_>>().collect().await;
    let count = |wanted| answers.iter().filter(|answer| **answer == wanted).count();
    let (served, refused) = (count(Ok(None)), count(Err(StoreError::Overloaded)));
    assert!(served > 8000 && refused > 800 && served + refused == answers.len(), "{served} and {refused}");
    assert_eq!(store.get(&key).await, Ok(None));
}
