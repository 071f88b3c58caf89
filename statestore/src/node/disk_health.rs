//! Notices a disk that is nearly full or has stalled. Such a member still answers heartbeats, so it must itself say that
//! it should not lead.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use fs_err::os::unix::fs::FileExt;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::Node;

const MEASURE_ROOM_EVERY: Duration = Duration::from_millis(250);
const PROBE_EVERY: Duration = Duration::from_secs(1);
const STALLED_AFTER: Duration = Duration::from_secs(2);
const WEDGED_AFTER: Duration = Duration::from_secs(15);

/// Ends the process if the returned sender is kept but not used for `WEDGED_AFTER`.
///
/// The engine holds a lock across some of its syncs, so a hung disk can block the very task that would report it, while
/// other threads go on answering heartbeats.
fn watchdog() -> io::Result<mpsc::SyncSender<()>> {
    let (alive, signs) = mpsc::sync_channel(1);
    thread::Builder::new().name("watchdog".into()).spawn(move || {
        // Counted in turns, so that a pause of the whole process is only one.
        let mut silent = Duration::ZERO;
        while silent < WEDGED_AFTER {
            silent = match signs.recv_timeout(PROBE_EVERY) {
                Ok(()) => Duration::ZERO,
                Err(RecvTimeoutError::Timeout) => silent + PROBE_EVERY,
                Err(RecvTimeoutError::Disconnected) => return,
            };
        }
        tracing::error!("the state store has stopped: its disk has held it up for {WEDGED_AFTER:?}");
        std::process::exit(1);
    })?;
    Ok(alive)
}

impl Node {
    pub(super) async fn watch_room(&self) -> io::Result<()> {
        let alive = watchdog()?;
        loop {
            let _ = alive.try_send(());
            let free = rustix::fs::statvfs(&self.config.dir)?;
            self.note(
                "nearly full",
                &self.full,
                free.f_bavail.saturating_mul(free.f_frsize)
                    < self.config.tuning.min_free_bytes.saturating_add(self.log.room_needed()),
            );
            sleep(MEASURE_ROOM_EVERY).await;
        }
    }

    /// Times a sync of its own, since the log's and the engine's may be far apart.
    pub(super) async fn watch_syncs(&self) -> io::Result<()> {
        let file = Arc::new(fs_err::OpenOptions::new().create(true).write(true).open(self.config.dir.join("probe"))?);
        loop {
            let file = file.clone();
            let mut probe = spawn_blocking(move || file.write_all_at(b".", 0).and_then(|()| file.sync_data()));
            let prompt = timeout(STALLED_AFTER, &mut probe).await.ok();
            self.note("stalled", &self.stalled, prompt.is_none());
            match prompt {
                Some(synced) => synced??,
                None => probe.await??,
            }
            sleep(PROBE_EVERY).await;
        }
    }

    fn note(&self, trouble: &str, flag: &AtomicBool, present: bool) {
        if flag.swap(present, Relaxed) != present {
            tracing::warn!("this member's disk is {}{trouble}", if present { "" } else { "no longer " });
            self.describe();
        }
    }
}
