//! The calling end of the stream to one member.

use std::{collections::HashMap, time::Duration};

use futures::StreamExt;
use loam_identity::Dialer;
use loam_proto::store::{self as pb, answer::Response, call::Request, replica_client::ReplicaClient};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, transport::Channel};

use super::{Envelope, MAX_BATCH};
use crate::{machine::SnapshotData, raft::GroupId};

const RECONNECT_AFTER: Duration = Duration::from_millis(50);

pub(super) struct Link {
    envelope: Envelope,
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

/// On a connection of its own, so that a snapshot never delays a heartbeat.
pub(super) fn client(dialer: &Dialer) -> ReplicaClient<Channel> {
    ReplicaClient::new(dialer.clone().channel()).max_decoding_message_size(usize::MAX)
}

/// What whoever answers at the dialer's address says of itself.
pub(super) async fn greet(dialer: &Dialer) -> Result<pb::Description, Status> {
    let mut answers = client(dialer).exchange(futures::stream::pending()).await?.into_inner();
    answers.message().await?.and_then(|first| first.description).ok_or_else(|| Status::internal("no description"))
}

impl Link {
    pub fn new(envelope: Envelope, dialer: Dialer) -> Self {
        Self { envelope, dialer, session: Mutex::default() }
    }

    /// Queues the call at once, so calls are sent in the order in which they are made.
    pub fn call(&self, group: GroupId, request: Request) -> Result<oneshot::Receiver<Response>, CallError> {
        let (answer, wait) = oneshot::channel();
        let mut session = self.session.lock();
        let session = session.as_mut().ok_or(CallError::NotSent)?;
        session.last_id += 1;
        session
            .outbox
            .send(pb::Call { id: session.last_id, group, request: Some(request) })
            .map_err(|_| CallError::NotSent)?;
        session.waiting.insert(session.last_id, answer);
        Ok(wait)
    }

    pub async fn send_snapshot(&self, vote: pb::Vote, data: SnapshotData) -> Result<pb::Vote, Status> {
        // If reading fails, the stream ends without its last part and the receiver throws it away.
        let parts = data.into_stream().filter_map(move |part| {
            std::future::ready(part.ok().map(|mut part| {
                part.head.iter_mut().for_each(|head| head.vote = Some(vote));
                part
            }))
        });
        Ok(client(&self.dialer).install_snapshot(self.envelope.around(parts)).await?.into_inner())
    }

    /// Tells `heard` each description, and `None` when the connection is lost.
    pub async fn keep_connected(&self, heard: impl Fn(Option<pb::Description>)) {
        loop {
            let ended = self.converse(&heard).await;
            if self.hang_up() {
                let why = ended.err().map(|status| loam_proto::chain(&status));
                tracing::warn!(to = format_args!("{:016x}", self.envelope.to), why, "lost a link");
                heard(None);
            }
            tokio::time::sleep(RECONNECT_AFTER).await;
        }
    }

    /// Fails the calls in progress. Returns whether there was a connection.
    pub fn hang_up(&self) -> bool {
        self.session.lock().take().is_some()
    }

    async fn converse(&self, heard: &impl Fn(Option<pb::Description>)) -> Result<(), Status> {
        let (outbox, queued) = mpsc::unbounded_channel();
        let batches = UnboundedReceiverStream::new(queued).ready_chunks(MAX_BATCH).map(|calls| pb::Calls { calls });
        let mut client = client(&self.dialer);
        let mut answers = client.exchange(self.envelope.around(batches)).await?.into_inner();
        *self.session.lock() = Some(Session { outbox, waiting: HashMap::new(), last_id: 0 });
        while let Some(batch) = answers.message().await? {
            if batch.description.is_some() {
                heard(batch.description);
            }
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
