//! The worker's connections to an actor's port.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{client::legacy::connect, rt::TokioIo};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFutureOwned},
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::Link;

const ACTOR_PORT: u16 = 80;
/// An actor without a probe is opened as soon as it has started, and gets this long to listen.
const LISTEN_GRACE: Duration = Duration::from_secs(10);
/// How long an actor gets to close its end of a connection.
const CLOSE_GRACE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Connector {
    pub link: Link,
    pub opened: Instant,
    /// Counts each connection until both its ends are closed.
    pub tracker: TaskTracker,
    pub cut: CancellationToken,
}

/// A checkpoint resets the connections that are still open, which the actor would see as errors when it wakes. So a
/// dropped connection is closed properly, and a suspend waits for that.
pub(super) struct Connection {
    stream: Option<(TokioIo<TcpStream>, TaskTrackerToken)>,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
}

fn stopped() -> io::Error {
    io::Error::other("the actor has stopped")
}

impl tower::Service<http::Uri> for Connector {
    type Response = Connection;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Connection>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Uri) -> Self::Future {
        let Self { link, opened, tracker, cut } = self.clone();
        async move {
            let (token, mut cut) = (tracker.token(), Box::pin(cut.cancelled_owned()));
            loop {
                // A sandbox that has been killed would leave the kernel trying for minutes.
                let attempt = tokio::select! {
                connected = link.connect(ACTOR_PORT) => connected,
                () = &mut cut => Err(stopped()),
                };
                match attempt {
                    Err(error)
                        if error.kind() == io::ErrorKind::ConnectionRefused && opened.elapsed() < LISTEN_GRACE =>
                    {
                        sleep(Duration::from_millis(2)).await;
                    }
                    connected => {
                        return connected.map(|stream| Connection { stream: Some((TokioIo::new(stream), token)), cut });
                    }
                }
            }
        }
        .boxed()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let (Some((stream, token)), Ok(runtime)) = (self.stream.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(timeout(CLOSE_GRACE, async move {
                let (mut stream, _token) = (stream.into_inner(), token);
                stream.shutdown().await.and(stream.read_u8().await)
            }));
        }
    }
}

impl Connection {
    /// What the actor has already sent is still read after a cut.
    fn poll<T>(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut TokioIo<TcpStream>>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let Self { stream, cut } = self.get_mut();
        match poll(Pin::new(&mut stream.as_mut().expect("it is taken only when dropped").0), context) {
            Poll::Pending => cut.as_mut().poll(context).map(|()| Err(stopped())),
            ready => ready,
        }
    }
}

impl connect::Connection for Connection {
    fn connected(&self) -> connect::Connected {
        connect::Connected::new()
    }
}

impl Read for Connection {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        self.poll(context, |mut stream, context| {
            ready!(stream.as_mut().poll_read(context, into))?;
            // Many servers write a response in two parts, and hold the second back until the first is acknowledged.
            Poll::Ready(stream.inner().set_quickack(true))
        })
    }
}

impl Write for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, |stream, context| stream.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, |stream, context| stream.poll_shutdown(context))
    }
}
