//! The calling end of mutual TLS.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use loam_proto::node::Peer;
use parking_lot::Mutex;
use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::{
    Code, Response, Status,
    body::Body,
    transport::{Channel, Endpoint},
};

use crate::{
    CONNECTION_WINDOW, Credentials, Role, STREAM_WINDOW,
    credentials::{speaking_http2, trusting},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A silent peer is pinged after this long, and given up if the ping takes `PING_TIMEOUT`.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// Connects to the first of some addresses at which the expected peer answers.
#[derive(Clone)]
pub struct Dialer {
    tls: Arc<dyn Fn() -> Arc<ClientConfig> + Send + Sync>,
    expected: String,
    addresses: Arc<[String]>,
    next: Arc<AtomicUsize>,
}

impl Credentials {
    /// Reaches any holder of `role`, at any of `addresses`.
    pub fn dial_any(&self, role: Role, addresses: &[String]) -> Dialer {
        let credentials = self.clone();
        let tls = Arc::new(move || credentials.loaded().client.clone());
        Dialer { tls, expected: role.dns_name(), addresses: addresses.into(), next: Arc::default() }
    }

    /// Reaches `peer` and nobody else, even if another process has taken over its address.
    pub fn dial(&self, role: Role, peer: &Peer) -> Dialer {
        let any = self.dial_any(role, std::slice::from_ref(&peer.address));
        Dialer { expected: format!("{}.{}", peer.name, any.expected), ..any }
    }
}

impl Dialer {
    /// As [`Credentials::dial_any`], for a caller that has no certificate.
    pub fn anonymous(roots: RootCertStore, role: Role, addresses: &[String]) -> Self {
        let config = speaking_http2(trusting(roots.into()).with_no_client_auth());
        let tls = Arc::new(move || config.clone());
        Self { tls, expected: role.dns_name(), addresses: addresses.into(), next: Arc::default() }
    }

    /// So that a server that answers, and is of no use, does not get every try.
    pub(crate) fn starting_anywhere(self) -> Self {
        Self { next: Arc::new(usize::from(rand::random::<u16>()).into()), ..self }
    }

    async fn connect(&self) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
        let mut failure = io::Error::other("no address is configured");
        for _ in 0..self.addresses.len() {
            // A reconnection starts with another address than the one that just failed.
            let address = &self.addresses[self.next.fetch_add(1, Relaxed) % self.addresses.len()];
            match timeout(CONNECT_TIMEOUT, self.handshake(address)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(stream) => return Ok(TokioIo::new(stream)),
                Err(error) => failure = io::Error::new(error.kind(), format!("cannot connect to {address}: {error}")),
            }
        }
        Err(failure)
    }

    async fn handshake(&self, address: &str) -> io::Result<TlsStream<TcpStream>> {
        let expected = ServerName::try_from(self.expected.clone()).map_err(io::Error::other)?;
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        TlsConnector::from((self.tls)()).connect(expected, tcp).await
    }

    /// One HTTP/2 connection, for requests that are passed on as they are.
    pub async fn http2(&self) -> io::Result<SendRequest<Body>> {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .max_send_buf_size(STREAM_WINDOW as usize)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, connection) = http.handshake(self.connect().await?).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(sender)
    }

    /// A gRPC channel that connects when first used, and again whenever its connection is lost.
    pub fn channel(self) -> Channel {
        Endpoint::from_static("http://loam.local")
            .origin(http::Uri::from_static("https://loam.local"))
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .connect_with_connector_lazy(tower::service_fn(move |_| {
                let dialer = self.clone();
                async move { dialer.connect().await }
            }))
    }
}

/// A channel to one of several equal peers. It moves on from a peer that is connected but of no use, as a server is
/// when it is cut off from the others.
pub struct AnyOf {
    dialer: Dialer,
    /// With how often it has been replaced.
    current: Mutex<(u64, Channel)>,
}

impl AnyOf {
    pub fn new(dialer: Dialer) -> Self {
        Self { current: Mutex::new((0, dialer.clone().channel())), dialer }
    }

    /// If `call` ends with UNAVAILABLE, the next goes to another peer.
    pub async fn call<T, F>(&self, call: impl FnOnce(Channel) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (used, channel) = self.current.lock().clone();
        call(channel).await.map(Response::into_inner).inspect_err(|status| {
            let mut current = self.current.lock();
            if status.code() == Code::Unavailable && current.0 == used {
                *current = (used + 1, self.dialer.clone().channel());
            }
        })
    }
}

/// One shared channel to each peer of a role.
pub struct Channels {
    credentials: Credentials,
    role: Role,
    open: Mutex<HashMap<Peer, Channel>>,
}

impl Channels {
    pub fn new(credentials: Credentials, role: Role) -> Self {
        Self { credentials, role, open: Mutex::default() }
    }

    pub fn to(&self, peer: &Peer) -> Channel {
        let mut open = self.open.lock();
        open.entry(peer.clone()).or_insert_with(|| self.credentials.dial(self.role, peer).channel()).clone()
    }

    /// Lets go of the peers that are no longer `wanted`.
    pub fn retain(&self, wanted: impl Fn(&Peer) -> bool) {
        self.open.lock().retain(|peer, _| wanted(peer));
    }
}
