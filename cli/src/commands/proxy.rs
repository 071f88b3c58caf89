use std::{convert::Infallible, net::Ipv4Addr};

use anyhow::{Result, anyhow};
use clap::Args;
use http::{HeaderMap, Request, Response, StatusCode, header, uri::Authority};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use loam_proto::chain;
use tonic::body::Body;

use crate::Client;

/// Reach actors with plain HTTP on loopback
///
/// Passes each request to the cluster's router under your certificate. Name the actor in a header:
///
///   curl -H 'ate-target-actor: demo/counter-1' localhost:8000/
///
/// Every program on this machine can use the port. Web pages cannot: a request for another host, or from another
/// origin, is refused.
#[derive(Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Proxy {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
}

impl Proxy {
    pub async fn run(self, client: Client) -> Result<()> {
        let listener = loam_identity::listen((Ipv4Addr::LOCALHOST, self.port).into()).await;
        let listener = listener.map_err(|error| anyhow!("{}; choose another with --port", chain(&error)))?;
        client.credentials()?;
        client.keep_certificate_fresh();
        eprintln!("Proxying http://{} to the router", listener.local_addr()?);
        loop {
            let (connection, _) = listener.accept().await?;
            let _ = connection.set_nodelay(true);
            let client = client.clone();
            let service = service_fn(move |request| pass_on(client.clone(), request));
            tokio::spawn(async move {
                auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(connection), service).await
            });
        }
    }
}

async fn pass_on(client: Client, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let refusal = |status, text: String| {
        let mut response = Response::new(Body::new(text));
        *response.status_mut() = status;
        response
    };
    if !is_local(request.uri().authority(), request.headers()) {
        let text = "loam proxy serves only requests to localhost that come from no other origin\n";
        return Ok(refusal(StatusCode::FORBIDDEN, text.into()));
    }
    if let Err(error) = client.router().await {
        return Ok(refusal(StatusCode::BAD_GATEWAY, format!("the router cannot be reached: {error}\n")));
    }
    Ok(match client.send(request.map(Body::new)).await {
        Ok(response) => response.map(Body::new),
        Err(_) => refusal(
            StatusCode::BAD_GATEWAY,
            "the connection to the router broke, and the request may have been delivered\n".into(),
        ),
    })
}

/// A web page can reach loopback in two ways: from its own origin, or under a name of its own that points here.
fn is_local(authority: Option<&Authority>, headers: &HeaderMap) -> bool {
    let named = headers.get_all(header::HOST).into_iter().map(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(hosts) = authority.cloned().map(Some).into_iter().chain(named).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let loopback = |host: &Authority| {
        ["localhost", "127.0.0.1", "[::1]"].iter().any(|ours| host.host().eq_ignore_ascii_case(ours))
    };
    let own_origin = |origin| hosts.iter().all(|host| format!("http://{host}") == origin);
    !hosts.is_empty()
        && hosts.iter().all(loopback)
        && headers.get_all(header::ORIGIN).into_iter().cloned().all(own_origin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_host_without_a_foreign_origin_is_served() {
        let local = |host: &str, origin: Option<&str>| {
            let pairs = [(header::HOST, Some(host)), (header::ORIGIN, origin)];
            is_local(
                None,
                &pairs.into_iter().filter_map(|(name, value)| Some((name, value?.parse().unwrap()))).collect(),
            )
        };
        assert!(local("localhost:8000", None) && local("127.0.0.1", None) && local("[::1]:8000", None));
        assert!(local("localhost:8000", Some("http://localhost:8000")));
        for host in ["example.com", "localhost.example.com:8000", ""] {
            assert!(!local(host, None), "{host}");
        }
        for origin in ["https://example.com", "null", "http://localhost:3000"] {
            assert!(!local("localhost:8000", Some(origin)), "{origin}");
        }
    }
}
