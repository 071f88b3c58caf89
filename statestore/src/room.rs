//! Waiting out a full disk.

use std::{io, thread, time::Duration};

const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Blocks until `write` has had room. It must make new files from what is in memory, so that a failed try loses nothing.
pub(crate) fn patiently<T>(mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut wait = Duration::from_millis(50);
    loop {
        match write() {
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                tracing::warn!(%error, "waiting for room on the disk");
                thread::sleep(wait);
                wait = LONGEST_WAIT.min(2 * wait);
            }
            outcome => return outcome,
        }
    }
}
