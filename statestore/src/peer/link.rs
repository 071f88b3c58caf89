//! The calling end.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use loam_identity::{Credentials, Dialer, Role};
use loam_proto::{
    node::Peer,
    store::{self as pb, answer::Response, call::Request, replica_client::ReplicaClient},
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Status, transport::Channel};

use super::{Addressee, MAX_BATCH};
use crate::{MemberId, machine::SnapshotData, raft::GroupId};

const RECONNECT_AFTER: Duration = Duration::from_millis(50);

/// This member's link to each of the others.
pub(crate) struct Links(BTreeMap<MemberId, Link>);

struct Link {
    to: Addressee,
    name: String,
    dialer: Dialer,
    session: Mutex<Option<Session>>,
}

/// One connection's calls. Dropping it fails them all.
struct Session {
    outbox: mpsc::UnboundedSender<pb::Call>,
    waiting: HashMap<u64, oneshot::Sender<Response>>,
    last_id: u64,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("the member is not connected")]
    NotSent,
    #[error("the member gave no answer")]
    NoAnswer,
}

impl Links {
    pub fn new(credentials: &Credentials, cluster: u64, peers: impl Iterator<Item = (MemberId, Peer)>) -> Arc<Self> {
        let link = |member, peer: Peer| Link {
            to: Addressee { cluster, member },
            dialer: credentials.dial(Role::Server, &peer),
            name: peer.name,
            session: Mutex::default(),
        };
        Arc::new(Self(peers.map(|(member, peer)| (member, link(member, peer))).collect()))
    }

    pub async fn keep_connected(&self) {
        futures::future::join_all(self.0.values().map(Link::keep_connected)).await;
    }

    pub fn is_connected(&self, member: MemberId) -> bool {
        self.0.get(&member).is_some_and(|link| link.session.lock().is_some())
    }

    /// Calls that are first polled in some order are sent in that order.
    pub async fn call(&self, member: MemberId, group: GroupId, request: Request) -> Result<Response, CallError> {
        let (answer, wait) = oneshot::channel();
        {
            let mut session = self.0.get(&member).ok_or(CallError::NotSent)?.session.lock();
            let session = session.as_mut().ok_or(CallError::NotSent)?;
            session.last_id += 1;
            let call = pb::Call { id: session.last_id, group, request: Some(request) };
            session.outbox.send(call).map_err(|_| CallError::NotSent)?;
            session.waiting.insert(session.last_id, answer);
        }
        wait.await.map_err(|_| CallError::NoAnswer)
    }

    pub async fn send_snapshot(
        &self,
        member: MemberId,
        vote: pb::Vote,
        data: SnapshotData,
    ) -> Result<pb::Vote, Status> {
        let link = self.0.get(&member).filter(|_| self.is_connected(member));
        let link = link.ok_or_else(|| Status::unavailable("the member is not connected"))?;
        let (parts, stream) = mpsc::channel(2);
        // If reading fails, the stream ends without its last part and the receiver throws it away.
        tokio::task::spawn_blocking(move || {
            data.for_each_part(|mut part| {
                part.head.iter_mut().for_each(|head| head.vote = Some(vote));
                parts.blocking_send(part).map_err(io::Error::other)
            })
        });
        Ok(link.client().install_snapshot(link.to.request(ReceiverStream::new(stream))).await?.into_inner())
    }
}

impl Link {
    /// On a connection of its own, so that a snapshot never delays a heartbeat.
    fn client(&self) -> ReplicaClient<Channel> {
        ReplicaClient::new(self.dialer.clone().channel()).max_decoding_message_size(usize::MAX)
    }

    async fn keep_connected(&self) {
        loop {
            let ended = self.converse().await;
            if self.session.lock().take().is_some() {
                tracing::warn!(
                    to = self.name,
                    why = ended.err().map(|status| loam_proto::chain(&status)),
                    "lost a link"
                );
            }
            tokio::time::sleep(RECONNECT_AFTER).await;
        }
    }

    async fn converse(&self) -> Result<(), Status> {
        let (outbox, queued) = mpsc::unbounded_channel();
        let batches = UnboundedReceiverStream::new(queued).ready_chunks(MAX_BATCH).map(|calls| pb::Calls { calls });
        let mut client = self.client();
        let mut answers = client.exchange(self.to.request(batches)).await?.into_inner();
        *self.session.lock() = Some(Session { outbox, waiting: HashMap::new(), last_id: 0 });
        while let Some(batch) = answers.message().await? {
            let mut session = self.session.lock();
            for answer in batch.answers {
                let caller = session.as_mut().and_then(|session| session.waiting.remove(&answer.id));
                if let (Some(caller), Some(response)) = (caller, answer.response) {
                    // The caller may have stopped waiting.
                    let _ = caller.send(response);
                }
            }
        }
        Ok(())
    }
}
