//! The API through the wire: its codes and its paging.

use std::collections::BTreeSet;

use itertools::Itertools;
use loam_identity::{CredentialFiles, Role};
use loam_proto::v1;
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::support::{Cluster, eventually, refused, stdout};

fn code<T>(outcome: Result<T, tonic::Status>) -> Code {
    outcome.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn each_refusal_has_the_contracts_code() {
    let cluster = Cluster::with_counter(&[]).await;
    let actor = cluster.new_actor("demo/one").await;
    for (command, code) in [
        ("create atespace demo", "AlreadyExists"),
        ("create actor one -a demo --template counter", "AlreadyExists"),
        ("create actor two -a demo --template absent", "FailedPrecondition"),
        ("create actor two -a absent --template demo/counter", "FailedPrecondition"),
        ("delete atespace demo", "FailedPrecondition"),
        ("revert actor one -a demo", "FailedPrecondition"),
        ("get actor-template absent -a demo", "NotFound"),
        ("delete actor absent -a demo", "NotFound"),
    ] {
        refused(cluster.loam(command).await, &[&format!("code = {code} ")]);
    }

    let mut control = cluster.api().control();
    let resume = v1::ResumeActorRequest { actor: Some((&actor).into()) };
    assert!(control.resume_actor(resume.clone()).await.unwrap().into_inner().resumed);
    assert!(!control.resume_actor(resume).await.unwrap().into_inner().resumed);
    let delete = |version| v1::DeleteActorRequest {
        actor: Some((&actor).into()),
        options: Some(v1::DeleteOptions { version, uid: String::new() }),
    };
    assert_eq!(code(control.delete_actor(delete(1)).await), Code::Aborted);
    assert_eq!(code(control.delete_actor(delete(3)).await), Code::Ok);
    assert_eq!(code(control.delete_actor(delete(0)).await), Code::NotFound);
    assert_eq!(code(control.get_actor(v1::GetActorRequest::default()).await), Code::InvalidArgument);
}

#[tokio::test]
async fn lists_page_in_order_across_ranges_whose_leaders_are_spread() {
    let cluster = Cluster::with_counter(&[]).await;
    let names =
        ["a", "m", "z"].iter().cartesian_product(1..=3).map(|(atespace, n)| format!("{atespace}/n{n}")).collect_vec();
    for atespace in ["z", "m", "a"] {
        cluster.api().create_atespace(atespace).await.unwrap();
    }
    for actor in names.iter().rev() {
        cluster.new_actor(actor).await;
    }
    let (mut listed, mut page_token) = (Vec::new(), String::new());
    while listed.is_empty() || !page_token.is_empty() {
        let request = v1::ListActorsRequest {
            atespace: String::new(),
            options: Some(v1::ListOptions { page_size: 2, page_token }),
        };
        let page = cluster.api().control().list_actors(request).await.unwrap().into_inner();
        assert!(page.actors.len() <= 2);
        listed.extend(
            page.actors.into_iter().flat_map(|actor| actor.metadata).map(|m| format!("{}/{}", m.atespace, m.name)),
        );
        page_token = page.next_page_token;
    }
    assert_eq!(listed, names);
    let options = Some(v1::ListOptions { page_size: 0, page_token: format!("a/{}", "x".repeat(70_000)) });
    assert_eq!(
        code(cluster.api().control().list_actors(v1::ListActorsRequest { options, ..Default::default() }).await),
        Code::InvalidArgument
    );
    assert_eq!(stdout(cluster.loam("get actors -a m").await).lines().count(), 4);

    eventually("a leader on each server", async || {
        let status: serde_json::Value =
            serde_json::from_str(&stdout(cluster.loam("cluster status -o json").await)).unwrap();
        let leaders: BTreeSet<_> =
            status["ranges"].as_array().unwrap().iter().map(|range| range["leader"].as_str()).collect();
        leaders == status["members"].as_array().unwrap().iter().map(|member| member["name"].as_str()).collect()
    })
    .await;
}

#[tokio::test]
async fn health_and_reflection_describe_the_server() {
    let cluster = Cluster::start(&["--workers=0"]).await;
    let channel = &cluster.api().channel;
    let health =
        async || HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.unwrap().into_inner();
    eventually("health", async || health().await.status() == ServingStatus::Serving).await;

    let request = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    };
    let mut reflection = ServerReflectionClient::new(channel.clone());
    let mut answers = reflection.server_reflection_info(futures::stream::iter([request])).await.unwrap().into_inner();
    let services = format!("{:?}", answers.message().await.unwrap());
    assert!(services.contains("substrate.ateapi.v1.Control") && !services.contains("loam.store"), "{services}");
}

#[tokio::test]
async fn the_router_answers_only_users_with_certificates() {
    let cluster = Cluster::start(&["--workers=1"]).await;
    let settings: serde_json::Value =
        serde_saphyr::from_str(&fs_err::read_to_string(cluster.dir().join("config.yaml")).unwrap()).unwrap();
    let router = settings["router"].as_str().unwrap();
    let worker = CredentialFiles::in_dir(&cluster.dir().join("worker-0/tls")).load().unwrap();
    let request =
        http::Request::get("https://localhost/").header("ate-target-actor", "a/b").body(Default::default()).unwrap();
    let mut at_router = worker.dial_any(Role::Router, &[router.to_owned()]).http2().await.unwrap();
    assert_eq!(at_router.send_request(request).await.unwrap().status(), 403);

    let mut curl = tokio::process::Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--cacert"]).arg(cluster.dir().join("admin/ca.crt"));
    curl.arg(format!("https://{}/", router.replace("127.0.0.1", "localhost")));
    assert!(!curl.output().await.unwrap().status.success(), "no certificate, no answer");
    curl.arg("--cert").arg(cluster.dir().join("admin/tls.crt")).arg("--key").arg(cluster.dir().join("admin/tls.key"));
    assert!(stdout(curl.output().await.unwrap()).starts_with("invalid actor reference"));
}
