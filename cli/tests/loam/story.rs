//! The main job, as a user meets it.

use std::{collections::HashMap, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::{Cluster, LOAM, counts, eventually, name, processes, python_root, stdout};

#[tokio::test]
async fn the_demo_tells_its_story_and_leaves_no_file() {
    let scratch = tempfile::tempdir().unwrap();
    let told = stdout(Command::new(LOAM).arg("demo").env("TMPDIR", scratch.path()).output().await.unwrap());
    assert!(told.contains(&format!("wakes it elsewhere: {}", counts(3))), "{told}");
    assert_eq!(fs_err::read_dir(scratch.path()).unwrap().count(), 0);
}

async fn proxy(cluster: &Cluster) -> (Child, String) {
    let mut proxy = cluster.command("proxy --port 0").stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(proxy.stderr.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    (proxy, line.split(' ').nth(1).unwrap().to_owned())
}

async fn curl(url: &str, header: &str) -> String {
    let arguments = ["--silent", "--noproxy", "*", "-H", "ate-target-actor: demo/counter-1", "-H", header, url];
    stdout(Command::new("curl").args(arguments).output().await.expect("curl is missing; run `make setup`"))
}

#[tokio::test]
async fn a_python_actor_made_by_hand_survives_kills_and_a_restart_of_the_cluster() {
    let (mut cluster, root) = (Cluster::start(&[]).await, python_root().await);
    let image = stdout(cluster.loam(&format!("image import python {}", root.path().display())).await);
    let manifest = root.path().join("template.yaml");
    fs_err::write(&manifest, include_str!("../../../demos/python/template.yaml").replace("IMAGE", image.trim()))
        .unwrap();
    stdout(cluster.loam("create atespace demo").await);
    stdout(cluster.loam(&format!("create actor-template --wait -f {}", manifest.display())).await);
    let row = stdout(cluster.loam("create actor counter-1 -a demo --template counter").await);
    assert!(row.contains("demo/counter   ACTOR_STATE_SUSPENDED   <none>"), "{row}");

    let (_proxy, url) = proxy(&cluster).await;
    assert!(curl(&url, "Host: example.com").await.contains("serves only requests to localhost"));
    assert!(curl(&url, "Origin: https://example.com").await.contains("serves only requests to localhost"));
    assert_eq!(curl(&url, "Accept: */*").await, counts(1));

    let actor = name("demo/counter-1");
    let worker = cluster.worker_of(&actor).await.unwrap();
    stdout(cluster.loam("suspend actor counter-1 -a demo").await);
    cluster.kill(&cluster.leader_of("demo").await.unwrap()).await.unwrap();
    cluster.kill(&worker).await.unwrap();
    assert_eq!(curl(&url, "Accept: */*").await, counts(2));
    assert_ne!(cluster.worker_of(&actor).await.unwrap(), worker);

    // It is running now, so this also shows that stopping suspends it.
    cluster.stop().await.unwrap();
    cluster.restart().await;
    let (_proxy, url) = proxy(&cluster).await;
    assert_eq!(curl(&url, "Accept: */*").await, counts(3));
    assert!(stdout(cluster.loam("doctor").await).contains("workers: 2 active"));
}

fn survivors(family: &HashMap<u32, (u32, u64)>) -> usize {
    processes().iter().filter(|(pid, now)| family.get(pid).is_some_and(|then| then.1 == now.1)).count()
}

#[tokio::test]
async fn neither_ctrl_c_nor_a_kill_leaves_a_process_or_mount_behind() {
    let mut cluster = Cluster::with_counter(&[]).await;
    let actor = cluster.new_actor("demo/one").await;
    cluster.get(&actor, "/").await.unwrap();
    // The namespaces have no names, so they last only as long as these processes.
    let family = cluster.family();
    assert!(family.len() > 9, "the sandboxes are among them");
    cluster.stop().await.unwrap();
    assert_eq!(survivors(&family), 0);
    for dir in ["worker-0/sandboxes", "worker-1/sandboxes"] {
        assert_eq!(fs_err::read_dir(cluster.dir().join(dir)).unwrap().count(), 0);
    }

    cluster.restart().await;
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(2));
    let family = cluster.family();
    cluster.crash().await.unwrap();
    eventually("every process to end", async || survivors(&family) == 0).await;
    assert!(!fs_err::read_to_string("/proc/self/mountinfo").unwrap().contains(cluster.dir().to_str().unwrap()));

    cluster.restart().await;
    assert!(cluster.crash_of(&actor).await.contains("was lost or restarted"));
}
