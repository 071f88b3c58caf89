//! Waits for an actor, template or tag to come to a state, and gives up as soon as it cannot get there by itself.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use loam_proto::{Ref, v1};
use tonic::Code;

use crate::{
    Client,
    client::{Call, has_golden},
    edit::Answer,
    progress::Progress,
};

/// A look that has begun may take this much longer, so that a timeout of zero looks once.
const LAST_LOOK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Goal<S> {
    Created,
    In(S),
    Deleted,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Reached,
    /// With how things stand.
    NotYet(String),
    /// With the cause.
    Never(String),
}

pub(crate) trait Awaited: Sized {
    const KIND: &str;
    type State: Copy;

    async fn get(client: &Client, name: &Ref) -> Answer<Self>;

    fn metadata(&self) -> Option<&v1::ResourceMetadata>;

    fn verdict(&self, wanted: Self::State) -> Verdict;
}

/// Returns the object as it was last seen; none if the goal was its deletion.
pub(crate) async fn wait<A: Awaited>(
    client: &Client,
    name: &Ref,
    goal: Goal<A::State>,
    timeout: Duration,
) -> Result<Option<A>> {
    let (began, subject) = (Instant::now(), format!("{} {name}", A::KIND));
    let (progress, mut standing) =
        (Progress::new(format!("Waiting for {subject}")), "the cluster gave no answer".to_owned());
    let poll = async {
        let mut first_uid = None;
        loop {
            let seen = match A::get(client, name).await {
                // An election or a restart passes.
                Err(status) if status.code() == Code::Unavailable || std::error::Error::source(&status).is_some() => {
                    Err(format!("the cluster is unavailable: {}", loam_proto::chain(&status)))
                }
                Err(status) if status.code() == Code::NotFound => Ok(None),
                answer => Ok(Some(answer.to(&format!("get {}", A::KIND))?)),
            };
            let verdict = match &seen {
                Ok(seen) => judge(goal, first_uid.as_deref(), seen.as_ref()),
                Err(trouble) => Verdict::NotYet(trouble.clone()),
            };
            let seen = seen.unwrap_or_default();
            first_uid = first_uid.or_else(|| Some(seen.as_ref()?.metadata()?.uid.clone()));
            match verdict {
                Verdict::Reached => return Ok(Some(seen.filter(|_| !matches!(goal, Goal::Deleted)))),
                Verdict::Never(cause) => bail!("{subject} {cause}"),
                Verdict::NotYet(now) => standing = now,
            }
            progress.say(format!("Waiting for {subject}: {}", standing.escape_debug()));
            let Some(left) = timeout.checked_sub(began.elapsed()) else { return Ok(None) };
            let pause = (began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(500));
            tokio::time::sleep(pause.min(left)).await;
        }
    };
    match progress.during(tokio::time::timeout(timeout.saturating_add(LAST_LOOK), poll)).await.unwrap_or(Ok(None))? {
        Some(reached) => Ok(reached),
        None => bail!("timed out after {} waiting for {subject}: {standing}", humantime::format_duration(timeout)),
    }
}

/// `first_uid` is that of the object that an earlier look found. Another of the same name is not the one awaited.
fn judge<A: Awaited>(goal: Goal<A::State>, first_uid: Option<&str>, seen: Option<&A>) -> Verdict {
    let is_same = |seen: &&A| first_uid.is_none_or(|uid| seen.metadata().is_some_and(|metadata| metadata.uid == uid));
    match (goal, seen.filter(is_same)) {
        (Goal::Created, Some(_)) | (Goal::Deleted, None) => Verdict::Reached,
        (Goal::Created, None) => Verdict::NotYet("it does not exist".into()),
        (Goal::Deleted, Some(_)) => Verdict::NotYet("it still exists".into()),
        (Goal::In(_), None) if first_uid.is_some() => Verdict::Never("was deleted".into()),
        (Goal::In(_), None) => Verdict::Never("does not exist; `--for created` waits for it to appear".into()),
        (Goal::In(_), Some(seen)) if seen.metadata().is_some_and(|metadata| metadata.delete_time.is_some()) => {
            Verdict::Never("is being deleted".into())
        }
        (Goal::In(state), Some(seen)) => seen.verdict(state),
    }
}

impl Awaited for v1::Actor {
    const KIND: &str = "actor";
    type State = v1::ActorState;

    async fn get(client: &Client, name: &Ref) -> Answer<Self> {
        client.control().get_actor(v1::GetActorRequest { actor: Some(name.into()) }).await
    }

