//! Every call of every service, by every kind of caller.

use std::collections::BTreeSet;

use http_body_util::{BodyExt, Full};
use itertools::Itertools;
use loam_identity::{Authority, Credentials, Dialer, Role, Subject, read_roots};
use loam_proto::{
    ALL_DESCRIPTORS,
    node::{Claim, Empty, Renewal, Report, coordinator_client::CoordinatorClient, report::Condition},
    store::replica_client::ReplicaClient,
    v1,
};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor};
use tonic::{Code, Status, body::Body};

use crate::support::{Cluster, counts, stdout};

const USERS: &str = "nobody neighbour viewer editor owner global-viewer global-owner";
const ROLES: &str = "server agent worker router egress controller";

const VIEWERS: &str = "viewer editor owner global-viewer global-owner";
const EDITORS: &str = "editor owner global-owner";
const OWNERS: &str = "owner global-owner";
const GLOBAL_VIEWERS: &str = "global-viewer global-owner";
const GLOBAL_OWNER: &str = "global-owner";

const ACTOR: &str = "{actor: {atespace: team, name: absent}}";
const TEAM: &str = "{atespace: {name: team}}";
const IN_TEAM: &str = "{atespace: team}";
const WORKER: &str = "{worker: {name: absent}}";

/// The calls, their request, and all who get past the door. No request can do harm.
#[rustfmt::skip]
const TABLE: &[(&str, &str, &[&str])] = &[
    ("Control/CreateAtespace", "{atespace: {metadata: {name: team}}}", &[GLOBAL_OWNER]),
    ("Control/GetAtespace,GetAtespaceAccessPolicy", TEAM, &[VIEWERS]),
    ("Control/DeleteAtespace", "{atespace: {name: team}, options: {version: 99}}", &[OWNERS]),
    ("Control/CreateAtespaceAccessPolicy,UpdateAtespaceAccessPolicy,DeleteAtespaceAccessPolicy", TEAM, &[OWNERS]),
    ("Control/ListAtespaces,GetGlobalAccessPolicy,ListActors,ListTags,ListActorTemplates", "{}", &[GLOBAL_VIEWERS]),
    ("Control/CreateGlobalAccessPolicy,UpdateGlobalAccessPolicy", "{}", &[GLOBAL_OWNER]),
    ("Control/ListActors,ListTags,ListActorTemplates", IN_TEAM, &[VIEWERS]),

    ("Control/CreateActorTemplate", "{actorTemplate: {metadata: {atespace: team, name: x}}}", &[EDITORS]),
    ("Control/GetActorTemplate", "{actorTemplate: {atespace: team, name: x}}", &[VIEWERS]),
    ("Control/DeleteActorTemplate", "{actorTemplate: {atespace: team, name: x}}", &[EDITORS]),

    ("Control/CreateActor,UpdateActor", "{actor: {metadata: {atespace: team, name: x}, actorTemplate: {atespace: team, name: x}}}", &[EDITORS]),
    // The editor is a viewer next door, and the owner is an editor there.
    ("Control/CreateActor,UpdateActor", "{actor: {metadata: {atespace: team, name: x}, actorTemplate: {atespace: next-door, name: x}}}", &[EDITORS]),
    ("Control/CreateActor,UpdateActor", "{actor: {metadata: {atespace: team, name: x}, actorTemplate: {atespace: far, name: x}}}", &[GLOBAL_OWNER]),
    ("Control/CreateActor", "{actor: {metadata: {atespace: team, name: x}, actorTemplate: {atespace: team, name: x}, sourceTag: {atespace: next-door, name: x}}}", &[OWNERS]),
    ("Control/GetActor,GetActorEgressPolicy", ACTOR, &[VIEWERS, "egress"]),
    ("Control/ResumeActor,SuspendActor,RevertActor,DeleteActor", ACTOR, &[EDITORS]),
    ("Control/CreateActorEgressPolicy,UpdateActorEgressPolicy,DeleteActorEgressPolicy", ACTOR, &[EDITORS]),
    ("Control/MintActorJwt", ACTOR, &["egress"]),

    ("Control/CreateTag,UpdateTag", "{tag: {metadata: {atespace: team, name: x}}}", &[EDITORS]),
    ("Control/GetTag", "{tag: {atespace: team, name: x}}", &[VIEWERS]),
    ("Control/DeleteTag", "{tag: {atespace: team, name: x}}", &[EDITORS]),

    ("Control/CreateWorker,UpdateWorker", "{worker: {metadata: {name: x}}}", &[GLOBAL_OWNER, "controller"]),
    ("Control/DeleteWorker,DrainWorker,MarkWorkerAvailable,MarkWorkerUnavailable", WORKER, &[GLOBAL_OWNER, "controller"]),
    ("Control/GetWorker,ListWorkerActorAssignments", WORKER, &[GLOBAL_VIEWERS, "controller"]),
    ("Control/ListWorkers", "{}", &[GLOBAL_VIEWERS, "controller"]),

    ("Loam/GetClusterStatus,ListJwtKeys", "{}", &[GLOBAL_VIEWERS]),
    ("Loam/CheckSnapshotLocation,ImportBlob,IssueUserCertificate,RevokeCertificates,CreateJoinToken", "{}", &[GLOBAL_OWNER]),
    ("Loam/RetireCa,RotateCa,AddJwtKey,ActivateJwtKey,RemoveJwtKey", "{}", &[GLOBAL_OWNER]),
    ("Loam/ImportBlob", IN_TEAM, &[EDITORS]),
    ("Loam/GetRoots,RenewCertificate", "{}", &[USERS, ROLES]),
    ("Loam/Join", "{}", &[USERS, ROLES, "stranger"]),

    ("Replica/Exchange,Export", "{}", &["server", GLOBAL_OWNER]),
    // A server must also be a member, and say which.
    ("Replica/InstallSnapshot", "{}", &[]),
    ("Coordinator/Register", "{}", &["worker server"]),
    ("Coordinator/Renew,Leave", "{id: absent}", &["worker server"]),
    ("Coordinator/Review", "{}", &["worker"]),
    ("Coordinator/Wake,Admit", "{}", &["router"]),
    ("Coordinator/GetRoster,Perform,Ring,RefreshRoster", "{}", &["server"]),
    ("Agent/Wake,Save,Forget", "{}", &["server"]),
    ("Worker/Reserve,Reopen,Stop", "{}", &["server"]),
    ("Worker/Start,Capture", "{}", &["agent"]),
    ("Worker/WatchClosings", "{}", &["router"]),
];

