//! The end of what a sandbox has printed, kept to explain its death.
//!
//! It is a pipe for every sandbox: one that was saved writing to a file could not be restored writing to a pipe.

use std::{
    collections::VecDeque,
    io::{self, PipeWriter},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver};

const KEPT_BYTES: usize = 1024;

pub(super) struct Output {
    writer: PipeWriter,
    tail: Tail,
}

#[derive(Clone, Default)]
pub(super) struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Output {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut reader = Receiver::from_owned_fd(reader.into())?;
        let tail = Tail::default();
        let kept = tail.0.clone();
        tokio::spawn(async move {
            let mut chunk = vec![0; 16 << 10];
            while let Ok(length @ 1..) = reader.read(&mut chunk).await {
                let mut kept = kept.lock();
                kept.extend(&chunk[length.saturating_sub(KEPT_BYTES)..length]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Ok(Self { writer, tail })
    }

    pub fn writer(&self) -> io::Result<PipeWriter> {
        self.writer.try_clone()
    }

    pub fn tail(&self) -> Tail {
        self.tail.clone()
    }
}

impl Tail {
    /// The tail on one line, after `grace` for what is still in the pipe.
    pub async fn last_words(&self, grace: Duration) -> String {
        tokio::time::sleep(grace).await;
        let text = String::from_utf8_lossy(self.0.lock().make_contiguous()).replace(char::is_control, " ");
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}
