use itertools::Itertools;
use loam_statestore::Store;

use crate::{
    cluster::{Cluster, eventually},
    data::{Writers, key, put},
};

fn starts(store: &Store) -> String {
    store.status().ranges.into_iter().skip(1).map(|range| range.bounds.start).join(" ")
}

#[tokio::test(flavor = "multi_thread")]
async fn ranges_split_under_load_and_a_member_that_missed_it_catches_up() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client().await;
    let writers = Writers::start(&client, &["a", "c", "e", "g"]).await;
    client.split(&"e".parse().unwrap()).await.unwrap();
    cluster.stop(2).await;
    for at in ["c", "g", "c"] {
        client.split(&at.parse().unwrap()).await.unwrap();
    }
    // Enough that the parents' logs no longer hold the splits.
    for (atespace, n) in ["b", "f"].into_iter().cartesian_product(0..60) {
        put(&client, &key(atespace, "filler"), n).await;
    }
    cluster.restart(2).await.unwrap();
    eventually("an even share of leaders", async || (0..3).all(|member| cluster.store(member).led().len() == 2)).await;
    writers.verify(&client).await;
    assert_eq!(starts(&cluster.store(2)), "0 c e g i r");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_that_grows_too_large_splits_in_the_middle() {
    let cluster = Cluster::found(1, |cluster| cluster.tuning.split_bytes = 350_000).await;
    let store = cluster.store(0);
    for atespace in ["a", "b", "c", "d"] {
        put(&store, &key(atespace, "big"), "x".repeat(100_000)).await;
    }
    eventually("a split", async || starts(&store) == "0 c").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_splits_between_two_busy_atespaces() {
    let cluster = Cluster::found(1, |cluster| cluster.tuning.split_writes = 1).await;
    let store = cluster.store(0);
    let writers = Writers::start(&store, &["busy", "hectic"]).await;
    eventually("a split", async || starts(&store) == "0 hectic").await;
    writers.verify(&store).await;
}
