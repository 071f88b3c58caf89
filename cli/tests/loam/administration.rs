//! Changing a cluster's shape, and getting one back.

use std::path::Path;

use crate::support::{Cluster, counts, eventually, files_under, refused, stdout};

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[tokio::test]
async fn a_local_cluster_grows_splits_and_shrinks_around_its_actor() {
    let mut cluster = Cluster::with_counter(&["--servers=1", "--workers=1", "--engine=sled"]).await;
    let actor = cluster.new_actor("demo/one").await;
    cluster.get(&actor, "/").await.unwrap();
    cluster.stop().await.unwrap();
    loam::Rig::start(&mut cluster, &["--servers=3"]).await.unwrap();
    stdout(cluster.loam("cluster split demo").await);
    let spread = async || cluster.api().status().await.unwrap().ranges.iter().all(|range| range.replicas.len() == 3);
    eventually("three replicas of each range", spread).await;
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(2));

    refused(cluster.loam("cluster remove-member server-7").await, &["no member server-7"]);
    stdout(cluster.loam("cluster remove-member server-0").await);
    stdout(cluster.loam("cluster check").await);
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(3));
    eventually("server-0 to leave", async || !cluster.dir().join("run/server-0.pid").exists()).await;
    cluster.stop().await.unwrap();
    cluster.restart().await;
    assert_eq!(cluster.api().status().await.unwrap().members.len(), 2);
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(4));
}

#[tokio::test]
async fn a_restored_cluster_runs_beside_the_original_and_does_it_no_harm() {
    let (original, safe) = (Cluster::with_counter(&["--workers=1"]).await, tempfile::tempdir().unwrap());
    let actor = original.new_actor("demo/one").await;
    original.get(&actor, "/").await.unwrap();
    original.api().suspend(&actor).await.unwrap();
    let [file, key, other_key] = ["backup", "key", "other"].map(|name| safe.path().join(name));
    let backup = format!("cluster backup {} --backup-key {}", text(&file), text(&key));
    stdout(original.loam(&backup).await);
    refused(original.loam(&backup).await, &["exists already"]);
    assert!(!String::from_utf8_lossy(&fs_err::read(&file).unwrap()).contains("counter"));
    fs_err::write(&other_key, "0".repeat(64)).unwrap();
    let wrong =
        format!("cluster restore {} --backup-key {} --dir {}/new", text(&file), text(&other_key), text(safe.path()));
    refused(original.loam(&wrong).await, &["the key does not open it"]);

    let copy = Cluster::restored(&[text(&file), "--backup-key", text(&key), "--servers=3", "--workers=1"]).await;
    assert!(copy.crash_of(&actor).await.contains("restored from a backup"));
    assert_eq!(stdout(copy.loam("revert actor --all-crashed -A").await), "actors reverted: 1\n");
    assert_eq!(copy.get(&actor, "/").await.unwrap(), counts(2));
    stdout(copy.loam("cluster check").await);

    let bucket = || files_under(&original.dir().join("snapshots"));
    let before = bucket();
    copy.api().suspend(&actor).await.unwrap();
    stdout(copy.loam("delete actor one -a demo").await);
    stdout(copy.loam("delete actor-template counter -a demo").await);
    eventually("the copy to delete its own snapshot, and no other", async || bucket() == before).await;
    original.kill("agent-0").await.unwrap();
    assert_eq!(original.get(&actor, "/").await.unwrap(), counts(2));
}

#[tokio::test]
async fn one_surviving_disk_brings_a_cluster_back_with_its_last_write() {
    let (mut lost, safe) = (Cluster::with_counter(&["--workers=1"]).await, tempfile::tempdir().unwrap());
    let actor = lost.new_actor("demo/one").await;
    lost.get(&actor, "/").await.unwrap();
    lost.api().suspend(&actor).await.unwrap();
    // Every replica has applied up to here once this returns.
    stdout(lost.loam("cluster check").await);
    let [file, key] = ["backup", "key"].map(|name| safe.path().join(name));
    let salvage =
        format!("cluster backup {} --backup-key {} --from-disk {}/server-2", text(&file), text(&key), text(lost.dir()));
    refused(lost.loam(&salvage).await, &["another server is using"]);
    lost.crash().await.unwrap();
    eventually("the disk to be free", async || lost.loam(&salvage).await.status.success()).await;

    let snapshots = lost.dir().join("snapshots");
    let found =
        Cluster::restored(&[text(&file), "--backup-key", text(&key), "--snapshots", text(&snapshots), "--servers=1"])
            .await;
    stdout(found.loam("revert actor one -a demo").await);
    assert_eq!(found.get(&actor, "/").await.unwrap(), counts(2));
}

#[tokio::test]
async fn scheduled_backups_keep_coming_and_only_the_newest_stay() {
    let safe = tempfile::tempdir().unwrap();
    let [dir, key] = ["backups", "key"].map(|name| safe.path().join(name));
    let options =
        ["--workers=0", "--backup-to", text(&dir), "--backup-key", text(&key), "--backup-every=1", "--backup-keep=2"];
    let mut cluster = Cluster::start(&options).await;
    cluster.api().create_atespace("kept").await.unwrap();
    let backups = || files_under(&dir).into_iter().filter(|file| text(file).ends_with(".backup")).collect::<Vec<_>>();
    eventually("two backups", async || backups().len() == 2).await;
    let early = backups();
    eventually("both to be replaced", async || backups().iter().all(|file| !early.contains(file))).await;
    cluster.stop().await.unwrap();

    let copy = Cluster::restored(&[text(backups().last().unwrap()), "--backup-key", text(&key), "--workers=0"]).await;
    stdout(copy.loam("get atespace kept").await);
}
