//! The calls and fields of etcd's v3 gRPC API that the benchmark uses. Declared by hand, as its crates need `protoc`.

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use prost::Message;
use tonic::{
    Request,
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

/// The `Compare::target` for the revision that last wrote a key.
pub const MOD_REVISION: i32 = 2;

#[derive(Clone)]
pub struct Connection(Grpc<Channel>);

impl Connection {
    /// A call fails if it is not answered `within` that time.
    pub async fn open(address: SocketAddr, within: Duration) -> Result<Self> {
        Ok(Self(Grpc::new(Endpoint::from_shared(format!("http://{address}"))?.timeout(within).connect().await?)))
    }

    /// Linearizable, as it is by default.
    pub async fn range(&self, key: String) -> Result<RangeResponse> {
        self.call("/etcdserverpb.KV/Range", RangeRequest { key }).await
    }

    pub async fn txn(&self, request: TxnRequest) -> Result<TxnResponse> {
        self.call("/etcdserverpb.KV/Txn", request).await
    }

    pub async fn status(&self) -> Result<StatusResponse> {
        self.call("/etcdserverpb.Maintenance/Status", ()).await
    }

    async fn call<A: Message + Default + 'static>(&self, path: &'static str, ask: impl Message + 'static) -> Result<A> {
        let (mut grpc, path) = (self.0.clone(), http::uri::PathAndQuery::from_static(path));
        grpc.ready().await?;
        Ok(grpc.unary(Request::new(ask), path, ProstCodec::default()).await?.into_inner())
    }
}

#[derive(Message)]
pub struct ResponseHeader {
    #[prost(uint64, tag = 2)]
    pub member_id: u64,
    #[prost(int64, tag = 3)]
    pub revision: i64,
}

#[derive(Message)]
struct RangeRequest {
    #[prost(string, tag = 1)]
    key: String,
}

#[derive(Message)]
pub struct RangeResponse {
    #[prost(message, repeated, tag = 2)]
    pub kvs: Vec<KeyValue>,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(int64, tag = 3)]
    pub mod_revision: i64,
    #[prost(bytes = "bytes", tag = 5)]
    pub value: Bytes,
}

#[derive(Message)]
pub struct TxnRequest {
    #[prost(message, repeated, tag = 1)]
    pub compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    pub success: Vec<RequestOp>,
}

/// Tests for equality, as it does by default.
#[derive(Message)]
pub struct Compare {
    #[prost(int32, tag = 2)]
    pub target: i32,
    #[prost(string, tag = 3)]
    pub key: String,
    #[prost(int64, required, tag = 6)]
    pub mod_revision: i64,
}

#[derive(Message)]
pub struct RequestOp {
    #[prost(message, required, tag = 2)]
    pub request_put: PutRequest,
}

#[derive(Message)]
pub struct PutRequest {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

#[derive(Message)]
pub struct TxnResponse {
    #[prost(message, required, tag = 1)]
    pub header: ResponseHeader,
    #[prost(bool, tag = 2)]
    pub succeeded: bool,
}

#[derive(Message)]
pub struct StatusResponse {
    #[prost(message, required, tag = 1)]
    pub header: ResponseHeader,
    #[prost(string, tag = 2)]
    pub version: String,
    #[prost(uint64, tag = 4)]
    pub leader: u64,
    #[prost(uint64, tag = 7)]
    pub raft_applied_index: u64,
}
