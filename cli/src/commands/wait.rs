use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use loam_proto::{Ref, v1};

use super::arguments::Named;
use crate::{
    Client,
    goal::{self, Awaited, Goal},
    output::{Format, Resource, print},
};

/// Wait for an actor's state, a template's golden snapshot, or a tag
///
/// It fails at once, with the cause, when that can no longer come by itself: the actor has crashed, the snapshot has
/// failed, or the thing is gone. It only looks, and wakes nothing.
#[derive(Subcommand)]
pub(super) enum Wait {
    /// Wait until an actor is in a state, or is gone
    #[command(alias = "actors")]
    Actor {
        #[command(flatten)]
        subject: Subject,
        /// What to wait for
        #[arg(long = "for", value_enum, ignore_case = true)]
        goal: ActorGoal,
    },
    /// Wait until a template has its golden snapshot
    #[command(aliases = ["actor-templates", "template", "templates"])]
    ActorTemplate(Readiness),
    /// Wait until actors can start from a tag
    #[command(alias = "tags")]
    Tag(Readiness),
}

#[derive(Args)]
pub(super) struct Subject {
    #[command(flatten)]
    named: Named,
    /// When to give up, such as 90s or 1h; 0 looks once
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,
}

#[derive(Args)]
pub(super) struct Readiness {
    #[command(flatten)]
    subject: Subject,
    /// What to wait for
    #[arg(long = "for", value_enum, ignore_case = true, default_value = "ready")]
    goal: ReadyGoal,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum ActorGoal {
    #[value(alias = "ACTOR_STATE_RUNNING")]
    Running,
    #[value(alias = "ACTOR_STATE_SUSPENDED")]
    Suspended,
    #[value(alias = "ACTOR_STATE_CRASHED")]
    Crashed,
    #[value(alias = "create")]
    Created,
    #[value(alias = "delete")]
    Deleted,
}

#[derive(Clone, Copy, ValueEnum)]
enum ReadyGoal {
    Ready,
    #[value(alias = "create")]
    Created,
    #[value(alias = "delete")]
    Deleted,
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

impl Wait {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let ready = |goal| match goal {
            ReadyGoal::Ready => Goal::In(()),
            ReadyGoal::Created => Goal::Created,
            ReadyGoal::Deleted => Goal::Deleted,
        };
        match self {
            Self::Actor { subject, goal } => {
                let goal = match goal {
                    ActorGoal::Running => Goal::In(v1::ActorState::Running),
                    ActorGoal::Suspended => Goal::In(v1::ActorState::Suspended),
                    ActorGoal::Crashed => Goal::In(v1::ActorState::Crashed),
                    ActorGoal::Created => Goal::Created,
                    ActorGoal::Deleted => Goal::Deleted,
                };
                subject.wait::<v1::Actor>(client, goal, format).await
            }
            Self::ActorTemplate(Readiness { subject, goal }) => {
                subject.wait::<v1::ActorTemplate>(client, ready(goal), format).await
            }
            Self::Tag(Readiness { subject, goal }) => subject.wait::<v1::Tag>(client, ready(goal), format).await,
        }
    }
}

impl Subject {
    async fn wait<A: Awaited + Resource>(self, client: &Client, goal: Goal<A::State>, format: Format) -> Result<()> {
        let name = Ref::from(self.named);
        match goal::wait::<A>(client, &name, goal, self.timeout).await? {
            Some(reached) => format.one(&reached),
            None if format == Format::Table => print(&format!("{} {name} is gone", A::KIND)),
            None => Ok(()),
        }
    }
}
