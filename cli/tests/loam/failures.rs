//! Nothing is lost in silence, and nothing stays stuck.

use loam_proto::v1::ActorState;
use rustix::process::Signal;

use crate::support::{Cluster, counts, eventually, files_under, refused, stdout};

#[tokio::test]
async fn an_actor_that_exits_is_crashed_with_the_cause_until_it_is_reverted() {
    let cluster = Cluster::with_python(&[]).await;
    let actor = cluster.new_actor("demo/one").await;
    cluster.python(&actor, "memory['x'] = 'saved'").await.unwrap();
    cluster.api().suspend(&actor).await.unwrap();
    let exit = "import os; memory['x'] = 'lost'; print('farewell', flush=True); os._exit(3)";
    assert!(cluster.python(&actor, exit).await.unwrap_err().to_string().starts_with("503"));

    let cause = cluster.crash_of(&actor).await;
    assert!(cause.starts_with("its process exited with status 3; ") && cause.ends_with("farewell"), "{cause}");
    assert!(cluster.get(&actor, "/").await.unwrap_err().to_string().contains("`loam revert`"));
    eventually("its room to be free", async || cluster.booked().await == 0).await;
    stdout(cluster.loam("revert actor one -a demo").await);
    assert_eq!(cluster.python(&actor, "answer = memory['x']").await.unwrap(), "saved");
}

#[tokio::test]
async fn a_golden_actor_that_fails_says_why() {
    let cluster = Cluster::with_counter(&[]).await;
    let cases = [
        ("absent", "{command: [/absent]}", "GoldenActorCrashed: it did not start"),
        ("bare", "{}", "GoldenActorInvalid: the image has no entrypoint"),
        (
            "deaf",
            "{command: [/counter], wakeupProbe: {httpGet: {port: 81}, timeoutSeconds: 1}}",
            "port 81, did not pass in 1s",
        ),
    ];
    for (name, container, cause) in cases {
        let template = cluster.variant(name, &format!("containers: [{container}]")).await;
        let created = cluster.api().create_template(template).await.unwrap();
        let error = cluster.api().wait_for_golden(created).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    eventually("the golden actors to go", async || stdout(cluster.loam("get actors -A").await).lines().count() == 1)
        .await;
}

#[tokio::test]
async fn a_suspend_that_cannot_be_stored_leaves_the_actor_running() {
    let mut cluster = Cluster::with_counter(&[]).await;
    let actor = cluster.new_actor("demo/one").await;
    cluster.get(&actor, "/").await.unwrap();

    // A file where the actor's directory must go.
    let uid = cluster.api().actor(&actor).await.unwrap().metadata.unwrap().uid;
    let golden = files_under(&cluster.dir().join("snapshots")).remove(0);
    let obstacle = golden.ancestors().find(|dir| dir.ends_with("actors")).unwrap().join(uid);
    fs_err::write(&obstacle, "").unwrap();
    refused(cluster.loam("suspend actor one -a demo").await, &["cannot upload the snapshot"]);
    assert_eq!(cluster.status_of(&actor).await.state(), ActorState::Running);
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(2));

    // Nor does stopping the cluster give the actor up: it waits until the snapshot can be stored.
    let logs = ["worker-0/log", "worker-1/log"].map(|log| cluster.dir().join(log));
    let mend = async {
        let complained = |log| fs_err::read_to_string(log).unwrap().contains("cannot suspend demo/one yet");
        eventually("a failed attempt", async || logs.iter().any(complained)).await;
        fs_err::remove_file(obstacle).unwrap();
    };
    tokio::join!(cluster.stop(), mend).0.unwrap();
    cluster.restart().await;
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(3));
}

#[tokio::test]
async fn a_frozen_workers_actor_is_given_up_and_its_old_copy_never_answers() {
    let cluster = Cluster::with_counter(&[]).await;
    let actor = cluster.new_actor("demo/one").await;
    for _ in 0..3 {
        cluster.get(&actor, "/").await.unwrap();
    }
    let worker = cluster.worker_of(&actor).await.unwrap();
    cluster.signal(&worker, Signal::STOP).unwrap();
    assert_eq!(cluster.crash_of(&actor).await, format!("its worker {worker} was lost or restarted"));
    stdout(cluster.loam("revert actor one -a demo").await);
    stdout(cluster.loam("resume actor one -a demo").await);

    // The router still has its route to the old copy.
    cluster.signal(&worker, Signal::CONT).unwrap();
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(1));
    eventually("the worker to start afresh", async || cluster.api().workers().await.unwrap().len() == 2).await;
    eventually("the old copy to go", async || cluster.booked().await == 1).await;
}

#[tokio::test]
async fn a_running_actor_is_untouched_by_the_death_of_any_server_agent_or_router() {
    let cluster = Cluster::with_counter(&["--workers=1"]).await;
    let actor = cluster.new_actor("demo/one").await;
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(1));
    for (count, victim) in (2..).zip(["server-0", "server-1", "server-2", "agent-0", "router-0"]) {
        cluster.kill(victim).await.unwrap();
        if victim == "router-0" {
            eventually("the router", async || cluster.get(&actor, "/readyz").await.is_ok()).await;
        }
        assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(count));
        let healthy =
            async || cluster.api().status().await.is_ok_and(|status| status.members.iter().all(|m| m.healthy));
        eventually("all servers", healthy).await;
    }
}

#[tokio::test]
async fn a_suspend_whose_leader_dies_is_finished_by_the_next() {
    let cluster = Cluster::with_python(&[]).await;
    let actor = cluster.new_actor("demo/one").await;
    cluster.python(&actor, "memory['count'] = 0").await.unwrap();
    let state = async || cluster.api().actor(&actor).await.ok().map(|actor| actor.status.unwrap().state());

    // A request in flight holds the suspend open, until the test writes to the file that it watches.
    let worker = cluster.dir().join(cluster.worker_of(&actor).await.unwrap());
    let find = |name| files_under(&worker).into_iter().find(|file| file.ends_with(name));
    let slow = "
import os, time
with open('/data/began', 'w+') as file:
    file.write('0'); file.flush()
    while os.pread(file.fileno(), 1, 0) != b'1': time.sleep(.02)
memory['count'] += 1";
    let interrupt = async {
        eventually("the request", async || find("began").is_some()).await;
        let mut caller = cluster.command("suspend actor one -a demo").spawn().unwrap();
        eventually("the suspend", async || state().await == Some(ActorState::Suspending)).await;
        caller.kill().await.unwrap();
        cluster.kill(&cluster.leader_of("demo").await.unwrap()).await.unwrap();
        fs_err::write(find("began").unwrap(), "1").unwrap();
    };
    tokio::join!(cluster.python(&actor, slow), interrupt).0.unwrap();
    eventually("the next leader to finish", async || state().await == Some(ActorState::Suspended)).await;
    assert_eq!(cluster.python(&actor, "answer = memory['count']").await.unwrap(), "1");
}

#[tokio::test]
async fn deleting_an_actor_fails_the_requests_that_it_still_holds() {
    let cluster = Cluster::with_python(&[]).await;
    let actor = cluster.new_actor("demo/one").await;
    let delete = async {
        let holding = async || cluster.python(&actor, "answer = 'held' in memory").await.unwrap() == "True";
        eventually("the request", holding).await;
        stdout(cluster.loam("delete actor one -a demo").await);
    };
    let (held, ()) = tokio::join!(cluster.python(&actor, "import time; memory['held'] = 1; time.sleep(3600)"), delete);
    assert!(held.unwrap_err().to_string().contains("the actor has stopped"));
}
