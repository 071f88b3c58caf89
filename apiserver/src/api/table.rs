//! The public calls, and what each demands of its caller. A call that is not here is refused.

use std::collections::HashMap;

use loam_identity::Role::{Controller, Egress};
use loam_proto::{PUBLIC_DESCRIPTORS, loam::*, v1::*};
use prost::Message;
use prost_reflect::DescriptorPool;

use super::call::{Call, Effect, Prepared, decode};
use crate::{
    Server,
    access::Demand,
    model::Grade::{self, Editor, Owner, Viewer},
    validate::{self, Names, Violations},
};

type Demanded = Result<Demand, Violations>;

/// `grade` in the atespace of what `field` names.
fn on(grade: Grade, path: &str, field: Option<&impl Names>) -> Demanded {
    let name = validate::scoped(path, field)?;
    Ok(Demand::within(name.atespace.clone(), grade).about(name))
}

fn on_atespace(grade: Grade, field: Option<&ObjectRef>) -> Demanded {
    Ok(Demand::within(validate::unscoped("atespace", field)?, grade))
}

fn on_worker(grade: Grade, path: &str, field: Option<&impl Names>) -> Demanded {
    Ok(Demand::global(grade).or(&[Controller]).about(validate::unscoped(path, field)?))
}

fn listing(atespace: &str) -> Demanded {
    match atespace {
        "" => Ok(Demand::global(Viewer)),
        _ => Ok(Demand::within(validate::name("atespace", atespace)?, Viewer)),
    }
}

fn writing_actor(actor: Option<&Actor>) -> Demanded {
    let actor = validate::required("actor", actor)?;
    let own = on(Editor, "actor.metadata", actor.metadata.as_ref())?;
    Ok(own.and(validate::scoped("actor.actor_template", actor.actor_template.as_ref())?.atespace, Viewer))
}

fn creating_actor(actor: Option<&Actor>) -> Demanded {
    match actor.and_then(|actor| actor.source_tag.as_ref()) {
        Some(tag) => Ok(writing_actor(actor)?.and(validate::scoped("actor.source_tag", Some(tag))?.atespace, Editor)),
        None => writing_actor(actor),
    }
}

/// The metadata of the object in a request's `field`.
macro_rules! metadata {
    ($request:ident.$field:ident) => {
        validate::required(stringify!($field), $request.$field.as_ref())?.metadata.as_ref()
    };
}

/// A row is the call's effect, the function that serves it with its request's type, and its demand.
macro_rules! table {
    ($service:expr; $($effect:ident $serve:ident($request:tt: $type:ty $(, $visit:ident)?) => $demand:expr;)*) => {
        [$({
            let name = stringify!($type).strip_suffix("Request");
            let method = $service.methods().find(|method| Some(method.name()) == name).expect("the schema has it");
            let call = Call {
                method,
                permission: stringify!($serve),
                effect: Effect::$effect,
                prepare: |server, _visit, bytes| {
                    let request: $type = decode(bytes)?;
                    let demand = { let $request = &request; $demand };
                    $(let $visit = _visit.clone();)?
                    let work = async move { Ok(Server::$serve(&server, request $(, $visit)?).await?.encode_to_vec().into()) };
                    Ok(Prepared { demand, work: Box::pin(work) })
                },
            };
            (format!("/{}/{}", $service.full_name(), call.method.name()), call)
        }),*]
    };
}

