//! One package of a resource.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{EnvVar, Quantity};
use crate::time::GoDuration;

pub const VERSION: &str =
    r"^v?[0-9]{1,18}(\.[0-9]{1,18}){0,2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$";

// Unset fields are left out when stored, so that a new field does not change the identity of existing revisions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.image) || !has(self.builtin)", "message": "set image or builtin, not both", "fieldPath": ".builtin",
}, {
    "rule": "!has(self.image) || !self.image.matches(':[^/]*$') || self.image.endsWith(':' + self.version)",
    "message": "an inline tag must equal version", "fieldPath": ".image",
}, {
    "rule": "has(self.image) || !has(self.containerSHA)", "message": "containerSHA needs an image", "fieldPath": ".containerSHA",
}, {
    "rule": "!has(self.configInterrupts) || (has(self.configMap) && self.configInterrupts.all(k, k in self.configMap || k.contains('*') || k.contains('?')))",
    "message": "each key must be a configMap key, or a glob that matches one", "fieldPath": ".configInterrupts",
}, {
    "rule": "!has(self.builtin) || self.builtin != 'reboot-required' || !(has(self.interrupt) || has(self.configInterrupts))",
    "message": "reboot-required asks for its own reboots, and takes no interrupt", "fieldPath": ".interrupt",
}]))]
pub struct Package {
    /// If given, the same as the package's key.
    #[serde(skip_serializing)]
    #[schemars(length(max = 43), !skip_serializing)]
    pub name: Option<String>,
    /// A semantic version, which is also the image's tag.
    #[schemars(length(max = 128), regex(pattern = VERSION))]
    pub version: String,
    /// The image's repository. For a digest, use containerSHA.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 512),
        regex(pattern = r"^([-a-zA-Z0-9.\[\]:]+/)?[a-z0-9][-a-z0-9._/]*(:[-\w.+]+)?$")
    )]
    pub image: Option<String>,
    /// A package that ships with the agent. With neither this nor an image: `script`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub builtin: Option<Builtin>,
    /// Pulled in place of the tag. Changing only this is not an upgrade.
    #[serde(rename = "containerSHA", skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^sha256:[0-9a-f]{64}$"))]
    pub container_sha: Option<String>,
    /// Files for the package's configmaps/ folder.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 256, "x-kubernetes-validations" = [{
        "rule": "self.all(k, k.matches('^[-._a-zA-Z0-9]{1,253}$') && k != '.' && !k.startsWith('..'))",
        "message": "a key is a file name of letters, digits, '-', '_' and '.', and does not start with '..'",
    }]))]
    pub config_map: BTreeMap<String, String>,
    /// Variables for the package's steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub env: Vec<EnvVar>,
    /// Packages of this resource that must be complete first, with their versions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 128, "additionalProperties" = {"type": "string", "maxLength": 128}))]
    pub depends_on: BTreeMap<String, String>,
    /// What the host needs after the package is applied. The node is drained before the first stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt: Option<Interrupt>,
    /// A configMap key, or a glob, to the interrupt that a change of it needs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 256))]
    pub config_interrupts: BTreeMap<String, Interrupt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// The time limit of one attempt at a stage. Default 1h; 0 is unlimited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_timeout: Option<GoDuration>,
    /// From SIGTERM to SIGKILL when a step is stopped. Default 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graceful_shutdown: Option<GoDuration>,
    /// Whether the package can be uninstalled. By default it stays on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uninstall: Option<Uninstall>,
    /// Accepted, and has no effect: packages run without an agent image of their own.
    #[serde(skip_serializing)]
    #[schemars(!skip_serializing)]
    pub agent_image_override: Option<String>,
}

