//! The hub: the namespaces that hold the whole lab, with the control plane, the registry and the bridge.
//!
//! Its first process is PID 1 there. When that ends, the kernel ends every other one and drops their mounts.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{cgroups, pki};
use crate::layout::{self, HUB_ADDRESS, REGISTRY, SERVICE_ADDRESS, state};
use crate::process::{Run, poll};
use crate::tools;

const ETCD: &str = "http://127.0.0.1:2379";
/// High enough that Kubernetes' own rate limits never show in a measurement.
const RATE_LIMITS: [&str; 2] = ["--kube-api-qps=1000", "--kube-api-burst=2000"];

/// The hub's PID 1, as this machine numbers it, if the lab is up.
pub fn pid() -> Option<i32> {
    let pid = fs::read_to_string(state("hub.pid")).ok()?.parse().ok()?;
    // The number may have gone to another process since.
    let command_line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    (command_line == format!("{}\0hub\0", state("lab").display())).then_some(pid)
}

fn running() -> Result<i32> {
    pid().context("the lab is down; start it with `integration/lab up`")
}

/// Moves this thread, and whatever it starts from now on, to the lab's network.
pub fn enter_network() -> Result<()> {
    Ok(setns(
        File::open(format!("/proc/{}/ns/net", running()?))?,
        CloneFlags::CLONE_NEWNET,
    )?)
}

pub(super) fn start() -> Result<()> {
    // A copy, so that the lab outlives a rebuild or removal of the checkout that started it.
    fs::copy(std::env::current_exe()?, state("lab"))?;
    let namespaces = [
        "unshare", "--net", "--pid", "--mount", "--uts", "--ipc", "--fork",
    ];
    detach(
        Command::new("setsid")
            .arg("--fork")
            .args(namespaces)
            .arg(state("lab"))
            .arg("hub"),
        "hub",
    )?;
    poll("the hub is up", Duration::from_secs(30), pid)
        .with_context(|| fs::read_to_string(layout::log("hub")).unwrap_or_default())
        .map(drop)
}

/// Starts one of the lab's own hidden commands in the hub, to run on after the caller has ended.
pub(super) fn spawn(arguments: &[&str], log: &str) -> Result<()> {
    detach(
        command()?
            .args(["setsid", "--fork"])
            .arg(state("lab"))
            .args(arguments),
        log,
    )
}

/// A command that runs its arguments in the hub.
pub(super) fn command() -> Result<Command> {
    let mut command = Command::new("nsenter");
    command.args([
        "--target",
        &running()?.to_string(),
        "--net",
        "--pid",
        "--mount",
        "--uts",
        "--ipc",
    ]);
    Ok(command)
}

fn detach(command: &mut Command, log: &str) -> Result<()> {
    command
        .env_clear()
        .env("PATH", layout::SYSTEM_PATH)
        .env(layout::HOME_VARIABLE, layout::home())
        .current_dir("/");
    let status = log_to(command, log)?.status()?;
    ensure!(
        status.success(),
        "cannot start {log}; see {}",
        layout::log(log).display()
    );
    Ok(())
}

fn log_to<'a>(command: &'a mut Command, name: &str) -> Result<&'a mut Command> {
    let log = File::options()
        .create(true)
        .append(true)
        .open(layout::log(name))?;
    Ok(command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log))
}

pub(super) fn stop() -> Result<()> {
    let Some(hub) = pid() else { return Ok(()) };
    kill(Pid::from_raw(hub), Signal::SIGKILL)?;
    // PID 1 is reaped only when the rest of its namespace has gone.
    poll("the hub has ended", Duration::from_secs(60), || {
        cgroups::thaw("");
        kill(Pid::from_raw(hub), None).is_err().then_some(())
    })
}

/// Runs `ip` commands, one a line.
pub(super) fn ip(options: &[&str], commands: &str) -> Result<()> {
    Command::new("ip")
        .args(options)
        .args(["-batch", "-"])
        .feed(commands)?
        .run()
        .map(drop)
}

/// The hub's PID 1.
pub fn main() -> Result<()> {
    ensure!(std::process::id() == 1, "the hub starts only through `up`");
    // Until /proc is replaced it is the machine's, and shows the number that the machine knows us by.
    let outer_pid = fs::read_link("/proc/self")?;
    cgroups::enter("hub")?;
    for (kind, path) in [("proc", "/proc"), ("tmpfs", "/run")] {
        Command::new("mount").args(["-t", kind, kind, path]).run()?;
    }
    ip(
        &[],
        &format!(
            "link set lo up
             address add {SERVICE_ADDRESS}/32 dev lo
             link add br0 address 02:00:00:00:01:00 type bridge
             address add {HUB_ADDRESS}/24 dev br0
             link set br0 up\n"
        ),
    )?;
    fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;

    for (name, mut server) in [("registry", registry()?), ("etcd", etcd())] {
        log_to(&mut server, name)?.process_group(0).spawn()?;
    }
    let mut api_server = start_api_server()?;
    fs::write(state("hub.pid"), outer_pid.as_os_str().as_encoded_bytes())?;

    let mut ready = Command::new(tools::kubernetes().join("kubectl"));
    ready
        .args(["get", "--raw=/readyz", "--kubeconfig"])
        .arg(layout::kubeconfig("admin"));
    poll("the API server is ready", super::START_TIMEOUT, || {
        ready.run().ok()
    })?;
    log_to(&mut controller_manager(), "kube-controller-manager")?.spawn()?;
    log_to(&mut component("kube-scheduler"), "kube-scheduler")?.spawn()?;

    // Orphans become PID 1's children, and someone must reap them.
    loop {
        if nix::sys::wait::wait()?.pid() == Some(api_server) {
            // As a kubelet would for its static pod.
            std::thread::sleep(Duration::from_secs(1));
            api_server = start_api_server()?;
        }
    }
}

