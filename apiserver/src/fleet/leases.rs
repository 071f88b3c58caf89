//! The workers' leases, kept in the memory of the system's leader. Only registrations and revocations are stored.
//!
//! A server starts to keep them by writing the reign key, and then gives every worker a whole lease. It renews only
//! after reading that the reign is still its own, and its revocations are guarded by that key. So no earlier keeper
//! can revoke an epoch that a later one has renewed, nor the other way round before the lease has run out.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures::TryStreamExt;
use loam_proto::{
    chain,
    node::{Lease, Renewal, Roster, RosterEntry, WorkerInfo},
};
use loam_statestore::{Leader, Partition, Span, Txn};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tonic::Status;

use crate::{
    error::{Error, Result},
    model::{Proto, keys},
    records::{Records, Stored, encode},
};

const TICK: Duration = Duration::from_millis(500);
/// A longer pause between two confirmations of the reign is not counted against any worker.
const MAX_GAP: Duration = Duration::from_millis(1500);
/// Workers renew every second.
const SILENT_AFTER: Duration = Duration::from_secs(3);
/// The worker's clock may run this much slower than ours.
const CLOCK_MARGIN: f64 = 1.02;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    info: Proto<WorkerInfo>,
    at: SystemTime,
}

pub(crate) struct Leases {
    records: Records,
    length: Duration,
    reign: Mutex<Option<Arc<Reign>>>,
}

struct Reign {
    revision: u64,
    /// By worker id.
    tenures: Mutex<BTreeMap<String, Tenure>>,
    /// Held across a write and the matching change to `tenures`.
    writing: tokio::sync::Mutex<()>,
}

struct Tenure {
    registration: Registration,
    latest: Renewal,
    heard: Instant,
    /// Its revocation may have been proposed, so it is never renewed again.
    condemned: bool,
}

impl Tenure {
    fn new(registration: Registration, epoch: u64) -> Self {
        let latest = Renewal { id: registration.info.id.clone(), epoch, ..Default::default() };
        Self { registration, latest, heard: Instant::now(), condemned: false }
    }

    fn is_of(&self, name: &str) -> bool {
        self.registration.info.worker.as_ref().is_some_and(|worker| worker.name == name)
    }
}

fn not_its_own() -> Error {
    Status::permission_denied("another worker has that id").into()
}

impl Leases {
    pub fn new(records: Records, length: Duration) -> Self {
        Self { records, length, reign: Mutex::default() }
    }

    /// Keeps the leases whenever this server leads the system's range.
    pub async fn keep(&self) -> Infallible {
        loop {
            let _ = self.records.elections().wait_for(|()| self.is_leader()).await;
            if let Err(error) = self.reign_while_leader().await {
                tracing::warn!(error = chain(&error), "stopped keeping the workers' leases");
                tokio::time::sleep(TICK).await;
            }
            *self.reign.lock() = None;
        }
    }

    fn is_leader(&self) -> bool {
        self.records.leader(&Partition::SYSTEM) == Leader::Here
    }

    async fn reign_while_leader(&self) -> Result<()> {
        let revision = self.records.commit(Txn::new(Partition::SYSTEM).put(&keys::reign(), "")).await?;
        let tenure = |stored: Stored<Registration>| (stored.key.name, Tenure::new(stored.value, stored.revision));
        let tenures = self.records.all(Span::prefixed(&keys::worker(""))).map_ok(tenure).try_collect().await?;
        let reign = Reign { revision, tenures: Mutex::new(tenures), writing: tokio::sync::Mutex::default() };
        *self.reign.lock() = Some(reign.into());

        let mut confirmed = Instant::now();
        while self.is_leader() {
            let reign = self.confirmed_reign().await?;
            let now = Instant::now();
            let interrupted = now - std::mem::replace(&mut confirmed, now) > MAX_GAP;
            let mut expired = Vec::new();
            for tenure in reign.tenures.lock().values_mut() {
                if interrupted {
                    tenure.heard = now;
                } else if now - tenure.heard > self.length.mul_f64(CLOCK_MARGIN) {
                    tenure.condemned = true;
                    expired.push(tenure.latest.clone());
                }
            }
            for worker in expired {
                tracing::warn!(worker = worker.id, epoch = worker.epoch, "a lease has run out");
                self.revoke(&reign, &worker).await?;
            }
            tokio::time::sleep(TICK).await;
        }
        Ok(())
    }