impl Package {
    /// The image's repository without any inline tag, or the built-in package that stands in for it.
    pub fn origin(&self) -> Origin<'_> {
        match &self.image {
            Some(image) => Origin::Image(
                image
                    .strip_suffix(&self.version)
                    .and_then(|rest| rest.strip_suffix(':'))
                    .unwrap_or(image),
            ),
            None => Origin::Builtin(self.builtin.unwrap_or(Builtin::Script)),
        }
    }

    pub fn repository(&self) -> Option<&str> {
        if let Origin::Image(repository) = self.origin() {
            Some(repository)
        } else {
            None
        }
    }

    pub fn can_uninstall(&self) -> bool {
        self.uninstall.is_some_and(|uninstall| uninstall.enabled)
    }

    pub fn wants_uninstall(&self) -> bool {
        self.uninstall
            .is_some_and(|uninstall| uninstall.enabled && uninstall.apply)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.stage_timeout
            .map_or(Some(Duration::from_secs(3600)), GoDuration::non_zero)
    }

    pub fn grace(&self) -> Duration {
        self.graceful_shutdown
            .map_or(Duration::from_secs(30), |grace| grace.0)
    }

    /// The interrupt that going from `old`'s configMap to this one needs.
    pub fn interrupt_since(&self, old: &Package) -> Option<Interrupt> {
        let keys = self.config_map.keys().chain(old.config_map.keys());
        let changed: Vec<&String> = keys
            .filter(|key| self.config_map.get(*key) != old.config_map.get(*key))
            .collect();
        // A removed key takes its entry with it, so the old entries speak for it.
        let removed = |key: &str| !self.config_map.contains_key(key);
        let matching = |(glob, interrupt): (&String, &Interrupt), only_removed: bool| {
            let glob = WildMatch::new(glob);
            changed
                .iter()
                .any(|key| glob.matches(key) && (!only_removed || removed(key)))
                .then(|| interrupt.clone())
        };
        let current = self
            .config_interrupts
            .iter()
            .filter_map(|entry| matching(entry, false));
        Interrupt::merge(
            current.chain(
                old.config_interrupts
                    .iter()
                    .filter_map(|entry| matching(entry, true)),
            ),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    Image(&'a str),
    Builtin(Builtin),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Builtin {
    Script,
    Sysctl,
    KernelModules,
    KernelCmdline,
    Files,
    SystemdUnit,
    OsPackages,
    RebootRequired,
}

/// Orders versions by semantic precedence, reading `v1.2` as `1.2.0`.
pub fn compare_versions(a: &str, b: &str) -> Ordering {
    let parse = |text: &str| {
        let text = text
            .trim_start_matches('v')
            .split('+')
            .next()
            .unwrap_or_default();
        let (core, pre) = text.split_once('-').unwrap_or((text, ""));
        let mut numbers = core.split('.').map(|number| number.parse().unwrap_or(0));
        let core: [u64; 3] = std::array::from_fn(|_| numbers.next().unwrap_or(0));
        // Kernel releases such as `6.8.0-01-aws` are no valid pre-releases; their text decides.
        (
            core,
            pre.is_empty(),
            semver::Prerelease::new(pre).map_err(|_| pre.to_owned()),
        )
    };
    parse(a).cmp(&parse(b))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.type != 'service' || (has(self.services) && size(self.services) > 0)",
    "message": "a service interrupt needs services", "fieldPath": ".services",
}]))]
pub struct Interrupt {
    /// `noop` only drains. `restartAllServices` reloads sysctl settings, despite its name.
    #[serde(rename = "type")]
    pub kind: InterruptKind,
    /// The systemd units that a `service` interrupt restarts, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 64),
        inner(length(max = 255), regex(pattern = r"^[\w:.@\\][-\w:.@\\]*$"))
    )]
    pub services: Vec<String>,
}

// From the weakest to the strongest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum InterruptKind {
    Noop,
    Service,
    RestartAllServices,
    Reboot,
}

impl Interrupt {
    pub const REBOOT: Self = Self {
        kind: InterruptKind::Reboot,
        services: Vec::new(),
    };