fn start_api_server() -> Result<Pid> {
    let pid = log_to(&mut api_server()?, "kube-apiserver")?
        .process_group(0)
        .spawn()?
        .id();
    fs::write(state("kube-apiserver.pid"), pid.to_string())?;
    Ok(Pid::from_raw(pid.try_into()?))
}

/// How often the API server has been started in this cluster.
pub fn api_server_starts() -> usize {
    fs::read_to_string(layout::log("kube-apiserver"))
        .unwrap_or_default()
        .matches("] Version: v")
        .count()
}

/// The hub starts it again a second later.
pub fn kill_api_server() -> Result<()> {
    let pid = fs::read_to_string(state("kube-apiserver.pid"))?;
    command()?
        .args(["bash", "-c", r#"kill -KILL "$0""#, &pid])
        .run()
        .map(drop)
}

fn registry() -> Result<Command> {
    let config = json!({
        "version": "0.1", "log": {"level": "warn"}, "http": {"addr": REGISTRY},
        "storage": {"filesystem": {"rootdirectory": state("registry")}, "delete": {"enabled": true}},
    });
    fs::write(state("registry.json"), config.to_string())?;
    let mut command = tools::from_root(&tools::server_root(), "docker-registry");
    command.arg("serve").arg(state("registry.json"));
    Ok(command)
}

fn etcd() -> Command {
    let mut command = tools::from_root(&tools::server_root(), "etcd");
    command.args([
        "--listen-client-urls",
        ETCD,
        "--advertise-client-urls",
        ETCD,
    ]);
    command
        .args(["--listen-peer-urls", "http://127.0.0.1:2380", "--data-dir"])
        .arg(state("etcd"));
    command
}

fn api_server() -> Result<Command> {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy",
        "omitStages": ["RequestReceived"], "rules": [{"level": "Metadata"}],
    });
    fs::write(state("audit-policy.json"), policy.to_string())?;

    let mut command = Command::new(tools::kubernetes().join("kube-apiserver"));
    command
        .args(["--etcd-servers", ETCD, "--advertise-address", HUB_ADDRESS])
        .args([
            "--secure-port=443",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--allow-privileged",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-aggregator-routing",
            // Readers keep an offset into the log, so it must not rotate under them.
            "--audit-log-maxsize=100000",
        ]);
    for (flag, path) in [
        ("--tls-cert-file", pki::file("apiserver.crt")),
        ("--tls-private-key-file", pki::file("apiserver.key")),
        ("--client-ca-file", pki::file("ca.crt")),
        ("--service-account-key-file", pki::file("tokens.pub")),
        (
            "--service-account-signing-key-file",
            pki::file("tokens.key"),
        ),
        ("--kubelet-client-certificate", pki::file("admin.crt")),
        ("--kubelet-client-key", pki::file("admin.key")),
        ("--audit-policy-file", state("audit-policy.json")),
        ("--audit-log-path", layout::log("audit")),
    ] {
        command.arg(flag).arg(path);
    }
    Ok(command)
}

fn component(name: &str) -> Command {
    let mut command = Command::new(tools::kubernetes().join(name));
    command
        .args(["--leader-elect=false", "--secure-port=0"])
        .args(RATE_LIMITS);
    command.arg("--kubeconfig").arg(layout::kubeconfig(name));
    command
}

fn controller_manager() -> Command {
    let mut command = component("kube-controller-manager");
    command
        .arg("--use-service-account-credentials")
        .args(match super::grace() {
            super::Grace::Default => &[],
            super::Grace::Short => &[
                "--node-monitor-grace-period=15s",
                "--node-monitor-period=2s",
            ][..],
            // The TTL controller would rewrite every Node each time that the cluster passes a size.
            super::Grace::Endless => &[
                "--node-monitor-grace-period=24h",
                "--node-monitor-period=1m",
                "--controllers=*,-ttl-controller",
            ],
        });
    command.arg("--root-ca-file").arg(pki::file("ca.crt"));
    command
        .arg("--service-account-private-key-file")
        .arg(pki::file("tokens.key"));
    command
        .arg("--flex-volume-plugin-dir")
        .arg(state("flex-volumes"));
    command
}
