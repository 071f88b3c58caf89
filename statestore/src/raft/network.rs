//! One group's Raft messages, sent over the links that all groups share.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use loam_proto::store::{answer::Response, call::Request};
use openraft::{
    EmptyNode, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
        VoteRequest, VoteResponse,
    },
};

use super::{GroupId, Types, Vote, Wire};
use crate::{
    MemberId,
    machine::{Snapshot, SnapshotData},
    peer::Peers,
};

/// Longer than the deadlines that openraft suggests, which a busy disk would miss.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const BARE_COMMIT_DELAY: Duration = Duration::from_millis(3);
const APPENDS_IN_FLIGHT: usize = 32;

#[derive(Clone)]
pub(crate) struct Network {
    pub peers: Arc<Peers>,
    pub group: GroupId,
}

pub(crate) struct Target {
    network: Network,
    member: MemberId,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Target;

    async fn new_client(&mut self, member: MemberId, _: &EmptyNode) -> Target {
        Target { network: self.clone(), member }
    }
}

fn unreachable<E: From<Unreachable<Types>>>(why: impl ToString) -> E {
    Unreachable::from_string(why).into()
}

/// After each commit openraft sends a request with no entries, only to say so. Under load the next entries follow at
/// once and say it too, so such a request is held back for a moment, and dropped if they do.
fn without_bare_commits<S>(requests: S) -> impl Stream<Item = S::Item>
where
    S: Stream<Item = AppendEntriesRequest<Types>> + Unpin,
{
    stream::unfold(requests.fuse(), async |mut requests| {
        let mut request = requests.next().await?;
        while request.entries.is_empty()
            && let Ok(Some(next)) = tokio::time::timeout(BARE_COMMIT_DELAY, requests.next()).await
        {
            request = next;
        }
        Some((request, requests))
    })
}

impl Target {
    async fn call(&self, request: Request) -> Result<Response, RPCError<Types>> {
        let answer = self.network.peers.call(self.member, self.network.group, request);
        tokio::time::timeout(CALL_TIMEOUT, answer).await.map_err(unreachable::<RPCError<Types>>)?.map_err(unreachable)
    }

    async fn append(&self, request: AppendEntriesRequest<Types>) -> Result<AppendResult<Types>, RPCError<Types>> {
        match self.call(Request::Append(request.to_wire())).await? {
            Response::Appended(appended) => Ok(Wire::from_wire(appended)),
            _ => Err(unreachable("an append got another call's answer")),
        }
    }

    async fn poll(&self, request: Request) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(request).await? {
            Response::Voted(vote) => Ok(Wire::from_wire(vote)),
            _ => Err(unreachable("a vote got another call's answer")),
        }
    }
}

impl RaftNetworkV2<Types> for Target {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.append(request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let this = &*self;
        let answers =
            without_bare_commits(requests).map(move |request| this.append(request)).buffered(APPENDS_IN_FLIGHT);
        std::future::ready(Ok(answers.boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Request::Vote(request.to_wire())).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Request::PreVote(request.to_wire())).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Request::Transfer(request.to_wire())).await.map(|_| Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = self.network.peers.send_snapshot(self.member, vote.to_wire(), snapshot.snapshot);
        tokio::select! {
            closed = cancel => Err(closed.into()),
            vote = send => vote.map(|vote| SnapshotResponse::new(Wire::from_wire(vote))).map_err(unreachable),
        }
    }
}
