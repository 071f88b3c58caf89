//! openraft's own contract for logs and state machines, and what Loam adds to it.

use std::{path::Path, sync::Arc};

use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use tempfile::TempDir;

use super::*;
use crate::{
    EngineKind, Key, Partition, Span,
    log::{GroupLog, Log},
};

fn machine(kind: EngineKind, dir: &Path, applied: pb::Applied) -> Machine {
    let disk = Disk::open(kind.open(&dir.join("state")).unwrap(), dir.join("snapshots")).unwrap();
    disk.set(1, &applied).unwrap();
    Machine::new(disk, 1, applied)
}

impl StoreBuilder<Types, GroupLog, Machine, TempDir> for EngineKind {
    async fn build(&self) -> Result<(TempDir, GroupLog, Machine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let log = GroupLog { log: Arc::new(Log::open(dir.path()).unwrap()), group: 1 };
        let machine = machine(*self, dir.path(), pb::Applied::default());
        Ok((dir, log, machine))
    }
}

#[tokio::test]
async fn the_log_and_the_machine_pass_openrafts_suite_on_fjall() {
    Suite::test_all(EngineKind::Fjall).await.unwrap();
}

#[tokio::test]
async fn the_log_and_the_machine_pass_openrafts_suite_on_sled() {
    Suite::test_all(EngineKind::Sled).await.unwrap();
}

#[test]
fn an_install_cut_short_is_finished_at_the_next_start_and_spares_other_ranges() {
    let key = |partition: &str, name| Key::new(Table::new(0), Partition(partition.into()), name).encode();
    let row = |key| (key, Some(Bytes::from("value")));
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [leader, follower] =
        dirs.each_ref().map(|dir| machine(EngineKind::Fjall, dir.path(), newborn(Bounds::system(), None)));
    leader.disk.engine.write([row(key("", "new")), row(key("demo", "not sent"))].into()).unwrap();
    follower.disk.engine.write([row(key("", "stale")), row(key("demo", "kept"))].into()).unwrap();

    let mut spool = Spool::new(&follower.disk.spools).unwrap();
    leader.snapshot().unwrap().snapshot.for_each_part(|part| spool.push(&part)).unwrap();
    let spooled = fs_err::read_dir(&follower.disk.spools).unwrap().next().unwrap().unwrap().path();
    fs_err::copy(spooled, follower.disk.spools.join("install-0")).unwrap();
    Disk::open(follower.disk.engine.clone(), follower.disk.spools.clone()).unwrap();

    let left = follower.disk.engine.scan(Span::within(Table::new(0), &Bounds::default())).map(|row| row.unwrap().0);
    assert_eq!(left.collect::<Vec<_>>(), [key("", "new"), key("demo", "kept")]);
    assert_eq!(fs_err::read_dir(&follower.disk.spools).unwrap().count(), 0);
}
