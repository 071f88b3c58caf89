//! Talking to members. One stream to each carries all calls in batches, and brings back its description as it changes.

mod link;
mod peers;
mod service;
mod witness;

use loam_identity::Role;
use tonic::{Request, Status, metadata::MetadataValue};

pub(crate) use self::{link::CallError, peers::Peers, service::Service, witness::LogEnds};
use crate::MemberId;

const MAX_BATCH: usize = 1024;
const ADDRESSEE: &str = "loam-addressee";
const SENDER: &str = "loam-sender";

/// Whom a call is meant for, and which member makes it. An address can come to lead to another cluster, or to a server
/// that lost its disk and with it the votes that it gave.
#[derive(Clone, Copy)]
struct Envelope {
    cluster: u64,
    to: MemberId,
    from: Option<MemberId>,
}

fn addressee(cluster: u64, member: MemberId) -> String {
    format!("{cluster:016x}/{member:016x}")
}

impl Envelope {
    fn around<T>(self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let to = MetadataValue::try_from(addressee(self.cluster, self.to)).expect("digits are ASCII");
        request.metadata_mut().insert(ADDRESSEE, to);
        if let Some(from) = self.from {
            request.metadata_mut().insert(SENDER, from.into());
        }
        request
    }

    /// Checks a call that came to `member`. Returns its sender if that may speak Raft.
    fn open<T>(request: &Request<T>, cluster: u64, member: MemberId) -> Result<Option<MemberId>, Status> {
        let role = loam_identity::caller(request, &[Role::Server, Role::User])?.role;
        match request.metadata().get(ADDRESSEE) {
            Some(meant) if meant != &addressee(cluster, member) => {
                Err(Status::failed_precondition(format!("this is cluster and member {}", addressee(cluster, member))))
            }
            Some(_) if role == Role::Server => {
                Ok(request.metadata().get(SENDER).and_then(|id| id.to_str().ok()?.parse().ok()))
            }
            _ => Ok(None),
        }
    }
}
