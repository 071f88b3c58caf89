//! Asks one member where its logs end, once for all readers of all ranges who are waiting.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use loam_proto::store::{self as pb, answer::Response, call::Request};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::link::Link;
use crate::raft::GroupId;

/// After this, readers go to their leaders, and later ones ask another member until this one answers.
const PATIENCE: Duration = Duration::from_millis(25);

type Ends = Arc<BTreeMap<GroupId, u64>>;
pub(crate) type LogEnds = oneshot::Receiver<Ends>;

pub(super) struct Witness {
    readers: mpsc::UnboundedSender<oneshot::Sender<Ends>>,
    absent: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Witness {
    pub fn new(link: Arc<Link>) -> Self {
        let ((readers, waiting), absent) = (mpsc::unbounded_channel(), Arc::<AtomicBool>::default());
        Self {
            readers,
            absent: absent.clone(),
            _task: AbortOnDropHandle::new(tokio::spawn(ask(link, waiting, absent))),
        }
    }

    /// The answer is to a question that is sent after this call.
    pub fn ask(&self) -> Option<LogEnds> {
        let (reader, answer) = oneshot::channel();
        (!self.absent.load(Relaxed) && self.readers.send(reader).is_ok()).then_some(answer)
    }
}

async fn ask(link: Arc<Link>, mut waiting: mpsc::UnboundedReceiver<oneshot::Sender<Ends>>, absent: Arc<AtomicBool>) {
    let question = async || match link.call(0, Request::LogEnds(pb::Nothing {})).ok()?.await {
        Ok(Response::LogEnds(answer)) => Some(Arc::new(answer.ends)),
        _ => None,
    };
    let mut readers = Vec::new();
    while waiting.recv_many(&mut readers, usize::MAX).await > 0 {
        if let Ok(Some(ends)) = timeout(PATIENCE, question()).await {
            readers.drain(..).for_each(|reader| drop(reader.send(ends.clone())));
            continue;
        }
        absent.store(true, Relaxed);
        readers.clear();
        let back = async {
            while question().await.is_none() {
                sleep(PATIENCE).await;
            }
        };
        tokio::select! {
            () = back => absent.store(false, Relaxed),
            () = async { while waiting.recv().await.is_some() {} } => return,
        }
    }
}
