//! The HTTP endpoints. They ask for no credentials, so what a client can cost us is bounded.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Request, Response, StatusCode, body::Bytes, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    sync::{Mutex, Semaphore},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::Watchdog;

/// Gives the metrics in Prometheus's text format.
pub type Metrics = Arc<dyn Fn() -> String + Send + Sync>;

/// For each address, so that clients of a public one cannot crowd out the kubelet's probes.
const CONNECTIONS: usize = 16;
const CONNECTION_TIME: Duration = Duration::from_secs(10);
/// A scrape reads the whole fleet, and other work waits meanwhile.
const SCRAPE_PAUSE: Duration = Duration::from_millis(100);
const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

struct Endpoints {
    ready: CancellationToken,
    watchdog: Watchdog,
    metrics: Option<Metrics>,
    next_scrape: Mutex<Instant>,
}

impl Endpoints {
    async fn answer(&self, path: &str) -> (StatusCode, String) {
        match (path, &self.metrics) {
            ("/readyz", _) if !self.ready.is_cancelled() => {
                (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into())
            }
            ("/healthz" | "/readyz", _) => match self.watchdog.stuck() {
                Some(name) => (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    format!("stuck in {name}\n"),
                ),
                None => (StatusCode::OK, "ok\n".into()),
            },
            ("/metrics", Some(metrics)) => {
                let mut next = self.next_scrape.lock().await;
                sleep_until(*next).await;
                let text = metrics();
                *next = Instant::now() + SCRAPE_PAUSE;
                (StatusCode::OK, text)
            }
            _ => (StatusCode::NOT_FOUND, "not found\n".into()),
        }
    }

    async fn respond<B>(
        self: Arc<Self>,
        request: Request<B>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, text) = self.answer(request.uri().path()).await;
        let mut response = Response::new(Full::from(text));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(TEXT));
        Ok(response)
    }
}

pub async fn serve(
    listener: TcpListener,
    ready: CancellationToken,
    watchdog: Watchdog,
    metrics: Option<Metrics>,
) {
    let endpoints = Arc::new(Endpoints {
        ready,
        watchdog,
        metrics,
        next_scrape: Mutex::new(Instant::now()),
    });
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely; trying again at once would spin.
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let endpoints = endpoints.clone();
        let respond = service_fn(move |request| endpoints.clone().respond(request));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), respond);
        tokio::spawn(async move {
            timeout(CONNECTION_TIME, connection).await.ok();
            drop(place);
        });
    }
}
