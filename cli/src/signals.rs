use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The requests to stop that this process gets from now on.
pub struct StopSignals([Signal; 3]);

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]))
    }

    pub async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
