use std::net::SocketAddr;

use clap::Parser;
use nodewright_controller::{run, settings::Settings};

/// Admits nodes, marks and drains them, and writes status.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// This replica's name in the leader election.
    #[arg(long, env = "POD_NAME")]
    identity: String,
    #[arg(long, env, default_value = "127.0.0.1:9742")]
    health_address: SocketAddr,
    #[command(flatten)]
    settings: Settings,
}

// The work is small and waits on the API server; a thread for each core of a large node would only take memory.
#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let service = nodewright_service::start(arguments.health_address, || None).await?;
    run::campaign(kube::Config::infer().await?, arguments.identity, arguments.settings, service).await
}
