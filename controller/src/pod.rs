//! The little that a drain and the health check need of a pod.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use nodewright_api::{
    keys, ledger,
    spec::{Effect, Isolation, Selector, Taint, Toleration},
    time::{self, GoDuration, Timestamp},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodView {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    pub labels: BTreeMap<String, String>,
    pub created: Timestamp,
    pub kind: Kind,
    pub terminating: bool,
    pub has_empty_dir: bool,
    pub tolerations: Vec<Toleration>,
    /// Its `do-not-disrupt` annotation holds until then.
    pub shielded_until: Option<Timestamp>,
    /// It has been told of a disruption.
    pub told: bool,
    /// Container ID to the signal that the pod asks for.
    pub signals: BTreeMap<String, String>,
    /// Why its last eviction failed, and when to try again.
    pub refusal: Option<(String, Timestamp)>,
    /// For a DaemonSet's pod or a static one, other than our own.
    pub daemon: Option<Box<Daemon>>,
}

/// A container that has been restarted may be in a crash loop, so its pod must have been ready for this long.
const STEADY: Duration = Duration::from_secs(10);
/// For the kubelet to notice that a container has ended, and to say so.
const RELIST: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Daemon {
    /// `namespace/name` of the DaemonSet, or of the static pod.
    pub key: String,
    /// The hash of the DaemonSet's template. A static pod has none.
    pub template: Option<String>,
    /// From when it counts as ready; `None` while it is not.
    pub ready_at: Option<Timestamp>,
    /// How long its probes take to show that it has broken.
    pub reaction: Duration,
}

impl Daemon {
    fn new(key: String, template: Option<String>, spec: &PodSpec, status: &PodStatus) -> Self {
        let ready = status
            .conditions
            .iter()
            .flatten()
            .find(|it| it.type_ == "Ready" && it.status == "True");
        let has_restarted = status
            .container_statuses
            .iter()
            .flatten()
            .any(|it| it.restart_count > 0);
        let ready_at = ready.map(|ready| match &ready.last_transition_time {
            Some(since) if has_restarted => time::after(time::from_api(since.0), STEADY),
            _ => Timestamp::MIN,
        });
        let probes = spec
            .containers
            .iter()
            .flat_map(|it| it.readiness_probe.as_ref().or(it.liveness_probe.as_ref()));
        let seconds = probes.map(|probe| {
            i64::from(probe.period_seconds.unwrap_or(10))
                * i64::from(probe.failure_threshold.unwrap_or(3))
        });
        let reaction = RELIST + Duration::from_secs(seconds.max().unwrap_or(0).unsigned_abs());
        Self {
            key,
            template,
            ready_at,
            reaction,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A controller will replace it.
    #[default]
    Managed,
    Bare,
    DaemonSet,
    Mirror,
    OurAgent,
    OurController,
}

impl PodView {
    /// `None` for a pod that has finished. `home` is our own namespace.
    pub fn new(pod: Pod, home: &str) -> Option<Self> {
        let (meta, spec, status) = (
            pod.metadata,
            pod.spec.unwrap_or_default(),
            pod.status.unwrap_or_default(),
        );
        // An evicted pod reaches its last phase while its volumes are still mounted. The kubelet sets the grace period
        // to zero when it has finished with the pod; only a finalizer keeps the object after that.
        let tearing_down = meta
            .deletion_grace_period_seconds
            .is_some_and(|seconds| seconds > 0);
        if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) && !tearing_down {
            return None;
        }
        let (labels, annotations) = (
            meta.labels.unwrap_or_default(),
            meta.annotations.unwrap_or_default(),
        );
        let namespace = meta.namespace.unwrap_or_default();
        let label = |name: &str| {
            labels
                .get(&format!("app.kubernetes.io/{name}"))
                .map(String::as_str)
        };
        let component =
            label("component").filter(|_| namespace == home && label("name") == Some("nodewright"));
        let owner = meta
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true));
        let kind = match (component, owner) {
            _ if annotations.contains_key("kubernetes.io/config.mirror") => Kind::Mirror,
            (Some("agent"), _) => Kind::OurAgent,
            (Some("controller"), _) => Kind::OurController,
            (_, Some(owner)) if owner.kind == "DaemonSet" => Kind::DaemonSet,
            (_, Some(_)) => Kind::Managed,
            (_, None) => Kind::Bare,
        };

