//! What the agent and the controller both need to run as pods: logs, a health endpoint, and a clean stop.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use anyhow::Context;
use http_body_util::Full;
use hyper::{Response, StatusCode, body::Bytes, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

pub struct Service {
    /// Cancelled by SIGTERM or SIGINT.
    pub stop: CancellationToken,
    /// Cancel it to turn `/readyz` on.
    pub ready: CancellationToken,
}

/// Serves `/healthz`, `/readyz` and, where `metrics` gives any, `/metrics`.
pub async fn start(
    address: SocketAddr,
    metrics: impl Fn() -> Option<String> + Clone + Send + Sync + 'static,
) -> anyhow::Result<Service> {
    tracing_subscriber::fmt().with_target(false).init();
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with no toolchain beyond cc")]
    rustls::crypto::ring::default_provider().install_default().ok();

    let service = Service { stop: CancellationToken::new(), ready: CancellationToken::new() };
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, stop) = (signal(kind)?, service.stop.clone());
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }

    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let ready = service.ready.clone();
    let answer = move |path: &str| match path {
        "/readyz" if !ready.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into()),
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
        "/metrics" if let Some(text) = metrics() => (StatusCode::OK, text),
        _ => (StatusCode::NOT_FOUND, "not found\n".into()),
    };
    tokio::spawn(serve(listener, answer));
    Ok(service)
}

async fn serve(listener: TcpListener, answer: impl Fn(&str) -> (StatusCode, String) + Clone + Send + Sync + 'static) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely; trying again at once would spin.
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let answer = answer.clone();
        let respond = service_fn(move |request: hyper::Request<_>| {
            let (status, text) = answer(request.uri().path());
            let mut response = Response::new(Full::<Bytes>::from(text));
            *response.status_mut() = status;
            response.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static("text/plain"));
            async { Ok::<_, Infallible>(response) }
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), respond));
    }
}
