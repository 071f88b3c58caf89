//! Each resource's commands, from its creation to its deletion.

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::{
    console::manifest,
    support::{Cluster, counts, name, refused, stdout},
};

#[tokio::test]
async fn an_actor_is_updated_and_its_egress_policy_is_edited_as_a_file() {
    let cluster = Cluster::without_workers().await;
    stdout(cluster.fed("create actor-templates -f -", &format!("{}---\n{}", manifest("old"), manifest("new"))).await);
    cluster.says("create actor one -a demo --template old --worker-selector tier=gold,zone=a").await;
    let moved = cluster.json("update actor one -a demo --template demo/new").await;
    assert_eq!(moved["actorTemplate"]["name"], "new");
    assert_eq!(moved["workerSelector"]["matchLabels"], json!({"tier": "gold", "zone": "a"}));
    let freed = cluster.json("update actors one -a demo --worker-selector=").await;
    assert_eq!((&freed["actorTemplate"]["name"], freed.get("workerSelector")), (&json!("new"), None));

    let (rules, update) = ("rules: [{https: {hostnames: [a.test]}}]", "update egress-policy one -a demo -f -");
    refused(
        cluster.loam("get egress-policy one -a demo").await,
        &["failed to get egress policy: rpc error: code = NotFound"],
    );
    let created = stdout(cluster.fed("create egress-policy one -a demo -f -", rules).await);
    assert!(
        created.starts_with("ATESPACE   ACTOR   RULES   VERSION   AGE\ndemo       one     1       1   "),
        "{created}"
    );
    refused(cluster.fed(update, rules).await, &["metadata.uid and metadata.version"]);
    let edited = cluster.says("get egress-policy one -a demo -o yaml").await.replace("a.test", "b.test");
    stdout(cluster.fed(update, &edited).await);
    refused(cluster.fed(update, &edited).await, &["code = Aborted"]);
    refused(cluster.loam("delete egress-policy one -a demo --version 1").await, &["code = Aborted"]);
    let stored = cluster.json("get egress-policies one -a demo").await;
    let (uid, version) = (stored["metadata"]["uid"].as_str().unwrap(), stored["metadata"]["version"].as_str().unwrap());
    let deleted = cluster.json(&format!("delete egress-policy one -a demo --uid {uid} --version {version}")).await;
    assert_eq!(deleted["rules"][0]["https"]["hostnames"], json!(["b.test"]));
}

#[tokio::test]
async fn grants_made_at_the_same_time_are_all_kept() {
    let cluster = Cluster::without_workers().await;
    for owner in ["-a demo", "--global"] {
        let members = async || {
            let mut members = cluster.column(&format!("get access-policy {owner}"), "MEMBER").await;
            members.sort();
            members
        };
        let users: Vec<_> = (0..6).map(|n| format!("user:u{n}")).collect();
        join_all(users.iter().map(async |user| cluster.says(&format!("grant viewer {user} {owner}")).await)).await;
        assert_eq!(members().await, users);

        cluster.says(&format!("grant owner ann {owner}")).await;
        join_all(users.iter().map(async |user| cluster.says(&format!("ungrant viewer {user} {owner}")).await)).await;
        refused(cluster.loam(&format!("ungrant viewer ann {owner}")).await, &["does not have the role viewer"]);
        assert_eq!(members().await, ["user:spiffe://loam.local/user/ann"]);

        let edited = cluster.says(&format!("get access-policy {owner} -o yaml")).await.replace("/ann", "/bob");
        stdout(cluster.fed(&format!("update access-policy {owner} -f -"), &edited).await);
        cluster.says(&format!("ungrant owner bob {owner}")).await;
        assert!(members().await.is_empty());
    }
    refused(cluster.loam("grant viewer ann -a absent").await, &["failed to update access policy", "absent"]);
    assert_eq!(cluster.says("delete access-policy -a demo").await, "access policy of atespace demo deleted\n");
    stdout(cluster.fed("create access-policy -a demo -f -", "bindings: [{role: editor, members: ['user:a']}]").await);
    assert_eq!(cluster.column("get access-policies -a demo", "ROLE").await, ["editor"]);
}

#[tokio::test]
async fn a_tag_seeds_an_actor_and_workers_are_picked_and_taken_out_of_service() {
    let cluster = Cluster::with_counter(&["--servers=1"]).await;
    cluster.says("wait actor-template counter -a demo").await;
    let one = cluster.new_actor("demo/one").await;
    cluster.get(&one, "/").await.unwrap();
    cluster.says("suspend actor one -a demo --mode async").await;
    cluster.says("create tag first -a demo --actor one").await;
    assert_eq!(cluster.column("wait tag first -a demo", "STATE").await, ["Ready"]);

    cluster.says("create atespace other").await;
    let seed = "create actor two -a other --template demo/counter --tag demo/first";
    refused(cluster.loam(seed).await, &["code = FailedPrecondition"]);
    assert_eq!(cluster.column("update tag first -a demo --scope published", "SCOPE").await, ["TAG_SCOPE_PUBLISHED"]);
    cluster.says(seed).await;
    assert!(cluster.column("get tags -A", "NAME").await.contains(&"first".into()));
    assert_eq!(cluster.says("delete tag first -a demo").await, "tag demo/first deleted\n");

    assert_eq!(cluster.column("cordon worker worker-0", "STATE").await, ["WORKER_STATE_UNAVAILABLE"]);
    let two = name("other/two");
    assert_eq!(cluster.get(&two, "/").await.unwrap(), counts(2));
    assert_eq!(cluster.column("uncordon worker local/worker-0", "STATE").await, ["WORKER_STATE_ACTIVE"]);
    cluster.says("update worker worker-0 --labels tier=gold").await;
    for (filter, pods) in [
        ("-a other", &["local/worker-1"][..]),
        ("-a demo", &[]),
        ("-l tier=gold -n local --sandbox-class gvisor", &["local/worker-0"]),
        ("-l !tier", &["local/worker-1"]),
        ("-n elsewhere", &[]),
        ("--sandbox-class microvm", &[]),
    ] {
        assert_eq!(cluster.column(&format!("get workers {filter}"), "POD").await, pods, "{filter}");
    }
    assert_eq!(cluster.column("top worker -a other", "CPU(CORES)").await, ["500m"]);
    refused(cluster.loam("get worker worker-7").await, &["failed to get worker"]);

    assert_eq!(cluster.column("drain worker worker-1", "STATE").await, ["WORKER_STATE_DRAINING"]);
    cluster.says("wait actor two -a other --for suspended --timeout 1m").await;
    assert_eq!(cluster.get(&two, "/").await.unwrap(), counts(3));

    let pod = cluster.worker_of(&two).await.unwrap();
    let doomed = cluster.column(&format!("cordon worker {pod}"), "NAME").await.remove(0);
    let delete = format!("delete worker {doomed}");
    refused(cluster.loam(&delete).await, &["code = FailedPrecondition"]);
    cluster.signal(&pod, Signal::STOP).unwrap();
    cluster.says("wait actor two -a other --for crashed --timeout 1m").await;
    refused(cluster.loam("wait actor two -a other --for running").await, &["has crashed", "was lost or restarted"]);
    assert_eq!(cluster.says(&delete).await, format!("worker {doomed} deleted\n"));
}
