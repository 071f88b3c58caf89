//! Calls on one actor take turns, in the order in which they came. This spares conflicts; guards provide the safety.

use std::{collections::HashMap, sync::Arc};

use loam_proto::Ref;
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<Ref, Arc<tokio::sync::Mutex<()>>>>);

impl Turns {
    /// Must be awaited to its end, or the actor's queue is never removed.
    pub async fn take<T>(&self, actor: &Ref, work: impl Future<Output = T>) -> T {
        let queue = self.0.lock().entry(actor.clone()).or_default().clone();
        let turn = queue.lock_owned().await;
        let outcome = work.await;
        let mut queues = self.0.lock();
        drop(turn);
        if queues.get(actor).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(actor);
        }
        outcome
    }

    pub fn is_busy(&self, actor: &Ref) -> bool {
        self.0.lock().contains_key(actor)
    }
}
