//! `lab demo`: a node's hand-off, two reboots, and two bad changes with their reverts.
//! Everything shown is read from the cluster as it happens.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodewright_integration::{
    HOSTS, Harm, Lab, NodeFacts, condition, daemon_set, manifest, must, pod,
};

const GPU_SETUP: &str = r#"apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata: {name: gpu-setup}
spec:
  runtimeRequired: true
  runtimeRequiredCordonAfter: true
  packages:
    tuning:
      version: 1.0.0
      configMap:
        apply.sh: |
          sysctl -w net.core.somaxconn=8192
          echo "tuned $(hostname), where PID 1 is $(cat /proc/1/comm)"
        apply_check.sh: test "$(sysctl -n net.core.somaxconn)" = 8192
"#;

const KERNEL_UPDATE: &str = r#"apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata: {name: kernel-update}
spec:
  nodeSelectors: {matchLabels: {pool: update}}
  interruptionBudget: {count: 1}
  packages:
    kernel:
      version: 1.0.0
      interrupt: {type: reboot}
      configMap:
        apply.sh: echo "this is where a new kernel would be installed"
"#;

const LIMITS: &str = r#"apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata: {name: limits}
spec:
  nodeSelectors: {matchLabels: {pool: limits}}
  packages:
    memlock:
      version: 1.0.0
      configInterrupts: {config.sh: {type: noop}}
      configMap:
        config.sh: |
          set -eu
          mkdir -p /etc/security/limits.d && cd /etc/security/limits.d
          echo '* soft memlock unlimited' > memlock.conf
          grep -q memlock memlock.conf 2>&1
"#;

const NODES: &str = "get nodes -o custom-columns=NAME:.metadata.name,CORDONED:.spec.unschedulable,TAINTS:.spec.taints[*].key";
const PODS: &str =
    "get pods -o custom-columns=NAME:.metadata.name,STATUS:.status.phase,NODE:.spec.nodeName";

pub fn run(lab: &Lab) -> Result<()> {
    hand_off(lab)?;
    reboots(lab)?;
    revert(lab)?;
    broken_kubelet(lab)?;
    say("That is all. `integration/lab up` starts a cluster that stays, to try things on.");
    Ok(())
}

fn hand_off(lab: &Lab) -> Result<()> {
    say(
        "Three nodes have joined with the runtime-required taint, so a workload meant for w1 is Pending.",
    );
    lab.apply(daemon_set("device-plugin"));
    lab.create_pod(&pod("workload", "w1"));
    wait_unschedulable(lab, "untolerated taint");
    kubectl(lab, NODES);
    kubectl(lab, PODS);

    say(
        "This resource must complete before a node takes work, and asks for a hand-off to a validator.",
    );
    let mut history = lab.record_nodes();
    let start = apply(lab, GPU_SETUP);
    let released = history
        .first("w1 is released", |node| {
            node.name_any() == "w1" && !node.is_gated()
        })
        .seen;

    say("The agent ran the package on the host. Its output is in the host's journal.");
    let journal = "journalctl -o cat SYSLOG_IDENTIFIER=nodewright NODEWRIGHT_RESOURCE=gpu-setup";
    let since = lab.resource("gpu-setup")["metadata"]["creationTimestamp"].to_string();
    show(
        &format!("w1# {journal}"),
        &lab.wait_on("w1", &format!("{journal} --since=@$(date -d {since} +%s)")),
    );

    say("Each agent reports through its node's Lease, the only object that it may write.");
    lab.wait_status("gpu-setup", "complete");
    kubectl(
        lab,
        "get leases -n nodewright -l nodewright.nvidia.com/role=report -L nodewright.nvidia.com/status",
    );
    show(
        "w1's report says",
        &lab.payload("w1")["resources"]["gpu-setup"].to_string(),
    );

    say(&format!(
        "The controller swapped the taint for a cordon in one write, {:.2?} after the apply.",
        released - start
    ));
    let versions = history.of("w1");
    ensure!(
        versions
            .iter()
            .all(|node| node.is_gated() || node.is_cordoned()),
        "w1 was open for a moment"
    );
    let mut states: Vec<_> = versions.iter().map(marks).collect();
    states.dedup();
    show("every state that w1 has been stored in", &states.join("\n"));
    kubectl(lab, "get nodewrights");

    say("DaemonSets tolerate a cordon, so the device plugin starts. The workload still waits.");
    HOSTS
        .iter()
        .for_each(|host| lab.wait_running("device-plugin", host));
    ensure!(
        !lab.is_running("workload", "w1"),
        "the workload did not wait"
    );
    kubectl(lab, PODS);

    say("A validator finds the nodes healthy and uncordons them. Now the workload runs.");
    kubectl(lab, "uncordon w1 w2 w3");
    lab.wait_running("workload", "w1");
    kubectl(lab, PODS);
    Ok(())
}