fn credentials(cluster: &Cluster, role: Role, name: &str) -> Credentials {
    let authority = Authority::open(&cluster.dir().join("ca/authority.json")).unwrap();
    let dir = cluster.dir().join("others").join(role.as_str()).join(name);
    authority.issue(&Subject::new(role, name.parse().unwrap()), &dir).unwrap().load().unwrap()
}

/// Where the first of `role` listens.
fn address(cluster: &Cluster, role: Role) -> [String; 1] {
    let shape: serde_json::Value =
        serde_json::from_slice(&fs_err::read(cluster.dir().join("cluster.json")).unwrap()).unwrap();
    let offset = [(Role::Router, 0), (Role::Server, 1), (Role::Agent, 10), (Role::Worker, 11)]
        .into_iter()
        .find(|known| known.0 == role);
    [format!("127.0.0.1:{}", shape["port"].as_u64().unwrap() + offset.unwrap().1)]
}

async fn is_let_in(dialer: &Dialer, method: &MethodDescriptor, request: &str) -> bool {
    let fields: serde_json::Value = serde_saphyr::from_str(request).unwrap();
    let message = DynamicMessage::deserialize(method.input(), fields).unwrap().encode_to_vec();
    let frame = [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), &message].concat();
    let request = http::Request::post(format!("https://x/{}/{}", method.parent_service().full_name(), method.name()));
    let request =
        request.header("content-type", "application/grpc").body(Body::new(Full::from(frame).map_err(|e| match e {})));
    let Ok(mut connection) = dialer.http2().await else { return false };
    let Ok(response) = connection.send_request(request.unwrap()).await else { return false };
    let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code());
    assert_ne!(code, Code::Unimplemented, "{}", method.name());
    !matches!(code, Code::PermissionDenied | Code::Unauthenticated)
}

async fn grant(cluster: &Cluster, atespace: Option<&str>, grants: &[(&str, &str)]) {
    let binding = |(role, user): &(&str, &str)| v1::Binding {
        role: role.to_string(),
        members: vec![format!("user:spiffe://loam.local/user/{user}")],
    };
    let metadata = Some(v1::ResourceMetadata { name: "default".into(), ..Default::default() });
    let access_policy = Some(v1::AccessPolicy { metadata, bindings: grants.iter().map(binding).collect() });
    let mut api = cluster.api().control();
    match atespace.map(|name| v1::ObjectRef { name: name.into(), ..Default::default() }) {
        None => api.create_global_access_policy(v1::CreateGlobalAccessPolicyRequest { access_policy }).await,
        atespace => {
            api.create_atespace_access_policy(v1::CreateAtespaceAccessPolicyRequest { atespace, access_policy }).await
        }
    }
    .unwrap();
}

