//! Where the running actors are.
//!
//! A route is only a guess, as the worker checks its claim with every request. Still, each worker tells the router as
//! its claims close. Otherwise a request for a sleeping actor could go to a worker that has since died, and fail
//! without anyone knowing whether it was delivered.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{HeaderValue, Uri};
use hyper::client::conn::http2::SendRequest;
use loam_identity::{AnyOf, Credentials, Role};
use loam_proto::{
    Ref,
    node::{Claim, Empty, Peer, coordinator_client::CoordinatorClient, worker_client::WorkerClient},
    v1::ObjectRef,
};
use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, Semaphore},
    time::{Instant, sleep},
};
use tonic::{Status, body::Body};

use crate::failure::{Failure, is_passing};

/// How long a wake that cannot begin is tried again. One that is under way is waited for.
const PARK_FOR: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(100);
const MAX_PARKED: usize = 1024;

pub(crate) struct Route {
    pub claim: Claim,
    pub claim_header: HeaderValue,
    pub worker: SendRequest<Body>,
    peer: Peer,
}

type Waking = Shared<BoxFuture<'static, Result<Arc<Route>, Failure>>>;

pub(crate) struct Routes {
    credentials: Credentials,
    servers: AnyOf,
    parked: Semaphore,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    known: HashMap<Ref, Arc<Route>>,
    actors: HashMap<Claim, Ref>,
    waking: HashMap<Ref, Waking>,
    workers: HashMap<Peer, Arc<OnceCell<SendRequest<Body>>>>,
}

impl Routes {
    pub fn new(credentials: Credentials, servers: &[String]) -> Self {
        let servers = AnyOf::new(credentials.dial_any(Role::Server, servers));
        Self { credentials, servers, parked: Semaphore::new(MAX_PARKED), table: Mutex::default() }
    }

    /// The route to `actor`. All who ask while it is being woken share one wake.
    pub async fn to(self: &Arc<Self>, actor: &Ref) -> Result<Arc<Route>, Failure> {
        let (_parked, waking) = {
            let mut table = self.table.lock();
            if let Some(route) = table.known.get(actor) {
                return Ok(route.clone());
            }
            let full = |_| Failure::Unavailable(actor.clone(), "router at capacity".into());
            let parked = self.parked.try_acquire().map_err(full)?;
            (parked, table.waking.entry(actor.clone()).or_insert_with(|| self.start_waking(actor.clone())).clone())
        };
        waking.await
    }

    pub fn forget(&self, claim: Claim) {
        let mut table = self.table.lock();
        if let Some(actor) = table.actors.remove(&claim) {
            table.known.remove(&actor);
        }
    }

    fn start_waking(self: &Arc<Self>, actor: Ref) -> Waking {
        let (routes, name) = (self.clone(), actor.clone());
        let task = tokio::spawn(async move {
            let woken = routes.wake_patiently(&actor).await;
            let mut table = routes.table.lock();
            table.waking.remove(&actor);
            let route = Arc::new(woken.map_err(|status| Failure::of_wake(actor.clone(), &status))?);
            table.actors.insert(route.claim, actor.clone());
            table.known.insert(actor, route.clone());
            Ok(route)
        });
        task.map(|joined| joined.unwrap_or_else(|panic| Err(Failure::Resume(name, panic.to_string())))).boxed().shared()
    }

    async fn wake_patiently(self: &Arc<Self>, actor: &Ref) -> Result<Route, Status> {
        // From the first failure, which may itself have taken long.
        let mut first_failure = None;
        loop {
            match self.wake(actor).await {
                Err(status)
                    if is_passing(&status) && first_failure.get_or_insert_with(Instant::now).elapsed() < PARK_FOR =>
                {
                    sleep(RETRY_AFTER).await
                }
                outcome => return outcome,
            }
        }
    }

    async fn wake(self: &Arc<Self>, actor: &Ref) -> Result<Route, Status> {
        let found = self
            .servers
            .call(|channel| async { CoordinatorClient::new(channel).wake(ObjectRef::from(actor)).await })
            .await?;
        let (claim, peer) = (found.claim.unwrap_or_default(), found.worker.unwrap_or_default());
        let connection = self.table.lock().workers.entry(peer.clone()).or_default().clone();
        let worker = connection.get_or_try_init(|| self.connect(&peer)).await;
        let worker =
            worker.map_err(|error| Status::unavailable(format!("its worker does not answer: {error}")))?.clone();
        let claim_header = claim.to_string().try_into().expect("digits and a dot");
        Ok(Route { claim, claim_header, worker, peer })
    }

    /// Connects, and follows the worker's closings on that same connection.
    async fn connect(self: &Arc<Self>, peer: &Peer) -> io::Result<SendRequest<Body>> {
        let worker = self.credentials.dial(Role::Worker, peer).http2().await?;
        let connection = tower::service_fn(|request| worker.clone().send_request(request));
        let mut client = WorkerClient::with_origin(connection, Uri::from_static("https://loam.local"));
        let mut closings = client.watch_closings(Empty {}).await.map_err(io::Error::other)?.into_inner();

        let (routes, peer) = (self.clone(), peer.clone());
        tokio::spawn(async move {
            while let Ok(Some(claim)) = closings.message().await {
                routes.forget(claim);
            }
            let Table { known, actors, workers, .. } = &mut *routes.table.lock();
            workers.remove(&peer);
            known.extract_if(|_, route| route.peer == peer).for_each(|(_, route)| drop(actors.remove(&route.claim)));
        });
        Ok(worker)
    }
}
