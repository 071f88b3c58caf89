//! Tags, a change of template, and the calls on running workers.

use loam_proto::{Ref, v1};
use tonic::Code;

use crate::support::{Cluster, counts, eventually, files_under, name};

fn metadata(of: &str) -> Option<v1::ResourceMetadata> {
    let v1::ObjectRef { atespace, name } = (&name(of)).into();
    Some(v1::ResourceMetadata { atespace, name, ..Default::default() })
}

fn at(of: &str) -> Option<v1::ObjectRef> {
    Some((&name(of)).into())
}

impl Cluster {
    async fn tag(&self, tag: &str, actor: &str, scope: v1::TagScope) -> v1::Tag {
        let tag = v1::Tag { metadata: metadata(tag), source_actor: at(actor), scope: scope.into(), status: None };
        self.api().control().create_tag(v1::CreateTagRequest { tag: Some(tag) }).await.unwrap().into_inner()
    }

    async fn seed(&self, actor: &str, template: &str, tag: &str) -> Result<Ref, Code> {
        let new = v1::Actor {
            metadata: metadata(actor),
            actor_template: at(template),
            source_tag: at(tag),
            ..Default::default()
        };
        let created = self.api().control().create_actor(v1::CreateActorRequest { actor: Some(new) }).await;
        created.map(|_| name(actor)).map_err(|status| status.code())
    }

    async fn remove(&self, actors: &[&str], tags: &[&str]) {
        for actor in actors {
            self.api()
                .control()
                .delete_actor(v1::DeleteActorRequest { actor: at(actor), options: None })
                .await
                .unwrap();
        }
        for tag in tags {
            self.api().control().delete_tag(v1::DeleteTagRequest { tag: at(tag), options: None }).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_snapshot_stays_while_any_tag_or_actor_in_any_atespace_has_it_and_then_goes() {
    let cluster = Cluster::with_counter(&[]).await;
    let parent = cluster.new_actor("demo/parent").await;
    for atespace in ["middle", "zone"] {
        cluster.api().create_atespace(atespace).await.unwrap();
    }
    assert_eq!(cluster.get(&parent, "/").await.unwrap(), counts(1));
    cluster.api().suspend(&parent).await.unwrap();
    let mut tag = cluster.tag("demo/one", "demo/parent", v1::TagScope::Atespace).await;
    assert_eq!(cluster.seed("middle/child", "demo/counter", "demo/one").await, Err(Code::FailedPrecondition));
    tag.set_scope(v1::TagScope::Published);
    cluster.api().control().update_tag(v1::UpdateTagRequest { tag: Some(tag) }).await.unwrap();
    cluster.api().create_template(cluster.variant("other", "{}").await).await.unwrap();
    assert_eq!(cluster.seed("middle/child", "demo/other", "demo/one").await, Err(Code::FailedPrecondition));

    // A tag of a borrowed snapshot, lent on to a third atespace.
    cluster.seed("middle/child", "demo/counter", "demo/one").await.unwrap();
    cluster.tag("middle/two", "middle/child", v1::TagScope::Published).await;
    let grandchild = cluster.seed("zone/grandchild", "demo/counter", "middle/two").await.unwrap();
    assert_eq!(cluster.get(&parent, "/").await.unwrap(), counts(2));
    cluster.api().suspend(&parent).await.unwrap();
    cluster.remove(&["demo/parent", "middle/child"], &["demo/one", "middle/two"]).await;
    for template in ["demo/counter", "demo/other"] {
        let request = v1::DeleteActorTemplateRequest { actor_template: at(template), options: None };
        cluster.api().control().delete_actor_template(request).await.unwrap();
    }
    let snapshots = || {
        files_under(&cluster.dir().join("snapshots"))
            .into_iter()
            .filter(|file| file.ends_with("manifest") && file.iter().any(|part| part == "actors"))
            .count()
    };
    eventually("all but the borrowed snapshot to go", async || snapshots() == 1).await;
    assert_eq!(cluster.get(&grandchild, "/").await.unwrap(), counts(2));
    cluster.remove(&["zone/grandchild"], &[]).await;
    eventually("the last snapshot to go", async || snapshots() == 0).await;
}

#[tokio::test]
async fn under_a_new_template_an_actor_keeps_its_volumes_and_starts_afresh() {
    let cluster = Cluster::with_counter(&["--workers=1"]).await;
    let actor = cluster.new_actor("demo/one").await;
    cluster.api().create_template(cluster.variant("next", "{}").await).await.unwrap();
    let change = async || {
        let changed = v1::Actor { actor_template: at("demo/next"), ..cluster.api().actor(&actor).await.unwrap() };
        cluster.api().control().update_actor(v1::UpdateActorRequest { actor: Some(changed) }).await
    };
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(1));
    assert_eq!(change().await.unwrap_err().code(), Code::FailedPrecondition);
    cluster.api().suspend(&actor).await.unwrap();
    change().await.unwrap();
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), "memory=1 volume=2 root=1\n");

