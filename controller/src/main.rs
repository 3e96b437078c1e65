use std::net::{IpAddr, SocketAddr};

use clap::Parser;
use nodewright_controller::{
    run::{self, Scraper},
    settings::Settings,
};
use nodewright_service::Service;

/// Admits nodes, marks and drains them, and writes status.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// This replica's name in the leader election.
    #[arg(long, env = "POD_NAME")]
    identity: String,
    /// Where to serve /healthz, /readyz and /metrics.
    #[arg(long, env, default_value = "127.0.0.1:9742")]
    health_address: SocketAddr,
    /// A second address to serve them on, with the same port, for Prometheus.
    #[arg(long, env)]
    metrics_ip: Option<IpAddr>,
    #[command(flatten)]
    settings: Settings,
}

// The work is small and waits on the API server; a thread for each core of a large node would only take memory.
#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let Arguments {
        identity,
        health_address,
        metrics_ip,
        settings,
    } = Arguments::parse();
    let (service, scraper) = (Service::start()?, Scraper::default());
    let second = metrics_ip
        .filter(|ip| *ip != health_address.ip())
        .map(|ip| (ip, health_address.port()).into());
    // Of two replicas on one node only the one with the port stands for election, so a scrape never misses the leader.
    for address in [health_address].into_iter().chain(second) {
        let serving = service.serve_in_turn(address, Some(scraper.metrics()));
        let Some(served) = service.stop.run_until_cancelled(serving).await else {
            return Ok(());
        };
        served?;
    }
    run::campaign(
        kube::Config::infer().await?,
        identity,
        settings,
        service,
        scraper,
    )
    .await
}
