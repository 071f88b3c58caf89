//! openraft's own contract for logs and state machines, and what Loam adds to it.

use std::{path::Path, sync::Arc};

use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use tempfile::TempDir;

use super::*;
use crate::{
    Key, Partition,
    engine::Fjall,
    log::{GroupLog, Log},
};

fn machine(dir: &Path) -> Machine {
    let engine: Arc<dyn Engine> = Arc::new(Fjall::open(&dir.join("state")).unwrap());
    Machine::create(&*engine, 1, Bounds::system()).unwrap();
    Machine::open_all(&engine, dir.join("snapshots")).unwrap().remove(0)
}

struct OnDisk;

impl StoreBuilder<Types, GroupLog, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, GroupLog, Machine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let (log, machine) =
            (GroupLog { log: Arc::new(Log::open(dir.path()).unwrap()), group: 1 }, machine(dir.path()));
        Ok((dir, log, machine))
    }
}

#[tokio::test]
async fn the_log_and_the_machine_pass_openrafts_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}

#[test]
fn an_install_cut_short_is_finished_at_the_next_start_and_spares_other_ranges() {
    let key = |partition: &str, name| Key::new(Table::new(0), Partition(partition.into()), name).encode();
    let row = |key| (key, Some(Bytes::from("value")));
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [leader, follower] = dirs.each_ref().map(|dir| machine(dir.path()));
    leader.engine.write([row(key("", "new")), row(key("demo", "not sent"))].into()).unwrap();
    follower.engine.write([row(key("", "stale")), row(key("demo", "kept"))].into()).unwrap();

    let mut spool = Spool::new(&follower.dir).unwrap();
    leader.snapshot().unwrap().snapshot.for_each_part(|part| spool.push(&part)).unwrap();
    let spooled = fs_err::read_dir(&follower.dir).unwrap().next().unwrap().unwrap().path();
    fs_err::copy(spooled, follower.dir.join("install-0")).unwrap();
    Machine::open_all(&follower.engine, follower.dir.clone()).unwrap();

    let left = follower.engine.scan(Span::within(Table::new(0), &Bounds::default())).map(|row| row.unwrap().0);
    assert_eq!(left.collect::<Vec<_>>(), [key("", "new"), key("demo", "kept")]);
    assert_eq!(fs_err::read_dir(&follower.dir).unwrap().count(), 0);
}
