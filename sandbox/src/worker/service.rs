//! The worker's own calls, and who may make each.

use std::{future::ready, sync::Arc};

use futures::StreamExt;
use loam_identity::{Role, caller};
use loam_proto::node::{Booking, CaptureOrder, Claim, Empty, Launch, ReopenOrder, Verdict, worker_server};
use tokio_stream::wrappers::BroadcastStream;
use tonic::{Request, Response, Status, codegen::BoxStream};

use super::{Worker, slot::Order};

type Answer<T> = Result<Response<T>, Status>;

impl Worker {
    fn check_agent<T>(&self, request: &Request<T>) -> Result<(), Status> {
        let own = *caller(request, &[Role::Agent])?.name == self.agent;
        own.then_some(())
            .ok_or_else(|| Status::permission_denied("a worker takes orders only from its own node's agent"))
    }

    async fn order(&self, claim: Option<Claim>, order: Order) -> Answer<Verdict> {
        match claim.and_then(|claim| self.slots.get(claim)) {
            Some(slot) => slot.order(order).await.map(Response::new),
            None => Ok(Response::new(Verdict::GONE)),
        }
    }
}

#[tonic::async_trait]
impl worker_server::Worker for Worker {
    async fn reserve(self: Arc<Self>, request: Request<Booking>) -> Answer<Claim> {
        caller(&request, &[Role::Server])?;
        if !self.lease.is_held(request.get_ref().epoch) {
            return Err(Status::unavailable("the worker has no lease for this epoch"));
        }
        let (slot, orders) = self.slots.reserve(request.into_inner())?;
        let claim = slot.claim;
        tokio::spawn(slot.host(self, orders));
        Ok(Response::new(claim))
    }

    async fn start(self: Arc<Self>, request: Request<Launch>) -> Answer<Verdict> {
        self.check_agent(&request)?;
        self.order(request.get_ref().claim, Order::Start(Box::new(request.into_inner()))).await
    }

    async fn capture(self: Arc<Self>, request: Request<CaptureOrder>) -> Answer<Verdict> {
        self.check_agent(&request)?;
        self.order(request.get_ref().claim, Order::Capture(request.into_inner())).await
    }

    async fn reopen(self: Arc<Self>, request: Request<ReopenOrder>) -> Answer<Verdict> {
        caller(&request, &[Role::Server])?;
        let ReopenOrder { claim, generation } = request.into_inner();
        self.order(claim, Order::Reopen { generation }).await
    }

    async fn stop(self: Arc<Self>, request: Request<Claim>) -> Answer<Verdict> {
        caller(&request, &[Role::Server])?;
        if let Some(slot) = self.slots.get(request.into_inner()) {
            slot.stop().await;
        }
        Ok(Response::new(Verdict::DONE))
    }

    async fn watch_closings(self: Arc<Self>, request: Request<Empty>) -> Answer<BoxStream<Claim>> {
        caller(&request, &[Role::Router])?;
        // A router that has missed one sees the stream end, and forgets all its routes to this worker.
        let closings = BroadcastStream::new(self.slots.closings.subscribe()).take_while(|claim| ready(claim.is_ok()));
        Ok(Response::new(closings.filter_map(|claim| ready(claim.ok().map(Ok))).boxed()))
    }
}
