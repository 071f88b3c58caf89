//! `Debug` for the messages that hold secrets, so that no log line can print one.

use std::fmt::{self, Debug, Formatter};

use crate::{loam, node, v1};

/// Shows one harmless field of each.
macro_rules! redact {
    ($($message:ty => $shown:ident,)*) => {
        $(impl Debug for $message {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($message)).field(stringify!($shown), &self.$shown).finish_non_exhaustive()
            }
        })*
    };
}

redact! {
    v1::EnvVar => name,
    v1::MintActorJwtResponse => expire_time,
    node::SandboxSpec => root,
    node::StoredSnapshot => prefix,
    loam::JoinToken => expire_time,
    loam::JoinRequest => role,
}
