//! Certificates that renew, a CA that changes, and a cluster that is put together by hand as on plain hosts.

use std::{net::TcpListener, path::Path, process::Stdio, time::SystemTime};

use loam::Client;
use loam_identity::CredentialFiles;
use tokio::process::{Child, Command};

use crate::support::{Cluster, LOAM, counts, eventually, refused, stdout};

const CHILDREN: [&str; 6] = ["server-0", "server-1", "server-2", "agent-0", "worker-0", "router-0"];

#[tokio::test]
async fn no_request_fails_while_certificates_expire_and_the_ca_is_replaced() {
    let mut cluster = Cluster::with_counter(&["--workers=1", "--certificate-lifetime=20s"]).await;
    let (actor, dir) = (cluster.new_actor("demo/one").await, cluster.dir().to_owned());
    let load = |child: &str| CredentialFiles::in_dir(&dir.join(child).join("tls")).load().unwrap();
    let first_end = CHILDREN.map(|child| load(child).certificate().expires).into_iter().max().unwrap();
    let (old_roots, pids) = (load("server-0").roots(), || {
        CHILDREN.map(|child| fs_err::read(dir.join(format!("run/{child}.pid"))).unwrap())
    });
    let (started, as_user) = (pids(), |user, line| format!("--config {}/{user}/config.yaml {line}", dir.display()));
    for user in ["prompt", "tardy"] {
        stdout(cluster.loam(&format!("admin issue-user {user} --dir {}/{user}", dir.display())).await);
    }

    let mut served = 0;
    let traffic = async {
        loop {
            served += 1;
            assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(served));
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let all_trust = async |roots: usize| {
        let trusts = |child| load(child).roots().matches("BEGIN").count() == roots;
        eventually("every role to renew", async || CHILDREN.into_iter().all(trusts)).await;
    };
    let rotation = async {
        stdout(cluster.loam("admin rotate-ca").await);
        refused(cluster.loam("admin retire-ca").await, &["less than a minute ago"]);
        // Both still know only the old root.
        refused(cluster.loam(&as_user("tardy", "get atespaces")).await, &["PermissionDenied"]);
        stdout(cluster.loam(&as_user("prompt", "admin renew")).await);
        all_trust(2).await;
        stdout(cluster.loam("admin retire-ca --force").await);
        all_trust(1).await;
        eventually("the first certificates to expire", async || SystemTime::now() > first_end).await;
    };
    tokio::select! {
        () = traffic => {}
        () = rotation => {}
    }
    assert!(pids() == started && load("worker-0").roots() != old_roots);
    refused(cluster.loam(&as_user("prompt", "get atespaces")).await, &["PermissionDenied"]);
    assert!(!cluster.loam(&as_user("tardy", "admin renew")).await.status.success());

    // Every connection is made anew, under the new CA.
    cluster.stop().await.unwrap();
    cluster.restart().await;
    assert!([counts(served), counts(served + 1)].contains(&cluster.get(&actor, "/").await.unwrap()));
}

fn loam(dir: &Path, line: &str) -> Command {
    let mut command = Command::new(LOAM);
    command.args(line.split(' ')).current_dir(dir).env("LOAM_CONFIG", "a/admin/config.yaml").kill_on_drop(true);
    command
}

#[tokio::test]
async fn machines_join_with_tokens_that_work_once_and_for_their_own_roles() {
    let dir = tempfile::tempdir().unwrap();
    let run = async |line: &str| loam(dir.path(), line).output().await.unwrap();
    let start = |line: String| -> Child { loam(dir.path(), &line).stderr(Stdio::null()).spawn().unwrap() };
    // On an address of this test's own, so that no other can take the ports between here and their use.
    let host = format!("127.1.{}.{}", rand::random::<u8>(), rand::random_range(1..255));
    let [a, b, agent, worker] =
        [(); 4].map(|()| TcpListener::bind((&*host, 0)).unwrap()).map(|port| port.local_addr().unwrap());

    stdout(run(&format!("init a --dir a --api {a}")).await);
    let server = |name, address, more| {
        format!("server --tls {name}/server --dir {name}/data --snapshots bucket --listen {address} --peers {more}")
    };
    let first = start(server("a", a, format!("a={a} --founding a/founding")));
    let admin = Client::load(&dir.path().join("a/admin/config.yaml")).unwrap();
    eventually("the first server", async || admin.workers().await.is_ok()).await;

    let token = async |line: &str| stdout(run(&format!("admin join-token {line}")).await).trim().to_owned();
    let (for_b, for_c, brief) = (
        token("b --roles server").await,
        token("c --roles agent,worker").await,
        token("d --roles router --lifetime 1s").await,
    );
    stdout(run(&format!("join {for_b} --dir b")).await);
    stdout(run(&format!("join {for_b} --dir b")).await);
    refused(run(&format!("join {for_b} --dir thief")).await, &["has been used"]);
    refused(run(&format!("join {} --dir b", &for_b[..100])).await, &["not a whole join token"]);
    refused(run("admin join-token d --roles user").await, &["must be server"]);
    stdout(run(&format!("join {for_c} --dir c")).await);

    let _others = [
        start(server("b", b, format!("a={a},b={b}"))),
        start(format!("agent --tls c/agent --dir c/cache --snapshots bucket --listen {agent} --servers {a},{b}")),
        start(format!(
            "worker --tls c/worker --dir c/work --listen {worker} --servers {a},{b} --agent c={agent} --cpu 1000 --memory 1000000000 --actors 1"
        )),
    ];
    let settled = async || {
        let (status, workers) = (admin.status().await.unwrap(), admin.workers().await.unwrap_or_default());
        status.ranges.iter().all(|range| range.replicas.len() == 2)
            && workers.len() == 1
            && dir.path().join("b/server/authority.json").exists()
    };
    eventually("the second server, its copy of the CA, and the worker", settled).await;

    stdout(run("admin revoke worker/c").await);
    refused(run(&format!("join {for_c} --dir c")).await, &["has been revoked"]);
    refused(run(&format!("join {brief} --dir d")).await, &["has expired"]);
    eventually("the worker to lose its lease", async || admin.workers().await.is_ok_and(|workers| workers.is_empty()))
        .await;
    drop(first);
}
