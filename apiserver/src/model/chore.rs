use loam_proto::Name;
use loam_statestore::{Key, Txn};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Snapshot, keys};
use crate::{records::encode, sharing::Holder};

/// Work that a write leaves behind. It is stored by that same write, so no crash can lose it, and can be done twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Chore {
    BuildGolden {
        template: Name,
        uid: Uuid,
    },
    /// `holder` no longer names the snapshot. Its objects go unless another still does.
    Release {
        snapshot: Box<Snapshot>,
        holder: Uuid,
    },
    /// The suspend that named this snapshot failed, but its upload may still be running.
    Abandon(Box<Snapshot>),
    /// A hold was taken for an actor or tag of another atespace, whose creation may yet fail.
    CheckHold {
        snapshot: Box<Snapshot>,
        holder: Holder,
        /// The revision of the fence that its creation is guarded by.
        fence: u64,
    },
    /// An actor no longer uses this blueprint.
    DropBlueprint(Uuid),
}

impl Chore {
    pub fn add_to(&self, txn: Txn, atespace: &Name) -> Txn {
        let name = match self {
            Self::BuildGolden { uid, .. } => format!("golden/{uid}"),
            Self::Release { snapshot, holder } => format!("release/{}/{holder}", snapshot.id),
            Self::Abandon(snapshot) => format!("abandon/{}", snapshot.id),
            Self::CheckHold { holder, .. } => format!("hold/{}", holder.uid),
            Self::DropBlueprint(uid) => format!("blueprint/{uid}"),
        };
        txn.put(&Key::new(keys::CHORES, atespace, name), encode(self))
    }
}
