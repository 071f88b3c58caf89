//! Stored records as the v1 API shows them.

use loam_proto::{
    Name, Ref,
    node::{Peer, WorkerInfo},
    v1::{self, ActorState},
};

use crate::{
    fleet::Worker,
    model::{
        Actor, Claim, Duty, Egress, Golden, Grade, Meta, Phase, Policy, SINGLETON, Snapshot, Tag, Template, Then,
        WorkerRecord,
    },
};

fn metadata(atespace: &str, name: &str, meta: &Meta) -> Option<v1::ResourceMetadata> {
    Some(v1::ResourceMetadata {
        atespace: atespace.into(),
        name: name.into(),
        uid: meta.uid.into(),
        version: meta.version,
        create_time: Some(meta.created.into()),
        update_time: Some(meta.updated.into()),
        delete_time: None,
    })
}

pub(super) fn atespace(name: &Name, meta: &Meta) -> v1::Atespace {
    v1::Atespace { metadata: metadata("", name, meta) }
}

pub(super) fn template(template: Template) -> v1::ActorTemplate {
    let Template { name: Ref { atespace, name }, meta, blueprint, golden } = template;
    let golden_snapshot_status = match golden {
        Golden::Disabled | Golden::Building => None,
        Golden::Ready { taken } => Some(v1::GoldenSnapshotStatus {
            golden_tag: Some(v1::ObjectRef { atespace: atespace.to_string(), name: meta.uid.into() }),
            snapshot_time: Some(taken.into()),
            error_message: String::new(),
        }),
        Golden::Failed(error_message) => Some(v1::GoldenSnapshotStatus { error_message, ..Default::default() }),
    };
    let status = Some(v1::ActorTemplateStatus { golden_snapshot_status });
    v1::ActorTemplate { metadata: metadata(&atespace, &name, &meta), status, ..blueprint.spec.0 }
}

pub(crate) fn state_of(phase: &Phase) -> ActorState {
    match phase {
        Phase::Suspended => ActorState::Suspended,
        Phase::Resuming(_) | Phase::Stopping(_, Then::Retry) => ActorState::Resuming,
        Phase::Running(_) => ActorState::Running,
        Phase::Suspending(..) | Phase::Reopening(_) => ActorState::Suspending,
        Phase::Stopping(_, Then::Revert) => ActorState::Reverting,
        Phase::Stopping(_, Then::Delete) => ActorState::Deleting,
        Phase::Crashed(_) => ActorState::Crashed,
    }
}

/// `location` is the URL of the cluster's snapshots.
pub(super) fn actor(actor: Actor, location: &str) -> v1::Actor {
    let state = &actor.state;
    let crash = if let Phase::Crashed(crash) = &state.phase { Some(crash) } else { None };
    let own = state.snapshot.as_ref().filter(|snapshot| snapshot.tag.is_none());
    let node = state.phase.claim().map(Claim::origin).or_else(|| own.map(|snapshot| snapshot.origin.clone()));
    let status = v1::ActorStatus {
        state: state_of(&state.phase).into(),
        worker_assignment: state.phase.claim().map(assignment),
        external_volumes: None,
        crash: crash.map(|crash| v1::ActorCrash { message: crash.cause.clone(), crash_time: Some(crash.at.into()) }),
        assigned_node: node.map(|origin| origin.node).unwrap_or_default(),
        snapshots: state.snapshots().map(|one| snapshot(one, state.snapshot.as_ref() == Some(one), location)).collect(),
        last_assigned_generation: state.generation,
    };
    let mut metadata = metadata(&actor.name.atespace, &actor.name.name, &actor.meta);
    if let (Some(metadata), ActorState::Deleting) = (&mut metadata, status.state()) {
        metadata.delete_time = metadata.update_time;
    }
    v1::Actor {
        metadata,
        actor_template: Some((&actor.template).into()),
        worker_selector: (!actor.selector.is_empty()).then_some(v1::Selector { match_labels: actor.selector }),
        source_tag: actor.source_tag.as_ref().map(Into::into),
        status: Some(status),
    }
}

pub(super) fn tag(tag: Tag, location: &str) -> v1::Tag {
    let Tag { name: Ref { atespace, name }, meta, published, source, snapshot: taken } = tag;
    let status =
        v1::TagStatus { snapshot: Some(snapshot(&taken, true, location)), actor_template_uid: taken.template.into() };
    v1::Tag {
        metadata: metadata(&atespace, &name, &meta),
        status: Some(status),
        scope: if published { v1::TagScope::Published } else { v1::TagScope::Atespace }.into(),
        source_actor: Some((&Ref { atespace, name: source }).into()),
    }
}

pub(super) fn egress(actor: &Ref, policy: Egress) -> v1::EgressPolicy {
    v1::EgressPolicy { metadata: metadata(&actor.atespace, SINGLETON, &policy.meta), rules: policy.rules.0.rules }
}

