//! `loam.v1`: what Loam offers beyond the v1 API.

use std::{io, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use loam_proto::loam::{
    CheckSnapshotLocationRequest, CheckSnapshotLocationResponse, ClusterStatus, GetClusterStatusRequest,
    ImportBlobRequest, ImportBlobResponse, Member, Range, loam_server::Loam,
};
use loam_statestore::{Bounds, MemberStatus, RangeStatus};
use tonic::{Request, Response, Streaming};

use super::{Answer, answer};
use crate::{Server, error::Result, validate::Violations};

#[tonic::async_trait]
impl Loam for Server {
    async fn get_cluster_status(self: Arc<Self>, _: Request<GetClusterStatusRequest>) -> Answer<ClusterStatus> {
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
        Ok(Response::new(ClusterStatus {
            members,
            system: ranges.next(),
            ranges: ranges.collect(),
            snapshot_location: self.bucket.url().into(),
        }))
    }

    async fn check_snapshot_location(
        self: Arc<Self>,
        _: Request<CheckSnapshotLocationRequest>,
    ) -> Answer<CheckSnapshotLocationResponse> {
        answer(
            self.bucket
                .check()
                .await
                .map(|()| CheckSnapshotLocationResponse { url: self.bucket.url().into() })
                .map_err(Into::into),
        )
    }

    async fn import_blob(
        self: Arc<Self>,
        request: Request<Streaming<ImportBlobRequest>>,
    ) -> Answer<ImportBlobResponse> {
        answer(self.store_blob(request.into_inner()).await.map(|()| ImportBlobResponse {}))
    }
}

impl Server {
    async fn store_blob(&self, mut messages: Streaming<ImportBlobRequest>) -> Result<()> {
        let first = messages.message().await?.unwrap_or_default();
        let digest = first.digest.parse().map_err(|rule| Violations::invalid("digest", &first.digest, rule))?;
        let rest = messages.map_ok(|message| message.data).map_err(io::Error::other);
        Ok(self.bucket.put_blob(digest, stream::iter([Ok(first.data)]).chain(rest)).await?)
    }
}
