//! One request's way to its actor.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, Response, Uri, Version, header, request::Parts};
use hyper::body::Incoming;
use loam_identity::{Caller, Visitor};
use loam_proto::{CLAIM_HEADER, REFUSED_HEADER, Ref, chain};
use tonic::body::Body;

use crate::{TARGET_HEADER, admission::Admissions, failure::Failure, replay::Recording, routes::Routes};

/// The pauses before each further attempt. The first refusal is the usual sign that the actor has gone to sleep.
const BACKOFF_MILLIS: [u64; 8] = [0, 0, 20, 100, 400, 1000, 1500, 2000];

pub(crate) async fn forward(
    routes: &Arc<Routes>,
    admissions: &Arc<Admissions>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let (mut head, body) = request.into_parts();
    let visitor = Visitor::of(&head.extensions).filter(|visitor| matches!(visitor.caller(), Ok(Caller::User(_))));
    let user = visitor.and_then(|visitor| visitor.certificate.as_ref()).ok_or(Failure::Forbidden)?;
    let actor = target(&head)?;
    admissions.check(user, &actor).await?;
    readdress(&mut head);
    head.extensions.clear();
    let body = Recording::new(body);

    for pause in BACKOFF_MILLIS {
        if pause > 0 {
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        let route = routes.to(&actor).await?;
        let Some(body) = body.play() else { break };
        let mut request = Request::from_parts(head.clone(), body);
        request.headers_mut().insert(CLAIM_HEADER, route.claim_header.clone());
        match route.worker.clone().try_send_request(request).await {
            Ok(response) if !response.headers().contains_key(REFUSED_HEADER) => return Ok(response.map(Body::new)),
            Err(error) if error.message().is_none() => return Err(Failure::Broken(actor, chain(error.error()))),
            Ok(_) | Err(_) => routes.forget(route.claim),
        }
    }
    Err(Failure::Unavailable(actor, "its worker is taking no requests".into()))
}

fn target(head: &Parts) -> Result<Ref, Failure> {
    if head.method == Method::CONNECT {
        return Err(Failure::Connect);
    }
    let mut named = head.headers.get_all(TARGET_HEADER).into_iter();
    let only = named.next().filter(|_| named.next().is_none());
    only.and_then(|value| value.to_str().ok()?.parse().ok()).ok_or(Failure::NoTarget)
}

/// Readies a request for the next hop, over HTTP/2. The host that the caller named is the actor's to see, as `Host`.
pub fn readdress(head: &mut Parts) {
    if let Some(host) = head.uri.authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok()) {
        head.headers.entry(header::HOST).or_insert(host);
    }
    // Left to the next hop, this would also remove any of Loam's own headers that the caller chose to name.
    let hop_by_hop: Vec<_> = head.headers.get_all(header::CONNECTION).into_iter().cloned().collect();
    for name in hop_by_hop.iter().filter_map(|names| names.to_str().ok()).flat_map(|names| names.split(',')) {
        head.headers.remove(name.trim());
    }
    head.headers.remove(header::CONNECTION);
    // HTTP/2 may split them, and HTTP/1.1 may not.
    let cookies: Vec<_> = head.headers.get_all(header::COOKIE).into_iter().map(HeaderValue::as_bytes).collect();
    if let (2.., Ok(joined)) = (cookies.len(), HeaderValue::from_bytes(&cookies.join(&b"; "[..]))) {
        head.headers.insert(header::COOKIE, joined);
    }
    let mut uri = Uri::from_static("https://loam.local/").into_parts();
    uri.path_and_query = head.uri.path_and_query().cloned().or(uri.path_and_query);
    (head.uri, head.version) = (Uri::from_parts(uri).unwrap_or_default(), Version::HTTP_2);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_hop_gets_the_host_one_cookie_line_and_nothing_that_was_meant_for_this_one() {
        let request =
            Request::get("http://app.example/a?b").header("connection", "loam-claim, x-hop").header("x-hop", "1");
        let (mut head, ()) = request.header("cookie", "a=1").header("cookie", "b=2").body(()).unwrap().into_parts();
        readdress(&mut head);
        assert_eq!(head.uri.path_and_query().unwrap(), "/a?b");
        assert_eq!(
            (&head.headers["host"], &head.headers["cookie"], head.headers.len()),
            (&"app.example".parse().unwrap(), &"a=1; b=2".parse().unwrap(), 2)
        );
    }
}
