//! The model of one atespace and its actors, as the public API shows them.

use std::collections::{BTreeMap, BTreeSet};

use porcupine_rs::Model;

#[derive(Clone, Debug)]
pub struct Op {
    pub verb: Verb,
    pub target: Target,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    Get,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Atespace,
    Actor(u8),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// Its uid.
    Object(String),
    NotFound,
    AlreadyExists,
    /// An actor's atespace is missing, or an atespace still holds actors.
    FailedPrecondition,
    Unanswered,
}

/// The uid of an unanswered create is not known until it is first seen.
type Uid = Option<String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Atespace {
    live: BTreeMap<Target, Uid>,
    deleted: BTreeSet<(Target, Uid)>,
}

impl Atespace {
    fn refusal(&self, verb: Verb, target: Target) -> Option<Answer> {
        match (verb, target) {
            (Verb::Create, Target::Actor(_)) if self.live.is_empty() => Some(Answer::FailedPrecondition),
            (Verb::Create, _) => self.live.contains_key(&target).then_some(Answer::AlreadyExists),
            (Verb::Delete, Target::Atespace) if self.live.len() > 1 => Some(Answer::FailedPrecondition),
            (Verb::Get | Verb::Delete, _) => (!self.live.contains_key(&target)).then_some(Answer::NotFound),
        }
    }

    /// A server that repeats an actor's delete after an election cannot tell whose attempt removed it, and reports
    /// success. So two callers may both be told that they deleted one actor.
    fn is_repeated_delete(&self, op: &Op) -> bool {
        let Op { verb: Verb::Delete, target: target @ Target::Actor(_), answer: Answer::Object(uid) } = op else {
            return false;
        };
        [Some(uid.clone()), None].into_iter().any(|uid| self.deleted.contains(&(*target, uid)))
    }
}

impl Model for Atespace {
    type State = Self;
    type Op = Op;
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(state: &Self, op @ Op { verb, target, answer }: &Op) -> (bool, Self) {
        let known = state.live.get(target).cloned().flatten();
        let uid = match (state.refusal(*verb, *target), answer) {
            (None, Answer::Object(uid)) if known.as_ref().is_none_or(|known| known == uid) => Some(uid.clone()),
            (None, Answer::Unanswered) => known,
            (refusal, _) => {
                let refused = *answer == Answer::Unanswered || refusal.as_ref() == Some(answer);
                return (refused || state.is_repeated_delete(op), state.clone());
            }
        };
        let mut next = state.clone();
        if *verb == Verb::Delete {
            next.live.remove(target);
            next.deleted.insert((*target, uid));
        } else {
            next.live.insert(*target, uid);
        }
        (true, next)
    }
}
