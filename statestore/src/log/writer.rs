//! The thread that writes the log. It takes the whole queue as one frame, syncs it, and only then answers those who wait.

use std::{
    io, mem,
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{Groups, Queue, Shared, file::LogFile, image};
use crate::room;

/// After this much quiet the last frame is sealed, so that damage to it cannot pass for a torn write.
const SEAL_AFTER: Duration = Duration::from_millis(200);

struct Files {
    current: LogFile,
    next: Option<Next>,
}

/// The file that will replace the current one. Copying the live entries takes long, so frames do not wait for it.
struct Next {
    staging: JoinHandle<io::Result<LogFile>>,
    /// The frames that came after the copy was taken.
    missed: Vec<u8>,
}

pub(super) fn write_until_closed(shared: &Shared, file: LogFile) {
    let mut files = Files { current: file, next: None };
    let mut health = Ok(());
    let mut sealed = true;
    loop {
        let mut queue = shared.queue.lock();
        let idle = |queue: &mut Queue| queue.waiting.is_empty() && !queue.closed;
        if sealed {
            shared.work.wait_while(&mut queue, idle);
        } else {
            shared.work.wait_while_for(&mut queue, idle, SEAL_AFTER);
        }
        if queue.closed && queue.waiting.is_empty() && sealed {
            return drop(files.next.map(|next| next.staging.join()));
        }
        let (frame, waiting) = (mem::take(&mut queue.unwritten), mem::take(&mut queue.waiting));
        let live = (files.next.is_none() && files.current.is_nearly_full(&frame)).then(|| queue.groups.clone());
        drop(queue);

        sealed = frame.is_empty();
        // After a failed sync the kernel may have dropped the pages, so no later sync can vouch for them.
        health = health.and_then(|()| files.append(&frame, live));
        for synced in waiting {
            synced.io_completed(health.as_ref().copied().map_err(|e| io::Error::new(e.kind(), e.to_string())));
        }
    }
}

impl Files {
    /// With `live`, which includes `frame`, it also begins the next file.
    fn append(&mut self, frame: &[u8], live: Option<Groups>) -> io::Result<()> {
        if let Some(groups) = live {
            let dir = self.current.dir().to_owned();
            let staging = thread::Builder::new().name("raft-log-next".into()).spawn(move || {
                let image = image(groups);
                room::patiently(&dir, image.len() as u64, || LogFile::stage(&dir, &image))
            })?;
            self.next = Some(Next { staging, missed: Vec::new() });
        } else if let Some(next) = &mut self.next {
            next.missed.extend(frame);
        }
        let full = !self.current.has_room_for(frame);
        let Some(next) = self.next.take_if(|next| full || next.staging.is_finished()) else {
            return self.current.append(frame);
        };
        let mut staged = next.staging.join().map_err(|_| io::Error::other("the log's next file was not made"))??;
        staged.take_over(&next.missed)?;
        // Closing it frees its blocks, which takes a while.
        let old = mem::replace(&mut self.current, staged);
        thread::Builder::new().spawn(|| drop(old)).map(drop)
    }
}
