//! All that is known of one node at one moment. No decision changes it.

use std::time::Duration;

use nodewright_api::{
    ledger::{CheckState, Cycle, Ledger, Phase},
    node::NodeView,
    protocol::{
        Grant, HostHealth, Permit, Report, ResourceReport, Rollout, Scope, Slot, Slots, Unreadable,
    },
    time::{self, Timestamp},
};

use crate::{
    catalog::{Catalog, Resource},
    pod::PodView,
    request::Nomination,
    settings::Settings,
};

/// An agent with work to do reports every 10 s.
const PATIENCE: Duration = Duration::from_secs(45);

/// What is stored, as the caller found it.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub node: &'a NodeView,
    pub grant: Option<&'a Grant>,
    pub report: Option<Result<&'a Report, &'a Unreadable>>,
    /// When we last saw the report or the grant change, by our own clock.
    pub active_at: Timestamp,
    pub catalog: &'a Catalog,
    pub slots: &'a Slots,
    pub nomination: Nomination,
    /// `None` until a decision has asked for them.
    pub pods: Option<&'a [PodView]>,
    /// Another node could run the controller.
    pub elsewhere: bool,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

/// The facts, without those that are about an earlier Node object, boot or ticket.
pub struct Observation<'a> {
    pub stored: Facts<'a>,
    pub node: &'a NodeView,
    pub ledger: &'a Ledger,
    /// Only if it is for this Node object.
    pub grant: Option<&'a Grant>,
    /// Only if it is for this Node object, from whichever boot.
    pub last_report: Option<&'a Report>,
    /// Only if it is also from the current boot.
    pub report: Option<&'a Report>,
    /// Only if its ticket is still open.
    pub slot: Option<&'a Slot>,
    /// The last ticket that the Node or the grant records as closed.
    pub closed: u64,
    pub gated: bool,
    /// From then on, an agent that owes an answer counts as silent.
    pub silent_at: Timestamp,
    pub pods: Option<&'a [PodView]>,
    pub catalog: &'a Catalog,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl<'a> Observation<'a> {
    pub fn new(stored: Facts<'a>) -> Self {
        let Facts {
            node,
            pods,
            catalog,
            settings,
            now,
            ..
        } = stored;
        let ledger = node.ledger().unwrap_or(Ledger::BLANK);
        let grant = stored.grant.filter(|grant| grant.node_uid == node.uid);
        let closed = ledger.closed.max(grant.map_or(0, |grant| grant.closed));
        let last_report = stored
            .report
            .and_then(Result::ok)
            .filter(|report| report.node_uid == node.uid);
        Self {
            stored,
            node,
            ledger,
            grant,
            last_report,
            report: last_report.filter(|report| report.boot_id == node.boot_id),
            slot: stored
                .slots
                .slots
                .get(&node.uid)
                .filter(|slot| slot.ticket > closed),
            closed,
            gated: settings.is_gated(node),
            silent_at: time::after(stored.active_at, PATIENCE),
            pods,
            catalog,
            settings,
            now,
        }
    }

    /// What the agent says of the resource in this boot, for whichever goal.
    pub fn reported(&self, resource: &Resource) -> Option<&'a ResourceReport> {
        self.report?.resource(&resource.name, &resource.uid)
    }

    pub fn rollout(&self, resource: &Resource) -> Option<&'a Rollout> {
        self.stored.slots.rollouts.get(&resource.uid)
    }

    /// Whether the resource selects the node, or is being deleted and has left packages on it.
    pub fn concerns(&self, resource: &Resource) -> bool {
        let has_records =
            |report: &Report| report.resource(&resource.name, &resource.uid).is_some();
        resource.selects(self.node)
            || (resource.deleting && self.last_report.is_some_and(has_records))
    }

    pub fn cycle(&self) -> Option<&'a Cycle> {
        self.ledger.cycle.as_ref()
    }

    /// The disruption's last permit.
    pub fn permit(&self) -> Option<&'a Permit> {
        self.cycle()?.permit.as_ref()
    }

    /// Whether the agent may still be acting on that permit.
    pub fn is_permit_out(&self) -> bool {
        self.permit()
            .is_some_and(|permit| !self.report.is_some_and(|report| report.has_settled(permit)))
    }

    pub fn is_rebooting(&self) -> bool {
        self.is_permit_out()
            && self
                .permit()
                .is_some_and(|permit| permit.scope == Scope::Reboot)
    }

    /// Whether a change of ours has begun here and has not passed its health check, so that it may be why the node
    /// is not Ready.
    pub fn may_be_hurt(&self) -> bool {
        let has_begun = |name: &String| {
            let health = self
                .last_report
                .and_then(|report| report.resources.get(name)?.health.as_ref());
            health.is_some_and(|health| health.host != HostHealth::Untouched)
        };
        self.ledger
            .checks
            .iter()
            .any(|(name, check)| match check.state {
                CheckState::Passed { .. } => false,
                CheckState::Open => check.is_repair || has_begun(name),
                CheckState::Waiting { .. } | CheckState::Failed { .. } => true,
            })
    }

    /// Whether our own change has left the node unable to end a pod.
    pub fn cannot_end_pods(&self) -> bool {
        let mut reported = self
            .report
            .iter()
            .flat_map(|report| report.resources.values())
            .filter_map(|it| it.health.as_ref());
        self.may_be_hurt()
            && (!self.node.is_ready() || reported.any(|health| health.cannot_end_pods))
    }

    /// Whether a person has told us to give this ticket up, whatever the state of the host.
    pub fn is_released(&self, ticket: u64) -> bool {
        self.node.released_ticket() == Some(ticket)
    }

    pub fn next_ticket(&self) -> u64 {
        self.closed.saturating_add(1)
    }

    pub fn is_silent(&self) -> bool {
        self.silent_at <= self.now
    }

    /// Gated, and never yet open to workloads.
    pub fn is_fresh(&self) -> bool {
        self.gated && self.ledger.released.is_none()
    }

    /// It has been opened to workloads.
    pub fn has_served(&self) -> bool {
        !self.is_fresh() && !self.node.is_handed_off()
    }

    pub fn is_terminating(&self) -> bool {
        self.cycle()
            .is_some_and(|cycle| cycle.phase == Phase::Terminating)
    }

    pub fn is_retiring(&self) -> bool {
        let node = self.node;
        let asked =
            node.wants_retiring() && (self.settings.retire_on_node_delete || !node.deleting);
        self.is_terminating() || (asked && !node.is_ignored() && node.removal().is_none())
    }

    /// Whether deleting the Node should wait for its retirement.
    pub fn wants_finalizer(&self) -> bool {
        let is_in_time = !self.node.deleting || self.is_retiring();
        self.settings.retire_on_node_delete && self.node.is_selectable() && is_in_time
    }
}
