//! What actors keep, share and can reach.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use loam_proto::v1::{self, ActorState};

use crate::support::{Cluster, counts, eventually, files_under, name, stdout};

#[tokio::test]
async fn concurrent_requests_share_one_wake_and_clones_keep_apart() {
    let cluster = Cluster::with_counter(&[]).await;
    let (busy, other) = (cluster.new_actor("demo/busy").await, cluster.new_actor("demo/other").await);
    let answers = try_join_all((0..20).map(|_| cluster.get(&busy, "/"))).await.unwrap();
    assert_eq!(BTreeSet::from_iter(answers), (1..=20).map(counts).collect());
    // Created, resuming, running.
    assert_eq!(cluster.api().actor(&busy).await.unwrap().metadata.unwrap().version, 3);
    assert_eq!(cluster.get(&other, "/").await.unwrap(), counts(1));
}

#[tokio::test]
async fn requests_that_race_with_suspends_are_each_delivered_once_and_whole() {
    let cluster = Cluster::with_python(&[]).await;
    let actor = cluster.new_actor("demo/one").await;
    let suspending = std::cell::Cell::new(true);
    let suspends = async {
        for _ in 0..8 {
            eventually("a wake", async || cluster.status_of(&actor).await.state() == ActorState::Running).await;
            cluster.api().suspend(&actor).await.unwrap();
        }
        suspending.set(false);
    };
    let caller = async |padding: usize| {
        // The code comes last, so that a body that was cut short does nothing.
        let code = format!("#{}\nmemory.setdefault('seen', []).append(1)", "x".repeat(padding));
        let mut sent = 0;
        while suspending.get() {
            cluster.python(&actor, &code).await.unwrap();
            sent += 1;
        }
        sent
    };
    let ((), small, medium, large) = tokio::join!(suspends, caller(0), caller(100 << 10), caller(5 << 20));
    let seen = cluster.python(&actor, "answer = len(memory['seen'])").await.unwrap();
    assert_eq!(seen, (small + medium + large).to_string());
}

#[tokio::test]
async fn volumes_keep_links_modes_holes_and_times_at_either_fidelity() {
    const WRITE: &str = "
import os
os.chdir('/data'); os.mkdir('dir', 0o710); open('dir/file', 'w').write('text'); os.chmod('dir/file', 0o4640)
os.link('dir/file', 'hard'); os.symlink('/etc/passwd', 'soft'); os.utime('hard', ns=(1, 1234567891234567891))
open('holes', 'w').truncate(1 << 32); open('/in-root', 'w'); memory['kept'] = True";
    const LOOK: &str = "
import os
s = os.stat('/data/dir/file')
answer = (oct(os.stat('/data/dir').st_mode), oct(s.st_mode), s.st_mtime_ns, os.path.samefile('/data/hard', '/data/dir/file'),
    os.readlink('/data/soft'), os.stat('/data/holes').st_size, os.path.exists('/in-root'), 'kept' in memory)";
    const FILES: &str = "('0o40710', '0o104640', 1234567891234567891, True, '/etc/passwd', 4294967296";

    let cluster = Cluster::with_python(&[]).await;
    let config = "snapshotConfig: {preferredFidelity: SNAPSHOT_FIDELITY_VOLUMES, goldenSnapshotConfig: {mode: GOLDEN_SNAPSHOT_MODE_DISABLED}}";
    cluster.api().create_template(cluster.variant("files", config).await).await.unwrap();
    for (template, rest) in [("demo/counter", "True, True"), ("demo/files", "False, False")] {
        let actor = name(&format!("{template}-1"));
        cluster.api().create_actor(&actor, &name(template), None).await.unwrap();
        assert_eq!(cluster.python(&actor, WRITE).await.unwrap(), "");
        cluster.api().suspend(&actor).await.unwrap();
        assert_eq!(cluster.python(&actor, LOOK).await.unwrap(), format!("{FILES}, {rest})"));
    }
}

#[tokio::test]
async fn an_actor_sees_its_callers_host_and_can_reach_nothing() {
    let cluster = Cluster::with_python(&[]).await;
    let actor = cluster.new_actor("demo/one").await;
    assert_eq!(cluster.get(&actor, "/a%20b?c=d").await.unwrap(), "localhost /a%20b?c=d");

    let shared = "import os; answer = [oct(os.stat(dir).st_mode) for dir in ('/tmp', '/dev/shm')]";
    assert_eq!(cluster.python(&actor, shared).await.unwrap(), "['0o41777', '0o41777']");

    let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = host.local_addr().unwrap().port();
    // Its own loopback, the worker's end of its link, and an address that is reserved for documentation.
    let (refused, no_route) = (&["Connection refused"][..], &["No route to host", "Network is unreachable"][..]);
    for (address, outcomes) in [("127.0.0.1", refused), ("169.254.17.1", refused), ("192.0.2.1", no_route)] {
        let code = format!("import socket; socket.create_connection(('{address}', {port}), 5)");
        let outcome = cluster.python(&actor, &code).await.unwrap();
        assert!(outcomes.contains(&outcome.as_str()), "{address}: {outcome}");
    }
}

#[tokio::test]
async fn actors_outlive_their_template_and_the_last_one_takes_every_snapshot_along() {
    let cluster = Cluster::with_counter(&[]).await;
    cluster.api().create_atespace("tenant").await.unwrap();
    let (near, far) = (cluster.new_actor("demo/near").await, cluster.new_actor("tenant/far").await);
    stdout(cluster.loam("delete actor-template counter -a demo").await);
    for count in 1..=2 {
        assert_eq!(cluster.get(&near, "/").await.unwrap(), counts(count));
        cluster.api().suspend(&near).await.unwrap();
    }
    stdout(cluster.loam("delete actor near -a demo").await);
    stdout(cluster.loam("delete atespace demo").await);

    let stored = |ending: &str| {
        let files = files_under(&cluster.dir().join("snapshots"));
        files
            .iter()
            .map(|file| file.to_str().unwrap())
            .filter(|file| file.contains("/atespaces/") && file.ends_with(ending))
            .count()
    };
    eventually("only the golden snapshot to be left", async || stored("/manifest") == 1).await;
    assert_eq!(cluster.status_of(&far).await.snapshots[0].owner(), v1::SnapshotOwner::Tag);
    assert_eq!(cluster.get(&far, "/").await.unwrap(), counts(1));

    stdout(cluster.loam("delete actor far -a tenant").await);
    let cached =
        || ["agent-0/scratch", "agent-1/scratch"].iter().flat_map(|dir| files_under(&cluster.dir().join(dir))).count();
    eventually("all to be freed", async || stored("") + cached() == 0 && cluster.booked().await == 0).await;
}

#[tokio::test]
async fn selectors_choose_the_worker() {
    let cluster = Cluster::with_counter(&["--servers=1", "--worker-label=zone=a,1:tier=gold"]).await;
    for actor in ["a", "b", "c"] {
        stdout(
            cluster
                .loam(&format!("create actor {actor} -a demo --template counter --worker-selector zone=a,tier=gold"))
                .await,
        );
        assert!(stdout(cluster.loam(&format!("resume actor {actor} -a demo")).await).contains("local/worker-1"));
    }
}