pub(super) fn policy(policy: Policy) -> v1::AccessPolicy {
    let binding = |(grade, users): (Grade, Vec<String>)| v1::Binding {
        role: grade.as_str().into(),
        members: users.iter().map(|id| format!("user:{id}")).collect(),
    };
    let bindings = policy.bindings.into_iter().map(binding).collect();
    v1::AccessPolicy { metadata: metadata("", SINGLETON, &policy.meta), bindings }
}

fn snapshot(snapshot: &Snapshot, durable: bool, location: &str) -> v1::Snapshot {
    use v1::{SnapshotFidelity as Fidelity, SnapshotOwner as Owner, SnapshotStorageState as Storage};

    let object = v1::ObjectSnapshot { snapshot_uri: format!("{location}/{}", snapshot.bundle.prefix) };
    let borrowed = snapshot.tag.is_some();
    v1::Snapshot {
        uuid: snapshot.tag.unwrap_or(snapshot.id).into(),
        generation: snapshot.generation,
        owner: if borrowed { Owner::Tag } else { Owner::Actor }.into(),
        fidelity: if snapshot.memory.is_some() { Fidelity::Memory } else { Fidelity::Volumes }.into(),
        actor_template_uid: snapshot.template.into(),
        locality: if borrowed { String::new() } else { snapshot.origin.node.clone() },
        durable_snapshot: Some(v1::SnapshotStorage {
            state: if durable { Storage::Completed } else { Storage::Pending }.into(),
            object: Some(object),
        }),
        sandbox_runtime: snapshot.memory.as_deref().cloned(),
    }
}

fn ips(peer: &Peer) -> Vec<String> {
    peer.address.parse::<std::net::SocketAddr>().iter().map(|address| address.ip().to_string()).collect()
}

fn spiffe_id(worker: &Peer) -> String {
    let principal = |name| loam_identity::Principal { role: loam_identity::Role::Worker, name };
    worker.name.parse().map(|name| principal(name).to_string()).unwrap_or_default()
}

fn assignment(claim: &Claim) -> v1::WorkerAssignment {
    let info = claim.worker.0.clone();
    let peer = info.worker.unwrap_or_default();
    v1::WorkerAssignment {
        worker_namespace: info.namespace,
        worker_pool: info.pool,
        worker_pod_uid: info.id.clone(),
        worker_pod_ips: ips(&peer),
        worker: Some(v1::ObjectRef { atespace: String::new(), name: info.id }),
        node_name: info.agent.unwrap_or_default().name,
        worker_epoch: claim.id.epoch.cast_signed(),
        sandbox_runtime: info.runtime,
        worker_spiffe_id: spiffe_id(&peer),
        worker_pod: peer.name,
    }
}

pub(super) fn hosting(actor: &Actor, limits: v1::Resources) -> v1::ActorAssignment {
    let uid = actor.meta.uid.to_string();
    v1::ActorAssignment {
        metadata: metadata("", &uid, &actor.meta),
        actor: Some((&actor.name).into()),
        actor_uid: uid,
        resources: Some(limits),
    }
}

/// What a worker says of itself that never changes.
pub(super) fn fixed(info: &WorkerInfo) -> v1::Worker {
    let peer = info.worker.clone().unwrap_or_default();
    v1::Worker {
        worker_namespace: info.namespace.clone(),
        worker_pool: info.pool.clone(),
        worker_pod_uid: info.id.clone(),
        node_name: info.agent.clone().unwrap_or_default().name,
        worker_spiffe_id: spiffe_id(&peer),
        worker_pod: peer.name,
        ..Default::default()
    }
}

pub(super) fn worker(name: &str, mut record: WorkerRecord, live: Option<Worker>) -> v1::Worker {
    let state = match (record.duty, &live) {
        (Duty::Draining, _) | (_, Some(Worker { leaving: true, .. })) => v1::WorkerState::Draining,
        (Duty::Available, Some(Worker { silent: false, .. })) => v1::WorkerState::Active,
        _ => v1::WorkerState::Unavailable,
    };
    let mut status = v1::WorkerStatus { state: state.into(), ..Default::default() };
    if let Some(Worker { info, epoch, allocated, registered, .. }) = live {
        let class = |runtime: v1::ActorSandboxRuntime| v1::WorkerSandboxClass {
            sandbox_class: runtime.sandbox_class,
            default_runtime: Some(v1::WorkerSandboxRuntime { version: runtime.version, actor_overhead: None }),
            restorable_runtimes: Vec::new(),
        };
        let epoch = epoch.cast_signed();
        status = v1::WorkerStatus {
            capacity: info.capacity,
            allocated: Some(allocated),
            sandbox_classes: info.runtime.into_iter().map(class).collect(),
            ips: ips(&info.worker.unwrap_or_default()),
            observed_epoch: epoch,
            issued_epoch: epoch,
            registered_epoch: epoch,
            ..status
        };
        record.labels.get_or_insert(info.labels);
        record.meta.updated = record.meta.updated.max(registered);
    }
    let labels = record.labels.unwrap_or_default();
    v1::Worker { metadata: metadata("", name, &record.meta), labels, status: Some(status), ..record.fixed.0 }
}