pub(super) fn calls() -> HashMap<String, Call> {
    let pool = DescriptorPool::decode(PUBLIC_DESCRIPTORS).expect("the descriptors are compiled in");
    let [control, loam] = [control_server::SERVICE_NAME, loam_server::SERVICE_NAME]
        .map(|name| pool.get_service_by_name(name).expect("the descriptors are compiled in"));

    let v1 = table! { control;
        Change create_atespace(r: CreateAtespaceRequest) =>
            Demand::global(Owner).about(validate::unscoped("atespace.metadata", metadata!(r.atespace))?);
        Get get_atespace(r: GetAtespaceRequest) => on_atespace(Viewer, r.atespace.as_ref())?;
        List list_atespaces(_: ListAtespacesRequest) => Demand::global(Viewer);
        Change delete_atespace(r: DeleteAtespaceRequest) => on_atespace(Owner, r.atespace.as_ref())?;

        Change create_actor_template(r: CreateActorTemplateRequest) =>
            on(Editor, "actor_template.metadata", metadata!(r.actor_template))?;
        Get get_actor_template(r: GetActorTemplateRequest) => on(Viewer, "actor_template", r.actor_template.as_ref())?;
        List list_actor_templates(r: ListActorTemplatesRequest) => listing(&r.atespace)?;
        Change delete_actor_template(r: DeleteActorTemplateRequest) =>
            on(Editor, "actor_template", r.actor_template.as_ref())?;

        Change create_actor(r: CreateActorRequest) => creating_actor(r.actor.as_ref())?;
        Get get_actor(r: GetActorRequest) => on(Viewer, "actor", r.actor.as_ref())?.or(&[Egress]);
        List list_actors(r: ListActorsRequest) => listing(&r.atespace)?;
        Change update_actor(r: UpdateActorRequest) => writing_actor(r.actor.as_ref())?;
        Change resume_actor(r: ResumeActorRequest) => on(Editor, "actor", r.actor.as_ref())?;
        Change suspend_actor(r: SuspendActorRequest) => on(Editor, "actor", r.actor.as_ref())?;
        Change revert_actor(r: RevertActorRequest) => on(Editor, "actor", r.actor.as_ref())?;
        Change delete_actor(r: DeleteActorRequest) => on(Editor, "actor", r.actor.as_ref())?;
        Change mint_actor_jwt(r: MintActorJwtRequest) =>
            Demand::only(&[Egress]).about(validate::scoped("actor", r.actor.as_ref())?);

        Change create_actor_egress_policy(r: CreateActorEgressPolicyRequest) => on(Editor, "actor", r.actor.as_ref())?;
        Get get_actor_egress_policy(r: GetActorEgressPolicyRequest) =>
            on(Viewer, "actor", r.actor.as_ref())?.or(&[Egress]);
        Change update_actor_egress_policy(r: UpdateActorEgressPolicyRequest) => on(Editor, "actor", r.actor.as_ref())?;
        Change delete_actor_egress_policy(r: DeleteActorEgressPolicyRequest) => on(Editor, "actor", r.actor.as_ref())?;

        Change create_tag(r: CreateTagRequest) => on(Editor, "tag.metadata", metadata!(r.tag))?;
        Get get_tag(r: GetTagRequest) => on(Viewer, "tag", r.tag.as_ref())?;
        List list_tags(r: ListTagsRequest) => listing(&r.atespace)?;
        Change update_tag(r: UpdateTagRequest) => on(Editor, "tag.metadata", metadata!(r.tag))?;
        Change delete_tag(r: DeleteTagRequest) => on(Editor, "tag", r.tag.as_ref())?;

        Change create_worker(r: CreateWorkerRequest) => on_worker(Owner, "worker.metadata", metadata!(r.worker))?;
        List get_worker(r: GetWorkerRequest) => on_worker(Viewer, "worker", r.worker.as_ref())?;
        List list_workers(_: ListWorkersRequest) => Demand::global(Viewer).or(&[Controller]);
        List list_worker_actor_assignments(r: ListWorkerActorAssignmentsRequest) =>
            on_worker(Viewer, "worker", r.worker.as_ref())?;
        Change update_worker(r: UpdateWorkerRequest) => on_worker(Owner, "worker.metadata", metadata!(r.worker))?;
        Change drain_worker(r: DrainWorkerRequest) => on_worker(Owner, "worker", r.worker.as_ref())?;
        Change mark_worker_available(r: MarkWorkerAvailableRequest) => on_worker(Owner, "worker", r.worker.as_ref())?;
        Change mark_worker_unavailable(r: MarkWorkerUnavailableRequest) => on_worker(Owner, "worker", r.worker.as_ref())?;
        Change delete_worker(r: DeleteWorkerRequest) => on_worker(Owner, "worker", r.worker.as_ref())?;

        Change create_global_access_policy(_: CreateGlobalAccessPolicyRequest) => Demand::global(Owner);
        Get get_global_access_policy(_: GetGlobalAccessPolicyRequest) => Demand::global(Viewer);
        Change update_global_access_policy(_: UpdateGlobalAccessPolicyRequest) => Demand::global(Owner);
        Change create_atespace_access_policy(r: CreateAtespaceAccessPolicyRequest) => on_atespace(Owner, r.atespace.as_ref())?;
        Get get_atespace_access_policy(r: GetAtespaceAccessPolicyRequest) => on_atespace(Viewer, r.atespace.as_ref())?;
        Change update_atespace_access_policy(r: UpdateAtespaceAccessPolicyRequest) => on_atespace(Owner, r.atespace.as_ref())?;
        Change delete_atespace_access_policy(r: DeleteAtespaceAccessPolicyRequest) => on_atespace(Owner, r.atespace.as_ref())?;
    };

    let own = table! { loam;
        List get_cluster_status(_: GetClusterStatusRequest) => Demand::global(Viewer);
        Change check_snapshot_location(_: CheckSnapshotLocationRequest) => Demand::global(Owner);

        List get_roots(_: GetRootsRequest) => Demand::anyone();
        Change renew_certificate(_: RenewCertificateRequest, visit) => Demand::anyone();
        Change issue_user_certificate(r: IssueUserCertificateRequest) => Demand::global(Owner).about(&r.name);
        Change revoke_certificates(r: RevokeCertificatesRequest) => Demand::global(Owner).about(&r.spiffe_id);
        Change create_join_token(r: CreateJoinTokenRequest) =>
            Demand::global(Owner).about(format!("{}/{}", r.roles.join(","), r.name));
        Join join(r: JoinRequest) => Demand::anyone().about(&r.role);
        Change rotate_ca(_: RotateCaRequest) => Demand::global(Owner);
        Change retire_ca(_: RetireCaRequest) => Demand::global(Owner);

        List list_jwt_keys(_: ListJwtKeysRequest) => Demand::global(Viewer);
        Change add_jwt_key(r: AddJwtKeyRequest) => Demand::global(Owner).about(&r.key_id);
        Change activate_jwt_key(r: ActivateJwtKeyRequest) => Demand::global(Owner).about(&r.key_id);
        Change remove_jwt_key(r: RemoveJwtKeyRequest) => Demand::global(Owner).about(&r.key_id);
    };
    v1.into_iter().chain(own).collect()
}
