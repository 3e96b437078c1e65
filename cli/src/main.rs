use anyhow::Context;
use clap::{Parser, Subcommand};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client};

/// NodeWright from kubectl.
#[derive(Parser)]
#[command(name = "kubectl nodewright", bin_name = "kubectl nodewright", version)]
struct Arguments {
    /// The namespace that the chart is installed in.
    #[arg(short, long, global = true, default_value = "nodewright")]
    namespace: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the plugin's version, and the image that the cluster runs.
    Version,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments { namespace, command: Command::Version } = Arguments::parse();
    println!("plugin:     {}", env!("CARGO_PKG_VERSION"));
    let deployments = Api::<Deployment>::namespaced(Client::try_default().await?, &namespace);
    let missing = || format!("no controller found in namespace {namespace}");
    let controller = deployments.get_opt("nodewright-controller").await?.with_context(missing)?;
    let image = controller.spec.and_then(|spec| spec.template.spec?.containers.pop()?.image);
    println!("controller: {}", image.with_context(missing)?);
    Ok(())
}
