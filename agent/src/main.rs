use std::{fs::File, net::SocketAddr, os::fd::AsRawFd};

use anyhow::Context;
use clap::Parser;
use nodewright_agent::{
    engine,
    host::{self, LinuxHost},
    link::Link,
    logbook,
};

/// Runs packages on the host of one node. It belongs in the chart's DaemonSet: it configures and reboots whatever
/// machine it is started on.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The node that this host is.
    #[arg(long, env = "NODE_NAME")]
    node: String,
    #[arg(long, env, default_value = "127.0.0.1:9741")]
    health_address: SocketAddr,
    #[command(flatten)]
    host: host::Settings,
}

fn main() -> anyhow::Result<()> {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|verb| verb == "logs")
    {
        return Ok(logbook::Query::parse_from(std::env::args_os().skip(1)).answer()?);
    }
    let arguments = Arguments::parse();
    let mut config = kube::Config::incluster_env().context("the agent runs only as a pod")?;
    let runner =
        File::open(std::env::current_exe()?.with_file_name(host::RUNNER)).context(host::RUNNER)?;

    // The kubelet rotates the token in the pod's own file system, which we are about to leave. These two keep it
    // mounted and within reach.
    let _pod_mounts = File::open("/proc/self/ns/mnt")?;
    let account = File::open("/var/run/secrets/kubernetes.io/serviceaccount")?;
    let in_account = |name: &str| format!("/proc/self/fd/{}/{name}", account.as_raw_fd());
    config.auth_info.token_file = Some(in_account("token"));
    config.root_cert_file = Some(in_account("ca.crt").into());
    // A proxy in the environment is for registries.
    config.proxy_url = None;
    host::enter()?;
    let linked = logbook::link_reader();

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        let service = nodewright_service::Service::start()?;
        service.serve(arguments.health_address, None).await?;
        linked
            .inspect_err(
                |error| tracing::warn!(%error, "`kubectl nodewright package logs` will not work"),
            )
            .ok();
        let namespace = config.default_namespace.clone();
        let client =
            nodewright_service::client(config.clone(), nodewright_service::Persistence::Polite)?;
        let link = Link {
            client,
            config: config.into(),
            namespace,
            node: arguments.node,
        };
        let host = LinuxHost::new(
            arguments.host,
            format!("/proc/self/fd/{}", runner.as_raw_fd()).into(),
        );
        service
            .stop
            .run_until_cancelled(engine::run(host, link, service.ready, service.watchdog))
            .await
            .unwrap_or(Ok(()))
    });
    // Threads that wait for steps are left behind; the steps go on, and the next agent re-attaches.
    runtime.shutdown_background();
    result
}
