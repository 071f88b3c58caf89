//! The worker's port. A router's request that names a claim goes to that claim's actor; all else is the worker's own.

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use loam_identity::{Role, Visitor};
use loam_proto::{
    CLAIM_HEADER, MAX_MESSAGE_BYTES, REFUSED_HEADER, chain,
    node::{Claim, worker_server::WorkerServer},
};
use tonic::body::Body;
use tower::{Service, ServiceExt};

use super::Worker;

pub(super) fn service(
    worker: Arc<Worker>,
) -> impl Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone {
    let own = WorkerServer::from_arc(worker.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    tower::service_fn(move |mut request: Request<Incoming>| {
        let (worker, own) = (worker.clone(), own.clone());
        async move {
            let caller =
                Visitor::of(request.extensions()).and_then(|visitor| visitor.certificate.as_ref()?.principal.as_ref());
            let from_router = caller.is_some_and(|caller| caller.role == Role::Router);
            match request.headers_mut().remove(CLAIM_HEADER).filter(|_| from_router) {
                Some(claim) => Ok(deliver(&worker, claim.to_str().ok().and_then(|c| c.parse().ok()), request).await),
                None => own.oneshot(request).await,
            }
        }
    })
}

async fn deliver(worker: &Worker, claim: Option<Claim>, mut request: Request<Incoming>) -> Response<Body> {
    let slot = claim.filter(|claim| worker.lease.is_held(claim.epoch)).and_then(|claim| worker.slots.get(claim));
    let Some((client, in_flight)) = slot.and_then(|slot| slot.gate.admit()) else {
        let mut refusal = failure(String::new());
        refusal.headers_mut().insert(REFUSED_HEADER, http::HeaderValue::from_static("1"));
        return refusal;
    };

    let mut uri = Uri::from_static("http://actor/").into_parts();
    uri.path_and_query = request.uri().path_and_query().cloned().or(uri.path_and_query);
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
    match client.request(request).await {
        Ok(mut response) => {
            // An actor that could send this would have its requests delivered twice.
            response.headers_mut().remove(REFUSED_HEADER);
            response.map(|body| Body::new(body.map_frame(move |frame| (&in_flight, frame).1)))
        }
        Err(error) if error.is_connect() => {
            failure(format!("the actor does not accept connections on port 80: {}\n", chain(&error)))
        }
        Err(error) => failure(format!("the actor got the request but did not answer it: {}\n", chain(&error))),
    }
}

fn failure(text: String) -> Response<Body> {
    let mut response = Response::new(Body::new(text));
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response
}
