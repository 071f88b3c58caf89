//! The server's port. [`gate`] lets callers in, [`table`] lists the public calls with what each demands, and most other
//! files serve one kind of resource.

mod actors;
mod atespaces;
mod call;
mod certificates;
mod cluster;
mod coordinator;
mod discovery;
mod egress;
mod gate;
mod join;
mod jwt;
mod limits;
mod page;
mod policies;
mod table;
mod tags;
mod templates;
mod view;
mod wire;
mod workers;

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::body::Incoming;
use loam_proto::{
    MAX_REQUEST_BYTES, PUBLIC_DESCRIPTORS, loam::loam_server::LoamServer, node::coordinator_server::CoordinatorServer,
    v1::control_server::SERVICE_NAME,
};
use loam_statestore::Store;
use tonic::{Response, Status, body::Body};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::Service;

pub(crate) use self::{actors::Wish, limits::Limits, view::state_of};
use crate::Server;

type Answer<T> = Result<Response<T>, Status>;

fn answer<T>(outcome: crate::error::Result<T>) -> Answer<T> {
    Ok(Response::new(outcome?))
}

pub(crate) fn service(
    server: Arc<Server>,
    health: HealthReporter,
) -> impl Service<http::Request<Incoming>, Response = http::Response<Body>, Error = Infallible, Future: Send> + Clone {
    use tonic_health::{pb::health_server::HealthServer, server::HealthService};

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(PUBLIC_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let others = (server.records.routes())
        .add_service(LoamServer::from_arc(server.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(CoordinatorServer::from_arc(server.clone()))
        .add_service(HealthServer::new(HealthService::from_health_reporter(health)))
        .add_service(reflection().build_v1().expect("the descriptors are compiled in"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are compiled in"));
    let gate = Arc::new(gate::Gate { server, calls: table::calls(), others: others.prepare() });
    tower::service_fn(move |request| gate.clone().pass(request))
}

/// A server is healthy while it knows a leader for every range.
pub(crate) async fn report_health(store: &Store, reporter: HealthReporter) -> Infallible {
    let mut elections = store.elections();
    loop {
        let led = store.status().ranges.iter().all(|range| range.leader.is_some());
        for service in ["", SERVICE_NAME] {
            reporter
                .set_service_status(service, if led { ServingStatus::Serving } else { ServingStatus::NotServing })
                .await;
        }
        // A link that comes up is not an election.
        let _ = tokio::time::timeout(Duration::from_millis(if led { 1000 } else { 50 }), elections.changed()).await;
    }
}
