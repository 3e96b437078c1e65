//! A controller that dies after each write. An admission policy lets its writes through one at a time.

use std::time::{Duration, Instant};

use super::*;

const SLOTS: &str = "nodewright.slots";
/// Long enough for a restart, after which the controller may want another write than the one that it was allowed.
const OFFER: Duration = Duration::from_secs(4);

/// Allows one change to one of the objects that record a host's cycle: its Node, its grant and the slot Lease.
struct Turnstile<'a> {
    lab: &'a Lab,
    names: [String; 3],
}

impl Turnstile<'_> {
    fn record(&self, name: &str) -> String {
        let object = self.lab.lease(name).filter(|_| name != self.names[0]);
        let object = object
            .or_else(|| self.lab.get(&format!("/api/v1/nodes/{name}")))
            .unwrap_or_default();
        let read = |key| {
            object["metadata"]["annotations"][format!("nodewright.nvidia.com/{key}")].as_str()
        };
        read("claims")
            .or(read("payload"))
            .unwrap_or_default()
            .to_owned()
    }

    /// Allows the write that replaces this record in this object.
    fn allow(&self, name: &str, record: &str) {
        let of = |object: &str| {
            let key =
                |key| format!("{object}.metadata.?annotations[?'nodewright.nvidia.com/{key}']");
            format!("{}.or({}).orValue('')", key("claims"), key("payload"))
        };
        let (old, new) = (of("oldObject"), of("object"));
        let allowed = format!(
            "!request.userInfo.username.endsWith(':nodewright-controller') || !(request.name in {}) \
             || {old} == {new} || (request.name == '{name}' && {old} == {})",
            json!(self.names),
            json!(record)
        );
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["nodes", "leases"]});
        refuse_unless(self.lab, rule, &allowed);
    }

    fn is_in_force(&self) -> bool {
        let write = format!(
            "kubectl annotate node {} nodewright.nvidia.com/claims=x --overwrite",
            self.names[0]
        );
        let attempt = format!(
            "{write} --dry-run=server --as=system:serviceaccount:nodewright:nodewright-controller"
        );
        self.lab
            .try_sh(&attempt)
            .is_err_and(|complaint| complaint.contains("not today"))
    }
}

#[test]
fn a_cycle_ends_the_same_when_the_controller_is_killed_after_each_write() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    let home = lab.controller_pods()[0]["spec"]["nodeName"]
        .as_str()
        .unwrap()
        .to_owned();
    let turnstile = Turnstile {
        lab: &lab,
        names: [host.into(), format!("grant.{host}"), SLOTS.into()],
    };
    turnstile.allow("", "");
    lab.run_pods(&[bound("web", host)]);
    lab.wait("the policy is in force", || turnstile.is_in_force());
    let mut history = lab.record_nodes();
    let mut audit = lab.audit();
    lab.apply_resource("tuning", work(&[host], interrupting("noop", COUNT)));

    let is_over = || {
        lab.node(host).status_of("tuning") == Some("complete")
            && lab.payload(SLOTS)["slots"] == json!({})
    };
    let (mut kills, mut offer) = (0, None::<(String, String, Instant)>);
    lab.wait_up_to(Duration::from_secs(240), "the cycle is over", || {
        let written = offer
            .as_ref()
            .is_some_and(|(name, record, _)| turnstile.record(name) != *record);
        if written && is_over() {
            return Some(());
        }
        if written {
            lab.on(&home, "kill -KILL $(pidof nodewright-controller)");
            kills += 1;
        }
        let used = offer
            .take_if(|(.., since)| written || since.elapsed() > OFFER)
            .map(|(name, ..)| name);
        if offer.is_none() {
            // The killed controller has usually shown what it would write next, so the policy changes while it restarts.
            let refused = |call: &Call| call.code == 403 && Some(&call.name) != used.as_ref();
            let name = audit.our_writes().into_iter().rfind(refused)?.name;
            let record = turnstile.record(&name);
            turnstile.allow(&name, &record);
            (offer, audit) = (Some((name, record, Instant::now())), lab.audit());
        }
        None
    });
    refuse_unless(
        &lab,
        json!({"apiGroups": [""], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["nodes"]}),
        "true",
    );

    assert!(kills >= 8, "only {kills} writes were seen");
    assert_eq!(stages(&history.of(host)), ["", "disrupting", "cordon", ""]);
    assert_eq!(
        (
            lab.runs(host),
            shields(&lab.node(host)),
            lab.find_pod("web")
        ),
        (1, 0, None)
    );
}
