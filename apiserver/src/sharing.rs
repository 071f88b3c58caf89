//! Actors and tags share snapshots, and copy nothing. Each has a hold in the atespace that the snapshot was taken in,
//! and the objects go with the last hold.

use std::time::Duration;

use loam_proto::Ref;
use loam_statestore::{Key, StoreError, Txn};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Server,
    error::Result,
    model::{Chore, Meta, Snapshot, keys},
};

const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub kind: Kind,
    pub name: Ref,
    pub uid: Uuid,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Kind {
    Actor,
    Tag,
}

impl Holder {
    fn key(&self) -> Key {
        match self.kind {
            Kind::Actor => keys::actor(&self.name),
            Kind::Tag => keys::tag(&self.name),
        }
    }
}

impl Server {
    /// Adds to `txn`, which creates `new`, all that it takes for `new` to hold what `old` holds. A conflict, here or
    /// from `txn`, means that the creation should be tried again under another uid.
    pub(crate) async fn borrow(&self, txn: Txn, snapshot: &Snapshot, old: Uuid, new: Holder) -> Result<Txn> {
        let (atespace, lender) = (new.name.atespace.clone(), snapshot.lender.as_ref().expect("it is shared"));
        let [old_hold, new_hold] = [old, new.uid].map(|holder| keys::hold(lender, snapshot.id, Some(holder)));
        let take = |txn: Txn| txn.if_present(&old_hold).put(&new_hold, "");
        if *lender == atespace {
            return Ok(take(txn));
        }
        // The hold comes first, with a chore that takes it back if its holder does not follow. That chore writes the
        // fence before it decides, so the holder cannot follow after all.
        let fence = keys::fence(&atespace);
        let revision = self.records.get(&fence).await?.map_or(0, |fence| fence.revision);
        let check = Chore::CheckHold { snapshot: Box::new(snapshot.clone()), holder: new, fence: revision };
        self.records.commit(check.add_to(take(Txn::new(lender)), lender)).await?;
        Ok(txn.if_unchanged(&fence, revision))
    }

    /// Whether `holder` was created. If not, it never will be. `fence` is the revision that its creation relies on.
    pub(crate) async fn has_followed(&self, holder: &Holder, fence: u64) -> Result<bool> {
        #[derive(Deserialize)]
        struct Any {
            meta: Meta,
        }

        let exists = async || {
            let found = self.records.find::<Any>(holder.key()).await;
            found.map(|found| found.is_some_and(|found| found.meta.uid == holder.uid))
        };
        if exists().await? {
            return Ok(true);
        }
        // The fence stops every creation that is under way in the atespace, so this one gets time to finish.
        tokio::time::sleep(GRACE).await;
        if exists().await? {
            return Ok(true);
        }
        let key = keys::fence(&holder.name.atespace);
        match self.records.commit(Txn::new(&holder.name.atespace).if_unchanged(&key, fence).put(&key, "")).await {
            Ok(_) | Err(StoreError::Conflict(_)) => exists().await,
            Err(error) => Err(error.into()),
        }
    }
}