    // Updates that race with the lifecycle disturb nothing.
    let updates = async {
        loop {
            let _ = change().await;
        }
    };
    let cycles = async {
        for count in 2..5 {
            cluster.api().suspend(&actor).await.unwrap();
            assert_eq!(
                cluster.get(&actor, "/").await.unwrap(),
                format!("memory={count} volume={} root={count}\n", count + 1)
            );
        }
    };
    tokio::select! {
        () = updates => {}
        () = cycles => {}
    }
}

#[tokio::test]
async fn placement_follows_a_workers_labels_and_state_and_a_drain_suspends_its_actors() {
    let mut cluster = Cluster::with_counter(&[]).await;
    let (actor, mut api) = (cluster.new_actor("demo/one").await, cluster.api().control());
    let [first, mut second] = <[_; 2]>::try_from(cluster.api().workers().await.unwrap()).unwrap();
    let named = |worker: &v1::Worker| Some(v1::ObjectRef { name: worker.worker_pod_uid.clone(), ..Default::default() });

    api.mark_worker_unavailable(v1::MarkWorkerUnavailableRequest { worker: named(&second) }).await.unwrap();
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(1));
    let request = v1::ListWorkerActorAssignmentsRequest { worker: named(&first), options: None };
    let hosted = api.list_worker_actor_assignments(request).await.unwrap().into_inner().actor_assignments;
    assert_eq!(hosted.into_iter().map(|one| one.actor).collect::<Vec<_>>(), [at("demo/one")]);
    let deleted = api.delete_worker(v1::DeleteWorkerRequest { worker: named(&first), options: None }).await;
    assert_eq!(deleted.unwrap_err().code(), Code::FailedPrecondition);

    api.drain_worker(v1::DrainWorkerRequest { worker: named(&first) }).await.unwrap();
    eventually("the drain", async || cluster.status_of(&actor).await.state() == v1::ActorState::Suspended).await;
    let resumed = api.resume_actor(v1::ResumeActorRequest { actor: at("demo/one") }).await;
    assert_eq!(resumed.unwrap_err().code(), Code::ResourceExhausted);

    let marked = api.mark_worker_available(v1::MarkWorkerAvailableRequest { worker: named(&second) }).await;
    second =
        v1::Worker { labels: [("tier".into(), "gold".into())].into(), ..marked.unwrap().into_inner().worker.unwrap() };
    api.update_worker(v1::UpdateWorkerRequest { worker: Some(second.clone()) }).await.unwrap();
    let worker_selector = Some(v1::Selector { match_labels: second.labels });
    let choosy = v1::Actor { worker_selector, ..cluster.api().actor(&actor).await.unwrap() };
    api.update_actor(v1::UpdateActorRequest { actor: Some(choosy) }).await.unwrap();

    cluster.stop().await.unwrap();
    cluster.restart().await;
    assert_eq!(cluster.get(&actor, "/").await.unwrap(), counts(2));
    assert_eq!(cluster.worker_of(&actor).await.unwrap(), second.worker_pod);

    let deleted = v1::DeleteWorkerRequest { worker: named(&first), options: None };
    cluster.api().control().delete_worker(deleted).await.unwrap();
    let active = |worker: v1::Worker| worker.status.unwrap().state() == v1::WorkerState::Active;
    eventually("the deleted worker to start afresh", async || {
        cluster.api().workers().await.unwrap().into_iter().all(active)
    })
    .await;
}
