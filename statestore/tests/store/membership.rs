use itertools::Itertools;
use loam_statestore::{AdminError, EngineKind, OpenError, Store};

use crate::{
    cluster::{Cluster, eventually, name},
    data::{Writers, key, put},
};

/// How many replicas each member holds, in name order.
fn shares(store: &Store) -> Vec<usize> {
    let status = store.status();
    status
        .members
        .iter()
        .map(|m| status.ranges.iter().filter(|range| range.replicas.contains(&m.name)).count())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_grows_from_one_to_five_and_shrinks_back_while_it_serves() {
    let mut cluster = Cluster::found(1, |_| {}).await;
    let client = cluster.client().await;
    let writers = Writers::start(&client, &["a", "h", "p", "x"]).await;
    for at in ["h", "p", "x"] {
        client.split(&at.parse().unwrap()).await.unwrap();
    }
    for (new, expected) in [(1..3, vec![5; 3]), (3..5, vec![3; 5])] {
        for member in new {
            cluster.restart(member).await.unwrap();
        }
        eventually("the replicas to spread", async || shares(&client) == expected).await;
        writers.progress().await;
    }
    // The founder goes too, and replicas return to members that have held them before.
    for member in [0, 4, 1, 3] {
        client.remove_member(&name(member)).await.unwrap();
        assert!(cluster.failure(member).await.contains("removed from the cluster"));
    }
    assert_eq!(shares(&client), [5]);
    assert!(matches!(client.remove_member(&name(2)).await, Err(AdminError::CostsQuorum { .. })));
    writers.verify(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wiped_server_returns_as_a_new_member_and_its_old_self_is_retired() {
    let mut cluster = Cluster::start().await;
    let client = cluster.client().await;
    let writers = Writers::start(&client, &["a", "j", "s"]).await;
    let ids = || client.status().members.iter().map(|member| member.id).collect_vec();
    let before = ids();

    cluster.stop(1).await;
    std::fs::remove_file(cluster.dir(1).join("raft.log")).unwrap();
    assert!(matches!(cluster.restart(1).await, Err(OpenError::Damaged { .. })));
    std::fs::remove_dir_all(cluster.dir(1)).unwrap();
    // Its engine may differ from the others'.
    cluster.engine = EngineKind::Sled;
    cluster.restart(1).await.unwrap();
    eventually("the new member's replicas", async || ids() != before && shares(&client) == [4; 3]).await;

    cluster.stop(0).await;
    assert!(matches!(cluster.restart(0).await, Err(OpenError::OtherEngine { .. })));
    writers.progress().await;
    eventually("the loss to be seen", async || !client.status().members[0].reachable).await;
    assert!(matches!(client.remove_member(&name(2)).await, Err(AdminError::CostsQuorum { .. })));
    writers.verify(&client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_differs_is_found_and_stops_for_good() {
    let mut cluster = Cluster::found(3, |cluster| cluster.engine = EngineKind::Sled).await;
    let client = cluster.client().await;
    put(&client, &key("demo", "kept"), 1).await;
    client.audit().await.unwrap();

    cluster.stop(2).await;
    let state = sled::open(cluster.dir(2).join("state")).unwrap();
    state.insert(b"\x10demo\0stray", &[0; 8]).unwrap();
    drop(state);
    cluster.restart(2).await.unwrap();
    eventually("its return", async || client.status().members.iter().all(|member| member.reachable)).await;

    assert!(matches!(client.audit().await, Err(AdminError::Mismatch { .. })));
    assert!(cluster.failure(2).await.contains("differs from the others"));
    assert!(matches!(cluster.restart(2).await, Err(OpenError::Damaged { .. })));
}
