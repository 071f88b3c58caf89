//! Every request to a server comes through here: who sends it, whether it comes too often, and where it goes.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Shared},
};
use http::{HeaderMap, Request, Response, header::AUTHORIZATION};
use http_body_util::{BodyStream, StreamBody};
use hyper::body::Incoming;
use loam_identity::{Caller, Role, Visitor, jwt::TokenError};
use tonic::{Status, body::Body, service::Routes};
use tower::ServiceExt;

use super::{
    call::{Call, Effect},
    discovery,
};
use crate::{
    Server,
    access::Demand,
    audit::{Event, is_refusal},
    model::Grade,
};

const HEALTH: &str = "/grpc.health.v1.Health/";
const STATUS: &str = "/loam.v1.Loam/GetClusterStatus";
const STORE: &str = "/loam.store.v1.Replica/";
const RECHECK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Gate {
    pub server: Arc<Server>,
    /// By path.
    pub calls: HashMap<String, Call>,
    /// Streams, and the calls of Loam's own roles. Each checks its caller's role itself.
    pub others: Routes,
}

/// Who makes one request.
#[derive(Clone)]
pub(super) struct Visit {
    pub visitor: Arc<Visitor>,
    /// `None` only in the few calls that are open to all.
    pub caller: Option<Caller>,
}

impl Visit {
    pub fn event<'e>(&'e self, call: &'e str, object: &'e str) -> Event<'e> {
        Event { caller: self.caller.as_ref(), address: self.visitor.address, call, object }
    }
}

impl Gate {
    /// What few requests do is boxed, so that the others do not carry its size.
    pub async fn pass(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (server, uri) = (&self.server, request.uri().clone());
        let (path, visitor) = (uri.path(), Visitor::of(request.extensions()).expect("it came through TLS").clone());
        let (call, mut visit) = (self.calls.get(path), Visit { visitor, caller: None });
        let document = call.is_none().then(|| discovery::Document::at(path)).flatten();
        let open =
            document.is_some() || path.starts_with(HEALTH) || call.is_some_and(|call| call.effect == Effect::Join);

        let admitted = async {
            if !open {
                visit.caller = Some(server.authenticate(&visit.visitor, path, request.headers()).await?);
            }
            server.limits.admit(&visit)
        };
        if let Err(refusal) = admitted.await {
            return Ok(server.refuse(&visit.event(method(path), ""), refusal).into_http());
        }
        if let Some(call) = call {
            return Ok(call.serve(server, visit, request).await);
        }
        if let Some(document) = document {
            return Ok(Box::pin(server.publish(document)).await);
        }

        let event = visit.event(method(path), "");
        request.extensions_mut().insert(visit.clone());
        let response = if path.starts_with(STORE) {
            Box::pin(self.open_store(&visit, &event, request)).await?
        } else {
            self.others.clone().oneshot(request).await?
        };
        Ok(match Status::from_header_map(response.headers()).filter(|status| is_refusal(status.code())) {
            Some(refusal) => server.refuse(&event, refusal).into_http(),
            None => response,
        })
    }

    /// One stream to the store can do anything, for ever. So it ends when its caller could no longer open it.
    async fn open_store(
        &self,
        visit: &Visit,
        event: &Event<'_>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let (server, visitor) = (self.server.clone(), visit.visitor.clone());
        match server.check_store_user(&visitor).await {
            Ok(Caller::User(_)) => server.audit.record(event, None),
            Ok(Caller::Role(_)) => {}
            Err(refusal) => return Ok(refusal.into_http()),
        }
        let lapse = async move {
            while !server.check_store_user(&visitor).await.is_err_and(|status| is_refusal(status.code())) {
                tokio::time::sleep(RECHECK_EVERY).await;
            }
        };
        let lapse = lapse.boxed().shared();
        let request = request.map(|calls| until(Body::new(calls), lapse.clone()));
        let response = self.others.clone().oneshot(request).await?;
        if response.headers().contains_key(Status::GRPC_STATUS) {
            return Ok(response);
        }
        Ok(response.map(|answers| until(answers, lapse)))
    }
}

fn until(body: Body, end: Shared<BoxFuture<'static, ()>>) -> Body {
    Body::new(StreamBody::new(BodyStream::new(body).take_until(end)))
}

fn method(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Server {
    /// The store itself tells servers from Loam's other roles.
    async fn check_store_user(&self, visitor: &Visitor) -> Result<Caller, Status> {
        let caller = self.authenticate(visitor, STORE, &HeaderMap::new()).await?;
        if let Caller::User(_) = caller {
            self.authorize(&caller, "use_store", &Demand::global(Grade::Owner)).await?;
        }
        Ok(caller)
    }

    /// A certificate counts before a token.
    async fn authenticate(&self, visitor: &Visitor, path: &str, headers: &HeaderMap) -> Result<Caller, Status> {
        let Some(certificate) = &visitor.certificate else {
            let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
            let Some((_, token)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
                return Err(Status::unauthenticated("a client certificate or a bearer token is required"));
            };
            return Box::pin(self.providers.verify(token.trim())).await.map(Caller::User).map_err(
                |error| match error {
                    TokenError::Invalid(_) => Status::unauthenticated(error.to_string()),
                    TokenError::NoKeys => Status::unavailable(error.to_string()),
                },
            );
        };
        let caller = visitor.caller()?;
        let keyring = match self.trust.last_seen() {
            Some(keyring) => keyring,
            // Without the first, a store could never get its quorum; without the second, nobody could see why.
            None if path.starts_with(STORE) && caller.role() == Role::Server => return Ok(caller),
            None if path == STATUS && self.grants.is_bootstrap_owner(&certificate.id) => return Ok(caller),
            None => Box::pin(self.trust.keyring()).await?,
        };
        if keyring.is_revoked(&certificate.id, certificate.issued) {
            return Err(Status::unauthenticated(format!("the certificate of {} has been revoked", certificate.id)));
        }
        Ok(caller)
    }
}
