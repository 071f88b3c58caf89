//! One public call, from its bytes to its answer: limits, authorization, unknown fields, the work, and the audit.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, BufMut, Bytes};
use futures::future::BoxFuture;
use hyper::body::Incoming;
use loam_proto::MAX_REQUEST_BYTES;
use prost::Message;
use prost_reflect::MethodDescriptor;
use tonic::{
    Code, Status,
    body::Body,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    server::Grpc,
};

use super::{gate::Visit, wire};
use crate::{
    Server,
    access::Demand,
    audit::is_refusal,
    error::{Error, Result},
    validate::Violations,
};

const LONGEST_CALL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// Cheap and harmless, so it runs beside its authorization and shares a round of the store with it.
    Get,
    List,
    Change,
    /// A change that brings its own proof.
    Join,
}

/// A request that has been decoded: what it demands, and its work, which has not begun.
pub(super) struct Prepared {
    pub demand: Demand,
    pub work: BoxFuture<'static, Result<Bytes>>,
}

pub(super) struct Call {
    pub method: MethodDescriptor,
    /// As refusals name it.
    pub permission: &'static str,
    pub effect: Effect,
    pub prepare: fn(Arc<Server>, &Visit, Bytes) -> Result<Prepared>,
}

pub(super) fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(|error| Violations::one("request", error).into())
}

impl Call {
    pub async fn serve(
        &self,
        server: &Arc<Server>,
        visit: Visit,
        request: http::Request<Incoming>,
    ) -> http::Response<Body> {
        let answer = tower::service_fn(|request: tonic::Request<Bytes>| async {
            self.answer(server, &visit, request.into_inner()).await.map(tonic::Response::new)
        });
        let response = Grpc::new(Raw).max_decoding_message_size(MAX_REQUEST_BYTES).unary(answer, request).await;
        // tonic's code for a message that is too large is not the one that other gRPC servers use.
        if response
            .headers()
            .get(Status::GRPC_STATUS)
            .is_some_and(|code| Code::from_bytes(code.as_bytes()) == Code::OutOfRange)
        {
            let refusal = Status::resource_exhausted(format!("a request may have at most {MAX_REQUEST_BYTES} bytes"));
            return server.refuse(&visit.event(self.method.name(), ""), refusal).into_http();
        }
        response
    }

    async fn answer(&self, server: &Arc<Server>, visit: &Visit, bytes: Bytes) -> Result<Bytes, Status> {
        let refuse = |object, error: Error| server.refuse(&visit.event(self.method.name(), object), error.into());
        let prepared = wire::inspect(&self.method.input(), &bytes)
            .map_err(Error::from)
            .and_then(|unknown| Ok((unknown, (self.prepare)(server.clone(), visit, bytes)?)));
        let (unknown, Prepared { demand, work }) = prepared.map_err(|error| refuse("", error))?;
        let authorized = async {
            if let Some(caller) = &visit.caller {
                server.authorize(caller, self.permission, &demand).await?;
            }
            unknown.map_or(Ok(()), |unknown| Err(unknown.into()))
        };
        if self.effect == Effect::Get {
            let (authorized, found) = tokio::join!(authorized, work);
            authorized.map_err(|error| refuse(&demand.object, error))?;
            return Ok(found?);
        }
        authorized.await.map_err(|error| refuse(&demand.object, error))?;
        if self.effect == Effect::List {
            return Ok(work.await?);
        }

        // A caller that hangs up must not leave a change half made, or without its record.
        let (server, visit, method) = (server.clone(), visit.clone(), self.method.clone());
        let change = tokio::spawn(async move {
            let (outcome, event) = (work.await.map_err(Status::from), visit.event(method.name(), &demand.object));
            match outcome {
                Err(status) if is_refusal(status.code()) => return Err(server.refuse(&event, status)),
                _ => server.audit.record(&event, outcome.as_ref().err()),
            }
            outcome
        });
        let late = |_| Status::deadline_exceeded("the call has taken 10 minutes; its work goes on");
        let ended = tokio::time::timeout(LONGEST_CALL, change).await.map_err(late)?;
        ended.map_err(|panic| Status::internal(panic.to_string()))?
    }
}

/// Leaves messages as bytes, since prost would drop their unknown fields.
#[derive(Clone, Copy)]
struct Raw;

/// Most messages are small, and each call has buffers of its own.
fn small_buffers() -> BufferSettings {
    BufferSettings::new(1 << 10, 32 << 10)
}

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, into: &mut EncodeBuf<'_>) -> Result<(), Status> {
        into.put(message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffers()
    }
}
