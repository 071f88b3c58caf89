//! What the API is told of a worker.

use loam_proto::{Name, is_dns_subdomain, v1::Worker};
use uuid::Uuid;

use super::{Violations, immutable, name, unscoped};
use crate::model::Labels;

/// Its name, the fields that never change, and its labels.
pub(crate) fn worker(mut given: Worker) -> Result<(Name, Worker, Labels), Violations> {
    let (own, mut found) = (unscoped("worker.metadata", given.metadata.as_ref())?, Violations::default());
    found.note(name("worker.worker_namespace", &given.worker_namespace));
    for (field, value) in
        [("worker_pool", &given.worker_pool), ("worker_pod", &given.worker_pod), ("node_name", &given.node_name)]
    {
        found.require_valid(is_dns_subdomain(value), format_args!("worker.{field}"), value, "must be a DNS subdomain");
    }
    let (uid, id) = (&given.worker_pod_uid, &given.worker_spiffe_id);
    found.require_valid(uid.parse::<Uuid>().is_ok(), "worker.worker_pod_uid", uid, "must be a UUID");
    let spiffe = id.is_empty() || (id.starts_with("spiffe://") && id.len() <= 512);
    found.require_valid(spiffe, "worker.worker_spiffe_id", id, "must be a SPIFFE id of at most 512 characters");
    found.labels("worker.labels", &given.labels, 64);
    let labels = std::mem::take(&mut given.labels);
    found.into_result().map(|()| (own, Worker { metadata: None, status: None, ..given }, labels))
}

pub(crate) fn same_worker(old: &Worker, new: &Worker) -> Result<(), Violations> {
    immutable("worker.worker_namespace", &old.worker_namespace, &new.worker_namespace)?;
    immutable("worker.worker_pool", &old.worker_pool, &new.worker_pool)?;
    immutable("worker.worker_pod", &old.worker_pod, &new.worker_pod)?;
    immutable("worker.worker_pod_uid", &old.worker_pod_uid, &new.worker_pod_uid)?;
    immutable("worker.node_name", &old.node_name, &new.node_name)?;
    immutable("worker.worker_spiffe_id", &old.worker_spiffe_id, &new.worker_spiffe_id)
}
