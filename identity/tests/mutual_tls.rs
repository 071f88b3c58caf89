//! Both ends of a connection must be who the other expects.
#![allow(clippy::unwrap_used)]

use std::{convert::Infallible, path::Path};

use http::{Request, Response};
use loam_identity::{Authority, CredentialFiles, Credentials, Dialer, Role, Subject, Visitor, listen, serve};
use loam_proto::node::Peer;

fn issue(dir: &Path, ca: &str, role: Role, name: &str) -> CredentialFiles {
    let subject = Subject::new(role, name.parse().unwrap());
    Authority::open(&dir.join(ca)).unwrap().issue(&subject, &dir.join(ca.to_owned() + name)).unwrap()
}

/// Starts a server that tells each caller who it is.
async fn mirror(credentials: Credentials) -> String {
    let listener = listen("127.0.0.1:0".parse().unwrap()).await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let service = tower::service_fn(|request: Request<_>| {
        let caller = Visitor::of(request.extensions()).unwrap().caller().unwrap().to_string();
        async { Ok::<_, Infallible>(Response::builder().header("caller", caller).body(String::new()).unwrap()) }
    });
    tokio::spawn(serve(listener, credentials, service));
    address
}

async fn who_am_i(dialer: Dialer) -> Option<String> {
    let request = Request::get("https://x/").body(Default::default()).unwrap();
    let response = dialer.http2().await.ok()?.send_request(request).await.ok()?;
    Some(response.headers()["caller"].to_str().unwrap().to_owned())
}

#[tokio::test]
async fn a_caller_reaches_only_the_peer_that_it_asked_for() {
    let dir = tempfile::tempdir().unwrap();
    let address = mirror(issue(dir.path(), "ca", Role::Worker, "w1").load().unwrap()).await;
    let router = issue(dir.path(), "ca", Role::Router, "r1").load().unwrap();
    let peer = |name: &str| Peer { name: name.into(), address: address.clone() };

    assert_eq!(who_am_i(router.dial(Role::Worker, &peer("w1"))).await.unwrap(), "spiffe://loam.local/router/r1");
    assert_eq!(who_am_i(router.dial(Role::Worker, &peer("w2"))).await, None);
    assert_eq!(who_am_i(router.dial(Role::Server, &peer("w1"))).await, None);
    assert!(who_am_i(router.dial_any(Role::Worker, &["127.0.0.1:1".into(), address.clone()])).await.is_some());
}

#[tokio::test]
async fn a_certificate_from_another_authority_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let server = issue(dir.path(), "ca", Role::Server, "s1");
    let address = mirror(server.load().unwrap()).await;
    let stranger = CredentialFiles { ca: server.ca, ..issue(dir.path(), "other", Role::User, "admin") };
    assert_eq!(who_am_i(stranger.load().unwrap().dial_any(Role::Server, &[address])).await, None);
}

#[test]
fn an_authority_knows_its_forebears_after_they_are_retired() {
    let dir = tempfile::tempdir().unwrap();
    let first = Authority::open(&dir.path().join("ca")).unwrap();
    let next = |last: &Authority| last.rotate(std::time::SystemTime::now()).unwrap().retire_former();
    let third = next(&next(&first));
    assert!(third.descends_from(&first) && !first.descends_from(&third) && !third.is_trusted_by(&first.roots()));
}
