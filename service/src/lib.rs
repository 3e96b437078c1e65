//! What the agent and the controller both need to run as pods: logs, a health endpoint, and a clean stop.

mod client;
mod http;
mod retry;
mod watchdog;

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use self::{
    client::{Persistence, SILENCE_DEADLINE, client, watch_config},
    http::Metrics,
    retry::Retry,
    watchdog::{Turn, Watchdog},
};

/// Nothing tells us when a port comes free.
const PORT_RETRY: Duration = Duration::from_millis(100);

pub struct Service {
    /// Cancelled by SIGTERM or SIGINT.
    pub stop: CancellationToken,
    /// Cancel it to turn `/readyz` on.
    pub ready: CancellationToken,
    /// `/healthz` fails while it knows of a loop that is stuck.
    pub watchdog: Watchdog,
}

impl Service {
    pub fn start() -> anyhow::Result<Self> {
        tracing_subscriber::fmt().with_target(false).init();
        // It fails only if a provider is installed already.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with no toolchain beyond cc"
        )]
        rustls::crypto::ring::default_provider()
            .install_default()
            .ok();

        let service = Self {
            stop: CancellationToken::new(),
            ready: CancellationToken::new(),
            watchdog: Watchdog::default(),
        };
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signal, stop) = (signal(kind)?, service.stop.clone());
            tokio::spawn(async move {
                signal.recv().await;
                stop.cancel();
            });
        }
        Ok(service)
    }

    /// Serves `/healthz`, `/readyz` and, if there are any, `/metrics`.
    pub async fn serve(&self, address: SocketAddr, metrics: Option<Metrics>) -> anyhow::Result<()> {
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        tokio::spawn(http::serve(
            listener,
            self.ready.clone(),
            self.watchdog.clone(),
            metrics,
        ));
        Ok(())
    }

    /// Like [`Self::serve`], but waits for as long as the address is taken. Replicas on one host share its ports.
    pub async fn serve_in_turn(
        &self,
        address: SocketAddr,
        metrics: Option<Metrics>,
    ) -> anyhow::Result<()> {
        let is_taken = |error: &std::io::Error| error.kind() == ErrorKind::AddrInUse;
        let mut told = false;
        loop {
            match self.serve(address, metrics.clone()).await {
                Err(error) if error.downcast_ref().is_some_and(is_taken) => {
                    if !std::mem::replace(&mut told, true) {
                        warn!(
                            "waiting for {address}: another replica on this node, or another program, has it"
                        );
                    }
                    tokio::time::sleep(PORT_RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }
}
