//! Waiting out a full disk.

use std::{io, path::Path, thread, time::Duration};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Blocks until `write` has had room. It must make new files from what is in memory, so that a failed try loses nothing.
///
/// A failed try can leave its files in `dir` until the next start. So the next waits for the `bytes` that it is likely to
/// need, and each after that for twice as many.
pub(crate) fn patiently<T>(dir: &Path, mut bytes: u64, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match write() {
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                tracing::warn!(%error, bytes, "waiting for room on the disk");
            }
            outcome => return outcome,
        }
        loop {
            thread::sleep(LOOK_EVERY);
            let disk = rustix::fs::statvfs(dir)?;
            if disk.f_bavail >= (bytes / disk.f_frsize.max(1)).min(disk.f_blocks / 4) {
                break;
            }
        }
        bytes = bytes.saturating_mul(2);
    }
}
