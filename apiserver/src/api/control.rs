//! The v1 API's table of calls. Those that are not listed answer UNIMPLEMENTED.

use std::sync::Arc;

use loam_proto::v1::{control_server::Control, *};
use tonic::Request;

use super::{Answer, answer};
use crate::Server;

macro_rules! calls {
    ($($call:ident($request:ty) -> $response:ty;)*) => {
        #[tonic::async_trait]
        impl Control for Server {
            $(async fn $call(self: Arc<Self>, request: Request<$request>) -> Answer<$response> {
                answer(Server::$call(&self, request.into_inner()).await)
            })*
        }
    };
}

calls! {
    create_atespace(CreateAtespaceRequest) -> Atespace;
    get_atespace(GetAtespaceRequest) -> Atespace;
    list_atespaces(ListAtespacesRequest) -> ListAtespacesResponse;
    delete_atespace(DeleteAtespaceRequest) -> Atespace;

    create_actor_template(CreateActorTemplateRequest) -> ActorTemplate;
    get_actor_template(GetActorTemplateRequest) -> ActorTemplate;
    list_actor_templates(ListActorTemplatesRequest) -> ListActorTemplatesResponse;
    delete_actor_template(DeleteActorTemplateRequest) -> ActorTemplate;

    create_actor(CreateActorRequest) -> Actor;
    get_actor(GetActorRequest) -> Actor;
    list_actors(ListActorsRequest) -> ListActorsResponse;
    resume_actor(ResumeActorRequest) -> ResumeActorResponse;
    suspend_actor(SuspendActorRequest) -> SuspendActorResponse;
    revert_actor(RevertActorRequest) -> RevertActorResponse;
    delete_actor(DeleteActorRequest) -> Actor;

    list_workers(ListWorkersRequest) -> ListWorkersResponse;
}