    /// One interrupt that satisfies all of these. Only a reboot makes named services needless: despite its name,
    /// `restartAllServices` restarts none.
    pub fn merge(all: impl IntoIterator<Item = Interrupt>) -> Option<Interrupt> {
        let mut merged = all.into_iter().reduce(|mut merged, next| {
            merged.kind = merged.kind.max(next.kind);
            merged.services.extend(next.services);
            merged
        })?;
        let mut seen = BTreeSet::new();
        merged
            .services
            .retain(|service| merged.kind != InterruptKind::Reboot && seen.insert(service.clone()));
        Some(merged)
    }
}

/// Bounds for each step's cgroup: all four or none. Default: no limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.cpuRequest) == has(self.cpuLimit) && has(self.cpuLimit) == has(self.memoryRequest) && has(self.memoryRequest) == has(self.memoryLimit)",
    "message": "set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit, or none",
}, {
    "rule": "!has(self.cpuLimit) || !has(self.cpuRequest) || !quantity(string(self.cpuLimit)).isLessThan(quantity(string(self.cpuRequest)))",
    "message": "cpuLimit is below cpuRequest",
}, {
    "rule": "!has(self.memoryLimit) || !has(self.memoryRequest) || !quantity(string(self.memoryLimit)).isLessThan(quantity(string(self.memoryRequest)))",
    "message": "memoryLimit is below memoryRequest",
}]))]
pub struct Resources {
    /// The step's share of CPU time under contention.
    pub cpu_request: Option<Quantity>,
    /// The most CPU time that the step gets.
    pub cpu_limit: Option<Quantity>,
    /// Memory that the step keeps when the host runs short.
    pub memory_request: Option<Quantity>,
    /// The most memory that the step gets.
    pub memory_limit: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.enabled || !self.apply", "message": "apply needs enabled", "fieldPath": ".apply",
}]))]
pub struct Uninstall {
    /// The package is uninstalled when it is removed or downgraded, or its resource is deleted.
    pub enabled: bool,
    /// Uninstall it now.
    pub apply: bool,
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn versions_follow_semantic_precedence() {
        let rising = ["0.9", "1.0.0-rc.2", "1.0.0-rc.10", "v1", "1.2", "1.10.0"];
        assert!(
            rising
                .windows(2)
                .all(|pair| compare_versions(pair[0], pair[1]).is_lt())
        );
        assert!(compare_versions("v1.0", "1.0.0+build").is_eq());
    }

    #[test]
    fn only_changed_keys_bring_their_interrupts() {
        let package = |files| -> Package {
            from_value(
                json!({"version": "1", "configMap": files, "configInterrupts": {
                "*.conf": {"type": "service", "services": ["a"]}, "grub": {"type": "reboot"}}}),
            )
            .unwrap()
        };
        let old = package(json!({"a.conf": "1", "grub": "1", "note": "1"}));
        let kind = |files| {
            package(files)
                .interrupt_since(&old)
                .map(|interrupt| interrupt.kind)
        };
        assert_eq!(kind(json!({"a.conf": "1", "grub": "1", "note": "2"})), None);
        assert_eq!(
            kind(json!({"a.conf": "2", "grub": "1", "note": "1"})),
            Some(InterruptKind::Service)
        );
        assert_eq!(
            kind(json!({"a.conf": "2", "note": "1"})),
            Some(InterruptKind::Reboot)
        );
    }

    #[test]
    fn merging_unites_services_unless_a_reboot_covers_them() {
        let service = |names: &[&str]| {
            from_value::<Interrupt>(json!({"type": "service", "services": names})).unwrap()
        };
        assert_eq!(
            Interrupt::merge([service(&["b", "a"]), service(&["a", "c"])]),
            Some(service(&["b", "a", "c"]))
        );
        assert_eq!(
            Interrupt::merge([service(&["a"]), Interrupt::REBOOT]),
            Some(Interrupt::REBOOT)
        );
    }
}
