//! Bad changes: one for each thing that a change can break, each as a script with a good and a bad version.

use serde_json::{Value, json};

use super::{HOSTS, Lab, daemon_set, with};
use crate::layout::SERVICE_ADDRESS;

/// Each host on which a bad version starts writes the time here.
pub const TRIED: &str = "/lab/tried";
const DEVICE: &str = "example.com/gpu";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Harm {
    /// A drop-in with a mistyped flag, and a restart
    Kubelet,
    /// containerd is stopped
    Runtime,
    /// A restarted service crashes two seconds later
    Unit,
    /// IP forwarding is turned off
    Forwarding,
    /// The CNI configuration is removed
    Cni,
    /// A firewall rule refuses new connections to the API server
    Firewall,
    /// A firewall rule drops every packet
    Network,
    /// A DaemonSet's pod loses what its readiness probe looks for
    DaemonSet,
    /// A GPU is lost
    Device,
    /// The agent can no longer start
    Agent,
    /// The kubelet does not start at the next boot
    Boot,
}

impl Harm {
    /// The health check that is to find it.
    pub fn check(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::Runtime => "runtime",
            Self::Unit => "units",
            Self::Forwarding | Self::Cni => "pod-network",
            Self::Firewall => "api-server",
            Self::Network | Self::Agent => "agent",
            Self::DaemonSet => "pods",
            Self::Device => "devices",
            Self::Boot => "boot",
        }
    }

    /// No revert can reach such a node until someone has been to its console.
    pub fn deafens_agent(self) -> bool {
        matches!(self, Self::Network | Self::Agent | Self::Boot)
    }

    /// What breaks the host, and what mends it.
    fn scripts(self) -> (String, String) {
        let drop_in = "/etc/systemd/system/kubelet.service.d";
        let rule = |rule: &str| {
            (
                format!("iptables -I {rule}"),
                format!("while iptables -D {rule} 2>/dev/null; do :; done"),
            )
        };
        let pair = |bad: &str, good: &str| (bad.to_owned(), good.to_owned());
        let unit = |command: &str| {
            format!(
                "printf '[Service]\\nExecStart=sh -c \"{command}\"\\n' > /run/systemd/system/exporter.service"
            )
        };
        match self {
            Self::Kubelet => (
                format!(
                    "mkdir -p {drop_in}; echo raising the pod limit\n\
                     printf '[Service]\\nExecStart=\\nExecStart=/opt/kubernetes/kubelet --max-podz=250\\n' > {drop_in}/tuning.conf"
                ),
                format!("rm -f {drop_in}/tuning.conf"),
            ),
            Self::Runtime => pair("systemctl stop containerd", "systemctl start containerd"),
            Self::Unit => (unit("sleep 2; exit 1"), unit("exec sleep infinity")),
            Self::Forwarding => pair(
                "sysctl -w net.ipv4.ip_forward=0",
                "sysctl -w net.ipv4.ip_forward=1",
            ),
            Self::Cni => pair(
                "mkdir -p /etc/cni/old; mv /etc/cni/net.d/* /etc/cni/old",
                // containerd does not notice a file that is moved in.
                "cp /etc/cni/old/* /etc/cni/net.d 2>/dev/null || true",
            ),
            Self::Firewall => rule(&format!(
                "OUTPUT -d {SERVICE_ADDRESS} -p tcp --syn -j REJECT"
            )),
            Self::Network => rule("OUTPUT ! -o lo -j DROP"),
            Self::DaemonSet => pair("rm /lab/driver", "touch /lab/driver"),
            Self::Device => pair("echo 7 > /lab/gpus", "echo 8 > /lab/gpus"),
            Self::Agent => pair(
                "cd /var/lib/skyhook/.nodewright; pkill -KILL -f '^/nodewright-agent'; cp state.json /lab/state; echo '{\"format\":9}' > state.json",
                "[ ! -e /lab/state ] || mv /lab/state /var/lib/skyhook/.nodewright/state.json",
            ),
            Self::Boot => (
                format!(
                    "mkdir -p {drop_in}; printf '[Unit]\\nConditionPathExists=/nowhere\\n' > {drop_in}/tuning.conf"
                ),
                format!("rm -f {drop_in}/tuning.conf"),
            ),
        }
    }

    /// Only what would otherwise take 20 minutes to fail has a setting.
    pub fn spec(self, is_bad: bool) -> Value {
        let (bad, good) = self.scripts();
        let script = if is_bad {
            format!("date -u +%FT%T.%NZ >> {TRIED}\n{bad}")
        } else {
            good
        };
        let mut package = json!({"version": "1.0.0", "configMap": {"config.sh": script}});
        let interrupt = match self {
            Self::Kubelet => json!({"type": "service", "services": ["kubelet"]}),
            Self::Unit => json!({"type": "service", "services": ["exporter"]}),
            Self::Boot => json!({"type": "reboot"}),
            _ => Value::Null,
        };
        if !interrupt.is_null() {
            package["configInterrupts"] = json!({"config.sh": interrupt});
        }
        let spec = json!({"packages": {"tuning": package}});
        match self {
            Self::DaemonSet | Self::Device | Self::Boot => {
                with(spec, json!({"healthCheck": {"timeout": "15s"}}))
            }
            _ => spec,
        }
    }

    /// Mends a host from its console.
    pub fn repair(self) -> String {
        format!(
            "{}\nsystemctl daemon-reload; systemctl start kubelet",
            self.scripts().1
        )
    }
}

