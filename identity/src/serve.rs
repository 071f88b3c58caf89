//! The listening end of mutual TLS.

use std::{
    convert::Infallible,
    error::Error,
    io,
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::{Service, ServiceExt};

use crate::{
    CONNECTION_WINDOW, Caller, Certificate, Credentials, STREAM_WINDOW, Visitor,
    credentials::{Loaded, provider},
    principal::SPIFFE_PREFIX,
};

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

/// Who may connect. Holders of the cluster's certificates always may.
pub struct Door {
    pub credentials: Credentials,
    /// Other CAs, whose SPIFFE certificates name users.
    pub foreign_roots: Option<RootCertStore>,
    /// Those without a certificate may too, and the service must check them.
    pub anonymous: bool,
}

impl From<Credentials> for Door {
    fn from(credentials: Credentials) -> Self {
        Self { credentials, foreign_roots: None, anonymous: false }
    }
}

/// A door's TLS settings, for one state of its credentials.
struct Tls {
    from: Arc<Loaded>,
    acceptor: TlsAcceptor,
    /// Set if the handshake lets in more than the cluster's own certificates.
    own_only: Option<Arc<dyn ClientCertVerifier>>,
}

impl Door {
    fn tls(&self) -> Arc<Tls> {
        let verifier = |roots| {
            let builder = WebPkiClientVerifier::builder_with_provider(roots, provider());
            if self.anonymous { builder.allow_unauthenticated() } else { builder }.build().expect("there are roots")
        };
        let from = self.credentials.loaded();
        let all = from.roots.roots.iter().chain(self.foreign_roots.iter().flat_map(|foreign| &foreign.roots));
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .with_client_cert_verifier(verifier(Arc::new(all.cloned().collect())))
            .with_cert_resolver(from.proof.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let own_only = self.foreign_roots.as_ref().map(|_| verifier(from.roots.clone()));
        Arc::new(Tls { acceptor: Arc::new(config).into(), own_only, from })
    }
}

impl Tls {
    fn examine(&self, leaf: &CertificateDer<'_>, rest: &[CertificateDer<'_>]) -> Result<Certificate, BoxError> {
        let certificate = Certificate::parse(leaf).ok_or("the certificate has no SPIFFE id")?;
        if let Some(own_only) = self.own_only.as_ref().filter(|_| certificate.id.starts_with(SPIFFE_PREFIX)) {
            own_only.verify_client_cert(leaf, rest, UnixTime::now())?;
        }
        // A resumed session has not had its certificate checked again.
        if certificate.expires < SystemTime::now() {
            Err("the certificate has expired".into())
        } else {
            Ok(certificate)
        }
    }
}

/// Serves HTTP/1.1 and HTTP/2 until it is dropped. Each request carries its [`Visitor`].
pub async fn serve<S, B>(listener: TcpListener, door: impl Into<Door>, service: S) -> Infallible
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let door = door.into();
    let mut tls = door.tls();
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((tcp, from)) => {
                if !Arc::ptr_eq(&tls.from, &door.credentials.loaded()) {
                    tls = door.tls();
                }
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

async fn serve_connection<S, B>(tcp: TcpStream, tls: Arc<Tls>, service: S) -> Result<(), BoxError>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    tcp.set_nodelay(true)?;
    let address = tcp.peer_addr()?;
    let stream = timeout(HANDSHAKE_TIMEOUT, tls.acceptor.accept(tcp)).await??;
    let chain = stream.get_ref().1.peer_certificates().and_then(<[_]>::split_first);
    let visitor =
        Arc::new(Visitor { address, certificate: chain.map(|(leaf, rest)| tls.examine(leaf, rest)).transpose()? });
    let user = visitor.certificate.as_ref().filter(|_| matches!(visitor.caller(), Ok(Caller::User(_))));
    let left = user.map(|user| user.expires.duration_since(SystemTime::now()).unwrap_or_default());
    let service = service.map_request(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(visitor.clone());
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
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
    // The user's client then comes back with its renewed certificate, and calls in progress finish.
    if let Some(left) = left {
        match timeout(left.saturating_sub(Duration::from_secs(1)), &mut connection).await {
            Ok(ended) => return ended,
            Err(_) => connection.as_mut().graceful_shutdown(),
        }
    }
    connection.await
}