    fn metadata(&self) -> Option<&v1::ResourceMetadata> {
        self.metadata.as_ref()
    }

    fn verdict(&self, wanted: v1::ActorState) -> Verdict {
        let status = self.status.clone().unwrap_or_default();
        match status.state() {
            state if state == wanted => Verdict::Reached,
            v1::ActorState::Crashed => Verdict::Never(format!(
                "has crashed, and stays so until it is reverted: {}",
                status.crash.unwrap_or_default().message
            )),
            state => Verdict::NotYet(format!("it is {}", state.as_str_name())),
        }
    }
}

impl Awaited for v1::ActorTemplate {
    const KIND: &str = "actor template";
    type State = ();

    async fn get(client: &Client, name: &Ref) -> Answer<Self> {
        client.control().get_actor_template(v1::GetActorTemplateRequest { actor_template: Some(name.into()) }).await
    }

    fn metadata(&self) -> Option<&v1::ResourceMetadata> {
        self.metadata.as_ref()
    }

    fn verdict(&self, (): ()) -> Verdict {
        match self.status.clone().and_then(|status| status.golden_snapshot_status).unwrap_or_default() {
            _ if !has_golden(self) => Verdict::Never("will have no golden snapshot: its manifest disables it".into()),
            golden if golden.golden_tag.is_some() => Verdict::Reached,
            golden if golden.error_message.is_empty() => Verdict::NotYet("its golden snapshot is not made yet".into()),
            golden => Verdict::Never(format!(
                "has no golden snapshot; delete it, and create it again without this fault: {}",
                golden.error_message
            )),
        }
    }
}

impl Awaited for v1::Tag {
    const KIND: &str = "tag";
    type State = ();

    async fn get(client: &Client, name: &Ref) -> Answer<Self> {
        client.control().get_tag(v1::GetTagRequest { tag: Some(name.into()) }).await
    }

    fn metadata(&self) -> Option<&v1::ResourceMetadata> {
        self.metadata.as_ref()
    }

    fn verdict(&self, (): ()) -> Verdict {
        let stored = self.status.clone().and_then(|status| status.snapshot?.durable_snapshot).unwrap_or_default();
        match stored.state() {
            v1::SnapshotStorageState::Completed => Verdict::Reached,
            _ => Verdict::NotYet("its snapshot is not stored yet".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use v1::ActorState::{Crashed, Running};

    use super::*;
    use crate::manifest::parse;

    fn actor(state: &str) -> v1::Actor {
        parse(&format!("{{metadata: {{uid: a}}, status: {{state: ACTOR_STATE_{state}, crash: {{message: boom}}}}}}"))
            .unwrap()
    }

    fn never(verdict: Verdict, cause: &str) -> bool {
        matches!(verdict, Verdict::Never(given) if given.contains(cause))
    }

    #[test]
    fn a_crash_ends_every_wait_for_another_state() {
        assert_eq!(judge(Goal::In(Running), None, Some(&actor("RUNNING"))), Verdict::Reached);
        assert!(matches!(judge(Goal::In(Running), None, Some(&actor("SUSPENDED"))), Verdict::NotYet(_)));
        assert!(never(judge(Goal::In(Running), None, Some(&actor("CRASHED"))), "boom"));
        assert_eq!(judge(Goal::In(Crashed), None, Some(&actor("CRASHED"))), Verdict::Reached);
        assert!(matches!(judge(Goal::Deleted, None, Some(&actor("CRASHED"))), Verdict::NotYet(_)));
    }

    #[test]
    fn a_namesake_means_that_the_first_was_deleted() {
        assert_eq!(judge(Goal::Deleted, Some("earlier"), Some(&actor("RUNNING"))), Verdict::Reached);
        assert!(never(judge(Goal::In(Running), Some("earlier"), Some(&actor("RUNNING"))), "was deleted"));
        assert!(never(judge::<v1::Actor>(Goal::In(Running), None, None), "does not exist"));
    }

    #[test]
    fn a_golden_snapshot_that_failed_or_is_disabled_never_comes() {
        let verdict = |text| parse::<v1::ActorTemplate>(text).unwrap().verdict(());
        assert!(matches!(verdict("status: {goldenSnapshotStatus: {}}"), Verdict::NotYet(_)));
        assert!(never(verdict("status: {goldenSnapshotStatus: {errorMessage: boom}}"), "boom"));
        assert!(never(
            verdict("snapshotConfig: {goldenSnapshotConfig: {mode: GOLDEN_SNAPSHOT_MODE_DISABLED}}"),
            "disables"
        ));
    }
}
