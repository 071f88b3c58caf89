//! Each mistake gets one message that names the cause and the way out, and changes nothing.

use std::net::TcpListener;

use loam::{COUNTER_TEMPLATE, manifest};
use loam_proto::v1::ActorTemplate;
use tokio::process::Command;

use crate::support::{Cluster, LOAM, counts, name, refused, stdout};

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let clean: ActorTemplate = manifest::parse(COUNTER_TEMPLATE).unwrap();
    for saved in [
        COUNTER_TEMPLATE.replace('\n', "\r\n"),
        format!("\u{feff}{COUNTER_TEMPLATE}"),
        format!("---\n{COUNTER_TEMPLATE}\n\n"),
        COUNTER_TEMPLATE.replace("volumeMounts", "volume_mounts"),
        COUNTER_TEMPLATE.replace("268435456", "\"268435456\""),
    ] {
        assert_eq!(manifest::parse::<ActorTemplate>(&saved).unwrap(), clean, "{saved:?}");
    }
}

#[tokio::test]
async fn a_bad_manifest_or_image_is_refused() {
    let cluster = Cluster::with_counter(&["--servers=1", "--workers=1"]).await;
    let image = cluster.api().template(&name("demo/counter")).await.unwrap().containers.remove(0).image;
    let good = COUNTER_TEMPLATE.replace("IMAGE", &image).replacen("name: counter", "name: new", 1);
    let (file, absent) = (cluster.dir().join("manifest.yaml"), format!("loam.local/python@sha256:{}", "0".repeat(64)));
    let unmatched = format!("{good}workerSelector: {{matchLabels: {{tier: gold}}}}");
    for (manifest, words) in [
        (good.replace("volumeMounts", "volumeMount"), &["manifest.yaml", "volumeMount", "line"][..]),
        (good.replace("[/counter]", "[/counter"), &["manifest.yaml", "line"]),
        (
            good.replace("mountPath: /data", "mountPath: data"),
            &["containers[0].volume_mounts[0].mount_path", "absolute"],
        ),
        (good.replace(&image, "loam.local/python:3"), &["containers[0].image", "loam image import"]),
        (good.replace(&image, &absent), &["is not in this cluster", "loam image import"]),
        (good.replace("268435456", "256Mi"), &["without a unit", "line"]),
        (good.replace("268435456", "268435456000000"), &["exceed the capacity of every worker"]),
        (unmatched, &["no worker has the labels tier=gold", "--worker-label"]),
    ] {
        fs_err::write(&file, manifest).unwrap();
        refused(cluster.loam(&format!("create actor-template --wait -f {}", file.display())).await, words);
    }
    refused(
        cluster.loam(&format!("image import app {}", file.display())).await,
        &["is not a directory, an OCI layout"],
    );
    assert_eq!(stdout(cluster.loam("get actor-template -A").await).lines().count(), 2);
}

#[tokio::test]
async fn an_actor_that_is_unknown_or_has_no_place_is_refused_and_unchanged() {
    let cluster = Cluster::with_counter(&["--servers=1", "--workers=1", "--worker-actors=1"]).await;
    refused(cluster.loam("resume actor nobody -a demo").await, &["actor demo/nobody not found"]);
    let unknown = cluster.get(&name("demo/nobody"), "/").await.unwrap_err();
    assert_eq!(unknown.to_string(), "404 Not Found: actor demo/nobody not found");

    stdout(cluster.loam("create actor picky -a demo --template counter --worker-selector tier=gold").await);
    refused(cluster.loam("resume actor picky -a demo").await, &["ResourceExhausted", "none has the labels tier=gold"]);

    let (first, second) = (cluster.new_actor("demo/first").await, cluster.new_actor("demo/second").await);
    cluster.get(&first, "/").await.unwrap();
    refused(cluster.loam("resume actor second -a demo").await, &["ResourceExhausted", "full", "suspend another actor"]);
    assert!(cluster.get(&second, "/").await.unwrap_err().to_string().starts_with("503"));
    assert_eq!(cluster.api().actor(&second).await.unwrap().metadata.unwrap().version, 1);
    cluster.api().suspend(&first).await.unwrap();
    assert_eq!(cluster.get(&second, "/").await.unwrap(), counts(1));
}

#[tokio::test]
async fn up_refuses_before_it_writes_anything() {
    let (scratch, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (dir, port) = (scratch.path().join("cluster"), taken.local_addr().unwrap().port());
    let up = || {
        let mut command = Command::new(LOAM);
        command.args(["up", "--dir"]).arg(&dir).kill_on_drop(true);
        command
    };
    refused(up().arg(format!("--port={port}")).output().await.unwrap(), &[&port.to_string(), "in use", "--port"]);
    refused(up().env("PATH", "/nowhere").env_remove("LOAM_RUNSC").output().await.unwrap(), &["runsc", "make setup"]);
    refused(up().arg("--snapshots=ftp://localhost/x").output().await.unwrap(), &["not a snapshot location", "s3://"]);
    assert!(!dir.exists());

    let mut cluster = Cluster::start(&["--workers=0"]).await;
    let again = format!("up --dir {}", cluster.dir().display());
    refused(cluster.loam(&again).await, &["another `loam up` is using", "--dir"]);
    refused(cluster.loam(&format!("proxy --port {port}")).await, &["in use", "--port"]);
    stdout(cluster.loam("get atespaces").await);
    cluster.stop().await.unwrap();
    refused(cluster.loam(&format!("{again} --servers 1")).await, &["server-1 is a member", "remove-member"]);
    refused(cluster.loam(&format!("{again} --snapshots {}", dir.display())).await, &["keeps its snapshots in"]);
    refused(cluster.loam("get atespaces").await, &["is the cluster running?"]);
}
