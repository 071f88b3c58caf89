//! Does the stored chores of the ranges that this server leads, and tries each again until it is done.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use loam_proto::{
    Name, Ref, SAVE_TIMEOUT, chain,
    node::{Empty, StoredSnapshot, agent_client::AgentClient},
};
use loam_statestore::{Key, Leader, Span, StoreError, Txn};
use tokio::{
    sync::Semaphore,
    task::JoinHandle,
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{
    Server,
    error::{Error, Result},
    model::{Chore, Snapshot, keys},
    records::Stored,
};

/// Finds the chores that other servers stored, and those that are due again.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Lets a burst of writes share one look.
const GATHER: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// With very many waiting, as templates do for room, each waits this much longer for every other.
const BACKOFF_EACH: Duration = Duration::from_millis(20);
const MAX_CLEANING: usize = 16;
/// Some clients make a template for every actor, by the thousand.
const MAX_BUILDING: usize = 256;
const FORGET_TIMEOUT: Duration = Duration::from_secs(2);

struct Turns {
    cleaning: Semaphore,
    building: Semaphore,
}

/// The latest attempt at a chore. It ends only when the next may begin.
struct Attempt {
    task: JoinHandle<()>,
    first: Instant,
}

impl Server {
    /// Spares a new chore in `atespace` the wait for its leader's next look.
    pub(crate) fn announce_chores(&self, atespace: &Name) {
        match self.records.leader(&atespace.into()) {
            Leader::Elsewhere(leader) => {
                let mut leader = crate::leader::Client::new(self.servers.to(&leader));
                tokio::spawn(async move { leader.ring(Empty {}).await });
            }
            Leader::Here | Leader::Unknown => self.chore_bell.notify_one(),
        }
    }

    pub(crate) async fn do_chores(self: &Arc<Self>) -> Infallible {
        let mut attempts = BTreeMap::new();
        let turns = Arc::new(Turns { cleaning: Semaphore::new(MAX_CLEANING), building: Semaphore::new(MAX_BUILDING) });
        loop {
            let began = Instant::now();
            if let Err(error) = self.start_chores(&mut attempts, &turns).await {
                tracing::warn!(error = chain(&error), "cannot look for chores");
            }
            // A look reads every chore, and must not take all the time when very many are waiting.
            let pause = (10 * began.elapsed()).clamp(GATHER, MAX_BACKOFF);
            let _ = timeout(LOOK_EVERY, self.chore_bell.notified()).await;
            sleep(pause).await;
        }
    }

    async fn start_chores(self: &Arc<Self>, attempts: &mut BTreeMap<Key, Attempt>, turns: &Arc<Turns>) -> Result<()> {
        let ended: BTreeMap<_, _> = attempts.extract_if(.., |_, attempt| attempt.task.is_finished()).collect();
        let waiting = u32::try_from(attempts.len() + ended.len()).unwrap_or(u32::MAX);
        let (ranges, longest) = (stream::iter(self.records.led()), MAX_BACKOFF.max(BACKOFF_EACH * waiting));
        let mut chores = pin!(ranges.flat_map(|bounds| self.records.all::<Chore>(Span::within(keys::CHORES, &bounds))));
        while let Some(chore) = chores.try_next().await? {
            if attempts.contains_key(&chore.key) {
                continue;
            }
            let first = ended.get(&chore.key).map_or_else(Instant::now, |earlier| earlier.first);
            let (server, turns, key) = (self.clone(), turns.clone(), chore.key.clone());
            let task = tokio::spawn(async move {
                if let Err(error) = server.do_chore(&chore, &turns).await {
                    if !matches!(error, Error::NoPlace(_)) {
                        tracing::warn!(chore = chore.key.name, error = chain(&error), "a chore will be tried again");
                    }
                    sleep((first.elapsed() / 4).min(longest)).await;
                }
            });
            attempts.insert(key, Attempt { task, first });
        }
        Ok(())
    }

    async fn do_chore(self: &Arc<Self>, chore: &Stored<Chore>, turns: &Turns) -> Result<()> {
        let atespace =
            chore.key.partition.atespace().ok_or_else(|| Error::Unreadable("a chore has no atespace".into()))?;
        match &chore.value {
            Chore::BuildGolden { template, uid } => {
                let _turn = turns.building.acquire().await;
                self.build_golden(&Ref { atespace: atespace.clone(), name: template.clone() }, *uid).await?;
            }
            Chore::Release { snapshot, holder } => {
                let _turn = turns.cleaning.acquire().await;
                self.release(snapshot, *holder).await?;
            }
            Chore::Abandon(snapshot) => {
                self.delete_objects(snapshot).await?;
                sleep(SAVE_TIMEOUT).await;
                self.release(snapshot, Uuid::nil()).await?;
            }
            Chore::CheckHold { snapshot, holder, fence } => {
                if !self.has_followed(holder, *fence).await? {
                    let _turn = turns.cleaning.acquire().await;
                    self.release(snapshot, holder.uid).await?;
                }
            }
            Chore::DropBlueprint(uid) => {
                let _turn = turns.cleaning.acquire().await;
                self.drop_blueprint(&atespace, *uid).await?;
            }
        }
        // If it has been stored again since, it is to be done again.
        unless_conflict(
            self.records.commit(Txn::new(&atespace).if_unchanged(&chore.key, chore.revision).delete(&chore.key)).await,
        )
    }

    async fn release(&self, snapshot: &Snapshot, holder: Uuid) -> Result<()> {
        if let Some(lender) = &snapshot.lender {
            self.records.commit(Txn::new(lender).delete(&keys::hold(lender, snapshot.id, Some(holder)))).await?;
            // A hold can be taken only while another is there, so once there are none there never will be.
            let holds = self.records.scan(Span::prefixed(&keys::hold(lender, snapshot.id, None)), 1).await?;
            if !holds.rows.is_empty() {
                return Ok(());
            }
        }
        self.delete_objects(snapshot).await?;

        // A node that misses this drops its copy when it needs the room, or restarts.
        let workers = self.roster.workers();
        let agents = workers.values().filter_map(|worker| worker.info.agent.as_ref());
        let holders = agents.filter(|agent| snapshot.lender.is_some() || agent.name == snapshot.origin.node);
        let forget = |agent| async move {
            let stored = StoredSnapshot { id: snapshot.id.into(), ..Default::default() };
            timeout(FORGET_TIMEOUT, AgentClient::new(self.agents.to(agent)).forget(stored)).await
        };
        futures::future::join_all(itertools::Itertools::unique(holders).map(forget)).await;
        Ok(())
    }

    /// A cluster that was restored from a backup names snapshots of the original's, which may still be running.
    async fn delete_objects(&self, snapshot: &Snapshot) -> Result<()> {
        if snapshot.cluster == self.records.cluster_id() {
            self.bucket.delete(&snapshot.bundle.prefix).await?;
        }
        Ok(())
    }

    async fn drop_blueprint(&self, atespace: &Name, uid: Uuid) -> Result<()> {
        let unused = Txn::new(atespace).if_none_with_prefix(&keys::blueprint_use(atespace, uid, ""));
        unless_conflict(self.records.commit(unused.delete(&keys::blueprint(atespace, uid))).await)
    }
}

fn unless_conflict(written: Result<u64, StoreError>) -> Result<()> {
    match written {
        Ok(_) | Err(StoreError::Conflict(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
