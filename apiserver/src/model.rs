//! What is stored, and under which keys.

mod actor;
mod chore;
mod keyring;
pub(crate) mod keys;
mod policy;
mod tag;
mod template;
mod worker;

use std::{collections::BTreeMap, ops::Deref, time::SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::Uuid;

pub(crate) use self::{
    actor::{Actor, Claim, Crash, Origin, Phase, Snapshot, State, Then},
    chore::Chore,
    keyring::{Invitation, Keyring},
    policy::{Egress, Grade, Policy, SINGLETON, Scope},
    tag::Tag,
    template::{Blueprint, Golden, Template},
    worker::{Duty, WorkerRecord},
};

pub(crate) type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meta {
    pub uid: Uuid,
    pub version: i64,
    pub created: SystemTime,
    pub updated: SystemTime,
}

impl Meta {
    pub fn fresh() -> Self {
        let now = SystemTime::now();
        Self { uid: Uuid::new_v4(), version: 1, created: now, updated: now }
    }

    pub fn bumped(self, now: SystemTime) -> Self {
        Self { version: self.version + 1, updated: now, ..self }
    }
}

/// What an update or a delete expects of the object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Expected {
    pub uid: Option<Uuid>,
    pub version: Option<i64>,
}

impl Expected {
    pub fn check(&self, meta: &Meta) -> crate::error::Result<()> {
        match self {
            Self { uid: Some(uid), .. } if *uid != meta.uid => Err(crate::error::Error::Mismatch("uid")),
            Self { version: Some(version), .. } if *version != meta.version => {
                Err(crate::error::Error::Mismatch("version"))
            }
            _ => Ok(()),
        }
    }
}

/// A protobuf message inside a record, stored in its own encoding.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Proto<M>(pub M);

impl<M> Deref for Proto<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.0
    }
}

impl<M: prost::Message> Serialize for Proto<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.encode_to_vec())
    }
}

impl<'de, M: prost::Message + Default> Deserialize<'de> for Proto<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        M::decode(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
