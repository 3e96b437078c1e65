//! The faults, and the administrator who keeps the rollouts going.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;
use nodewright_integration::cluster::{host::Host, hub};
use nodewright_integration::layout::HUB_ADDRESS;
use nodewright_integration::{HOSTS, LEASES, Lab, NodeFacts, Process, json, must};

use super::evidence::{ADMIN_TAINT, Deed, Evidence, version_of};
use super::scene::{self, BASE, Fault, KERNEL};

const BALLAST: &str = "/var/lib/skyhook/ballast";

impl Fault {
    /// A fault, its host, and how long it lasts. One in ten outlasts a leader's Lease and a Node's grace period.
    pub fn draw(rng: &mut Rng) -> (Self, &'static str, Duration) {
        use Fault::*;
        let often = [
            FreezeController,
            FreezeAgent,
            DeleteGrant,
            DeleteReport,
            DeleteSlots,
            Cordon,
            Uncordon,
            Taint,
        ];
        let sometimes = [
            KillController,
            KillAgent,
            Partition,
            FillDisk,
            Gate,
            Pause,
            EditBase,
            Forge,
        ];
        let weighted = [
            often.repeat(12),
            sometimes.repeat(8),
            [CutPower, DeleteNode, EditKernel].repeat(3),
            vec![RestartApiServer],
        ];
        let fault = rng.choice(weighted.concat()).expect("there are faults");
        // A cordon is at risk only if it is still there when a disruption ends.
        let one_in = if fault == Cordon { 2 } else { 10 };
        let lasts = if rng.u8(..one_in) == 0 {
            17_000
        } else {
            rng.u64(300..3000)
        };
        (
            fault,
            HOSTS[rng.usize(..HOSTS.len())],
            Duration::from_millis(lasts),
        )
    }
}

pub struct Chaos<'a> {
    lab: &'a Lab,
    /// Faults that last, by when they end.
    active: BTreeSet<(Instant, Fault, &'static str)>,
    evidence: Evidence,
}

