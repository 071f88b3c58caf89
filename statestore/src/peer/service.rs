//! The answering end.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use loam_proto::store::{self as pb, answer::Response as Answered, call::Request as Asked, replica_server::Replica};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

use super::MAX_BATCH;
use crate::{
    group::{Group, UNDECIDED},
    machine::{Snapshot, SnapshotData, Spool},
    node::Node,
    raft::Wire,
};

/// A leader that has lost its quorum keeps writes pending, and they must not pile up.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Service(pub Arc<Node>);

#[tonic::async_trait]
impl Replica for Service {
    async fn exchange(
        self: Arc<Self>,
        request: Request<Streaming<pb::Calls>>,
    ) -> Result<Response<BoxStream<pb::Answers>>, Status> {
        self.0.me.check(&request)?;
        let calls = request.into_inner().flat_map(|batch| stream::iter(batch.unwrap_or_default().calls));
        let answers = calls.map(move |call| {
            let group = self.0.group(call.group);
            async move {
                let response = match group.zip(call.request) {
                    Some((group, request)) => answer(&group, request).await,
                    None => None,
                };
                pb::Answer { id: call.id, response }
            }
        });
        // Unbounded, so that waiting operations never hold up the Raft messages that they wait for.
        let batches = answers.buffer_unordered(usize::MAX).ready_chunks(MAX_BATCH);
        Ok(Response::new(batches.map(|answers| Ok(pb::Answers { answers })).boxed()))
    }

    async fn install_snapshot(
        self: Arc<Self>,
        request: Request<Streaming<pb::SnapshotPart>>,
    ) -> Result<Response<pb::Vote>, Status> {
        self.0.me.check(&request)?;
        let cut_short = || Status::data_loss("the snapshot is incomplete");
        let mut parts = request.into_inner();
        let mut part = parts.message().await?.ok_or_else(cut_short)?;
        let head = part.head.clone().ok_or_else(cut_short)?;
        let group = self.0.group(head.group).ok_or_else(|| Status::not_found("no such group"))?;

        let mut spool = Spool::new(&group.machine.dir)?;
        loop {
            let last = part.last;
            spool = spawn_blocking(move || spool.push(&part).map(|()| spool)).await.map_err(std::io::Error::from)??;
            if last {
                break;
            }
            part = parts.message().await?.ok_or_else(cut_short)?;
        }
        let meta = Wire::from_wire(head.applied.unwrap_or_default());
        let snapshot = Snapshot { meta, snapshot: SnapshotData::Received(spool) };
        let installed = group.raft.install_full_snapshot(Wire::from_wire(head.vote.unwrap_or_default()), snapshot);
        Ok(Response::new(installed.await.map_err(|fatal| Status::internal(fatal.to_string()))?.vote.to_wire()))
    }
}

async fn answer(group: &Group, request: Asked) -> Option<Answered> {
    let raft = &group.raft;
    Some(match request {
        Asked::Append(append) => Answered::Appended(raft.append_entries(Wire::from_wire(append)).await.ok()?.to_wire()),
        Asked::Vote(vote) => Answered::Voted(raft.vote(Wire::from_wire(vote)).await.ok()?.to_wire()),
        Asked::PreVote(vote) => Answered::Voted(raft.pre_vote(Wire::from_wire(vote)).await.ok()?.to_wire()),
        Asked::Transfer(transfer) => {
            raft.handle_transfer_leader(Wire::from_wire(transfer)).await.ok()?.ok()?;
            Answered::Done(pb::Nothing {})
        }
        Asked::Operation(operation) => {
            let reply = tokio::time::timeout(OPERATION_TIMEOUT, group.execute(operation.operation?)).await;
            Answered::Reply(pb::Reply { reply: Some(reply.unwrap_or(UNDECIDED)) })
        }
    })
}
