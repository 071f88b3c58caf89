//! The router: takes a request for an actor, wakes the actor if it sleeps, and passes the request to its worker.
//!
//! A request is sent again only when it is known not to have been delivered.

mod failure;
mod forward;
mod replay;
mod routes;

use std::{convert::Infallible, sync::Arc};

use loam_identity::Credentials;
use tokio::net::TcpListener;

pub use crate::forward::readdress;
use crate::routes::Routes;

/// Names the actor that a request is for, as `atespace/name`.
pub const TARGET_HEADER: &str = "ate-target-actor";

pub async fn run(credentials: Credentials, servers: &[String], listener: TcpListener) -> Infallible {
    let routes = Arc::new(Routes::new(credentials.clone(), servers));
    let service = tower::service_fn(move |request| {
        let routes = routes.clone();
        async move { Ok::<_, Infallible>(forward::forward(&routes, request).await.unwrap_or_else(Into::into)) }
    });
    loam_identity::serve(listener, credentials, service).await
}
