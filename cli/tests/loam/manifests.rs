//! From a file to templates: several documents, the older spelling, and image tags.

use std::convert::Infallible;

use http::{Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    console::{feed, manifest},
    support::{Cluster, refused, stdout},
};

const CREATE: &str = "create actor-template -f -";

#[tokio::test]
async fn documents_are_all_read_before_any_is_created_and_a_list_can_be_fed_back() {
    let cluster = Cluster::without_workers().await;
    let (a, b) = (manifest("a"), manifest("b"));
    for (second, words) in [
        (b.replace("command", "comand"), &["document 2, line 7", "did you mean \"command\"?"][..]),
        (b.replace("image: app", "image: loam.local/absent"), &["containers[0].image", "loam image import"]),
        (format!("{b}sandboxConfig: {{sandboxClass: microvm}}"), &["line 10", "only the sandbox class gvisor"]),
        (a.clone(), &["demo/a twice"]),
    ] {
        refused(cluster.fed(CREATE, &format!("{a}---\n{second}")).await, words);
    }
    assert_eq!(cluster.json("get actor-templates -A").await, json!({"actorTemplates": []}));

    let older =
        b.replace("{cpuMillicores: 1, memoryBytes: 1}", "[{name: cpu, quantity: 1.5}, {name: memory, quantity: 1Ki}]");
    let saved = format!("\u{feff}---\n{a}---\n{older}sandboxConfig: {{sandboxClass: gvisor}}\n").replace('\n', "\r\n");
    assert_eq!(stdout(cluster.fed(CREATE, &saved).await).lines().count(), 3);
    let before = cluster.json("get actor-template b -a demo").await;
    assert_eq!(before["resources"]["limits"], json!({"cpuMillicores": "1500", "memoryBytes": "1024"}));
    let stopped = cluster.fed(CREATE, &format!("{}---\n{a}", manifest("c"))).await;
    refused(stopped, &["AlreadyExists", "template demo/a; created before it: demo/c"]);

    for format in ["yaml", "json"] {
        let list = cluster.says(&format!("get actor-templates -a demo -o {format}")).await;
        for name in ["a", "b", "c"] {
            cluster.says(&format!("delete actor-template {name} -a demo")).await;
        }
        stdout(cluster.fed(CREATE, &list).await);
        let mut after = cluster.json("get actor-template b -a demo").await;
        after["metadata"] = before["metadata"].clone();
        assert_eq!(after, before);
    }
}

/// A registry on loopback that has `team/app:v1`, for `ann:hunter2` only.
async fn registry(digest: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let answer = move |request: Request<Incoming>| {
        let response =
            if request.headers().get(header::AUTHORIZATION).is_none_or(|given| given != "Basic YW5uOmh1bnRlcjI=") {
                Response::builder()
                    .status(StatusCode::UNAUTHORIZED)
                    .header(header::WWW_AUTHENTICATE, "Basic realm=\"test\"")
            } else if request.uri() == "/v2/team/app/manifests/v1" {
                Response::builder().header("docker-content-digest", &digest)
            } else {
                Response::builder().status(StatusCode::NOT_FOUND)
            };
        std::future::ready(Ok::<_, Infallible>(response.body(String::new()).unwrap()))
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer.clone())));
        }
    });
    address
}

#[tokio::test]
async fn a_tag_becomes_the_digest_of_an_import_or_of_its_registry() {
    let (cluster, scratch) = (Cluster::without_workers().await, tempfile::tempdir().unwrap());
    // A proxy that would take any request and never answer it.
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let create = async |name: &str, image: &str| {
        let mut command = cluster.command(&format!("{CREATE} -vv"));
        command.env("DOCKER_CONFIG", scratch.path()).env_remove("NO_PROXY").env_remove("no_proxy");
        command.env("HTTP_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
        feed(&mut command, &manifest(name).replace("image: app", &format!("image: '{image}'"))).await
    };
    let image_of = async |name: &str| {
        cluster.json(&format!("get actor-template {name} -a demo")).await["containers"][0]["image"].clone()
    };

    let import = format!("image import app:v2 {}", scratch.path().display());
    let imported = cluster.says(&import).await.trim().to_owned();
    let created = create("imported", "app:v2").await;
    assert!(String::from_utf8_lossy(&created.stderr).contains(&format!("Image app:v2 is {imported}\n")));
    assert_eq!(image_of("imported").await, imported);

    let digest = imported.split_once('@').unwrap().1;
    let host = registry(digest.into()).await;
    let tag = format!("{host}/team/app:v1");
    refused(create("pulled", &tag).await, &["refused access", "config.json"]);
    let login = json!({"auths": {&host: {"auth": "YW5uOmh1bnRlcjI="}}});
    fs_err::write(scratch.path().join("config.json"), login.to_string()).unwrap();
    refused(create("pulled", &format!("{host}/team/app:v9")).await, &["does not have it", "loam image import"]);
    let logged = String::from_utf8(create("pulled", &tag).await.stderr).unwrap();
    assert!(
        logged.contains("create actor template: Ok") && !logged.contains("YW5u") && !logged.contains("hunter2"),
        "{logged}"
    );
    assert_eq!(image_of("pulled").await, format!("{tag}@{digest}"));

    fs_err::create_dir(cluster.dir().join("config.images.new")).unwrap();
    let unremembered = cluster.loam(&import).await;
    assert!(unremembered.stderr.starts_with(b"Warning: "));
    assert!(stdout(unremembered).starts_with("loam.local/app:v2@sha256:"));
}
