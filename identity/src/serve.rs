//! The listening end of mutual TLS.

use std::{convert::Infallible, error::Error, io, net::SocketAddr, time::Duration};

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::{Service, ServiceExt};

use crate::{CONNECTION_WINDOW, Credentials, Principal, STREAM_WINDOW};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// One connection carries all of a router's or server's calls, so hyper's 200 would make them queue.
const MAX_STREAMS: u32 = 16_384;

type BoxError = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}")]
pub struct ListenError {
    address: SocketAddr,
    #[source]
    pub cause: io::Error,
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener, ListenError> {
    TcpListener::bind(address).await.map_err(|cause| ListenError { address, cause })
}

/// Serves HTTP/1.1 and HTTP/2 to holders of the cluster's certificates, until it is dropped.
///
/// Each request carries its caller's [`Principal`] as an extension.
pub async fn serve<S, B>(listener: TcpListener, credentials: Credentials, service: S) -> Infallible
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let tls = TlsAcceptor::from(credentials.server);
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((tcp, from)) => {
                let connection = serve_connection(tcp, tls.clone(), service.clone());
                connections.spawn(async move {
                    if let Err(error) = connection.await {
                        tracing::debug!(%from, error, "a connection failed");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn serve_connection<S, B>(tcp: TcpStream, tls: TlsAcceptor, service: S) -> Result<(), BoxError>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    tcp.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(tcp)).await??;
    let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let principal = leaf.and_then(|leaf| Principal::of_certificate(leaf)).ok_or("the certificate names nobody")?;
    let service = service.map_request(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(principal.clone());
        request
    });

    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new());
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)).await
}
