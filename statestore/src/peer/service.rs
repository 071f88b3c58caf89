//! The answering end.

use std::{io, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use loam_proto::store::{
    self as pb, Standing, answer::Response as Answered, call::Request as Asked, replica_server::Replica,
};
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};

use super::{Envelope, MAX_BATCH};
use crate::{
    MemberId,
    group::UNDECIDED,
    machine::Spool,
    node::Node,
    raft::{GroupId, Wire},
};

/// A leader that has lost its quorum keeps writes pending, and they must not pile up.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Service(pub Arc<Node>);

impl Service {
    fn is_member(&self, sender: Option<MemberId>) -> bool {
        sender.is_some_and(|sender| self.0.peers.view.borrow().standing(sender) != Standing::Retired)
    }

    async fn answer(self: Arc<Self>, sender: Option<MemberId>, call: pb::Call) -> pb::Answer {
        let response = match call.request {
            Some(Asked::Operation(operation)) => {
                let reply = tokio::time::timeout(OPERATION_TIMEOUT, self.0.execute(operation)).await;
                Some(Answered::Reply(pb::Reply { reply: Some(reply.unwrap_or(UNDECIDED)) }))
            }
            Some(Asked::LogEnds(_)) => self.is_member(sender).then(|| Answered::LogEnds(self.0.log_ends())),
            // Boxed, so that the far more common operations do not carry its size.
            Some(request) => Box::pin(self.answer_raft(sender, call.group, request)).await,
            None => None,
        };
        pb::Answer { id: call.id, response }
    }

    async fn answer_raft(&self, sender: Option<MemberId>, group: GroupId, request: Asked) -> Option<Answered> {
        let node = &self.0;
        if !self.is_member(sender) {
            return None;
        }
        let group = match node.group(group) {
            Some(running) => running,
            None => Box::pin(node.open_replica(group)).await?,
        };
        let raft = &group.raft;
        Some(match request {
            Asked::Append(append) if node.is_full() && append.entries.iter().any(is_command) => return None,
            Asked::Append(append) => {
                Answered::Appended(raft.append_entries(Wire::from_wire(append)).await.ok()?.to_wire())
            }
            Asked::Vote(_) | Asked::PreVote(_) if !group.may_vote() => return None,
            Asked::Vote(vote) => Answered::Voted(raft.vote(Wire::from_wire(vote)).await.ok()?.to_wire()),
            Asked::PreVote(vote) => Answered::Voted(raft.pre_vote(Wire::from_wire(vote)).await.ok()?.to_wire()),
            Asked::Transfer(transfer) => {
                raft.handle_transfer_leader(Wire::from_wire(transfer)).await.ok()?.ok()?;
                Answered::Done(pb::Nothing {})
            }
            Asked::Operation(_) | Asked::LogEnds(_) => return None,
        })
    }
}

fn is_command(entry: &pb::Entry) -> bool {
    matches!(entry.payload, Some(pb::entry::Payload::Command(_)))
}

#[tonic::async_trait]
impl Replica for Service {
    async fn exchange(
        self: Arc<Self>,
        request: Request<Streaming<pb::Calls>>,
    ) -> Result<Response<BoxStream<pb::Answers>>, Status> {
        let sender = Envelope::open(&request, self.0.peers.cluster, self.0.me)?;
        let descriptions = WatchStream::new(self.0.description.subscribe());
        let descriptions = descriptions.map(|now| pb::Answers { answers: Vec::new(), description: Some(now) });

        let calls = request.into_inner().flat_map(|batch| stream::iter(batch.unwrap_or_default().calls));
        let answers = calls.map(move |call| self.clone().answer(sender, call));
        // Unbounded, so that waiting operations never hold up the Raft messages that they wait for.
        let batches = answers.buffer_unordered(usize::MAX).ready_chunks(MAX_BATCH);
        let batches = batches.map(|answers| pb::Answers { answers, description: None });
        Ok(Response::new(stream::select(descriptions, batches).map(Ok).boxed()))
    }

    async fn export(
        self: Arc<Self>,
        request: Request<pb::ExportRequest>,
    ) -> Result<Response<BoxStream<pb::SnapshotPart>>, Status> {
        Envelope::open(&request, self.0.peers.cluster, self.0.me)?;
        let not_leader = || Status::unavailable("this member does not lead that range");
        let range = self.0.peers.current().ranges.get(&request.get_ref().start).map(|range| range.group);
        let data =
            range.and_then(|id| self.0.group(id)).ok_or_else(not_leader)?.freeze().await.ok_or_else(not_leader)?;
        Ok(Response::new(data.into_stream().err_into().boxed()))
    }

    async fn install_snapshot(
        self: Arc<Self>,
        request: Request<Streaming<pb::SnapshotPart>>,
    ) -> Result<Response<pb::Vote>, Status> {
        if !self.is_member(Envelope::open(&request, self.0.peers.cluster, self.0.me)?) {
            return Err(Status::permission_denied("only members send snapshots"));
        }
        let cut_short = || Status::data_loss("the snapshot is incomplete");
        let mut parts = request.into_inner();
        let mut part = parts.message().await?.ok_or_else(cut_short)?;
        let head = part.head.clone().ok_or_else(cut_short)?;
        // Checked again before the install. This only saves receiving it for nothing.
        self.0.check_snapshot(&head)?;

        let mut spool = Spool::new(&self.0.disk.spools)?;
        loop {
            if self.0.is_full() {
                return Err(Status::resource_exhausted("the disk is nearly full"));
            }
            let last = part.last;
            spool = spawn_blocking(move || spool.push(&part).map(|()| spool)).await.map_err(io::Error::from)??;
            if last {
                break;
            }
            part = parts.message().await?.ok_or_else(cut_short)?;
        }
        // If the sender gives up, the install still keeps its hold on the member's replicas until it ends.
        let node = self.0.clone();
        tokio::spawn(async move { node.install(head, spool).await }).await.map_err(io::Error::from)?.map(Response::new)
    }
}
