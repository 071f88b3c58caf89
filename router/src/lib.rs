//! The router: takes a request for an actor, wakes the actor if it sleeps, and passes the request to its worker.
//!
//! A request is sent again only when it is known not to have been delivered.

mod admission;
mod failure;
mod forward;
mod replay;
mod routes;

use std::{convert::Infallible, sync::Arc};

use loam_identity::Door;
use tokio::net::TcpListener;

pub use crate::forward::readdress;
use crate::{admission::Admissions, routes::Routes};

/// Names the actor that a request is for, as `atespace/name`.
pub const TARGET_HEADER: &str = "ate-target-actor";

pub async fn run(door: Door, servers: &[String], listener: TcpListener) -> Infallible {
    let parts = (
        Arc::new(Routes::new(door.credentials.clone(), servers)),
        Arc::new(Admissions::new(&door.credentials, servers)),
    );
    let service = tower::service_fn(move |request| {
        let (routes, admissions) = parts.clone();
        async move { Ok::<_, Infallible>(forward::forward(&routes, &admissions, request).await.unwrap_or_else(Into::into)) }
    });
    loam_identity::serve(listener, door, service).await
}
