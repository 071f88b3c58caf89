//! A round of Raft costs about the same whatever it carries. So callers who arrive while one is under way share the next.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use loam_proto::store as pb;
use openraft::ReadPolicy;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::raft::{Proposal, Raft};

const MAX_BATCH: usize = 1024;
/// More would make smaller rounds. With one, a caller would wait out a whole slow fsync before its own began.
const ROUNDS_IN_FLIGHT: usize = 2;
const STUCK_AFTER: Duration = Duration::from_millis(250);

type Queue<T> = mpsc::UnboundedSender<T>;
type Write = (Proposal, oneshot::Sender<pb::Outcome>);

pub(super) struct Batches {
    reads: Queue<oneshot::Sender<()>>,
    writes: Queue<Write>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Batches {
    pub fn new(raft: &Raft) -> Self {
        let ((reads, waiting), (writes, proposed)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let tasks = [tokio::spawn(confirm(raft.clone(), waiting)), tokio::spawn(propose(raft.clone(), proposed))];
        Self { reads, writes, _tasks: tasks.map(AbortOnDropHandle::new) }
    }

    /// Whether a quorum has confirmed the leadership since this call began, and all that was committed by then is
    /// applied. No clock is trusted.
    pub async fn confirm_leadership(&self) -> bool {
        let (confirmed, wait) = oneshot::channel();
        self.reads.send(confirmed).is_ok() && wait.await.is_ok()
    }

    /// `None` leaves it open: an entry that this member has dropped from its log may still commit from another's.
    pub async fn propose(&self, proposal: Proposal) -> Option<pb::Outcome> {
        let (outcome, wait) = oneshot::channel();
        self.writes.send((proposal, outcome)).ok()?;
        wait.await.ok()
    }
}

async fn confirm(raft: Raft, mut waiting: mpsc::UnboundedReceiver<oneshot::Sender<()>>) {
    let mut batch = Vec::new();
    while waiting.recv_many(&mut batch, usize::MAX).await > 0 {
        let confirmed = raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_ok();
        for reader in batch.drain(..).filter(|_| confirmed) {
            // It may have stopped waiting.
            let _ = reader.send(());
        }
    }
}

async fn propose(raft: Raft, mut proposed: mpsc::UnboundedReceiver<Write>) {
    let (rounds, mut batch) = (Arc::new(Semaphore::new(ROUNDS_IN_FLIGHT)), Vec::new());
    while let Ok(round) = rounds.clone().acquire_owned().await
        && proposed.recv_many(&mut batch, MAX_BATCH).await > 0
    {
        if batch.len() > 1 || rounds.available_permits() == 0 {
            gather(&mut proposed, &mut batch).await;
        }
        let (proposals, writers): (Vec<_>, Vec<_>) = batch.drain(..).filter(|(_, writer)| !writer.is_closed()).unzip();
        let Ok(outcomes) = raft.client_write_many(proposals, Default::default()).await else { return };
        tokio::spawn(async move {
            let answer = outcomes.zip(futures::stream::iter(writers)).for_each(async |(outcome, writer)| {
                if let Ok(Ok(done)) = outcome {
                    let _ = writer.send(done.response);
                }
            });
            // Entries that a deposed leader still holds can stay undecided into its next term, and must not block that.
            let mut answer = std::pin::pin!(answer);
            if tokio::time::timeout(STUCK_AFTER, &mut answer).await.is_err() {
                drop(round);
                answer.await;
            }
        });
    }
}

/// Lets all else that can run do so first, which may bring more writes. So rounds grow when the processors are short, and
/// no write waits while one is idle.
async fn gather(proposed: &mut mpsc::UnboundedReceiver<Write>, batch: &mut Vec<Write>) {
    for _ in 0..2 {
        std::thread::yield_now();
        tokio::task::yield_now().await;
        let room = MAX_BATCH - batch.len();
        batch.extend(std::iter::from_fn(|| proposed.try_recv().ok()).take(room));
    }
}
