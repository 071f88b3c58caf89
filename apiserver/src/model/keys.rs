//! Every table, with what its keys are named after and what they hold.

use loam_proto::{Name, Ref};
use loam_statestore::{Key, Partition, Table};
use uuid::Uuid;

use super::Scope;

/// No name; `Meta`.
pub const ATESPACES: Table = Table::new(0);
/// The template's name; `Template`.
pub const TEMPLATES: Table = Table::new(1);
/// The actor's name; `Actor`.
pub const ACTORS: Table = Table::new(2);
/// The name of an actor that has a claim; that claim's epoch.
pub const CLAIMS: Table = Table::new(3);
/// The template's uid; `Blueprint`.
const BLUEPRINTS: Table = Table::new(4);
/// `<template uid>/<actor name>`; nothing. A blueprint stays while it has uses.
const USES: Table = Table::new(5);
/// `<snapshot id>/<holder uid>`; nothing. A shared snapshot stays while it has holds.
const HOLDS: Table = Table::new(6);
/// What the chore is about; `Chore`.
pub const CHORES: Table = Table::new(7);
/// In the system's partition: the worker's id; `Registration`. The record's revision is the worker's epoch.
pub const WORKERS: Table = Table::new(8);
/// In the system's partition: no name; nothing. Whoever wrote it last keeps the leases.
const REIGN: Table = Table::new(9);
/// No name; nothing. Writing it stops every creation in progress that borrows from another atespace.
const FENCES: Table = Table::new(10);
/// The tag's name; `Tag`.
pub const TAGS: Table = Table::new(11);
/// The actor's name; `Egress`.
const EGRESS: Table = Table::new(12);
/// In the system's partition too: no name, `Policy`; and `stamp`, nothing, which is written with it.
const POLICIES: Table = Table::new(13);
/// In the system's partition: the worker's id; `WorkerRecord`.
pub const WORKER_RECORDS: Table = Table::new(14);
/// In the system's partition: no name; `Keyring`.
pub const KEYRING: Table = Table::new(15);
/// In the system's partition: the hash of a join token's secret; `Invitation`.
pub const INVITATIONS: Table = Table::new(16);

pub fn tag(name: &Ref) -> Key {
    Key::new(TAGS, &name.atespace, &*name.name)
}

pub fn egress(actor: &Ref) -> Key {
    Key::new(EGRESS, &actor.atespace, &*actor.name)
}

pub fn policy(scope: &Scope) -> Key {
    Key::new(POLICIES, scope, "")
}

pub fn policy_stamp(scope: &Scope) -> Key {
    Key::new(POLICIES, scope, "stamp")
}

/// With an empty `id`, the prefix of them all.
pub fn worker_record(id: &str) -> Key {
    Key::new(WORKER_RECORDS, Partition::SYSTEM, id)
}

pub fn keyring() -> Key {
    Key::new(KEYRING, Partition::SYSTEM, "")
}

/// With an empty `hash`, the prefix of them all.
pub fn invitation(hash: &str) -> Key {
    Key::new(INVITATIONS, Partition::SYSTEM, hash)
}

pub fn fence(atespace: &Name) -> Key {
    Key::new(FENCES, atespace, "")
}

pub fn atespace(name: &Name) -> Key {
    Key::new(ATESPACES, name, "")
}

pub fn template(name: &Ref) -> Key {
    Key::new(TEMPLATES, &name.atespace, &*name.name)
}

pub fn actor(name: &Ref) -> Key {
    Key::new(ACTORS, &name.atespace, &*name.name)
}

pub fn claim(actor: &Ref) -> Key {
    Key::new(CLAIMS, &actor.atespace, &*actor.name)
}

pub fn blueprint(atespace: &Name, template: Uuid) -> Key {
    Key::new(BLUEPRINTS, atespace, template)
}

/// With an empty `actor`, the prefix of them all.
pub fn blueprint_use(atespace: &Name, template: Uuid, actor: &str) -> Key {
    Key::new(USES, atespace, format!("{template}/{actor}"))
}

/// With no `holder`, the prefix of them all.
pub fn hold(lender: &Name, snapshot: Uuid, holder: Option<Uuid>) -> Key {
    Key::new(HOLDS, lender, format!("{snapshot}/{}", holder.map(String::from).unwrap_or_default()))
}

/// With an empty `id`, the prefix of them all.
pub fn worker(id: &str) -> Key {
    Key::new(WORKERS, Partition::SYSTEM, id)
}

pub fn reign() -> Key {
    Key::new(REIGN, Partition::SYSTEM, "")
}

/// What a key of `TEMPLATES`, `ACTORS` or `CLAIMS` is named after.
pub fn name_in(key: &Key) -> Option<Ref> {
    Some(Ref { atespace: key.partition.atespace()?, name: key.name.parse().ok()? })
}
