use std::{error::Error, sync::Arc};

use loam_identity::{Channels, Role, caller};
use loam_proto::{
    ImageRef, SAVE_TIMEOUT, chain,
    node::{
        CaptureOrder, Empty, Launch, Route, SaveOrder, StoredSnapshot, Verdict, WakeOrder, agent_server,
        worker_client::WorkerClient,
    },
};
use tokio::time::timeout;
use tonic::{Request, Response, Status, transport::Channel};

use crate::{
    cache::SnapshotCache,
    image::{ImageError, Images},
    launch,
};

pub(crate) struct Agent {
    pub images: Images,
    pub snapshots: SnapshotCache,
    pub workers: Channels,
}

fn failed<E: Error + 'static>(doing: &str) -> impl Fn(E) -> Status {
    move |error| Status::internal(format!("cannot {doing}: {}", chain(&error)))
}

/// The template is at fault, so no other node would do better.
fn hopeless(error: impl Error + 'static) -> Status {
    Status::failed_precondition(chain(&error))
}

impl Agent {
    fn worker(&self, route: &Route) -> WorkerClient<Channel> {
        WorkerClient::new(self.workers.to(&route.worker.clone().unwrap_or_default()))
    }

    async fn start(self: Arc<Self>, order: WakeOrder) -> Result<Response<Verdict>, Status> {
        let route = order.route.unwrap_or_default();
        let container = order.template.and_then(|template| template.containers.into_iter().next()).unwrap_or_default();
        let reference: ImageRef = container.image.parse().map_err(hopeless)?;
        let image = async {
            self.images.get(&reference).await.map_err(|error| match error {
                ImageError::NotImported(_) | ImageError::Unusable(_) => hopeless(error),
                ImageError::Bucket(_) | ImageError::Io(_) => failed("get the image")(error),
            })
        };
        let saved = async {
            let Some(snapshot) = &order.snapshot else { return Ok(None) };
            self.snapshots.fetch(snapshot).await.map(Some).map_err(failed("get the snapshot"))
        };
        let (image, saved) = tokio::try_join!(image, saved)?;

        let launch = Launch {
            claim: route.claim,
            spec: Some(launch::spec(&container, &image).map_err(hopeless)?),
            probe: container.wakeup_probe,
            saved: saved.as_ref().map(|copy| copy.path()).unwrap_or_default(),
            memory: order.snapshot.is_some_and(|snapshot| snapshot.memory),
        };
        self.worker(&route).start(launch).await
    }

    async fn capture(self: Arc<Self>, order: SaveOrder) -> Result<Response<Verdict>, Status> {
        let (route, snapshot) = (order.route.unwrap_or_default(), order.snapshot.unwrap_or_default());
        let copy = self.snapshots.new_copy()?;
        let capture = CaptureOrder {
            claim: route.claim,
            generation: order.generation,
            memory: snapshot.memory,
            into: copy.path(),
        };
        let verdict = self.worker(&route).capture(capture).await?;
        if *verdict.get_ref() == Verdict::DONE {
            self.snapshots
                .store(&snapshot, copy)
                .await
                .map_err(|error| Status::unavailable(format!("cannot upload the snapshot: {}", chain(&error))))?;
        }
        Ok(verdict)
    }
}

/// The worker finishes an order whatever becomes of its caller, so the order's files must stay until it has.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Status>> + Send + 'static,
) -> Result<T, Status> {
    tokio::spawn(work).await.map_err(failed("finish"))?
}

#[tonic::async_trait]
impl agent_server::Agent for Agent {
    async fn wake(self: Arc<Self>, request: Request<WakeOrder>) -> Result<Response<Verdict>, Status> {
        caller(&request, &[Role::Server])?;
        to_the_end(self.start(request.into_inner())).await
    }

    async fn save(self: Arc<Self>, request: Request<SaveOrder>) -> Result<Response<Verdict>, Status> {
        caller(&request, &[Role::Server])?;
        let late = |_| Status::unavailable(format!("the snapshot was not stored within {SAVE_TIMEOUT:?}"));
        to_the_end(async move { timeout(SAVE_TIMEOUT, self.capture(request.into_inner())).await.map_err(late)? }).await
    }

    async fn forget(self: Arc<Self>, request: Request<StoredSnapshot>) -> Result<Response<Empty>, Status> {
        caller(&request, &[Role::Server])?;
        self.snapshots.forget(&request.get_ref().id);
        Ok(Response::new(Empty {}))
    }
}