#[tokio::test]
async fn each_call_lets_in_exactly_the_callers_of_its_row() {
    let cluster = Cluster::start(&["--workers=1"]).await;
    for atespace in ["team", "next-door"] {
        cluster.api().create_atespace(atespace).await.unwrap();
    }
    grant(&cluster, None, &[("viewer", "global-viewer"), ("owner", "global-owner")]).await;
    grant(
        &cluster,
        Some("team"),
        &[("viewer", "viewer"), ("editor", "editor"), ("owner", "owner"), ("viewer", "owner")],
    )
    .await;
    grant(&cluster, Some("next-door"), &[("owner", "neighbour"), ("viewer", "editor"), ("editor", "owner")]).await;
    let users = USERS.split(' ').map(|name| (name, Some(credentials(&cluster, Role::User, name))));
    let roles =
        ROLES.split(' ').map(|role| (role, Some(credentials(&cluster, role.parse().unwrap(), &format!("{role}-0")))));
    let callers = users.chain(roles).chain([("stranger", None)]).collect_vec();
    let roots = read_roots(&cluster.dir().join("admin/ca.crt")).unwrap();

    let services = DescriptorPool::decode(ALL_DESCRIPTORS).unwrap().services().collect_vec();
    let mut untried: BTreeSet<_> =
        services.iter().flat_map(|service| service.methods()).map(|m| m.full_name().to_owned()).collect();
    for (calls, request, allowed) in TABLE {
        let (service, calls) = calls.split_once('/').unwrap();
        let host = service.to_lowercase().parse().unwrap_or(Role::Server);
        let (service, at) = (services.iter().find(|known| known.name() == service).unwrap(), address(&cluster, host));
        for call in calls.split(',') {
            let method = service.methods().find(|method| method.name() == call).unwrap();
            let tries = callers.iter().map(async |(name, credentials)| {
                let anonymous = || Dialer::anonymous(roots.clone(), host, &at);
                let dialer = credentials.as_ref().map_or_else(anonymous, |own| own.dial_any(host, &at));
                is_let_in(&dialer, &method, request).await.then_some(*name)
            });
            let let_in: BTreeSet<_> = futures::future::join_all(tries).await.into_iter().flatten().collect();
            assert_eq!(let_in, allowed.iter().flat_map(|names| names.split(' ')).collect(), "{call} {request}");
            untried.remove(method.full_name());
        }
    }
    assert_eq!(untried, BTreeSet::new(), "these calls have no row");
}

#[tokio::test]
async fn a_worker_speaks_only_for_itself_and_a_user_reaches_only_the_actors_that_it_may_edit() {
    let cluster = Cluster::with_counter(&["--workers=1"]).await;
    let actor = cluster.new_actor("demo/one").await;
    let user = credentials(&cluster, Role::User, "member").dial_any(Role::Router, &address(&cluster, Role::Router));
    let call = async |target: &str| {
        let request = http::Request::get("https://x/").header("ate-target-actor", target).body(Body::empty()).unwrap();
        user.http2().await.unwrap().send_request(request).await.unwrap().status()
    };
    grant(&cluster, None, &[("viewer", "member")]).await;
    assert_eq!([call("demo/one").await, call("demo/absent").await], [403, 403]);
    assert_eq!(cluster.status_of(&actor).await.state(), v1::ActorState::Suspended);
    grant(&cluster, Some("demo"), &[("editor", "member")]).await;
    assert_eq!([call("demo/one").await, call("demo/absent").await], [200, 404]);

    let host = cluster.status_of(&actor).await.worker_assignment.unwrap();
    let (id, epoch) = (host.worker_pod_uid, host.worker_epoch.cast_unsigned());
    let other = credentials(&cluster, Role::Worker, "other").dial_any(Role::Server, &address(&cluster, Role::Server));
    let mut other = CoordinatorClient::new(other.channel());
    let renewal = Renewal { id, epoch, sender: host.worker_pod, ..Default::default() };
    assert_eq!(other.renew(renewal.clone()).await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(other.leave(renewal).await.unwrap_err().code(), Code::PermissionDenied);
    let mut refusals = 0;
    for (number, condition) in (0..5).cartesian_product([Condition::Died("a lie".into()), Condition::Leaving(Empty {})])
    {
        let report =
            Report { actor: Some((&actor).into()), claim: Some(Claim { epoch, number }), condition: Some(condition) };
        refusals +=
            usize::from(other.review(report).await.is_err_and(|status| status.code() == Code::PermissionDenied));
    }
    assert_eq!((refusals, cluster.get(&actor, "/").await.unwrap()), (2, counts(2)));

    // An open stream to the store ends with the grant that opened it.
    stdout(cluster.loam("grant owner member --global").await);
    let owner = credentials(&cluster, Role::User, "member").dial_any(Role::Server, &address(&cluster, Role::Server));
    let mut answers =
        ReplicaClient::new(owner.channel()).exchange(futures::stream::pending()).await.unwrap().into_inner();
    stdout(cluster.loam("ungrant owner member --global").await);
    let ended = async { while let Ok(Some(_)) = answers.message().await {} };
    tokio::time::timeout(std::time::Duration::from_secs(60), ended).await.unwrap();

    stdout(cluster.loam("admin revoke user/member").await);
    crate::support::eventually("the router to refuse", async || call("demo/one").await == 403).await;
}
