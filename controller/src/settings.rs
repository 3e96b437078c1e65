//! The controller's settings. Each is a flag, an environment variable and a Helm value.

use clap::ArgAction;
use nodewright_api::{
    keys,
    node::NodeView,
    spec::{Effect, Taint},
    time::GoDuration,
};

/// The chart needs them too, for the controller's own tolerations.
const STARTUP_TAINTS: &str = include_str!("../../daemonset/chart/files/startup-taints.txt");

#[derive(Clone, Debug, clap::Parser)]
pub struct Settings {
    /// The gate, as key[=value]:Effect.
    #[arg(
        long,
        env,
        default_value = "nodewright.nvidia.com=runtime-required:NoSchedule"
    )]
    pub runtime_required_taint: Taint,
    /// Hand every node off: cordon it in the write that removes the gate.
    #[arg(long, env, default_value_t = false, action = ArgAction::Set)]
    pub cordon_post_runtime: bool,
    /// Run packages again after every reboot, for hosts that do not keep /etc.
    #[arg(long, env, default_value_t = false, action = ArgAction::Set)]
    pub reapply_on_reboot: bool,
    /// Secrets in the controller's namespace with which agents pull packages.
    #[arg(long, env, value_delimiter = ',')]
    pub image_pull_secret: Vec<String>,
    /// Taint keys that every resource tolerates on a gated node; `*` matches anything.
    #[arg(long, env, value_delimiter = ',', default_values = STARTUP_TAINTS.lines())]
    pub startup_taints: Vec<String>,
    /// How long a node waits after its first rolled-back disruption. It doubles with each further one.
    #[arg(long, env, default_value = "2m")]
    pub disruption_backoff: GoDuration,
    /// Power a retired node's host off.
    #[arg(long, env, default_value_t = false, action = ArgAction::Set)]
    pub retire_power_off: bool,
    /// Make deleting a Node retire it, through a finalizer.
    #[arg(long, env, default_value_t = false, action = ArgAction::Set)]
    pub retire_on_node_delete: bool,
    /// The server that answers `holdWhile` queries, as http://host:port[/prefix].
    #[arg(long, env, default_value = "")]
    pub prometheus_url: String,
    /// The node that this replica runs on, which is not the first to get a change.
    #[arg(long, env)]
    pub node_name: Option<String>,
}

impl Settings {
    /// The taint that we add, then the legacy one, which we only remove.
    pub fn gates(&self) -> [Taint; 2] {
        [
            self.runtime_required_taint.clone(),
            Taint::new(keys::LEGACY_PREFIX, "runtime-required", Effect::NoSchedule),
        ]
    }

    pub fn is_gated(&self, node: &NodeView) -> bool {
        let gates = self.gates();
        node.taints().any(|taint| gates.contains(taint))
    }
}

impl Default for Settings {
    fn default() -> Self {
        clap::Parser::parse_from(["nodewright-controller"])
    }
}
