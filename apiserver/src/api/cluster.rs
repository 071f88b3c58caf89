//! The cluster's status, and its bucket.

use std::{io, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use loam_proto::loam::{
    CheckSnapshotLocationRequest, CheckSnapshotLocationResponse, ClusterStatus, GetClusterStatusRequest,
    ImportBlobRequest, ImportBlobResponse, Member, Range, loam_server::Loam,
};
use loam_statestore::{Bounds, MemberStatus, RangeStatus};
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, gate::Visit};
use crate::{
    Server,
    access::Demand,
    error::Result,
    model::Grade,
    validate::{self, Violations},
};

impl Server {
    pub(super) async fn get_cluster_status(&self, _: GetClusterStatusRequest) -> Result<ClusterStatus> {
        let status = self.records.status();
        let member =
            |MemberStatus { name, id, reachable }| Member { name, id: format!("{id:016x}"), healthy: reachable };
        // To users, the first range of atespaces is open at its start.
        let bound = |name: String| if name == Bounds::FIRST_ATESPACE { String::new() } else { name };
        let mut ranges = status.ranges.into_iter().map(|RangeStatus { bounds, leader, replicas }| Range {
            start: bound(bounds.start),
            end: bound(bounds.end),
            leader: leader.unwrap_or_default(),
            replicas,
        });
        let members = status.members.into_iter().map(member).collect();
        Ok(ClusterStatus {
            members,
            system: ranges.next(),
            ranges: ranges.collect(),
            snapshot_location: self.bucket.url().into(),
        })
    }

    pub(super) async fn check_snapshot_location(
        &self,
        _: CheckSnapshotLocationRequest,
    ) -> Result<CheckSnapshotLocationResponse> {
        self.bucket.check().await?;
        Ok(CheckSnapshotLocationResponse { url: self.bucket.url().into() })
    }

    async fn store_blob(&self, first: ImportBlobRequest, rest: Streaming<ImportBlobRequest>) -> Result<()> {
        let digest = first.digest.parse().map_err(|rule| Violations::invalid("digest", &first.digest, rule))?;
        let rest = rest.map_ok(|message| message.data).map_err(io::Error::other);
        Ok(self.bucket.put_blob(digest, stream::iter([Ok(first.data)]).chain(rest)).await?)
    }
}

/// Only the stream. The other calls are in the table.
#[tonic::async_trait]
impl Loam for Server {
    async fn import_blob(
        self: Arc<Self>,
        request: Request<Streaming<ImportBlobRequest>>,
    ) -> Answer<ImportBlobResponse> {
        let (_, mut extensions, mut messages) = request.into_parts();
        let Some(visit @ Visit { caller: Some(caller), .. }) = &extensions.remove::<Visit>() else {
            return Err(Status::unauthenticated("the caller is not known"));
        };
        let first = messages.message().await?.unwrap_or_default();
        let demand = match &*first.atespace {
            "" => Demand::global(Grade::Owner),
            named => {
                Demand::within(validate::name("atespace", named).map_err(crate::error::Error::from)?, Grade::Editor)
            }
        };
        self.authorize(caller, "import_image", &demand).await?;
        let digest = first.digest.clone();
        let stored = self.store_blob(first, messages).await.map_err(Status::from);
        self.audit.record(&visit.event("ImportBlob", &digest), stored.as_ref().err());
        stored.map(|()| Response::new(ImportBlobResponse {}))
    }
}