impl<'a> Chaos<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        let mut chaos = Self {
            lab,
            active: BTreeSet::new(),
            evidence: Evidence::default(),
        };
        [BASE, KERNEL]
            .into_iter()
            .for_each(|resource| chaos.edit(resource));
        chaos
    }

    fn edit(&mut self, resource: &'static str) {
        let edits = self.evidence.edits.entry(resource).or_default();
        self.lab
            .apply_resource(resource, scene::spec(resource, edits.len() as u32 + 1));
        edits.push(Timestamp::now());
    }

    /// False if there was nothing to strike.
    pub fn strike(&mut self, fault: Fault, host: &'static str, lasts: Duration) -> bool {
        use Fault::*;
        let lab = self.lab;
        if self
            .active
            .iter()
            .any(|(_, it, on)| *it == fault && (*on == host || fault == Pause))
        {
            return false;
        }
        let delete = |path: String| lab.get(&path).map(|_| lab.delete(&path)).is_some();
        let struck = match fault {
            KillController => self.signal(host, Process::controller_on(host), "KILL"),
            FreezeController => self.signal(host, Process::controller_on(host), "STOP"),
            KillAgent => self.signal(host, Process::agent(host), "KILL"),
            FreezeAgent => self.signal(host, Process::agent(host), "STOP"),
            CutPower => {
                lab.cut_power(host);
                true
            }
            Partition => lab
                .try_on(
                    host,
                    &format!("iptables -I INPUT -s {HUB_ADDRESS} -j DROP; iptables -I OUTPUT ! -o lo -j DROP"),
                )
                .is_ok(),
            FillDisk => lab.try_on(host, &format!("! cat /dev/zero > {BALLAST}")).is_ok(),
            RestartApiServer => {
                must(hub::kill_api_server());
                lab.wait("the API server has gone", || lab.get_text("/readyz").is_err());
                lab.wait_up_to(Duration::from_secs(120), "the API server is back", || lab.get_text("/readyz").ok());
                true
            }
            DeleteGrant => delete(format!("{LEASES}/grant.{host}")),
            DeleteReport => delete(format!("{LEASES}/{host}")),
            DeleteSlots => delete(format!("{LEASES}/nodewright.slots")),
            DeleteNode => delete(format!("/api/v1/nodes/{host}")),
            Forge => {
                let other = if host == HOSTS[0] { HOSTS[1] } else { HOSTS[0] };
                let edit = json!({"metadata": {"annotations": {"example.com/forged": Timestamp::now()}}});
                lab.as_agent(host).map(|request| request("PATCH", &format!("{LEASES}/{other}"), &edit)).is_some()
            }
            Cordon => self.admin(host, Deed::Cordon),
            Uncordon => self.admin(host, Deed::Uncordon),
            Taint => self.admin(host, Deed::Taint),
            Gate => self.admin(host, Deed::Gate),
            Pause => self.pause(json!("true")),
            EditBase | EditKernel => {
                self.edit(if fault == EditBase { BASE } else { KERNEL });
                true
            }
        };
        if struck {
            self.active.insert((Instant::now() + lasts, fault, host));
            self.evidence.faults.push((Timestamp::now(), fault, host));
        }
        struck
    }

    /// False if it must be tried again, as on a host that is between two boots.
    fn heal(&mut self, fault: Fault, host: &'static str) -> bool {
        use Fault::*;
        let lab = self.lab;
        match fault {
            FreezeController => drop(self.signal(host, Process::controller_on(host), "CONT")),
            FreezeAgent => drop(self.signal(host, Process::agent(host), "CONT")),
            CutPower => must(must(Host::named(host)).power_on()),
            Partition => drop(lab.try_on(
                host,
                &format!(
                    "iptables -D INPUT -s {HUB_ADDRESS} -j DROP; iptables -D OUTPUT ! -o lo -j DROP"
                ),
            )),
            FillDisk => return lab.try_on(host, &format!("rm -f {BALLAST}")).is_ok(),
            DeleteNode => {
                return lab.find_node(host).is_some()
                    || must(Host::named(host)).restart_kubelet().is_ok();
            }
            Cordon if self.evidence.last_cordon_is_admins(host) => {
                self.admin(host, Deed::Uncordon);
            }
            Taint => drop(self.admin(host, Deed::Untaint)),
            Pause => drop(self.pause(json!(null))),
            _ => {}
        }
        true
    }

    /// Lets time pass. Faults end when they are due, and a rollout that has finished is followed by the next.
    pub fn pass(&mut self, span: Duration) {
        let end = Instant::now() + span;
        loop {
            let due: Vec<_> = self
                .active
                .iter()
                .filter(|(until, ..)| *until <= Instant::now())
                .copied()
                .collect();
            for ended in due {
                if self.heal(ended.1, ended.2) {
                    self.active.remove(&ended);
                }
            }
            if Instant::now() >= end {
                break;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        self.evidence
            .statuses
            .push(self.lab.resource(KERNEL)["status"].clone());
        let kernel = self.lab.resource(KERNEL);
        if kernel["status"]["status"] == "complete"
            && kernel["status"]["observedGeneration"] == kernel["metadata"]["generation"]
        {
            self.edit(KERNEL);
        }
    }

    pub fn end(mut self) -> Evidence {
        while let Some((_, fault, host)) = self.active.pop_first() {
            if !self.heal(fault, host) {
                self.active
                    .insert((Instant::now() + Duration::from_secs(60), fault, host));
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        self.evidence
    }

    fn signal(&self, host: &str, process: Option<Process>, signal: &str) -> bool {
        process.is_some_and(|it| {
            self.lab
                .try_on(host, &format!("kill -{signal} {}", it.pid_on_host()))
                .is_ok()
        })
    }

    fn pause(&self, value: serde_json::Value) -> bool {
        self.lab.patch_resource(
            KERNEL,
            json!({"metadata": {"annotations": {"nodewright.nvidia.com/pause": value}}}),
        );
        true
    }

    /// As `kubectl` would: a Node that already is so is not written.
    fn admin(&mut self, host: &'static str, deed: Deed) -> bool {
        loop {
            let Some(node) = self.lab.find_node(host) else {
                return false;
            };
            let with = |key: &str, value: &str| {
                let taints = node.taints().iter().map(|it| json!(it));
                json!({"taints": taints.chain([json!({"key": key, "value": value, "effect": "NoSchedule"})]).collect::<Vec<_>>()})
            };
            let spec = match deed {
                Deed::Cordon if !node.is_cordoned() => json!({"unschedulable": true}),
                Deed::Uncordon if node.is_cordoned() => json!({"unschedulable": null}),
                Deed::Taint if !node.has_taint(ADMIN_TAINT) => with(ADMIN_TAINT, "x"),
                Deed::Gate if !node.is_gated() => {
                    with(nodewright_integration::GATE, "runtime-required")
                }
                Deed::Untaint if node.has_taint(ADMIN_TAINT) => {
                    json!({"taints": node.taints().iter().filter(|it| it.key != ADMIN_TAINT).collect::<Vec<_>>()})
                }
                _ => return false,
            };
            let patch = json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": spec});
            if let Ok(written) = self.lab.try_patch(&format!("/api/v1/nodes/{host}"), &patch) {
                self.evidence.deeds.push((version_of(&written), host, deed));
                return true;
            }
        }
    }
}