    fn reign(&self) -> Result<Arc<Reign>> {
        self.reign.lock().clone().ok_or(Error::NotReigning)
    }

    async fn confirmed_reign(&self) -> Result<Arc<Reign>> {
        let reign = self.reign()?;
        let stored = self.records.get(&keys::reign()).await?;
        if stored.is_some_and(|stored| stored.revision == reign.revision) { Ok(reign) } else { Err(Error::NotReigning) }
    }

    /// A write whose outcome is unknown leaves `tenures` in doubt, so the reign ends and the next one reads them anew.
    async fn write(&self, reign: &Reign, txn: Txn) -> Result<u64> {
        let written = self.records.commit(txn.if_unchanged(&keys::reign(), reign.revision)).await;
        written.map_err(|_| {
            self.reign.lock().take_if(|current| current.revision == reign.revision);
            Error::NotReigning
        })
    }

    fn lease(&self, epoch: u64) -> Lease {
        Lease { epoch, millis: self.length.as_millis().try_into().unwrap_or(u64::MAX), drain: false }
    }

    /// A worker registers only once it has no sandbox left, so its earlier epoch ends at once.
    pub async fn register(&self, info: WorkerInfo) -> Result<Lease> {
        let reign = self.reign()?;
        let _writing = reign.writing.lock().await;
        let name = info.worker.clone().unwrap_or_default().name;
        match reign.tenures.lock().get(&info.id).map(|tenure| (&*tenure.registration.info, tenure)) {
            Some((_, tenure)) if !tenure.is_of(&name) => return Err(not_its_own()),
            Some((known, tenure)) if known.attempt == info.attempt && !tenure.condemned => {
                return Ok(self.lease(tenure.latest.epoch));
            }
            Some((known, _)) if known.attempt >= info.attempt => {
                return Err(Status::aborted("a later registration came first").into());
            }
            _ => {}
        }
        let (id, registration) = (info.id.clone(), Registration { info: Proto(info), at: SystemTime::now() });
        let epoch =
            self.write(&reign, Txn::new(Partition::SYSTEM).put(&keys::worker(&id), encode(&registration))).await?;
        reign.tenures.lock().insert(id, Tenure::new(registration, epoch));
        Ok(self.lease(epoch))
    }

    pub async fn renew(&self, renewal: Renewal) -> Result<Lease> {
        let (reign, epoch) = (self.confirmed_reign().await?, renewal.epoch);
        match reign.tenures.lock().get_mut(&renewal.id) {
            Some(tenure) if !tenure.is_of(&renewal.sender) => Err(not_its_own()),
            Some(tenure) if tenure.latest.epoch == epoch && !tenure.condemned => {
                (tenure.latest, tenure.heard) = (renewal, Instant::now());
                Ok(self.lease(epoch))
            }
            _ => Err(Error::NotFound("epoch", epoch.to_string())),
        }
    }

    pub async fn leave(&self, worker: &Renewal) -> Result<()> {
        let reign = self.reign()?;
        if reign.tenures.lock().get(&worker.id).is_some_and(|tenure| !tenure.is_of(&worker.sender)) {
            return Err(not_its_own());
        }
        self.revoke(&reign, worker).await
    }

    async fn revoke(&self, reign: &Reign, worker: &Renewal) -> Result<()> {
        let _writing = reign.writing.lock().await;
        if reign.tenures.lock().get(&worker.id).is_some_and(|tenure| tenure.latest.epoch == worker.epoch) {
            self.write(reign, Txn::new(Partition::SYSTEM).delete(&keys::worker(&worker.id))).await?;
            reign.tenures.lock().remove(&worker.id);
        }
        Ok(())
    }

    pub fn roster(&self) -> Result<Roster> {
        let entry = |tenure: &Tenure| {
            let registered = tenure.registration.at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            RosterEntry {
                info: Some(tenure.registration.info.0.clone()),
                latest: Some(tenure.latest.clone()),
                silent: tenure.heard.elapsed() > SILENT_AFTER,
                registered_unix_millis: registered.as_millis().try_into().unwrap_or_default(),
            }
        };
        Ok(Roster { workers: self.reign()?.tenures.lock().values().map(entry).collect() })
    }
}