fn reboots(lab: &Lab) -> Result<()> {
    let pool @ [serving, cordoned] = lab.spare_hosts();
    say(&format!(
        "Later, {serving} and {cordoned} need a reboot. An admin has cordoned {cordoned} for a repair."
    ));
    kubectl(
        lab,
        &format!("label nodes {serving} {cordoned} pool=update"),
    );
    kubectl(lab, &format!("cordon {cordoned}"));

    say("With a budget of one, they are drained and rebooted in turn.");
    let mut history = lab.record_nodes();
    let boots = pool.map(|host| lab.boot_id(host));
    let mut shown = pool.map(|host| progress(&lab.node(host)));
    let start = apply(lab, KERNEL_UPDATE);
    let (mut read, mut complete) = (0, [false; 2]);
    while complete != [true; 2] {
        let version = history.nth(read);
        read += 1;
        let Some(index) = pool
            .iter()
            .position(|host| *host == version.object.name_any())
        else {
            continue;
        };
        let state = progress(&version.object);
        complete[index] = version.object.status_of("kernel-update") == Some("complete");
        if state != shown[index] {
            println!(
                "    {:5.1} s  {}  {state}",
                (version.seen - start).as_secs_f32(),
                pool[index]
            );
            shown[index] = state;
        }
    }
    for (host, boot) in pool.iter().zip(boots) {
        ensure!(lab.boot_id(host) != boot, "{host} did not reboot");
        lab.wait_booted(host);
    }
    lab.wait_node(serving, "is uncordoned", |node| !node.is_cordoned());
    lab.wait_status("kernel-update", "complete");
    ensure!(
        lab.node(cordoned).is_cordoned(),
        "the admin's cordon was lifted"
    );

    say(&format!(
        "Both have rebooted. {serving} is back in service; the cordon on {cordoned} is the admin's, and stays."
    ));
    kubectl(lab, "get nodes");
    kubectl(lab, "get nodewrights");
    Ok(())
}

fn revert(lab: &Lab) -> Result<()> {
    let host = "w1";
    say(&format!(
        "{host} gets a shell script, and is drained whenever that is edited."
    ));
    kubectl(lab, &format!("uncordon {host}"));
    kubectl(lab, &format!("label node {host} pool=limits --overwrite"));
    apply(lab, LIMITS);
    lab.wait_status("limits", "complete");

    say(
        "Someone makes a bad edit: the file's name has a slash in it. The node stays out, and `why` explains.",
    );
    apply(lab, &LIMITS.replace("> memlock.conf", "> gpu/memlock.conf"));
    lab.wait_status("limits", "erroring");
    let why = lab.plugin(&format!("why {host}"));
    show(&format!("$ kubectl nodewright why {host}"), &why);
    ensure!(
        why.contains("gpu/memlock.conf: No such file") && lab.node(host).is_cordoned(),
        "the failure is not shown"
    );

    say("The revert is the earlier manifest, and nothing else.");
    let start = apply(lab, LIMITS);
    lab.wait_status("limits", "complete");
    ensure!(!lab.node(host).is_cordoned(), "{host} was not given back");
    say(&format!(
        "{host} is back in service, {:.2?} after the revert.",
        start.elapsed()
    ));
    kubectl(lab, "nodewright status limits");
    Ok(())
}

fn broken_kubelet(lab: &Lab) -> Result<()> {
    say("All three nodes serve, and get a script that tunes their kubelets.");
    kubectl(lab, "uncordon w1 w2 w3");
    lab.prepare_for(Harm::Kubelet);
    say("Someone mistypes a kubelet flag. No budget or other setting is there to help.");
    apply(
        lab,
        &format!("{:#}", manifest("tuning", Harm::Kubelet.spec(true))),
    );
    let is_stopped =
        || (condition(&lab.resource("tuning"), "RolloutStopped")["status"] == "True").then_some(());
    lab.wait_up_to(
        Duration::from_secs(120),
        "the rollout has stopped",
        is_stopped,
    );
    let [host] = lab.harmed_hosts()[..] else {
        bail!("the change reached {:?}", lab.harmed_hosts());
    };
    say(&format!(
        "It has reached {host} alone, and the rollout has stopped."
    ));
    show(
        &format!("$ kubectl nodewright why {host}"),
        &lab.plugin(&format!("why {host}")),
    );
    kubectl(lab, "nodewright history tuning");

    say("The fix gets through, though that node's kubelet is dead.");
    let start = Instant::now();
    kubectl(lab, "nodewright undo tuning");
    lab.wait_status("tuning", "complete");
    let node = lab.node(host);
    ensure!(node.is_ready() && !node.is_cordoned(), "{host} is not back");
    say(&format!(
        "{host} is back in service, {:.2?} after the undo.",
        start.elapsed()
    ));
    Ok(())
}

fn wait_unschedulable(lab: &Lab, reason: &str) {
    lab.wait("the scheduler has refused the workload", || {
        lab.find_pod("workload")
            .is_some_and(|pod| pod["status"]["conditions"].to_string().contains(reason))
    });
}

fn marks(node: &Node) -> String {
    let ours = node
        .taints()
        .iter()
        .filter(|taint| taint.key.contains("nodewright"));
    let mut marks: Vec<_> = ours
        .map(|taint| format!("tainted {}", taint.value.as_deref().unwrap_or_default()))
        .collect();
    marks.push(
        if node.is_cordoned() {
            "cordoned"
        } else {
            "not cordoned"
        }
        .into(),
    );
    marks.join(", ")
}

fn progress(node: &Node) -> String {
    format!(
        "boot {:.8}  {:<11}  {}",
        node.boot_id(),
        node.status_of("kernel-update").unwrap_or("-"),
        marks(node)
    )
}

fn say(text: &str) {
    println!("\n==> {text}");
}

fn show(heading: &str, output: &str) {
    println!("\n  {heading}");
    output.lines().for_each(|line| println!("    {line}"));
}

fn kubectl(lab: &Lab, arguments: &str) {
    show(
        &format!("$ kubectl {arguments}"),
        &must(lab.try_sh(&format!("set -f; kubectl {arguments}"))),
    );
}

/// Returns when `kubectl` started.
fn apply(lab: &Lab, manifest: &str) -> Instant {
    show("$ kubectl apply -f -", manifest);
    let start = Instant::now();
    lab.apply(manifest);
    start
}
