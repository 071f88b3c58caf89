//! Sandboxes created ahead of time, for the specs that were used last. Creating one takes longer than a restore.

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use loam_proto::node::SandboxSpec;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{Driver, Sandbox};

const SPARES_PER_SPEC: usize = 2;
const MAX_SPARES: usize = 16;
/// The request that woke the actor is about to need the CPU.
const REFILL_DELAY: Duration = Duration::from_millis(25);

pub(super) struct Pool {
    driver: Arc<dyn Driver>,
    /// The least recently wanted first.
    spares: Mutex<VecDeque<Spare>>,
    /// Spares that nobody is waiting for are made one at a time.
    turn: Arc<Semaphore>,
}

struct Spare {
    spec: SandboxSpec,
    wanted: CancellationToken,
    sandbox: AbortOnDropHandle<io::Result<Box<dyn Sandbox>>>,
}

impl Pool {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self { driver, spares: Mutex::default(), turn: Arc::new(Semaphore::new(1)) }
    }

    /// A roused sandbox: a spare if there is a live one, or one on its way, and otherwise a new one.
    pub async fn take(&self, spec: &SandboxSpec) -> io::Result<Box<dyn Sandbox>> {
        while let Some(spare) = self.pop(spec) {
            spare.wanted.cancel();
            if let Ok(Ok(sandbox)) = spare.sandbox.await
                && sandbox.rouse().is_ok()
            {
                return Ok(sandbox);
            }
        }
        let sandbox = self.driver.create(spec).await?;
        sandbox.rouse().map(|()| sandbox)
    }

    fn pop(&self, spec: &SandboxSpec) -> Option<Spare> {
        let mut spares = self.spares.lock();
        let position = spares.iter().position(|spare| spare.spec == *spec)?;
        spares.remove(position)
    }

    pub fn refill(&self, spec: SandboxSpec) {
        let mut spares = self.spares.lock();
        let present = spares.iter().filter(|spare| spare.spec == spec).count();
        for _ in (present..SPARES_PER_SPEC).filter(|_| !self.turn.is_closed()) {
            spares.push_back(self.spare(spec.clone()));
        }
        let excess = spares.len().saturating_sub(MAX_SPARES);
        spares.drain(..excess);
    }

    fn spare(&self, spec: SandboxSpec) -> Spare {
        let wanted = CancellationToken::new();
        let (driver, turn, hurry, made) = (self.driver.clone(), self.turn.clone(), wanted.clone(), spec.clone());
        let sandbox = tokio::spawn(async move {
            let wait = async {
                tokio::time::sleep(REFILL_DELAY).await;
                turn.acquire().await
            };
            let _turn = hurry.run_until_cancelled(wait).await;
            driver.create(&made).await
        });
        Spare { spec, wanted, sandbox: AbortOnDropHandle::new(sandbox) }
    }

    pub fn close(&self) {
        self.turn.close();
        self.spares.lock().clear();
    }
}