impl Lab {
    /// Has every host serve, with the good version of the change as the resource `tuning`.
    pub fn prepare_for(&self, harm: Harm) {
        for host in HOSTS {
            self.on(
                host,
                &format!(
                    "cat > /lab/undo <<'END'\n{}\nEND\ntouch /lab/driver; echo 8 > /lab/gpus",
                    harm.repair()
                ),
            );
            self.untaint(host, super::GATE);
        }
        if matches!(harm, Harm::DaemonSet | Harm::Forwarding) {
            self.run_driver_pods(0);
        }
        self.post_devices(harm);
        self.apply_resource("tuning", harm.spec(false));
        self.wait_status("tuning", "complete");
    }

    /// A DaemonSet whose pods are ready while their host has `/lab/driver`, from `delay` seconds after their start.
    pub fn run_driver_pods(&self, delay: u32) {
        let mut driver = daemon_set("driver");
        let pod = &mut driver["spec"]["template"]["spec"];
        pod["volumes"] = json!([{"name": "lab", "hostPath": {"path": "/lab"}}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "lab", "mountPath": "/lab"}]);
        pod["containers"][0]["readinessProbe"] = json!({"exec": {"command": ["test", "-e", "/lab/driver"]}, "periodSeconds": 1, "failureThreshold": 2, "timeoutSeconds": 5, "initialDelaySeconds": delay});
        self.apply(driver);
        self.wait("the driver's pods are ready", || {
            self.ready_driver_pods() == HOSTS.len() as u64
        });
    }

    pub fn ready_driver_pods(&self) -> u64 {
        let driver = self.get("/apis/apps/v1/namespaces/default/daemonsets/driver");
        driver
            .and_then(|it| it["status"]["numberReady"].as_u64())
            .unwrap_or(0)
    }

    /// Does a device plugin's work: the Node's status follows `/lab/gpus`.
    pub fn post_devices(&self, harm: Harm) {
        for host in HOSTS.into_iter().filter(|_| harm == Harm::Device) {
            let count = json!({DEVICE: self.on(host, "cat /lab/gpus")});
            self.patch(
                &format!("/api/v1/nodes/{host}/status"),
                json!({"status": {"capacity": count, "allocatable": count}}),
            );
        }
    }

    pub fn remove_devices(&self) {
        for host in HOSTS {
            self.patch(
                &format!("/api/v1/nodes/{host}/status"),
                json!({"status": {"capacity": {DEVICE: null}, "allocatable": {DEVICE: null}}}),
            );
        }
    }

    /// The hosts on which a bad version has started.
    pub fn harmed_hosts(&self) -> Vec<&'static str> {
        HOSTS
            .into_iter()
            .filter(|host| !self.lines(host, TRIED).is_empty())
            .collect()
    }
}
