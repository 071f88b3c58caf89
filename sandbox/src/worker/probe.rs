//! The wakeup probe: asks until the actor says that it is ready.

use std::{
    io,
    time::{Duration, Instant},
};

use http::{Request, StatusCode, header};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use loam_proto::v1::{HttpGetAction, WakeupProbe};
use tokio::time::{sleep, timeout};

use crate::Link;

/// Of the first attempt. Each one that runs out doubles it, so that a slow answer is heard in the end.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(250);

/// Fails with what the last attempt found.
pub(super) async fn wait(link: Link, probe: WakeupProbe) -> Result<(), String> {
    let target = probe.http_get.unwrap_or_default();
    let (began, limit) = (Instant::now(), Duration::from_secs(probe.timeout_seconds.unsigned_abs().into()));
    let mut patience = ATTEMPT_TIMEOUT;
    loop {
        let found = match timeout(patience.min(limit), get(&link, &target)).await {
            Ok(Ok(StatusCode::OK)) => return Ok(()),
            Ok(Ok(status)) => format!("status {status}"),
            Ok(Err(error)) => error.to_string(),
            Err(_) => {
                patience *= 2;
                "no answer".to_owned()
            }
        };
        if began.elapsed() >= limit {
            let HttpGetAction { path, port } = target;
            return Err(format!("its wakeup probe, GET {path} on port {port}, did not pass in {limit:?}: {found}"));
        }
        // Asking costs the sandbox CPU that a slow start needs.
        sleep((began.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(50))).await;
    }
}

async fn get(link: &Link, target: &HttpGetAction) -> io::Result<StatusCode> {
    let request = Request::get(&target.path).header(header::HOST, "localhost").header(header::CONNECTION, "close");
    let request = request.body(String::new()).map_err(io::Error::other)?;
    let stream = TokioIo::new(link.connect(target.port.try_into().map_err(io::Error::other)?).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    let status = response.status();
    // Hanging up on a server that is still writing would hand it an error.
    let mut body = response.into_body();
    tokio::spawn(timeout(ATTEMPT_TIMEOUT, async move { while let Some(Ok(_)) = body.frame().await {} }));
    Ok(status)
}
