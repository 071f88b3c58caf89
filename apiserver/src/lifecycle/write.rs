//! One change to an actor's record, with all that must change in the same transaction.

use loam_statestore::Txn;

use crate::{
    model::{Actor, Chore, keys},
    records::{Stored, encode},
};

/// Adds to `txn` the replacement of `old` by `new`, or its removal.
pub(crate) fn rewrite(txn: Txn, old: &Stored<Actor>, new: Option<&Actor>) -> Txn {
    let name = &old.name;
    let mut txn = txn.if_unchanged(&old.key, old.revision);
    txn = match new {
        Some(new) => txn.put(&old.key, encode(new)),
        None => txn.delete(&old.key).delete(&keys::egress(name)),
    };
    if new.is_none_or(|new| new.template_uid != old.template_uid) {
        txn = txn.delete(&keys::blueprint_use(&name.atespace, old.template_uid, &name.name));
        txn = Chore::DropBlueprint(old.template_uid).add_to(txn, &name.atespace);
    }

    txn = match (old.state.phase.claim(), new.and_then(|new| new.state.phase.claim())) {
        (None, Some(claim)) => txn.put(&keys::claim(name), encode(&claim.id.epoch)),
        (Some(_), None) => txn.delete(&keys::claim(name)),
        _ => txn,
    };

    let kept: Vec<_> = new.iter().flat_map(|new| new.state.snapshots()).map(|snapshot| snapshot.id).collect();
    old.state.snapshots().filter(|snapshot| !kept.contains(&snapshot.id)).fold(txn, |txn, snapshot| {
        let (was_durable, snapshot) = (old.state.snapshot.as_ref() == Some(snapshot), Box::new(snapshot.clone()));
        let chore =
            if was_durable { Chore::Release { snapshot, holder: old.meta.uid } } else { Chore::Abandon(snapshot) };
        chore.add_to(txn, &name.atespace)
    })
}
