//! `Debug` for the messages that hold secrets, so that no log line can print one.

use std::fmt::{self, Debug, Formatter};

use crate::{node, v1};

impl Debug for v1::EnvVar {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnvVar").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Debug for v1::MintActorJwtResponse {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("MintActorJwtResponse").field("expire_time", &self.expire_time).finish_non_exhaustive()
    }
}

impl Debug for node::SandboxSpec {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("SandboxSpec").field("root", &self.root).finish_non_exhaustive()
    }
}

impl Debug for node::StoredSnapshot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredSnapshot").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
