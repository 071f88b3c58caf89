//! Members talking to each other: one stream in each direction carries every group's calls, in batches.

mod link;
mod service;

use tonic::{Request, Status, metadata::MetadataValue};

pub(crate) use self::{
    link::{CallError, Links},
    service::Service,
};
use crate::MemberId;

const MAX_BATCH: usize = 1024;
const ADDRESSEE: &str = "loam-addressee";

/// Whom a call is meant for. An address can come to lead to another cluster, or to a server that lost its disk and
/// with it the votes that it gave.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Addressee {
    pub cluster: u64,
    pub member: MemberId,
}

impl Addressee {
    fn text(self) -> String {
        format!("{:016x}/{:016x}", self.cluster, self.member)
    }

    fn request<T>(self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert(ADDRESSEE, MetadataValue::try_from(self.text()).expect("digits are ASCII"));
        request
    }

    fn check<T>(self, request: &Request<T>) -> Result<(), Status> {
        loam_identity::caller(request, &[loam_identity::Role::Server])?;
        if request.metadata().get(ADDRESSEE).is_some_and(|meant| meant == &self.text()) {
            return Ok(());
        }
        Err(Status::failed_precondition(format!("this is cluster and member {}", self.text())))
    }
}
