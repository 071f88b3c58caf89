//! Finds the actors that need work and have no caller: those whose leader died mid-step, or whose worker was lost.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use loam_proto::chain;
use loam_statestore::Span;
use tokio::time::{Instant, sleep_until};

use super::{Errand, Intent, step::next_step};
use crate::{
    Server,
    error::Result,
    model::{Actor, keys},
    records::Stored,
};

/// Catches a write that a dying leader sent just before the sweep that followed its death.
const SWEEP_AGAIN_AFTER: Duration = Duration::from_secs(2);
const SWEEP_EVERY: Duration = Duration::from_secs(15);
const READS_IN_FLIGHT: usize = 64;

impl Server {
    pub(crate) async fn sweep_claims(self: &Arc<Self>) -> Infallible {
        let (mut elections, mut roster) = (self.records.elections(), self.roster.subscribe());
        let (mut epochs, mut due) = (HashSet::new(), Instant::now());
        loop {
            let elected = tokio::select! {
                _ = elections.changed() => true,
                () = sleep_until(due) => false,
                _ = roster.changed() => {
                    let before = std::mem::replace(&mut epochs, roster.borrow_and_update().keys().copied().collect());
                    if before.is_subset(&epochs) {
                        continue;
                    }
                    false
                }
            };
            let swept =
                self.sweep().await.inspect_err(|error| tracing::warn!(error = chain(error), "cannot sweep claims"));
            due = Instant::now() + if elected || swept.is_err() { SWEEP_AGAIN_AFTER } else { SWEEP_EVERY };
        }
    }

    async fn sweep(self: &Arc<Self>) -> Result<()> {
        let ranges = stream::iter(self.records.led());
        let claims = ranges.flat_map(|bounds| self.records.all::<u64>(Span::within(keys::CLAIMS, &bounds)));
        claims.try_for_each_concurrent(READS_IN_FLIGHT, |claim| self.settle_if_needed(claim)).await
    }

    async fn settle_if_needed(self: &Arc<Self>, epoch: Stored<u64>) -> Result<()> {
        let Some(actor) = keys::name_in(&epoch.key).filter(|actor| !self.turns.is_busy(actor)) else { return Ok(()) };
        let under_way = |actor: Stored<Actor>| next_step(&actor.state).is_some();
        if !self.roster.has(*epoch) || self.records.find(keys::actor(&actor)).await?.is_some_and(under_way) {
            let server = self.clone();
            tokio::spawn(async move {
                server.perform_here(Errand { actor, intent: Intent::Settle, repeated: false }).await
            });
        }
        Ok(())
    }
}
