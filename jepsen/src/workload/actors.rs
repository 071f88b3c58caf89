//! Atespaces and actors, through the public API. The actors never run, so no worker is needed.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use loam_proto::v1::{self, control_client::ControlClient};
use rand::RngExt;
use tokio::time::timeout;
use tonic::{Code, Status, transport::Channel};

use super::client::Client;
use crate::{
    check::atespace::{Answer, Op, Target, Verb},
    history::{self, Outcome},
    tool::eventually,
};

const TARGETS: [Target; 3] = [Target::Atespace, Target::Actor(0), Target::Actor(1)];
/// The name of the template, and of its atespace.
const TEMPLATE: &str = "template";
/// No actor runs, so it is never read.
const IMAGE: &str = "idle@sha256:0000000000000000000000000000000000000000000000000000000000000000";
const DEADLINE: Duration = Duration::from_secs(10);

pub async fn create_template(api: &Channel) -> Result<()> {
    let unless_there = |status: Status| if status.code() == Code::AlreadyExists { Ok(()) } else { Err(status) };
    send(api, TEMPLATE, Verb::Create, Target::Atespace).await.map(drop).or_else(unless_there)?;

    let golden = v1::GoldenSnapshotConfig { mode: v1::GoldenSnapshotMode::Disabled.into() };
    let template = v1::ActorTemplate {
        metadata: metadata(TEMPLATE, TEMPLATE),
        containers: vec![v1::Container { name: "idle".into(), image: IMAGE.into(), ..Default::default() }],
        resources: Some(v1::ResourceRequirements {
            limits: Some(v1::Resources { cpu_millicores: 1, memory_bytes: 1 << 20 }),
        }),
        snapshot_config: Some(v1::SnapshotConfig { golden_snapshot_config: Some(golden), ..Default::default() }),
        ..Default::default()
    };
    let request = v1::CreateActorTemplateRequest { actor_template: Some(template) };
    Ok(ControlClient::new(api.clone()).create_actor_template(request).await.map(drop).or_else(unless_there)?)
}

pub async fn churn(client: &mut Client<'_>) -> Result<()> {
    let mut answered = false;
    while client.turn().await {
        // The API cannot say that a failed write had no effect. Reading until the server is back keeps those few.
        let verbs: &[Verb] = if answered { &[Verb::Create, Verb::Get, Verb::Delete] } else { &[Verb::Get] };
        let verb = verbs[client.dice.random_range(..verbs.len())];
        let target = TARGETS[client.dice.random_range(..TARGETS.len())];
        answered = call(client, client.generation(), verb, target).await?;
    }
    Ok(())
}

pub async fn read_back(client: &mut Client<'_>) -> Result<()> {
    for (generation, target) in itertools::iproduct!(client.generations(), TARGETS) {
        eventually("a last get", async || {
            ensure!(call(client, generation, Verb::Get, target).await?, "the get failed");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Returns whether it was answered.
async fn call(client: &Client<'_>, generation: u64, verb: Verb, target: Target) -> Result<bool> {
    let (atespace, called) = (format!("{}-{generation}", client.partition), client.now());
    let sent = timeout(DEADLINE, send(&client.site.api, &atespace, verb, target)).await;
    // A full disk refuses very many, which as unknowns would swamp the checker. Only an actor's delete is tried twice.
    let no_room = matches!(&sent, Ok(Err(status)) if status.code() == Code::ResourceExhausted)
        && !matches!((verb, target), (Verb::Delete, Target::Actor(_)));
    let answer = match sent {
        Ok(Ok(uid)) => Answer::Object(uid),
        Ok(Err(status)) => match status.code() {
            Code::NotFound => Answer::NotFound,
            Code::AlreadyExists => Answer::AlreadyExists,
            Code::FailedPrecondition => Answer::FailedPrecondition,
            Code::InvalidArgument | Code::PermissionDenied | Code::Unimplemented => bail!("{verb:?}: {status}"),
            _ => Answer::Unanswered,
        },
        Err(_) => Answer::Unanswered,
    };
    let outcome = match (&answer, verb) {
        (Answer::Unanswered, Verb::Get) => Outcome::Refused,
        _ if no_room => Outcome::Refused,
        (Answer::Unanswered, _) => Outcome::Unknown,
        _ => Outcome::Done,
    };
    client.record(&atespace, called, outcome, history::Op::Atespace(Op { verb, target, answer }));
    Ok(outcome == Outcome::Done)
}

/// Returns the uid of the object.
async fn send(api: &Channel, atespace: &str, verb: Verb, target: Target) -> Result<String, Status> {
    let mut api = ControlClient::new(api.clone());
    let found = match target {
        Target::Atespace => {
            let (metadata, atespace) = (metadata("", atespace), reference("", atespace));
            let answer = match verb {
                Verb::Create => {
                    api.create_atespace(v1::CreateAtespaceRequest { atespace: Some(v1::Atespace { metadata }) }).await
                }
                Verb::Get => api.get_atespace(v1::GetAtespaceRequest { atespace }).await,
                Verb::Delete => api.delete_atespace(v1::DeleteAtespaceRequest { atespace, options: None }).await,
            };
            answer?.into_inner().metadata
        }
        Target::Actor(number) => {
            let name = format!("actor-{number}");
            let (metadata, actor) = (metadata(atespace, &name), reference(atespace, &name));
            let answer = match verb {
                Verb::Create => {
                    let new =
                        v1::Actor { metadata, actor_template: reference(TEMPLATE, TEMPLATE), ..Default::default() };
                    api.create_actor(v1::CreateActorRequest { actor: Some(new) }).await
                }
                Verb::Get => api.get_actor(v1::GetActorRequest { actor }).await,
                Verb::Delete => api.delete_actor(v1::DeleteActorRequest { actor, options: None }).await,
            };
            answer?.into_inner().metadata
        }
    };
    Ok(found.unwrap_or_default().uid)
}

fn metadata(atespace: &str, name: &str) -> Option<v1::ResourceMetadata> {
    Some(v1::ResourceMetadata { atespace: atespace.into(), name: name.into(), ..Default::default() })
}

fn reference(atespace: &str, name: &str) -> Option<v1::ObjectRef> {
    Some(v1::ObjectRef { atespace: atespace.into(), name: name.into() })
}
