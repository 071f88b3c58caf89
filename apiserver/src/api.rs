//! The server's gRPC services. Each file below serves one kind of resource.

mod actors;
mod atespaces;
mod cluster;
mod control;
mod coordinator;
mod page;
mod templates;
mod view;
mod workers;

use std::{convert::Infallible, sync::Arc};

use loam_identity::{Role, caller};
use loam_proto::{
    MAX_REQUEST_BYTES, PUBLIC_DESCRIPTORS,
    loam::loam_server::LoamServer,
    node::coordinator_server::CoordinatorServer,
    v1::control_server::{ControlServer, SERVICE_NAME},
};
use loam_statestore::Store;
use tonic::{
    Request, Response, Status,
    service::{Routes, interceptor::InterceptedService},
};
use tonic_health::{ServingStatus, server::HealthReporter};

pub(crate) use self::view::state_of;
use crate::Server;

type Answer<T> = Result<Response<T>, Status>;

fn answer<T>(outcome: crate::error::Result<T>) -> Answer<T> {
    Ok(Response::new(outcome?))
}

/// All services, and the task that keeps the health service truthful.
pub(crate) fn routes(server: &Arc<Server>) -> (Routes, impl Future<Output = Infallible> + use<>) {
    let users_only = |request: Request<()>| caller(&request, &[Role::User]).map(drop).map(|()| request);
    let control = ControlServer::from_arc(server.clone()).max_decoding_message_size(MAX_REQUEST_BYTES);
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(PUBLIC_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = (server.records.routes())
        .add_service(InterceptedService::new(control, users_only))
        .add_service(InterceptedService::new(LoamServer::from_arc(server.clone()), users_only))
        .add_service(CoordinatorServer::from_arc(server.clone()))
        .add_service(health)
        .add_service(reflection().build_v1().expect("the descriptors are compiled in"))
        .add_service(reflection().build_v1alpha().expect("the descriptors are compiled in"));
    (routes.prepare(), report_health(server.records.0.clone(), reporter))
}

/// A server is healthy while it knows a leader for every range.
async fn report_health(store: Store, reporter: HealthReporter) -> Infallible {
    let mut elections = store.elections();
    loop {
        let led = store.status().ranges.iter().all(|range| range.leader.is_some());
        for service in ["", SERVICE_NAME] {
            reporter
                .set_service_status(service, if led { ServingStatus::Serving } else { ServingStatus::NotServing })
                .await;
        }
        // A link that comes up is not an election.
        let _ =
            tokio::time::timeout(std::time::Duration::from_millis(if led { 1000 } else { 50 }), elections.changed())
                .await;
    }
}