        let daemon = match (kind, owner) {
            (Kind::Mirror, _) => Some((meta.name.clone().unwrap_or_default(), None)),
            (Kind::DaemonSet, Some(owner)) => Some((
                owner.name.clone(),
                Some(
                    labels
                        .get("controller-revision-hash")
                        .cloned()
                        .unwrap_or_default(),
                ),
            )),
            _ => None,
        };
        let daemon = daemon.map(|(name, template)| {
            Daemon::new(format!("{namespace}/{name}"), template, &spec, &status).into()
        });

        let started = status.start_time.map(|started| time::from_api(started.0));
        let until = |value: &str| match value {
            "true" => Some(Timestamp::MAX),
            _ => GoDuration::parse(value)
                .map(|duration| started.map_or(Timestamp::MAX, |at| time::after(at, duration.0))),
        };
        // Whoever wrote "yes" or "2d" did not mean their pod to be evicted.
        let ours = keys::user_value(&annotations, "do-not-disrupt")
            .filter(|value| !value.eq_ignore_ascii_case("false"));
        let ours = ours.map(|value| until(value).unwrap_or(Timestamp::MAX));
        let karpenters = annotations
            .get(keys::KARPENTER_DO_NOT_DISRUPT)
            .and_then(|value| until(value));
        let signal = keys::user_value(&annotations, "disruption-signal")
            .map(|name| nodewright_api::text::head(name, 16));
        let signals = status
            .container_statuses
            .iter()
            .flatten()
            .filter_map(|container| {
                Some((
                    container
                        .container_id
                        .as_ref()?
                        .split_once("://")?
                        .1
                        .to_owned(),
                    signal?.to_owned(),
                ))
            });
        let tolerations = spec.tolerations.into_iter().flatten().map(|it| Toleration {
            key: it.key.unwrap_or_default(),
            operator: it.operator.unwrap_or_default(),
            value: it.value.unwrap_or_default(),
            effect: it.effect.unwrap_or_default(),
            toleration_seconds: it.toleration_seconds,
        });
        Some(Self {
            name: meta.name.unwrap_or_default(),
            uid: meta.uid.unwrap_or_default(),
            version: meta.resource_version.unwrap_or_default(),
            created: meta
                .creation_timestamp
                .map(|created| time::from_api(created.0))
                .unwrap_or_default(),
            kind,
            terminating: meta.deletion_timestamp.is_some(),
            has_empty_dir: spec
                .volumes
                .iter()
                .flatten()
                .any(|volume| volume.empty_dir.is_some()),
            tolerations: tolerations.collect(),
            shielded_until: ours.max(karpenters),
            told: annotations.contains_key(keys::DISRUPTION_AT),
            signals: signals.collect(),
            refusal: None,
            daemon,
            namespace,
            labels,
        })
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations
            .iter()
            .any(|toleration| toleration.tolerates(taint))
    }

    /// Whether it would come straight back to an isolated node.
    pub fn tolerates_isolation(&self, isolation: Isolation) -> bool {
        self.tolerates(&match isolation {
            Isolation::Cordon => Taint::new(keys::UNSCHEDULABLE, "", Effect::NoSchedule),
            Isolation::Taint => ledger::disrupting_taint(),
        })
    }

    pub fn is_protected(&self, selectors: &[&Selector], now: Timestamp) -> bool {
        self.shielded_until.is_some_and(|until| now < until)
            || selectors
                .iter()
                .any(|selector| !selector.is_empty() && selector.matches(&self.labels))
    }
}

impl std::fmt::Display for PodView {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_do_not_disrupt_that_cannot_be_read_protects_its_pod() {
        for (value, protects) in [
            ("true", true),
            ("True", true),
            ("yes", true),
            ("2d", true),
            ("1s", false),
            ("false", false),
        ] {
            let pod = json!({"metadata": {"annotations": {"nodewright.nvidia.com/do-not-disrupt": value}}, "status": {"startTime": "2020-01-01T00:00:00Z"}});
            let view = PodView::new(from_value(pod).unwrap(), "").unwrap();
            assert_eq!(
                view.is_protected(&[], "2021-01-01T00:00:00Z".parse().unwrap()),
                protects,
                "{value}"
            );
        }
    }
}
